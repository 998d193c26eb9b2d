"""Whether a strided argument is read where it lies, or first packed for dense kernels.

Packing costs one pass over the argument, so it is left out where that may be far more than
the program reads.
"""

from collections.abc import Iterable, Iterator

from xdsl.ir import Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.edit.structure import ancestors
from tensorscript.ir.signature import specs
from tensorscript.ir.types import dims_of

_STREAMING = (
    ops.ElementwiseOp,
    ops.CopyOp,
    ops.ReduceOp,
    ops.FourierOp,
    ops.SizeOp,
    ops.MemoryQueryOp,
    ops.UnsqueezeOp,
)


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


def is_read_in_place(value: SSAValue, *, is_part: bool = False) -> bool:
    """Whether to leave an argument unpacked.

    That is if only some rows or elements of it are read, or it is a vector that is reduced.
    """
    return all(_reads_little(use.operation, use.index, is_part) for use in value.uses)


def _reads_little(op: Operation, position: int, is_part: bool) -> bool:
    if isinstance(op, ops.SizeOp | ops.MemoryQueryOp):
        return True
    loops = [outer for outer in ancestors(op) if isinstance(outer, ops.LoopOp)]
    if any(loop.is_counted() for loop in loops):
        return False
    source = op.operands[position]
    if isinstance(op, ops.SelectOp | ops.SliceOp | ops.TransposeOp | ops.UnsqueezeOp):
        is_part |= isinstance(op, ops.SelectOp)
        return is_read_in_place(op.result, is_part=is_part)
    if is_part and not dims_of(source):
        return True
    if loops:
        return False
    is_reduced_vector = isinstance(op, ops.ReduceOp) and len(dims_of(source)) == 1
    return is_reduced_vector or (isinstance(op, ops.GatherOp) and position == 0)
