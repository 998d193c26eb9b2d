"""CPython's hash table for a set, which decides the order of the set's items.

A set's keys are a plain list, and its *layout* is a list of ints that says where CPython would
have put them. These functions run as they are on sets that are known when compiling, and are
compiled for the others.

After its header a layout has the position of the key in each slot, then the slot of the key at
each position, and last the slots that a loop has come to so far. It covers the first keys only:
the others were simply added since, and `catch_up` enters them. So an empty layout stands for a
set that got its keys one by one.
"""

from collections.abc import Sequence
from typing import Any

# The header: the slots that are not empty, the keys, where `pop` looks first, and all slots.
FILL, USED, FINGER, SIZE = range(4)
HEADER = 4
# A dummy is left where a key has been removed.
EMPTY, DUMMY = -1, -2
FEWEST_SLOTS = 8
_LINEAR_PROBES = 9
_PERTURB_SHIFT = 5
_LARGE = 50_000


def table_end(layout: Sequence[int]) -> int:
    return HEADER + 2 * layout[SIZE]


def _assign(layout: list[int], slot: int, position: int) -> None:
    layout[HEADER + slot] = position
    layout[HEADER + layout[SIZE] + position] = slot


def _reset(layout: list[int], size: int) -> None:
    del layout[HEADER:]
    for _ in range(2 * size):
        layout.append(EMPTY)
    layout[FILL], layout[USED], layout[SIZE] = 0, 0, size


def _free_slot(layout: list[int], code: int) -> int:
    """The first empty slot that the hash leads to, or the last dummy on the way there."""
    mask = layout[SIZE] - 1
    slot, reusable = code & mask, -1
    start, perturb = slot, (code >> _PERTURB_SHIFT) & (2 ** (64 - _PERTURB_SHIFT) - 1)
    while layout[HEADER + slot] != EMPTY:
        if layout[HEADER + slot] == DUMMY:
            reusable = slot
        if slot < start + _LINEAR_PROBES <= mask:
            slot += 1
        else:
            slot = start = (start * 5 + 1 + perturb) & mask
            perturb >>= _PERTURB_SHIFT
    return slot if reusable < 0 else reusable


def _enter(layout: list[int], keys: Sequence[Any], position: int) -> None:
    slot = _free_slot(layout, hash(keys[position]))
    layout[FILL] += layout[HEADER + slot] == EMPTY
    layout[USED] += 1
    _assign(layout, slot, position)


def positions(layout: Sequence[int]) -> list[int]:
    """The keys' positions, in the set's order."""
    return [layout[i] for i in range(HEADER, HEADER + layout[SIZE]) if layout[i] >= 0]


def _resize(layout: list[int], keys: Sequence[Any], more_than: int) -> None:
    size = FEWEST_SLOTS
    while size <= more_than:
        size *= 2
    if size > FEWEST_SLOTS or layout[SIZE] > FEWEST_SLOTS or layout[FILL] > layout[USED]:
        in_order = positions(layout)
        _reset(layout, size)
        for position in in_order:
            _enter(layout, keys, position)


def _is_crowded(layout: list[int], coming: int) -> bool:
    return (layout[FILL] + coming) * 5 >= (layout[SIZE] - 1) * 3


def _roomy_size(layout: list[int]) -> int:
    return layout[USED] * (2 if layout[USED] > _LARGE else 4)


def _start(layout: list[int]) -> None:
    if not layout:
        layout.extend((0,) * HEADER)
        _reset(layout, FEWEST_SLOTS)


def _enter_first(layout: list[int], keys: Sequence[Any], count: int) -> None:
    _start(layout)
    for position in range(layout[USED], count):
        del layout[table_end(layout) :]
        fill = layout[FILL]
        _enter(layout, keys, position)
        if layout[FILL] > fill and _is_crowded(layout, 0):
            _resize(layout, keys, _roomy_size(layout))


def catch_up(layout: list[int], keys: Sequence[Any]) -> None:
    _enter_first(layout, keys, len(keys))


def remove(layout: list[int], keys: Sequence[Any], position: int) -> None:
    """Before a key is removed, and the last one takes its position."""
    catch_up(layout, keys)
    del layout[table_end(layout) :]
    slots = HEADER + layout[SIZE]
    slot = layout[slots + position]
    _assign(layout, layout[slots + len(keys) - 1], position)
    layout[HEADER + slot] = DUMMY
    layout[USED] -= 1


def clear(layout: list[int], keys: Sequence[Any]) -> None:
    if layout:
        _reset(layout, FEWEST_SLOTS)


def purge(layout: list[int], keys: Sequence[Any]) -> None:
    """After many keys have been removed at once."""
    if layout and layout[FILL] - layout[USED] > (layout[SIZE] - 1) // 4:
        catch_up(layout, keys)
        _resize(layout, keys, _roomy_size(layout))


def reserve(layout: list[int], keys: Sequence[Any], before: int, offered: int) -> None:
    """After a set of `before` keys got those of a dict or set, for which it first made room."""
    _enter_first(layout, keys, before)
    if _is_crowded(layout, offered):
        _resize(layout, keys, 2 * (before + offered))


def adopt(layout: list[int], keys: Sequence[Any], source: Sequence[int]) -> None:
    """After `reserve`: an unused table takes the very slots of a source that is like it."""
    if layout[FILL] == 0 and layout[SIZE] == source[SIZE] and source[FILL] == source[USED]:
        for slot in range(source[SIZE]):
            if source[HEADER + slot] >= 0:
                _assign(layout, slot, layout[USED])
                layout[USED] += 1
        layout[FILL] = layout[USED]


def imitate(layout: list[int], keys: Sequence[Any], source: Sequence[int]) -> None:
    """After a set that was cleared got the keys of another in order, and is to have its table."""
    _start(layout)
    _reset(layout, source[SIZE])
    adopt(layout, keys, source)


def _next_slot(layout: list[int], slot: int) -> int:
    mask = layout[SIZE] - 1
    while layout[HEADER + (slot & mask)] < 0:
        slot += 1
    return slot & mask


def pop(layout: list[int], keys: Sequence[Any]) -> int:
    """The position of the key that `pop` takes, from a set that has one."""
    catch_up(layout, keys)
    slot = _next_slot(layout, layout[FINGER])
    layout[FINGER] = slot + 1
    return layout[HEADER + slot]


def nth(layout: list[int], keys: Sequence[Any], number: int) -> int:
    """The position of a loop's next key, or -1 if the set has changed since the loop began."""
    if not layout or layout[USED] < len(keys) or table_end(layout) + number > len(layout):
        return -1
    place = table_end(layout) + number
    if place == len(layout):
        layout.append(_next_slot(layout, layout[place - 1] + 1 if number else 0))
    return layout[HEADER + layout[place]]
