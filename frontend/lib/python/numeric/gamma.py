"""`math.gamma` and `lgamma`. Python has its own, by Lanczos's formula, and these round alike."""

import math
from typing import Any

from tensorscript.frontend.lib.python.numeric.math import (
    FACTORIALS,
    in_range,
    outside_domain,
    stands_for,
)
from tensorscript.frontend.lib.python.numeric.reals import is_finite, real
from tensorscript.frontend.lib.python.primitives import at
from tensorscript.frontend.staging.registry import from_source

# Lanczos's g for 13 terms, and his sum as a ratio of polynomials with the constant terms first.
_G = 6.02468004077673
_NUMERATOR = (
    *(23531376880.41076, 42919803642.6491, 35711959237.35567, 17921034426.03721),
    *(6039542586.352028, 1439720407.3117216, 248874557.86205417, 31426415.585400194),
    *(2876370.6289353725, 186056.26539522348, 8071.672002365816, 210.82427775157936),
    2.5066282746310002,
)
_DENOMINATOR = (
    *(0.0, 39916800.0, 120543840.0, 150917976.0, 105258076.0, 45995730.0, 13339535.0),
    *(2637558.0, 357423.0, 32670.0, 1925.0, 66.0, 1.0),
)
_TERMS = tuple(zip(_NUMERATOR, _DENOMINATOR, strict=True))
_WHOLE_VALUES = tuple(map(float, FACTORIALS))
_TINY = 1e-20


@from_source
def _lanczos_sum(x: float) -> float:
    top = bottom = 0.0
    if x < 5.0:
        for above, below in _TERMS[::-1]:
            top, bottom = top * x + above, bottom * x + below
    else:
        for above, below in _TERMS:
            top, bottom = top / x + above, bottom / x + below
    return top / bottom


@from_source
def _sin_pi(size: float) -> float:
    """The sine of pi times a positive number, from the nearest quarter turn."""
    turn = size % 2.0
    quarter = (turn >= 0.25) + (turn >= 0.75) + (turn >= 1.25) + (turn >= 1.75)
    angle = math.pi * (turn - 0.5 * quarter)
    value = math.cos(angle) if quarter % 2 else math.sin(angle)
    return -value if quarter in (2, 3) else value


@stands_for(math.gamma)
@from_source
def gamma(number: Any, /) -> Any:
    x = real(number)
    size, is_whole = abs(x), x % 1.0 == 0.0
    outside_domain((is_whole and x <= 0.0) or x == -math.inf)
    if not is_finite(x):
        return x
    if is_whole and x <= len(_WHOLE_VALUES):
        return at(_WHOLE_VALUES, int(x) - 1)
    if size < _TINY:
        return in_range(1.0 / x, x)
    if size > 200.0:
        return in_range(-0.0 / _sin_pi(size) if x < 0.0 else math.inf, x)
    shift = _G - 0.5
    base = size + shift
    # The power would magnify what that sum has lost.
    lost = (base - size - shift if size > shift else base - shift - size) * _G / base
    # A large power is taken in two halves, so that only the result can overflow.
    first = base ** (size - 0.5 if size < 140.0 else size / 2.0 - 0.25)
    second = 1.0 if size < 140.0 else first
    series, growth = _lanczos_sum(size), math.exp(base)
    if x < 0.0:
        scale = -math.pi / _sin_pi(size) / size * growth / series
        return in_range((scale - lost * scale) / first / second, x)
    scale = series / growth
    return in_range((scale + lost * scale) * first * second, x)


@stands_for(math.lgamma)
@from_source
def log_gamma(number: Any, /) -> Any:
    x = real(number)
    size = abs(x)
    outside_domain(x % 1.0 == 0.0 and x <= 0.0)
    if not is_finite(x):
        return size
    if x in (1.0, 2.0):
        return 0.0
    if size < _TINY:
        return -math.log(size)
    result = math.log(_lanczos_sum(size)) - _G + (size - 0.5) * (math.log(size + _G - 0.5) - 1.0)
    if x < 0.0:
        result = math.log(math.pi) - math.log(abs(_sin_pi(size))) - math.log(size) - result
    return in_range(result, x)
