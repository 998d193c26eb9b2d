"""Turns the flat values of one call into native code's words, and words back into values."""

import struct
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.backends.runtime import abi, memory
from tensorscript.backends.runtime.abi import WORD, Block, Layout
from tensorscript.backends.runtime.memory import BYTES, WORDS
from tensorscript.ir.errors import ArgumentError, UnsupportedLimitError
from tensorscript.ir.objects.relocation import aligned_like, relocated

# A result up to this size is copied, which is quicker than taking over its block.
COPIED_BYTES = 64 << 10
_SIZE = int(Block.BYTES)
_SPARE = np.zeros(1)
_DOUBLE, _INTEGER = struct.Struct("d"), struct.Struct("q")


class Crossing:
    """Converts one call's values to words and back.

    It remembers identities, so what is shared on one side is shared on the other.
    """

    def __init__(self) -> None:
        self._arrays: list[NDArray[Any]] = []
        self._stand_ins: list[tuple[NDArray[Any], NDArray[Any]]] = []
        self._tensor_words: dict[int, tuple[int, ...]] = {}
        self._tensors: dict[tuple[int, ...], NDArray[Any]] = {}
        self._storages: dict[int, bytearray | memory.AdoptedBlock] = {}
        self._list_addresses: dict[int, int] = {}
        self._lists: dict[int, list[Any]] = {}
        # The caller's lists: each one's block, its items' layout and their words on entry.
        self._given: list[tuple[array[int], Layout, bytes]] = []

    def encode(self, layout: Layout, value: Any) -> Sequence[int]:
        kind = layout[0]
        if kind == "tensor":
            if value is None:
                return [abi.UNDEFINED_OWNER, memory.address_of(_SPARE), *[0] * (2 * layout[2])]
            return self._tensor_words.get(id(value)) or self._encode_tensor(value)
        if kind == "list":
            return [0 if value is None else self._encode_list(layout[1], value)]
        return _INTEGER.unpack(_DOUBLE.pack(value)) if kind == "float" else [value]

    def _encode_tensor(self, value: NDArray[Any]) -> tuple[int, ...]:
        size, passed = value.itemsize, value
        strides = [stride // size for stride in value.strides if not stride % size]
        if len(strides) != value.ndim:
            # A field of a packed record array has strides that split its elements.
            passed = aligned_like(value)
            self._stand_ins.append((value, passed))
            strides = [stride // size for stride in passed.strides]
        owner = abi.FIRST_FOREIGN_OWNER - 2 * len(self._arrays) - (not value.flags.writeable)
        self._arrays.append(passed)
        words = (owner, memory.address_of(passed), *value.shape, *strides)
        self._tensor_words[id(value)], self._tensors[words] = words, value
        return words

    def _encode_list(self, item: Layout, value: list[Any]) -> int:
        if id(value) in self._list_addresses:
            return self._list_addresses[id(value)]
        if item[0] in ("tensor", "list"):
            items = array("q", [word for entry in value for word in self.encode(item, entry)])
            contents = items.tobytes()
        else:
            contents = array("d" if item[0] == "float" else "q", value).tobytes()
        block = array("q", bytes(abi.LIST_WORDS * WORD) + contents)
        address = block.buffer_info()[0]
        block[Block.COUNT] = abi.IMMORTAL
        block[Block.ITEM_WORDS] = abi.item_words(item)
        block[Block.LENGTH] = block[Block.CAPACITY] = len(value)
        block[Block.ITEMS] = address + abi.LIST_WORDS * WORD
        self._list_addresses[id(value)], self._lists[address] = address, value
        self._given.append((block, item, contents))
        return address

    def require_apart(self) -> None:
        """Refuse to write through a copy what another argument should have seen."""
        for original, _ in self._stand_ins:
            others = (other for other in self._tensors.values() if other is not original)
            if any(np.shares_memory(original, other) for other in others):
                raise ArgumentError(
                    "an array whose strides are no multiple of its item size overlaps another "
                    "argument, and the program writes to its arguments. Pass a copy of it."
                )

    def write_back(self) -> None:
        """Show the caller's lists and arrays what the call did to them."""
        for original, stand_in in self._stand_ins:
            if original.flags.writeable:
                original[...] = stand_in
        for block, item, before in self._given:
            address, start = block.buffer_info()[0], block[Block.ITEMS]
            end = start + block[Block.LENGTH] * abi.word_count(item) * WORD
            if BYTES[start:end].tobytes() != before:
                self._lists[address][:] = self._items(item, address)

    def decode_all(self, layouts: Sequence[Layout], address: int) -> list[Any]:
        values = []
        for layout in layouts:
            values.append(self._decode(layout, address))
            address += abi.word_count(layout) * WORD
        return values

    def _decode(self, layout: Layout, address: int) -> Any:
        kind, at = layout[0], address // WORD
        if kind == "tensor":
            words = tuple(WORDS[at : at + 2 + 2 * layout[2]])
            if words[0] == abi.UNDEFINED_OWNER:
                return None
            if words not in self._tensors:
                found = self.decode_tensor(np.dtype(layout[1]), words)
                self._tensors[words] = self._in_original(found) if self._stand_ins else found
            return self._tensors[words]
        if kind == "float":
            return _DOUBLE.unpack_from(BYTES, address)[0]
        word = WORDS[at]
        if kind != "list":
            return bool(word) if kind == "bool" else word
        if word and word not in self._lists:
            self._lists[word] = self._items(layout[1], word)
        return self._lists.get(word)

    def _in_original(self, result: NDArray[Any]) -> NDArray[Any]:
        """A view of an argument's stand-in becomes the same view of that argument."""
        for original, stand_in in self._stand_ins:
            if type(result) is np.ndarray and np.may_share_memory(result, stand_in):
                if (found := relocated(result, stand_in, original)) is None:
                    raise UnsupportedLimitError(
                        "this view of an array whose strides are no multiple of its item size "
                        "cannot be returned. Return a `.copy()` of it."
                    )
                return found
        return result

    def _items(self, item: Layout, block: int) -> list[Any]:
        start, length = WORDS[block // WORD + Block.ITEMS], WORDS[block // WORD + Block.LENGTH]
        step = abi.word_count(item) * WORD
        if item[0] in ("tensor", "list"):
            return [self._decode(item, start + i * step) for i in range(length)]
        contents = BYTES[start : start + length * step]
        if item[0] == "float":
            return list(contents.cast("d"))
        numbers = contents.cast("q").tolist()
        return list(map(bool, numbers)) if item[0] == "bool" else numbers

    def decode_tensor(self, dtype: np.dtype[Any], words: tuple[int, ...]) -> NDArray[Any]:
        owner, address, rank = words[0], words[1], len(words) // 2 - 1
        shape = words[2 : 2 + rank]
        if 0 in shape:
            return np.empty(shape, dtype)
        strides = tuple([stride * dtype.itemsize for stride in words[2 + rank :]])
        keeper: object = None
        if owner > 0:
            keeper = self._storage(owner)
            if isinstance(keeper, bytearray):
                offset = address - owner - abi.HEADER_BYTES
                return np.ndarray(shape, dtype, keeper, offset, strides)
        elif owner <= abi.FIRST_FOREIGN_OWNER:
            keeper = self._arrays[(abi.FIRST_FOREIGN_OWNER - owner) // 2]
        view = memory.array_at(
            address, dtype, shape, strides, keeper=keeper, read_only=bool(owner % 2)
        )
        return view.copy() if keeper is None else view

    def _storage(self, block: int) -> bytearray | memory.AdoptedBlock:
        if block not in self._storages:
            start, size = block + abi.HEADER_BYTES, WORDS[block // WORD + _SIZE]
            if size <= COPIED_BYTES:
                self._storages[block] = bytearray(BYTES[start : start + size])
            else:
                self._storages[block] = memory.AdoptedBlock(block)
        return self._storages[block]
