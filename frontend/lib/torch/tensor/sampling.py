"""Random tensors, drawn as PyTorch's CPU kernels draw them, and `torch.Generator`."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.objects.random_generators import (
    GIVEN_GENERATOR,
    RandomGenerator,
    own_algorithm,
)
from tensorscript.frontend.core.state.gradients import detach
from tensorscript.frontend.lib.algorithms.basics import all_true, as_index, at, known_as
from tensorscript.frontend.lib.algorithms.control import either, repeat_while
from tensorscript.frontend.lib.algorithms.sorting import search_sorted
from tensorscript.frontend.lib.torch.binding.axes import full, require, require_rank
from tensorscript.frontend.lib.torch.binding.definitions import (
    define,
    define_factory,
    define_only,
    fitted,
)
from tensorscript.frontend.lib.torch.binding.devices import place_named
from tensorscript.frontend.lib.torch.binding.dtypes import convert, default_float, require_float
from tensorscript.frontend.lib.torch.binding.parameters import (
    DType,
    Integer,
    IntegerList,
    Operand,
    Real,
)
from tensorscript.frontend.lib.torch.math import binary, unary
from tensorscript.frontend.lib.torch.tensor.creation import define_filled
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.dtypes import HALVES, INEXACT
from tensorscript.frontend.staging.registry import attribute, call, implements, method
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import ComplexTensor, Tensor, broadcast_shapes, scalar
from tensorscript.ir.dtypes import COMPLEXES
from tensorscript.ir.objects.generators import Family, Twister

FAMILY = StandInFamily(may_be_probed=False)

_DEFAULT_SEED = 67280421310721
_SELU_DEPTH = 1.7580993408473766


class _Generator(RandomGenerator):
    STANDS_FOR: ClassVar[type] = torch.Generator
    FAMILY: ClassVar[Family] = "torch"


def _source() -> _Generator:
    return _Generator.of(GIVEN_GENERATOR.get())


@implements(torch.Generator)
def _new_generator(device: Any = "cpu") -> _Generator:
    place_named(device)
    return _Generator.seeded(scalar(_DEFAULT_SEED, "uint64"))


@method(torch.Generator, "manual_seed")
def _manual_seed(self: Any, seed: Any) -> _Generator:
    number = as_index(seed)
    check(
        not isinstance(number, int) or -(2**63) <= number < 2**64,
        ValueError,
        "Overflow when unpacking long long",
    )
    generator = _Generator.of(self)
    generator.seed(scalar(number, "uint64"))
    return generator


@method(torch.Generator, "initial_seed")
def _initial_seed(self: Any) -> Any:
    words = prims.cast(prims.narrow(_Generator.of(self).words, 0, int(Twister.SEED), 2), "uint64")
    return prims.item(at(words, 0, 0) + at(words, 0, 1) * 2**32)


implements(torch.manual_seed)(lambda seed: _manual_seed(None, call(int, seed)))
implements(torch.initial_seed)(lambda: _initial_seed(None))
attribute(torch.Generator, "device")(lambda self: torch.device("cpu"))


def _floats(shape: Sequence[Any], distribution: str, dtype: str) -> Tensor:
    """A 16-bit float is drawn in float32, and left so."""
    check(dtype in INEXACT, NotImplementedError, f"{distribution} numbers cannot be {dtype}")
    if dtype not in COMPLEXES:
        return _source().draw(distribution, shape, "float32" if dtype in HALVES else dtype)
    pairs = _floats([*shape, 2], distribution, COMPLEXES[dtype])
    pairs = pairs * math.sqrt(0.5) if distribution == "normal" else pairs
    return ComplexTensor(prims.copy(at(pairs, -1, 0)), prims.copy(at(pairs, -1, 1)))


def _below_end(drawn: Tensor, dtype: str, low: Any, end: Any) -> Tensor:
    """Rounding must not reach the end."""
    return prims.cast(drawn, dtype).each(lambda part: prims.where(part < end, part, low))


def uniform(shape: Sequence[Any], dtype: str = "float64") -> Tensor:
    drawn = _floats(shape, "uniform", dtype)
    return _below_end(drawn, dtype, 0, 1) if dtype in HALVES else drawn


def gaussian(shape: Sequence[Any], dtype: str = "float64") -> Tensor:
    with own_algorithm(dtype in HALVES):
        return prims.cast(_floats(shape, "normal", dtype), dtype)


def _exponential(shape: Sequence[Any]) -> Tensor:
    return -unary.log1p(-uniform(shape))


define_filled("rand", uniform)
define_filled("randn", gaussian)


@define_factory("randint")
def randint(
    low: Integer, high: Integer, size: IntegerList, *, dtype: DType | None = None
) -> Tensor:
    require(low < high, "random_ expects 'from' to be less than 'to'")
    drawn = _source().integers(scalar(high - 1, "int64") - low, size)
    return prims.cast(prims.cast(drawn, "int64") + low, dtype or "int64")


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
    return prims.cast(_source().permutation(n), dtype or "int64")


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
    drawn = _floats(input.shape, "uniform", input.dtype).each(
        lambda part: part * (scalar(to, part.dtype) - low) + low
    )
    return _filled(input, _below_end(drawn, input.dtype, low, to))


@define_only("normal_")
def normal_(input: Tensor, mean: Real = 0.0, std: Real = 1.0) -> Tensor:
    return _filled(input, normal(mean, std, input.shape, dtype=input.dtype))


@define_only("log_normal_")
def log_normal_(input: Tensor, mean: Real = 1.0, std: Real = 2.0) -> Tensor:
    require(std > 0, "log_normal_ expects std > 0.0")
    noise = _source().draw("serial_normal", input.shape)
    return _filled(require_float(input), unary.exp(noise * std + mean))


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
    trials = unary.log(uniform(input.shape)) / unary.log1p(convert(-p, "float64"))
    return _filled(input, unary.ceil(trials))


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
    return noise * detach(convert(std, dtype)) + detach(convert(mean, dtype))


def _coin_flips(shape: Sequence[Any], chance: Any, dtype: str) -> Tensor:
    valid = (chance >= 0) & (chance <= 1)
    require(all_true(valid) if isinstance(valid, Tensor) else valid, "p must be from 0 to 1")
    is_single = isinstance(chance, Tensor) and chance.dtype != "float64"
    return prims.cast(
        binary.lt(uniform(shape, "float32" if is_single else "float64"), chance), dtype
    )


@define_only("bernoulli")
def bernoulli(input: Tensor, p: Real | None = None) -> Tensor:
    return _coin_flips(input.shape, require_float(input) if p is None else p, input.dtype)


@define_only("bernoulli_")
def bernoulli_(input: Tensor, p: Operand = 0.5) -> Tensor:
    return _filled(input, _coin_flips(input.shape, fitted(p, input.shape), input.dtype))


@define_only("poisson")
def poisson(input: Tensor) -> Tensor:
    """Draw from the Poisson distribution, by counting the arrivals that fit in each rate."""
    valid = (require_float(input) >= 0) & unary.isfinite(input)
    require(all_true(valid), "invalid Poisson rate, expected rate to be non-negative")
    left, counts = prims.copy(prims.cast(input, "float64")), full(input.shape, 0, "int64")

    def arrive() -> Any:
        prims.write(left, left - _exponential(input.shape))
        prims.write(counts, counts + prims.cast(left > 0, "int64"))
        return prims.item(prims.reduce(prims.flatten(left), "max", [0])) > 0

    with own_algorithm():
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
    weights = prims.cast(input, "float32") if input.dtype in HALVES else input

    def by_inversion() -> Tensor:
        totals = prims.scan(weights, "add", -1)
        ends = totals / prims.unsqueeze(at(totals, -1, input.shape[-1] - 1), -1)
        shares = uniform([*input.shape[:-1], num_samples])
        return search_sorted(prims.cast(ends, "float64"), shares, right=False)

    def by_race() -> Tensor:
        """Each item arrives after an exponential wait, and the first to arrive are drawn."""
        waits = prims.cast(prims.cast(_exponential(input.shape), input.dtype), weights.dtype)
        speeds = prims.cast(prims.cast(weights / waits, input.dtype), weights.dtype)
        if binary.is_exactly(num_samples, 1):
            return prims.unsqueeze(prims.arg_reduce(speeds, "max", -1), -1)
        return prims.arg_sort(speeds, -1, descending=True, count=num_samples)

    if not replacement:
        return by_race()
    drawn = either(num_samples == 1, by_race, by_inversion)
    return known_as(drawn, [*input.shape[:-1], *prims.checked_sizes([num_samples], RuntimeError)])


def _scales(kept: Tensor, p: Any, dtype: str) -> Tensor:
    return prims.where(kept, 1 / convert(1 - p, dtype), 0)


def _alpha_dropped(x: Tensor, kept: Tensor, p: Any) -> Tensor:
    """What is dropped becomes SELU's least value, and the mean and the variance are restored."""
    scale = unary.rsqrt(convert((_SELU_DEPTH**2 * p + 1) * (1 - p), x.dtype))
    mask = prims.cast(kept, x.dtype)
    scaled: Tensor = x * (mask * scale) + (mask - 1 + p) * (scale * _SELU_DEPTH)
    return scaled


def _per_channel(x: Tensor) -> list[Any]:
    return [*x.shape[:2], *[1] * (x.ndim - 2)]


def _define_dropout(name: str, mask_shape: Callable[[Tensor], Sequence[Any]]) -> None:
    @define(name)
    def apply(input: Tensor, p: Real, train: bool) -> Tensor:
        require((p >= 0) & (p <= 1), "dropout probability has to be between 0 and 1")
        if not train or binary.is_exactly(p, 0):
            return input

        def dropped() -> Tensor:
            kept = uniform(mask_shape(input)) < 1 - p
            if "alpha" in name:
                return _alpha_dropped(require_float(input), kept, p)
            return input * _scales(kept, p, require_float(input).dtype)

        def unless_all() -> Any:
            return either(p == 1, lambda: input * 0, dropped)

        return known_as(either(p == 0, lambda: input, unless_all), input.shape)


@define_only("native_dropout")
def native_dropout(input: Tensor, p: Real, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False:
        return prims.clone(input), full(input.shape, True, "bool")
    kept = _coin_flips(input.shape, 1 - p, "bool")
    return input * _scales(kept, p, input.dtype), kept


_define_dropout("dropout", lambda x: x.shape)
_define_dropout("alpha_dropout", lambda x: x.shape)
_define_dropout("feature_dropout", _per_channel)
_define_dropout("feature_alpha_dropout", _per_channel)
