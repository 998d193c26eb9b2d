"""Tables of points on the unit circle, which a call's context keeps for later calls."""

import enum
import math
from collections.abc import Callable

from tensorscript.backends.cpu.kernels.fft.numbers import Complex, Parts, lanes_of
from tensorscript.backends.native import tir
from tensorscript.backends.native.math import trigonometry
from tensorscript.backends.native.math.approximation import nearest
from tensorscript.backends.native.support import kept
from tensorscript.backends.native.tir import Pointer, Value

_WIDEST = 16  # lanes, of any target and dtype


class Table(enum.IntEnum):
    """The kinds of table. There is one of each kind for a dtype and a size."""

    ROOTS = 0
    HALF_TURNS = 1
    TWIDDLES = 2
    CHIRP = 3
    CHIRP_SPECTRUM = 4


def parts_of(table: Value, dtype: str) -> Parts:
    """The contents of a table, given its address."""
    start, size = kept.contents(table)
    return Parts(start.cast(dtype), (start + size // 2).cast(dtype))


def find(
    context: Pointer,
    dtype: str,
    kind: Table,
    size: Value,
    count: Value,
    fill: Callable[[Parts], None],
) -> Value:
    """The address of a table of `count` items and a vector more, which is filled if it is new.

    Where there is no memory, the function that is being built fails.
    """
    key = (size * len(Table) + kind) * 2 + (dtype == "float64")
    room = (count + 2 * _WIDEST & -_WIDEST) * (2 * tir.item_size(dtype))
    return kept.block(context, key, room, lambda table: fill(parts_of(table, dtype)))


def write_turns(
    table: Parts, count: Value, period: Value, steps: Callable[[Value], Value] = lambda k: k
) -> None:
    """Make item k the point that is `steps(k) / period` of a turn clockwise from 1."""
    lanes, dtype = lanes_of("float64"), table.real.dtype
    vector = f"float64x{lanes}"
    turn = tir.function(("turn", vector), [vector, "float64"], [vector, vector], _turn)
    with tir.loop(0, count, lanes) as first:
        taken = steps(tir.ramp(first, 1, lanes)).cast("float64")
        table[first] = Complex(*(part.cast(dtype) for part in turn(taken, period.cast("float64"))))


def _turn(steps: Value, period: Value) -> tuple[Value, Value]:
    """Whole quarter turns come off first, so that those are exact."""
    quarters = nearest(steps * 4 / period)
    angle = (steps * 4 - quarters * period) / period * (math.pi / 2)
    real, imag, whole = trigonometry.cos(angle), -trigonometry.sin(angle), quarters.cast("int32")
    is_odd, sign = whole & 1 != 0, tir.select(whole & 2 == 0, 1.0, -1.0)
    return tir.select(is_odd, imag, real) * sign, tir.select(is_odd, -real, imag) * sign


def turns(
    context: Pointer,
    dtype: str,
    kind: Table,
    size: Value,
    count: Value,
    period: Value,
    steps: Callable[[Value], Value] = lambda k: k,
) -> Value:
    """`find`, for a table that `write_turns` fills."""
    return find(context, dtype, kind, size, count, lambda t: write_turns(t, count, period, steps))
