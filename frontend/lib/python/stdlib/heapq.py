"""`heapq` and `bisect`. A heap has the same order of items as Python would give it."""

import bisect
import heapq
import operator
from collections.abc import Callable, Iterator
from typing import Any

from tensorscript.frontend.lib.python.aggregates import ABSENT
from tensorscript.frontend.lib.python.primitives import at, put
from tensorscript.frontend.lib.python.sorting import is_totally_ordered
from tensorscript.frontend.staging.numbers import assume
from tensorscript.frontend.staging.registry import from_source, implements
from tensorscript.frontend.staging.stage import check
from tensorscript.ir.dtypes import SIZE_MAX

# Whether one item belongs above another in a heap.
Above = Callable[[Any, Any], Any]


def _bounded(position: Any) -> Any:
    return assume(position, 0, SIZE_MAX)


@from_source
def _is_greater(first: Any, second: Any) -> Any:
    return second < first


@from_source
def _rise(heap: list[Any], top: int, hole: int, item: Any, is_above: Above = operator.lt) -> None:
    """Move the hole towards `top` until the item belongs in it."""
    while hole > top:
        parent = (_bounded(hole) - 1) >> 1
        above = at(heap, parent)
        if not is_above(item, above):
            break
        put(heap, hole, above)
        hole = parent
    put(heap, hole, item)


@from_source
def _settle(heap: list[Any], top: int, item: Any, is_above: Above = operator.lt) -> None:
    """Fill the hole at `top`: it follows the smaller children to a leaf, and then rises."""
    hole = top
    while 2 * _bounded(hole) + 1 < len(heap):
        child = 2 * _bounded(hole) + 1
        if child + 1 < len(heap):
            child += not is_above(at(heap, child), at(heap, child + 1))
        put(heap, hole, at(heap, child))
        hole = child
    _rise(heap, top, hole, item, is_above)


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
    _arrange(heap, operator.lt)


@from_source
def _arrange(heap: list[Any], is_above: Above) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        _settle(heap, top, at(heap, top), is_above)


@from_source
def _extremes(n: int, iterable: Any, key: Any, reverse: bool) -> list[Any]:
    """Where keys have only a partial order, the result depends on Python's very comparisons."""
    items = list(iterable)
    keys = items if key is None else [key(item) for item in items]
    if is_totally_ordered(keys) or (hasattr(iterable, "__len__") and n >= len(items) and n != 1):
        order = sorted(range(len(items)), key=lambda it: keys[it], reverse=reverse)[: max(n, 0)]
    elif n == 1 and items:
        order = [(max if reverse else min)(range(len(items)), key=lambda it: keys[it])]
    else:
        step, is_above = (-1, operator.lt) if reverse else (1, _is_greater)
        heap = [(keys[it], it * step) for it in range(min(n, len(items)))]
        _arrange(heap, is_above)
        for position in range(n, len(items) if heap else 0):
            if is_above(heap[0][0], keys[position]):
                _settle(heap, 0, (keys[position], position * step), is_above)
        order = [number * step for _, number in sorted(heap, reverse=reverse)]
    return [items[position] for position in order]


@implements(heapq.nsmallest)
@from_source
def smallest(n: int, iterable: Any, key: Any = None) -> list[Any]:
    return _extremes(n, iterable, key, False)


@implements(heapq.nlargest)
@from_source
def largest(n: int, iterable: Any, key: Any = None) -> list[Any]:
    return _extremes(n, iterable, key, True)


@implements(heapq.merge)
@from_source
def merge(*iterables: Any, key: Any = None, reverse: bool = False) -> Iterator[Any]:
    sources = tuple([iter(iterable) for iterable in iterables])
    step, is_above = (-1, _is_greater) if reverse else (1, operator.lt)
    # The next item of each source, and a heap of those items' keys with their sources' numbers.
    heads: list[Any] = [None for _ in sources]
    heap: list[tuple[Any, int]] = []
    taken = -1
    while True:
        for number, source in enumerate(sources):
            if taken not in (-1, number):
                continue
            item = next(source, ABSENT)
            if item is not ABSENT:
                heads[number] = (item,)
                if taken < 0:
                    heap.append((key(item) if key else item, number * step))
                elif len(heap) > 1:  # The last source's items need no key.
                    _settle(heap, 0, (key(item) if key else item, number * step), is_above)
            elif taken >= 0:
                last = heap.pop()
                if heap:
                    _settle(heap, 0, last, is_above)
        if taken < 0:
            _arrange(heap, is_above)
        if not heap:
            return
        taken = heap[0][1] * step
        yield heads[taken][0]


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
