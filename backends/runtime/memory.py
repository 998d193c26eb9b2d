"""Reads and writes the memory of native code from Python."""

import ctypes
import mmap
from array import array
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.backends.runtime.abi import WORD, Block
from tensorscript.ir.system import C_LIBRARY

_ALIGNMENT = 64
# Plain ints, since an enum's members are slow to look up.
_PREVIOUS, _NEXT = int(Block.PREVIOUS), int(Block.NEXT)
# Indexed by address. It is many times faster than a ctypes object for each access.
BYTES = memoryview((ctypes.c_char * (1 << 62)).from_address(0)).cast("B")
WORDS = BYTES.cast("q")
# NumPy's C interface fixes where an array keeps its data pointer: just after the object header.
DATA_FIELD = object.__basicsize__ // WORD

_free = C_LIBRARY["free"]
_free.argtypes, _free.restype = [ctypes.c_void_p], None


def address_of(values: NDArray[Any]) -> int:
    return WORDS[id(values) // WORD + DATA_FIELD]


def new_words(count: int) -> tuple["array[int]", int]:
    """Zeroed words, and their address."""
    words = array("q", bytes(count * WORD))
    return words, words.buffer_info()[0]


def aligned_copy(values: NDArray[Any]) -> NDArray[Any]:
    """A copy in C order that starts on a cache line."""
    room = np.empty(values.nbytes + _ALIGNMENT, np.uint8)
    start = -address_of(room) % _ALIGNMENT
    copy = room[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


def bring_in(values: NDArray[Any]) -> None:
    """Touch each page of an array in C order, so that no later read waits for it to be mapped."""
    values.reshape(-1).view(np.uint8)[:: mmap.PAGESIZE].sum()


class AdoptedBlock:
    """Takes a block off its call's ring, and frees it when the last array that shows it goes."""

    _address = 0

    def __init__(self, address: int) -> None:
        previous, following = WORDS[address // WORD + _PREVIOUS], WORDS[address // WORD + _NEXT]
        WORDS[previous // WORD + _NEXT] = following
        WORDS[following // WORD + _PREVIOUS] = previous
        self._address = address

    def __del__(self, free: Callable[[int], None] = _free) -> None:
        free(self._address)


class _Description:
    def __init__(self, interface: dict[str, Any], keeper: object) -> None:
        self.__array_interface__ = interface
        self.keeper = keeper


def array_at(
    address: int,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    *,
    keeper: object,
    read_only: bool,
) -> NDArray[Any]:
    """A view of memory that lasts as long as `keeper` does. The strides are in bytes."""
    interface = {
        "version": 3,
        "data": (address, read_only),
        "typestr": dtype.str,
        "shape": shape,
        "strides": strides,
    }
    return np.asarray(_Description(interface, keeper))
