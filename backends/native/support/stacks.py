"""Finds how much of its thread's stack a call may use.

A context's *floor* is the lowest address at which a function may still be called. It starts as a
guess that any thread can afford, so that only deep calls pay for asking the system.
"""

from tensorscript.backends.native import tir
from tensorscript.backends.native.support import platform
from tensorscript.backends.native.support.blocks import WORDS
from tensorscript.backends.runtime.abi import Context

_GUESSED_BYTES = 8 << 10
# The arrays that a call may put on any thread's stack without asking.
_UNASKED_BYTES = 16 << 10
# For spilled registers, the C library, and the caller's own functions.
_SPARE_BYTES = 32 << 10
_UNKNOWN_BYTES = 2 << 20  # for a stack that is not its thread's own, such as a coroutine's


def _here() -> tir.Value:
    return tir.stack("int64", 1).address


def start(context: tir.Pointer, array_bytes: int) -> tir.Value:
    """Set the first floor, and tell whether the stack has room for functions with these arrays."""
    context[Context.STACK_RESERVE] = array_bytes + _SPARE_BYTES
    here = context[Context.STACK_START] = _here()
    context[Context.STACK_FLOOR] = here - _GUESSED_BYTES
    if array_bytes <= _UNASKED_BYTES:
        return tir.as_value(True)
    found: tir.Value = _has_room(context, 0)
    return found


def lacks_room(context: tir.Pointer, here: tir.Pointer | None = None, size: int = 0) -> tir.Value:
    """Whether less than `size` bytes lie between the floor and `here`, which is on the stack."""
    address = _here() if here is None else here.address
    lacks = tir.Variable(False)
    with tir.if_(address - size < context[Context.STACK_FLOOR], likely=False):
        lacks.set(~_has_room(context, size))
    return lacks.get()


@tir.routine([WORDS, "int64"], ["bool"])
def _has_room(context: tir.Pointer, size: tir.Value) -> tir.Value:
    here, thread = _here(), platform.thread_id()
    with tir.if_(context[Context.STACK_OWNER] != thread, likely=False):
        context[Context.STACK_OWNER] = thread
        platform.find_stack(here, context + Context.STACK_BOTTOM)
    bottom = context[Context.STACK_BOTTOM]
    is_own = (bottom <= here) & (here < bottom + context[Context.STACK_BYTES])
    bottom = tir.select(is_own, bottom, context[Context.STACK_START] - _UNKNOWN_BYTES)
    floor = context[Context.STACK_FLOOR] = bottom + context[Context.STACK_RESERVE]
    return here - size >= floor
