"""Activation functions, and softmax."""

import math
from collections.abc import Callable

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.lib.algorithms.basics import maximum, minimum, spread
from tensorscript.frontend.lib.torch.binding.axes import (
    at_least_vector,
    axis_of,
    choice,
    clip,
    require,
    with_rank_of,
)
from tensorscript.frontend.lib.torch.binding.definitions import (
    define,
    define_exact,
    define_pointwise,
)
from tensorscript.frontend.lib.torch.binding.dtypes import (
    in_float32,
    require_dtype,
    require_float,
    require_inexact,
    require_same_dtype,
)
from tensorscript.frontend.lib.torch.binding.parameters import DType, Real, Scalar, unsupported
from tensorscript.frontend.lib.torch.math import unary
from tensorscript.frontend.lib.torch.math.binary import is_exactly
from tensorscript.frontend.staging import kinks, prims
from tensorscript.frontend.staging.dtypes import NUMERIC
from tensorscript.frontend.staging.memory_notes import Order
from tensorscript.frontend.staging.tensors import Tensor

FAMILY = StandInFamily(order=Order.ELEMENTWISE)

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


@define_exact("relu")
def relu(input: Tensor) -> Tensor:
    require_dtype(input, NUMERIC)
    return prims.composite("relu", [input], lambda: maximum(input, 0))


def _exact_gelu(x: Tensor) -> Tensor:
    return x * 0.5 * (1 + unary.erf(x * math.sqrt(0.5)))


def _tanh_gelu(x: Tensor) -> Tensor:
    return x * 0.5 * (1 + unary.tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)))


@define_pointwise("gelu")
def gelu(input: Tensor, *, approximate: str = "none") -> Tensor:
    forms = {"none": ("gelu", _exact_gelu), "tanh": ("gelu_tanh", _tanh_gelu)}
    name, compute = choice("approximate", approximate, forms)
    return prims.composite(name, [require_float(input)], lambda: compute(input))


@define_pointwise("silu")
def silu(input: Tensor) -> Tensor:
    return input * unary.sigmoid(require_inexact(input))


@define_pointwise("mish")
def mish(input: Tensor) -> Tensor:
    def compute(x: Tensor) -> Tensor:
        return x * unary.tanh(unary.log1p(unary.exp(x)))

    return kinks.pointwise("mish", compute, require_float(input))


@define_pointwise("softplus")
def softplus(input: Tensor, beta: Real = 1.0, threshold: Real = 20.0) -> Tensor:
    require_float(input)

    def unscaled(x: Tensor, bound: Tensor) -> Tensor:
        return prims.where(x > bound, x, unary.log1p(unary.exp(x)))

    if is_exactly(beta, 1):
        return kinks.pointwise("softplus", unscaled, input, threshold)
    steep = input * beta
    return prims.where(steep > threshold, input, unary.log1p(unary.exp(steep)) / beta)


@define_pointwise("log_sigmoid")
def log_sigmoid(input: Tensor) -> Tensor:
    def compute(x: Tensor) -> Tensor:
        return minimum(x, 0) - unary.log1p(unary.exp(-abs(x)))

    return kinks.pointwise("log_sigmoid", compute, require_float(input))


@define_pointwise("leaky_relu")
def leaky_relu(input: Tensor, negative_slope: Real = 0.01) -> Tensor:
    return prims.where(require_float(input) > 0, input, input * negative_slope)


@define_pointwise("rrelu")
def rrelu(
    input: Tensor, lower: Real = 1 / 8, upper: Real = 1 / 3, training: bool = False
) -> Tensor:
    if training:
        raise unsupported("rrelu in training mode", "Call .eval() on the module.")
    return leaky_relu(input, (lower + upper) / 2)


@define("prelu")
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    require_same_dtype(require_float(input), weight)
    require(weight.ndim <= 1, "the weight must be a number or a vector")
    channels, count = input.shape[1] if input.ndim > 1 else 1, weight.numel()
    require((count == 1) | (count == channels), "{} slopes for {} channels", count, channels)
    slopes = spread(weight, after=input.ndim - 2) if input.ndim > 1 else prims.regroup(weight, [])
    return prims.where(input > 0, input, input * slopes)


@define_pointwise("elu")
def elu(input: Tensor, alpha: Real = 1.0, scale: Real = 1.0, input_scale: Real = 1.0) -> Tensor:
    require_float(input)
    below = unary.expm1(input if is_exactly(input_scale, 1) else input * input_scale)
    above = input if is_exactly(scale, 1) else input * scale
    return prims.where(input > 0, above, below * (alpha * scale))


@define_pointwise("selu")
def selu(input: Tensor) -> Tensor:
    return elu(input, _SELU_ALPHA, _SELU_SCALE)


@define_pointwise("celu")
def celu(input: Tensor, alpha: Real = 1.0) -> Tensor:
    require(alpha != 0, "alpha cannot be 0 for celu")
    return elu(input, alpha, 1.0, 1 / alpha)


@define_exact("hardtanh")
def hardtanh(input: Tensor, min_val: Scalar = -1, max_val: Scalar = 1) -> Tensor:
    if input.dtype == "uint8":
        require((min_val >= 0) & (max_val >= 0), "an unsigned tensor cannot have negative limits")
    return kinks.pointwise("hardtanh", clip, require_dtype(input, NUMERIC), min_val, max_val)


@define_exact("relu6")
def relu6(input: Tensor) -> Tensor:
    return hardtanh(input, 0, 6)


@define_pointwise("hardsigmoid")
def hardsigmoid(input: Tensor) -> Tensor:
    return relu6(require_float(input) + 3) / 6


@define_pointwise("hardswish")
def hardswish(input: Tensor) -> Tensor:
    return input * relu6(require_float(input) + 3) / 6


@define_exact("hardshrink")
def hardshrink(input: Tensor, lambd: Real = 0.5) -> Tensor:
    return prims.where(abs(require_float(input)) <= lambd, 0.0, input)


@define_pointwise("softshrink")
def softshrink(input: Tensor, lambd: Real = 0.5) -> Tensor:
    require(lambd >= 0, "lambda must not be negative")
    return input - clip(require_float(input), -lambd, lambd)


@define_exact("threshold")
def threshold(input: Tensor, threshold: Scalar, value: Scalar) -> Tensor:
    return prims.where(require_dtype(input, NUMERIC) <= threshold, value, input)


@define("glu")
@in_float32
def glu(input: Tensor, dim: int = -1) -> Tensor:
    require(input.ndim > 0, "glu does not take a 0-d tensor")
    size = require_float(input).shape[axis_of(input, dim)]
    require(size % 2 == 0, "the size {} to halve must be even", size)
    half = size // 2
    return prims.narrow(input, dim, 0, half) * unary.sigmoid(prims.narrow(input, dim, half, half))


def _softmax(shifted: Tensor, axis: int) -> Tensor:
    powers = unary.exp(shifted)
    return powers / prims.reduce(powers, "add", [axis], keep=True)


def _log_softmax(shifted: Tensor, axis: int) -> Tensor:
    return shifted - unary.log(prims.reduce(unary.exp(shifted), "add", [axis], keep=True))


def _normalising(name: str, finish: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    @in_float32
    def along(input: Tensor, dim: int) -> Tensor:
        axis, x = axis_of(input, dim), at_least_vector(require_float(input))
        result = prims.composite(
            name, [x, axis], lambda: finish(x - prims.reduce(x, "max", [axis], keep=True), axis)
        )
        return with_rank_of(result, input)

    @define(f"_{name}")
    def primitive(input: Tensor, dim: int, half_to_float: bool) -> Tensor:
        return along(prims.cast(input, "float32") if half_to_float else input, dim)

    @define(name, f"special_{name}")
    def public(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
        return along(prims.coerce(input, dtype or input.dtype), dim)

    return public


softmax = _normalising("softmax", _softmax)
log_softmax = _normalising("log_softmax", _log_softmax)
