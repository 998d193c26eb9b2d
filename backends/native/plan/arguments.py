"""Whether a strided argument is read where it lies, or first packed for dense kernels.

Packing costs one pass over the argument, so it is left out where that may be far more than
the program reads, or where the program itself makes only one cheap pass.
"""

import math
from collections.abc import Iterable, Iterator, Sequence

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from tensorscript.backends.native.passes.joint_reductions import JointReduceOp
from tensorscript.backends.native.plan.costs import function_cost
from tensorscript.ir import ops
from tensorscript.ir.analysis.origins import traverse
from tensorscript.ir.edit.structure import ancestors
from tensorscript.ir.signature import specs
from tensorscript.ir.types import dims_of, dtype_of

_STREAMING = (
    ops.ElementwiseOp,
    ops.CopyOp,
    ops.ReduceOp,
    JointReduceOp,
    ops.FourierOp,
    ops.SizeOp,
    ops.MemoryQueryOp,
    ops.UnsqueezeOp,
)
_PICKING = (ops.SelectOp, ops.DiagonalOp, ops.SliceOp, ops.TransposeOp, ops.UnsqueezeOp)
_FREE = (
    ops.SizeOp,
    ops.MemoryQueryOp,
    ops.SelectOp,
    ops.SliceOp,
    ops.UnsqueezeOp,
    ops.ReshapeOp,
    ops.YieldOp,
)
_ALIKE = (ops.ElementwiseOp, ops.CopyOp, ops.ExpandOp)
_WIDE = ("float64", "int64", "uint64")
_MOST_STEPS = 8  # for an element, beyond which scalars take longer than packing and then vectors
_LEAST_ELEMENTS = 4096
_LEAST_CHOICES = 16  # of an axis, one position of which is a small part of the whole


def real_parts(values: Iterable[specs.Spec], first: int = 0) -> Iterator[int]:
    """The position among the leaves of each complex tensor's real part. The other part is next."""
    for spec in values:
        if isinstance(spec, specs.Tuple):
            is_complex = spec.cls == specs.COMPLEX_TENSOR
            yield from [first] if is_complex else real_parts(spec.items, first)
        first += len(spec.leaves)


def is_read_interleaved(part: SSAValue) -> bool:
    """Whether to read a part of a complex argument between the other's elements, as it lies."""
    users = [use.operation for use in part.uses]
    in_loop = any(isinstance(outer, ops.LoopOp) for user in users for outer in ancestors(user))
    return bool(dims_of(part)) and not in_loop and all(isinstance(op, _STREAMING) for op in users)


def is_long(value: SSAValue) -> bool:
    """Whether many of its elements may be read."""
    sizes = (dim if isinstance(dim, int) else _LEAST_ELEMENTS for dim in dims_of(value))
    return math.prod(sizes) >= _LEAST_ELEMENTS and not _is_only_measured(value)


def _is_only_measured(value: SSAValue) -> bool:
    return all(isinstance(use.operation, ops.SizeOp) for use in value.uses)


def is_one_pass(function: FuncOp, *, is_complex: bool) -> bool:
    """Whether all its work is a few cheap steps on each element, so that packing would show."""
    left: float = _MOST_STEPS * (1 + is_complex)
    for op in function.body.walk():
        if steps := _steps_for_element(op):
            # Vectors gain twice as much on narrower items.
            is_narrow = any(dims_of(it) and dtype_of(it) not in _WIDE for it in op.operands)
            if (left := left - steps * (1 + is_narrow)) < 0:
                return False
    return True


def _steps_for_element(op: Operation) -> float:
    if isinstance(op, ops.LoopOp | ops.CallOp):
        return math.inf
    if isinstance(op, _FREE) or not (isinstance(op, ops.Op) and any(map(dims_of, op.operands))):
        return 0
    if isinstance(op, ops.ElementwiseOp | ops.ExpandOp) and _repeats_operand(op):
        return math.inf
    if isinstance(op, ops.ExpandOp):
        return 0
    if isinstance(op, ops.ElementwiseOp):
        is_cheap = function_cost(type(op)) == 1
    elif isinstance(op, ops.ReduceOp | JointReduceOp):
        is_cheap = len(dims_of(op.operands[0])) - 1 in op.axes.data
    elif isinstance(op, ops.ArgReduceOp | ops.ScanOp):
        is_cheap = len(dims_of(op.source)) - 1 == op.axis.data
    elif isinstance(op, ops.MatmulOp):
        is_cheap = tuple(dims_of(op.result)[-2:]) == (1, 1)
    else:
        is_cheap = isinstance(op, ops.CopyOp | ops.ConcatOp)
    return 1 if is_cheap else math.inf


def _repeats_operand(op: ops.ValueOp) -> bool:
    """Whether it broadcasts a row or a column, whose strides would then slow the whole result."""
    whole, *operands = (sum(dim != 1 for dim in dims_of(it)) for it in (op.result, *op.operands))
    return any(0 < axes < whole for axes in operands)


def is_order_unseen(arguments: Sequence[SSAValue]) -> bool:
    """Whether they are only combined element by element, and then reduced to single numbers.

    If they have one shape, moving the elements of all of them alike changes nothing.
    """
    rank = len(dims_of(arguments[0]))

    def users(value: SSAValue) -> list[Operation]:
        return [use.operation for use in value.uses if not isinstance(use.operation, ops.SizeOp)]

    def followers(value: SSAValue) -> list[SSAValue]:
        return [op.result for op in users(value) if isinstance(op, _ALIKE)]

    varying = set(traverse(arguments, followers))

    def is_blind(op: Operation) -> bool:
        if isinstance(op, ops.ReduceOp | JointReduceOp):
            return len(op.axes.data) == rank
        others = (it for it in op.operands if it not in varying)
        return isinstance(op, _ALIKE) and all(dim == 1 for it in others for dim in dims_of(it))

    return all(len(dims_of(it)) == rank and all(map(is_blind, users(it))) for it in varying)


def is_read_in_place(value: SSAValue, *, is_part: bool = False) -> bool:
    """Whether to leave an argument unpacked.

    That is if only some elements of it are read, a line is copied, or a vector is reduced.
    """
    return all(_reads_little(use.operation, use.index, is_part) for use in value.uses)


def _reads_little(op: Operation, position: int, is_part: bool) -> bool:
    if isinstance(op, ops.SizeOp | ops.MemoryQueryOp):
        return True
    if isinstance(op, ops.ElementwiseOp) and _is_only_measured(op.result):
        return True
    loops = [outer for outer in ancestors(op) if isinstance(outer, ops.LoopOp)]
    if any(loop.is_counted() for loop in loops):
        return False
    source = op.operands[position]
    if isinstance(op, _PICKING):
        is_part |= isinstance(op, ops.SelectOp | ops.DiagonalOp)
        return is_read_in_place(op.result, is_part=is_part)
    if is_part and not dims_of(source):
        return True
    if loops:
        return False
    if isinstance(op, ops.ReduceOp) or (isinstance(op, ops.CopyOp) and _is_line(source)):
        return len(dims_of(source)) == 1
    return isinstance(op, ops.GatherOp) and position == 0


def _is_line(view: SSAValue) -> bool:
    """Whether it is a diagonal, or one of many rows or columns."""
    if not isinstance(op := view.owner, ops.SelectOp):
        return isinstance(op, ops.DiagonalOp)
    size = dims_of(op.source)[op.axis.data]
    return not isinstance(size, int) or size >= _LEAST_CHOICES
