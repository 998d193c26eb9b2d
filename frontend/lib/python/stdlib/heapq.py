"""`heapq` and `bisect`. A heap has the same order of items as Python would give it."""

import bisect
import heapq
from collections.abc import Iterator
from typing import Any

from tensorscript.frontend.lib.python.aggregates import ABSENT
from tensorscript.frontend.lib.python.primitives import at, put
from tensorscript.frontend.staging.numbers import assume
from tensorscript.frontend.staging.registry import from_source, implements
from tensorscript.frontend.staging.stage import check
from tensorscript.ir.dtypes import SIZE_MAX


def _bounded(position: Any) -> Any:
    return assume(position, 0, SIZE_MAX)


@from_source
def _rise(heap: list[Any], top: int, hole: int, item: Any) -> None:
    """Move the hole towards `top` until the item belongs in it."""
    while hole > top:
        parent = (_bounded(hole) - 1) >> 1
        above = at(heap, parent)
        if not item < above:
            break
        put(heap, hole, above)
        hole = parent
    put(heap, hole, item)


@from_source
def _settle(heap: list[Any], top: int, item: Any) -> None:
    """Fill the hole at `top`: it follows the smaller children to a leaf, and then rises."""
    hole = top
    while 2 * _bounded(hole) + 1 < len(heap):
        child = 2 * _bounded(hole) + 1
        if child + 1 < len(heap):
            child += not at(heap, child) < at(heap, child + 1)
        put(heap, hole, at(heap, child))
        hole = child
    _rise(heap, top, hole, item)


@implements(heapq.heappush)
@from_source
def push(heap: list[Any], item: Any, /) -> None:
    heap.append(item)
    _rise(heap, 0, len(heap) - 1, item)


@implements(heapq.heapreplace)
@from_source
def replace(heap: list[Any], item: Any, /) -> Any:
    least = heap[0]
    _settle(heap, 0, item)
    return least


@implements(heapq.heappop)
@from_source
def pop(heap: list[Any], /) -> Any:
    last = heap.pop()
    return replace(heap, last) if heap else last


@implements(heapq.heappushpop)
@from_source
def push_and_pop(heap: list[Any], item: Any, /) -> Any:
    return replace(heap, item) if heap and heap[0] < item else item


@implements(heapq.heapify)
@from_source
def heapify(heap: list[Any], /) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        _settle(heap, top, at(heap, top))


@implements(heapq.nsmallest)
@from_source
def smallest(n: int, iterable: Any, key: Any = None) -> list[Any]:
    return sorted(iterable, key=key)[: max(n, 0)]


@implements(heapq.nlargest)
@from_source
def largest(n: int, iterable: Any, key: Any = None) -> list[Any]:
    return sorted(iterable, key=key, reverse=True)[: max(n, 0)]


@implements(heapq.merge)
@from_source
def merge(*iterables: Any, key: Any = None, reverse: bool = False) -> Iterator[Any]:
    sources = tuple([iter(iterable) for iterable in iterables])
    # The next item of each source with its key, and the source whose item was given last.
    heads: list[Any] = [None for _ in sources]
    taken, unfinished = -1, len(sources)
    while True:
        for number, source in enumerate(sources):
            if taken in (-1, number):
                item = next(source, ABSENT)
                if item is ABSENT:
                    heads[number] = None
                    unfinished -= 1
                elif taken >= 0 and unfinished == 1:
                    # The last source's items need no key.
                    heads[number] = item, heads[number][1]
                else:
                    heads[number] = item, key(item) if key else item
        best = None
        for number, head in enumerate(heads):
            if head is None:
                continue
            if best is None or (best[1] < head[1] if reverse else head[1] < best[1]):
                best, taken = head, number
        if best is None:
            return
        yield best[0]


def _register_bisection(search: Any, insert: Any, *, after_equals: bool) -> None:
    @implements(search)
    @from_source
    def position(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Any = None) -> int:
        check(lo >= 0, ValueError, "lo must be non-negative")
        high = len(a) if hi is None or hi == -1 else hi
        while lo < high:
            middle = lo + (high - lo) // 2
            item = a[middle] if key is None else key(a[middle])
            if (not x < item) if after_equals else item < x:
                lo = middle + 1
            else:
                high = middle
        return lo

    @implements(insert)
    @from_source
    def insert_sorted(a: Any, x: Any, lo: int = 0, hi: Any = None, *, key: Any = None) -> None:
        a.insert(position(a, x if key is None else key(x), lo, hi, key=key), x)


_register_bisection(bisect.bisect_left, bisect.insort_left, after_equals=False)
_register_bisection(bisect.bisect_right, bisect.insort_right, after_equals=True)
