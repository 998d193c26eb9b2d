"""The incomplete gamma and beta functions, their inverses, and the distributions built on them.

Each element takes as many terms as it needs, so these are loops over NumPy scalars.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special as sc
from numpy.typing import NDArray

from tensorscript.frontend.lib.algorithms.basics import all_true, minimum, sqrt
from tensorscript.frontend.lib.algorithms.special.bessel import rounding_of
from tensorscript.frontend.lib.scipy.special.elementary import (
    STIRLING,
    log_beta,
    stirling_error,
)
from tensorscript.frontend.lib.scipy.special.fits import (
    copysign,
    each,
    exp,
    floor,
    lgamma,
    log,
    log1p,
    special,
)
from tensorscript.frontend.staging.prims import where
from tensorscript.frontend.staging.registry import from_source
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, scalar
from tensorscript.ir.errors import ValueLimitError

_ZERO, _ONE = np.float64(0), np.float64(1)
_EPSILON, _LEAST_ROOT = 3e-16, 2.3e-308
_MOST_TERMS, _MOST_STEPS = 10_000_000, 200
# Where both parameters exceed this, the beta function's terms are too many to stay accurate.
_HUGE = 1e8
_BOTH_HUGE = "the incomplete beta function loses digits where both parameters exceed 1e8"
_NEAR_UNDERFLOW = "this function loses digits in a tail that comes near the least float"
_UNSETTLED = "this inverse loses digits for such extreme parameters"
# From this shape on, and this near the mean, the gamma function takes Temme's expansion.
_UNIFORM, _NEAR = 200, 0.3
# The series of (log(gamma(2 + a)) / a - 1 + Euler's constant) / a, from its highest power.
_LOG_FACTORIAL = np.array([sc.zetac(k) / k * (-1) ** k for k in range(28, 1, -1)])


def _temme_table(rows: int, columns: int) -> NDArray[np.float64]:
    """The coefficients of Temme's expansion in 1 / a and in eta, from the highest powers."""
    count = columns + 2 * rows
    # The series of gap / eta, where eta**2 / 2 = gap - log(1 + gap), and then of its inverse.
    gap, inverse = [1.0], [1.0]
    for n in range(1, count + 1):
        inner = sum(gap[at] * gap[n - at] for at in range(1, n))
        gap.append(gap[-1] / (n + 2) - inner / 2)
        inverse.append(-sum(gap[at] * inverse[n - at] for at in range(1, n + 1)))
    table = [inverse[1:]]
    for _ in range(1, rows):
        last = table[-1]
        table.append([(n + 2) * it - last[1] * table[0][n] for n, it in enumerate(last[2:])])
    return np.array([row[columns - 1 :: -1] for row in table[::-1]])


_TEMME = _temme_table(7, 16)


@from_source
def _polynomial(coefficients: Any, x: Any) -> Any:
    total = _ZERO
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


_ODD_INVERSES = 1 / np.arange(37.0, 2, -2)


@from_source
def _log_below_tangent(gap: Any) -> Any:
    """log(1 + gap) - gap, which would cancel, for a gap below a half."""
    u = gap / (2 + gap)
    return (2 * u * u * _polynomial(_ODD_INVERSES, u * u) - gap) * u


@from_source
def _falloff(a: Any, x: Any, excess: Any) -> Any:
    """(x / a)**a * exp(-excess), where excess = x - a."""
    if abs(excess) < a * 0.5:
        return np.exp(a * _log_below_tangent(excess / a))
    ratio = x / a
    if not 1e-300 < ratio < 1e300:
        return np.exp(a * (np.log(x) - np.log(a)) - excess)
    # A power rounds less than a large exponent does, but it must not overflow.
    if a < 50 and excess < 700:
        return ratio**a * np.exp(-excess)
    return np.exp(a * np.log(ratio) - excess)


@from_source
def _log_factorial_slope(a: Any) -> Any:
    """log(gamma(1 + a)) / a, for an `a` below a half."""
    return _polynomial(_LOG_FACTORIAL, a) * a - np.euler_gamma + (1 - np.log1p(a) / a)


def _require_range(is_within: Tensor, reason: str) -> None:
    hint = "Call SciPy for these outside the compiled function."
    check(all_true(is_within), ValueLimitError, f"{reason}. {hint}")


def _gamma_scale(a: Tensor) -> Tensor:
    """a**a * exp(-a) / gamma(a)."""
    small = exp(a * log(a) - a - lgamma(a + 1)) * a
    return where(a < 8, small, sqrt(a / math.tau) * exp(-stirling_error(a)))


@from_source
def _upper_gamma_near_zero(a: Any, x: Any) -> Any:
    """The series in x, whose first term is taken from 1 without cancelling."""
    total, term = _ZERO, _ONE
    for count in range(1, 24):
        term *= -x / count
        total += term / (a + count)
    first = a * (np.log(x) - _log_factorial_slope(a))
    return -np.expm1(first) - np.exp(first) * a * total


@from_source
def _gamma_tail(a: Any, scale: Any, x: Any, is_upper: bool) -> tuple[Any, Any]:
    """One tail, and x times the density."""
    gap, falloff = (x - a) / a, _falloff(a, x, x - a)
    weight = falloff * scale
    if a >= _UNIFORM and abs(gap) < _NEAR:
        depth, total = np.copysign(np.sqrt(-a * _log_below_tangent(gap)), gap), _ZERO
        for row in _TEMME:
            total = total / a + _polynomial(row, depth * np.sqrt(2 / a))
        rest = total * falloff / np.sqrt(math.tau * a)
        side = 1.0 if is_upper else -1.0
        return math.erfc(side * depth) * 0.5 + side * rest, weight
    is_far, count = x >= a + 1, 0
    if is_far:
        upper, lower = np.float64(np.inf), 1 / (x - a + 1)
        total, change = lower, _ZERO
        while abs(change - 1) > _EPSILON and count < _MOST_TERMS:
            count += 1
            above, below = count * (a - count), x - a + (2 * count + 1)
            lower, upper = 1 / (above * lower + below), below + above / upper
            change = upper * lower
            total *= change
    else:
        if is_upper and a < 0.5:
            return _upper_gamma_near_zero(a, x), weight
        total = term = 1 / a
        while term > total * 1e-17 and count < _MOST_TERMS:
            count += 1
            term *= x / (a + count)
            total += term
    return (total * weight if is_far == is_upper else 1 - total * weight), weight


def _incomplete_gamma(a: Tensor, x: Tensor, *, upper: bool) -> Tensor:
    # Outside the domain, the series would not end.
    found = each(_of_gamma(upper), a, _gamma_scale(a), where((a >= 0) & (x >= 0), x, math.nan))
    is_all, is_none = (a == 0) | (x == math.inf), (x == 0) | (a == math.inf)
    found = where(is_all, float(not upper), where(is_none, float(upper), found))
    return where((a >= 0) & (x >= 0) & ~(is_all & is_none), found, math.nan)


@from_source
def _of_gamma(is_upper: bool) -> Any:
    return lambda a, scale, x: _gamma_tail(a, scale, x, is_upper)[0]


def _beta_scale(a: Tensor, b: Tensor) -> Tensor:
    """x * (1 - x) times the density, at the mean."""
    return _gamma_scale(a) * (_gamma_scale(b) / _gamma_scale(a + b))


_STIRLING = np.array(STIRLING)


@from_source
def _upper_beta_near_zero(a: Any, b: Any, x: Any) -> Any:
    """The series in x, whose first term is taken from 1 without cancelling."""
    # Most of `first` is log(gamma(a + b) / gamma(b)), in terms that each vanish with a.
    first, z = -a * _log_factorial_slope(a), b
    while z < 8:
        first, z = first - np.log1p(a / z), z + 1
    growth = np.log1p(a / z)
    first += a * np.log(x * (z + a)) + ((z - 0.5) * growth - a)
    for at in range(len(_STIRLING)):
        first += _STIRLING[at] * z ** (-1.0 - 2 * at) * np.expm1((-1 - 2 * at) * growth)
    total, term, count = _ZERO, _ONE, 0
    while abs(term) > 1e-18:
        count += 1
        term *= (count - b) * x / count
        total += term / (a + count)
    return -np.expm1(first) - np.exp(first) * a * total


@from_source
def _beyond_mean(a: Any, b: Any, x: Any) -> Any:
    """(a + b) * x - a, rounded once."""
    total = a + b
    lost = np.minimum(a, b) - (total - np.maximum(a, b))
    return total * x - a + (rounding_of(total, x) + lost * x if total < 1e300 else _ZERO)


@from_source
def _beta_falloff(a: Any, b: Any, x: Any, y: Any) -> tuple[Any, Any]:
    """x**a * y**b over its value at the mean, and (a + b) * x - a."""
    # The lesser of x and y is the exact one.
    gap = _beyond_mean(a, b, x) if x < y else -_beyond_mean(b, a, y)
    return _falloff(a, x * (a + b), gap) * _falloff(b, y * (a + b), -gap), gap


@from_source
def _beta_tail(a: Any, b: Any, scale: Any, x: Any, y: Any) -> tuple[Any, Any]:
    """The lower tail at x = 1 - y, and x * y times the density."""
    falloff, gap = _beta_falloff(a, b, x, y)
    weight = falloff * scale
    is_flipped = gap > y - x
    if is_flipped:
        a, b, x, y, gap = b, a, y, x, -gap
        if a < 0.5 and x > 0:
            return _upper_beta_near_zero(a, b, x), weight
    # The even part of the continued fraction, as a recurrence that divides only to rescale.
    shift = 1 - gap
    below = a * shift / (a + 1)
    top, bottom, total, change, count = _ZERO, 1 / below, 1 / below, 1 / below, 0
    while change > _EPSILON * total and count < _MOST_TERMS:
        count += 1
        odd = a + (2 * count - 1)
        part = count * (b - count) * x / odd
        above = (a + (count - 1)) * (a + b + (count - 1)) * x * part / odd
        below = count + part + (a + count) * (shift + count * (1 + y)) / (odd + 2)
        inverse = 1 / (above * bottom + below)
        top, total, before = total * inverse, (above * top + below * total) * inverse, total
        bottom, change = inverse, abs(total - before)
    return (1 - total * weight if is_flipped else total * weight), weight


@from_source
def _lower_beta(a: Any, b: Any, scale: Any, x: Any, y: Any) -> Any:
    return _beta_tail(a, b, scale, x, y)[0]


def _incomplete_beta(a: Tensor, b: Tensor, x: Tensor, y: Tensor) -> Tensor:
    is_valid = (a >= 0) & (b >= 0) & (x >= 0) & (y >= 0)
    found = each(_lower_beta, a, b, _beta_scale(a, b), where(is_valid, x, math.nan), y)
    at_zero, at_one = (a == 0) | (b == math.inf), (b == 0) | (a == math.inf)
    is_inside = is_valid & (x > 0) & (y > 0) & ~(at_zero | at_one)
    is_sure = (minimum(a, b) <= _HUGE) | (found == 0) | (found == 1)
    _require_range(is_sure | ~is_inside, _BOTH_HUGE)
    _require_range(~(is_inside & (a < 1) & (x * (a + b) < _LEAST_ROOT)), _NEAR_UNDERFLOW)
    found = where(x == 0, 0, where((y == 0) | at_zero, 1, where(at_one, 0, found)))
    return where(is_valid & ~(at_zero & at_one), found, math.nan)


@from_source
def _solve(tail_at: Any, goal: Any, start: Any, direction: Any, size: Any) -> Any:
    """Newton's method on the logarithms of a tail and of its variable, in which it is concave.

    The tail's width falls with the root of `size`. It gives NaN if it does not settle.
    """
    step, value, last = _ONE, start, start
    for count in range(1, _MOST_STEPS):
        tail, slope = tail_at(value)
        if tail > 1e-305 or count == 1:
            most = np.minimum(2.0**count, 700.0)
            step = direction * np.log(goal / tail) * tail / slope
            step, last = np.minimum(np.maximum(step, -most), most), value
            if not abs(step) > 1e-9 / np.sqrt(size + 1) + 3e-16:
                return value * np.exp(step)
            if value == _LEAST_ROOT and step < 0:
                return _ZERO
        else:
            step *= 0.5  # It has gone too far.
        value = np.maximum(last * np.exp(step), _LEAST_ROOT)
    return np.float64(np.nan)


def _root(kernel: Callable[..., Any], goal: Tensor, *parameters: Tensor) -> Tensor:
    found = each(kernel, goal, *parameters)
    _require_range((found == found) | (goal != goal), _UNSETTLED)
    return found


@from_source
def _gamma_root(goal: Any, a: Any, scale: Any, direction: Any) -> Any:
    return _solve(lambda x: _gamma_tail(a, scale, x, direction < 0), goal, a, direction, a)


def _goal(is_valid: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """The lesser tail, or NaN where there is nothing to solve."""
    goal = where(is_valid & (lower > 0) & (upper > 0), minimum(lower, upper), math.nan)
    _require_range(~(goal < 1e-300), _NEAR_UNDERFLOW)
    return goal


def _inverse_gamma(a: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    goal = _goal((a > 0) & (a < math.inf), lower, upper)
    found = _root(_gamma_root, goal, a, _gamma_scale(a), copysign(1.0, upper - lower))
    return where(a >= 0, where(lower == 0, 0, where(upper == 0, math.inf, found)), math.nan)


@from_source
def _beta_root(goal: Any, a: Any, b: Any, scale: Any) -> Any:
    def tail_at(odds: Any) -> Any:
        x = odds / (1 + odds) if odds < 1 else 1 / (1 + 1 / odds)
        return _beta_tail(a, b, scale, x, 1 / (1 + odds))

    return _solve(tail_at, goal, a / b, 1.0, np.minimum(a, b))


def _beta_odds(a: Tensor, b: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """The x / (1 - x) at which the incomplete beta function has these tails."""
    is_low, is_valid = lower <= upper, (a > 0) & (b > 0) & (lower >= 0) & (upper >= 0)
    goal = _goal(is_valid, lower, upper)
    _require_range(~((minimum(a, b) > _HUGE) & (goal > 0)), _BOTH_HUGE)
    found = _root(_beta_root, goal, where(is_low, a, b), where(is_low, b, a), _beta_scale(a, b))
    found = where(minimum(lower, upper) == 0, 0, found)
    return where(is_valid, where(is_low, found, 1 / found), math.nan)


def _inverse_beta(a: Tensor, b: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    return 1 / (1 + 1 / _beta_odds(a, b, lower, upper))


@special("stdtr")
def _student(freedom: Tensor, t: Tensor) -> Tensor:
    # So many degrees of freedom give the normal distribution, to rounding.
    count = minimum(freedom, 1e20)
    x, y = 1 / (1 + t * t / count), 1 / (1 + count / (t * t))
    tail = _incomplete_beta(count * 0.5, scalar(0.5, "float64"), x, y) * 0.5
    return where(freedom > 0, where(t < 0, tail, 1 - tail), math.nan)


@special("stdtrit")
def _student_quantile(freedom: Tensor, p: Tensor) -> Tensor:
    count, half = minimum(freedom, 1e20), scalar(0.5, "float64")
    odds = _beta_odds(count * 0.5, half, minimum(p, 1 - p) * 2, abs(p * 2 - 1))
    _require_range(~((odds == 0) & (p > 0) & (p < 1)), _NEAR_UNDERFLOW)
    return copysign(sqrt(count) / sqrt(odds), where(p == 0, 1, p - 0.5))


def _fisher(m: Tensor, n: Tensor, x: Tensor, *, upper: bool) -> Tensor:
    sides = (m * 0.5, 1 / (1 + n / (m * x))), (n * 0.5, 1 / (1 + m * x / n))
    (a, near), (b, far) = sides[::-1] if upper else sides
    found = _incomplete_beta(a, b, near, far)
    is_undefined = (n == math.inf) | (m == math.inf)
    found = where(x == math.inf, float(not upper), where(is_undefined, math.nan, found))
    return where((m > 0) & (n > 0) & (x >= 0), found, math.nan)


def _poisson(k: Tensor, mean: Tensor, *, upper: bool) -> Tensor:
    found = _incomplete_gamma(floor(k) + 1, mean, upper=not upper)
    return where(k < 0, math.nan, where(mean == 0, float(not upper), found))


def _times_log(x: Tensor, logarithm: Tensor) -> Tensor:
    return where(x == 0, 0, x * logarithm)


@from_source
def _only_falloff(a: Any, b: Any, x: Any) -> Any:
    return _beta_falloff(a, b, x, 1 - x)[0]


def _beta_density(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Logarithms lose digits, so they serve only at the ends and near underflow."""
    plain = _times_log(a - 1, log(x)) + _times_log(b - 1, log1p(-x)) - log_beta(a, b)
    weight = each(_only_falloff, a, b, x) * _beta_scale(a, b)
    return where(weight > 1e-300, weight / (x * (1 - x)), exp(plain))


special("gammainc")(lambda a, x: _incomplete_gamma(a, x, upper=False))
special("gammaincc")(lambda a, x: _incomplete_gamma(a, x, upper=True))
special("gammaincinv")(lambda a, p: _inverse_gamma(a, p, 1 - p))
special("gammainccinv")(lambda a, q: _inverse_gamma(a, 1 - q, q))
special("betainc")(lambda a, b, x: _incomplete_beta(a, b, x, 1 - x))
special("betaincc")(lambda a, b, x: _incomplete_beta(b, a, 1 - x, x))
special("betaincinv")(lambda a, b, p: _inverse_beta(a, b, p, 1 - p))
special("betainccinv")(lambda a, b, q: _inverse_beta(a, b, 1 - q, q))
special("chdtr")(lambda v, x: _incomplete_gamma(v * 0.5, x * 0.5, upper=False))
special("chdtrc")(lambda v, x: _incomplete_gamma(v * 0.5, x * 0.5, upper=True))
special("chdtri")(lambda v, q: _inverse_gamma(v * 0.5, 1 - q, q) * 2)
special("fdtr")(lambda m, n, x: _fisher(m, n, x, upper=False))
special("fdtrc")(lambda m, n, x: _fisher(m, n, x, upper=True))
special("fdtri")(lambda m, n, p: _beta_odds(m * 0.5, n * 0.5, p, 1 - p) * n / m)
special("pdtr")(lambda k, mean: _poisson(k, mean, upper=False))
special("pdtrc")(lambda k, mean: _poisson(k, mean, upper=True))
# These serve `scipy.stats`, which has checked the arguments.
special("_beta_pdf")(_beta_density)
special("_beta_ppf")(lambda p, a, b: _inverse_beta(a, b, p, 1 - p))
special("_binom_pmf")(lambda k, n, p: _beta_density(p, k + 1, n - k + 1) / (n + 1))
special("_binom_cdf")(lambda k, n, p: _incomplete_beta(n - k, k + 1, 1 - p, p))
special("_binom_sf")(lambda k, n, p: _incomplete_beta(k + 1, n - k, p, 1 - p))
