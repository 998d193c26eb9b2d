"""Lists that a loop only appends to, which become scan outputs and so cost linear time."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import OpResult, SSAValue

from tensorscript.export.onnx.lowering import Lowering
from tensorscript.export.onnx.nodes import INT_SCALAR, Type, Value
from tensorscript.export.onnx.rules.creation import zeros
from tensorscript.export.onnx.rules.lists import in_form, joined_rows, list_of, type_for
from tensorscript.export.onnx.rules.views import sliced
from tensorscript.ir import ops
from tensorscript.ir.edit.structure import terminator
from tensorscript.ir.ops.lists import item_type
from tensorscript.ir.types import ListType


@dataclass
class Scan:
    """A list that becomes a loop's scan outputs.

    Within a trip the list starts empty, so that it ends with that trip's items.
    """

    low: Lowering
    loop: ops.LoopOp
    slot: int

    @property
    def form(self) -> Type:
        return type_for(self.loop.results[self.slot].type)

    @property
    def item(self) -> Type:
        return type_for(item_type(self.loop.results[self.slot]))

    def types(self) -> list[Type]:
        """The types of the body's scan outputs."""
        raise NotImplementedError

    def outputs(self, added: Value) -> list[Value]:
        raise NotImplementedError

    def result(self, initial: Value, scanned: Sequence[Value]) -> Value:
        raise NotImplementedError


@dataclass
class _EveryTrip(Scan):
    """One item a trip, always of the same shape."""

    appended: SSAValue

    def types(self) -> list[Type]:
        return [self.item]

    def outputs(self, added: Value) -> list[Value]:
        return [self.low.values[self.appended]]

    def result(self, initial: Value, scanned: Sequence[Value]) -> Value:
        (rows,) = scanned
        if not self.form.sequence:
            return joined_rows(in_form(initial, self.form), rows)
        first = [self.low.values[item] for item in _listed(self.loop.initial[self.slot]) or ()]
        if not first:
            return rows
        # After no trips, the rows do not have the items' sizes.
        build = self.low.build
        rows = rows.reshape(build.concat([rows.shape(end=1), first[0].shape()], 0))
        return build.concat([*(item.unsqueeze(0) for item in first), rows], 0)


@dataclass
class _SomeTrips(Scan):
    """Up to `most` rows a trip. They are padded, and the padding is taken out afterwards."""

    most: int

    def _block(self) -> Type:
        return Type(self.item.dtype, (self.most, *(self.item.dims or ())))

    def types(self) -> list[Type]:
        return [self._block(), INT_SCALAR]

    def outputs(self, added: Value) -> list[Value]:
        padded = joined_rows(added, zeros(self.low.build, self._block()))
        return [sliced(padded, 0, 0, self.most), added.size(0)]

    def result(self, initial: Value, scanned: Sequence[Value]) -> Value:
        (blocks, counts), build = scanned, self.low.build
        used = (build.constant(range(self.most), "int64") < counts.unsqueeze(1)).reshape([-1])
        rows = blocks.reshape(build.concat([used.shape(), blocks.shape(start=2)], 0))
        return joined_rows(in_form(initial, self.form), rows.apply("Compress", used, axis=0))


def _listed(items: SSAValue) -> Sequence[SSAValue] | None:
    return items.owner.items if isinstance(items.owner, ops.ListOp) else None


def _most_appended(
    value: SSAValue, start: SSAValue, seen: dict[SSAValue, int | None]
) -> int | None:
    """The most items that `value` has beyond `start`, if appending alone makes it."""
    if value not in seen:
        seen[value] = 0 if value is start else None
        op = value.owner
        if isinstance(op, ops.AppendedOp) and value is not start:
            before = _most_appended(op.source, start, seen)
            seen[value] = None if before is None else before + 1
        elif isinstance(op, ops.IfOp) and isinstance(value, OpResult):
            sides = [_most_appended(ops.yielded(r)[value.index], start, seen) for r in op.regions]
            seen[value] = None if None in sides else max(side or 0 for side in sides)
    return seen[value]


def _is_private(chain: dict[SSAValue, int | None], loop: ops.LoopOp, slot: int) -> bool:
    """Whether the versions of the list are used only to make each other."""
    for use in (use for value in chain for use in value.uses):
        user, holder = use.operation, use.operation.parent_op()
        if user is terminator(loop.body.block):
            continues = use.index == slot + 1
        elif isinstance(user, ops.YieldOp) and isinstance(holder, ops.IfOp):
            continues = holder.results[use.index] in chain
        else:
            continues = isinstance(user, ops.AppendedOp) and not use.index and user.result in chain
        if not continues:
            return False
    return True


def _keeps_shape(low: Lowering, loop: ops.LoopOp, slot: int, item: SSAValue) -> bool:
    first = _listed(loop.initial[slot])
    if first is None or isinstance(item.type, ListType):
        return False
    shape = low.sizes.dims(item)
    is_invariant = all(size.rank < low.sizes.state.starts[loop] for size in shape)
    return is_invariant and all(low.sizes.dims(other) == shape for other in first)


def scan_for(low: Lowering, loop: ops.LoopOp, slot: int) -> Scan | None:
    start, end = loop.body.block.args[slot + 1], ops.yielded(loop.body)[slot + 1]
    if not isinstance(start.type, ListType):
        return None
    chain: dict[SSAValue, int | None] = {}
    most = _most_appended(end, start, chain)
    if not most or not _is_private(chain, loop, slot):
        return None
    has_rows = not type_for(start.type).sequence
    last = end.owner
    item = last.item if isinstance(last, ops.AppendedOp) and last.source is start else None
    if item is not None and (has_rows or _keeps_shape(low, loop, slot, item)):
        return _EveryTrip(low, loop, slot, item)
    return _SomeTrips(low, loop, slot, most) if has_rows else None


def empty_list(scan: Scan) -> Value:
    return list_of(scan.low.build, [], scan.form)
