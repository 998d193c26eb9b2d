"""Stops a call that recurses too deeply, or that its caller interrupts."""

from tensorscript.backends.native import tir
from tensorscript.backends.native.support import coroutines, platform, stacks
from tensorscript.backends.native.support.blocks import WORDS, words_at
from tensorscript.backends.runtime.abi import Context, Status

# A slow loop gets little fuel, and so polls after each trip. A quick one seldom reads the clock.
_FULL_TANK, _LOW_TANK = 4096, 256
_QUICK_MILLISECONDS = 2
_ASKING_MILLISECONDS = 100


def start_call(context: tir.Pointer, depth_limit: tir.Value) -> None:
    context[Context.STATUS], context[Context.LAST_ASKED] = Status.DONE, 0
    context[Context.FUEL], context[Context.DEPTH_LIMIT] = _LOW_TANK, depth_limit
    context[Context.LAST_LOOKED] = context[Context.CALL] = 0


def fail(context: tir.Pointer, status: int) -> None:
    """Fail with this status, and leave the function that is being built, which gives a bool."""
    context[Context.STATUS] = status
    tir.return_(False)


def fail_unless(succeeded: tir.Value) -> None:
    """Pass on a failure whose status is set."""
    with tir.if_(~succeeded, likely=False):
        tir.return_(False)


def check_depth(context: tir.Pointer, depth: tir.Value, on_stack: tir.Pointer) -> None:
    is_too_deep = depth > context[Context.DEPTH_LIMIT]
    with tir.if_(is_too_deep | stacks.lacks_room(context, on_stack), likely=False):
        fail(context, Status.TOO_DEEP)


def burn_fuel(context: tir.Pointer, amount: tir.Index) -> None:
    fuel = context[Context.FUEL] = context[Context.FUEL] - amount
    with tir.if_(fuel <= 0, likely=False):
        poll(context)


def poll(context: tir.Pointer) -> None:
    fail_unless(may_go_on(context))


def follow_others(context: tir.Pointer) -> tir.Value:
    """Where threads share a call: False if one has ended it, whose status this then takes."""
    failure = tir.atomic_load(words_at(context[Context.CALL]) + Context.FAILURE)
    with tir.if_(failure != Status.DONE, likely=False):
        context[Context.STATUS] = failure
    return failure == Status.DONE


@tir.routine([WORDS], ["bool"])
def may_go_on(context: tir.Pointer) -> bool:
    context[Context.FUEL] = _FULL_TANK
    with tir.if_(context[Context.CALL] != 0):
        fail_unless(follow_others(context))
        with tir.if_(context[Context.INTERRUPT] == 0):
            tir.return_(True)  # only the caller's own thread may ask
    now, last = platform.milliseconds(), context[Context.LAST_ASKED]
    is_quick = abs(now - context[Context.LAST_LOOKED]) <= _QUICK_MILLISECONDS
    context[Context.FUEL] = tir.select(is_quick, _FULL_TANK, _LOW_TANK)
    context[Context.LAST_LOOKED] = now
    with tir.if_(abs(now - last) >= _ASKING_MILLISECONDS):
        context[Context.LAST_ASKED] = now
        with (
            tir.if_(last != 0),
            tir.if_(coroutines.call_back(context, context[Context.INTERRUPT]) != 0),
        ):
            fail(context, Status.STOPPED)
    return True
