"""Range reduction and polynomial approximation, for the elementary functions.

Each reduces its argument to a small interval, where a polynomial takes over. Coefficients
come from Taylor series or from interpolation at Chebyshev points, so none is written out.
"""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from tensorscript.backends.native import tir
from tensorscript.backends.native.tir import Value

_LEAST_PAIRED = 8


def pieces(number: Fraction, bits: int, count: int) -> list[float]:
    """Floats that add up to a number. All but the last are short, so products are exact."""
    found = []
    for _ in range(count - 1):
        unit = Fraction(2) ** (math.frexp(number)[1] - bits)
        piece = round(number / unit) * unit
        found.append(float(piece))
        number -= piece
    return [*found, float(number)]


@functools.cache
def fit(function: Callable[[float], float], low: float, high: float, degree: int) -> list[float]:
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, [low, high])
    return [float(c) for c in series.convert(kind=np.polynomial.Polynomial).coef]


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluate a polynomial by Horner's rule. The coefficient of the lowest power comes first.

    Each step waits for the one before, so a long float64 one takes its higher terms in pairs.
    """
    if len(coefficients) >= _LEAST_PAIRED and x.dtype == "float64":
        pairs = [polynomial(x, coefficients[n : n + 2]) for n in range(1, len(coefficients), 2)]
        square = x * x
        higher = functools.reduce(lambda total, pair: total * square + pair, reversed(pairs))
        return higher * x + coefficients[0]
    total = tir.constant(coefficients[-1], x.dtype, x.lanes)
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


TABLE_ITEMS = 16


def look_up(table: Sequence[float], places: Value) -> Value:
    """The table's items at a vector of places.

    It takes one AVX-512 shuffle for each 16 float32 lanes. Only a place's lowest four bits count.
    """
    lanes = places.lanes
    if lanes > TABLE_ITEMS:
        half = 1 << (lanes - 1).bit_length() - 1
        low = look_up(table, tir.shuffle(places, range(half)))
        high = look_up(
            table, tir.shuffle(places, [min(n, lanes - 1) for n in range(half, 2 * half)])
        )
        return tir.shuffle(low, range(lanes), high)
    whole = tir.shuffle(places, [min(n, lanes - 1) for n in range(TABLE_ITEMS)])
    items = tir.pack([tir.constant(item, "float32") for item in table])
    found = tir.intrinsic("llvm.x86.avx512.permvar.sf.512", items.type, items, whole)
    return tir.shuffle(found, range(lanes))


def copysign(size: tir.Operand, sign: Value) -> Value:
    return tir.intrinsic("llvm.copysign", sign.type, *tir.unify(size, sign))


def nearest(x: Value) -> Value:
    return tir.intrinsic("llvm.roundeven", x.type, x)


def sqrt(x: Value) -> Value:
    return tir.intrinsic("llvm.sqrt", x.type, x)


def unless(is_unusual: Value, usual: Value, slow: Callable[[], Value]) -> Value:
    """Replace the unusual lanes. `slow` runs only if there is one."""
    result = tir.Variable(usual)
    with tir.if_(tir.any_lane(is_unusual), likely=False):
        result.set(tir.select(is_unusual, slow(), usual))
    return result.get()
