"""Draws from NumPy's distributions.

Each function takes a source, a shape, and float64 parameters that broadcast to the shape. Its
parameters have NumPy's names and defaults, and their annotations say what NumPy requires.
"""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.lib.algorithms.basics import all_true, any_true, at, maximum, sqrt
from tensorscript.frontend.lib.algorithms.control import repeat_while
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


def _first_accepted(sizes: Shape, propose: Callable[[], tuple[Tensor, Tensor]]) -> Tensor:
    """Rejection sampling. `propose` gives candidates, and which of them are rejected."""
    result = prims.full(sizes, 0, "float64", "array")
    pending = prims.full(sizes, True, "bool", "array")

    def try_once() -> Any:
        candidates, rejected = propose()
        _update(pending, result, candidates)
        prims.write(pending, pending & rejected)
        return any_true(pending)

    repeat_while(try_once)
    return result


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
    base = shape - 1 / 3

    def propose() -> tuple[Tensor, Tensor]:
        x = bit_generators.normal(source, sizes)
        root = x / sqrt(base * 9) + 1
        cube = root * root * root
        bound = x * x * 0.5 + base * (1 - cube + log(cube))
        return base * cube, (cube <= 0) | (-bit_generators.exponential(source, sizes) >= bound)

    return _first_accepted(sizes, propose)


@_distribution
def standard_gamma(source: Any, sizes: Shape, shape: NotNegative) -> Any:
    """Draw from the gamma distribution. A shape below 1 is raised by 1, and the draw corrected."""
    result = _gamma_from_one(source, sizes, prims.where(shape < 1, shape + 1, shape))
    return prims.where(
        shape < 1, result * power(bit_generators.uniform(source, sizes), 1 / shape), result
    )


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
    """Draw from the binomial distribution.

    Each step draws the median of the `n` uniform numbers, which settles half of them.
    """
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
    """Draw from the Poisson distribution.

    Each step jumps over many arrivals. Those of the jump that passes the end are binomial.
    """
    check(all_true(lam < 2.0**63), ValueError, "lam value too large")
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
    return prims.cast(count, "int64") + binomial(source, sizes, unsettled, chance)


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
    top = power(2, a - 1)

    def propose() -> tuple[Tensor, Tensor]:
        x = floor(exp(bit_generators.exponential(source, sizes) / (a - 1)))
        ratio = power(1 / x + 1, a - 1)
        rejected = bit_generators.uniform(source, sizes) * x * (ratio - 1) / (top - 1) > ratio / top
        return x, rejected | (x >= 2.0**63)

    return prims.cast(_first_accepted(sizes, propose), "int64")


@_distribution
def vonmises(source: Any, sizes: Shape, mu: Real, kappa: NotNegative) -> Any:
    """Draw from the von Mises distribution, by Best and Fisher's rejection method."""
    kappa = maximum(kappa, 1e-100)
    centre = (sqrt(kappa * kappa * 4 + 1) + 1) / (kappa * 2)

    def propose() -> tuple[Tensor, Tensor]:
        z = elementwise(ops.CosOp, bit_generators.uniform(source, sizes) * math.pi)
        cosine = (centre * z + 1) / (centre + z)
        gap = kappa * (centre - cosine)
        return cosine, log(gap / bit_generators.uniform(source, sizes)) + 1 < gap

    angle = elementwise(ops.AcosOp, _first_accepted(sizes, propose))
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
