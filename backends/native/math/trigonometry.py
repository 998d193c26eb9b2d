"""Trigonometric functions of float32 and float64 vectors, and their inverses, within 4 ulp."""

import math
from fractions import Fraction

from tensorscript.backends.native import tir
from tensorscript.backends.native.math.approximation import (
    copysign,
    fit,
    nearest,
    pieces,
    polynomial,
    sqrt,
    unless,
)
from tensorscript.backends.native.support import libm
from tensorscript.backends.native.tir import Value

_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097")
_MAX_ANGLE = 1e5  # past it, our pieces of pi are too few
_TAN_EIGHTH = math.tan(math.pi / 8)


def _reduced(x: Value) -> tuple[Value, Value, Value]:
    """The nearest number of quarter turns, and the sine and cosine of what is left."""
    is_single = x.dtype == "float32"
    if is_single and tir.current_target().has_fma:
        turns, rest = nearest(x * float(2 / _PI)), x
        for piece in pieces(_PI / 2, 24, 3):
            rest = tir.intrinsic("llvm.fma", x.type, *tir.unify(turns, -piece, rest))
    else:
        rest = x.cast("float64")
        turns = nearest(rest * float(2 / _PI))
        for piece in pieces(_PI / 2, 33, 2 if is_single else 4):
            rest = rest - turns * piece
    r = rest.cast(x.dtype)
    square, terms = r * r, range(1, 6 if is_single else 9)
    odd = polynomial(square, [(-1) ** k / math.factorial(2 * k + 1) for k in terms])
    even = polynomial(square, [(-1) ** k / math.factorial(2 * k) for k in terms])
    return turns.cast("int32"), tir.select(x == 0, x, r * square * odd + r), square * even + 1


def _unless_large(name: str, x: Value, usual: Value) -> Value:
    return unless(abs(x) > _MAX_ANGLE, usual, lambda: libm.call(name, x))


def _turned_sine(turns: Value, sine: Value, cosine: Value) -> Value:
    size = tir.select(turns & 1 == 0, sine, cosine)
    return tir.select(turns & 2 == 0, size, -size)


def sin(x: Value) -> Value:
    return _unless_large("sin", x, _turned_sine(*_reduced(x)))


def cos(x: Value) -> Value:
    turns, sine, cosine = _reduced(x)
    return _unless_large("cos", x, _turned_sine(turns + 1, sine, cosine))


def tan(x: Value) -> Value:
    turns, sine, cosine = _reduced(x)
    is_even = turns & 1 == 0
    ratio = tir.select(is_even, sine, cosine) / tir.select(is_even, cosine, -sine)
    return _unless_large("tan", x, ratio)


def _atan_terms(count: int) -> list[float]:
    return [(-1) ** (k + 1) / (2 * k + 3) for k in range(count)]


def _atan_tail(square: float) -> float:
    return sum(term * square**k for k, term in enumerate(_atan_terms(20)))


def _first_octant(low: Value, high: Value) -> Value:
    """The angle of a point with `0 <= low <= high`."""
    is_upper = (low > high * _TAN_EIGHTH) | (low == math.inf)
    # Only the ratio counts, so keep the sum finite and the divisor above zero.
    shrink = tir.select(high > 1, tir.constant(0.5, high.dtype), 1)
    turned = tir.select(low == high, 0, (low - high) * shrink)
    divisor = tir.select(is_upper, low * shrink + high * shrink, tir.select(high == 0, 1, high))
    r = tir.select(is_upper, turned, low) / divisor
    is_single = low.dtype == "float32"
    tail = fit(_atan_tail, 0, _TAN_EIGHTH**2, 4) if is_single else _atan_terms(20)
    rest = r * r * r * polynomial(r * r, tail)
    eighth, remainder = pieces(_PI / 4, 20, 2)
    return tir.select(is_upper, (r + eighth) + (rest + remainder), r + rest)


def atan2(y: Value, x: Value) -> Value:
    is_steep = abs(y) > abs(x)
    angle = _first_octant(
        tir.select(is_steep, abs(x), abs(y)), tir.select(is_steep, abs(y), abs(x))
    )
    angle = tir.select(is_steep, math.pi / 2 - angle, angle)
    return copysign(tir.select(copysign(1.0, x) < 0, math.pi - angle, angle), y)


def atan(x: Value) -> Value:
    return atan2(x, tir.constant(1, x.dtype, x.lanes))


def _other_side(x: Value) -> Value:
    return sqrt(tir.select(abs(x) < 0.5, 1 - x * x, (1 - x) * (1 + x)))


def asin(x: Value) -> Value:
    return atan2(x, _other_side(x))


def acos(x: Value) -> Value:
    return atan2(_other_side(x), x)
