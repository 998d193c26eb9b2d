"""Emits the nodes that have loops of their own.

Inside a vector loop, each lane accumulates its own result. Otherwise the node's own axis
runs in vectors, and the lanes are combined at the end.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorscript.backends.cpu.vectorize import schedule, sharing
from tensorscript.backends.cpu.vectorize.costs import costly_nodes, total_cost
from tensorscript.backends.cpu.vectorize.prefetching import start_prefetching
from tensorscript.backends.cpu.vectorize.scope import Scope, Span
from tensorscript.backends.native import tir
from tensorscript.backends.native.math import elementwise
from tensorscript.backends.native.plan.columns import JointReduce
from tensorscript.backends.native.plan.costs import usual_extent
from tensorscript.backends.native.plan.expressions import (
    Apply,
    ArgReduce,
    Axis,
    Expr,
    Index,
    Known,
    Load,
    LongSum,
    Loop,
    Reduce,
    Row,
)
from tensorscript.backends.native.plan.reductions import COMBINING, identity
from tensorscript.backends.native.support.threads import parallel_for
from tensorscript.ir import ops
from tensorscript.ir.dtypes import FLOATS

_PARTS = 32
_RUN = 16  # terms, as in the sums of PyTorch and NumPy
_Members = Sequence[Reduce | ArgReduce]


def emit_loop(scope: Scope, node: Loop) -> Any:
    if isinstance(node, Row):
        return _row(scope, node)
    if isinstance(node, JointReduce):
        return [total.cast(node.dtype) for total in _reduce(scope, node, node.members)]
    assert isinstance(node, Reduce | ArgReduce)
    return _reduce(scope, node, [node])[0]


def _reduce(scope: Scope, loop: Loop, members: _Members) -> list[tir.Value]:
    """The results of the reductions that share this loop."""
    vector = None if scope.lanes_of(loop) else schedule.own_vector_axis(loop)
    if not (isinstance(loop, ArgReduce) or scope.positions):
        cost = total_cost(
            costly_nodes([loop]), [vector] if vector else [], schedule.lanes_for([loop])
        )
        if (cycles := sharing.estimate_cycles(scope, [loop], cost)) is not None:
            return _in_parts(scope, loop, members, vector, cycles)
    return accumulate(scope, loop, members, vector)


def _accumulator(node: Reduce | ArgReduce, lanes: int, may_fold: bool) -> Any:
    if isinstance(node, LongSum) and node.term is not node.body:
        return _Runs(node, node.term, lanes, may_fold)
    is_extreme = node.combine in ("max", "min") and node.dtype in FLOATS
    return (_Best if isinstance(node, ArgReduce) else _Extreme if is_extreme else _Total)(
        node, lanes
    )


def accumulate(
    scope: Scope, loop: Loop, members: _Members, vector: Axis | None, span: Span | None = None
) -> list[tir.Value]:
    """Emit the loop, or only a span of its first axis. `vector` is its own axis of lanes."""
    outer = scope.lanes_of(loop)
    terms = [node.term if isinstance(node, LongSum) else node.body for node in members]
    plan = schedule.plan_vectors(vector, terms, accumulates=True) if vector else None
    widths = [piece.lanes for piece in plan.pieces] if plan else [outer.count if outer else 1]
    totals = [[_accumulator(node, n, outer is None) for n in widths or [1]] for node in members]
    prefetch = start_prefetching(scope, loop, is_whole=span is None)

    def add(inner: Scope, piece: int) -> None:
        prefetch(inner)
        lanes = inner.lanes_of(vector) if vector else None
        for parts in totals:
            parts[piece].add(inner, lanes.mask if lanes else None)

    scope.run(schedule.innermost(loop.bound, vector), terms, plan, add, span)
    return [parts[0].finish(parts, across_lanes=outer is None) for parts in totals]


def _in_parts(
    scope: Scope, loop: Loop, members: _Members, vector: Axis | None, cycles: tir.Index
) -> list[tir.Value]:
    """For threads. The parts depend only on the sizes, so the result does too."""
    first = schedule.innermost(loop.bound, vector)[0]
    scope.hoist([loop.body])
    extent, unit = scope.value(first.extent), sharing.VECTOR_UNIT if first is vector else 1
    count = tir.select(tir.as_value(cycles) >= sharing.LEAST_CYCLES, _PARTS, 1)
    length = (tir.select(count == 1, extent, extent // _PARTS) // unit + 1) * unit
    totals = [tir.stack(node.dtype, _PARTS) for node in members]

    # Once a part has settled an `any` or an `all`, the later ones have nothing to do.
    is_settled = tir.stack("int64", 1) if loop.dtype == "bool" else None
    if is_settled:
        is_settled[0] = 0

    def add_parts(start: tir.Value, stop: tir.Value) -> None:
        with tir.loop(start, stop) as part:
            begin, end = (tir.minimum(n * length, extent) for n in (part, part + 1))
            if is_settled:
                end = tir.select(tir.atomic_load(is_settled) == 0, end, begin)
            found = accumulate(scope.inside({}), loop, members, vector, (begin, end))
            for parts, value in zip(totals, found, strict=True):
                parts[part] = value
            if is_settled:
                with tir.if_(found[0] == (members[0].combine == "max")):
                    tir.announce(is_settled, 1)

    parallel_for(count, add_parts, cycles)
    results = [tir.Variable(parts[0]) for parts in totals]
    with tir.loop(1, count) as part:
        for node, result, parts in zip(members, results, totals, strict=True):
            result.set(combiner(node.combine)(result.get(), parts[part]))
    return [result.get() for result in results]


def _row(scope: Scope, node: Row) -> tir.Pointer:
    (axis,) = node.bound
    place = node.place or Load(Known(tir.stack(node.dtype, usual_extent(axis))), Index.of(axis))
    vector = schedule.own_vector_axis(node)
    plan = schedule.plan_vectors(axis, [place, node.body], accumulates=False) if vector else None
    roots = [*place.children, node.body]
    scope.run([axis], roots, plan, lambda inner, _: inner.store(place, inner.value(node.body)))
    pointer: tir.Pointer = scope.value(place.pointer)
    return pointer


def combiner(combine: str) -> Callable[[tir.Value, tir.Value], tir.Value]:
    return lambda a, b: elementwise.apply(COMBINING[combine], [a, b], a.dtype)


class _Total:
    def __init__(self, node: Reduce | ArgReduce, lanes: int) -> None:
        self.node, self.combine = node, combiner(node.combine)
        self.total = tir.Variable(
            tir.constant(identity(node.combine, node.dtype), node.dtype, lanes)
        )

    def add(self, scope: Scope, mask: tir.Value | None) -> None:
        body, old = self.node.body, self.total.get()
        is_product = isinstance(body, Apply) and body.function is ops.MulOp
        if is_product and self.node.combine == "add" and body.dtype in FLOATS:
            new = old + operator.mul(*map(scope.value, body.children))  # a fused multiply-add
        else:
            new = self.combine(old, tir.broadcast(scope.value(body), old.lanes))
        self.total.set(new if mask is None else tir.select(mask, new, old))

    def result(self) -> tir.Value:
        return self.total.get()

    @staticmethod
    def finish(parts: Sequence["_Total"], *, across_lanes: bool) -> tir.Value:
        total, combine = parts[0].result(), parts[0].combine
        if not across_lanes:
            return total
        for part in parts[1:]:
            rest = part.result()
            while total.lanes > rest.lanes and total.lanes % 2 == 0:
                total = _folded(total, combine)
            if total.lanes != rest.lanes:
                total, rest = tir.reduce_lanes(total, combine), tir.reduce_lanes(rest, combine)
            total = combine(total, rest)
        return tir.reduce_lanes(total, combine)


class _Runs(_Total):
    """Of a `LongSum`. Each lane adds a run of terms in float32, and then that to its total."""

    def __init__(self, node: Reduce | ArgReduce, term: Expr, lanes: int, may_fold: bool) -> None:
        can_fold = may_fold and lanes & lanes - 1 == 0
        most = tir.current_target().lanes(term.dtype) if can_fold else lanes
        super().__init__(node, min(lanes, most))
        self.run, self.left = _Total(Reduce("add", node.bound, term), lanes), tir.Variable(_RUN)

    def add(self, scope: Scope, mask: tir.Value | None) -> None:
        self.run.add(scope, mask)
        self.left.set(self.left.get() - 1)
        with tir.if_(self.left.get() == 0):
            self.total.set(self.result())
            self.run.total.set(0)
            self.left.set(_RUN)

    def result(self) -> tir.Value:
        run = self.run.result()
        while run.lanes > self.total.lanes:
            run = _folded(run, operator.add)
        return self.total.get() + run.cast(self.total.dtype)


def _folded(vector: tir.Value, combine: Callable[[tir.Value, tir.Value], tir.Value]) -> tir.Value:
    half = vector.lanes // 2
    return combine(*(tir.shuffle(vector, range(n, n + half)) for n in (0, half)))


def _beats(combine: str, new: tir.Value, old: tir.Value) -> tir.Value:
    """False where either is NaN."""
    return new > old if combine == "max" else new < old


def _term(node: Reduce | ArgReduce, scope: Scope, mask: tir.Value | None) -> tir.Value:
    """The body's value, with the identity in the lanes that do not count."""
    value: tir.Value = scope.value(node.body)
    return value if mask is None else tir.select(mask, value, identity(node.combine, value.dtype))


class _Extreme(_Total):
    """Of floats. NaN is kept apart, so that each trip waits for one instruction of the last."""

    def __init__(self, node: Reduce | ArgReduce, lanes: int) -> None:
        super().__init__(node, lanes)
        self.nan = tir.Variable(tir.constant(0, node.dtype, lanes))

    def add(self, scope: Scope, mask: tir.Value | None) -> None:
        old, new = self.total.get(), _term(self.node, scope, mask)
        self.total.set(tir.select(_beats(self.node.combine, new, old), new, old))
        self.nan.set(tir.select(new == new, self.nan.get(), new))

    def result(self) -> tir.Value:
        nan = self.nan.get()
        return tir.select(nan == nan, self.total.get(), nan)


class _Best:
    """The best number so far in each lane and where it was first seen, and the first NaN."""

    def __init__(self, node: Reduce | ArgReduce, lanes: int) -> None:
        self.node, dtype = node, node.body.dtype
        extent = node.bound[0].extent.constant
        position_type = "int32" if extent is not None and extent < 2**31 - 1 else "int64"
        self.nowhere = int(np.iinfo(position_type).max)
        self.value = tir.Variable(tir.constant(identity(node.combine, dtype), dtype, lanes))
        self.position = tir.Variable(tir.constant(0, position_type, lanes))
        self.first_nan = tir.Variable(tir.constant(self.nowhere, position_type, lanes))

    def better(self, new: tir.Value, old: tir.Value) -> tir.Value:
        return tir.select(_beats(self.node.combine, new, old), new, old)

    def add(self, scope: Scope, mask: tir.Value | None) -> None:
        (axis,) = self.node.bound
        old, new = self.value.get(), _term(self.node, scope, mask)
        start, lanes = scope.positions[axis].cast(self.position.dtype), scope.lanes_of(axis)
        here = tir.ramp(start, 1, lanes.count if lanes else 1, start.dtype)
        self.value.set(self.better(new, old))
        wins = _beats(self.node.combine, new, old)
        self.position.set(tir.select(wins, here, self.position.get()))
        if new.dtype in FLOATS:
            first = self.first_nan.get()
            self.first_nan.set(tir.select(new == new, first, tir.minimum(first, here)))

    def across_lanes(self) -> tuple[tir.Value, tir.Value]:
        values = self.value.get()
        best = tir.reduce_lanes(values, self.better)
        tied = tir.select(values == best, self.position.get(), self.nowhere)
        return best, tir.reduce_lanes(tied, tir.minimum)

    @staticmethod
    def finish(parts: Sequence["_Best"], *, across_lanes: bool) -> tir.Value:
        first = parts[0]
        if not across_lanes:
            nan = first.first_nan.get()
            return tir.select(nan == first.nowhere, first.position.get(), nan).cast("int64")
        best, position = first.across_lanes()
        for later in parts[1:]:
            value, where = later.across_lanes()
            wins = _beats(first.node.combine, value, best)
            best, position = tir.select(wins, value, best), tir.select(wins, where, position)
        found = tir.Variable(position)
        for part in reversed(parts):
            with tir.if_(tir.any_lane(part.first_nan.get() != first.nowhere), likely=False):
                found.set(tir.reduce_lanes(part.first_nan.get(), tir.minimum))
        return found.get().cast("int64")
