"""Functions of one element."""

import math
from collections.abc import Callable
from typing import Any

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.lib.algorithms.basics import direction
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.lib.torch.binding.axes import clip, full, require
from tensorscript.frontend.lib.torch.binding.definitions import (
    define_exact,
    define_only,
    define_pointwise,
)
from tensorscript.frontend.lib.torch.binding.dtypes import floating, require_dtype, require_float
from tensorscript.frontend.lib.torch.binding.parameters import Integer, Real
from tensorscript.frontend.staging import kinks, prims
from tensorscript.frontend.staging.dtypes import FLOATS, NUMERIC, REALS, float_limits
from tensorscript.frontend.staging.memory_notes import Order
from tensorscript.frontend.staging.tensors import ComplexTensor, Tensor, elementwise, is_complex
from tensorscript.ir import ops
from tensorscript.ir.dtypes import BITS

FAMILY = StandInFamily(order=Order.ELEMENTWISE)

Unary = Callable[[Tensor], Tensor]


def _real(cls: type[ops.ElementwiseOp], *names: str) -> Unary:
    """A primitive, which takes integers as floats."""

    def apply(input: Tensor) -> Tensor:
        return elementwise(cls, floating(input))

    return define_pointwise(*names)(apply)


exp = _real(ops.ExpOp, "exp")
expm1 = _real(ops.Expm1Op, "expm1", "special_expm1")
log = _real(ops.LogOp, "log")
log2 = _real(ops.Log2Op, "log2")
log10 = _real(ops.Log10Op, "log10")
log1p = _real(ops.Log1pOp, "log1p", "special_log1p")
sqrt = _real(ops.SqrtOp, "sqrt")
sin = _real(ops.SinOp, "sin")
cos = _real(ops.CosOp, "cos")
tan = _real(ops.TanOp, "tan")
asin = _real(ops.AsinOp, "asin", "arcsin")
acos = _real(ops.AcosOp, "acos", "arccos")
atan = _real(ops.AtanOp, "atan", "arctan")
sinh = _real(ops.SinhOp, "sinh")
cosh = _real(ops.CoshOp, "cosh")
tanh = _real(ops.TanhOp, "tanh")
asinh = _real(ops.AsinhOp, "asinh", "arcsinh")
acosh = _real(ops.AcoshOp, "acosh", "arccosh")
atanh = _real(ops.AtanhOp, "atanh", "arctanh")
erf = _real(ops.ErfOp, "erf", "special_erf")
erfc = _real(ops.ErfcOp, "erfc", "special_erfc")
lgamma = _real(ops.LgammaOp, "lgamma", "special_gammaln")
sigmoid = _real(ops.SigmoidOp, "sigmoid", "special_expit")


def _rounding(cls: type[ops.ElementwiseOp], *names: str) -> Unary:
    def apply(input: Tensor) -> Tensor:
        require_dtype(input, REALS)
        return elementwise(cls, input) if input.dtype in FLOATS else prims.clone(input)

    return define_exact(*names)(apply)


floor = _rounding(ops.FloorOp, "floor")
ceil = _rounding(ops.CeilOp, "ceil")
trunc = _rounding(ops.TruncOp, "trunc", "fix")
nearest = _rounding(ops.RoundOp, "round", "special_round")


@define_pointwise("round", "special_round")
def round_decimals(input: Tensor, *, decimals: Integer) -> Any:
    x, scale = require_float(input), 10.0 ** abs(decimals)
    return either(
        decimals < 0, lambda: nearest(x / scale) * scale, lambda: nearest(x * scale) / scale
    )


@define_exact("neg", "negative")
def neg(input: Tensor) -> Tensor:
    return -require_dtype(input, NUMERIC)


@define_only("positive")
def positive(input: Tensor) -> Tensor:
    require(input.dtype != "bool", "the + operator is not supported on a bool tensor")
    return input


@define_exact("abs", "absolute")
def absolute(input: Tensor) -> Tensor:
    return abs(require_dtype(input, NUMERIC))


@define_exact("sgn")
def sgn(input: Tensor) -> Tensor:
    return direction(input) if is_complex(input) else sign(input)


@define_exact("sign")
def sign(input: Tensor) -> Tensor:
    if input.dtype == "bool":
        return prims.clone(input)
    return prims.cast(input > 0, input.dtype) - prims.cast(input < 0, input.dtype)


@define_exact("bitwise_not")
def bitwise_not(input: Tensor) -> Tensor:
    return ~require_dtype(input, BITS)


def truth(x: Tensor) -> Tensor:
    return prims.cast(x, "bool")


@define_exact("logical_not")
def logical_not(input: Tensor) -> Tensor:
    return ~truth(input)


@define_exact("frac")
def frac(input: Tensor) -> Tensor:
    return input - trunc(require_float(input))


@define_pointwise("reciprocal")
def reciprocal(input: Tensor) -> Tensor:
    return 1 / floating(input)


@define_pointwise("rsqrt")
def rsqrt(input: Tensor) -> Tensor:
    return 1 / sqrt(input)


@define_exact("square")
def square(input: Tensor) -> Tensor:
    x = prims.cast(input, "int64") if input.dtype == "bool" else input
    return x * x


@define_pointwise("exp2", "special_exp2")
def exp2(input: Tensor) -> Tensor:
    return elementwise(ops.PowOp, 2.0, floating(input))


@define_pointwise("deg2rad")
def deg2rad(input: Tensor) -> Tensor:
    return floating(input) * (math.pi / 180)


@define_pointwise("rad2deg")
def rad2deg(input: Tensor) -> Tensor:
    return floating(input) * (180 / math.pi)


@define_pointwise("sinc", "special_sinc")
def sinc(input: Tensor) -> Tensor:
    x = floating(input)
    angle = x * math.pi
    value = prims.where(angle == 0, 1.0, sin(angle) / angle)
    if is_complex(x):
        return value
    slope = (angle * cos(angle) - sin(angle)) / (angle * x)
    return kinks.with_slope(value, x, kinks.chosen(angle * x == 0, 0.0, slope))


@define_pointwise("logit", "special_logit")
def logit(input: Tensor, eps: Real | None = None) -> Tensor:
    x = floating(input)
    if eps is not None:
        x = prims.where(x < eps, eps, clip(x, eps, 1 - eps))
    return log(x / (1 - x))


@define_pointwise("angle")
def angle(input: Tensor) -> Tensor:
    x = floating(input)
    if isinstance(x, ComplexTensor):
        return elementwise(ops.Atan2Op, x.imag, x.real)
    return prims.where(isnan(x), math.nan, prims.cast(x < 0, x.dtype) * math.pi)


def _classifier(name: str, on_floats: Unary, otherwise: bool) -> Unary:
    def classify(input: Tensor) -> Tensor:
        if isinstance(input, ComplexTensor):
            real, imag = map(on_floats, input.parts())
            return real & imag if otherwise else real | imag
        return on_floats(input) if input.dtype in FLOATS else full(input.shape, otherwise, "bool")

    return define_exact(name)(classify)


isnan = _classifier("isnan", lambda x: x != x, False)
isinf = _classifier("isinf", lambda x: abs(x) == math.inf, False)
isfinite = _classifier("isfinite", lambda x: abs(x) < math.inf, True)
isposinf = _classifier("isposinf", lambda x: x == math.inf, False)
isneginf = _classifier("isneginf", lambda x: x == -math.inf, False)


@define_exact("isreal")
def isreal(input: Tensor) -> Any:
    return input.imag == 0 if isinstance(input, ComplexTensor) else full(input.shape, True, "bool")


@define_exact("signbit")
def signbit(input: Tensor) -> Tensor:
    return (elementwise(ops.CopysignOp, 1.0, input) if input.dtype in FLOATS else input) < 0


@define_exact("nan_to_num")
def nan_to_num(
    input: Tensor, nan: Real | None = None, posinf: Real | None = None, neginf: Real | None = None
) -> Tensor:
    if is_complex(input):
        return input.each(lambda part: nan_to_num(part, nan, posinf, neginf))
    if input.dtype not in FLOATS:
        return prims.clone(input)
    largest = float(float_limits(input.dtype).max)
    result = prims.where(isposinf(input), largest if posinf is None else posinf, input)
    result = prims.where(isneginf(input), -largest if neginf is None else neginf, result)
    return prims.where(isnan(input), 0.0 if nan is None else nan, result)
