"""Tracks what is known of the symbols at one place in a program, and proves things from it.

A fact says that a polynomial is not negative. A proof eliminates the latest atom of its goal
with one of that atom's bounds, as Fourier and Motzkin did, until intervals settle it.
"""

import math
from collections.abc import Hashable, Iterator
from itertools import islice
from typing import Any

from tensorscript.ir.dtypes import INT_MAX, INT_MIN, SIZE_MAX
from tensorscript.passes.sizes.polynomials import (
    Atom,
    Compound,
    Poly,
    PolyLike,
    Polyline,
    Quotient,
    Ramp,
    Symbol,
    poly,
    ramp,
)

Interval = tuple[int, int]

_STEPS_PER_PROOF = 48
_BOUNDS_PER_ATOM = 8


class _Answers:
    """What has been worked out since a scope last changed. Repeated layers ask the same."""

    def __init__(self, changes: int) -> None:
        self.changes = changes
        self.intervals: dict[Poly, Interval] = {}
        self.resolved: dict[Poly, Poly] = {}
        self.proved: dict[Poly, bool] = {}


class Facts:
    """The inequalities that hold in one block. It reads those of the blocks around it too."""

    def __init__(self, parent: "Facts | None" = None) -> None:
        self._scopes: tuple[Facts, ...] = (self, *(parent._scopes if parent else ()))
        self._intervals: dict[Atom, Interval] = {}
        # Each fact is kept under its latest atom.
        self._bounds: dict[Atom, list[Poly]] = {}
        self._values: dict[Atom, Poly] = {}
        self._notes: dict[Hashable, Any] = {}
        self._steps = 0
        self._changes = 0
        self._answers = _Answers(0)

    def child(self) -> "Facts":
        return Facts(self)

    def _remembered(self) -> _Answers:
        changes = 0
        for scope in self._scopes:
            changes += scope._changes
        if changes != self._answers.changes:
            self._answers = _Answers(changes)
        return self._answers

    def absorb(self, child: "Facts") -> None:
        """Take over the facts of a scope that turns out to be the only way on."""
        self._changes += 1
        self._intervals.update(child._intervals)
        self._values.update(child._values)
        self._notes.update(child._notes)
        for atom, bounds in child._bounds.items():
            self._bounds.setdefault(atom, []).extend(bounds)

    def note(self, key: Hashable, value: Any) -> None:
        """Keep anything else that holds from here to the end of the scope."""
        self._notes[key] = value

    def recall(self, key: Hashable) -> Any:
        for scope in self._scopes:
            if key in scope._notes:
                return scope._notes[key]
        return None

    def interval(self, value: Poly) -> Interval:
        if value.constant is not None:
            return value.constant, value.constant
        known = self._remembered().intervals
        if (found := known.get(value)) is None:
            found = known[value] = self._interval(value)
        return found

    def _interval(self, value: Poly) -> Interval:
        low = high = 0
        for monomial, factor in value.terms.items():
            least = most = factor
            for atom in monomial:
                a, b = self._atom_interval(atom)
                corners = least * a, least * b, most * a, most * b
                least, most = min(corners), max(corners)
            low, high = low + least, high + most
        return low, high

    def _atom_interval(self, atom: Atom) -> Interval:
        low, high = self._natural_interval(atom)
        for scope in self._scopes:
            if known := scope._intervals.get(atom):
                return max(low, known[0]), min(high, known[1])
        return low, high

    def _natural_interval(self, atom: Atom) -> Interval:
        if isinstance(atom, Symbol):
            return (0, SIZE_MAX) if atom.is_size else (INT_MIN, INT_MAX)
        assert isinstance(atom, Compound)
        low, high = self.interval(atom.parts[0])
        if isinstance(atom, Ramp):
            return max(low, 0), max(high, 0)
        divisors = [max(end, 1) for end in self.interval(atom.parts[1])]
        return min(low // by for by in divisors), max(high // by for by in divisors)

    def resolve(self, value: Poly) -> Poly:
        """The simplest form that the equalities and the intervals give."""
        if value.constant is not None:
            return value
        known = self._remembered().resolved
        if (found := known.get(value)) is None:
            found = known[value] = value.map_atoms(self._resolve_atom)
        return found

    def _resolve_atom(self, atom: Atom) -> Poly:
        for scope in self._scopes:
            if atom in scope._values:
                return self.resolve(scope._values[atom])
        low, high = self._atom_interval(atom)
        if low == high:
            return poly(low)
        if not isinstance(atom, Compound):
            return atom.poly
        parts = tuple(map(self.resolve, atom.parts))
        if isinstance(atom, Ramp):
            if self.interval(parts[0])[0] >= 0:
                return parts[0]
            return atom.poly if parts == atom.parts else self.resolve(ramp(parts[0]))
        return atom.poly if parts == atom.parts else parts[0] // parts[1]

    def assume(self, fact: Poly) -> None:
        """From here on, `fact` is not negative."""
        fact = _reduced(self.resolve(fact))
        if fact.constant is not None or self.interval(fact)[0] >= 0:
            return
        lead = fact.atoms[-1]
        # Each layer of a model says the same again, which would crowd out the other bounds.
        if fact in self._newest_bounds(lead):
            return
        if (parts := fact.split(lead)) is None:
            return
        slope, rest = parts
        if slope.constant is None or rest.constant is None:
            self._bounds.setdefault(lead, []).append(fact)
            self._changes += 1
        if slope.constant is None:
            self._assume_of_product(fact)
            return
        self._narrow(lead, slope.constant, self.interval(rest)[1])
        if isinstance(lead, Ramp):
            (inside,) = lead.parts
            if slope.constant < 0:
                self.assume(rest)
                self.assume(slope * inside + rest)
            elif self.proves(-rest - 1):
                self.assume(inside - 1)
                self.assume(slope * inside + rest)
        elif isinstance(lead, Quotient) and (by := lead.parts[1].constant):
            top = lead.parts[0] - (by - 1 if slope.constant < 0 else 0)
            self.assume(slope * top + rest * by)

    def _narrow(self, atom: Atom, slope: int, most: int) -> None:
        """slope * atom + most is not negative."""
        low, high = self._atom_interval(atom)
        if slope > 0:
            self._intervals[atom] = max(low, -(most // slope)), high
        else:
            self._intervals[atom] = low, min(high, most // -slope)
        self._changes += 1

    def _assume_of_product(self, fact: Poly) -> None:
        """Where a product of sizes is positive, each of them is."""
        if len(fact.terms) == 2 and fact.offset < 0:
            ((monomial, factor),) = (fact - fact.offset).terms.items()
            if factor > 0 and all(self._atom_interval(atom)[0] >= 0 for atom in monomial):
                for atom in monomial:
                    self.assume(atom.poly - 1)

    def assume_between(self, value: Poly, low: PolyLike, high: PolyLike) -> None:
        self.assume(value - low)
        self.assume(high - value)

    def assume_equal(self, first: Poly, second: PolyLike) -> None:
        if first == second:
            return
        zero = _reduced_equation(self.resolve(first - second))
        if zero.constant is not None:
            return
        lead = zero.atoms[-1]
        parts = zero.split(lead) if isinstance(lead, Symbol) else None
        if parts is None or parts[0].constant not in (1, -1):
            self.assume_between(zero, 0, 0)
            return
        value, known = parts[1] * -parts[0], list(self._bounds_of(lead))
        self._values[lead] = value
        self._changes += 1
        for fact in known:
            self.assume(fact)

    def _newest_bounds(self, atom: Atom) -> list[Poly]:
        known = (fact for scope in self._scopes for fact in reversed(scope._bounds.get(atom, ())))
        return list(islice(known, _BOUNDS_PER_ATOM))

    def _bounds_of(self, atom: Atom) -> Iterator[Poly]:
        yield from self._newest_bounds(atom)
        if isinstance(atom, Ramp):
            yield atom.poly - atom.parts[0]
        elif isinstance(atom, Quotient):
            top, bottom = atom.parts
            yield top - atom.poly * bottom
            yield atom.poly * bottom + bottom - 1 - top
        low, high = self._atom_interval(atom)
        yield atom.poly - low
        yield high - atom.poly

    def proves(self, goal: Poly) -> bool:
        """Whether `goal` is certainly not negative."""
        known = self._remembered().proved
        if goal not in known:
            outer, self._steps = self._steps, _STEPS_PER_PROOF
            known[goal] = self._prove(goal)
            self._steps = outer
        return known[goal]

    def proves_equal(self, first: Poly, second: PolyLike) -> bool:
        return first == second or self.proves_between(first - second, 0, 0)

    def proves_between(self, value: Poly, low: PolyLike, high: PolyLike) -> bool:
        return self.proves(value - low) and self.proves(high - value)

    def _prove(self, goal: Poly) -> bool:
        goal = _reduced(self.resolve(goal))
        low, high = self.interval(goal)
        self._steps -= 1
        if low >= 0 or high < 0 or self._steps <= 0:
            return low >= 0
        if (line := Polyline.of(goal)) and line.least(*self.interval(line.x)) >= 0:
            return True
        lead = goal.atoms[-1]
        if self._is_settled_by_interval(goal) or (parts := goal.split(lead)) is None:
            return False
        slope, rest = parts
        least, most = self.interval(slope)
        sign = 1 if least >= 0 else -1 if most <= 0 else 0
        if sign and self._prove_by_bounds(goal, lead, slope * sign, sign):
            return True
        # A ramp is one of its two operands.
        return isinstance(lead, Ramp) and all(
            self._prove_if(case, slope * value + rest)
            for case, value in ((lead.parts[0], lead.parts[0]), (-lead.parts[0] - 1, poly(0)))
        )

    def _is_settled_by_interval(self, goal: Poly) -> bool:
        """Whether it is a sum of symbols that no fact relates to any other."""
        return all(len(monomial) < 2 for monomial in goal.terms) and not any(
            isinstance(atom, Compound) or any(atom in scope._bounds for scope in self._scopes)
            for atom in goal.atoms
        )

    def _prove_by_bounds(self, goal: Poly, lead: Atom, weight: Poly, sign: int) -> bool:
        for fact in self._bounds_of(lead):
            parts = fact.split(lead)
            assert parts is not None
            scale = parts[0] * sign
            if scale.constant is not None:
                # The goal is whole, so it is enough that its multiple exceeds -scale.
                left = goal * scale - fact * weight + (scale.constant - 1)
                if scale.constant > 0 and self._prove(left):
                    return True
            elif scale == weight and self._prove(goal - fact):
                return True
        return False

    def _prove_if(self, case: Poly, goal: Poly) -> bool:
        if self._prove(goal):
            return True
        if self._steps <= 0:
            return False
        inner = self.child()
        inner.assume(case)
        inner._steps = self._steps // 2
        self._steps -= inner._steps
        return inner._prove(goal)

    def maximum(self, first: Poly, second: Poly) -> Poly:
        if self.proves(first - second):
            return first
        if self.proves(second - first):
            return second
        return self.resolve(second + ramp(first - second))

    def minimum(self, first: Poly, second: Poly) -> Poly:
        return -self.maximum(-first, -second)


def _reduced(fact: Poly) -> Poly:
    """Without a common factor, which also rounds the bound that it gives."""
    common = math.gcd(*(factor for monomial, factor in fact.terms.items() if monomial))
    return fact // common if common > 1 else fact


def _reduced_equation(zero: Poly) -> Poly:
    common = math.gcd(*zero.terms.values())
    return zero // common if common > 1 else zero
