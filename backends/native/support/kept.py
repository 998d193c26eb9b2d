"""Tables that a context keeps from call to call, such as those of a Fourier transform.

They wait on a free list that no size of block has, the last used first. So whatever gives the
freed blocks back gives these back too, and a table lasts only until a block is released.
"""

from collections.abc import Callable

from tensorscript.backends.native import tir
from tensorscript.backends.native.support import limits, platform
from tensorscript.backends.native.support.blocks import WORDS, words_at
from tensorscript.backends.native.tir import Pointer, Value
from tensorscript.backends.runtime.abi import HEADER_BYTES, Block, Context, Status

_FIRST = Context.FREE_LISTS
_KEY = Block.CLASS
_MOST_TABLES = 64
_MOST_BYTES = 128 << 20


def contents(table: Value) -> tuple[Pointer, Value]:
    """Where a table's bytes are, and how many."""
    return tir.pointer_at(table + HEADER_BYTES, "uint8"), words_at(table)[Block.BYTES]


def block(context: Pointer, key: Value, size: Value, fill: Callable[[Value], None]) -> Value:
    """The table for a key. If it is new, it has `size` bytes, a multiple of 64, for `fill`.

    Where there is no memory, or in `fill`, the function that is being built may fail.
    """
    found = _find(context, key, size)
    limits.fail_unless(found != 0)
    with tir.if_(words_at(found)[_KEY] != key, likely=False):
        fill(found)
        words_at(found)[_KEY] = key
    address: Value = found
    return address


@tir.routine([WORDS, "int64", "int64"], ["int64"])
def _find(context: Pointer, key: Value, size: Value) -> Value:
    link, found = tir.Variable((context + _FIRST).address), tir.Variable(0)
    with tir.forever():
        found.set(words_at(link.get())[0])
        tir.break_if(found.get() == 0)
        table = words_at(found.get())
        with tir.if_(table[_KEY] == key):
            words_at(link.get())[0] = table[Block.NEXT]
            tir.break_()
        link.set((table + Block.NEXT).address)
    with tir.if_(found.get() == 0):
        found.set(platform.allocate(HEADER_BYTES + size))
        with tir.if_(found.get() == 0):
            context[Context.STATUS] = Status.OUT_OF_MEMORY
            tir.return_(0)
        table = words_at(found.get())
        table[_KEY], table[Block.BYTES] = -1, size
    words_at(found.get())[Block.NEXT] = context[_FIRST]
    context[_FIRST] = found.get()
    return found.get()


@tir.routine([WORDS])
def forget_old(context: Pointer) -> None:
    """Free the tables that have been unused the longest, if there are too many."""
    link, count, size = tir.Variable((context + _FIRST).address), tir.Variable(0), tir.Variable(0)
    with tir.forever():
        table = words_at(words_at(link.get())[0])
        tir.break_if(table.address == 0)
        count.set(count.get() + 1)
        size.set(size.get() + table[Block.BYTES])
        with tir.if_((count.get() > _MOST_TABLES) | (size.get() > _MOST_BYTES)):
            words_at(link.get())[0] = table[Block.NEXT]
            platform.free(table)
        with tir.else_():
            link.set((table + Block.NEXT).address)
