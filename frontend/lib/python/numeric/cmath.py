"""The `cmath` module, by the formulas that Python takes from Kahan, so that they round alike."""

import cmath
import math
import sys
from collections.abc import Callable
from typing import Any

from tensorscript.frontend.lib.python.numeric.complexes import as_complex, hypot
from tensorscript.frontend.lib.python.numeric.math import in_range, outside_domain, stands_for
from tensorscript.frontend.lib.python.numeric.reals import is_finite, is_infinite, real
from tensorscript.frontend.lib.python.primitives import Function
from tensorscript.frontend.staging.numbers import apply
from tensorscript.frontend.staging.registry import from_source
from tensorscript.frontend.staging.stage import check
from tensorscript.ir import ops
from tensorscript.ir.errors import ValueLimitError

# Beyond these the plain formulas would overflow or lose digits on the way.
_LARGE, _SMALL = sys.float_info.max / 4, sys.float_info.min
_LOG_LARGE, _LOG_2 = math.log(_LARGE), math.log(2)
_DIGITS = sys.float_info.mant_dig


def _on_complex(original: Function) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        stands_for(original)(from_source(lambda z, /: function(as_complex(z))))
        return function

    return register


def _on_parts(original: Function) -> Callable[[Function], Function]:
    """Stand in with a function of the real and the imaginary part of a finite number."""

    def register(function: Function) -> Function:
        _on_complex(original)(from_source(lambda z: function(*_finite(z.real, z.imag))))
        return function

    return register


def _finite(x: Any, y: Any) -> tuple[Any, Any]:
    message = "compiled code has the functions of cmath for finite numbers: test `cmath.isfinite`"
    check(is_finite(x) & is_finite(y), ValueLimitError, message)
    return x, y


_on_complex(cmath.isnan)(lambda z: (z.real != z.real) | (z.imag != z.imag))
_on_complex(cmath.isinf)(lambda z: is_infinite(z.real) | is_infinite(z.imag))
_on_complex(cmath.isfinite)(lambda z: is_finite(z.real) & is_finite(z.imag))
_on_complex(cmath.phase)(lambda z: apply(ops.Atan2Op, z.imag, z.real))
_on_complex(cmath.polar)(from_source(lambda z: (abs(z), cmath.phase(z))))


@stands_for(cmath.rect)
@from_source
def from_polar(r: float, phi: float, /) -> complex:
    r, phi = _finite(real(r), real(phi))
    return complex(r * math.cos(phi), r * math.sin(phi))


@stands_for(cmath.isclose)
@from_source
def is_close(a: complex, b: complex, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    check(not (rel_tol < 0.0 or abs_tol < 0.0), ValueError, "tolerances must be non-negative")
    if a == b or cmath.isinf(a) or cmath.isinf(b):
        return a == b
    gap, first, second = [hypot(z.real, z.imag) for z in map(as_complex, (a - b, a, b))]
    return bool(gap <= rel_tol * first or gap <= rel_tol * second or gap <= abs_tol)


def _register_exponential(original: Function, along: Function, across: Function) -> None:
    @_on_parts(original)
    @from_source
    def exponential(x: float, y: float) -> complex:
        is_large = (x if original is cmath.exp else abs(x)) > _LOG_LARGE
        x, rest = (x - math.copysign(1.0, x), math.e) if is_large else (x, 1.0)
        parts = along(x) * math.cos(y) * rest, across(x) * math.sin(y) * rest
        return complex(in_range(parts[0]), in_range(parts[1]))


_register_exponential(cmath.exp, math.exp, math.exp)
_register_exponential(cmath.sinh, math.sinh, math.cosh)
_register_exponential(cmath.cosh, math.cosh, math.sinh)


@from_source
def _log(x: float, y: float) -> complex:
    large, small = max(abs(x), abs(y)), min(abs(x), abs(y))
    if large > _LARGE:
        length = math.log(hypot(x / 2, y / 2)) + _LOG_2
    elif large < _SMALL:
        length = math.log(hypot(x * 2.0**_DIGITS, y * 2.0**_DIGITS)) - _DIGITS * _LOG_2
    elif 0.71 <= hypot(x, y) <= 1.73:
        # Near the unit circle the logarithm of the rounded length would lose most digits.
        length = math.log1p((large - 1) * (large + 1) + small * small) / 2
    else:
        length = math.log(hypot(x, y))
    return complex(length, math.atan2(y, x))


@stands_for(cmath.log)
@from_source
def log(z: complex, base: complex | None = None, /) -> complex:
    natural = _log(*_finite(as_complex(z).real, as_complex(z).imag))
    if base is None:
        return natural
    unit = cmath.log(base)
    outside_domain(not unit)
    return natural / unit


@_on_parts(cmath.log10)
@from_source
def log10(x: float, y: float) -> complex:
    natural = _log(x, y)
    return complex(natural.real / math.log(10), natural.imag / math.log(10))


@_on_parts(cmath.sqrt)
@from_source
def _sqrt(x: float, y: float) -> complex:
    if x == 0.0 and y == 0.0:
        return complex(0.0, y)
    is_small = abs(x) < _SMALL and abs(y) < _SMALL
    scale, back = (2.0**53, 2.0**-27) if is_small else (0.125, 2.0)
    large = math.sqrt(abs(x) * scale + hypot(x * scale, y * scale)) * back
    small = abs(y) / (2 * large)
    along, across = (large, small) if x >= 0.0 else (small, large)
    return complex(along, math.copysign(across, y))


@_on_parts(cmath.tanh)
@from_source
def tanh(x: float, y: float) -> complex:
    if abs(x) > _LOG_LARGE:
        return complex(math.copysign(1.0, x), 0.0 * math.sin(y) * math.cos(y))
    along, across, sech = math.tanh(x), math.tan(y), 1 / math.cosh(x)
    scale = 1 + (along * across) * (along * across)
    return complex(along * (1 + across * across) / scale, across / scale * sech * sech)


@from_source
def _log_of_twice(x: float, y: float) -> float:
    """The size of an inverse function far from the origin."""
    return math.log(hypot(x / 2, y / 2)) + 2 * _LOG_2


@_on_parts(cmath.asinh)
@from_source
def asinh(x: float, y: float) -> complex:
    if max(abs(x), abs(y)) > _LARGE:
        return complex(math.copysign(_log_of_twice(x, y), x), math.atan2(y, abs(x)))
    a, b = _sqrt(1 + y, -x), _sqrt(1 - y, x)
    along = math.asinh(a.real * b.imag - b.real * a.imag)
    return complex(along, math.atan2(y, a.real * b.real - a.imag * b.imag))


@_on_parts(cmath.acos)
@from_source
def acos(x: float, y: float) -> complex:
    if max(abs(x), abs(y)) > _LARGE:
        return complex(math.atan2(abs(y), x), math.copysign(_log_of_twice(x, y), -y))
    a, b = _sqrt(1 - x, -y), _sqrt(1 + x, y)
    return complex(2 * math.atan2(a.real, b.real), math.asinh(b.real * a.imag - b.imag * a.real))


@_on_parts(cmath.acosh)
@from_source
def acosh(x: float, y: float) -> complex:
    if max(abs(x), abs(y)) > _LARGE:
        return complex(_log_of_twice(x, y), math.atan2(y, x))
    a, b = _sqrt(x - 1, y), _sqrt(x + 1, y)
    return complex(math.asinh(a.real * b.real + a.imag * b.imag), 2 * math.atan2(a.imag, b.real))


@_on_parts(cmath.atanh)
@from_source
def atanh(x: float, y: float) -> complex:
    sign = -1.0 if x < 0.0 else 1.0
    x, y, height = sign * x, sign * y, abs(y)
    if max(x, height) > math.sqrt(_LARGE):
        half = hypot(x / 2, y / 2)
        along, across = x / 4 / half / half, math.copysign(math.pi / 2, y)
    elif x == 1.0 and height < math.sqrt(_SMALL):
        along = -math.log(math.sqrt(height) / math.sqrt(hypot(height, 2.0)))
        across = math.copysign(math.atan2(2.0, -height) / 2, y)
    else:
        along = math.log1p(4 * x / ((1 - x) * (1 - x) + y * y)) / 4
        across = math.atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2
    return complex(sign * along, sign * across)


@from_source
def _times_i(z: complex) -> complex:
    return complex(-z.imag, z.real)


def _register_circular(original: Function, hyperbolic: Function) -> None:
    _on_complex(original)(from_source(lambda z: -_times_i(hyperbolic(_times_i(z)))))


_register_circular(cmath.sin, cmath.sinh)
_register_circular(cmath.tan, cmath.tanh)
_register_circular(cmath.asin, cmath.asinh)
_register_circular(cmath.atan, cmath.atanh)
_on_complex(cmath.cos)(from_source(lambda z: cmath.cosh(_times_i(z))))
