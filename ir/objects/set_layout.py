"""CPython's hash table for a set, which decides the order of the set's items.

A set's keys are a plain list, and its *layout* is a list of ints that says where CPython would
have put them. These functions run as they are on sets that are known when compiling, and are
compiled for the others.

After its header a layout has the position of the key in each slot, then the slot of the key at
each position, and last the slots that a loop has come to so far. It covers the first keys only:
the others were simply added since, and `catch_up` enters them. So an empty layout stands for a
set that got its keys one by one.
"""

from collections.abc import Callable, Sequence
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
    return [at for slot in range(layout[SIZE]) if (at := layout[HEADER + slot]) >= 0]


def _is_crowded(layout: list[int], coming: int) -> bool:
    return (layout[FILL] + coming) * 5 >= (layout[SIZE] - 1) * 3


def _roomy_size(layout: list[int]) -> int:
    return layout[USED] * (2 if layout[USED] > _LARGE else 4)


def _start(layout: list[int]) -> None:
    if not layout:
        for _ in range(HEADER):
            layout.append(0)
        _reset(layout, FEWEST_SLOTS)


def _resize(layout: list[int], more_than: int) -> list[int]:
    """Empty the table at a new size, and give the positions that have to be entered again."""
    size = FEWEST_SLOTS
    while size <= more_than:
        size *= 2
    is_new = (size > FEWEST_SLOTS) | (layout[SIZE] > size) | (layout[FILL] > layout[USED])
    moved = positions(layout) if is_new else []
    if is_new:
        _reset(layout, size)
    return moved


def _enter_first(
    layout: list[int], keys: Sequence[Any], count: int, then: Callable[[], int] | None = None
) -> None:
    """Enter keys until the table has `count`. Then resize it once more if `then()` is not -1.

    It is one loop so that each step is compiled only once.
    """
    _start(layout)
    moved: list[int] = []
    entered, more_than, is_last = 0, -1, then is None
    while True:
        if more_than >= 0:
            moved, entered, more_than = _resize(layout, more_than), 0, -1
        is_moved, fill = entered < len(moved), layout[FILL]
        if is_moved | (layout[USED] < count):
            del layout[table_end(layout) :]
            _enter(layout, keys, moved[entered] if is_moved else layout[USED])
            entered += is_moved
            if (not is_moved) & (layout[FILL] > fill) & _is_crowded(layout, 0):
                more_than = _roomy_size(layout)
        elif then is None or is_last:
            return
        else:
            more_than, is_last = then(), True


def catch_up(layout: list[int], keys: Sequence[Any]) -> None:
    _enter_first(layout, keys, len(keys))


def remove(layout: list[int], keys: Sequence[Any], position: int) -> None:
    """Update the layout before a key is removed, and the last key takes its position."""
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
    """Rebuild the table, as CPython does, if removing many keys has left it full of dummies."""
    if layout and layout[FILL] - layout[USED] > (layout[SIZE] - 1) // 4:
        _enter_first(layout, keys, len(keys), lambda: _roomy_size(layout))


def reserve(layout: list[int], keys: Sequence[Any], before: int, offered: int) -> None:
    """Grow the table as CPython does before it merges `offered` keys from a dict or set.

    Call it after the merge. The set had `before` keys until then.
    """
    wanted = 2 * (before + offered)
    _enter_first(layout, keys, before, lambda: wanted if _is_crowded(layout, offered) else -1)


def adopt(layout: list[int], keys: Sequence[Any], source: Sequence[int]) -> None:
    """Copy the slots of `source` to an unused table of its size, if the source has no dummies.

    Call it after `reserve`.
    """
    if (layout[FILL] == 0) & (layout[SIZE] == source[SIZE]) & (source[FILL] == source[USED]):
        for slot in range(source[SIZE]):
            if source[HEADER + slot] >= 0:
                _assign(layout, slot, layout[USED])
                layout[USED] += 1
        layout[FILL] = layout[USED]


def imitate(layout: list[int], keys: Sequence[Any], source: Sequence[int]) -> None:
    """Give a set the table of `source`, after it was cleared and got that set's keys in order."""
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
