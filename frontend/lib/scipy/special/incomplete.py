"""The incomplete gamma and beta functions, their inverses, and the distributions built on them.

Each element takes as many terms as it needs, so these are loops over NumPy scalars.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorscript.frontend.lib.algorithms.basics import all_true, minimum, sqrt
from tensorscript.frontend.lib.numpy.mapping import mapped
from tensorscript.frontend.lib.scipy.special.elementary import log_beta, stirling_error
from tensorscript.frontend.lib.scipy.special.fits import (
    copysign,
    exp,
    floor,
    lgamma,
    log,
    log1p,
    sin,
    special,
)
from tensorscript.frontend.staging.prims import where
from tensorscript.frontend.staging.registry import from_source
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, scalar
from tensorscript.ir.errors import ValueLimitError

_ZERO, _ONE = np.float64(0), np.float64(1)
_EPSILON = 3e-16
_MOST_TERMS, _MOST_STEPS = 10_000_000, 200
# Below this parameter, one tail is too near 1 to give the other.
_TINY = 1e-3
# Where both parameters exceed this, rounding x alone costs the beta function its 11th digit.
_HUGE = 1e8
# The series of log(gamma(1 + a)) / a, from its highest power: zeta(k) / k, and Euler's constant.
_LOG_FACTORIAL = (
    -0.207385551028674,
    0.27058080842778454,
    -0.40068563438653143,
    math.pi**2 / 12,
    -np.euler_gamma,
)


def _each(kernel: Callable[..., Any], *operands: Tensor | float) -> Tensor:
    arrays = [it if isinstance(it, Tensor) else scalar(it, "float64") for it in operands]
    return mapped(kernel, arrays, "float64")


def _gamma_scale(a: Tensor) -> Tensor:
    """The logarithm of a**a * exp(-a) / gamma(a)."""
    return where(a < 8, a * log(a) - a - lgamma(a), log(a / math.tau) * 0.5 - stirling_error(a))


@from_source
def _upper_gamma_near_zero(a: Any, x: Any) -> Any:
    """The series in x, whose first term is taken from 1 without cancelling."""
    slope, total, term = _ZERO, _ZERO, _ONE
    for coefficient in _LOG_FACTORIAL:
        slope = slope * a + coefficient
    for count in range(1, 20):
        term *= -x / count
        total += term / (a + count)
    first = a * (np.log(x) - slope)
    return -np.expm1(first) - np.exp(first) * a * total


@from_source
def _gamma_tail(a: Any, scale: Any, x: Any, is_upper: bool) -> tuple[Any, Any]:
    """One tail, and x times the density."""
    gap = (x - a) / a
    logarithm = np.log1p(gap) if abs(gap) < 0.5 else np.log(x) - np.log(a)
    weight = np.exp(scale + (a * logarithm - (x - a)))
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
        if is_upper and a < _TINY:
            return _upper_gamma_near_zero(a, x), weight
        total = term = 1 / a
        while term > total * 1e-17 and count < _MOST_TERMS:
            count += 1
            term *= x / (a + count)
            total += term
    return (total * weight if is_far == is_upper else 1 - total * weight), weight


def _incomplete_gamma(a: Tensor, x: Tensor, *, upper: bool) -> Tensor:
    found = _each(_of_gamma(upper), a, _gamma_scale(a), x)
    is_all, is_none = (a == 0) | (x == math.inf), (x == 0) | (a == math.inf)
    found = where(is_all, float(not upper), where(is_none, float(upper), found))
    return where((a >= 0) & (x >= 0) & ~(is_all & is_none), found, math.nan)


@from_source
def _of_gamma(is_upper: bool) -> Any:
    return lambda a, scale, x: _gamma_tail(a, scale, x, is_upper)[0]


def _beta_scale(a: Tensor, b: Tensor) -> Tensor:
    """The logarithm of x * (1 - x) times the density, at the mean."""
    return _gamma_scale(a) + _gamma_scale(b) - _gamma_scale(a + b)


@from_source
def _beta_tail(a: Any, b: Any, log_scale: Any, x: Any, y: Any) -> tuple[Any, Any]:
    """The lower tail at x = 1 - y, and x * y times the density."""
    # Both are taken relative to the mean, so that large parameters do not cancel.
    gap = b * x - a * y
    log_x = np.log1p(gap / a) if abs(gap) < a * 0.5 else np.log(x) + np.log1p(b / a)
    log_y = np.log1p(-gap / b) if abs(gap) < b * 0.5 else np.log(y) + np.log1p(a / b)
    weight = np.exp(a * log_x + b * log_y + log_scale)
    is_flipped = x * (a + b + 2) > a + 1
    if is_flipped:
        a, b, x, y = b, a, y, x
    # The even part of the continued fraction, as a recurrence that divides only to rescale.
    shift = a * y - b * x + 1
    below = a * shift / (a + 1)
    top, bottom, total, change, count = _ZERO, 1 / below, 1 / below, _ONE, 0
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
def _lower_beta(a: Any, b: Any, log_scale: Any, x: Any, y: Any) -> Any:
    return _beta_tail(a, b, log_scale, x, y)[0]


def _incomplete_beta(a: Tensor, b: Tensor, x: Tensor, y: Tensor) -> Tensor:
    is_valid = (a >= 0) & (b >= 0) & (x >= 0) & (y >= 0)
    found = _each(_lower_beta, a, b, _beta_scale(a, b), where(is_valid, x, math.nan), y)
    at_zero, at_one = (a == 0) | (b == math.inf), (b == 0) | (a == math.inf)
    is_inside = (x > 0) & (y > 0) & ~(at_zero | at_one)
    is_huge = (minimum(a, b) > _HUGE) & (found > 0) & (found < 1)
    has_cancelled = (b < _TINY) & (x * (a + b + 2) > a + 1) & (found < 1e-4)
    message = (
        "the incomplete beta function loses digits where both parameters exceed 1e8, or in the "
        "small tail of one below 1e-3. Call SciPy for these outside the compiled function."
    )
    check(all_true(~(is_inside & (is_huge | has_cancelled))), ValueLimitError, message)
    found = where(x == 0, 0, where((y == 0) | at_zero, 1, where(at_one, 0, found)))
    return where(is_valid & ~(at_zero & at_one), found, math.nan)


@from_source
def _solve(tail_at: Any, goal: Any, place: Any, direction: Any) -> Any:
    """Newton's method on the logarithm of a tail, which is concave in the variable used here."""
    step, count = _ONE, 0
    while abs(step) > 1e-10 and abs(place) < 1500 and count < _MOST_STEPS:
        tail, slope = tail_at(place)
        count += 1
        if tail > 1e-305 or count == 1:
            step = direction * np.log(goal / tail) * tail / slope
            step = np.minimum(np.maximum(step, -count - abs(place)), count + abs(place))
            place += step
        else:
            step *= 0.5  # It has gone too far.
            place -= step
    return place


@from_source
def _gamma_root(a: Any, scale: Any, goal: Any, direction: Any) -> Any:
    def tail_at(place: Any) -> Any:
        return _gamma_tail(a, scale, a * np.exp(place), direction < 0)

    return a * np.exp(_solve(tail_at, goal, _ZERO, direction))


def _inverse_gamma(a: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    goal = where((a > 0) & (lower > 0) & (upper > 0), minimum(lower, upper), math.nan)
    found = _each(_gamma_root, a, _gamma_scale(a), goal, copysign(1.0, upper - lower))
    return where(a >= 0, where(lower == 0, 0, where(upper == 0, math.inf, found)), math.nan)


@from_source
def _beta_root(a: Any, b: Any, log_scale: Any, goal: Any) -> Any:
    def tail_at(place: Any) -> Any:
        return _beta_tail(a, b, log_scale, 1 / (1 + np.exp(-place)), 1 / (1 + np.exp(place)))

    return _solve(tail_at, goal, np.log(a / b), 1.0)


def _beta_log_odds(a: Tensor, b: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """The log(x / (1 - x)) at which the incomplete beta function has these tails."""
    is_low, is_valid = lower <= upper, (a > 0) & (b > 0) & (lower >= 0) & (upper >= 0)
    goal = minimum(lower, upper)
    first, second = where(is_low, a, b), where(is_low, b, a)
    found = _each(
        _beta_root, first, second, _beta_scale(a, b), where(is_valid & (goal > 0), goal, math.nan)
    )
    found = where(goal == 0, -math.inf, found)
    return where(is_valid, where(is_low, found, -found), math.nan)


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
    odds = _beta_log_odds(count * 0.5, half, minimum(p, 1 - p) * 2, abs(p * 2 - 1))
    return copysign(sqrt(count) * exp(odds * -0.5), p - 0.5)


def _fisher(m: Tensor, n: Tensor, x: Tensor, *, upper: bool) -> Tensor:
    sides = (m * 0.5, 1 / (1 + n / (m * x))), (n * 0.5, 1 / (1 + m * x / n))
    (a, near), (b, far) = sides[::-1] if upper else sides
    return where((m > 0) & (n > 0) & (x >= 0), _incomplete_beta(a, b, near, far), math.nan)


def _poisson(k: Tensor, mean: Tensor, *, upper: bool) -> Tensor:
    return where(k < 0, math.nan, _incomplete_gamma(floor(k) + 1, mean, upper=not upper))


def _times_log(x: Tensor, logarithm: Tensor) -> Tensor:
    return where(x == 0, 0, x * logarithm)


def _beta_density(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    plain = _times_log(a - 1, log(x)) + _times_log(b - 1, log1p(-x)) - log_beta(a, b)
    # Near the mean, the terms of that cancel if the parameters are large.
    gap = b * x - a * (1 - x)
    near = a * log1p(gap / a) + b * log1p(-gap / b) + _beta_scale(a, b) - log(x) - log1p(-x)
    return exp(where(abs(gap) < minimum(a, b) * 0.5, near, plain))


special("gammainc")(lambda a, x: _incomplete_gamma(a, x, upper=False))
special("gammaincc")(lambda a, x: _incomplete_gamma(a, x, upper=True))
special("gammaincinv")(lambda a, p: _inverse_gamma(a, p, 1 - p))
special("gammainccinv")(lambda a, q: _inverse_gamma(a, 1 - q, q))
special("betainc")(lambda a, b, x: _incomplete_beta(a, b, x, 1 - x))
special("betaincc")(lambda a, b, x: _incomplete_beta(b, a, 1 - x, x))
special("betaincinv")(lambda a, b, p: 1 / (1 + exp(-_beta_log_odds(a, b, p, 1 - p))))
special("betainccinv")(lambda a, b, q: 1 / (1 + exp(-_beta_log_odds(a, b, 1 - q, q))))
special("chdtr")(lambda v, x: _incomplete_gamma(v * 0.5, x * 0.5, upper=False))
special("chdtrc")(lambda v, x: _incomplete_gamma(v * 0.5, x * 0.5, upper=True))
special("chdtri")(lambda v, q: _inverse_gamma(v * 0.5, 1 - q, q) * 2)
special("fdtr")(lambda m, n, x: _fisher(m, n, x, upper=False))
special("fdtrc")(lambda m, n, x: _fisher(m, n, x, upper=True))
special("fdtri")(lambda m, n, p: exp(_beta_log_odds(m * 0.5, n * 0.5, p, 1 - p)) * n / m)
special("pdtr")(lambda k, mean: _poisson(k, mean, upper=False))
special("pdtrc")(lambda k, mean: _poisson(k, mean, upper=True))
# These serve `scipy.stats`, which has checked the arguments.
special("_beta_pdf")(_beta_density)
special("_beta_ppf")(lambda p, a, b: 1 / (1 + exp(-_beta_log_odds(a, b, p, 1 - p))))
special("_binom_pmf")(lambda k, n, p: _beta_density(p, k + 1, n - k + 1) / (n + 1))
special("_binom_cdf")(lambda k, n, p: _incomplete_beta(n - k, k + 1, 1 - p, p))
special("_binom_sf")(lambda k, n, p: _incomplete_beta(k + 1, n - k, p, 1 - p))

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_ZETA_TERMS = tuple((b / math.factorial(2 * k), 2 * k) for k, b in enumerate(_BERNOULLI, 1))


@from_source
def _hurwitz(s: Any, q: Any) -> Any:
    """The first terms, and the rest by the Euler-Maclaurin formula."""
    total, term = _ZERO, _ONE
    while q < 10 + s and (q < 1 or term > total * 1e-17):
        term = q**-s
        total, q = total + term, q + 1
    series, rising = q / (s - 1) + 0.5, s / q
    for factor, order in _ZETA_TERMS:
        series += rising * factor
        rising *= (s + (order - 1)) * (s + order) / (q * q)
    return total + series * q**-s if q >= 10 + s else total


@special("_zeta")
def zeta(s: Tensor, q: Tensor) -> Tensor:
    is_pole = (q <= 0) & (q == floor(q))
    is_defined = (s > 1) & ~is_pole & ((q > 0) | (s == floor(s)))
    found = _each(_hurwitz, s, where(is_defined, q, math.nan))
    return where((s == 1) | ((s > 1) & is_pole), math.inf, where(is_defined, found, math.nan))


@special("_riemann_zeta")
def _riemann(s: Tensor) -> Tensor:
    """The formula holds to the left of the pole too, and further left the function reflects."""
    right = where(s < -0.01, 1 - s, s)
    found = _each(_hurwitz, right, 1.0)
    half_turns = s * 0.5 - floor(s * 0.25) * 2
    sine = where(half_turns == floor(half_turns), 0, sin(half_turns * math.pi))
    reflected = sine * found * 2 * exp(lgamma(right) - right * math.log(math.tau))
    return where(s < -0.01, reflected, found)
