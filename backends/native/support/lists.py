"""Growable lists. The first few items lie in the list's own block."""

from tensorscript.backends.native import tir
from tensorscript.backends.native.support.blocks import (
    LARGEST_BYTES,
    WORDS,
    allocate,
    release,
    words_at,
)
from tensorscript.backends.runtime.abi import HEADER_BYTES, LIST_WORDS, WORD, Block


@tir.routine([WORDS, "int64", "int64"], ["int64"])
def new_list(context: tir.Pointer, item_words: tir.Value, length: tir.Value) -> tir.Value:
    """A list whose items the caller must fill in, or 0 if there is no memory."""
    capacity = tir.minimum(tir.maximum(length, 4), LARGEST_BYTES)
    address: tir.Value = allocate(
        context, (LIST_WORDS + capacity * abs(item_words)) * WORD - HEADER_BYTES
    )
    with tir.if_(address != 0, likely=True):
        block = words_at(address)
        block[Block.ITEM_WORDS], block[Block.STORE] = item_words, 0
        block[Block.LENGTH], block[Block.CAPACITY] = length, capacity
        block[Block.ITEMS] = address + LIST_WORDS * WORD
    return address


@tir.routine([WORDS, WORDS, "int64"], ["bool"])
def grow(context: tir.Pointer, block: tir.Pointer, words: tir.Value) -> bool:
    """Double the capacity of a full list whose items take this many words."""
    length = block[Block.LENGTH]
    capacity = tir.maximum(2 * length, 16)
    store = allocate(context, capacity * words * WORD)
    with tir.if_(store == 0, likely=False):
        tir.return_(False)
    items = store + HEADER_BYTES
    tir.copy_bytes(words_at(items), words_at(block[Block.ITEMS]), length * words * WORD)
    release(context, block[Block.STORE])
    block[Block.STORE], block[Block.ITEMS], block[Block.CAPACITY] = store, items, capacity
    return True
