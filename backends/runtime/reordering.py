"""Copies large results into another order with their module's own packing routines."""

from array import array
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.backends.runtime.memory import address_of, array_at

LEAST_ITEMS = 1 << 14
_CACHE_LINE = 64
_MOST_KEPT_BYTES = 32 << 20
# The C library would give a result's and its copy's pages back, to fault in on every call.
_SPARE: deque[NDArray[np.uint8]] = deque(maxlen=4)


class _Lease:
    """Memory for a copy, which becomes spare when the last array that shows it goes."""

    _room: NDArray[np.uint8] | None = None

    def __init__(self, size: int) -> None:
        room = _room_for(size + _CACHE_LINE)
        self.address = address_of(room) + _CACHE_LINE - 1 & -_CACHE_LINE
        self._room, self._is_kept = room, size <= _MOST_KEPT_BYTES

    def __del__(self, spare: deque[NDArray[np.uint8]] = _SPARE) -> None:
        if self._room is not None and self._is_kept:
            spare.append(self._room)


def _room_for(size: int) -> NDArray[np.uint8]:
    for _ in range(len(_SPARE)):
        try:
            room = _SPARE.pop()
        except IndexError:  # another thread was quicker
            break
        if size <= room.size <= size + size // 2:
            return room
        _SPARE.appendleft(room)
    return np.empty(size, np.uint8)


def packed(pack: Callable[[int], int], source: NDArray[Any]) -> NDArray[Any] | None:
    """A copy in C order, unless it is small or `pack`, an `abi.PACK`, cannot take its items."""
    item, start = source.itemsize, address_of(source)
    if source.size < LEAST_ITEMS or any(it % item for it in (start, *source.strides)):
        return None
    lease = _Lease(source.nbytes)
    words = array("q", [item, lease.address, start, source.ndim, *[0] * 6])
    steps, step = list[int](), item
    for size, stride in zip(source.shape[::-1], source.strides[::-1], strict=True):
        words.extend((size, stride // item, 0))
        steps.insert(0, step)
        step *= size
    if not pack(words.buffer_info()[0]):
        return None
    dtype = source.dtype
    copy = array_at(lease.address, dtype, source.shape, (*steps,), keeper=lease, read_only=False)
    return copy if copy.dtype == dtype else copy.view(dtype)
