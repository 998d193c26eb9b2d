"""`np.random`'s functions, and the methods of `RandomState` and `Generator`."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, get_args

import numpy as np
from numpy.random import Generator, RandomState

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.objects.random_generators import RandomGenerator, own_algorithm
from tensorscript.frontend.lib.algorithms import sorting
from tensorscript.frontend.lib.algorithms.basics import (
    all_true,
    as_index,
    at,
    maximum,
    minimum,
    over_all,
    sqrt,
    swap_axes,
)
from tensorscript.frontend.lib.algorithms.control import for_range, repeat_while
from tensorscript.frontend.lib.algorithms.matrices import spectral
from tensorscript.frontend.lib.numpy.arguments import (
    as_array,
    axis_of,
    dtype_name,
    ints_of,
    is_sequence,
    option,
    require_rank,
)
from tensorscript.frontend.lib.numpy.math.formulas import exp
from tensorscript.frontend.lib.numpy.random import bit_generators, distributions
from tensorscript.frontend.lib.numpy.registration import as_result
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.registry import from_source, implements, method, raw
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, broadcast_shapes, scalar

FAMILY = StandInFamily(may_be_probed=False)

Draw = Callable[..., Any]
# NumPy takes fewer bits for each number of these dtypes.
_DRAWN_AS = {
    "bool": "bool",
    "int8": "uint8",
    "uint8": "uint8",
    "int16": "uint16",
    "uint16": "uint16",
}


def _draws(
    *names: str, owners: Sequence[type] = (Generator, RandomState)
) -> Callable[[Draw], Draw]:
    """Register a method. `RandomState`'s are also functions of `np.random`."""

    def register(draw: Draw) -> Draw:
        def as_method(receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
            return draw(bit_generators.source_of(receiver), *args, **kwargs)

        def as_function(*args: Any, **kwargs: Any) -> Any:
            return as_method(None, *args, **kwargs)

        signature = inspect.signature(draw)
        parameters = list(signature.parameters.values())[1:]
        vars(as_method).update(vars(draw), __signature__=signature)
        vars(as_function).update(vars(draw), __signature__=signature.replace(parameters=parameters))
        method(tuple(owners), *names)(as_method)
        if RandomState in owners:
            implements(*(getattr(np.random, name) for name in names))(as_function)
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
        with own_algorithm(name not in distributions.AS_IN_NUMPY):
            drawn = distribution(generator, shape, *(_fitted(x, shape) for x in values))
        return _number_or_array(drawn, size)

    vars(draw)["__signature__"] = signature
    _draws(name)(draw)


for _name, _distribution in distributions.DISTRIBUTIONS.items():
    _register_distribution(_name, _distribution)
_draws("seed", owners=[RandomState])(bit_generators.reseed)


def _standard(stream: Draw) -> Draw:
    def draw(source: Any, size: Any = None, dtype: Any = None) -> Any:
        wanted = option(dtype_name(dtype), "dtype", ("float32", "float64"))
        check(dtype is None or source.FAMILY == "generator", TypeError, "it takes no dtype")
        return _number_or_array(stream(source, _shape(size), wanted), size)

    return draw


_random = _draws("random")(_standard(bit_generators.uniform))
_standard_normal = _draws("standard_normal")(_standard(bit_generators.normal))
_draws("standard_exponential")(_standard(bit_generators.exponential))
_draws("random_sample", "sample", "ranf", owners=[RandomState])(_random)


@_draws("rand", owners=[RandomState])
def _rand(source: Any, *sizes: Any) -> Any:
    return _random(source, sizes or None)


@_draws("randn", owners=[RandomState])
def _randn(source: Any, *sizes: Any) -> Any:
    return _standard_normal(source, sizes or None)


def _ends(low: Any, high: Any, dtype: str, endpoint: Any) -> tuple[Tensor, Tensor]:
    """The least and the greatest integer to draw."""
    first, stop = (0, low) if high is None else (low, high)
    limits, message = np.iinfo("uint8" if dtype == "bool" else dtype), f"out of bounds for {dtype}"
    most = 1 if dtype == "bool" else int(limits.max)
    if isinstance(stop, int) and isinstance(endpoint, int):
        check(limits.min <= stop - (not endpoint) <= most, ValueError, f"high is {message}")
        is_huge = stop - (not endpoint) >= 2**63
        last = as_array(stop - (not endpoint), "uint64" if is_huge else "int64")
    else:
        last = as_array(stop, "int64") - (1 - endpoint)
        check(all_true(last <= min(most, 2**63 - 1)), ValueError, f"high is {message}")
    first = as_array(first, last.dtype)
    check(all_true(first >= int(limits.min)), ValueError, f"low is {message}")
    return first, last


def _integers_between(
    source: Any, low: Any, high: Any, size: Any, dtype: str, endpoint: Any
) -> Tensor:
    first, last = _ends(low, high, dtype, endpoint)
    shape = _shape(size, [first, last])
    check(all_true(first <= last) | (math.prod(shape) == 0), ValueError, "low >= high")
    drawn = source.integers(_fitted(last - first, shape), shape, _DRAWN_AS.get(dtype, "uint64"))
    return prims.cast(prims.cast(drawn, first.dtype) + _fitted(first, shape), dtype)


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


@_draws("permutation")
def _permutation(source: RandomGenerator, x: Any, axis: Any = 0) -> Tensor:
    if not is_sequence(x):
        return source.permutation(as_index(x))
    items = as_array(x)
    position = axis_of(axis, items.ndim)
    order = source.permutation(items.shape[position])
    return prims.gather(items, [order], position, checked=False)


@from_source
def _shuffle_list(source: Any, items: Any) -> None:
    order: Any = _permutation(source, len(items))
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


def _weighted(source: Any, chances: Tensor, shape: Sequence[Any]) -> Tensor:
    running = prims.scan(chances, "add", 0)
    ends = running / prims.select(running, 0, -1)
    found = sorting.search_sorted(ends, bit_generators.uniform(source, shape), right=True)
    return minimum(found, chances.shape[0] - 1)


def _distinct_weighted(source: Any, chances: Tensor, wanted: Any) -> Tensor:
    """Draw all that are still wanted, keep the first of each, and go on without those."""
    possible = prims.item(over_all(prims.cast(chances > 0, "int64"), "add"))
    check(wanted <= possible, ValueError, "Fewer non-zero entries in p than size")
    left, taken = prims.copy(chances), scalar(0, "int64")
    found = prims.full([wanted], 0, "int64", "array")

    def draw_rest() -> Any:
        drawn = _weighted(source, left, [wanted - prims.item(taken)])
        places = prims.iota(drawn.shape[0])
        firsts = prims.full(left.shape, wanted, "int64", "array")
        prims.scatter(firsts, [drawn], places, combine="min")
        new = prims.gather(drawn, [prims.nonzero(prims.gather(firsts, [drawn]) == places)])
        prims.scatter(found, [prims.iota(new.shape[0]) + taken], new)
        prims.scatter(left, [new], 0.0)
        prims.write(taken, taken + new.shape[0])
        return prims.item(taken) < wanted

    repeat_while(draw_rest)
    return found


def _picks(source: Any, count: Any, shape: list[Any], replace: Any, p: Any, shuffle: Any) -> Any:
    wanted = math.prod(shape)
    check(
        (count > 0) | (wanted == 0), ValueError, "'a' cannot be empty unless no samples are taken"
    )
    chances = None if p is None else _probabilities(p, count)
    if replace:
        return (
            source.positions(count, shape) if chances is None else _weighted(source, chances, shape)
        )
    check(wanted <= count, ValueError, "Cannot take a larger sample than the population")
    if chances is not None:
        picks = _distinct_weighted(source, chances, wanted)
    elif source.FAMILY == "generator":
        picks = source.sample(*prims.checked_sizes([count, wanted], ValueError), shuffle != 0)
    else:
        picks = prims.narrow(source.permutation(count), 0, 0, wanted)
    return prims.regroup(picks, shape)


@_draws("choice")
def _choice(
    source: Any,
    a: Any,
    size: Any = None,
    replace: Any = True,
    p: Any = None,
    axis: Any = 0,
    shuffle: Any = True,
) -> Any:
    if not is_sequence(a):
        return _number_or_array(
            _picks(source, as_index(a), _shape(size), replace, p, shuffle), size
        )
    items = as_array(a)
    position = axis_of(axis, items.ndim)
    picks = _picks(source, items.shape[position], _shape(size), replace, p, shuffle)
    return as_result(prims.gather(items, [picks], position, checked=False))


@_draws("dirichlet")
def _dirichlet(source: Any, alpha: Any, size: Any = None) -> Any:
    weights = as_array(alpha, "float64")
    require_rank(weights, (1,), "`alpha`")
    check(all_true(weights >= 0), ValueError, "alpha must be at least 0")
    with own_algorithm():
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

    with own_algorithm():
        for_range(last, draw_one)
    return counts


@_draws("multivariate_normal")
def _multivariate_normal(source: Any, mean: Any, cov: Any, size: Any = None) -> Tensor:
    centre, covariance = as_array(mean, "float64"), as_array(cov, "float64")
    require_rank(centre, (1,), "`mean`")
    require_rank(covariance, (2,), "`cov`")
    check(centre.shape[0] == covariance.shape[0], ValueError, "mean and cov must have same length")
    variances, directions = spectral.eigh(covariance, ValueError)
    with own_algorithm():
        noise = bit_generators.normal(source, [*_shape(size), *variances.shape]) * sqrt(
            abs(variances)
        )
    return prims.matmul(noise, swap_axes(directions)) + centre
