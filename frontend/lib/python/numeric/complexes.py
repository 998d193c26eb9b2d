"""Complex numbers."""

import cmath
import math
import sys
from collections.abc import Callable
from typing import Any

from tensorscript.frontend.core.objects import attributes, operators
from tensorscript.frontend.core.state.session import invoke
from tensorscript.frontend.core.state.values import Complex, python_type
from tensorscript.frontend.lib.python.numeric import reals
from tensorscript.frontend.lib.python.numeric.math import in_range
from tensorscript.frontend.lib.python.numeric.reals import is_infinite
from tensorscript.frontend.lib.python.primitives import Function, definite, folding
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.exceptions import NeedsStatic
from tensorscript.frontend.staging.numbers import apply, is_number, logical_not, select
from tensorscript.frontend.staging.registry import from_source, implements, method, raw
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import ComplexTensor
from tensorscript.ir import ops

# Python multiplies out a whole power up to this one.
_MOST_MULTIPLIED = 100
# From Python 3.14 on, a real operand has no imaginary part, and an infinity survives a NaN.
FOLLOWS_C99 = sys.version_info >= (3, 14)
_ZERO_POWER = "0.0 to a negative or complex power"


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


def _operator(name: str, mixed: Function | None = None) -> Callable[[Function], Function]:
    """`mixed` is for a real operand, where Python does not make it a complex number first."""

    def register(function: Function) -> Function:
        def operate(a: Any, b: Any) -> Any:
            if not all(is_number(value) or _is_complex(value) for value in (a, b)):
                return NotImplemented
            if FOLLOWS_C99 and mixed is not None and (is_number(a) or is_number(b)):
                return invoke(mixed, *(reals.real(z) if is_number(z) else z for z in (a, b)))
            return invoke(function, as_complex(a), as_complex(b))

        method(complex, f"__{name}__")(raw(lambda a, b: operate(a, b)))
        method(complex, f"__r{name}__")(raw(lambda a, b: operate(b, a)))
        return function

    return register


def hypot(x: Any, y: Any) -> Any:
    """C's `hypot`, which rounds differently from `math.hypot`."""
    return apply(ops.HypotOp, x, y)


def _add_real(a: Any, b: Any) -> Complex:
    return Complex(a.real + b, a.imag) if is_number(b) else _add_real(b, a)


def _subtract_real(a: Any, b: Any) -> Complex:
    return Complex(a.real - b, a.imag) if is_number(b) else Complex(a - b.real, -b.imag)


def _multiply_real(a: Any, b: Any) -> Complex:
    return Complex(a.real * b, a.imag * b) if is_number(b) else _multiply_real(b, a)


@definite
def _equal(a: Any, b: Any) -> Any:
    if is_number(b):
        return (a.real == b) & (a.imag == 0.0)
    return (a.real == b.real) & (a.imag == b.imag) if _is_complex(b) else NotImplemented


_operator("add", _add_real)(lambda a, b: Complex(a.real + b.real, a.imag + b.imag))
_operator("sub", _subtract_real)(lambda a, b: Complex(a.real - b.real, a.imag - b.imag))
method(complex, "__eq__")(_equal)
method(complex, "__neg__")(lambda z: Complex(-z.real, -z.imag))
method(complex, "__pos__", "__complex__")(lambda z: z)
method(complex, "__bool__")(lambda z: (z.real != 0.0) | (z.imag != 0.0))
method(complex, "__abs__")(lambda z: in_range(hypot(z.real, z.imag), z.real, z.imag))
method(complex, "conjugate")(lambda z: Complex(z.real, -z.imag))


def _is_all_nan(z: Any) -> Any:
    return (z.real != z.real) & (z.imag != z.imag)


def _direction(z: Any) -> Complex:
    """Where an infinite number points, with parts of size 0 or 1."""
    parts = z.real, z.imag
    return Complex(*(apply(ops.CopysignOp, select(is_infinite(x), 1.0, 0.0), x) for x in parts))


def _without_nan(z: Any) -> Complex:
    return Complex(*(select(x != x, apply(ops.CopysignOp, 0.0, x), x) for x in (z.real, z.imag)))


def _product(a: Any, b: Any) -> Complex:
    return Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


@_operator("mul", _multiply_real)
@from_source
def multiply(a: complex, b: complex) -> Any:
    result = _product(a, b)
    if FOLLOWS_C99 and _is_all_nan(result):
        terms = a.real * b.real, a.imag * b.imag, a.real * b.imag, a.imag * b.real
        if cmath.isinf(a) or cmath.isinf(b) or any(math.isinf(term) for term in terms):
            first, second = [_direction(z) if cmath.isinf(z) else _without_nan(z) for z in (a, b)]
            return _multiply_real(_product(first, second), math.inf)
    return result


def _smith_quotient(a: Any, b: Any) -> Complex:
    """The divisor's larger part scales the rest."""
    check((b.real != 0.0) | (b.imag != 0.0), ZeroDivisionError, "complex division by zero")
    flat = abs(b.real) >= abs(b.imag)
    large, small = select(flat, b.real, b.imag), select(flat, b.imag, b.real)
    ratio = apply(ops.DivOp, small, large)
    if is_number(a):
        real, imag = select(flat, a, a * ratio), select(flat, -a * ratio, -a)
    else:
        real = select(flat, a.real + a.imag * ratio, a.real * ratio + a.imag)
        imag = select(flat, a.imag - a.real * ratio, a.imag * ratio - a.real)
    return Complex(*(apply(ops.DivOp, part, large + small * ratio) for part in (real, imag)))


@from_source
def divide(a: Any, b: Any) -> Any:
    if isinstance(b, float):
        return complex(a.real / b, a.imag / b)
    result = _smith_quotient(a, b)
    if FOLLOWS_C99 and _is_all_nan(result):
        if isinstance(a, complex) and cmath.isinf(a) and cmath.isfinite(b):
            return _multiply_real(_product(_direction(a), b.conjugate()), math.inf)
        if cmath.isinf(b) and cmath.isfinite(a):
            turn = _direction(b.conjugate())
            scaled = _multiply_real(a, turn) if isinstance(a, float) else _product(a, turn)
            return _multiply_real(scaled, 0.0)
    return result


_operator("truediv", divide)(divide)


def _polar_power(base: Any, exponent: Any) -> Complex:
    size, angle = hypot(base.real, base.imag), apply(ops.Atan2Op, base.imag, base.real)
    length, turn = apply(ops.PowOp, size, exponent.real), angle * exponent.real
    if FOLLOWS_C99:
        damped = length * apply(ops.ExpOp, -angle * exponent.imag)
    else:
        damped = apply(ops.DivOp, length, apply(ops.ExpOp, angle * exponent.imag))
    is_real = exponent.imag == 0.0
    length = select(is_real, length, damped)
    turn = select(is_real, turn, turn + exponent.imag * apply(ops.LogOp, size))
    # Python takes the C library's complaint about the cosine for this.
    check(logical_not(is_infinite(turn)), ZeroDivisionError, _ZERO_POWER)
    return Complex(length * apply(ops.CosOp, turn), length * apply(ops.SinOp, turn))


@_operator("pow")
@from_source
def power(base: complex, exponent: complex) -> Any:
    count = exponent.real
    result: Any
    if exponent.imag == 0.0 and abs(count) <= _MOST_MULTIPLIED and count.is_integer():
        result = _multiplied(base, int(abs(count)))
        result = result if count > 0 else (1 + 0j) / result
    elif base:
        result = _polar_power(base, exponent)
    elif exponent.imag == 0.0 and not count < 0.0:
        result = 0j
    else:
        raise ZeroDivisionError(_ZERO_POWER)
    check(not cmath.isinf(result), OverflowError, "complex exponentiation")
    return result


@from_source
def _multiplied(base: complex, count: int) -> complex:
    result = 1 + 0j
    for bit in range(count.bit_length()):
        if count >> bit & 1:
            result *= base
        base *= base
    return result
