"""Calls cuBLASLt or cuDNN by a plan, which the runner makes the first time that a key is seen."""

from collections.abc import Sequence

from tensorscript.backends.cuda import allocator, calls, commands
from tensorscript.backends.cuda.calls import device_of
from tensorscript.backends.native import tir
from tensorscript.backends.native.support import blocks, coroutines, platform
from tensorscript.backends.native.support.blocks import WORDS, words_at
from tensorscript.backends.native.support.limits import fail, fail_unless
from tensorscript.backends.runtime.abi import WORD, Status
from tensorscript.backends.runtime.cuda import abi
from tensorscript.backends.runtime.cuda.abi import Device, Plan

_AMPLE_ALIGNMENT = 16


@tir.routine([WORDS, WORDS], ["int64"])
def _plan_for(context: tir.Pointer, key: tir.Pointer) -> tir.Value:
    """The plan's address, or 0 after a failure."""
    device = device_of(context)
    slot: tir.Pointer = (
        device + Device.PLANS + (calls.hash_of(key, key[0]) >> 16 & abi.PLAN_SLOTS - 1)
    )
    with tir.if_(slot[0] != 0):
        known = words_at(slot[0]) + Plan.KEY
        with tir.if_(known[0] == key[0]), tir.if_(platform.are_equal(known, key, key[0] * WORD)):
            tir.return_(slot[0])
    # The planner may drop old plans, which commands must then no longer name.
    with tir.if_(~commands.submit(context)):
        tir.return_(0)
    slot[0] = 0
    coroutines.call_back(context, device[Device.PLANNER], key.address, slot.address)
    return slot[0]


@tir.routine([WORDS, WORDS, WORDS, WORDS], ["bool"])
def _call(context: tir.Pointer, key: tir.Pointer, operands: tir.Pointer, done: tir.Pointer) -> bool:
    plan = words_at(_plan_for(context, key))
    with tir.if_(plan.address == 0, likely=False):
        fail(context, Status.STOPPED)
    done[0] = plan[Plan.CALLS]
    with tir.if_(done[0] != 0):
        owner, workspace = tir.Variable(0), tir.Variable(0)
        with tir.if_(plan[Plan.WORKSPACE_BYTES] != 0):
            block, address = allocator.allocate(context, plan[Plan.WORKSPACE_BYTES])
            owner.set(block)
            workspace.set(address)
        head = plan.address, plan[Plan.SERIAL], workspace.get()
        commands.add(context, commands.Kind.LIBRARY, head, operands, abi.PLAN_OPERANDS)
        blocks.release(context, owner.get())
    return True


def call(
    context: tir.Pointer,
    routine: abi.Routine,
    numbers: Sequence[tir.Index],
    addresses: Sequence[tir.Index | tir.Pointer],
) -> tir.Value:
    """Whether the library does the work. Use it in a function that gives a bool."""
    operands, done = tir.stack("int64", abi.PLAN_OPERANDS), tir.stack("int64", 1)
    bits = tir.as_value(_AMPLE_ALIGNMENT)
    for at, place in enumerate([*addresses, *[0] * (abi.PLAN_OPERANDS - len(addresses))]):
        operands[at] = address = place.address if isinstance(place, tir.Pointer) else place
        bits |= address
    words = routine, device_of(context)[Device.ALLOWS_TF32] >> routine & 1, bits & -bits, *numbers
    key = tir.stack("int64", 1 + len(words))
    for at, word in enumerate((1 + len(words), *words)):
        key[at] = word
    fail_unless(_call(context, key, operands, done))
    return done[0] != 0
