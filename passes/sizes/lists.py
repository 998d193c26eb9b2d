"""Finds what all the tensors of a list have in common, once the list is complete."""

from xdsl.ir import Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.passes.sizes import elements
from tensorscript.passes.sizes.polynomials import Poly, poly
from tensorscript.passes.sizes.state import Bounds, State

_READING = (ops.GetOp, ops.LengthOp, ops.ConcatListOp, ops.TruncateOp)


class ListItems:
    """The sizes and element bounds that all the tensors stored in a list share."""

    def __init__(self, state: State) -> None:
        self._state = state
        # The sizes and bounds of what each operation stores, as they were known there.
        self._stored: dict[Operation, list[tuple[list[Poly], Bounds | None]]] = {}

    def note(self, op: ops.ListOp | ops.SetOp | ops.AppendOp) -> None:
        items, values = (
            (op.result, op.items) if isinstance(op, ops.ListOp) else (op.target, [op.item])
        )
        self._stored[op] = [(self._state.dims(v), self._lasting_bounds(v, items)) for v in values]

    def _lasts(self, size: Poly, items: SSAValue) -> bool:
        """Whether it means the same for as long as the list exists."""
        return size.rank < self._state.ranks[items]

    def _lasting_bounds(self, value: SSAValue, items: SSAValue) -> Bounds | None:
        bounds, facts = self._state.elements(value), self._state.facts
        if bounds is None or all(self._lasts(bound, items) for bound in bounds):
            return bounds
        return poly(facts.interval(bounds[0])[0]), poly(facts.interval(bounds[1])[1])

    def _contents(self, reader: Operation) -> list[tuple[list[Poly], Bounds | None]]:
        items = reader.operands[0]
        if not isinstance(items.owner, ops.ListOp):
            return []
        stores: list[Operation] = [items.owner]
        for use in items.uses:
            if use.index == 0 and isinstance(use.operation, ops.SetOp | ops.AppendOp):
                stores.append(use.operation)
            elif not isinstance(use.operation, _READING):
                return []
        if self._state.aliases.is_written_after(items, reader):
            return []
        return [item for store in stores for item in self._stored[store]]

    def dims(self, reader: ops.GetOp | ops.ConcatListOp) -> list[Poly | None]:
        """The sizes that every item has. Empty if nothing is known of the items."""
        columns = zip(*(dims for dims, _ in self._contents(reader)), strict=True)
        return [
            column[0] if len(set(column)) == 1 and self._lasts(column[0], reader.source) else None
            for column in columns
        ]

    def bounds(self, reader: ops.GetOp | ops.ConcatListOp) -> Bounds | None:
        found = [bounds for _, bounds in self._contents(reader)]
        return elements.hull(found, self._state.facts) if found else None
