"""The index of a run-time dict or set: open addressing over the positions of its keys.

A slot is only a hint, which a look-up verifies, so it may outlast its key. An insertion only
appends its key, and the next look-up enters it. After the slots come two counts: of the keys
that have been entered, and of the slots in use.
"""

from collections.abc import Sequence
from typing import Any

from tensorscript.frontend.lib.python.dicts.hashing import scattered
from tensorscript.frontend.lib.python.iterators import same_or_equal
from tensorscript.frontend.lib.python.primitives import at, put, truncate
from tensorscript.frontend.staging.numbers import assume
from tensorscript.frontend.staging.registry import from_source
from tensorscript.ir.dtypes import SIZE_MAX
from tensorscript.ir.signature.specs import HOLE_FLAGS

FREE, _ERASED = -1, -2
_COUNTS = 2
_FEWEST_SLOTS = 16


def small(number: Any) -> Any:
    """A count or position, with bounds that spare it overflow checks."""
    return assume(number, FREE, SIZE_MAX)


def constant_index(keys: Sequence[Any]) -> tuple[int, ...]:
    """The index of keys that are known when compiling."""
    slots = [FREE] * 2 ** (2 * len(keys)).bit_length()
    for position, key in enumerate(keys):
        slot = scattered(key) % len(slots)
        while slots[slot] != FREE:
            slot = (slot + 1) % len(slots)
        slots[slot] = position
    return *slots, len(keys), len(keys)


@from_source
def probe(slots: Any, keys: Any, key: Any) -> Any:
    """The key's position, or FREE, from an index that is up to date."""
    mask = len(slots) - _COUNTS - 1
    slot = scattered(key) & mask
    while True:
        position = at(slots, slot)
        is_entry = (position >= 0) & (position < len(keys))
        if position == FREE or (is_entry and same_or_equal(at(keys, position), key)):
            return position
        slot = (small(slot) + 1) & mask


@from_source
def is_hole(holes: Any, position: int) -> Any:
    flag = HOLE_FLAGS + small(position)
    return HOLE_FLAGS <= flag < len(holes) and at(holes, flag) != 0


@from_source
def find(slots: list[int], keys: list[Any], holes: Any, key: Any) -> Any:
    count, capacity = len(keys), len(slots) - _COUNTS
    entered = used = 0
    if capacity > 0:
        entered, used = at(slots, capacity), at(slots, capacity + 1)
    if 2 * (small(used) + count - small(entered)) >= capacity:
        capacity, entered, used = _FEWEST_SLOTS, 0, 0
        while capacity < 3 * count:
            capacity = 2 * small(capacity)
        truncate(slots, 0)
        for _ in range(small(capacity) + _COUNTS):
            slots.append(FREE)
    for position in range(small(entered), count):
        if not is_hole(holes, position):
            _enter(slots, keys, position)
    put(slots, capacity, count)
    put(slots, small(capacity) + 1, small(used) + count - small(entered))
    return probe(slots, keys, key)


@from_source
def _enter(slots: list[int], keys: list[Any], position: int) -> None:
    mask = len(slots) - _COUNTS - 1
    slot = scattered(at(keys, position)) & mask
    while at(slots, slot) >= 0 and at(slots, slot) != position:
        slot = (small(slot) + 1) & mask
    put(slots, slot, position)


@from_source
def erase(slots: list[int], keys: list[Any], position: int) -> None:
    """Keep look-ups from finding a key that stays in the list."""
    if slots:
        mask = len(slots) - _COUNTS - 1
        slot = scattered(at(keys, position)) & mask
        while at(slots, slot) != FREE:
            if at(slots, slot) == position:
                put(slots, slot, _ERASED)
            slot = (small(slot) + 1) & mask


@from_source
def drop_last(slots: list[int], keys: list[Any]) -> None:
    truncate(keys, len(keys) - 1)
    if slots:
        put(slots, len(slots) - _COUNTS, min(at(slots, len(slots) - _COUNTS), len(keys)))


@from_source
def replace_by_last(slots: list[int], keys: list[Any], position: int) -> None:
    """Remove a key that has just been found, in constant time but not in order."""
    put(keys, position, at(keys, len(keys) - 1))
    # It may have been found among static keys, before there was an index.
    if slots:
        _enter(slots, keys, position)
        put(slots, len(slots) - 1, small(at(slots, len(slots) - 1)) + 1)
    drop_last(slots, keys)
