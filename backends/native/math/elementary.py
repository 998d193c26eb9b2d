"""Exponentials, logarithms and their kin on float32 and float64 vectors, within 4 ulp.

NaN, infinities, signed zeros and subnormal numbers come out as they do in C.
"""

import functools
import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from tensorscript.backends.native import tir
from tensorscript.backends.native.math import compensated
from tensorscript.backends.native.math.approximation import (
    copysign,
    fit,
    nearest,
    pieces,
    polynomial,
    sqrt,
)
from tensorscript.backends.native.math.compensated import LN2, LN10
from tensorscript.backends.native.support import libm
from tensorscript.backends.native.tir import Value

_BITS = {"float32": "int32", "float64": "int64"}
_SATURATED = 20  # past it, exp(-x) is lost beside exp(x)
_MOST_DOUBLINGS = 160  # past so many, a float32 is 0 or infinite
_EXP_TERMS = [1 / math.factorial(k + 2) for k in range(12)]  # from the square on
_HUGE = 2.0**55  # past it, 1 is lost in a sum


def _power_of_two(exponent: Value, dtype: str) -> Value:
    info = np.finfo(dtype)
    return (exponent.cast(_BITS[dtype]) + (info.maxexp - 1) << info.nmant).bitcast(dtype)


def _scaled(x: Value, exponent: Value) -> Value:
    """`x * 2**exponent`, rounded once. The exponent is a whole float."""
    has_scaling, size = "avx512f" in tir.current_target().features, x.lanes * tir.item_size(x.dtype)
    if has_scaling and size in (128, 256):
        halves = range(x.lanes // 2), range(x.lanes // 2, x.lanes)
        low, high = (_scaled(tir.shuffle(x, half), tir.shuffle(exponent, half)) for half in halves)
        return tir.shuffle(low, range(x.lanes), high)
    if has_scaling and size == 64:
        name = f"llvm.x86.avx512.mask.scalef.{'ps' if x.dtype == 'float32' else 'pd'}.512"
        every_lane, usual_rounding = tir.constant(-1, f"int{x.lanes}"), tir.constant(4, "int32")
        return tir.intrinsic(name, x.type, x, exponent, x, every_lane, usual_rounding)
    whole = exponent.cast("int32")
    half = whole >> 1
    return x * _power_of_two(half, x.dtype) * _power_of_two(whole - half, x.dtype)


def _exp_tail(r: float) -> float:
    return sum(r**k / math.factorial(k + 2) for k in range(16))


def _exp_parts(x: Value) -> tuple[Value, Value]:
    """`n` and `p` for which `exp(x)` is `2**n * (1 + p)`."""
    n = nearest(x * float(1 / LN2))
    return n, _small_expm1(_reduced(x, n))


def _reduced(x: Value, n: Value) -> Value:
    high, low = pieces(LN2, 15 if x.dtype == "float32" else 40, 2)
    return x - n * high - n * low


def _small_expm1(r: Value) -> Value:
    """For a size up to half the logarithm of 2."""
    terms = fit(_exp_tail, -0.35, 0.35, 4) if r.dtype == "float32" else _EXP_TERMS
    return r * r * polynomial(r, terms) + r


def _exp_limit(dtype: str) -> float:
    """A size past which `exp` is 0 or infinite."""
    return 1.0 - math.log(np.finfo(dtype).smallest_subnormal)


def exp_below_limit(x: Value) -> Value:
    bounded = tir.maximum(x, -_exp_limit(x.dtype))
    if "avx512f" in tir.current_target().features:
        n, p = _exp_parts(bounded)
        return _scaled(p + 1, n)
    # Rounding by a sum leaves in the lowest bits two biased exponents, which add up to n.
    info = np.finfo(x.dtype)
    shifter = 2.0**info.nmant + 2 * (info.maxexp - 1)
    shifted = bounded * float(1 / LN2) + shifter
    both = shifted.bitcast(f"u{_BITS[x.dtype]}")
    halves = both >> 1, both - (both >> 1)
    low, high = ((half << info.nmant).bitcast(x.dtype) for half in halves)
    return (_small_expm1(_reduced(bounded, shifted - shifter)) + 1) * low * high


def exp(x: Value) -> Value:
    return exp_below_limit(tir.minimum(x, _exp_limit(x.dtype)))


def exp2(x: Value) -> Value:
    """It is exact for a whole number."""
    limit = _exp_limit(x.dtype) / float(LN2)
    bounded = tir.maximum(tir.minimum(x, limit), -limit)
    whole = nearest(bounded)
    return _scaled(_small_expm1((bounded - whole) * float(LN2)) + 1, whole)


def _bounded_expm1(x: Value) -> Value:
    n, p = _exp_parts(x)
    return _scaled(p + (1 - _scaled(tir.constant(1, x.dtype, x.lanes), -n)), n)


def expm1(x: Value) -> Value:
    return copysign(_bounded_expm1(tir.maximum(tir.minimum(x, _exp_limit(x.dtype)), -40)), x)


def tanh(x: Value) -> Value:
    n, p = _exp_parts(tir.minimum(abs(x), _SATURATED) * 2)
    scale = _power_of_two(n.cast("int32"), x.dtype)
    grown = p * scale + (scale - 1)
    return copysign(grown / (grown + 2), x)


def _half_exp(size: Value) -> Value:
    """It is finite for a little longer than `exp` is."""
    n, p = _exp_parts(tir.minimum(size, _exp_limit(size.dtype)))
    return _scaled(p + 1, n - 1)


def cosh(x: Value) -> Value:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def sinh(x: Value) -> Value:
    grown = _bounded_expm1(tir.minimum(abs(x), _SATURATED))
    near_zero = (grown + grown / (grown + 1)) * 0.5
    return copysign(tir.select(abs(x) < _SATURATED, near_zero, _half_exp(abs(x))), x)


def sigmoid(x: Value) -> Value:
    small = exp_below_limit(-abs(x))
    return tir.select(x < 0, small, 1) / (small + 1)


def _log_parts(x: Value) -> tuple[Value, Value]:
    """`e` and `f` for which `x` is `2**e * (1 + f)`, between the square roots of 1/2 and 2."""
    info, bits = np.finfo(x.dtype), _BITS[x.dtype]
    is_subnormal = x < float(info.smallest_normal)
    normal = tir.select(is_subnormal, x * 2.0**info.nmant, x)
    least = int(np.array(math.sqrt(0.5), x.dtype).view(bits))
    above = tir.wrapping("sub", normal.bitcast(bits), least)
    e = (above >> info.nmant).cast("int32").cast(x.dtype)
    f = ((above & (1 << info.nmant) - 1) + least).bitcast(x.dtype) - 1
    return tir.select(is_subnormal, e - info.nmant, e), f


def _atanh_over_x(square: float) -> float:
    return sum(square**k / (2 * k + 1) for k in range(12))


def _wide_log2(x: Value) -> Value:
    """Of a positive and finite float32, in float64, and with some bits to spare."""
    e, f = (part.cast("float64") for part in _log_parts(x))
    s = f / (f + 2)
    terms = [term * float(2 / LN2) for term in fit(_atanh_over_x, 0, 0.03, 4)]
    return s * polynomial(s * s, terms) + e


def _log_shortfall(f: Value) -> Value:
    """`f - log(1 + f)`. The logarithm is `2 atanh(s)`, and `2s` is `f - fs`."""
    s = f / (f + 2)
    terms = 4 if f.dtype == "float32" else 10
    return s * (f - s * s * polynomial(s * s, [2 / (2 * k + 3) for k in range(terms)]))


def log(x: Value) -> Value:
    e, f = _log_parts(x)
    high, low = pieces(LN2, 15, 2)
    result = e * high + (f - (_log_shortfall(f) - e * low))
    return tir.select(_is_positive_number(x), result, _unusual_log(x))


def log1p(x: Value) -> Value:
    whole = x + 1
    lost = (x - (whole - 1)) / whole
    result = log(whole) + tir.select((whole > 0) & (whole < math.inf), lost, 0)
    return tir.select(x == 0, x, result)


def _inverse_hyperbolic(size: Value, excess: Value) -> Value:
    """`log1p(excess)`, or where that would overflow the logarithm of twice the size."""
    is_huge = size > _HUGE
    return log1p(tir.select(is_huge, size, excess)) + tir.select(
        is_huge, tir.constant(float(LN2), size.dtype), 0
    )


def asinh(x: Value) -> Value:
    return copysign(_inverse_hyperbolic(abs(x), abs(x) + x * x / (1 + sqrt(x * x + 1))), x)


def acosh(x: Value) -> Value:
    over = tir.select(x < 1, math.nan, x - 1)
    return _inverse_hyperbolic(x, over + sqrt(over * over + 2 * over))


def atanh(x: Value) -> Value:
    size = tir.select(abs(x) > 1, math.nan, abs(x))
    return copysign(0.5 * log1p(2 * size + 2 * size * size / (1 - size)), x)


def _with_fma(name: str, formula: Callable[..., Value]) -> Callable[..., Value]:
    """Without a fused multiply-add, float64 is left to the C library."""

    def function(*operands: Value) -> Value:
        has_formula = operands[0].dtype == "float32" or tir.current_target().has_fma
        return formula(*operands) if has_formula else libm.call(name, *operands)

    return function


def _is_positive_number(x: Value) -> Value:
    return (x > 0) & (x < math.inf)


def _unusual_log(x: Value) -> Value:
    return tir.select(x == 0, -math.inf, tir.select(x < 0, math.nan, x))


def _logarithm(log_of_base: Fraction, x: Value) -> Value:
    if x.dtype == "float32":
        usual = (_wide_log2(x) * float(LN2 / log_of_base)).cast(x.dtype)
    elif log_of_base == LN2:  # a power of two is exact without pairs
        (e, f), (scale, rest) = _log_parts(x), compensated.parts_of(1 / LN2)
        usual = e + (f * scale + (f * rest - _log_shortfall(f) * scale))
    else:
        high, low = compensated.log(*_log_parts(x)).times(*compensated.parts_of(1 / log_of_base))
        usual = high + low
    return tir.select(_is_positive_number(x), usual, _unusual_log(x))


def _single_power(size: Value, exponent: Value) -> Value:
    doublings = exponent.cast("float64") * _wide_log2(size)
    doublings = tir.maximum(tir.minimum(doublings, _MOST_DOUBLINGS), -_MOST_DOUBLINGS)
    whole = nearest(doublings)
    r = ((doublings - whole) * float(LN2)).cast(size.dtype)
    return _scaled(_small_expm1(r) + 1, whole.cast(size.dtype))


def _double_power(size: Value, exponent: Value) -> Value:
    growth = compensated.log(*_log_parts(size), is_for_power=True).times(exponent)
    limit = _exp_limit(size.dtype)
    bounded = tir.maximum(tir.minimum(growth.high, limit), -limit)
    n, (high, low) = nearest(bounded * float(1 / LN2)), pieces(LN2, 40, 2)
    r = compensated.total(
        bounded - n * high, tir.select(bounded == growth.high, growth.low, 0) - n * low
    )
    linear = compensated.total(1.0, r.high)
    rest = r.high * r.high * polynomial(r.high, _EXP_TERMS) + r.low * linear.high
    return _scaled(linear.high + (linear.low + rest), n)


def _power(base: Value, exponent: Value) -> Value:
    size = abs(base)
    usual = (_single_power if base.dtype == "float32" else _double_power)(size, exponent)
    at_end = tir.select((size == 0) == (exponent < 0), tir.constant(math.inf, base.dtype), 0)
    at_end = tir.select((size == size) & (exponent == exponent), at_end, math.nan)
    found = tir.select(_is_positive_number(size), usual, at_end)
    found = tir.select((size == 1) | (exponent == 0), 1, found)
    is_whole = nearest(exponent) == exponent
    is_odd = is_whole & (nearest(exponent * 0.5) * 2 != exponent)
    has_no_root = (base < 0) & ~is_whole & ((base > -math.inf) | (exponent != exponent))
    return tir.select(has_no_root, math.nan, tir.select(is_odd, copysign(found, base), found))


log2 = _with_fma("log2", functools.partial(_logarithm, LN2))
log10 = _with_fma("log10", functools.partial(_logarithm, LN10))
power = _with_fma("pow", _power)
