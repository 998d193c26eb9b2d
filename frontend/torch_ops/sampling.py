"""Random tensors. They have PyTorch's distributions, but are another stream."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tensorscript.frontend.arrays.basics import all_true, at, known_as, minimum
from tensorscript.frontend.arrays.control import either, repeat_while
from tensorscript.frontend.arrays.sorting import search_sorted
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.dtypes import HALVES, INEXACT
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, broadcast_shapes
from tensorscript.frontend.torch_ops import binary, unary
from tensorscript.frontend.torch_ops.axes import full, require, require_rank
from tensorscript.frontend.torch_ops.creation import define_filled
from tensorscript.frontend.torch_ops.definitions import (
    define,
    define_factory,
    define_only,
    fitted,
    stands_for,
)
from tensorscript.frontend.torch_ops.dtypes import convert, default_float, require_float
from tensorscript.frontend.torch_ops.parameters import (
    DType,
    Integer,
    IntegerList,
    Operand,
    Real,
    unsupported,
)

_LARGEST_BELOW_ONE = {"float16": 1 - 2**-11, "bfloat16": 1 - 2**-8}


def _draw(shape: Sequence[Any], distribution: str, dtype: str) -> Tensor:
    check(dtype in INEXACT, NotImplementedError, f"{distribution} numbers cannot be {dtype}")
    if dtype not in HALVES:
        return prims.random(shape, distribution, dtype, "torch")
    wide = prims.random(shape, distribution, "float32", "torch")
    is_uniform = distribution == "uniform"
    return prims.cast(minimum(wide, _LARGEST_BELOW_ONE[dtype]) if is_uniform else wide, dtype)


def uniform(shape: Sequence[Any], dtype: str = "float64") -> Tensor:
    return _draw(shape, "uniform", dtype)


def gaussian(shape: Sequence[Any], dtype: str = "float64") -> Tensor:
    return _draw(shape, "normal", dtype)


def _exponential(shape: Sequence[Any]) -> Tensor:
    return -unary.log1p(-uniform(shape))


define_filled("rand", uniform)
define_filled("randn", gaussian)


@stands_for(torch.random.manual_seed)
def manual_seed(seed: Integer) -> None:
    prims.seed(seed)


@define_factory("randint")
def randint(
    low: Integer, high: Integer, size: IntegerList, *, dtype: DType | None = None
) -> Tensor:
    require(low < high, "random_ expects 'from' to be less than 'to'")

    def below(limit: Any) -> Tensor:
        return prims.cast(uniform(size) * limit, "int64")

    # A double has too few bits for a wide range, so a second one gives the low bits.
    span = high - low
    drawn = either(
        span <= 2**48, lambda: below(span), lambda: (below(2**31) * 2**32 + below(2**32)) % span
    )
    return prims.cast(
        known_as(drawn, prims.checked_sizes(size, RuntimeError)) + low, dtype or "int64"
    )


@define_factory("randint")
def randint_below(high: Integer, size: IntegerList, *, dtype: DType | None = None) -> Tensor:
    return randint(0, high, size, dtype=dtype)


@define_factory("randint_like")
def randint_like(input: Tensor, low: Integer, high: Integer, *, dtype: DType | None = None) -> Any:
    return randint(low, high, input.shape, dtype=dtype or input.dtype)


@define_factory("randint_like")
def randint_like_below(input: Tensor, high: Integer, *, dtype: DType | None = None) -> Any:
    return randint_like(input, 0, high, dtype=dtype)


@define_factory("randperm")
def randperm(n: Integer, *, dtype: DType | None = None) -> Tensor:
    return prims.cast(prims.arg_sort(uniform([n]), 0), dtype or "int64")


def _filled(x: Tensor, values: Tensor) -> Tensor:
    prims.write(x, values)
    return x


@define_only("random_")
def random_(input: Tensor, low: Integer, to: Integer) -> Tensor:
    return _filled(input, randint(low, to, input.shape))


@define_only("random_")
def random_below_(input: Tensor, to: Integer) -> Tensor:
    return random_(input, 0, to)


@define_only("uniform_")
def uniform_(input: Tensor, low: Real = 0.0, to: Real = 1.0) -> Tensor:
    require(low <= to, "uniform_ expects to return a [from, to) range")
    drawn = uniform(input.shape, input.dtype) * (to - low) + low
    # Rounding must not reach the end.
    return _filled(input, drawn.each(lambda part: prims.where(part < to, part, low)))


@define_only("normal_")
def normal_(input: Tensor, mean: Real = 0.0, std: Real = 1.0) -> Tensor:
    return _filled(input, normal(mean, std, input.shape, dtype=input.dtype))


@define_only("log_normal_")
def log_normal_(input: Tensor, mean: Real = 1.0, std: Real = 2.0) -> Tensor:
    return _filled(input, unary.exp(normal(mean, std, input.shape, dtype=input.dtype)))


@define_only("exponential_")
def exponential_(input: Tensor, lambd: Real = 1.0) -> Tensor:
    require(lambd > 0, "exponential_ expects lambda > 0.0")
    return _filled(require_float(input), _exponential(input.shape) / lambd)


@define_only("cauchy_")
def cauchy_(input: Tensor, median: Real = 0.0, sigma: Real = 1.0) -> Tensor:
    require(sigma > 0, "cauchy_ expects sigma > 0.0")
    slopes = unary.tan((uniform(input.shape) - 0.5) * math.pi)
    return _filled(require_float(input), slopes * sigma + median)


@define_only("geometric_")
def geometric_(input: Tensor, p: Real) -> Tensor:
    require((p > 0) & (p < 1), "geometric_ expects p to be in (0, 1)")
    rate = -unary.log1p(convert(-p, "float64"))
    return _filled(input, unary.floor(_exponential(input.shape) / rate) + 1)


@define_factory("normal")
def normal(
    mean: Operand = 0.0,
    std: Operand = 1.0,
    size: IntegerList | None = None,
    *,
    dtype: DType | None = None,
) -> Tensor:
    tensors = [found for found in (mean, std) if isinstance(found, Tensor)]
    require(all_true(std >= 0) if isinstance(std, Tensor) else std >= 0, "normal expects std >= 0")
    shape = broadcast_shapes([found.shape for found in tensors], RuntimeError)
    dtype = dtype or (tensors[0].dtype if tensors else default_float())
    noise = gaussian(shape if size is None else size, dtype)
    return noise * convert(std, dtype) + convert(mean, dtype)


def _coin_flips(shape: Sequence[Any], chance: Any, dtype: str) -> Tensor:
    valid = (chance >= 0) & (chance <= 1)
    require(all_true(valid) if isinstance(valid, Tensor) else valid, "p must be from 0 to 1")
    return prims.cast(binary.lt(uniform(shape), chance), dtype)


@define_only("bernoulli")
def bernoulli(input: Tensor, p: Real | None = None) -> Tensor:
    return _coin_flips(input.shape, require_float(input) if p is None else p, input.dtype)


@define_only("bernoulli_")
def bernoulli_(input: Tensor, p: Operand = 0.5) -> Tensor:
    return _filled(input, _coin_flips(input.shape, fitted(p, input.shape), input.dtype))


@define_only("poisson")
def poisson(input: Tensor) -> Tensor:
    """Counts the arrivals that fit in each rate."""
    valid = (require_float(input) >= 0) & unary.isfinite(input)
    require(all_true(valid), "invalid Poisson rate, expected rate to be non-negative")
    left, counts = prims.copy(prims.cast(input, "float64")), full(input.shape, 0, "int64")

    def arrive() -> Any:
        prims.write(left, left - _exponential(input.shape))
        prims.write(counts, counts + prims.cast(left > 0, "int64"))
        return prims.item(prims.reduce(prims.flatten(left), "max", [0])) > 0

    repeat_while(arrive)
    return prims.cast(counts, input.dtype)


@define_only("multinomial")
def multinomial(input: Tensor, num_samples: Integer, replacement: bool = False) -> Tensor:
    require_rank(require_float(input), 1, 2)
    require(num_samples > 0, "cannot sample n_sample <= 0 samples")
    valid = all_true((input >= 0) & (input < math.inf))
    require(valid, "probability tensor contains either `inf`, `nan` or element < 0")
    some = all_true(prims.reduce(input, "max", [-1]) > 0)
    require(some, "invalid multinomial distribution (sum of probabilities <= 0)")
    weights = prims.cast(input, "float64")
    if replacement or binary.is_exactly(num_samples, 1):
        totals = prims.scan(weights, "add", -1)
        whole = prims.unsqueeze(at(totals, -1, input.shape[-1] - 1), -1)
        return search_sorted(totals, uniform([*input.shape[:-1], num_samples]) * whole, right=True)
    # Each item arrives after an exponential wait, and the first to arrive are drawn.
    return prims.arg_sort(_exponential(input.shape) / weights, -1, count=num_samples)


def _define_dropout(name: str, mask_shape: Callable[[Tensor], Sequence[Any]]) -> None:
    @define(name)
    def apply(input: Tensor, p: Real, train: bool) -> Tensor:
        require((p >= 0) & (p <= 1), "dropout probability has to be between 0 and 1")
        if not train or binary.is_exactly(p, 0):
            return input
        if "alpha" in name:
            raise unsupported(f"{name} in training mode", "Call .eval() on the module.")
        scale = 1 / convert(1 - p, require_float(input).dtype)
        return input * prims.where(uniform(mask_shape(input)) >= p, scale, 0)


_define_dropout("dropout", lambda x: x.shape)
_define_dropout("alpha_dropout", lambda x: x.shape)
_define_dropout("feature_dropout", lambda x: [*x.shape[:2], *[1] * (x.ndim - 2)])
_define_dropout("feature_alpha_dropout", lambda x: x.shape)
