"""The routines through which a host program uses its GPU: launches, memory, copies and waits.

They call NVIDIA's driver through the pointers in `abi.Device`, always on the call's stream. Use
the public ones in functions that give a bool: a failure sets the status, and leaves the function.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tensorscript.backends.native import tir
from tensorscript.backends.native.support import blocks
from tensorscript.backends.native.support.blocks import WORDS, words_at
from tensorscript.backends.native.support.limits import fail_unless
from tensorscript.backends.runtime import abi as host_abi
from tensorscript.backends.runtime.abi import SIZE_CLASSES, WORD, Block, Context, Status
from tensorscript.backends.runtime.cuda import abi
from tensorscript.backends.runtime.cuda.abi import QUEUE_WORDS, Device

_LEAST_BYTES = 512
# Freed blocks of other sizes go back once they hold this much, besides a multiple of the peak.
_SPARE_BYTES, _SPARE_PEAKS = 16 << 20, 4
_LEFT, _RIGHT = Block.PREVIOUS, Block.NEXT  # of a freed block, in its class's heap


def device_of(context: tir.Pointer) -> tir.Pointer:
    return words_at(context[Context.DEVICE])


def processor_count(context: tir.Pointer) -> tir.Value:
    return device_of(context)[Device.PROCESSORS]


def mailbox(context: tir.Pointer) -> tir.Value:
    """The address of pinned memory, which kernels write and the host reads after a wait."""
    return device_of(context)[Device.MAILBOX]


def scratch(context: tir.Pointer) -> tir.Value:
    """The address of device memory, which is zeroed at first and after each failed call."""
    return device_of(context)[Device.SCRATCH]


def storage_of(owner: tir.Value) -> tir.Value:
    return words_at(owner)[abi.STORAGE]


def _call(context: tir.Pointer, function: str, *arguments: tir.Index) -> tir.Value:
    """Each argument is a word, since C passes a narrower integer as the low part of one."""
    address = device_of(context)[Device.FUNCTIONS + abi.DRIVER_FUNCTIONS.index(function)]
    number: tir.Value = tir.call_address(address, "int32", *arguments)
    return number.cast("int64")


@tir.routine([WORDS, "int64"], ["bool"])
def _succeeded(context: tir.Pointer, number: tir.Value) -> tir.Value:
    with tir.if_(number != 0, likely=False):
        device_of(context)[Device.ERROR] = number
        is_full = number == abi.OUT_OF_MEMORY
        context[Context.STATUS] = tir.select(is_full, Status.OUT_OF_MEMORY, Status.STOPPED)
    return number == 0


@contextmanager
def _current(context: tir.Pointer) -> Iterator[None]:
    """A block in which the GPU's context is current. Nothing may return from within it."""
    found, wanted = tir.stack("int64", 1), device_of(context)[Device.CONTEXT]
    found[0] = 0
    _call(context, "cuCtxGetCurrent", found.address)
    is_other = found[0] != wanted
    with tir.if_(is_other, likely=False):
        _call(context, "cuCtxPushCurrent_v2", wanted)
    yield
    with tir.if_(is_other, likely=False):
        _call(context, "cuCtxPopCurrent_v2", found.address)


# Launches


@tir.routine([WORDS, "int64", "int64", "int64", WORDS], ["bool"])
def _start(
    context: tir.Pointer, kernel: tir.Value, grid: tir.Value, threads: tir.Value, words: tir.Pointer
) -> tir.Value:
    device, parameters = device_of(context), tir.stack("int64", 1)
    parameters[0] = words.address
    handle, shape = words_at(device[Device.KERNELS])[kernel], (grid, 1, 1, threads, 1, 1)
    rest = 0, device[Device.STREAM], parameters.address, 0
    started: tir.Value = _succeeded(
        context, _call(context, "cuLaunchKernel", handle, *shape, *rest)
    )
    return started


@tir.routine([WORDS], ["bool"])
def _flush(context: tir.Pointer) -> bool:
    device = device_of(context)
    with tir.if_(device[Device.QUEUE] > 1):
        started = _start(context, 0, 1, device[Device.QUEUE_THREADS], device + Device.QUEUE)
        device[Device.QUEUE], device[Device.QUEUE_THREADS] = 1, 0
        fail_unless(started)
    return True


def flush(context: tir.Pointer) -> None:
    """Launch the queued stages, as one block of the kernel `k0`."""
    fail_unless(_flush(context))


@tir.routine([WORDS, "int64", "int64", WORDS, "int64"], ["bool"])
def _enqueue(
    context: tir.Pointer, stage: tir.Value, threads: tir.Value, words: tir.Pointer, count: tir.Value
) -> bool:
    device = device_of(context)
    with tir.if_(device[Device.QUEUE] + count + 1 > QUEUE_WORDS):
        flush(context)
    record = device + Device.QUEUE + device[Device.QUEUE]
    record[0] = stage | (count + 1) << 32
    tir.copy_bytes(record + 1, words, count * WORD)
    device[Device.QUEUE] += count + 1
    device[Device.QUEUE_THREADS] = tir.maximum(device[Device.QUEUE_THREADS], threads)
    return True


def enqueue(
    context: tir.Pointer, stage: int, threads: tir.Index, words: tir.Pointer, count: int
) -> None:
    """Add a stage to those that `k0` will run in turn, before any later work on the stream."""
    assert count <= QUEUE_WORDS - 2
    fail_unless(_enqueue(context, stage, threads, words, count))


@tir.routine([WORDS, "int64", "int64", "int64", WORDS, "int64"], ["bool"])
def _launch(
    context: tir.Pointer,
    kernel: tir.Value,
    grid: tir.Value,
    threads: tir.Value,
    words: tir.Pointer,
    count: tir.Value,
) -> bool:
    with tir.if_(grid > 0):
        flush(context)
        fail_unless(_start(context, kernel, grid, threads, words))
    return True


def launch(
    context: tir.Pointer,
    kernel: int,
    blocks: tir.Index,
    threads: tir.Index,
    words: tir.Pointer,
    count: int,
) -> None:
    """Launch `k<kernel>`, whose parameter is a struct of `count` words. No blocks is no launch."""
    fail_unless(_launch(context, kernel, blocks, threads, words, count))


# Copies and waits


def _transfer(
    context: tir.Pointer, function: str, target: tir.Index, source: tir.Index, size: tir.Index
) -> None:
    def body(context: tir.Pointer, target: tir.Value, source: tir.Value, size: tir.Value) -> bool:
        with tir.if_(size > 0):
            flush(context)
            stream = device_of(context)[Device.STREAM]
            fail_unless(_succeeded(context, _call(context, function, target, source, size, stream)))
        return True

    transfer = tir.function(("transfer", function), [WORDS, *["int64"] * 3], ["bool"], body)
    fail_unless(transfer(context, target, source, size))


def _address(place: tir.Index | tir.Pointer) -> tir.Index:
    return place.address if isinstance(place, tir.Pointer) else place


Place = tir.Index | tir.Pointer


def upload(context: tir.Pointer, device: Place, host: Place, size: tir.Index) -> None:
    """The host's memory may be used again at once, unless it is the mailbox."""
    _transfer(context, "cuMemcpyHtoDAsync_v2", _address(device), _address(host), size)


def download(context: tir.Pointer, host: Place, device: Place, size: tir.Index) -> None:
    """This waits."""
    _transfer(context, "cuMemcpyDtoHAsync_v2", _address(host), _address(device), size)
    wait(context)


def copy(context: tir.Pointer, target: Place, source: Place, size: tir.Index) -> None:
    _transfer(context, "cuMemcpyDtoDAsync_v2", _address(target), _address(source), size)


def clear(context: tir.Pointer, device: Place, size: tir.Index) -> None:
    _transfer(context, "cuMemsetD8Async", _address(device), 0, size)


@tir.routine([WORDS], ["bool"])
def _wait(context: tir.Pointer) -> bool:
    flush(context)
    stream = device_of(context)[Device.STREAM]
    fail_unless(_succeeded(context, _call(context, "cuStreamSynchronize", stream)))
    return True


def wait(context: tir.Pointer) -> None:
    fail_unless(_wait(context))


# Memory. The freed blocks of a class form a skew heap by address. So which block comes next does
# not depend on the order of freeing, and a loop or a call uses the same addresses each time.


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
    with _current(context):
        _flush(context)
        _call(context, "cuMemFreeAsync", block[abi.STORAGE], device_of(context)[Device.STREAM])
    tir.extern("free", "void", block)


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


def _recycle(context: tir.Pointer, block: tir.Pointer) -> None:
    device_of(context)[Device.LIVE_BYTES] -= block[abi.CAPACITY]
    _cache(context, block)


@tir.routine([WORDS])
def _cache_returned(context: tir.Pointer) -> None:
    device = device_of(context)
    with tir.forever():
        block = words_at(device[Device.RETURNED])
        tir.break_if(block.address == 0)
        device[Device.RETURNED] = block[Block.NEXT]
        _cache(context, block)


@tir.routine([WORDS])
def _trim(context: tir.Pointer) -> None:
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
        _trim(context)
    number = tir.Variable(_call(context, "cuMemAllocAsync", storage.address, capacity, stream))
    with tir.if_(number.get() == abi.OUT_OF_MEMORY):
        _trim(context)
        _call(context, "cuStreamSynchronize", stream)
        number.set(_call(context, "cuMemAllocAsync", storage.address, capacity, stream))
    with tir.if_(~_succeeded(context, number.get())):
        tir.return_(0)
    block = tir.extern("malloc", WORDS, abi.BLOCK_WORDS * WORD)
    with tir.if_(block.address == 0):
        _call(context, "cuMemFreeAsync", storage[0], stream)
        context[Context.STATUS] = Status.OUT_OF_MEMORY
        tir.return_(0)
    block[abi.STORAGE], block[abi.CAPACITY], device[Device.PEAK_BYTES] = storage[0], capacity, peak
    address: tir.Value = block.address
    return address


@tir.routine([WORDS, "int64"], ["int64"])
def _allocate(context: tir.Pointer, size: tir.Value) -> tir.Value:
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
    owner: tir.Value = _allocate(context, size)
    fail_unless(owner != 0)
    return owner, storage_of(owner)


# Entry points


def export_entries(run: Callable[[tir.Value, tir.Value], tir.Index]) -> None:
    """Export all that a runner calls. This comes before anything else is built in the module.

    `run` gives a call's status, from the address of its context and its limit on recursion.
    """
    blocks.recycle_device_blocks(_recycle)

    def run_on_device(address: tir.Value, depth_limit: tir.Value) -> tir.Value:
        context, is_capturing = words_at(address), tir.stack("int64", 1)
        stream, status = device_of(context)[Device.STREAM], tir.Variable(Status.STOPPED)
        is_capturing[0] = 0
        with _current(context):
            with tir.if_(stream != 0):
                _call(context, "cuStreamIsCapturing", stream, is_capturing.address)
            with tir.if_(is_capturing[0] != 0, likely=False):
                _succeeded(context, abi.BEING_CAPTURED)
            with tir.else_():
                _cache_returned(context)
                status.set(tir.function(run, ["int64"] * 2, ["int64"], run)(address, depth_limit))
                with tir.if_(~_flush(context), likely=False):
                    status.set(context[Context.STATUS])
        return status.get()

    def allocate_for_caller(address: tir.Value, size: tir.Value) -> tir.Value:
        owner: tir.Value = _allocate(words_at(address), size)
        return owner

    def finish(address: tir.Value) -> int:
        blocks.finish(words_at(address))
        return 0

    def trim(address: tir.Value) -> int:
        _cache_returned(words_at(address))
        _trim(words_at(address))
        blocks.trim(words_at(address))
        return 0

    tir.export(host_abi.RUN, 2, run_on_device)
    tir.export(host_abi.FINISH, 1, finish)
    tir.export(host_abi.TRIM, 1, trim)
    tir.export(abi.ALLOCATE, 2, allocate_for_caller)
