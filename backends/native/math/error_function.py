"""`erf` and `erfc` on float32 and float64 vectors."""

import decimal
import functools
import math
from decimal import Decimal

from tensorscript.backends.native import tir
from tensorscript.backends.native.math import elementary
from tensorscript.backends.native.math.approximation import (
    TABLE_ITEMS,
    copysign,
    fit,
    look_up,
    polynomial,
)
from tensorscript.backends.native.math.compensated import Pair
from tensorscript.backends.native.support import libm
from tensorscript.backends.native.tir import Value

_ERF_SPLIT, _ERF_END = 1.0, 4.0  # past the end, float32 cannot tell erf from 1
_ERF_PIECES = 3.875  # to each unit
_ROUNDER = 2.0**23  # added to a float32, it leaves the nearest whole number in the lowest bits
_PI = Decimal("3.14159265358979323846264338327950288419716939937510582097494")
_DIGITS = decimal.Context(prec=60)
_ERFC_SPLIT = 0.7
_ERFC_END = 27.5  # past it, erfc is 0
_ERFC_MIDDLE = 4
_ERFC_DEGREES = {"float32": 11, "float64": 23}


def _erf_over_x(square: float) -> float:
    return math.erf(math.sqrt(square)) / math.sqrt(square)


def _erfc_root(from_end: float) -> float:
    return math.sqrt(math.sqrt(math.erfc(_ERF_END + from_end)))


@functools.cache
def _erf_tables() -> list[list[float]]:
    """For each power, its coefficient in each piece. The first piece is odd, and the last is 1."""

    def piece(middle: int) -> list[float]:
        return fit(lambda t: math.erf((middle + t) / _ERF_PIECES), -0.5, 0.5, 5)

    odd = fit(lambda square: _erf_over_x(square / _ERF_PIECES**2) / _ERF_PIECES, 0, 0.25, 2)
    first = [term for coefficient in odd for term in (0.0, coefficient)]
    rows = [first, *map(piece, range(1, TABLE_ITEMS - 1)), [1.0, *[0.0] * 5]]
    return [list(column) for column in zip(*rows, strict=True)]


def _erf_by_pieces(x: Value) -> Value:
    size = tir.minimum(abs(x), (TABLE_ITEMS - 1) / _ERF_PIECES)
    rounded = size * _ERF_PIECES + _ROUNDER
    t = tir.intrinsic("llvm.fma", x.type, *tir.unify(size, _ERF_PIECES, _ROUNDER - rounded))
    *lower, total = (look_up(table, rounded.bitcast("int32")) for table in _erf_tables())
    for coefficient in reversed(lower):
        total = total * t + coefficient
    return copysign(total, x)


def erf(x: Value) -> Value:
    if x.dtype == "float64":
        return _double_erf(x) if tir.current_target().has_fma else libm.call("erf", x)
    if "avx512f" in tir.current_target().features:
        return _erf_by_pieces(x)
    near_zero = x * polynomial(x * x, fit(_erf_over_x, 0, _ERF_SPLIT**2, 6))
    # The fourth root of erfc is much nearer to a polynomial than erfc is.
    from_end = tir.minimum(abs(x), _ERF_END) - _ERF_END
    root = polynomial(from_end, fit(_erfc_root, _ERF_SPLIT - _ERF_END, 0, 10))
    square = root * root
    return tir.select(abs(x) < _ERF_SPLIT, near_zero, copysign(1 - square * square, x))


def _small_erf(x: Value, count: int) -> Value:
    """The first terms of the series."""
    scale = 2 / math.sqrt(math.pi)
    terms = [(-1) ** k * scale / math.factorial(k) / (2 * k + 1) for k in range(1, count)]
    return x * polynomial(x * x, [scale - 1, *terms]) + x


def _double_erf(x: Value) -> Value:
    far = copysign(1 - _tail(abs(x), "float64"), x)
    return tir.select(abs(x) < _ERF_SPLIT, _small_erf(x, 18), far)


def erfc(x: Value) -> Value:
    if not tir.current_target().has_fma:
        return libm.call("erfc", x)
    tail = _tail(abs(x).cast("float64"), x.dtype)
    found = tir.select(x < 0, 2 - tail, tail).cast(x.dtype)
    if x.dtype == "float32":
        return found
    return tir.select(abs(x) < _ERFC_SPLIT, 1 - _small_erf(x, 15), found)


def _tail(size: Value, precision: str) -> Value:
    """`erfc` of a float64 that is not negative, as precise as this dtype needs."""
    size = tir.minimum(size, _ERFC_END)
    ratio = (size - _ERFC_MIDDLE) / (size + _ERFC_MIDDLE)
    scaled = polynomial(ratio, _scaled_erfc_terms(_ERFC_DEGREES[precision]))
    if precision == "float32":
        return scaled / (2 * size + 1) * elementary.exp_below_limit(-(size * size))
    square = Pair(size, tir.constant(0, size.dtype)).times(size)
    factor = (scaled - scaled * square.low) * 0.5 / (size + 0.5)
    return factor * elementary.exp_below_limit(-square.high)


def _scaled_erfc(x: Decimal) -> Decimal:
    """`exp(x**2) * erfc(x)`, by its series or by its continued fraction."""
    if x > 3:
        rest = functools.reduce(lambda rest, k: x + k / (2 * rest), range(150, 0, -1), x)
        return 1 / (rest * _PI.sqrt())
    series = functools.reduce(lambda rest, k: 1 + rest * 2 * x * x / k, range(201, 1, -2), x * 0)
    return (x * x).exp() - 2 * x * series / _PI.sqrt()


@functools.cache
def _scaled_erfc_terms(degree: int) -> list[float]:
    """`(1 + 2x) * exp(x**2) * erfc(x)` as a polynomial in `(x - middle) / (x + middle)`.

    It interpolates at Chebyshev points, with more digits than a float has.
    """
    width = _ERFC_END / (_ERFC_END + _ERFC_MIDDLE)
    angles = (math.pi * (k + 0.5) / (degree + 1) for k in range(degree + 1))
    with decimal.localcontext(_DIGITS):
        points = [Decimal((math.cos(angle) + 1) * width - 1) for angle in angles]
        sizes = (_ERFC_MIDDLE * (1 + point) / (1 - point) for point in points)
        slopes = [(1 + 2 * x) * _scaled_erfc(x) for x in sizes]
        for order in range(1, degree + 1):
            for k in range(degree, order - 1, -1):
                slopes[k] = (slopes[k] - slopes[k - 1]) / (points[k] - points[k - order])
        terms: list[Decimal] = []
        for point, slope in zip(reversed(points), reversed(slopes), strict=True):
            terms = [
                a - point * b for a, b in zip([slope, *terms], [*terms, Decimal()], strict=True)
            ]
        return list(map(float, terms))
