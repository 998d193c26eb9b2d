"""Keeps on a device the numbers that only go back to it, so that the host need not wait for them.

A number that is read from a tensor becomes a tensor of rank 0 again, if all that it does is fill
tensors, pick elements and decide checks.
"""

import math
from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, var_operand_def

from tensorscript.backends.native.plan.costs import USUAL_EXTENT, is_elementary
from tensorscript.backends.native.plan.descriptors import Boundaries
from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.ops.base import EffectOp
from tensorscript.ir.types import BOOL, INT, NumberType, TensorType, dims_of, dtype_of, tensor_type
from tensorscript.passes.canonical.dce import remove_dead_code

_LARGEST_PICKED = 1 << 18  # elements; to copy more could take longer than the wait
_MOST_DETAILS = 64
_READERS = (
    *(ops.ElementwiseOp, ops.ItemOp, ops.CopyOp, ops.MatmulOp, ops.ReduceOp, ops.ArgReduceOp),
    *(ops.GatherOp, ops.ConcatOp, ops.SizeOp),
)


@irdl_op_definition
class CheckEachOp(EffectOp):
    """A `ts.check` of every element of a tensor. A detail may be a tensor of rank 0."""

    name = "native.check_each"
    ORDERED: ClassVar[bool] = True
    condition = operand_def(TensorType)
    details = var_operand_def()
    error = prop_def(StringAttr)
    message = prop_def(StringAttr)


def keep_numbers_on_device(graph: Graph) -> None:
    operations = list(graph.module.walk())
    if not any(isinstance(op, ops.ItemOp | ops.InRangeOp) for op in operations):
        return
    movable, lifter = _movable_numbers(graph, operations), _Lifter()
    for op in operations:
        is_source = isinstance(op, ops.ItemOp | ops.InRangeOp) and op.result in movable
        if op.parent is not None and (
            is_source or not lifter.tensors.keys().isdisjoint(op.operands)
        ):
            lifter.lift(op)
    remove_dead_code(graph)


def _movable_numbers(graph: Graph, operations: Sequence[Operation]) -> set[SSAValue]:
    """The numbers that the host has no use for."""
    movable: set[SSAValue] = set()
    aliases = AliasDb(graph)
    boundaries = Boundaries(graph, aliases, shares_memory=False)

    def can_take(user: Operation, position: int) -> bool:
        if isinstance(user, ops.CheckOp):
            are_numbers = all(isinstance(it.type, NumberType) for it in user.details)
            return are_numbers and len(user.details) <= _MOST_DETAILS
        if isinstance(user, ops.SelectOp):
            return _only_write(user) is not None or _can_copy(user, aliases, boundaries)
        if isinstance(user, ops.FullOp):
            return position == 0
        return _is_exact(user) and user.results[0] in movable

    for op in reversed(operations):
        if isinstance(op, ops.InRangeOp):
            # Its tensor has an element for each index, which only a check can take.
            uses = op.result.uses
            if all(
                isinstance(use.operation, ops.CheckOp)
                and use.index == 0
                and can_take(use.operation, 0)
                for use in uses
            ):
                movable.add(op.result)
        elif (isinstance(op, ops.ItemOp) or _is_exact(op)) and all(
            can_take(use.operation, use.index) for use in op.results[0].uses
        ):
            movable.add(op.results[0])
    return movable


def _is_exact(op: Operation) -> bool:
    """Whether it is arithmetic on numbers whose every bit a device's kernels give too."""
    if isinstance(op, ops.OverflowsOp):
        return op.operation.data != "mul"
    if not (isinstance(op, ops.ElementwiseOp) and isinstance(op.result.type, NumberType)):
        return False
    return op.result.type == INT or not (is_elementary(type(op)) or isinstance(op, ops.HypotOp))


def _only_write(op: ops.SelectOp) -> ops.WriteOp | None:
    """The write to the selected part, if that is all its use."""
    if op.result.has_one_use() and isinstance(
        user := next(iter(op.result.uses)).operation, ops.WriteOp
    ):
        return user if user.target is op.result else None
    return None


def _can_copy(op: ops.SelectOp, aliases: AliasDb, boundaries: Boundaries) -> bool:
    """Whether a copy of the selected part would serve as well as the view."""
    dims = (dim if isinstance(dim, int) else USUAL_EXTENT for dim in dims_of(op.result))
    if math.prod(dims) > _LARGEST_PICKED:
        return False

    def is_only_read(value: SSAValue, user: Operation) -> bool:
        if isinstance(user, ops.ViewOp):
            return all(is_only_read(user.result, use.operation) for use in user.result.uses)
        if isinstance(user, ops.MemoryQueryOp | ops.IdentityOp):
            return False
        if boundaries.is_value(op.result):
            return True
        reads = isinstance(user, _READERS)
        is_source = isinstance(user, ops.WriteOp) and user.target is not value
        return (reads or is_source) and not aliases.is_written_between(op.source, op, user)

    return all(is_only_read(op.result, use.operation) for use in op.result.uses)


class _Lifter:
    """Rewrites operations in order, and knows the tensor that stands for each moved number."""

    def __init__(self) -> None:
        self.tensors: dict[SSAValue, SSAValue] = {}
        # Conditions that also say something of the host's own numbers. The host relies on a check
        # of those from then on, and so must wait for it.
        self._mixed: set[SSAValue] = set()

    def lift(self, op: Operation) -> None:
        build = Builder.before(op)
        if isinstance(op, ops.CheckOp):
            self._check(build, op)
        elif isinstance(op, ops.SelectOp):
            self._select(build, op)
        elif isinstance(op, ops.FullOp):
            value = _converted(build, self.tensors[op.value], dtype_of(op.result))
            (shape,) = build.add(
                ops.FullOp,
                True,
                *op.sizes,
                types=[tensor_type("array", "bool", dims_of(op.result))],
            )
            op.result.replace_all_uses_with(
                build.add(ops.WhereOp, shape, value, value, types=op.result_types)[0]
            )
        else:
            self.tensors[op.results[0]] = self._computed(build, op)
            flags = [
                it for it in op.operands if it.type == BOOL and ops.constant_number(it) is None
            ]
            if any(it in self._mixed or it not in self.tensors for it in flags):
                self._mixed.add(op.results[0])

    def _tensor(self, build: Builder, number: SSAValue) -> SSAValue:
        if number in self.tensors:
            return self.tensors[number]
        return build.add(ops.FullOp, number, types=[_element(dtype_of(number))])[0]

    def _computed(self, build: Builder, op: Operation) -> SSAValue:
        dtype = dtype_of(op.results[0])
        if isinstance(op, ops.ItemOp):
            return _converted(build, op.source, dtype)
        if isinstance(op, ops.InRangeOp):
            low, high = (self._tensor(build, it) for it in (op.low, op.high))
            tests = build.value(ops.LeOp, low, op.indices), build.value(ops.LtOp, op.indices, high)
            return build.value(ops.AndOp, *tests)
        operands = [self._tensor(build, it) for it in op.operands]
        if isinstance(op, ops.OverflowsOp):
            (lhs, rhs), is_sum = operands, op.operation.data == "add"
            result = build.value(ops.AddOp if is_sum else ops.SubOp, lhs, rhs)
            other = build.value(ops.XorOp, rhs, result if is_sum else lhs)
            signs = build.value(ops.AndOp, build.value(ops.XorOp, lhs, result), other)
            return build.value(ops.LtOp, signs, self._tensor(build, build.operand(0)))
        assert isinstance(op, ops.ElementwiseOp)
        return build.add(type(op), *operands, types=[_element(dtype)])[0]

    def _check(self, build: Builder, op: ops.CheckOp) -> None:
        if op.condition in self.tensors and op.condition not in self._mixed:
            operands = [self.tensors.get(it, it) for it in op.operands]
            build.add(CheckEachOp, *operands, error=op.error.data, message=op.message.data)
            structure.erase(op)

    def _select(self, build: Builder, op: ops.SelectOp) -> None:
        index, axis = self.tensors[op.index], op.axis.data
        if (write := _only_write(op)) is not None:
            Builder.before(write).add(
                ops.ScatterOp, op.source, write.source, index, axis=axis, combine="set"
            )
            structure.erase(write)
        else:
            op.result.replace_all_uses_with(
                build.add(ops.GatherOp, op.source, index, types=op.result_types, axis=axis)[0]
            )


def _element(dtype: str) -> TensorType:
    return tensor_type("array", dtype, ())


def _converted(build: Builder, tensor: SSAValue, dtype: str) -> SSAValue:
    kind = ops.CopyOp if dtype_of(tensor) == dtype else ops.CastOp
    return build.add(kind, tensor, types=[_element(dtype)])[0]
