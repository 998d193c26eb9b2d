"""Finds loop invariants by guessing, analysing the body, and dropping the guesses that fail.

A carried int or size is first taken to be constant, then to move by a fixed step, and then
only to keep some bounds. The guesses that survive a whole pass are true by induction.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from itertools import combinations

from xdsl.ir import Block, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.types import INT, dims_of
from tensorscript.passes.rewriter import ends_in_failure
from tensorscript.passes.sizes import conditions
from tensorscript.passes.sizes.facts import Facts
from tensorscript.passes.sizes.polynomials import Poly, Symbol, poly
from tensorscript.passes.sizes.state import Bounds, State

# A carried value's position, and which of its entries.
Slot = tuple[int, int]
_PROPOSING_PASSES = 6
_MOST_INVOLVED = 4
_MOST_ASKED = 256
# Nothing is guessed of a loop with more levels inside, since each guess analyses those again.
_MOST_INNER_LEVELS = 7


@dataclass
class Guesses:
    """The guessed invariants of one loop that still stand.

    They last through the passes over outer loops.
    """

    # None where no fixed step fits.
    steps: dict[Slot, int | None] = field(default_factory=dict)
    rejected: set[Hashable] = field(default_factory=set)
    # What the loop's condition says, in terms of the next trip's values.
    while_going: dict[Poly, None] = field(default_factory=dict)
    # What comparisons in the body ask of the carried values, such as that two sizes are equal.
    asked: dict[Poly, None] = field(default_factory=dict)
    # For index tensors that have left their first bounds.
    elements: dict[int, Bounds | None] = field(default_factory=dict)
    passes: int = 0


class LoopSolver:
    """Finds the invariants of one loop's carried ints and sizes."""

    def __init__(self, op: ops.LoopOp, state: State, guesses: Guesses) -> None:
        self._op, self._state, self._guesses = op, state, guesses
        self._outer = state.facts
        trip, *self._carried = op.body.block.args
        self._trip = state.symbol(trip, 0)
        self._first = {
            (position, entry): value
            for position, initial in enumerate(op.initial)
            for entry, value in enumerate(self._entering(initial, position))
        }

    def _entering(self, initial: SSAValue, position: int) -> list[Poly]:
        """The entries that a value has when it is carried, whose type may know more."""
        dims = (None,) if initial.type == INT else dims_of(self._carried[position])
        pairs = zip(dims, self._state.dims(initial), strict=True)
        return [poly(dim) if isinstance(dim, int) else value for dim, value in pairs]

    def solve(self, visit: Callable[[Block], None]) -> None:
        settled, unproved = False, self._state.unproved
        guesses_nothing = _has_levels(self._op, _MOST_INNER_LEVELS + 1)
        if guesses_nothing:
            self._guesses.steps = dict.fromkeys(self._first)
            self._guesses.elements = dict.fromkeys(range(len(self._carried)))
        while not settled:
            self._guesses.passes += 1
            self._state.unproved = {}
            proposed = {} if guesses_nothing else dict(self._bounds())
            bounds = self._holding_at_first(proposed, self._outer)
            with self._state.within(self._outer.child()) as entered:
                conditions.assume(self._op.go, True, self._state)
                entered.assume(self._state.number(self._op.trips) - 1)
                going = self._holding_at_first({f: f for f in self._guesses.while_going}, entered)
                self._enter([*bounds.values(), *going.values()])
                visit(self._op.body.block)
                is_final = guesses_nothing or ends_in_failure(self._op.body.block)
                settled = is_final or self._confirm(bounds, going)
        unproved.update(self._state.unproved)
        self._state.unproved = unproved
        self._leave(list(bounds.values()))

    def _step(self, slot: Slot) -> int | None:
        return self._guesses.steps.get(slot, 0)

    def _symbol(self, slot: Slot) -> Symbol:
        return self._state.symbol(self._carried[slot[0]], slot[1])

    def _loose_slots(self) -> list[Slot]:
        return [slot for slot in self._first if self._step(slot) is None]

    def _current(self, slot: Slot) -> Poly:
        step = self._step(slot)
        return (
            self._symbol(slot).poly if step is None else self._first[slot] + self._trip.poly * step
        )

    def _bounds(self) -> Iterator[tuple[Hashable, Poly]]:
        yield from ((("asked", fact), fact) for fact in self._guesses.asked)
        for slot in self._loose_slots():
            now, first = self._symbol(slot).poly, self._first[slot]
            proposed = (
                now - first,
                first - now,
                first + self._trip.poly - now,
                now,
                now + 1,
                now - 1,
                *(poly(mask) - now for mask in self._masks(slot[0])),
            )
            yield from (((slot, kind), fact) for kind, fact in enumerate(proposed))

    def _masks(self, position: int) -> list[int]:
        """The constant with which a trip ends by masking this carried value, if it does."""
        last = ops.yielded(self._op.body)[1 + position].owner
        if not isinstance(last, ops.AndOp) or last.result.type != INT:
            return []
        return [int(it) for it in map(ops.constant_number, last.operands) if it and it > 0]

    def _holding_at_first(
        self, proposed: dict[Hashable, Poly], facts: Facts
    ) -> dict[Hashable, Poly]:
        values = {self._symbol(slot): self._first[slot] for slot in self._loose_slots()}
        values[self._trip] = poly(0)
        return {
            key: fact
            for key, fact in proposed.items()
            if key not in self._guesses.rejected and facts.proves(fact.substitute(values))
        }

    def _elements(self, position: int) -> Bounds | None:
        first = self._state.elements(self._op.initial[position], self._outer)
        bounds = self._guesses.elements.get(position, first)
        return bounds if _within(first, bounds, self._outer) else None

    def _enter(self, facts: list[Poly]) -> None:
        state = self._state
        state.entries[self._op.body.block.args[0]] = (self._trip.poly,)
        state.facts.assume_between(self._trip.poly, 0, state.number(self._op.trips) - 1)
        for position, argument in enumerate(self._carried):
            entries = range(len(state.entries.get(self._op.initial[position], ())))
            state.entries[argument] = tuple(self._current((position, e)) for e in entries)
            state.bound_elements(argument, self._elements(position))
            state.assume_valid(argument)
        _assume_all(facts, state.facts)

    def _confirm(self, bounds: dict[Hashable, Poly], going: dict[Hashable, Poly]) -> bool:
        """Whether every guess holds for the next trip too. Those that do not are weakened."""
        state, guesses = self._state, self._guesses
        go, *yielded = ops.yielded(self._op.body)
        following = {
            (position, entry): value
            for position, carried in enumerate(yielded)
            for entry, value in enumerate(self._entering(carried, position))
        }
        values = {self._symbol(slot): following[slot] for slot in self._loose_slots()}
        values[self._trip] = self._trip.poly + 1
        failed = [
            key for key, fact in bounds.items() if not state.facts.proves(fact.substitute(values))
        ]
        settled = self._confirm_elements(yielded) & self._confirm_steps(following)
        tests = list(conditions.inequalities(go, True, state))
        conditions.assume(go, True, state)
        failed += [
            key for key, fact in going.items() if not state.facts.proves(fact.substitute(values))
        ]
        guesses.rejected.update(failed)
        if settled and guesses.passes <= _PROPOSING_PASSES:
            new = [f for f in self._carry_over(tests, following) if f not in guesses.while_going]
            guesses.while_going.update(dict.fromkeys(new))
            asked = self._newly_asked()
            guesses.asked.update(dict.fromkeys(asked))
            if new or asked:
                # With more to go on, a bound that has failed may hold.
                guesses.rejected.clear()
                return False
        return settled and not failed

    def _confirm_steps(self, following: dict[Slot, Poly]) -> bool:
        facts, steps, settled = self._state.facts, self._guesses.steps, True
        for slot, value in following.items():
            step = self._step(slot)
            if step is not None and not facts.proves_equal(value, self._current(slot) + step):
                change = facts.resolve(value - self._current(slot)).constant
                steps[slot] = None if slot in steps else change
                settled = False
        return settled

    def _confirm_elements(self, yielded: list[SSAValue]) -> bool:
        facts, widened, settled = self._state.facts, self._guesses.elements, True
        for position, value in enumerate(yielded):
            believed, found = self._elements(position), self._state.elements(value)
            if believed is None or _within(found, believed, facts):
                continue
            settled = False
            if found is None or position in widened:
                widened[position] = None
            else:
                low = min(facts.interval(bounds[0])[0] for bounds in (believed, found))
                high = max(facts.interval(bounds[1])[1] for bounds in (believed, found))
                widened[position] = poly(low), poly(high)
        return settled

    def _newly_asked(self) -> list[Poly]:
        """Those that are about the carried values alone, and that hold on the first trip."""
        carried, known = set(map(self._symbol, self._loose_slots())), self._guesses.asked
        proposed: dict[Hashable, Poly] = {}
        for fact in self._state.unproved:
            inner = {s for s in fact.symbols if s.order[0] > self._trip.order[0]}
            if inner and inner <= carried and fact not in known:
                proposed["asked", fact] = fact
        holding = self._holding_at_first(proposed, self._outer)
        return list(holding.values())[: _MOST_ASKED - len(known)]

    def _carry_over(self, tests: list[Poly], following: dict[Slot, Poly]) -> Iterator[Poly]:
        """Restate the condition at the end of a trip as one at the start of the next."""
        trip = self._trip
        for test in tests:
            if test.rank == trip.order[0]:
                yield test.substitute({trip: trip.poly - 1})
            involved = [s for s in self._loose_slots() if following[s].symbols & test.symbols]
            signed = [(slot, sign) for slot in involved[:_MOST_INVOLVED] for sign in (1, -1)]
            for chosen in [*combinations(signed, 1), *combinations(signed, 2)]:
                rest = test - sum(following[slot] * sign for slot, sign in chosen)
                if rest.rank < trip.order[0] <= test.rank:
                    yield rest + sum(self._symbol(slot).poly * sign for slot, sign in chosen)

    def _leave(self, bounds: list[Poly]) -> None:
        state, op = self._state, self._op
        if not op.results:
            return
        done = self._outer.maximum(state.number(op.trips), poly(0))
        if not all(map(ops.constant_number, (op.go, ops.yielded(op.body)[0]))):
            limit, done = done, state.symbol(op.results[0], -1).poly
            self._outer.assume_between(done, 0, limit)
        values = {self._trip: done}
        for position, entry in self._loose_slots():
            values[self._symbol((position, entry))] = state.symbol(op.results[position], entry).poly
        for position, result in enumerate(op.results):
            entries = range(len(state.entries.get(op.initial[position], ())))
            found = (self._current((position, entry)).substitute(values) for entry in entries)
            state.entries[result] = tuple(found)
            state.bound_elements(result, self._elements(position))
            state.assume_valid(result)
        _assume_all([fact.substitute(values) for fact in bounds], self._outer)


def _has_levels(op: Operation, count: int) -> bool:
    """Whether loops nest this deep inside the operation."""
    return not count or any(
        _has_levels(inner, count - isinstance(inner, ops.LoopOp))
        for region in op.regions
        for inner in region.block.ops
        if inner.regions
    )


def _assume_all(believed: list[Poly], facts: Facts) -> None:
    present = set(believed)
    for fact in believed:
        if -fact in present:
            facts.assume_equal(fact, 0)
        else:
            facts.assume(fact)


def _within(inner: Bounds | None, outer: Bounds | None, facts: Facts) -> bool:
    if inner is None or outer is None:
        return False
    return facts.proves(inner[0] - outer[0]) and facts.proves(outer[1] - inner[1])
