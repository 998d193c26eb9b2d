"""`parallel_for`, which divides a loop among the threads of the pool."""

import functools
from collections.abc import Callable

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
    places, part = _capture_offsets(ranged), _part(ranged)
    captures = tir.stack("uint8", places[-1])
    for value, offset in zip(captured, places, strict=False):
        tir.put(captures + offset, value, value.type)
    tir.expect_work(cycles)
    with tir.if_((tir.as_value(cycles) >= 2 * pool.MIN_SHARE) & (tir.as_value(count) > 1)):
        pool.run_loop(part.address, captures, count, cycles)
    with tir.else_():
        part(captures, 0, count)


def _capture_offsets(ranged: tir.Function) -> list[int]:
    offsets = [0]
    for kind in ranged.params[2:]:
        offsets.append(offsets[-1] + 8 * tir.split_type(kind)[1])
    return offsets


def _part(ranged: tir.Function) -> tir.Function:
    def unpack(captures: Pointer, start: Value, stop: Value) -> None:
        if ranged.is_cold:
            tir.mark_cold()
        places = zip(_capture_offsets(ranged), ranged.params[2:], strict=False)
        ranged(start, stop, *(tir.take(captures + offset, kind) for offset, kind in places))

    return tir.function(
        ("part", ranged.symbol), ["uint8*", "int64", "int64"], [], unpack, is_part=True
    )
