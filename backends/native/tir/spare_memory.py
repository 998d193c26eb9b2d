"""Memory for packed weights, which an idle core maps while the program is being read.

The system clears each page when it is first written, and that takes longer than packing does.
"""

import ctypes
import mmap
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

import numpy as np
from numpy.typing import NDArray

from tensorscript.backends.native.tir.helpers import helper_count
from tensorscript.backends.runtime.memory import address_of
from tensorscript.ir.system import C_LIBRARY

_LEAST_BYTES, _MOST_BYTES = 8 << 20, 256 << 20
_PIECE_BYTES = 8 << 20
_ALIGNMENT = 64
_MADV_POPULATE_WRITE = 23  # since Linux 5.14; it changes no byte, so packing may run beside it


class _Spare:
    """A mapping that is handed out from its start, and mapped in that order."""

    def __init__(self, size: int) -> None:
        self._mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        self._bytes, self._taken = np.frombuffer(self._mapping, np.uint8), 0
        with suppress(OSError):
            self._mapping.madvise(mmap.MADV_HUGEPAGE)
        self._is_wanted = True
        self._thread = threading.Thread(target=self._populate, name="tensorscript-memory")
        self._thread.start()

    def _populate(self) -> None:
        for start in range(0, len(self._bytes), _PIECE_BYTES):
            piece = self._bytes[start : start + _PIECE_BYTES]
            extent = ctypes.c_void_p(address_of(piece)), ctypes.c_size_t(len(piece))
            if not self._is_wanted or C_LIBRARY.madvise(*extent, _MADV_POPULATE_WRITE):
                return

    def take(self, size: int) -> NDArray[np.uint8] | None:
        self._is_wanted = False  # from here on, the build has work for every core
        start = self._taken + -self._taken % _ALIGNMENT
        if start + size > len(self._bytes):
            return None
        self._taken = start + size
        return self._bytes[start : self._taken]

    def release_rest(self) -> None:
        self._is_wanted = False
        self._thread.join()
        if (start := self._taken + -self._taken % mmap.PAGESIZE) < len(self._bytes):
            with suppress(OSError):  # the pages are locked
                self._mapping.madvise(mmap.MADV_DONTNEED, start)


_CURRENT: ContextVar[_Spare | None] = ContextVar("spare memory", default=None)


@contextmanager
def mapping_ahead(expected_bytes: int) -> Iterator[None]:
    """A block whose builds may pack about so many bytes. What they leave is freed at its end."""
    spare = None
    if expected_bytes >= _LEAST_BYTES and sys.platform == "linux" and helper_count():
        with suppress(OSError, RuntimeError):  # the system has no more memory, or threads
            spare = _Spare(min(expected_bytes, _MOST_BYTES))
    token = _CURRENT.set(spare)
    try:
        yield
    finally:
        _CURRENT.reset(token)
        if spare:
            spare.release_rest()


def spare_zeros(size: int) -> NDArray[np.uint8] | None:
    """So many zero bytes from the start of a cache line, if the spare memory has them."""
    spare = _CURRENT.get()
    return spare.take(size) if spare else None
