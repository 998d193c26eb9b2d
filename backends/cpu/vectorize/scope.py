"""Emits expressions, and the loops around them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tensorscript.backends.cpu.vectorize import strided
from tensorscript.backends.cpu.vectorize.choices import CostlySide, costly_sides
from tensorscript.backends.cpu.vectorize.costs import is_usually_one, usual_step
from tensorscript.backends.cpu.vectorize.schedule import SCALAR_PLAN, Piece, VectorPlan
from tensorscript.backends.native import tir
from tensorscript.backends.native.math import elementwise
from tensorscript.backends.native.plan.columns import Columns
from tensorscript.backends.native.plan.expressions import (
    ONE,
    Address,
    Apply,
    Axis,
    Const,
    Expr,
    Index,
    Known,
    Load,
    Loop,
    Weight,
    walk,
)
from tensorscript.ir import ops

Span = tuple[tir.Index, tir.Index]


@dataclass(frozen=True)
class Lanes:
    """The positions along an axis that one trip of a vector loop covers."""

    axis: Axis
    count: int
    mask: tir.Value | None = None
    usual_steps: tuple[Index, ...] = ()


@dataclass(frozen=True)
class Services:
    """Callbacks that emit what a scope cannot by itself: weights, and nodes with loops."""

    weight: Callable[[Weight], tir.Pointer]
    loop: Callable[["Scope", Loop], Any]


class Scope:
    """The inside of some loops. It emits each node once, and deeper scopes share the result."""

    def __init__(self, services: Services, parent: "Scope | None" = None) -> None:
        self._services, self._parent = services, parent
        self._values: dict[Expr, Any] = {}
        # The first lane's position, for a vector axis.
        self.positions: dict[Axis, tir.Value] = dict(parent.positions) if parent else {}
        self.lanes: Lanes | None = parent.lanes if parent else None
        self._costly_sides: dict[Expr, list[CostlySide]] = parent._costly_sides if parent else {}

    def inside(
        self,
        positions: dict[Axis, tir.Index],
        lanes: Lanes | None = None,
        given: dict[Expr, tir.Value] | None = None,
    ) -> "Scope":
        """A deeper scope, in which some axes have these positions and some nodes these values."""
        scope = Scope(self._services, self)
        scope.positions.update((axis, tir.as_value(at)) for axis, at in positions.items())
        scope.lanes = lanes or self.lanes
        scope._values.update(given or {})
        return scope

    def lanes_of(self, node: Expr) -> Lanes | None:
        """The lanes that a node has here, or None if it is a scalar."""
        return self.lanes if self.lanes and self.lanes.axis in node.axes else None

    def value(self, node: Expr) -> Any:
        """Emit a node, and give its `tir.Value`, or its `tir.Pointer` if it is a pointer."""
        scope: Scope | None = self
        while scope is not None:
            if node in scope._values:
                return scope._values[node]
            scope = scope._parent
        self._values[node] = self._emit(node)
        return self._values[node]

    def hoist(self, roots: Sequence[Expr], *, loops: bool = True) -> None:
        """Emit here all that needs no deeper loop. LLVM could not: a store may alias a load."""

        def is_ready(node: Expr) -> bool:
            return node.axes <= self.positions.keys() and (loops or not node.has_loops)

        for node in walk(roots, lambda node: not is_ready(node)):
            if is_ready(node) and not node.is_fixed:
                self.value(node)

    def _emit(self, node: Expr) -> Any:
        match node:
            case Known():
                return node.value
            case Const():
                return tir.constant(node.value, node.dtype)
            case Index():
                return self._polynomial(node)
            case Axis():
                lanes = self.lanes_of(node)
                return tir.ramp(self.positions[node], 1, lanes.count if lanes else 1)
            case Apply() if node in self._costly_sides:
                return self._choose(node)
            case Apply():
                operands = [self.value(child) for child in node.children]
                # A product is rounded, or `y - y.max()` would miss 0 where `y` is computed twice.
                is_exact = node.function is ops.MulOp
                return elementwise.apply(node.function, operands, node.dtype, exact=is_exact)
            case Address():
                return self.value(node.base) + self.value(node.offset)
            case Load():
                return self.load(node)
            case Columns():
                return list(map(self.value, node.children))
            case Weight():
                return self._services.weight(node)
        assert isinstance(node, Loop)
        return self._services.loop(self, node)

    def _choose(self, node: Apply) -> tir.Value:
        condition, found = self.value(node.children[0]), {}
        for side in self._costly_sides[node]:
            for shared in side.inputs:
                self.value(shared)
            lanes = self.lanes_of(node)
            kept = tir.Variable(tir.constant(0, node.dtype, lanes.count if lanes else 1))
            with tir.if_(tir.any_lane(condition if side.operand == 1 else ~condition)):
                kept.set(self.inside({}).value(node.children[side.operand]))
            found[side.operand] = kept.get()
        sides = (found[n] if n in found else self.value(node.children[n]) for n in (1, 2))
        return tir.select(condition, *sides)

    def _polynomial(self, node: Index) -> tir.Value:
        terms = []
        for monomial, factor in node.terms.items():
            term = tir.constant(factor, "int64")
            for value in sorted(map(self.value, monomial), key=lambda value: value.lanes):
                term = term * value
            terms.append(term)
        return sum(sorted(terms, key=lambda term: term.lanes), tir.constant(0, "int64"))

    def locate(self, place: Load) -> tuple[tir.Pointer, Index | tir.Value]:
        """Where the lanes start, and the step between them or else each one's offset."""
        pointer, lanes = self.value(place.pointer), self.lanes_of(place)
        if lanes is None:
            return pointer + self.value(place.offset), ONE
        rest, step = place.offset.without(lanes.axis.axes), place.offset.step(lanes.axis)
        pointer += self.value(rest)
        if step is None:
            return pointer, self.value(place.offset - rest)
        step = usual_step(step) if step in lanes.usual_steps else step
        pointer += self.positions[lanes.axis] * self.value(step)
        return pointer, step if lanes.count > 1 else ONE

    def _offsets(self, step: Index | tir.Value, count: int) -> tir.Value:
        return tir.ramp(0, self.value(step), count) if isinstance(step, Index) else step

    def load(self, node: Load) -> tir.Value:
        """Emit a load now, even if the same element was read before."""
        (pointer, step), lanes = self.locate(node), self.lanes_of(node)
        count, mask = (lanes.count, lanes.mask) if lanes else (1, None)
        known = step.constant if isinstance(step, Index) else None
        if node.guard is not None:
            guard = tir.broadcast(self.value(node.guard), count)
            mask = guard if mask is None else mask & guard
        if known == 1:
            return pointer.load(0, count, mask)
        if known == 0:
            return pointer.load(0, 1, None if mask is None else tir.any_lane(mask))
        if isinstance(step, Index) and is_usually_one(step):
            found = tir.Variable(tir.constant(0, node.dtype, count))
            with tir.if_(self.value(step) == 1, likely=True):
                found.set(pointer.load(0, count, mask))
            with tir.else_():
                found.set(self._load_apart(pointer, step, count, mask))
            return found.get()
        if known == -1 and mask is not None:
            return strided.reversed_lanes(
                pointer.load(1 - count, count, strided.reversed_lanes(mask))
            )
        if known and mask is None and strided.is_short(known):
            return strided.load_spaced(pointer, known, count)
        return self._load_apart(pointer, step, count, mask)

    def _load_apart(
        self, pointer: tir.Pointer, step: Index | tir.Value, count: int, mask: tir.Value | None
    ) -> tir.Value:
        if isinstance(step, Index) and mask is None and count <= strided.MOST_SINGLES:
            return strided.load_singly(pointer, self.value(step), count)
        return pointer.gather(self._offsets(step, count), mask)

    def store(self, place: Load, value: tir.Value) -> None:
        (pointer, step), lanes = self.locate(place), self.lanes_of(place)
        count, mask = (lanes.count, lanes.mask) if lanes else (1, None)
        known, value = (
            step.constant if isinstance(step, Index) else None,
            tir.broadcast(value, count),
        )
        if known == 1:
            pointer.store(0, value, mask)
        elif known == -1 and mask is not None:
            pointer.store(1 - count, strided.reversed_lanes(value), strided.reversed_lanes(mask))
        elif known and mask is None and strided.can_store_spaced(known, place.dtype):
            strided.store_spaced(pointer, known, value)
        elif isinstance(step, Index) and mask is None and count <= strided.MOST_SINGLES:
            strided.store_singly(pointer, self.value(step), value)
        else:
            pointer.scatter(self._offsets(step, count), value, mask)

    def store_columns(self, place: Load, values: Sequence[tir.Value]) -> None:
        """Store each value one element after the one before."""
        (pointer, step), lanes = self.locate(place), self.lanes_of(place)
        if lanes and isinstance(step, Index) and step == len(values):
            columns = [tir.broadcast(value, lanes.count) for value in values]
            masks = None if lanes.mask is None else strided.interleaved([lanes.mask] * len(values))
            pointer.store(0, strided.interleaved(columns), masks)
            return
        for number, value in enumerate(values):
            self.store(Load(place.pointer, place.offset + number), value)

    def run(
        self,
        axes: Sequence[Axis],
        roots: Sequence[Expr],
        plan: VectorPlan | None,
        body: Callable[["Scope", int], None],
        span: Span | None = None,
    ) -> None:
        """Emit a loop for each axis around `body`, which is told the number of its piece.

        `plan` is for the last axis, and `span` is the part of the first to run through.
        `roots` are what the body will ask for.
        """
        if not axes:
            body(self, 0)
            return
        self.hoist(roots)
        axis, *inner = axes
        start, stop = span or (0, self.value(axis.extent))
        if inner or plan in (None, SCALAR_PLAN):
            with tir.loop(start, stop) as position:
                self.inside({axis: position}).run(inner, roots, plan, body)
            return
        assert plan is not None
        is_usual, sides = tir.as_value(True), costly_sides(roots, axis)
        for step in plan.usual_steps:
            is_usual &= self.value(step) == self.value(usual_step(step))
        for number, piece in enumerate(plan.pieces):
            is_vector = piece.lanes > 1 and not piece.is_strided
            end = tir.select(is_usual, stop, start) if is_vector else tir.as_value(stop)
            if not piece.is_masked:
                end -= (end - start) % piece.lanes
            with self._trips(
                axis, piece, start, end, plan.usual_steps if is_vector else ()
            ) as scope:
                scope._costly_sides = sides
                body(scope, number)
            start = end

    @contextmanager
    def _trips(
        self, axis: Axis, piece: Piece, start: tir.Index, end: tir.Value, usual: tuple[Index, ...]
    ) -> Iterator["Scope"]:
        with tir.loop(start, end, piece.lanes) as position:
            mask = tir.first_lanes(end - position, piece.lanes) if piece.is_masked else None
            yield self.inside({axis: position}, Lanes(axis, piece.lanes, mask, usual))
