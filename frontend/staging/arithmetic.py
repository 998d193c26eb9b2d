"""Python's operators on numbers of which at least one is staged."""

import math
import operator
import sys
from collections.abc import Callable
from typing import Any

from tensorscript.frontend.staging.division import EXACT, true_divide
from tensorscript.frontend.staging.numbers import (
    ARITHMETIC,
    TOO_BIG,
    Bool,
    Int,
    add_ints,
    apply,
    assume,
    bounds,
    difference_bounds,
    exact_quotient,
    is_bool,
    is_float,
    logical_not,
    max_int,
    min_int,
    multiply_ints,
    number_of,
    select,
    subtract_ints,
    to_float,
    to_int,
)
from tensorscript.frontend.staging.registry import from_source
from tensorscript.frontend.staging.stage import check, stage
from tensorscript.ir import ops
from tensorscript.ir.dtypes import INT_MIN
from tensorscript.ir.errors import OverflowLimitError, ValueLimitError

_LARGEST = int(sys.float_info.max)
Binary = Callable[[Any, Any], Any]


def _by_type(on_ints: Binary, on_floats: Binary | None) -> Binary:
    def operate(a: Any, b: Any) -> Any:
        if not (is_float(a) or is_float(b)):
            return on_ints(to_int(a), to_int(b))
        return on_floats(to_float(a), to_float(b)) if on_floats else NotImplemented

    return operate


def _plain(cls: type[ops.ValueOp]) -> Binary:
    return lambda a, b: apply(cls, a, b)


def _dividing(cls: type[ops.ValueOp], message: str) -> Binary:
    def divide(a: Any, b: Any) -> Any:
        check(b != 0, ZeroDivisionError, message)
        return apply(cls, to_float(a), to_float(b))

    return divide


def _floor_divide(a: Any, b: Any) -> Any:
    check(b != 0, ZeroDivisionError, "integer division or modulo by zero")
    if (whole := exact_quotient(a, b)) is not None:
        return whole
    check((a != INT_MIN) | (b != -1), OverflowLimitError, TOO_BIG)
    (low, high), (least, most) = bounds(a), bounds(b)
    if least < 0:
        reach = max(abs(low), abs(high))
        return apply(ops.FloorDivOp, a, b, low=-reach, high=reach)
    corners = [x // max(y, 1) for x in (low, high) for y in (least, most)]
    return apply(ops.FloorDivOp, a, b, low=min(corners), high=max(corners))


def _modulo(a: Any, b: Any) -> Any:
    check(b != 0, ZeroDivisionError, "integer modulo by zero")
    if exact_quotient(a, b) is not None:
        return 0
    if (a >= 0) is True and difference_bounds(a, b)[1] < 0:
        return a
    least, most = bounds(b)
    return apply(ops.ModOp, a, b, low=min(least + 1, 0), high=max(most - 1, 0))


def check_exponent(exponent: Any) -> None:
    check(
        exponent >= 0, ValueLimitError, "an int to a negative power is a float. Use a float base."
    )


def power_fits(base: Any, exponent: Any) -> Any:
    """Whether the int `base ** exponent` fits in 64 bits.

    The float power shows that, except within rounding of 2**63, where the sign decides.
    """
    rough = apply(ops.PowOp, to_float(base), to_float(exponent))
    return (abs(rough) <= 2.0**63) & ((rough < 0.0) == (apply(ops.PowOp, base, exponent) < 0))


def _is_negated(exponent: Any) -> bool:
    """Whether it is written to be negative, as `-n` is. Any other is taken to give an int."""
    if not isinstance(exponent, Int) or exponent.low >= 0:
        return False
    return exponent.offset <= 0 and all(factor < 0 for _, factor in exponent.terms)


@from_source
def power_of_either_type(base: int, exponent: int) -> Any:
    return float(base) ** exponent if exponent < 0 else _whole_power(base, exponent)


def _int_power(base: Any, exponent: Any) -> Any:
    if bounds(exponent)[1] < 0:
        return _float_power(to_float(base), to_float(exponent))
    return (power_of_either_type if _is_negated(exponent) else _whole_power)(base, exponent)


def _whole_power(base: Any, exponent: Any) -> Any:
    if isinstance(exponent, int) and exponent <= 4:
        return math.prod([base] * exponent)
    check_exponent(exponent)
    check(power_fits(base, exponent), OverflowLimitError, TOO_BIG)
    return apply(ops.PowOp, base, exponent)


def _float_power(base: Any, exponent: Any) -> Any:
    finite = (abs(base) < math.inf) & (abs(exponent) < math.inf)
    check(
        (base != 0.0) | logical_not(exponent < 0.0) | (exponent == -math.inf),
        ZeroDivisionError,
        "0.0 cannot be raised to a negative power",
    )
    whole = exponent % 1.0 == 0.0
    real = logical_not(base < 0.0) | whole | logical_not(finite)
    message = "a negative number to a fractional power is complex. Use a complex base."
    check(real, ValueLimitError, message)
    result = apply(ops.PowOp, base, exponent)
    if (abs(exponent) <= 1.0) is not True or (exponent < 0.0) is not False:
        check((abs(result) < math.inf) | logical_not(finite), OverflowError, "result too large")
    return result


def shift_fits(a: Any, count: Any) -> Any:
    back = apply(ops.ShiftRightOp, apply(ops.ShiftLeftOp, a, count), count)
    return (a == 0) | ((count < 64) & (back == a))


def _shift_left(a: Any, count: Any) -> Any:
    check(count >= 0, ValueError, "negative shift count")
    if isinstance(count, int) and count < 63:
        return a * (1 << count)
    check(shift_fits(a, count), OverflowLimitError, TOO_BIG)
    shifted = apply(ops.ShiftLeftOp, a, count)
    return assume(shifted, 0) if (a >= 0) is True else shifted


def _shift_right(a: Any, count: Any) -> Any:
    check(count >= 0, ValueError, "negative shift count")
    low, high = bounds(a)
    return apply(ops.ShiftRightOp, a, count, low=min(low, 0), high=max(high, 0))


def _bitwise(cls: type[ops.ValueOp]) -> Binary:
    def on_ints(a: Any, b: Any) -> Any:
        tops = [bounds(x)[1] for x in (a, b) if bounds(x)[0] >= 0]
        if cls is ops.AndOp and tops:
            return apply(cls, a, b, low=0, high=min(tops))
        if len(tops) == 2:
            return apply(cls, a, b, low=0, high=2 ** max(tops).bit_length() - 1)
        return apply(cls, a, b)

    def operate(a: Any, b: Any) -> Any:
        if not (is_bool(a) and is_bool(b)):
            return _by_type(on_ints, None)(a, b)
        if isinstance(a, Bool) and isinstance(b, Bool):
            return apply(cls, a, b)
        fixed, staged = (a, b) if isinstance(a, bool) else (b, a)
        if cls is ops.XorOp:
            return logical_not(staged) if fixed else staged
        return staged if fixed == (cls is ops.AndOp) else fixed

    return operate


_DECIDED: dict[type[ops.ValueOp], Callable[[int, int], tuple[bool, bool]]] = {
    # From the bounds of a - b: whether it is certainly true, and certainly false.
    ops.LtOp: lambda low, high: (high < 0, low >= 0),
    ops.LeOp: lambda low, high: (high <= 0, low > 0),
    ops.EqOp: lambda low, high: (low == high == 0, low > 0 or high < 0),
    ops.NeOp: lambda low, high: (low > 0 or high < 0, low == high == 0),
}


def _compare_ints(cls: type[ops.ValueOp], a: Any, b: Any) -> Any:
    true, false = _DECIDED[cls](*difference_bounds(a, b))
    return true if true or false else apply(cls, a, b)


def _may_round(whole: Any, real: Any) -> bool:
    if is_float(whole) or is_bool(whole) or (isinstance(real, float) and not abs(real) >= EXACT):
        return False
    return max(map(abs, bounds(whole))) > EXACT


def _comparing(cls: type[ops.ValueOp], on_constants: Binary) -> Binary:
    """Python compares an int with a float exactly."""

    def compare(a: Any, b: Any) -> Any:
        if not (is_float(a) or is_float(b)):
            return _compare_ints(cls, to_int(a), to_int(b))
        whole, real = (b, a) if is_float(a) else (a, b)
        if not _may_round(whole, real):
            return apply(cls, to_float(a), to_float(b))

        def ordered(whole: Any, real: Any) -> tuple[Any, Any]:
            return (real, whole) if is_float(a) else (whole, real)

        if isinstance(real, float):
            # One this large is whole or infinite.
            return _compare_ints(cls, *ordered(whole, int(max(min(real, 2.0**64), -(2.0**64)))))
        if isinstance(whole, int):
            near: Any = float(max(min(whole, _LARGEST), -_LARGEST))
            tied = on_constants(*ordered(whole, near))
            return select(real == near, tied, apply(cls, *ordered(near, real)))
        # Where they round to one float, ints decide. No int is as large as 2.0**63.
        near, truncated = to_float(whole), stage().pure(ops.CastOp, real.value, dtype="int64")
        exact = apply(cls, *ordered(whole, number_of(truncated)))
        tied = select(real < 2.0**63, exact, on_constants(*ordered(0, 1)))
        return select(real == near, tied, apply(cls, *ordered(near, real)))

    return compare


def _negate(number: Any) -> Any:
    return apply(ops.NegOp, number) if is_float(number) else subtract_ints(0, to_int(number))


def _absolute(number: Any) -> Any:
    if is_float(number):
        return apply(ops.AbsOp, number)
    whole = to_int(number)
    return assume(max_int(whole, -whole), 0) if isinstance(whole, Int) and whole.low < 0 else whole


ARITHMETIC.update(
    {
        "add": _by_type(add_ints, _plain(ops.AddOp)),
        "sub": _by_type(subtract_ints, _plain(ops.SubOp)),
        "mul": _by_type(multiply_ints, _plain(ops.MulOp)),
        "truediv": _by_type(true_divide, _dividing(ops.DivOp, "float division by zero")),
        "floordiv": _by_type(
            _floor_divide, _dividing(ops.FloorDivOp, "float floor division by zero")
        ),
        "mod": _by_type(_modulo, _dividing(ops.ModOp, "float modulo")),
        "pow": _by_type(_int_power, _float_power),
        "lshift": _by_type(_shift_left, None),
        "rshift": _by_type(_shift_right, None),
        "and": _bitwise(ops.AndOp),
        "or": _bitwise(ops.OrOp),
        "xor": _bitwise(ops.XorOp),
        "lt": _comparing(ops.LtOp, operator.lt),
        "le": _comparing(ops.LeOp, operator.le),
        "eq": _comparing(ops.EqOp, operator.eq),
        "ne": _comparing(ops.NeOp, operator.ne),
        "neg": _negate,
        "abs": _absolute,
    }
)


def wrap_index(index: Any, length: Any, template: str, *details: Any) -> Any:
    """Python's index into `length` items as a position, or IndexError."""
    check((length > 0) is not False, IndexError, template, *details)
    check((index >= -length) & (index < length), IndexError, template, *details)
    if (index >= 0) is True:
        return assume(index, 0, bounds(length)[1] - 1)
    near = assume(index, -bounds(length)[1], bounds(length)[1])
    return assume(select(index < 0, near + length, near), 0, bounds(length)[1] - 1)


def range_length(start: Any, stop: Any, step: Any) -> Any:
    """`len(range(start, stop, step))`, for a step that is not 0."""
    if isinstance(step, int):
        span = stop - start if step > 0 else start - stop
        return max_int(span if abs(step) == 1 else (span - 1) // abs(step) + 1, 0)
    span = select(step > 0, stop - start, start - stop)
    return max_int((span - 1) // assume(abs(step), 1) + 1, 0)


def slice_span(span: slice, length: Any) -> tuple[Any, Any, Any]:
    """The start, number of items and step of a slice of ints or None, clamped to `length`."""
    step = 1 if span.step is None else span.step
    check(step != 0, ValueError, "slice step cannot be zero")
    forward = step > 0
    least, most = select(forward, 0, -1), select(forward, length, length - 1)

    def clamped(bound: Any, default: Any) -> Any:
        if bound is None:
            return default
        if (bound < 0) is False:
            return min_int(bound, most)
        from_end = max_int(min_int(bound, 0) + length, least)
        return (
            from_end if (bound < 0) is True else select(bound < 0, from_end, min_int(bound, most))
        )

    start = assume(clamped(span.start, select(forward, least, most)), -1, bounds(length)[1])
    stop = assume(clamped(span.stop, select(forward, most, least)), -1, bounds(length)[1])
    return start, assume(range_length(start, stop, step), 0, bounds(length)[1]), step
