"""The routines through which a host program uses its GPU: launches, memory, copies and waits.

All work is on the call's stream, in the order of these calls. Use them in functions that give a
bool: a failure sets the status, and leaves the function.
"""

from collections.abc import Callable

from tensorscript.backends.cuda import allocator, calls, commands
from tensorscript.backends.cuda.allocator import allocate as allocate
from tensorscript.backends.cuda.allocator import storage_of as storage_of
from tensorscript.backends.cuda.calls import call, current, device_of, succeeded
from tensorscript.backends.cuda.commands import Kind
from tensorscript.backends.native import tir
from tensorscript.backends.native.support import blocks
from tensorscript.backends.native.support.blocks import WORDS, words_at
from tensorscript.backends.native.support.limits import fail_unless
from tensorscript.backends.runtime import abi as host_abi
from tensorscript.backends.runtime.abi import WORD, Context, Status
from tensorscript.backends.runtime.cuda import abi
from tensorscript.backends.runtime.cuda.abi import QUEUE_WORDS, Device

Place = tir.Index | tir.Pointer


def processor_count(context: tir.Pointer) -> tir.Value:
    return device_of(context)[Device.PROCESSORS]


def mailbox(context: tir.Pointer) -> tir.Value:
    """The address of pinned memory, which kernels write and the host reads after a wait."""
    return device_of(context)[Device.MAILBOX]


def scratch(context: tir.Pointer) -> tir.Value:
    """The address of device memory, which is zeroed at first and after each failed call."""
    return device_of(context)[Device.SCRATCH]


def flush(context: tir.Pointer) -> None:
    """Start the work that has been asked for, and do not wait for it."""
    fail_unless(commands.submit(context))


@tir.routine([WORDS, "int64", "int64", WORDS, "int64"], ["bool"])
def _enqueue(
    context: tir.Pointer, stage: tir.Value, threads: tir.Value, words: tir.Pointer, count: tir.Value
) -> bool:
    device = device_of(context)
    with tir.if_(device[Device.QUEUE] + count + 1 > QUEUE_WORDS):
        fail_unless(commands.close_stages(context))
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
        head = commands.kernel_handle(context, kernel), grid, threads
        commands.add(context, Kind.KERNEL, head, words, count)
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


@tir.routine([WORDS, *["int64"] * 4], ["bool"])
def _transfer(
    context: tir.Pointer, function: tir.Value, target: tir.Value, source: tir.Value, size: tir.Value
) -> bool:
    """Between the host and the device. The host's memory does not last, so this is no command."""
    with tir.if_(size > 0):
        flush(context)
        stream = device_of(context)[Device.STREAM]
        fail_unless(succeeded(context, calls.call_at(function, target, source, size, stream)))
    return True


@tir.routine([WORDS, *["int64"] * 4], ["bool"])
def _transfer_within(
    context: tir.Pointer, function: tir.Value, target: tir.Value, source: tir.Value, size: tir.Value
) -> bool:
    with tir.if_(size > 0):
        rest = tir.stack("int64", 1)
        rest[0] = size
        commands.add(context, Kind.TRANSFER, (function, target, source), rest, 1)
    return True


def _operands(context: tir.Pointer, function: str, *places: Place) -> list[Place]:
    addresses = [it.address if isinstance(it, tir.Pointer) else it for it in places]
    return [context, calls.address_of(context, function), *addresses]


def upload(context: tir.Pointer, device: Place, host: Place, size: tir.Index) -> None:
    """The host's memory may be used again at once, unless it is the mailbox."""
    fail_unless(_transfer(*_operands(context, "cuMemcpyHtoDAsync_v2", device, host, size)))


def download(context: tir.Pointer, host: Place, device: Place, size: tir.Index) -> None:
    """This waits."""
    fail_unless(_transfer(*_operands(context, "cuMemcpyDtoHAsync_v2", host, device, size)))
    wait(context)


def copy(context: tir.Pointer, target: Place, source: Place, size: tir.Index) -> None:
    fail_unless(_transfer_within(*_operands(context, "cuMemcpyDtoDAsync_v2", target, source, size)))


def clear(context: tir.Pointer, device: Place, size: tir.Index) -> None:
    fail_unless(_transfer_within(*_operands(context, "cuMemsetD8Async", device, 0, size)))


@tir.routine([WORDS], ["bool"])
def _wait(context: tir.Pointer) -> bool:
    flush(context)
    stream = device_of(context)[Device.STREAM]
    fail_unless(succeeded(context, call(context, "cuStreamSynchronize", stream)))
    return True


def wait(context: tir.Pointer) -> None:
    fail_unless(_wait(context))


def export_entries(run: Callable[[tir.Value, tir.Value], tir.Index]) -> None:
    """Export all that a runner calls. This comes before anything else is built in the module.

    `run` gives a call's status, from the address of its context and its limit on recursion.
    """
    blocks.recycle_device_blocks(allocator.recycle)

    def run_on_device(address: tir.Value, depth_limit: tir.Value) -> tir.Value:
        context, is_capturing = words_at(address), tir.stack("int64", 1)
        stream, status = device_of(context)[Device.STREAM], tir.Variable(Status.STOPPED)
        is_capturing[0] = 0
        with current(context):
            with tir.if_(stream != 0):
                call(context, "cuStreamIsCapturing", stream, is_capturing.address)
            with tir.if_(is_capturing[0] != 0, likely=False):
                succeeded(context, abi.BEING_CAPTURED)
            with tir.else_():
                allocator.cache_returned(context)
                status.set(tir.function(run, ["int64"] * 2, ["int64"], run)(address, depth_limit))
                with tir.if_(~commands.submit(context), likely=False):
                    status.set(context[Context.STATUS])
        return status.get()

    def allocate_for_caller(address: tir.Value, size: tir.Value) -> tir.Value:
        owner: tir.Value = allocator.try_allocate(words_at(address), size)
        return owner

    def finish(address: tir.Value) -> int:
        blocks.finish(words_at(address))
        return 0

    def trim(address: tir.Value) -> int:
        allocator.cache_returned(words_at(address))
        allocator.trim(words_at(address))
        commands.drop_graphs(words_at(address))
        blocks.trim(words_at(address))
        return 0

    tir.export(host_abi.RUN, 2, run_on_device)
    tir.export(host_abi.FINISH, 1, finish)
    tir.export(host_abi.TRIM, 1, trim)
    tir.export(abi.ALLOCATE, 2, allocate_for_caller)
