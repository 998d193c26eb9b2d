"""Each elementwise operation on complex tensors, from their parts. Branch cuts are those of C99."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from tensorscript.frontend.lib.algorithms.basics import divided, maximum, minimum, squared_size
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.composites import named
from tensorscript.frontend.staging.tensors import ComplexTensor, Tensor, elementwise
from tensorscript.ir import ops

Z = ComplexTensor
exp, expm1, log, log1p, sqrt = (
    partial(elementwise, cls)
    for cls in (ops.ExpOp, ops.Expm1Op, ops.LogOp, ops.Log1pOp, ops.SqrtOp)
)
sin, cos, tan, atan2, copysign = (
    partial(elementwise, cls)
    for cls in (ops.SinOp, ops.CosOp, ops.TanOp, ops.Atan2Op, ops.CopysignOp)
)
sinh, cosh, tanh, asinh = (
    partial(elementwise, cls) for cls in (ops.SinhOp, ops.CoshOp, ops.TanhOp, ops.AsinhOp)
)


def product(x: Z, y: Z, multiply: Callable[[Tensor, Tensor], Tensor] = lambda a, b: a * b) -> Z:
    a, b, c, d = x.real, x.imag, y.real, y.imag
    return Z(multiply(a, c) - multiply(b, d), multiply(a, d) + multiply(b, c))


def _quotient(x: Z, y: Z) -> Z:
    """Smith's method: the divisor's larger part scales the rest."""
    flat = abs(y.real) >= abs(y.imag)
    large, small = prims.where(flat, y.real, y.imag), prims.where(flat, y.imag, y.real)
    is_zero = large == 0
    ratio = small / large
    size = prims.where(is_zero, 0, large + small * ratio)
    real = prims.where(flat, x.real + x.imag * ratio, x.real * ratio + x.imag)
    imag = prims.where(flat, x.imag - x.real * ratio, x.imag * ratio - x.real)
    return Z(prims.where(is_zero, x.real, real) / size, prims.where(is_zero, x.imag, imag) / size)


def is_infinite(z: Z) -> Any:
    return (abs(z.real) == math.inf) | (abs(z.imag) == math.inf)


def _magnitude(z: Z) -> Tensor:
    return named("magnitude", z.parts(), [], lambda: _length(z))


def _length(z: Z) -> Tensor:
    if z.dtype == "complex64":
        size = prims.cast(sqrt(squared_size(prims.cast(z, "complex128"))), "float32")
    else:
        large, small = maximum(abs(z.real), abs(z.imag)), minimum(abs(z.real), abs(z.imag))
        ratio = prims.where(large == 0, 0, small / large)
        size = large * sqrt(1 + ratio * ratio)
    return prims.where(is_infinite(z), math.inf, size)


def _exp(z: Z) -> Z:
    size = exp(z.real)
    return Z(size * cos(z.imag), prims.where(z.imag == 0, z.imag, size * sin(z.imag)))


def _expm1(z: Z) -> Z:
    half = sin(z.imag / 2)
    return Z(expm1(z.real) * cos(z.imag) - half * half * 2, _exp(z).imag)


def _log(z: Z) -> Z:
    return Z(log(abs(z)), atan2(z.imag, z.real))


def _log1p(z: Z) -> Z:
    plain, near = _log(Z(z.real + 1, z.imag)), log1p(z.real * (z.real + 2) + z.imag * z.imag) / 2
    return Z(prims.where(squared_size(z) < 0.25, near, plain.real), plain.imag)


def _sqrt(z: Z) -> Z:
    large = sqrt(abs(z.real) / 2 + abs(z) / 2)
    small = prims.where(large == 0, 0, abs(z.imag) / (large * 2))
    small = prims.where(abs(z.imag) == math.inf, math.inf, small)
    is_left = z.real < 0
    return Z(
        prims.where(is_left, small, large), copysign(prims.where(is_left, large, small), z.imag)
    )


def _power(base: Z, exponent: Z) -> Tensor:
    wide = prims.cast(exponent, "complex128") * log(prims.cast(base, "complex128"))
    found = prims.where((base == 0) & (exponent.real > 0), 0, prims.cast(exp(wide), base.dtype))
    return prims.where(exponent == 0, 1, found)


def _cosh(z: Z) -> Z:
    return Z(cosh(z.real) * cos(z.imag), sinh(z.real) * sin(z.imag))


def _sinh(z: Z) -> Z:
    return Z(sinh(z.real) * cos(z.imag), cosh(z.real) * sin(z.imag))


def _tanh(z: Z) -> Z:
    x, y, sech = tanh(z.real), tan(z.imag), 1 / cosh(z.real)
    scale = 1 + (x * y) * (x * y)
    return Z(x * (1 + y * y) / scale, y / scale * sech * sech)


def _asinh(z: Z) -> Z:
    a, b = _sqrt(Z(1 + z.imag, -z.real)), _sqrt(Z(1 - z.imag, z.real))
    return Z(asinh(a.real * b.imag - b.real * a.imag), atan2(z.imag, product(a, b).real))


def _acos(z: Z) -> Z:
    a, b = _sqrt(Z(1 - z.real, -z.imag)), _sqrt(Z(1 + z.real, z.imag))
    return Z(atan2(a.real, b.real) * 2, asinh(b.real * a.imag - b.imag * a.real))


def _acosh(z: Z) -> Z:
    angle = _acos(z)
    return Z(abs(angle.imag), copysign(angle.real, z.imag))


def _atanh(z: Z) -> Z:
    x, y = abs(z.real), z.imag
    real = log1p(x * 4 / ((1 - x) * (1 - x) + y * y)) / 4
    return Z(copysign(real, z.real), atan2(y * 2, (1 - x) * (1 + x) - y * y) / 2)


def _circular(hyperbolic: Callable[[Z], Z]) -> Callable[[Z], Z]:
    def turned(z: Z) -> Z:
        found = hyperbolic(Z(-z.imag, z.real))
        return Z(found.imag, -found.real)

    return turned


def _ordered(cls: type[ops.ElementwiseOp]) -> Callable[[Z, Z], Any]:
    """NumPy orders by the real part, and then by the imaginary one."""
    return lambda x, y: (
        ((x.real < y.real) & (x.imag == x.imag) & (y.imag == y.imag))
        | ((x.real == y.real) & elementwise(cls, x.imag, y.imag))
    )


FORMULAS: dict[type[ops.Op], Callable[..., Tensor]] = {
    ops.MulOp: product,
    ops.DivOp: _quotient,
    ops.PowOp: _power,
    ops.AbsOp: _magnitude,
    ops.EqOp: lambda x, y: (x.real == y.real) & (x.imag == y.imag),
    ops.NeOp: lambda x, y: (x.real != y.real) | (x.imag != y.imag),
    ops.ExpOp: _exp,
    ops.Expm1Op: _expm1,
    ops.LogOp: _log,
    ops.Log2Op: lambda z: divided(_log(z), math.log(2)),
    ops.Log10Op: lambda z: divided(_log(z), math.log(10)),
    ops.Log1pOp: _log1p,
    ops.SqrtOp: _sqrt,
    ops.SigmoidOp: lambda z: 1 / (1 + _exp(-z)),
    ops.SinhOp: _sinh,
    ops.CoshOp: _cosh,
    ops.TanhOp: _tanh,
    ops.AsinhOp: _asinh,
    ops.AcoshOp: _acosh,
    ops.AtanhOp: _atanh,
    ops.SinOp: _circular(_sinh),
    ops.CosOp: lambda z: _cosh(Z(-z.imag, z.real)),
    ops.TanOp: _circular(_tanh),
    ops.AsinOp: _circular(_asinh),
    ops.AcosOp: _acos,
    ops.AtanOp: _circular(_atanh),
}
# PyTorch gives complex numbers no order.
ORDERED: dict[type[ops.Op], Callable[..., Tensor]] = {
    ops.LtOp: _ordered(ops.LtOp),
    ops.LeOp: _ordered(ops.LeOp),
    ops.MaxOp: lambda x, y: prims.where((x >= y) | (x != x), x, y),
    ops.MinOp: lambda x, y: prims.where((x <= y) | (x != x), x, y),
}
