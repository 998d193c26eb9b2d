"""The value of each ufunc, on operands that have the dtypes of the loop that NumPy picks."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorscript.frontend.lib.algorithms import floats
from tensorscript.frontend.lib.algorithms.basics import (
    all_true,
    conjugate,
    direction,
    full_like,
    is_nan,
    maximum,
    minimum,
    sqrt,
)
from tensorscript.frontend.lib.algorithms.divisors import gcd, lcm
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.dtypes import INEXACT, real_dtype
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import (
    ComplexTensor,
    Tensor,
    elementwise,
    is_complex,
)
from tensorscript.ir import ops
from tensorscript.ir.dtypes import SIGNED

Formula = Callable[..., Any]


def _plain(cls: type[ops.ElementwiseOp], on_bool: type[ops.ElementwiseOp] | None = None) -> Formula:
    def formula(*operands: Any) -> Tensor:
        dtype = next(x.dtype for x in operands if isinstance(x, Tensor))
        return elementwise(on_bool if on_bool and dtype == "bool" else cls, *operands)

    return formula


def _or_unchanged(cls: type[ops.ElementwiseOp]) -> Formula:
    return lambda x: elementwise(cls, x) if real_dtype(x.dtype) in cls.ACCEPTS else prims.clone(x)


def truth(x: Tensor) -> Tensor:
    return prims.cast(x, "bool")


exp, log, log1p = _plain(ops.ExpOp), _plain(ops.LogOp), _plain(ops.Log1pOp)
copysign, power = _plain(ops.CopysignOp), _plain(ops.PowOp)
floor, rint = _or_unchanged(ops.FloorOp), _or_unchanged(ops.RoundOp)


def is_inf(x: Tensor) -> Tensor:
    if isinstance(x, ComplexTensor):
        return is_inf(x.real) | is_inf(x.imag)
    return abs(x) == math.inf if x.dtype in INEXACT else is_nan(x)


def is_finite(x: Tensor) -> Tensor:
    if isinstance(x, ComplexTensor):
        return is_finite(x.real) & is_finite(x.imag)
    return abs(x) < math.inf if x.dtype in INEXACT else ~is_nan(x)


def _power(base: Tensor, exponent: Tensor) -> Any:
    if exponent.dtype in SIGNED:
        negative = "Integers to negative integer powers are not allowed."
        check(all_true(exponent >= 0), ValueError, negative)
    return power(base, exponent)


def constant_power(base: Tensor, exponent: float) -> Tensor | None:
    """`base ** exponent` for the common exponents that need no `pow`, or else None."""
    if exponent in (1, 2, 3, 4):
        low = base * base if exponent > 1 else prims.clone(base)
        return low if exponent < 3 else low * (base if exponent == 3 else low)
    if base.dtype in INEXACT and exponent in (0.5, -1):
        return sqrt(base) if exponent > 0 else 1 / base
    return None


def _sign(x: Tensor) -> Tensor:
    if is_complex(x):
        return direction(x)
    signs = prims.cast(x > 0, x.dtype) - prims.cast(x < 0, x.dtype)
    return prims.where(is_nan(x), x, signs) if x.dtype in INEXACT else signs


def _ignoring_nan(extreme: Formula) -> Formula:
    def formula(a: Tensor, b: Tensor) -> Any:
        if a.dtype not in INEXACT:
            return extreme(a, b)
        return prims.where(is_nan(a), b, prims.where(is_nan(b), a, extreme(a, b)))

    return formula


def _widened(formula: Formula) -> Formula:
    """Compute in float64, where the steps of a narrower dtype neither overflow nor round."""

    def wide(first: Tensor, *rest: Tensor) -> Tensor:
        return prims.cast(formula(*(prims.cast(x, "float64") for x in (first, *rest))), first.dtype)

    return wide


def _hypot(a: Tensor, b: Tensor) -> Tensor:
    large, small = maximum(abs(a), abs(b)), minimum(abs(a), abs(b))
    # A power of two scales exactly, and keeps the squares in range.
    scale = prims.where(
        large > 2.0**500, 2.0**-600, prims.cast(large < 2.0**-500, a.dtype) * 2.0**600 + 1
    )
    large, small = large * scale, small * scale
    return prims.where(is_inf(a) | is_inf(b), math.inf, sqrt(large * large + small * small) / scale)


def _log_add_exp(a: Tensor, b: Tensor, unit: float = 1.0) -> Any:
    # Equal infinities have no difference.
    gap = prims.where(a == b, 0, abs(a - b))
    return maximum(a, b) + log1p(exp(gap * -unit)) / unit


def _cube_root(x: Tensor) -> Tensor:
    rough = copysign(exp(log(abs(x)) * (1 / 3)), x)
    refined = rough - (rough - x / (rough * rough)) * (1 / 3)
    return prims.where(is_finite(refined), refined, rough)


def _ldexp(x: Tensor, exponent: Tensor) -> Tensor:
    # In thirds, each of which is a finite double for any exponent that matters.
    whole = prims.cast(minimum(maximum(exponent, -2200), 2200), "float64")
    third = elementwise(ops.TruncOp, whole / 3)
    step = power(2.0, third)
    return prims.cast(
        prims.cast(x, "float64") * step * step * power(2.0, whole - third * 2), x.dtype
    )


def _signed_spacing(x: Tensor) -> Tensor:
    """NumPy measures away from 0, but upwards in float16."""
    if x.dtype == "float16":
        return prims.where(is_inf(x), math.nan, floats.next_after(x, full_like(x, math.inf)) - x)
    return floats.spacing(x)


def _modf(x: Tensor) -> tuple[Tensor, Tensor]:
    whole = elementwise(ops.TruncOp, x)
    return copysign(prims.where(is_inf(x), 0, x - whole), x), whole


def _reciprocal(x: Tensor) -> Tensor:
    return 1 / x if x.dtype in INEXACT else prims.cast(1 / prims.cast(x, "float64"), x.dtype)


def _bit_count(x: Tensor) -> Tensor:
    """Each step adds neighbouring groups of bits."""
    width = np.dtype(x.dtype).itemsize * 8
    counts = prims.cast(abs(x), f"uint{width}")
    for step in range(width.bit_length() - 1):
        group, mask = 1 << step, (2**width - 1) // (2 ** (1 << step) + 1)
        counts = (counts & mask) + (elementwise(ops.ShiftRightOp, counts, group) & mask)
    return prims.cast(counts, "uint8")


_SAME_MEANING: dict[np.ufunc, type[ops.ElementwiseOp]] = {
    np.subtract: ops.SubOp,
    np.divide: ops.DivOp,
    np.floor_divide: ops.FloorDivOp,
    np.remainder: ops.ModOp,
    np.fmod: ops.RemOp,
    np.float_power: ops.PowOp,
    np.negative: ops.NegOp,
    np.fabs: ops.AbsOp,
    np.maximum: ops.MaxOp,
    np.minimum: ops.MinOp,
    np.copysign: ops.CopysignOp,
    np.invert: ops.NotOp,
    np.bitwise_and: ops.AndOp,
    np.bitwise_or: ops.OrOp,
    np.bitwise_xor: ops.XorOp,
    np.left_shift: ops.ShiftLeftOp,
    np.right_shift: ops.ShiftRightOp,
    np.equal: ops.EqOp,
    np.not_equal: ops.NeOp,
    np.less: ops.LtOp,
    np.less_equal: ops.LeOp,
    np.exp: ops.ExpOp,
    np.expm1: ops.Expm1Op,
    np.log: ops.LogOp,
    np.log2: ops.Log2Op,
    np.log10: ops.Log10Op,
    np.log1p: ops.Log1pOp,
    np.sqrt: ops.SqrtOp,
    np.sin: ops.SinOp,
    np.cos: ops.CosOp,
    np.tan: ops.TanOp,
    np.arcsin: ops.AsinOp,
    np.arccos: ops.AcosOp,
    np.arctan: ops.AtanOp,
    np.arctan2: ops.Atan2Op,
    np.sinh: ops.SinhOp,
    np.cosh: ops.CoshOp,
    np.tanh: ops.TanhOp,
    np.arcsinh: ops.AsinhOp,
    np.arccosh: ops.AcoshOp,
    np.arctanh: ops.AtanhOp,
}

FORMULAS: dict[np.ufunc, Formula] = {
    **{ufunc: _plain(cls) for ufunc, cls in _SAME_MEANING.items()},
    np.add: _plain(ops.AddOp, on_bool=ops.OrOp),
    np.multiply: _plain(ops.MulOp, on_bool=ops.AndOp),
    np.divmod: lambda a, b: (a // b, a % b),
    np.power: _power,
    np.square: lambda x: x * x,
    np.reciprocal: _reciprocal,
    np.positive: prims.clone,
    np.conjugate: lambda x: prims.clone(conjugate(x)),
    np.absolute: _or_unchanged(ops.AbsOp),
    np.floor: floor,
    np.ceil: _or_unchanged(ops.CeilOp),
    np.trunc: _or_unchanged(ops.TruncOp),
    np.rint: rint,
    np.modf: _modf,
    np.sign: _sign,
    np.signbit: lambda x: copysign(1, x) < 0,
    np.heaviside: lambda x, at_zero: prims.where(x == 0, at_zero, maximum(_sign(x), 0)),
    np.greater: lambda a, b: a > b,
    np.greater_equal: lambda a, b: a >= b,
    np.fmax: _ignoring_nan(maximum),
    np.fmin: _ignoring_nan(minimum),
    np.logical_and: lambda a, b: truth(a) & truth(b),
    np.logical_or: lambda a, b: truth(a) | truth(b),
    np.logical_xor: lambda a, b: truth(a) ^ truth(b),
    np.logical_not: lambda x: ~truth(x),
    np.isnan: is_nan,
    np.isinf: is_inf,
    np.isfinite: is_finite,
    np.exp2: lambda x: power(2, x),
    np.cbrt: _widened(_cube_root),
    np.hypot: _widened(_hypot),
    np.logaddexp: _log_add_exp,
    np.logaddexp2: lambda a, b: _log_add_exp(a, b, math.log(2)),
    np.deg2rad: lambda x: x * (math.pi / 180),
    np.radians: lambda x: x * (math.pi / 180),
    np.rad2deg: lambda x: x * (180 / math.pi),
    np.degrees: lambda x: x * (180 / math.pi),
    np.gcd: gcd,
    np.lcm: lcm,
    np.ldexp: _ldexp,
    np.frexp: floats.split_exponent,
    np.spacing: _signed_spacing,
    np.nextafter: floats.next_after,
    np.bitwise_count: _bit_count,
}
