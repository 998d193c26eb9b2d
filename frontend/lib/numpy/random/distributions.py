"""Draws from NumPy's distributions.

Each function takes a source, a shape, and float64 parameters that broadcast to the shape. Its
parameters have NumPy's names and defaults, and their annotations say what NumPy requires.
"""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.lib.algorithms.basics import (
    all_true,
    any_true,
    at,
    known_as,
    maximum,
    minimum,
    sqrt,
)
from tensorscript.frontend.lib.algorithms.control import either, repeat_while
from tensorscript.frontend.lib.numpy.math.formulas import copysign, exp, floor, log, log1p, power
from tensorscript.frontend.lib.numpy.random import bit_generators
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, elementwise, scalar
from tensorscript.ir import ops

FAMILY = StandInFamily(may_be_probed=False)

Shape = Sequence[Any]
Real = Annotated[Any, "any number", None]
NotNegative = Annotated[Any, "at least 0", lambda x: x < 0]
Positive = Annotated[Any, "above 0", lambda x: x <= 0]
Probability = Annotated[Any, "from 0 to 1", lambda x: ~((x >= 0) & (x <= 1))]

_SMALL_MEAN = 30  # up to it, a count is found by inversion
_NEGLIGIBLE = 1e-22  # less than the chance of 0, for such a mean

DISTRIBUTIONS: dict[str, Callable[..., Any]] = {}
# These take NumPy's steps, and so give its numbers.
AS_IN_NUMPY = (
    *("uniform", "normal", "lognormal", "exponential", "laplace", "logistic", "gumbel"),
    *("rayleigh", "weibull", "pareto", "power", "triangular", "standard_cauchy"),
)


def _distribution(draw: Callable[..., Any]) -> Callable[..., Any]:
    DISTRIBUTIONS[draw.__name__.lstrip("_")] = draw
    return draw


def _state(x: Tensor, shape: Shape) -> Tensor:
    return prims.copy(prims.expand(x, shape))


def _update(where: Tensor, target: Tensor, value: Any) -> None:
    prims.write(target, prims.where(where, value, target))


def _first_accepted(
    sizes: Shape, propose: Callable[..., tuple[Tensor, Tensor]], *parameters: Tensor
) -> Tensor:
    """Rejection sampling, in which only the rejected places draw again.

    `propose` takes a shape and the parameters, and gives candidates and which are rejected.
    """
    result = prims.full(sizes, 0, "float64", "array")

    def try_one() -> Any:
        candidate, rejected = propose(sizes, *parameters)
        prims.write(result, candidate)
        return prims.item(rejected)

    if not sizes:
        repeat_while(try_one)
        return result
    result = prims.flatten(result)
    pending = prims.full(result.shape, True, "bool", "array")
    flat = [prims.flatten(prims.expand(x, sizes)) if x.ndim else x for x in parameters]

    def try_pending() -> Any:
        places = prims.nonzero(pending)
        own = [prims.gather(x, [places], checked=False) if x.ndim else x for x in flat]
        candidates, rejected = propose(places.shape, *own)
        prims.scatter(result, [places], candidates, checked=False)
        prims.scatter(pending, [places], rejected, checked=False)
        return any_true(rejected)

    repeat_while(try_pending)
    return prims.regroup(result, sizes)


def _by_inversion(
    source: Any, sizes: Shape, first: Tensor, ratio: Callable[[Tensor], Tensor]
) -> Tensor:
    """A small count, from the chance of 0 and the ratio of each count's chance to the last's."""
    left, chance = prims.copy(bit_generators.uniform(source, sizes)), prims.copy(first)
    count, step = prims.full(sizes, 0, "int64", "array"), scalar(0, "float64")

    def pass_one() -> Any:
        prims.write(left, left - chance)
        prims.write(step, step + 1)
        prims.write(chance, chance * ratio(step))
        goes_on = (left >= 0) & (chance > _NEGLIGIBLE)
        prims.write(count, count + prims.cast(goes_on, "int64"))
        return any_true(goes_on)

    repeat_while(pass_one)
    return count


@_distribution
def uniform(source: Any, sizes: Shape, low: Real = 0.0, high: Real = 1.0) -> Any:
    check(all_true(abs(high - low) < math.inf), OverflowError, "Range exceeds valid bounds")
    if isinstance(source, bit_generators.Generator):
        check(all_true(low <= high), ValueError, "high - low < 0")
    return low + (high - low) * bit_generators.uniform(source, sizes)


@_distribution
def normal(source: Any, sizes: Shape, loc: Real = 0.0, scale: NotNegative = 1.0) -> Any:
    return loc + scale * bit_generators.normal(source, sizes)


@_distribution
def lognormal(source: Any, sizes: Shape, mean: Real = 0.0, sigma: NotNegative = 1.0) -> Any:
    return exp(normal(source, sizes, mean, sigma))


@_distribution
def exponential(source: Any, sizes: Shape, scale: NotNegative = 1.0) -> Any:
    return scale * bit_generators.exponential(source, sizes)


@_distribution
def laplace(source: Any, sizes: Shape, loc: Real = 0.0, scale: NotNegative = 1.0) -> Any:
    share = bit_generators.uniform(source, sizes)
    return loc + scale * prims.where(share < 0.5, log(share + share), -log(2 - share - share))


@_distribution
def logistic(source: Any, sizes: Shape, loc: Real = 0.0, scale: NotNegative = 1.0) -> Any:
    share = bit_generators.uniform(source, sizes)
    return loc + scale * log(share / (1 - share))


@_distribution
def gumbel(source: Any, sizes: Shape, loc: Real = 0.0, scale: NotNegative = 1.0) -> Any:
    return loc - scale * log(-log(1 - bit_generators.uniform(source, sizes)))


@_distribution
def rayleigh(source: Any, sizes: Shape, scale: NotNegative = 1.0) -> Any:
    return scale * sqrt(bit_generators.exponential(source, sizes) * 2)


@_distribution
def weibull(source: Any, sizes: Shape, a: NotNegative) -> Any:
    return prims.where(a == 0, 0, power(bit_generators.exponential(source, sizes), 1 / a))


@_distribution
def pareto(source: Any, sizes: Shape, a: Positive) -> Any:
    return elementwise(ops.Expm1Op, bit_generators.exponential(source, sizes) / a)


@_distribution
def triangular(source: Any, sizes: Shape, left: Real, mode: Real, right: Real) -> Any:
    ordered = (left <= mode) & (mode <= right) & (left < right)
    check(all_true(ordered), ValueError, "the mode must lie between left and right")
    share, width = bit_generators.uniform(source, sizes), right - left
    rising = left + sqrt(share * width * (mode - left))
    falling = right - sqrt((1 - share) * width * (right - mode))
    return prims.where(share * width <= mode - left, rising, falling)


@_distribution
def standard_cauchy(source: Any, sizes: Shape) -> Any:
    pairs = bit_generators.normal(source, [*sizes, 2])
    return at(pairs, -1, 0) / at(pairs, -1, 1)


def _gamma_from_one(source: Any, sizes: Shape, shape: Tensor) -> Any:
    """Marsaglia and Tsang's rejection method, for a shape of at least 1."""

    def propose(sizes: Shape, base: Tensor) -> tuple[Tensor, Tensor]:
        x = bit_generators.normal(source, sizes)
        root = x / sqrt(base * 9) + 1
        cube = root * root * root
        bound = x * x * 0.5 + base * (1 - cube + log(cube))
        return base * cube, (cube <= 0) | (-bit_generators.exponential(source, sizes) >= bound)

    return _first_accepted(sizes, propose, shape - 1 / 3)


@_distribution
def standard_gamma(source: Any, sizes: Shape, shape: NotNegative) -> Any:
    """Draw from the gamma distribution. A shape below 1 is raised by 1, and the draw corrected."""
    result = _gamma_from_one(source, sizes, prims.where(shape < 1, shape + 1, shape))

    def corrected() -> Any:
        share = power(bit_generators.uniform(source, sizes), 1 / shape)
        return prims.where(shape < 1, result * share, result)

    return either(any_true(shape < 1), corrected, lambda: result)


def log_of_gamma(source: Any, sizes: Shape, shape: Tensor) -> Any:
    """The logarithm of a gamma draw, which for a small shape would itself underflow."""
    raised = _gamma_from_one(source, sizes, shape + 1)
    return log(raised) - bit_generators.exponential(source, sizes) / shape


@_distribution
def gamma(source: Any, sizes: Shape, shape: NotNegative, scale: NotNegative = 1.0) -> Any:
    return standard_gamma(source, sizes, shape) * scale


@_distribution
def beta(source: Any, sizes: Shape, a: Positive, b: Positive) -> Any:
    return 1 / (1 + exp(log_of_gamma(source, sizes, b) - log_of_gamma(source, sizes, a)))


@_distribution
def chisquare(source: Any, sizes: Shape, df: Positive) -> Any:
    return standard_gamma(source, sizes, df / 2) * 2


@_distribution
def f(source: Any, sizes: Shape, dfnum: Positive, dfden: Positive) -> Any:
    return chisquare(source, sizes, dfnum) * dfden / (chisquare(source, sizes, dfden) * dfnum)


@_distribution
def standard_t(source: Any, sizes: Shape, df: Positive) -> Any:
    return bit_generators.normal(source, sizes) / sqrt(chisquare(source, sizes, df) / df)


@_distribution
def wald(source: Any, sizes: Shape, mean: Positive, scale: Positive) -> Any:
    x = bit_generators.normal(source, sizes)
    y = mean * x * x
    root = mean + mean / (scale * 2) * (y - sqrt(scale * y * 4 + y * y))
    return prims.where(
        bit_generators.uniform(source, sizes) * (mean + root) <= mean, root, mean * mean / root
    )


@_distribution
def geometric(source: Any, sizes: Shape, p: Probability) -> Any:
    check(all_true(p > 0), ValueError, "p must be above 0")
    return prims.cast(floor(bit_generators.exponential(source, sizes) / -log1p(-p)) + 1, "int64")


@_distribution
def binomial(source: Any, sizes: Shape, n: NotNegative, p: Probability) -> Any:
    trials, rarer = floor(n), minimum(p, 1 - p)

    def by_inversion() -> Any:
        none, odds = exp(trials * log1p(-rarer)), rarer / (1 - rarer)
        count = _by_inversion(source, sizes, none, lambda k: (trials + 1 - k) / k * odds)
        return prims.where(p > 0.5, prims.cast(trials, "int64") - count, count)

    is_small = all_true(trials * rarer <= _SMALL_MEAN)
    return _one_of(sizes, is_small, by_inversion, lambda: _by_halving(source, sizes, n, p))


def _one_of(
    sizes: Shape, condition: Any, chosen: Callable[[], Any], other: Callable[[], Any]
) -> Any:
    return known_as(either(condition, chosen, other), sizes)


def _by_halving(source: Any, sizes: Shape, n: Tensor, p: Tensor) -> Any:
    """A binomial draw. Each step draws the median of `n` uniform numbers, and so settles half."""
    left, chance = _state(floor(n), sizes), _state(p, sizes)
    count = prims.full(sizes, 0, "float64", "array")

    def halve() -> Any:
        rank = maximum(floor((left + 1) / 2), 1)
        median = beta(source, sizes, rank, maximum(left + 1 - rank, 1))
        is_below = median < chance
        _update(is_below & (left > 0), count, count + rank)
        prims.write(
            chance, prims.where(is_below, (chance - median) / (1 - median), chance / median)
        )
        prims.write(left, maximum(prims.where(is_below, left - rank, rank - 1), 0))
        return any_true(left > 0)

    repeat_while(halve)
    return prims.cast(count, "int64")


@_distribution
def poisson(source: Any, sizes: Shape, lam: NotNegative = 1.0) -> Any:
    check(all_true(lam < 2.0**63), ValueError, "lam value too large")
    return _one_of(
        sizes,
        all_true(lam <= _SMALL_MEAN),
        lambda: _by_inversion(source, sizes, exp(-lam), lambda k: lam / k),
        lambda: _by_jumps(source, sizes, lam),
    )


def _by_jumps(source: Any, sizes: Shape, lam: Tensor) -> Any:
    """A Poisson draw.

    Each step jumps over many arrivals. Those of the jump that passes the end are binomial.
    """
    left = _state(lam, sizes)
    count, unsettled, chance = (prims.full(sizes, 0, "float64", "array") for _ in range(3))

    def jump() -> Any:
        arrivals = maximum(floor(left * 0.875), 1)
        duration = standard_gamma(source, sizes, arrivals)
        passes_end = (duration >= left) & (left > 0)
        _update(passes_end, unsettled, arrivals - 1)
        _update(passes_end, chance, left / duration)
        _update(duration < left, count, count + arrivals)
        prims.write(left, maximum(left - duration, 0))
        return any_true(left > 0)

    repeat_while(jump)
    return prims.cast(count, "int64") + _by_halving(source, sizes, unsettled, chance)


@_distribution
def negative_binomial(source: Any, sizes: Shape, n: Positive, p: Probability) -> Any:
    return poisson(source, sizes, gamma(source, sizes, n, (1 - p) / p))


@_distribution
def _power(source: Any, sizes: Shape, a: Positive) -> Any:
    return power(-elementwise(ops.Expm1Op, -bit_generators.exponential(source, sizes)), 1 / a)


@_distribution
def noncentral_chisquare(source: Any, sizes: Shape, df: Positive, nonc: NotNegative) -> Any:
    return chisquare(
        source, sizes, df + prims.cast(poisson(source, sizes, nonc / 2), "float64") * 2
    )


@_distribution
def noncentral_f(
    source: Any, sizes: Shape, dfnum: Positive, dfden: Positive, nonc: NotNegative
) -> Any:
    above = noncentral_chisquare(source, sizes, dfnum, nonc) * dfden
    return above / (chisquare(source, sizes, dfden) * dfnum)


@_distribution
def logseries(source: Any, sizes: Shape, p: Probability) -> Any:
    check(all_true(p < 1), ValueError, "p must be below 1")
    return geometric(source, sizes, power(1 - p, bit_generators.uniform(source, sizes)))


@_distribution
def zipf(source: Any, sizes: Shape, a: Real) -> Any:
    """Draw from the Zipf distribution, by Devroye's rejection method."""
    check(all_true(a > 1), ValueError, "a must be above 1")

    def propose(sizes: Shape, a: Tensor) -> tuple[Tensor, Tensor]:
        top = power(2, a - 1)
        x = floor(exp(bit_generators.exponential(source, sizes) / (a - 1)))
        ratio = power(1 / x + 1, a - 1)
        rejected = bit_generators.uniform(source, sizes) * x * (ratio - 1) / (top - 1) > ratio / top
        return x, rejected | (x >= 2.0**63)

    return prims.cast(_first_accepted(sizes, propose, a), "int64")


@_distribution
def vonmises(source: Any, sizes: Shape, mu: Real, kappa: NotNegative) -> Any:
    """Draw from the von Mises distribution, by Best and Fisher's rejection method."""
    kappa = maximum(kappa, 1e-100)
    centre = (sqrt(kappa * kappa * 4 + 1) + 1) / (kappa * 2)

    def propose(sizes: Shape, kappa: Tensor, centre: Tensor) -> tuple[Tensor, Tensor]:
        z = elementwise(ops.CosOp, bit_generators.uniform(source, sizes) * math.pi)
        cosine = (centre * z + 1) / (centre + z)
        gap = kappa * (centre - cosine)
        return cosine, log(gap / bit_generators.uniform(source, sizes)) + 1 < gap

    angle = elementwise(ops.AcosOp, _first_accepted(sizes, propose, kappa, centre))
    turned = mu + copysign(angle, bit_generators.uniform(source, sizes) - 0.5)
    return (turned + math.pi) % (2 * math.pi) - math.pi


@_distribution
def hypergeometric(
    source: Any, sizes: Shape, ngood: NotNegative, nbad: NotNegative, nsample: NotNegative
) -> Any:
    """Draw from the hypergeometric distribution, by taking from the urn one by one."""
    check(all_true(nsample <= ngood + nbad), ValueError, "ngood + nbad < nsample")
    count, drawn = prims.full(sizes, 0, "float64", "array"), scalar(0, "float64")

    def draw_one() -> Any:
        is_good = bit_generators.uniform(source, sizes) * (ngood + nbad - drawn) < ngood - count
        _update(is_good & (drawn < nsample), count, count + 1)
        prims.write(drawn, drawn + 1)
        return any_true(drawn < nsample)

    repeat_while(draw_one)
    return prims.cast(count, "int64")
