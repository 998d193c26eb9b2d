"""Logarithms and powers in float64, from pairs of floats whose sum has about 64 good bits.

So a result that a float can hold, such as `10.0 ** 3` or its `log10`, is exact. They need a fused
multiply-add, which gives the rounding error of a product.
"""

from fractions import Fraction
from typing import NamedTuple

from tensorscript.backends.native import tir
from tensorscript.backends.native.math.approximation import pieces, polynomial
from tensorscript.backends.native.tir import Operand, Value

LN2 = Fraction("0.69314718055994530941723212145817656807550013436025525412")
LN10 = Fraction("2.30258509299404568401799145468436420760110148862877297603")
_TERMS = [2 / (2 * k + 3) for k in range(12)]  # of 2 atanh(s), from the cube on


class Pair(NamedTuple):
    """A number as a sum of two floats, of which the second is far smaller."""

    high: Value
    low: Value

    def times(self, high: Operand, low: Operand | None = None) -> "Pair":
        product = tir.unfused(self.high * high)
        error = _fused(self.high, high, -product) + self.low * high
        return Pair(product, error if low is None else error + self.high * low)


def parts_of(number: Fraction) -> tuple[float, float]:
    return float(number), float(number - Fraction(float(number)))


def _fused(first: Value, second: Operand, addend: Value) -> Value:
    return tir.intrinsic("llvm.fma", first.type, *tir.unify(first, second, addend))


def total(larger: Operand, smaller: Value) -> Pair:
    """The exact sum, if `larger` is 0 or has no lesser exponent."""
    high = larger + smaller
    return Pair(high, (larger - high) + smaller)


def log(e: Value, f: Value, *, is_for_power: bool = False) -> Pair:
    """The logarithm of `2**e * (1 + f)`, where `log(1 + f)` is `2 atanh(s)` for a small `s`.

    A power magnifies its error up to 700 times, and so needs the series in pairs too.
    """
    divisor = total(2.0, f)
    inverse = 1 / divisor.high
    rough = tir.unfused(f * inverse)
    s = Pair(rough, (_fused(-rough, divisor.high, f) - rough * divisor.low) * inverse)
    if is_for_power:
        square, (third, rest) = s.times(*s), parts_of(Fraction(2, 3))
        series = total(third, tir.unfused(square.high * polynomial(square.high, _TERMS[1:])))
        cubic = square.times(*s).times(series.high, series.low + (square.low * 0.4 + rest))
    else:
        plain = rough * rough
        cubic = Pair(tir.unfused(rough * plain * polynomial(plain, _TERMS[:-2])), plain * s.low * 2)
    high, low = pieces(LN2, 40, 2)
    linear = total(e * high, s.high * 2)
    whole = total(linear.high, cubic.high)
    return total(whole.high, whole.low + linear.low + cubic.low + s.low * 2 + e * low)
