"""Gathers a call's work for the GPU into batches, and replays those that recur as CUDA graphs.

A launch, a library call or a copy within the device is first written down as a command. A batch
is submitted when it is full, or when the host needs its results. One that has come three times,
word for word, is captured into a graph, which then costs one launch. So a loop's body and a whole
model are replayed alike, and a change of shape or address needs no guard.
"""

import enum

from tensorscript.backends.cuda import calls
from tensorscript.backends.cuda.calls import call, device_of, succeeded
from tensorscript.backends.native import tir
from tensorscript.backends.native.support import platform
from tensorscript.backends.native.support.blocks import WORDS, words_at
from tensorscript.backends.native.support.limits import fail_unless
from tensorscript.backends.runtime.abi import WORD
from tensorscript.backends.runtime.cuda import abi
from tensorscript.backends.runtime.cuda.abi import Device, Plan

# A short batch starts the GPU early, and few batches then hold a call's own addresses.
_MOST_COMMANDS = 48
_LEAST_FOR_GRAPH = 3
_SIGHTINGS_FOR_GRAPH = 3
_SIGHTING_BITS = 3  # the low bits of a sighting, which count
_CREDIT = 4  # how many rivals for its slot a graph outlasts without being used
_RELAXED_CAPTURE = 2


class Kind(enum.IntEnum):
    """A command is its length, its kind, three words, and the rest."""

    KERNEL = 0  # its handle, blocks and threads; then its parameter
    TRANSFER = 1  # a function of the driver's, its target and its source; then a size
    LIBRARY = 2  # a plan, its serial number and a workspace; then the operands


_HEAD_WORDS = 5


class _Graph(enum.IntEnum):
    """A graph's record, after which come the words of its batch."""

    INSTANCE = 0
    CREDIT = 1
    LENGTH = 2
    BATCH = 3


def _run_plan(command: tir.Pointer, stream: tir.Value) -> tir.Value:
    plan, number = words_at(command[2]), tir.Variable(0)
    tir.copy_bytes(plan + Plan.OPERANDS, command + _HEAD_WORDS, abi.PLAN_OPERANDS * WORD)
    plan[Plan.WORKSPACE], plan[Plan.STREAM] = command[4], stream
    with tir.loop(Plan.CALLS, Plan.KEY, abi.CALL_WORDS) as at:
        tir.break_if((plan[at] == 0) | (number.get() != 0))
        arguments = [plan[plan[at + 1 + n]] for n in range(abi.CALL_WORDS - 1)]
        number.set(calls.call_at(plan[at], *arguments))
    return tir.select(number.get() == 0, 0, number.get() + plan[Plan.FIRST_ERROR])


@tir.routine([WORDS, "int64", "int64"], ["int64"])
def _issue(context: tir.Pointer, length: tir.Value, stream: tir.Value) -> tir.Value:
    """Hand each command of the batch to the driver, and give the first error's number."""
    at, number, parameters = tir.Variable(0), tir.Variable(0), tir.stack("int64", 1)
    with tir.forever():
        tir.break_if((at.get() >= length) | (number.get() != 0))
        command = device_of(context) + Device.BATCH + at.get()
        kind, rest = command[1], command + _HEAD_WORDS
        with tir.if_(kind == Kind.KERNEL):
            parameters[0] = rest.address
            shape = command[3], 1, 1, command[4], 1, 1, 0
            launch = command[2], *shape, stream, parameters.address, 0
            number.set(call(context, "cuLaunchKernel", *launch))
        with tir.if_(kind == Kind.TRANSFER):
            number.set(calls.call_at(command[2], command[3], command[4], rest[0], stream))
        with tir.if_(kind == Kind.LIBRARY):
            number.set(_run_plan(command, stream))
        at.set(at.get() + command[0])
    return number.get()


@tir.routine([WORDS, WORDS])
def _drop_graph(context: tir.Pointer, slot: tir.Pointer) -> None:
    with tir.if_(slot[0] != 0):
        call(context, "cuGraphExecDestroy", words_at(slot[0])[_Graph.INSTANCE])
        platform.free(words_at(slot[0]))
        slot[0] = 0


def drop_graphs(context: tir.Pointer) -> None:
    with tir.loop(Device.GRAPHS, Device.GRAPHS + abi.GRAPH_SLOTS) as at:
        _drop_graph(context, device_of(context) + at)


@tir.routine([WORDS, "int64"], ["int64"])
def _captured(context: tir.Pointer, length: tir.Value) -> tir.Value:
    """A new record of the batch as a graph, or 0. After a failure, no more are made."""
    device, handles = device_of(context), tir.stack("int64", 2)
    stream, handles[0], handles[1] = device[Device.CAPTURE_STREAM], 0, 0
    with tir.if_(call(context, "cuStreamBeginCapture_v2", stream, _RELAXED_CAPTURE) == 0):
        number = _issue(context, length, stream)
        number |= call(context, "cuStreamEndCapture", stream, handles.address)
        with tir.if_(number == 0):
            call(context, "cuGraphInstantiateWithFlags", (handles + 1).address, handles[0], 0)
        with tir.if_(handles[0] != 0):
            call(context, "cuGraphDestroy", handles[0])
    graph = platform.allocate_words(_Graph.BATCH + length)
    with tir.if_((handles[1] == 0) | (graph.address == 0)):
        platform.free(graph)
        device[Device.USES_GRAPHS] = 0
        tir.return_(0)
    graph[_Graph.INSTANCE], graph[_Graph.CREDIT], graph[_Graph.LENGTH] = handles[1], _CREDIT, length
    tir.copy_bytes(graph + _Graph.BATCH, device + Device.BATCH, length * WORD)
    address: tir.Value = graph.address
    return address


@tir.routine([WORDS, "int64"], ["int64"])
def _graph_for(context: tir.Pointer, length: tir.Value) -> tir.Value:
    """The record of the batch's graph, or 0 if it has not earned one."""
    device = device_of(context)
    batch = device + Device.BATCH
    digest = calls.hash_of(batch, length)
    slot = device + Device.GRAPHS + (digest >> 16 & abi.GRAPH_SLOTS - 1)
    graph = words_at(slot[0])
    with (
        tir.if_(graph.address != 0),
        tir.if_(graph[_Graph.LENGTH] == length),
        tir.if_(platform.are_equal(graph + _Graph.BATCH, batch, length * WORD)),
    ):
        graph[_Graph.CREDIT] = _CREDIT
        tir.return_(graph.address)
    sighting = device + Device.SIGHTINGS + (digest >> 16 & abi.SIGHTING_SLOTS - 1)
    mark = digest >> _SIGHTING_BITS << _SIGHTING_BITS
    is_seen = sighting[0] >> _SIGHTING_BITS << _SIGHTING_BITS == mark
    count = tir.select(is_seen, (sighting[0] ^ mark) + 1, 1)
    sighting[0] = mark | tir.select(count < _SIGHTINGS_FOR_GRAPH, count, 0)
    with tir.if_(count < _SIGHTINGS_FOR_GRAPH):
        tir.return_(0)
    with tir.if_(graph.address != 0):
        graph[_Graph.CREDIT] -= 1
        with tir.if_(graph[_Graph.CREDIT] > 0):
            tir.return_(0)
    _drop_graph(context, slot)
    made: tir.Value = _captured(context, length)
    slot[0] = made
    return made


@tir.routine([WORDS], ["bool"])
def _submit_batch(context: tir.Pointer) -> tir.Value:
    device, graph, number = device_of(context), tir.Variable(0), tir.Variable(0)
    length, count = device[Device.BATCH_LENGTH], device[Device.BATCH_COMMANDS]
    device[Device.BATCH_LENGTH] = device[Device.BATCH_COMMANDS] = 0
    with tir.if_((count >= _LEAST_FOR_GRAPH) & (device[Device.USES_GRAPHS] != 0)):
        graph.set(_graph_for(context, length))
    with tir.if_(graph.get() != 0):
        instance = words_at(graph.get())[_Graph.INSTANCE]
        number.set(call(context, "cuGraphLaunch", instance, device[Device.STREAM]))
    with tir.else_():
        number.set(_issue(context, length, device[Device.STREAM]))
    is_submitted: tir.Value = succeeded(context, number.get())
    return is_submitted


@tir.routine([WORDS, *["int64"] * 4, WORDS, "int64"], ["bool"])
def _append(
    context: tir.Pointer,
    kind: tir.Value,
    first: tir.Value,
    second: tir.Value,
    third: tir.Value,
    rest: tir.Pointer,
    count: tir.Value,
) -> bool:
    device, length = device_of(context), _HEAD_WORDS + count
    is_full = device[Device.BATCH_LENGTH] + length > abi.BATCH_WORDS
    with tir.if_(is_full | (device[Device.BATCH_COMMANDS] == _MOST_COMMANDS)):
        fail_unless(_submit_batch(context))
    command = device + Device.BATCH + device[Device.BATCH_LENGTH]
    for at, word in enumerate((length, kind, first, second, third)):
        command[at] = word
    tir.copy_bytes(command + _HEAD_WORDS, rest, count * WORD)
    device[Device.BATCH_LENGTH] += length
    device[Device.BATCH_COMMANDS] += 1
    return True


def kernel_handle(context: tir.Pointer, kernel: tir.Index) -> tir.Value:
    return words_at(device_of(context)[Device.KERNELS])[kernel]


@tir.routine([WORDS], ["bool"])
def close_stages(context: tir.Pointer) -> bool:
    """Make a command of the queued stages: one block of the kernel `k0`."""
    device = device_of(context)
    count, threads = device[Device.QUEUE], device[Device.QUEUE_THREADS]
    with tir.if_(count > 1):
        kernel = Kind.KERNEL, kernel_handle(context, 0), 1, threads
        is_added = _append(context, *kernel, device + Device.QUEUE, count)
        device[Device.QUEUE], device[Device.QUEUE_THREADS] = 1, 0
        fail_unless(is_added)
    return True


def add(
    context: tir.Pointer,
    kind: Kind,
    head: tuple[tir.Index, tir.Index, tir.Index],
    rest: tir.Pointer,
    count: tir.Index,
) -> None:
    """Add a command after the queued stages, in a function that gives a bool."""
    fail_unless(close_stages(context))
    fail_unless(_append(context, kind, *head, rest, count))


@tir.routine([WORDS], ["bool"])
def submit(context: tir.Pointer) -> bool:
    """Hand all that is queued or written down to the stream."""
    fail_unless(close_stages(context))
    fail_unless(_submit_batch(context))
    return True
