"""The allocator of device memory, whose blocks are counted and released as the host's are.

All of a context's work is on one stream, so a freed block can be used again at once. Those of a
class form a skew heap by address. Which comes next then does not depend on the order of freeing,
and a loop or a call uses the same addresses each time, as a CUDA graph needs.
"""

from tensorscript.backends.cuda import commands
from tensorscript.backends.cuda.calls import call, current, device_of, succeeded
from tensorscript.backends.native import tir
from tensorscript.backends.native.support import blocks, coroutines, platform
from tensorscript.backends.native.support.blocks import WORDS, words_at
from tensorscript.backends.native.support.limits import fail_unless
from tensorscript.backends.runtime.abi import SIZE_CLASSES, Block, Context, Status
from tensorscript.backends.runtime.cuda import abi
from tensorscript.backends.runtime.cuda.abi import Device

_LEAST_BYTES = 512
# Freed blocks of other sizes go back once they hold this much, besides a multiple of the peak.
_SPARE_BYTES, _SPARE_PEAKS = 16 << 20, 4
_LEFT, _RIGHT = Block.PREVIOUS, Block.NEXT  # of a freed block, in its class's heap


def storage_of(owner: tir.Value) -> tir.Value:
    return words_at(owner)[abi.STORAGE]


@tir.routine(["int64", "int64"], ["int64"])
def _merged(first: tir.Value, second: tir.Value) -> tir.Value:
    root = tir.stack("int64", 1)
    slot, one, other = tir.Variable(root.address), tir.Variable(first), tir.Variable(second)
    with tir.forever():
        low, high = tir.minimum(one.get(), other.get()), tir.maximum(one.get(), other.get())
        words_at(slot.get())[0] = tir.select(low == 0, high, low)
        tir.break_if(low == 0)
        block = words_at(low)
        one.set(block[_RIGHT])
        other.set(high)
        block[_RIGHT] = block[_LEFT]
        slot.set((block + _LEFT).address)
    return root[0]


def _take_first(device: tir.Pointer, heap: tir.Pointer) -> tir.Pointer:
    block = words_at(heap[0])
    heap[0] = _merged(block[_LEFT], block[_RIGHT])
    device[Device.CACHED_BYTES] -= block[abi.CAPACITY]
    return block


@tir.routine([WORDS, WORDS])
def _free(context: tir.Pointer, block: tir.Pointer) -> None:
    with current(context):
        commands.submit(context)
        call(context, "cuMemFreeAsync", block[abi.STORAGE], device_of(context)[Device.STREAM])
    platform.free(block)


@tir.routine([WORDS, WORDS])
def _cache(context: tir.Pointer, block: tir.Pointer) -> None:
    device, size_class = device_of(context), block[Block.CLASS] - SIZE_CLASSES
    cached = device[Device.CACHED_BYTES] + block[abi.CAPACITY]
    is_exact = block[abi.CAPACITY] != blocks.bytes_of(size_class)
    with tir.if_(is_exact | (cached > device[Device.CACHE_LIMIT]), likely=False):
        _free(context, block)
    with tir.else_():
        heap = device + Device.FREE_HEAPS + size_class
        block[_LEFT] = block[_RIGHT] = 0
        heap[0], device[Device.CACHED_BYTES] = _merged(heap[0], block.address), cached


@tir.routine([WORDS, WORDS])
def recycle(context: tir.Pointer, block: tir.Pointer) -> None:
    device_of(context)[Device.LIVE_BYTES] -= block[abi.CAPACITY]
    _cache(context, block)


@tir.routine([WORDS])
def cache_returned(context: tir.Pointer) -> None:
    device = device_of(context)
    with tir.forever():
        block = words_at(device[Device.RETURNED])
        tir.break_if(block.address == 0)
        device[Device.RETURNED] = block[Block.NEXT]
        _cache(context, block)


@tir.routine([WORDS])
def trim(context: tir.Pointer) -> None:
    """Give the freed blocks back to the driver."""
    device = device_of(context)
    with tir.loop(Device.FREE_HEAPS, Device.FREE_HEAPS + SIZE_CLASSES) as slot, tir.forever():
        tir.break_if(device[slot] == 0)
        _free(context, _take_first(device, device + slot))


@tir.routine([WORDS, "int64"], ["int64"])
def _new_block(context: tir.Pointer, capacity: tir.Value) -> tir.Value:
    device, storage = device_of(context), tir.stack("int64", 1)
    stream = device[Device.STREAM]
    peak = tir.maximum(device[Device.PEAK_BYTES], device[Device.LIVE_BYTES] + capacity)
    with tir.if_(device[Device.CACHED_BYTES] > _SPARE_BYTES + _SPARE_PEAKS * peak):
        trim(context)
    number = tir.Variable(call(context, "cuMemAllocAsync", storage.address, capacity, stream))
    with tir.if_(number.get() == abi.OUT_OF_MEMORY):
        trim(context)
        coroutines.call_back(context, device[Device.RECLAIM])
        call(context, "cuStreamSynchronize", stream)
        number.set(call(context, "cuMemAllocAsync", storage.address, capacity, stream))
    with tir.if_(~succeeded(context, number.get())):
        tir.return_(0)
    block = platform.allocate_words(abi.BLOCK_WORDS)
    with tir.if_(block.address == 0):
        call(context, "cuMemFreeAsync", storage[0], stream)
        context[Context.STATUS] = Status.OUT_OF_MEMORY
        tir.return_(0)
    block[abi.STORAGE], block[abi.CAPACITY], device[Device.PEAK_BYTES] = storage[0], capacity, peak
    address: tir.Value = block.address
    return address


@tir.routine([WORDS, "int64"], ["int64"])
def try_allocate(context: tir.Pointer, size: tir.Value) -> tir.Value:
    device, wanted = device_of(context), tir.minimum(size, blocks.LARGEST_BYTES)
    size_class = blocks.class_of(tir.maximum(wanted, _LEAST_BYTES))
    heap, address = device + Device.FREE_HEAPS + size_class, tir.Variable(0)
    with tir.if_(heap[0] != 0, likely=True):
        address.set(_take_first(device, heap).address)
    with tir.else_():
        rounded = blocks.bytes_of(size_class)
        is_cached = rounded <= device[Device.CACHE_LIMIT]
        address.set(_new_block(context, tir.select(is_cached, rounded, tir.maximum(wanted, 1))))
        with tir.if_(address.get() == 0):
            tir.return_(0)
    block, first = words_at(address.get()), context[Block.NEXT]
    device[Device.LIVE_BYTES] += block[abi.CAPACITY]
    block[Block.COUNT], block[Block.CLASS], block[Block.BYTES] = 1, SIZE_CLASSES + size_class, size
    block[Block.ITEM_WORDS] = block[Block.ROOM] = 0
    block[Block.PREVIOUS], block[Block.NEXT] = context.address, first
    words_at(first)[Block.PREVIOUS] = context[Block.NEXT] = block.address
    return block.address


def allocate(context: tir.Pointer, size: tir.Index) -> tuple[tir.Value, tir.Value]:
    """A block with one reference, and the address of the device memory that it owns."""
    owner: tir.Value = try_allocate(context, size)
    fail_unless(owner != 0)
    return owner, storage_of(owner)
