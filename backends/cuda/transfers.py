"""Moves the host's memory to the GPU and back, for the few operations that need both."""

from collections.abc import Callable
from dataclasses import replace as changed

from tensorscript.backends.cuda import driver, mailbox
from tensorscript.backends.cuda.launches import count_of
from tensorscript.backends.native import tir
from tensorscript.backends.native.host import control
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.host.nests import fill, run_nest
from tensorscript.backends.native.host.processor import Processor
from tensorscript.backends.native.plan.expressions import (
    ZERO,
    Address,
    Expr,
    HostMemory,
    Index,
    Load,
    product,
    replace,
    walk,
)
from tensorscript.backends.native.plan.nests import Nest
from tensorscript.backends.native.plan.tensors import Stored
from tensorscript.ir import ops
from tensorscript.ir.types import TensorType


def run_with_copies(frame: FunctionLowering, nest: Nest) -> bool:
    """Run a nest on copies of the host's memory that it names. False if it names none."""
    place = nest.place
    memories = [node for node in walk([place, nest.value]) if isinstance(node, HostMemory)]
    if not memories:
        return False
    written = place.pointer.base if isinstance(place.pointer, Address) else place.pointer
    read = set(walk([nest.value]))
    copies = {it: frame.allocate(it.dtype, (it.count,)).base for it in memories}

    def transfer(move: Callable[..., None], target: Expr, source: Expr, count: Index) -> None:
        size = frame.evaluate(count * tir.item_size(target.dtype))
        move(frame.context, frame.evaluate(target), frame.evaluate(source), size)

    for memory, copy in copies.items():
        if memory in read or count_of(nest.axes) != memory.count:
            transfer(driver.upload, copy, memory, memory.count)
    on_device, value = replace([place, nest.value], dict(copies.items()))
    assert isinstance(on_device, Load)
    run_nest(frame, changed(nest, place=on_device, value=value))
    if isinstance(written, HostMemory):
        mailbox.settle(frame.context)
        transfer(driver.download, written, copies[written], written.count)
    return True


def _in_host_memory(frame: FunctionLowering, tensor: Stored) -> Stored:
    """A dense tensor that the host has made, marked as out of the GPU's reach."""
    base = HostMemory(frame.evaluate(tensor.pointer), product(tensor.sizes))
    return changed(tensor, base=base, offset=ZERO)


def run_on_host(host: Processor, frame: FunctionLowering, op: ops.Op) -> None:
    """Lower an operation as the CPU does, on copies of its tensors."""
    mailbox.settle(frame.context)
    tensors = {it: frame.stored(it) for it in op.operands if isinstance(it.type, TensorType)}
    tensors = {name: it for name, it in tensors.items() if not isinstance(it.base, HostMemory)}
    copies = {}
    for name, tensor in tensors.items():
        with frame.on(host):
            room = frame.allocate(tensor.dtype, tensor.sizes)
        # The owner tells whether the tensor may be written.
        copies[name] = changed(_in_host_memory(frame, room), owner=tensor.owner)
        fill(frame, copies[name], tensor)
    frame.values.update(copies)
    rule = control.RULES.find(op)
    assert rule is not None
    with frame.on(host):
        rule(frame, op)
    frame.values.update(tensors)
    if op.WRITES and (state := op.operands[0]) in tensors:
        fill(frame, tensors[state], copies[state])
    for result in op.results:
        if isinstance(result.type, TensorType):
            found = _in_host_memory(frame, frame.stored(result))
            frame.values[result] = frame.allocate(found.dtype, found.sizes, result)
            fill(frame, frame.stored(result), found)
