"""`parallel_for`, which divides a loop among the threads of the pool."""

import functools
from collections.abc import Callable, Sequence
from itertools import accumulate

from tensorscript.backends.native import tir
from tensorscript.backends.native.support import pool
from tensorscript.backends.native.tir import Index, Pointer, Value


def parallel_for(
    count: Index, body: Callable[[Value, Value], None], cycles: Index, outlined: bool = False
) -> None:
    """Emit `body(start, stop)` for ranges that cover `range(count)`, in any order.

    `cycles` estimates the whole loop's time on one core; small work stays on this thread.
    The body may use the values around it, but not their `Variable`s. With `outlined`, even
    small work gets a function, and so a stack frame, of its own.
    """
    fixed_count, fixed_cycles = tir.known(count), tir.known(cycles)
    if fixed_count in (0, 1) or (fixed_cycles is not None and fixed_cycles < 2 * pool.MIN_SHARE):
        whole = functools.partial(body, tir.as_value(0), tir.as_value(count))
        if outlined:
            tir.outline("serial", whole)
        else:
            whole()
        return
    ranged, captured = tir.closure("range", ["int64", "int64"], [], body, inline=True)
    part, captures = packed_call(ranged, captured)
    tir.expect_work(cycles)
    with tir.if_((tir.as_value(cycles) >= 2 * pool.MIN_SHARE) & (tir.as_value(count) > 1)):
        pool.run_loop(part.address, captures, count, cycles)
    with tir.else_():
        part(captures, 0, count)


def packed_call(
    closure: tir.Function, captured: Sequence[Value | Pointer]
) -> tuple[tir.Function, Pointer]:
    """A function that calls an inline closure, and its first argument: the captured values."""
    own = len(closure.params) - len(captured)
    offsets = [0, *accumulate(8 * tir.split_type(kind)[1] for kind in closure.params[own:])]

    def unpack(captures: Pointer, *arguments: Value) -> Value | None:
        if closure.is_cold:
            tir.mark_cold()
        places = zip(offsets, closure.params[own:], strict=False)
        taken = (tir.take(captures + offset, kind) for offset, kind in places)
        succeeded: Value | None = closure(*arguments, *taken)
        return succeeded

    params = ["uint8*", *closure.params[:own]]
    part = tir.function(("part", closure.symbol), params, closure.results, unpack, is_part=True)
    captures = tir.stack("uint8", offsets[-1])
    for value, offset in zip(captured, offsets, strict=False):
        tir.put(captures + offset, value, value.type)
    return part, captures
