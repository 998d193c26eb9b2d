"""`np.random`'s functions, and the methods of `RandomState` and `Generator`."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, get_args

import numpy as np
from numpy.random import Generator, RandomState

from tensorscript.frontend.arrays import sorting, spectral
from tensorscript.frontend.arrays.basics import (
    all_true,
    as_index,
    at,
    maximum,
    minimum,
    over_all,
    sqrt,
    swap_axes,
)
from tensorscript.frontend.arrays.control import for_range
from tensorscript.frontend.numpy_ops import distributions, streams
from tensorscript.frontend.numpy_ops.arguments import (
    as_array,
    axis_of,
    dtype_name,
    ints_of,
    is_sequence,
    option,
    require_rank,
)
from tensorscript.frontend.numpy_ops.formulas import exp
from tensorscript.frontend.numpy_ops.registration import as_result
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.registry import compiled, implements, method, raw
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, broadcast_shapes, scalar

Draw = Callable[..., Any]


def _draws(
    *names: str, owners: Sequence[type] = (Generator, RandomState)
) -> Callable[[Draw], Draw]:
    """Register a method. `RandomState`'s are also functions of `np.random`."""

    def register(draw: Draw) -> Draw:
        method(tuple(owners), *names)(draw)

        def from_graph_stream(*args: Any, **kwargs: Any) -> Any:
            return draw(None, *args, **kwargs)

        signature = inspect.signature(draw)
        parameters = list(signature.parameters.values())[1:]
        vars(from_graph_stream)["__signature__"] = signature.replace(parameters=parameters)
        if RandomState in owners:
            implements(*(getattr(np.random, name) for name in names))(from_graph_stream)
        return draw

    return register


def _shape(size: Any, parameters: Sequence[Tensor] = ()) -> list[Any]:
    if size is None:
        return broadcast_shapes([x.shape for x in parameters], ValueError)
    return prims.checked_sizes(ints_of(size), ValueError)


def _fitted(x: Tensor, shape: Sequence[Any]) -> Tensor:
    return prims.expand(x, shape) if x.ndim else x


def _number_or_array(x: Tensor, size: Any) -> Any:
    return prims.item(x) if size is None and not x.ndim else x


def _register_distribution(name: str, distribution: Draw) -> None:
    source, _, *parameters = inspect.signature(distribution).parameters.values()
    signature = inspect.Signature([source, *parameters, source.replace(name="size", default=None)])

    def draw(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs)
        given.apply_defaults()
        generator, *values, size = given.args
        values = [as_array(value, "float64") for value in values]
        for parameter, value in zip(parameters, values, strict=True):
            _, wanted, is_invalid = get_args(parameter.annotation)
            if is_invalid is not None:
                check(
                    all_true(~is_invalid(value)), ValueError, f"{parameter.name} must be {wanted}"
                )
        shape = _shape(size, values)
        drawn = distribution(generator, shape, *(_fitted(x, shape) for x in values))
        return _number_or_array(drawn, size)

    vars(draw)["__signature__"] = signature
    _draws(name)(draw)


for _name, _distribution in distributions.DISTRIBUTIONS.items():
    _register_distribution(_name, _distribution)
_draws("seed", owners=[RandomState])(streams.reseed)


def _standard(stream: Draw) -> Draw:
    def draw(source: Any, size: Any = None, dtype: Any = None) -> Any:
        wanted = option(dtype_name(dtype), "dtype", ("float32", "float64"))
        drawn = prims.cast(stream(source, _shape(size)), wanted)
        if stream is streams.uniform and wanted == "float32":
            drawn = minimum(drawn, 1 - 2.0**-24)  # Rounding must not reach 1.
        return _number_or_array(drawn, size)

    return draw


_random = _draws("random")(_standard(streams.uniform))
_standard_normal = _draws("standard_normal")(_standard(streams.normal))
_draws("standard_exponential")(_standard(streams.exponential))
_draws("random_sample", "sample", "ranf", owners=[RandomState])(_random)


@_draws("rand", owners=[RandomState])
def _rand(source: Any, *sizes: Any) -> Any:
    return _random(source, sizes or None)


@_draws("randn", owners=[RandomState])
def _randn(source: Any, *sizes: Any) -> Any:
    return _standard_normal(source, sizes or None)


def _below(source: Any, limit: Tensor, shape: Sequence[Any]) -> Tensor:
    """Integers from 0 up to an int64 limit."""
    # A double has too few bits for the widest limits, so a second one gives the low bits.
    high, low = (prims.cast(streams.uniform(source, shape) * 2.0**32, "uint64") for _ in range(2))
    return prims.cast((high * 2**32 + low) % prims.cast(limit, "uint64"), "int64")


def _integers_between(
    source: Any, low: Any, high: Any, size: Any, dtype: str, extra: Any
) -> Tensor:
    first, stop = (as_array(end, "int64") for end in ((0, low) if high is None else (low, high)))
    last, limits = stop - (1 - extra), np.iinfo("uint8" if dtype == "bool" else dtype)
    check(all_true(first <= last), ValueError, "low >= high")
    fits = (first >= int(limits.min)) & (last <= min(int(limits.max), 2**63 - 1))
    check(all_true(fits), ValueError, f"the range is out of bounds for {dtype}")
    shape = _shape(size, [first, last])
    drawn = _below(source, _fitted(last - first + 1, shape), shape) + _fitted(first, shape)
    return prims.cast(drawn, dtype)


@_draws("randint", owners=[RandomState])
def _randint(source: Any, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
    drawn = _integers_between(source, low, high, size, dtype_name(dtype), 0)
    return _number_or_array(drawn, size) if dtype in (int, bool) else as_result(drawn)


@_draws("integers", owners=[Generator])
def _integers(
    source: Any,
    low: Any,
    high: Any = None,
    size: Any = None,
    dtype: Any = np.int64,
    endpoint: Any = False,
) -> Any:
    drawn = _integers_between(source, low, high, size, dtype_name(dtype), endpoint)
    return _number_or_array(drawn, size) if dtype in (int, bool) else as_result(drawn)


def _random_order(source: Any, count: Any) -> Tensor:
    return prims.arg_sort(streams.uniform(source, [count]), 0)


@_draws("permutation")
def _permutation(source: Any, x: Any, axis: Any = 0) -> Tensor:
    if not is_sequence(x):
        return _random_order(source, as_index(x))
    items = as_array(x)
    position = axis_of(axis, items.ndim)
    order = _random_order(source, items.shape[position])
    return prims.gather(items, [order], position, checked=False)


@compiled
def _shuffle_list(source: Any, items: Any) -> None:
    order: Any = _random_order(source, len(items))
    items[:] = [items[place] for place in order]


@_draws("shuffle")
@raw
def _shuffle(source: Any, x: Any, axis: Any = 0) -> None:
    if isinstance(x, Tensor):
        prims.write(x, _permutation(source, x, axis))
    else:
        _shuffle_list(source, x)


def _probabilities(p: Any, count: Any) -> Tensor:
    given = as_array(p)
    require_rank(given, (1,), "`p`")
    check(given.shape[0] == count, ValueError, "'a' and 'p' must have same size")
    chances = prims.cast(given, "float64")
    check(all_true(chances >= 0), ValueError, "probabilities are not non-negative")
    tolerance = float(np.finfo("float32" if given.dtype == "float32" else "float64").eps) ** 0.5
    total = over_all(chances, "add")
    check(prims.item(abs(total - 1) <= tolerance), ValueError, "probabilities do not sum to 1")
    return chances


def _picks(source: Any, count: Any, shape: list[Any], replace: Any, p: Any) -> Tensor:
    wanted = math.prod(shape)
    check(
        (count > 0) | (wanted == 0), ValueError, "'a' cannot be empty unless no samples are taken"
    )
    chances = None if p is None else _probabilities(p, count)
    if replace and chances is None:
        return _below(source, scalar(count, "int64"), shape)
    if replace:
        assert chances is not None
        running = prims.scan(chances, "add", 0)
        shares = streams.uniform(source, shape) * prims.select(running, 0, -1)
        return minimum(sorting.search_sorted(running, shares, right=True), count - 1)
    # The first to arrive in a race of exponential clocks are a weighted sample.
    arrivals, possible = streams.exponential(source, [count]), count
    if chances is not None:
        arrivals = arrivals / chances
        possible = prims.item(over_all(prims.cast(chances > 0, "int64"), "add"))
    check(wanted <= possible, ValueError, "Cannot take a larger sample than the population")
    return prims.regroup(prims.arg_sort(arrivals, 0, count=wanted), shape)


@_draws("choice")
def _choice(
    source: Any, a: Any, size: Any = None, replace: Any = True, p: Any = None, axis: Any = 0
) -> Any:
    if not is_sequence(a):
        return _number_or_array(_picks(source, as_index(a), _shape(size), replace, p), size)
    items = as_array(a)
    position = axis_of(axis, items.ndim)
    picks = _picks(source, items.shape[position], _shape(size), replace, p)
    return as_result(prims.gather(items, [picks], position, checked=False))


@_draws("dirichlet")
def _dirichlet(source: Any, alpha: Any, size: Any = None) -> Any:
    weights = as_array(alpha, "float64")
    require_rank(weights, (1,), "`alpha`")
    check(all_true(weights >= 0), ValueError, "alpha must be at least 0")
    logs = distributions.log_of_gamma(source, [*_shape(size), *weights.shape], weights)
    parts = exp(logs - prims.reduce(logs, "max", [-1], keep=True))
    return parts / prims.reduce(parts, "add", [-1], keep=True)


@_draws("multinomial")
def _multinomial(source: Any, n: Any, pvals: Any, size: Any = None) -> Tensor:
    chances, shape, trials = as_array(pvals, "float64"), _shape(size), as_index(n)
    option(chances.ndim, "pvals.ndim", (1,))
    last = chances.shape[0] - 1
    check((trials >= 0) & (last >= 0), ValueError, "n must be at least 0, and pvals not empty")
    earlier = prims.scan(chances, "add", 0) - chances
    valid = (chances >= 0) & (chances <= 1) & (earlier <= 1 + 1e-12)
    check(all_true(valid), ValueError, "pvals must be probabilities whose sum is at most 1")
    shares = prims.where(chances > 0, minimum(chances / maximum(1 - earlier, 0), 1), 0)
    counts = prims.full([*shape, last + 1], trials, "int64", "array")
    left = at(counts, -1, last)

    def draw_one(outcome: Any) -> None:
        drawn = distributions.binomial(
            source, shape, prims.cast(left, "float64"), at(shares, 0, outcome)
        )
        prims.write(at(counts, -1, outcome), drawn)
        prims.write(left, left - drawn)

    for_range(last, draw_one)
    return counts


@_draws("multivariate_normal")
def _multivariate_normal(source: Any, mean: Any, cov: Any, size: Any = None) -> Tensor:
    centre, covariance = as_array(mean, "float64"), as_array(cov, "float64")
    require_rank(centre, (1,), "`mean`")
    require_rank(covariance, (2,), "`cov`")
    check(centre.shape[0] == covariance.shape[0], ValueError, "mean and cov must have same length")
    variances, directions = spectral.eigh(covariance, ValueError)
    noise = streams.normal(source, [*_shape(size), *variances.shape]) * sqrt(abs(variances))
    return prims.matmul(noise, swap_axes(directions)) + centre
