"""The allocator of reference-counted blocks of memory, for tensors and lists.

Sizes are rounded up to a class, and a freed block waits on its class's list for the next
request. Every live block is on a ring, so that the end of a call frees them all, even after
an error.
"""

from collections.abc import Callable
from contextlib import nullcontext

from tensorscript.backends.native import tir
from tensorscript.backends.native.support import platform
from tensorscript.backends.runtime import abi
from tensorscript.backends.runtime.abi import Block, Context, Status

WORDS = "int64*"
LARGEST_BYTES = 1 << 47
_CACHE_BYTES = 64 << 20
_LARGE_BYTES = 64 << 10
_HUGE_BYTES = 4 << 20
# The C library maps a block of this size afresh, and would reuse memory for a smaller one.
MAPPED_BYTES = 32 << 20
_STEP_BITS = 2  # four classes to each doubling
_GIVEN_AWAY = -1  # the class of a block that has changed threads


def share_between_threads() -> None:
    """Declare that several of this module's threads may refer to one block.

    Only one may free it.
    """
    tir.current_module().options[share_between_threads] = True


def are_shared() -> bool:
    return share_between_threads in tir.current_module().options


def recycle_device_blocks(recycle: Callable[[tir.Pointer, tir.Pointer], None]) -> None:
    """Name the routine that takes the freed blocks whose class is `SIZE_CLASSES` or more."""
    tir.current_module().options[recycle_device_blocks] = recycle


def words_at(address: tir.Index) -> tir.Pointer:
    return tir.pointer_at(address, "int64")


def class_of(size: tir.Value) -> tir.Value:
    below = tir.maximum(size, tir.CACHE_LINE) - 1
    shift = 63 - _STEP_BITS - tir.leading_zeros(below)
    return (shift << _STEP_BITS) + (below >> shift)


def bytes_of(size_class: tir.Value) -> tir.Value:
    steps = 1 << _STEP_BITS
    return (steps + 1 + (size_class & steps - 1)) << ((size_class >> _STEP_BITS) - 1)


@tir.routine([WORDS, "int64"], ["int64"])
def allocate(context: tir.Pointer, size: tir.Value) -> tir.Value:
    """A block with one reference and room for `size` bytes, or 0 if there is no memory."""
    size_class = class_of(tir.minimum(size, LARGEST_BYTES))
    address = tir.Variable(context[Context.FREE_LISTS + size_class])
    with tir.if_(address.get() != 0, likely=True):
        context[Context.FREE_LISTS + size_class] = words_at(address.get())[Block.NEXT]
        context[Context.CACHED_BYTES] -= bytes_of(size_class)
    with tir.else_():
        total = (bytes_of(size_class) + abi.HEADER_BYTES + tir.CACHE_LINE - 1) & -tir.CACHE_LINE
        with tir.if_((total >= _LARGE_BYTES) & (total < MAPPED_BYTES)):
            address.set(platform.allocate_large(total))
        with tir.else_():
            address.set(platform.allocate(total))
        with tir.if_(address.get() == 0, likely=False):
            context[Context.STATUS] = Status.OUT_OF_MEMORY
            tir.return_(0)
        with tir.if_(total >= _HUGE_BYTES, likely=False):
            platform.prefer_huge_pages(address.get(), total)
            words_at(address.get())[Block.IS_FRESH] = 1
    block, first = words_at(address.get()), context[Block.NEXT]
    block[Block.COUNT], block[Block.CLASS], block[Block.BYTES] = 1, size_class, size
    block[Block.ITEM_WORDS] = block[Block.ROOM] = 0
    block[Block.PREVIOUS], block[Block.NEXT] = context.address, first
    words_at(first)[Block.PREVIOUS] = context[Block.NEXT] = block.address
    return block.address


def zero_untouched(block: tir.Value) -> tir.Value:
    """Zero a new block if the system can do so page by page on first use, and tell whether it did.

    A large array of zeros is often used sparsely.
    """
    size, is_done = words_at(block)[Block.BYTES], tir.Variable(False)
    with tir.if_(size >= MAPPED_BYTES, likely=False), tir.if_(words_at(block)[Block.IS_FRESH] != 0):
        words_at(block)[Block.IS_FRESH] = 0
        is_done.set(platform.zero_lazily(block + abi.HEADER_BYTES, size))
    return is_done.get()


def retain(owner: tir.Index) -> None:
    if tir.known(owner) is None:
        with tir.if_(owner > 0):
            _add_to_count(words_at(owner), 1)


def _add_to_count(block: tir.Pointer, change: int) -> tir.Value:
    if are_shared():
        return tir.atomic_update("add", block + Block.COUNT, change) + change
    count = block[Block.COUNT] = block[Block.COUNT] + change
    return count


def _drop_reference(block: tir.Pointer) -> tir.Value:
    """Whether it was the last. No other thread can have reached a block that has only one."""
    if not are_shared():
        return _add_to_count(block, -1) == 0
    was_last = tir.Variable(True)
    with tir.if_(tir.atomic_load(block + Block.COUNT) != 1):
        was_last.set(_add_to_count(block, -1) == 0)
    return was_last.get()


def release(context: tir.Pointer, owner: tir.Index) -> None:
    if tir.known(owner) is None:
        # Forked code passes many constant messages around, which need no call.
        with tir.if_(owner > 0) if are_shared() else nullcontext():
            _release(context, owner)


@tir.routine([WORDS, "int64"])
def _release(context: tir.Pointer, owner: tir.Value) -> None:
    with tir.if_(owner > 0, likely=True):
        block = words_at(owner)
        with tir.if_(_drop_reference(block)):
            with tir.if_(block[Block.ITEM_WORDS] != 0, likely=False):
                release_items(context, block, 0)
                release(context, block[Block.STORE])
            _recycle(context, block)


@tir.routine([WORDS, WORDS, "int64"])
def release_items(context: tir.Pointer, block: tir.Pointer, start: tir.Value) -> None:
    """Release a list's items from `start` on. The first word of a counted item is its owner."""
    tir.mark_direct()
    step = block[Block.ITEM_WORDS]
    with tir.if_(step > 0), tir.loop(start, block[Block.LENGTH]) as position:
        release(context, words_at(block[Block.ITEMS])[position * step])


@tir.routine([WORDS, WORDS], inline=True)
def _recycle(context: tir.Pointer, block: tir.Pointer) -> None:
    previous, following = block[Block.PREVIOUS], block[Block.NEXT]
    words_at(previous)[Block.NEXT], words_at(following)[Block.PREVIOUS] = following, previous
    size_class = block[Block.CLASS]
    if on_device := tir.current_module().options.get(recycle_device_blocks):
        with tir.if_(size_class >= abi.SIZE_CLASSES):
            on_device(context, block)
            tir.return_()
    if are_shared():
        with tir.if_(size_class == _GIVEN_AWAY):
            platform.free(block)
            tir.return_()
    block[Block.NEXT] = context[Context.FREE_LISTS + size_class]
    context[Context.FREE_LISTS + size_class] = block.address
    cached = context[Context.CACHED_BYTES] = context[Context.CACHED_BYTES] + bytes_of(size_class)
    with tir.if_(cached > _CACHE_BYTES, likely=False):
        trim(context)


@tir.routine([WORDS])
def trim(context: tir.Pointer) -> None:
    """Give the freed blocks back to the C library."""
    tir.mark_cold()
    with tir.loop(Context.FREE_LISTS, Context.VALUES) as slot, tir.forever():
        tir.break_if(context[slot] == 0)
        block = words_at(context[slot])
        context[slot] = block[Block.NEXT]
        platform.free(block)
    context[Context.CACHED_BYTES] = 0


def give_away(context: tir.Pointer) -> None:
    """Mark the context's live blocks as given to another thread.

    Otherwise they would pile up on the free lists of a thread that only frees them.
    """
    address = tir.Variable(context[Block.NEXT])
    with tir.forever():
        block = words_at(address.get())
        tir.break_if(block.address == context.address)
        block[Block.CLASS] = _GIVEN_AWAY
        address.set(block[Block.NEXT])


def move_ring(source: tir.Pointer, target: tir.Pointer) -> None:
    """Move the blocks of the ring at `source` to that at `target`. `source` is then of no use."""
    first, last, following = source[Block.NEXT], source[Block.PREVIOUS], target[Block.NEXT]
    with tir.if_(first != source.address):
        target[Block.NEXT], words_at(first)[Block.PREVIOUS] = first, target.address
        words_at(last)[Block.NEXT], words_at(following)[Block.PREVIOUS] = following, last


def finish(context: tir.Pointer) -> None:
    """Free every block of a call that the caller has not adopted."""
    tir.mark_direct()
    with tir.forever():
        block = words_at(context[Block.NEXT])
        tir.break_if(block.address == context.address)
        _recycle(context, block)
