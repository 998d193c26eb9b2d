"""Decides whether the trips of a loop are independent, so that they may run in any order.

The loop carries nothing, and has no effect but writes and failed checks. Of each tensor from
before the loop that it writes, a trip may touch only its own *slab*: a few positions along one
axis, which move evenly with the trip. It may also read positions that no trip writes. What the
graph cannot show, such as that two arguments are apart, is left to `guards.py`.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from tensorscript.backends.native.host.frame import INDEX_ARITHMETIC
from tensorscript.backends.native.plan.expressions import Axis, Index
from tensorscript.backends.native.rules.index_checks import counts_from_end
from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.analysis.suspensions import is_stream
from tensorscript.ir.ops.base import references
from tensorscript.ir.types import ListType, NumberType, dims_of

_DEEPEST, _MOST_TERMS = 8, 16  # of an index
_MOST_TRIPS = 1 << 40  # of an inner loop, so that no bound on an index overflows
_WITHOUT_READS = (ops.ViewOp, ops.SizeOp, ops.MemoryQueryOp)


@dataclass(frozen=True)
class Window:
    """The positions from `low` to `high`, plus `step` for each trip.

    They hold if each of `not_negative` is so in the first trip and the last.
    """

    step: Index
    low: Index
    high: Index
    not_negative: tuple["Window", ...] = ()


@dataclass(frozen=True)
class _Access:
    windows: dict[int, Window]  # by the axis of the tensor from before the loop
    writes: bool
    reads: bool


@dataclass(frozen=True)
class Output:
    """A tensor from before the loop that it writes, and the axis along which its slabs lie."""

    name: SSAValue
    axis: int
    slab: list[Window]
    fixed: list[Window]  # which are only read
    is_read: bool


def outlives_errors(aliases: AliasDb, value: SSAValue) -> bool:
    """Whether the caller may see its memory after the program has raised."""
    held = (aliases.may_contain_alias(given, value) for given in aliases.graph.inputs)
    return is_stream(aliases.graph) or aliases.is_from_outside(value) or any(held)


class Independence:
    """The analysis of one loop, apart from the operations that are `left_out`.

    `index` gives an int from before the loop as a polynomial. `outputs` is None if the trips
    depend on each other.
    """

    def __init__(
        self,
        aliases: AliasDb,
        loop: ops.LoopOp,
        index: Callable[[SSAValue], Index],
        left_out: Collection[Operation] = (),
    ) -> None:
        self.loop, self.aliases, self._index = loop, aliases, index
        self.inside = [op for op in loop.body.walk() if op not in left_out]
        self.own: set[SSAValue] = {value for op in loop.body.walk() for value in op.results}
        self.own.update(value for block in loop.walk_blocks() for value in block.args)
        self._trip = Axis(index(loop.trips))
        # Of the tensors from before the loop that it may write.
        self.accesses: dict[SSAValue, list[_Access]] = defaultdict(list)
        self.outputs: list[Output] | None = None
        if all(map(self._note, self.inside)):
            written = (name for name, its in self.accesses.items() if any(a.writes for a in its))
            outputs = list(map(self._output, written))
            self.outputs = None if None in outputs else list(filter(None, outputs))

    def _note(self, op: Operation) -> bool:
        """Note what it reads and writes of the given tensors. False if it ties trips together."""
        if not isinstance(op, ops.Op) or isinstance(op, ops.CallOp | ops.ElementAddressOp):
            return False
        if op.ORDERED and not isinstance(op, ops.CheckOp):
            return False
        for position, value in enumerate(op.operands):
            if isinstance(value.type, NumberType) or isinstance(op, _WITHOUT_READS):
                continue
            writes, (root, views) = op.WRITES and position == 0, self._views_of(value)
            if root in self.own:
                storages = self.aliases.storages(value) if writes else ()
                if not all(storage in self.own for storage in storages):
                    return False
            elif isinstance(value.type, ListType):
                # Threads may not count references to what they share.
                if not isinstance(op, ops.GetOp | ops.LengthOp) or references(op.results):
                    return False
            elif writes or self.aliases.is_written_inside(root, self.loop):
                reads = not (writes and isinstance(op, ops.WriteOp))
                self.accesses[root].append(_Access(self._windows(root, views), writes, reads))
        return True

    def _views_of(self, value: SSAValue) -> tuple[SSAValue, list[ops.ViewOp]]:
        views: list[ops.ViewOp] = []
        while value in self.own and isinstance(value.owner, ops.ViewOp):
            views.insert(0, value.owner)
            value = value.owner.source
        return value, views

    def _windows(self, root: SSAValue, views: list[ops.ViewOp]) -> dict[int, Window]:
        found = {}
        axes: list[int | None] = list(range(len(dims_of(root))))
        for view in views:
            if isinstance(view, ops.TransposeOp):
                axes = [axes[axis] for axis in view.order.data]
            elif isinstance(view, ops.UnsqueezeOp):
                axes.insert(view.axis.data, None)
            elif isinstance(view, ops.SelectOp | ops.SliceOp):
                axis = axes[view.axis.data]
                axes[view.axis.data : view.axis.data + 1] = [None] * isinstance(view, ops.SliceOp)
                if axis is not None and (window := self._window_of(view)):
                    found[axis] = window
            else:
                break
        return found

    def _window_of(self, view: ops.SelectOp | ops.SliceOp) -> Window | None:
        not_negative: list[Index] = []
        if isinstance(view, ops.SelectOp):
            position = self._polynomial(view.index, not_negative)
        else:
            start, length, step = (
                self._polynomial(value, not_negative)
                for value in (view.start, view.length, view.step)
            )
            if length is None and step == 1:
                start, length = self._unclamped(view, not_negative)
            if start is None or length is None or step is None or length.axes:
                return None
            position = start + Index.of(Axis(length)) * step
        windows = [None if it is None else self._bounds(it) for it in (position, *not_negative)]
        if None in windows:
            return None
        first, *others = filter(None, windows)
        return Window(first.step, first.low, first.high, tuple(others))

    def _unclamped(
        self, view: ops.SliceOp, not_negative: list[Index]
    ) -> tuple[Index | None, Index | None]:
        """The start and length of `x[start:stop]` as written, which hold all that it shows."""
        span = view.length.owner
        if isinstance(span, ops.MaxOp) and ops.constant_number(span.rhs) == 0:
            span = span.lhs.owner
        if not (isinstance(span, ops.SubOp) and span.rhs is view.start):
            return None, None
        (stop, size), (start, limit) = (self._below(end, not_negative) for end in span.operands)
        # A start that is lowered to the stop's own limit leaves nothing to show.
        if start is None or stop is None or limit not in (None, size):
            return None, None
        return start, stop - start

    def _below(
        self, end: SSAValue, not_negative: list[Index]
    ) -> tuple[Index | None, SSAValue | None]:
        """An end of a slice, and the size that it is lowered to, if there is one."""
        op = end.owner
        if isinstance(op, ops.WhereOp) and isinstance(test := op.operands[0].owner, ops.LtOp):
            tested = self._polynomial(test.lhs, not_negative)
            if tested is not None and ops.constant_number(test.rhs) == 0:
                not_negative.append(tested)
                return self._below(op.operands[2], not_negative)
        if isinstance(op, ops.MinOp) and end in self.own:
            moving, size = sorted(op.operands, key=lambda value: value not in self.own)
            return self._polynomial(moving, not_negative), size
        return self._polynomial(end, not_negative), None

    def _polynomial(
        self, value: SSAValue, not_negative: list[Index], depth: int = _DEEPEST
    ) -> Index | None:
        """An int in terms of the trips of this loop and of those inside it.

        It adds to `not_negative` what it assumes to be so, such as an index.
        """
        op = value.owner
        if value not in self.own:
            return self._index(value)
        if value is self.loop.body.block.args[0]:
            return Index.of(self._trip)
        if not isinstance(op, Operation):
            inner = op.parent_op()
            if not isinstance(inner, ops.LoopOp) or value is not op.args[0]:
                return None
            trips = self._polynomial(inner.trips, not_negative)
            if trips is None or trips.axes:
                return None
            not_negative.append(Index.of(_MOST_TRIPS) - trips)
            return Index.of(Axis(trips))
        if isinstance(number := ops.constant_number(value), int):
            return Index.of(number)
        if counts_from_end(op):
            index = self._polynomial(op.operands[2], not_negative, depth)
            not_negative += [] if index is None else [index]
            return index
        if type(op) not in INDEX_ARITHMETIC or not depth:
            return None
        lhs, rhs = (self._polynomial(operand, not_negative, depth - 1) for operand in op.operands)
        if lhs is None or rhs is None or len(lhs.terms) * len(rhs.terms) > _MOST_TERMS:
            return None
        return INDEX_ARITHMETIC[type(op)](lhs, rhs)

    def _bounds(self, position: Index) -> Window | None:
        step = position.step(self._trip)
        if step is None or step.axes:
            return None
        low = high = position.without(position.axes)
        for axis in position.axes - {self._trip}:
            factor = position.step(axis)
            if factor is None or factor.constant is None:
                return None
            reach = (axis.extent - 1) * factor
            low, high = (low, high + reach) if factor.constant > 0 else (low + reach, high)
        return Window(step, low, high)

    def _output(self, name: SSAValue) -> Output | None:
        accesses = self.accesses[name]
        for axis in range(len(dims_of(name))):
            if not all(axis in access.windows for access in accesses):
                continue
            fixed = [
                a.windows[axis] for a in accesses if not a.writes and a.windows[axis].step == 0
            ]
            slab = [a.windows[axis] for a in accesses if a.writes or a.windows[axis].step != 0]
            step = slab[0].step
            if step == 0 or any(window.step != step for window in slab):
                continue
            widths = [(one.high - other.low).constant or 0 for one in slab for other in slab]
            if step.constant is None or max(widths) < abs(step.constant):
                return Output(name, axis, slab, fixed, any(access.reads for access in accesses))
        return None
