"""CPython's sort, comparison for comparison, for keys whose `<` need not be a total order.

It arranges a list of positions, of which `less` compares two. Each call of `less` is compiled
where it stands, so merging from the front and from the back is one piece of code.
"""

import sys
from collections.abc import Callable

from tensorscript.frontend.lib.python.primitives import at, choose, put
from tensorscript.frontend.staging.registry import from_source

Less = Callable[[int, int], bool]

_MOST_INSERTED = 64
_MIN_GALLOP = 7
_DESCENDS_OVER_TIES = sys.version_info >= (3, 13)
_BALANCES_RUNS = sys.version_info >= (3, 15)


@from_source
def _reverse(order: list[int], start: int, stop: int) -> None:
    for step in range((stop - start) >> 1):
        first, last = at(order, start + step), at(order, stop - 1 - step)
        put(order, start + step, last)
        put(order, stop - 1 - step, first)


@from_source
def _strict_run(order: list[int], less: Less, start: int) -> int:
    """The end of the run that begins here, which is turned round if it descends."""
    stop, descends = start + 1, False
    while stop < len(order):
        falls = less(at(order, stop), at(order, stop - 1))
        if (stop > start + 1) & (falls != descends):
            break
        stop, descends = stop + 1, falls
    if descends:
        _reverse(order, start, stop)
    return stop


@from_source
def _ascent(order: list[int], less: Less, stop: int) -> int:
    while stop < len(order) and not less(at(order, stop), at(order, stop - 1)):
        stop += 1
    return stop


@from_source
def _run_with_ties(order: list[int], less: Less, start: int) -> int:
    """As `_strict_run`, but a descent may hold equal keys, and an ascent may follow it."""
    stop = _ascent(order, less, start + 1)
    if stop == len(order) or (stop > start + 1 and less(at(order, start), at(order, stop - 1))):
        return stop
    _reverse(order, start, stop)
    ties, stop = stop, stop + 1
    while stop < len(order):
        if less(at(order, stop), at(order, stop - 1)):
            _reverse(order, ties, stop)
            ties = stop
        elif less(at(order, stop - 1), at(order, stop)):
            break
        stop += 1
    _reverse(order, ties, stop)
    _reverse(order, start, stop)
    return _ascent(order, less, stop)


@from_source
def _insert(order: list[int], less: Less, start: int, stop: int) -> None:
    """Move the item at `stop` into the run before it."""
    item, low, high = at(order, stop), start, stop
    while low < high:
        middle = (low + high) >> 1
        is_before = less(item, at(order, middle))
        low, high = choose(is_before, low, middle + 1), choose(is_before, middle, high)
    for place in range(stop, low, -1):
        put(order, place, at(order, place - 1))
    put(order, low, item)


@from_source
def _gallop(leads: Callable[[int], bool], count: int, back: int) -> int:
    """How many of `count` items lead, found by doubling and then by halving."""
    low, high, probe = 0, count, 0
    while low < high:
        place = choose(probe < high, probe, (low + high - back) >> 1)
        if leads(place):
            low, probe = place + 1, choose(place == probe, 2 * probe + 1, probe)
        else:
            high = place
    return low


@from_source
def _merge(order: list[int], less: Less, start: int, middle: int, stop: int, patience: int) -> int:
    """Merge two runs, sides 0 and 1. `patience` is how many wins in a row start a gallop."""
    # What is left of each side begins at `ends[2 * side]`, and stops at the next entry.
    ends = [start, middle, middle, stop]
    merged: list[int] = []

    def left(side: int) -> int:
        count: int = at(ends, 2 * side + 1) - at(ends, 2 * side)
        return count

    def item(side: int, back: int, depth: int) -> int:
        found: int = at(order, at(ends, 2 * side + back) + choose(back == 1, -1 - depth, depth))
        return found

    def winner(back: int, side: int, depth: int) -> int:
        return less(item(1, back, depth * side), item(0, back, depth * (1 - side))) ^ back

    def lead(side: int, back: int) -> int:
        return _gallop(lambda depth: winner(back, side, depth) == side, left(side), back)

    def drop(side: int, back: int, count: int) -> None:
        put(ends, 2 * side + back, at(ends, 2 * side + back) + choose(back == 1, -count, count))

    def take(side: int, back: int, count: int) -> None:
        for depth in range(count):
            merged.append(item(side, back, depth))
        drop(side, back, count)

    side = 0
    while side < 2:
        drop(side, side, lead(side, side))
        if left(side) == 0:
            return patience
        side += 1
    # It starts at the outer end of the shorter side, whose innermost item is known to come last.
    back = int(left(0) > left(1))
    target = choose(back == 1, at(ends, 3) - 1, at(ends, 0))
    side, count, streak, longest, turn = 1 - back, 1, 0, 0, -1
    while True:
        take(side, back, count)
        if (left(back) <= 1) | (left(1 - back) == 0):
            break
        if (turn < 0) & (streak >= patience):
            turn, patience = 0, patience + 1
        elif turn == 4:
            turn, streak = choose(longest >= _MIN_GALLOP, 0, -1), 0
            patience += turn < 0
        if turn < 0:
            won = winner(back, 0, 0)
            side, count, streak = won, 1, choose(won == side, streak + 1, 1)
        elif turn & 1:
            side, count, turn = 1 - side, 1, turn + 1
        else:
            # A round of galloping has four turns: each side's lead, then one item of the other.
            patience -= (turn == 0) & (patience > 1)
            side = turn >> 1
            count = lead(side, back)
            longest, turn = choose(turn == 0, count, max(longest, count)), turn + 1
    take(1 - back, back, left(1 - back))
    take(back, back, left(back))
    for step, position in enumerate(merged):
        put(order, target + choose(back == 1, -step, step), position)
    return patience


@from_source
def _power(start: int, middle: int, stop: int, count: int) -> int:
    """How deep the border of two runs lies in the ideal tree of merges."""
    first, second, power = start + middle, middle + stop, 1
    while (first >= count) | (second < count):
        passed = choose(first >= count, count, 0)
        first, second, power = 2 * (first - passed), 2 * (second - passed), power + 1
    return power


@from_source
def sort(order: list[int], less: Less) -> None:
    count, halvings, owed, patience = len(order), 0, 0, _MIN_GALLOP
    while count >> halvings >= _MOST_INSERTED:
        halvings += 1
    # The borders of the runs that wait to be merged, and the power of each inner one.
    borders = [0]
    powers: list[int] = []
    start = 0
    while True:
        stop, power = start, 0
        if start < count:
            stop = (_run_with_ties if _DESCENDS_OVER_TIES else _strict_run)(order, less, start)
            shortest = -(-count >> halvings)
            if _BALANCES_RUNS:
                shortest, owed = divmod(owed + count, 1 << halvings)
            while stop < min(start + shortest, count):
                _insert(order, less, start, stop)
                stop += 1
            if start:
                power = _power(borders[-2], start, stop, count)
        while powers and powers[-1] > power:
            inner = len(borders) - 2
            if (start == count) & (inner > 1):
                inner -= borders[-3] - borders[-4] < borders[-1] - borders[-2]
            middle = borders.pop(inner)
            patience = _merge(order, less, borders[inner - 1], middle, borders[inner], patience)
            powers.pop()
        if start == count:
            return
        if start:
            powers.append(power)
        borders.append(stop)
        start = stop
