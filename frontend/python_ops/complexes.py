"""Complex numbers, and `cmath`."""

import cmath
import math
from collections.abc import Callable
from typing import Any

from tensorscript.frontend.core import attributes, operators
from tensorscript.frontend.core.session import invoke
from tensorscript.frontend.core.values import Complex, python_type
from tensorscript.frontend.python_ops import reals
from tensorscript.frontend.python_ops.maths import in_range, stands_for
from tensorscript.frontend.python_ops.primitives import Function, definite, folding
from tensorscript.frontend.python_ops.reals import is_finite, is_infinite
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.numbers import apply, is_number, select
from tensorscript.frontend.staging.registry import compiled, implements, method, raw
from tensorscript.frontend.staging.signals import NeedsStatic
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import ComplexTensor
from tensorscript.ir import ops

# Python multiplies out a whole power up to this one.
_MOST_MULTIPLIED = 100


def _is_complex(value: Any) -> bool:
    return python_type(value) is complex


@definite
def as_complex(value: Any) -> Any:
    if _is_complex(value):
        return Complex(value.real, value.imag)
    if isinstance(value, ComplexTensor):
        return prims.item(value)
    if not is_number(value) and "__complex__" in vars(python_type(value)):
        method = attributes.special_method(value, "__complex__")
        if not operators.is_unmodelled(method) and python_type(value).__module__ != "torch":
            return as_complex(invoke(method))
    return Complex(reals.real(value), 0.0)


@implements(complex)
@folding(complex)
@definite
def make_complex(real: Any = 0.0, imag: Any = None) -> Any:
    if python_type(real) is str:
        raise NeedsStatic("the text of a complex number")
    a = as_complex(real)
    if imag is None:
        return a
    b = as_complex(imag)
    return Complex(a.real - b.imag, b.real + a.imag if _is_complex(real) else b.real)


def _operator(name: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        def operate(a: Any, b: Any) -> Any:
            if not all(is_number(value) or _is_complex(value) for value in (a, b)):
                return NotImplemented
            return invoke(function, as_complex(a), as_complex(b))

        method(complex, f"__{name}__")(raw(lambda a, b: operate(a, b)))
        method(complex, f"__r{name}__")(raw(lambda a, b: operate(b, a)))
        return function

    return register


_operator("add")(lambda a, b: Complex(a.real + b.real, a.imag + b.imag))
_operator("sub")(lambda a, b: Complex(a.real - b.real, a.imag - b.imag))
_operator("eq")(lambda a, b: (a.real == b.real) & (a.imag == b.imag))
method(complex, "__neg__")(lambda z: Complex(-z.real, -z.imag))
method(complex, "__pos__", "__complex__")(lambda z: z)
method(complex, "__bool__")(lambda z: (z.real != 0.0) | (z.imag != 0.0))
method(complex, "__abs__")(lambda z: in_range(reals.norm([z.real, z.imag]), z.real, z.imag))
method(complex, "conjugate")(lambda z: Complex(z.real, -z.imag))


@_operator("mul")
def multiply(a: Complex, b: Complex) -> Complex:
    return Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


@_operator("truediv")
def divide(a: Complex, b: Complex) -> Complex:
    """Smith's method, as in Python: the divisor's larger part scales the rest."""
    check((b.real != 0.0) | (b.imag != 0.0), ZeroDivisionError, "complex division by zero")
    flat = abs(b.real) >= abs(b.imag)
    large, small = select(flat, b.real, b.imag), select(flat, b.imag, b.real)
    ratio = apply(ops.DivOp, small, large)
    real = select(flat, a.real + a.imag * ratio, a.real * ratio + a.imag)
    imag = select(flat, a.imag - a.real * ratio, a.imag * ratio - a.real)
    return Complex(*(apply(ops.DivOp, part, large + small * ratio) for part in (real, imag)))


@_operator("pow")
@compiled
def power(base: complex, exponent: complex) -> complex:
    count = exponent.real
    if exponent.imag == 0.0 and abs(count) <= _MOST_MULTIPLIED and count.is_integer():
        result = _multiplied(base, int(abs(count)))
        result = result if count > 0 else 1.0 / result
    elif base:
        size, angle = math.hypot(base.real, base.imag), math.atan2(base.imag, base.real)
        length, turn = size**count, angle * count
        if exponent.imag != 0.0:
            length /= math.exp(angle * exponent.imag)
            turn += exponent.imag * math.log(size)
        result = complex(length * math.cos(turn), length * math.sin(turn))
    elif exponent.imag == 0.0 and count > 0.0:
        result = 0j
    else:
        raise ZeroDivisionError("0.0 to a negative or complex power")
    check(not cmath.isinf(result), OverflowError, "complex exponentiation")
    return result


@compiled
def _multiplied(base: complex, count: int) -> complex:
    result = 1 + 0j
    for bit in range(count.bit_length()):
        if count >> bit & 1:
            result *= base
        base *= base
    return result


def _on_complex(original: Function) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        stands_for(original)(compiled(lambda z, /: function(as_complex(z))))
        return function

    return register


def _on_finite(original: Function) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        _on_complex(original)(compiled(lambda z: function(_finite(z))))
        return function

    return register


def _finite(z: Any) -> Any:
    message = "in compiled code, the functions of cmath take only finite numbers"
    check(is_finite(z.real) & is_finite(z.imag), ValueError, message)
    return z


_on_complex(cmath.isnan)(lambda z: (z.real != z.real) | (z.imag != z.imag))
_on_complex(cmath.isinf)(lambda z: is_infinite(z.real) | is_infinite(z.imag))
_on_complex(cmath.isfinite)(lambda z: is_finite(z.real) & is_finite(z.imag))
_on_complex(cmath.phase)(lambda z: apply(ops.Atan2Op, z.imag, z.real))
_on_complex(cmath.polar)(compiled(lambda z: (abs(z), cmath.phase(z))))


@stands_for(cmath.rect)
@compiled
def from_polar(r: float, phi: float, /) -> complex:
    _finite(complex(r, phi))
    return complex(r * math.cos(phi), r * math.sin(phi))


@stands_for(cmath.isclose)
@compiled
def is_close(a: complex, b: complex, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    check(rel_tol >= 0.0 and abs_tol >= 0.0, ValueError, "tolerances must be non-negative")
    if a == b or cmath.isinf(a) or cmath.isinf(b):
        return a == b
    return abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol)


@compiled
def _times_i(z: complex) -> complex:
    return complex(-z.imag, z.real)


@_on_finite(cmath.exp)
@compiled
def exp(z: complex) -> complex:
    return cmath.rect(math.exp(z.real), z.imag)


@stands_for(cmath.log)
@compiled
def log(z: complex, base: complex | None = None, /) -> complex:
    z = _finite(as_complex(z))
    large, small = max(abs(z.real), abs(z.imag)), min(abs(z.real), abs(z.imag))
    # Near the unit circle the logarithm of the rounded length would lose most digits.
    near_one = 0.7 < abs(z) < 1.7
    real = (
        math.log1p((large - 1) * (large + 1) + small * small) / 2 if near_one else math.log(abs(z))
    )
    natural = complex(real, cmath.phase(z))
    return natural if base is None else natural / cmath.log(base)


@_on_finite(cmath.log10)
@compiled
def log10(z: complex) -> complex:
    natural = cmath.log(z)
    return complex(natural.real / math.log(10), natural.imag / math.log(10))


@_on_finite(cmath.sqrt)
@compiled
def sqrt(z: complex) -> complex:
    if not z:
        return complex(0.0, z.imag)
    large = math.sqrt(abs(z.real) / 2 + abs(z) / 2)
    small = abs(z.imag) / (2 * large)
    real, imag = (large, small) if z.real >= 0.0 else (small, large)
    return complex(real, math.copysign(imag, z.imag))


@_on_finite(cmath.sinh)
@compiled
def sinh(z: complex) -> complex:
    return complex(math.sinh(z.real) * math.cos(z.imag), math.cosh(z.real) * math.sin(z.imag))


@_on_finite(cmath.cosh)
@compiled
def cosh(z: complex) -> complex:
    return complex(math.cosh(z.real) * math.cos(z.imag), math.sinh(z.real) * math.sin(z.imag))


@_on_finite(cmath.tanh)
@compiled
def tanh(z: complex) -> complex:
    x, y = math.tanh(z.real), math.tan(z.imag)
    decay = math.exp(-abs(z.real))
    sech, scale = 2 * decay / (1 + decay * decay), 1 + (x * y) ** 2
    return complex(x * (1 + y * y) / scale, y / scale * sech * sech)


@_on_finite(cmath.asinh)
@compiled
def asinh(z: complex) -> complex:
    a, b = cmath.sqrt(complex(1 + z.imag, -z.real)), cmath.sqrt(complex(1 - z.imag, z.real))
    return complex(math.asinh((a.conjugate() * b).imag), math.atan2(z.imag, (a * b).real))


@_on_finite(cmath.acos)
@compiled
def acos(z: complex) -> complex:
    a, b = cmath.sqrt(complex(1 - z.real, -z.imag)), cmath.sqrt(complex(1 + z.real, z.imag))
    return complex(2 * math.atan2(a.real, b.real), math.asinh((b.conjugate() * a).imag))


@_on_finite(cmath.acosh)
@compiled
def acosh(z: complex) -> complex:
    angle = cmath.acos(z)
    return complex(abs(angle.imag), math.copysign(angle.real, z.imag))


@_on_finite(cmath.atanh)
@compiled
def atanh(z: complex) -> complex:
    x, y = abs(z.real), z.imag
    check(x != 1.0 or y != 0.0, ValueError, "math domain error")
    real = math.log1p(4 * x / ((1 - x) ** 2 + y * y)) / 4
    return complex(math.copysign(real, z.real), math.atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2)


def _register_circular(original: Function, hyperbolic: Function) -> None:
    _on_complex(original)(compiled(lambda z: -_times_i(hyperbolic(_times_i(z)))))


_register_circular(cmath.sin, cmath.sinh)
_register_circular(cmath.tan, cmath.tanh)
_register_circular(cmath.asin, cmath.asinh)
_register_circular(cmath.atan, cmath.atanh)
_on_complex(cmath.cos)(compiled(lambda z: cmath.cosh(_times_i(z))))
