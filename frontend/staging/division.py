"""`a / b` for ints. Python rounds the quotient once, as floats do only for exact operands."""

from typing import Any

from tensorscript.frontend.staging.numbers import apply, bounds, overflows, select, to_float, to_int
from tensorscript.frontend.staging.registry import from_source
from tensorscript.frontend.staging.stage import check
from tensorscript.ir import ops

EXACT = 2**53  # every int up to here is a float


def true_divide(a: Any, b: Any) -> Any:
    check(b != 0, ZeroDivisionError, "division by zero")
    scale = 1.0
    # A constant's factors of two only move the point, and without them a large one may fit.
    if isinstance(a, int) and abs(a) > EXACT:
        a, scale = a // (a & -a), float(a & -a)
    if isinstance(b, int) and (abs(b) > EXACT or b.bit_count() == 1):
        if b.bit_count() == 1:
            return _divided(a, b)
        b, scale = b // (b & -b), 1 / (b & -b)
    rounds = _may_round(a) | _may_round(b)
    quotient = _divided(a, b) if rounds is False else _quotient(a, b, rounds)
    return quotient if scale == 1.0 else quotient * scale


def _may_round(number: Any) -> Any:
    """It asks as an overflow, which the passes and the back ends know to be rare."""
    if max(map(abs, bounds(number))) <= EXACT:
        return False
    return isinstance(number, int) or overflows("mul", number, 2**63 // EXACT)


def _divided(a: Any, b: Any) -> Any:
    return apply(ops.DivOp, to_float(a), to_float(b))


@from_source
def _quotient(a: int, b: int, rounds: bool) -> Any:
    """Long division gives 55 bits, and one more says whether others follow."""
    if not rounds:
        return _divided(a, b)
    negative, rest, divisor, bits = _start(a, b)
    scale = -1.0 if negative else 1.0
    while a != 0 and 0 <= bits < 2**55:
        rest, bits = _next_bit(rest, divisor, bits)
        scale *= 0.5
    return abs(float(bits | (rest != 0))) * scale


def _start(a: Any, b: Any) -> tuple[Any, ...]:
    """It works on the negated sizes, since that of the least int does not fit."""
    top, divisor = (apply(ops.MinOp, x, apply(ops.NegOp, x)) for x in (a, b))
    rest, bits = apply(ops.ModOp, top, divisor), apply(ops.FloorDivOp, top, divisor)
    return (a < 0) ^ (b < 0), rest, divisor, bits


def _next_bit(rest: Any, divisor: Any, bits: Any) -> tuple[Any, Any]:
    lacking = apply(ops.SubOp, divisor, rest)
    carries = rest <= lacking
    rest = select(carries, apply(ops.SubOp, rest, lacking), apply(ops.AddOp, rest, rest))
    return rest, apply(ops.AddOp, bits, bits) | to_int(carries)
