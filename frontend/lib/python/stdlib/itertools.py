"""The `itertools` module, as generators."""

import itertools
import sys
from collections.abc import Iterator
from typing import Any

from tensorscript.frontend.core.objects import sequences
from tensorscript.frontend.core.state.session import invoke
from tensorscript.frontend.lib.python.aggregates import ABSENT
from tensorscript.frontend.lib.python.iterators import same_or_equal
from tensorscript.frontend.lib.python.primitives import at, put
from tensorscript.frontend.staging.registry import from_source, implements, method, raw
from tensorscript.frontend.staging.stage import check

# This many selections from a fixed number of items are listed when compiling.
_MOST_LISTED = 32


@method(itertools.chain, "from_iterable")
@from_source
def flattened(cls: type, iterables: Any, /) -> Iterator[Any]:
    for iterable in iterables:
        yield from iterable


@implements(itertools.chain)
@from_source
def chain(*iterables: Any) -> Iterator[Any]:
    return itertools.chain.from_iterable(iterables)


@implements(itertools.count)
@from_source
def count(start: Any = 0, step: Any = 1) -> Iterator[Any]:
    while True:
        yield start
        start = start + step


@implements(itertools.repeat)
@from_source
def repeat(object: Any, times: int | None = None) -> Iterator[Any]:
    for _ in itertools.count() if times is None else range(times):
        yield object


@implements(itertools.cycle)
@from_source
def cycle(iterable: Any, /) -> Iterator[Any]:
    items = []
    for item in iterable:
        items.append(item)
        yield item
    while items:
        yield from items


@implements(itertools.islice)
@from_source
def sliced(iterable: Any, first: int | None, /, *others: int | None) -> Iterator[Any]:
    span = slice(first, *others)
    start, step = span.start or 0, 1 if span.step is None else span.step
    valid = start >= 0 and step > 0 and (span.stop is None or span.stop >= 0)
    check(valid, ValueError, "islice() takes None or indices from 0, and a positive step")
    return _between(iterable, start, span.stop, step)


@from_source
def _between(iterable: Any, start: int, stop: int | None, step: int) -> Iterator[Any]:
    if stop is not None and max(start, stop) == 0:
        return
    for position, item in enumerate(iterable):
        if position >= start and (position - start) % step == 0:
            yield item
        # No item beyond the last is taken from the source.
        if stop is not None and position + 1 >= max(start, stop):
            return


@implements(itertools.accumulate)
@from_source
def accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Iterator[Any]:
    total = ABSENT if initial is None else initial
    if initial is not None:
        yield initial
    for item in iterable:
        total = item if total is ABSENT else total + item if func is None else func(total, item)
        yield total


@implements(itertools.pairwise)
@from_source
def pairwise(iterable: Any, /) -> Iterator[Any]:
    previous = ABSENT
    for item in iterable:
        if previous is not ABSENT:
            yield previous, item
        previous = item


if sys.version_info >= (3, 12):

    @implements(itertools.batched)
    @from_source
    def batched(iterable: Any, n: int, *, strict: bool = False) -> Iterator[Any]:
        check(n >= 1, ValueError, "n must be at least one")
        return _batches(iterable, n, strict)


@from_source
def _batches(iterable: Any, size: int, strict: bool) -> Iterator[Any]:
    batch = []
    for item in iterable:
        batch.append(item)
        if len(batch) == size:
            yield tuple(batch)
            batch.clear()
    if batch:
        check(not strict, ValueError, "batched(): incomplete batch")
        yield tuple(batch)


@implements(itertools.starmap)
@from_source
def starmap(function: Any, iterable: Any, /) -> Iterator[Any]:
    return (function(*arguments) for arguments in iterable)


@implements(itertools.compress)
@from_source
def compress(data: Any, selectors: Any) -> Iterator[Any]:
    return (item for item, chosen in zip(data, selectors, strict=False) if chosen)


@implements(itertools.filterfalse)
@from_source
def filter_false(function: Any, iterable: Any, /) -> Iterator[Any]:
    return (item for item in iterable if not (item if function is None else function(item)))


@implements(itertools.takewhile)
@from_source
def take_while(predicate: Any, iterable: Any, /) -> Iterator[Any]:
    for item in iterable:
        if not predicate(item):
            return
        yield item


@implements(itertools.dropwhile)
@from_source
def drop_while(predicate: Any, iterable: Any, /) -> Iterator[Any]:
    dropping = True
    for item in iterable:
        dropping = dropping and bool(predicate(item))
        if not dropping:
            yield item


@implements(itertools.zip_longest)
@from_source
def zip_longest(*iterables: Any, fillvalue: Any = None) -> Iterator[Any]:
    iterators = tuple([iter(iterable) for iterable in iterables])
    while True:
        row = tuple([next(iterator, ABSENT) for iterator in iterators])
        if all(item is ABSENT for item in row):
            return
        yield tuple([fillvalue if item is ABSENT else item for item in row])


class _Cursor:
    """Where `groupby` is in its source. Its groups read on from there while they are current."""

    def __init__(self, source: Iterator[Any], key: Any) -> None:
        self.source, self.key = source, key
        self.group = 0
        # The item that has been read and not given, with its key.
        self.waiting: tuple[Any, Any] | None = None
        self.starts_group = False

    def peek(self) -> tuple[Any, Any] | None:
        if self.waiting is None:
            item = next(self.source, ABSENT)
            if item is not ABSENT:
                self.waiting = item, (item if self.key is None else self.key(item))
        return self.waiting


@from_source
def _group(cursor: _Cursor, number: int, label: Any) -> Iterator[Any]:
    while cursor.group == number:
        found = cursor.peek()
        if found is None or not (cursor.starts_group or same_or_equal(label, found[1])):
            return
        cursor.waiting, cursor.starts_group = None, False
        yield found[0]


@from_source
def _groups(cursor: _Cursor) -> Iterator[Any]:
    label: Any = ABSENT
    while True:
        found = cursor.peek()
        if found is None:
            cursor.group += 1
            return
        if label is not ABSENT and (cursor.starts_group or same_or_equal(label, found[1])):
            cursor.waiting, cursor.starts_group = None, False
        else:
            label = found[1]
            cursor.group += 1
            cursor.starts_group = True
            yield found[1], _group(cursor, cursor.group, found[1])


@implements(itertools.groupby)
@from_source
def group_by(iterable: Any, key: Any = None) -> Iterator[Any]:
    return _groups(_Cursor(iter(iterable), key))


@implements(itertools.tee)
@from_source
def tee(iterable: Any, n: int = 2, /) -> tuple[Iterator[Any], ...]:
    source = iter(iterable)
    taken: list[Any] = []
    return tuple([_replayed(source, taken) for _ in (None,) * n])


@from_source
def _replayed(source: Iterator[Any], taken: list[Any]) -> Iterator[Any]:
    for position in itertools.count():
        if position == len(taken):
            item = next(source, ABSENT)
            if item is ABSENT:
                return
            taken.append(item)
        yield taken[position]


@implements(itertools.product)
@from_source
def product(*iterables: Any, repeat: int = 1) -> Iterator[Any]:
    return _nested(tuple([_pool(iterable) for iterable in iterables]) * repeat, ())


@from_source
def _pool(iterable: Any) -> Any:
    return iterable if isinstance(iterable, (range, str)) else tuple(iterable)


@from_source
def _nested(pools: tuple[Any, ...], chosen: tuple[Any, ...]) -> Iterator[Any]:
    if pools:
        for item in pools[0]:
            yield from _nested(pools[1:], (*chosen, item))
    else:
        yield chosen


@raw
def _row(pool: Any, positions: Any, size: Any) -> Any:
    if isinstance(size, int):
        return tuple(at(pool, at(positions, i)) for i in range(size))
    return invoke(_run_time_row, pool, positions, size)


@from_source
def _run_time_row(pool: Any, positions: list[int], size: int) -> tuple[Any, ...]:
    return tuple([at(pool, at(positions, i)) for i in range(size)])


@from_source
def _rising(pool: Any, size: int, gap: int) -> Iterator[Any]:
    """The selections whose positions grow by at least `gap` from each to the next."""
    highest = len(pool) - 1 - gap * (size - 1)
    positions = [gap * i for i in range(size)]
    more = highest >= 0 or size == 0
    while more:
        yield _row(pool, positions, size)
        i = size - 1
        while i >= 0 and at(positions, i) == highest + gap * i:
            i -= 1
        more = i >= 0
        for later in range(size - 1, i - 1 if more else size, -1):
            put(positions, later, at(positions, i) + 1 + gap * (later - i))


@from_source
def _arrangements(pool: Any, size: int) -> Iterator[Any]:
    """Each step makes the next order of all the positions in which the first ones differ."""
    positions = list(range(len(pool)))
    more = size <= len(pool)
    while more:
        yield _row(pool, positions, size)
        positions[size:] = positions[size:][::-1]
        i = len(pool) - 2
        while i >= 0 and at(positions, i) > at(positions, i + 1):
            i -= 1
        more = i >= 0
        if more:
            j = len(pool) - 1
            while at(positions, j) < at(positions, i):
                j -= 1
            positions[i], positions[j] = positions[j], positions[i]
            positions[i + 1 :] = positions[:i:-1]


def _register_selection(original: Any, generate: Any, *settings: int) -> None:
    @implements(original)
    @raw
    def selections(iterable: Any, r: Any = None) -> Any:
        pool = invoke(_pool, iterable)
        assert sequences.is_sequence(pool)
        count = sequences.length(pool)
        size = count if r is None else r
        check(size >= 0, ValueError, "r must be non-negative")
        if isinstance(count, int) and isinstance(size, int):
            listed = tuple(itertools.islice(original(range(count), size), _MOST_LISTED + 1))
            if len(listed) <= _MOST_LISTED:
                return invoke(iter, tuple(_row(pool, positions, size) for positions in listed))
        return invoke(generate, pool, size, *settings)


_register_selection(itertools.combinations, _rising, 1)
_register_selection(itertools.combinations_with_replacement, _rising, 0)
_register_selection(itertools.permutations, _arrangements)
