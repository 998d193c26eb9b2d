"""Sizes that broadcasting gives at run time.

The common size of `a` and `b` is `b if a == 1 else a`, after a check that they are equal or
that one is 1. It is known by the set of sizes that went into it, so that the order does not
matter, and so that broadcasting with one of them again needs no check.
"""

from collections.abc import Sequence

from tensorscript.passes.sizes.polynomials import Poly, poly
from tensorscript.passes.sizes.state import State

# Two ints that are said to be equal.
Pair = frozenset[Poly]
_ONE = poly(1)


def _members(size: Poly, state: State) -> frozenset[Poly]:
    found = state.facts.recall(("members", size))
    return frozenset([size]) if found is None else frozenset(map(state.facts.resolve, found))


def _stretches_to(size: Poly, common: Poly, state: State) -> bool:
    """Whether `size` is 1 or equal to `common`."""
    return size == 1 or _members(size, state) <= _members(common, state) | {common}


def one_holds(equalities: Sequence[Pair | None], state: State) -> bool:
    return any(
        frozenset([size, _ONE]) in equalities and _stretches_to(size, common, state)
        for pair in equalities
        if pair is not None
        for size in pair
        for common in pair - {size}
    )


def assume_one_holds(equalities: Sequence[Pair | None], state: State) -> None:
    for pair in filter(None, equalities):
        if set(equalities) <= {pair, *(frozenset([size, _ONE]) for size in pair)}:
            state.facts.note(("broadcastable", pair), True)


def common_size(first: Poly, second: Poly, new: Poly, state: State) -> Poly | None:
    """The size that they broadcast to, which may be the symbol `new`. None if they may not."""
    facts = state.facts
    if _stretches_to(first, second, state):
        return second
    if _stretches_to(second, first, state):
        return first
    if not facts.recall(("broadcastable", frozenset([first, second]))):
        return None
    members = _members(first, state) | _members(second, state)
    if (known := facts.recall(("common", members))) is None:
        known = new
        facts.note(("common", members), new)
        facts.note(("members", new), members)
        ends = [*facts.interval(first), *facts.interval(second)]
        facts.assume_between(new, min(ends), max(ends))
    found: Poly = known
    return found
