"""Lays out a program's initial state as the blocks that native code reads.

The image starts with words: the numbers of blocks and of links, each block's size and
`ITEM_WORDS`, and each link. A link is a block, a word of its contents, and the block whose
address is added to that word. The contents follow. The first block is the row of the leaves.
"""

import struct
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.archive import flat_values
from tensorscript.backends.runtime import abi
from tensorscript.backends.runtime.abi import HEADER_BYTES, WORD, Block
from tensorscript.ir.signature.spec_json import from_json

# A number, or the address of a block plus a number.
_Word = int | tuple[int, int]


def state_image(layouts: Sequence[abi.Layout], leaves: list[Any]) -> NDArray[np.uint8]:
    image = _Image(layouts, leaves)
    contents = [np.array(row, np.int64).view(np.uint8) for row in image.rows]
    contents[1 : 1 + len(image.storages)] = image.storages
    words = [len(contents), len(image.links)]
    words += chain(*zip(map(len, contents), image.item_words, strict=True), *image.links)
    return np.concatenate([np.array(words, np.int64).view(np.uint8), *contents])


class _Image:
    def __init__(self, layouts: Sequence[abi.Layout], leaves: list[Any]) -> None:
        self._data, self.storages = flat_values.encode(leaves)
        self.rows: list[list[int]] = [[] for _ in range(1 + len(self.storages))]
        self.item_words = [0] * len(self.rows)
        self.links: list[tuple[int, int, int]] = []
        self._list_blocks: dict[int, int] = {}
        for layout, item in zip(layouts, self._data["leaves"], strict=True):
            self._extend(0, self._words(layout, item))

    def _extend(self, block: int, words: Sequence[_Word]) -> None:
        for word in words:
            if isinstance(word, tuple):
                self.links.append((block, len(self.rows[block]), word[0]))
            self.rows[block].append(word[1] if isinstance(word, tuple) else word)

    def _words(self, layout: abi.Layout, item: Any) -> list[_Word]:
        if layout[0] == "tensor":
            if item is None:
                return [abi.UNDEFINED_OWNER, (0, 0), *[0] * (2 * layout[2])]
            array = self._data["arrays"][item["array"]]
            block, size = 1 + array["storage"], np.dtype(array["dtype"]).itemsize
            strides = [stride // size for stride in array["strides"]]
            return [(block, 0), (block, HEADER_BYTES + array["offset"]), *array["shape"], *strides]
        if layout[0] == "list":
            return [0 if item is None else (self._list(layout[1], item["list"]), 0)]
        if layout[0] == "float":
            return list(struct.unpack("q", struct.pack("d", from_json(item))))
        return [int(item)]

    def _list(self, item: abi.Layout, number: int) -> int:
        if number not in self._list_blocks:
            block, items = len(self.rows), self._data["lists"][number]
            self._list_blocks[number] = block
            self.rows.append([])
            self.item_words.append(abi.item_words(item))
            fields: dict[int, _Word] = {
                Block.LENGTH: len(items),
                Block.CAPACITY: len(items),
                Block.ITEMS: (block, abi.LIST_WORDS * WORD),
            }
            self._extend(block, [fields.get(at, 0) for at in range(Block.LENGTH, abi.LIST_WORDS)])
            for entry in items:
                self._extend(block, self._words(item, entry))
        return self._list_blocks[number]
