"""The error, normal, gamma and beta functions, and the small ones of statistics."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import scipy.special as sc

from tensorscript.frontend.core.state.gradients import detach
from tensorscript.frontend.lib.algorithms.basics import all_true, maximum, minimum
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.lib.algorithms.special import normal_quantile
from tensorscript.frontend.lib.algorithms.special.chebyshev import fitted
from tensorscript.frontend.lib.numpy.math.formulas import FORMULAS
from tensorscript.frontend.lib.scipy.arguments import own_source, twin
from tensorscript.frontend.lib.scipy.special.fits import (
    copysign,
    cos,
    erf,
    erfc,
    exp,
    expm1,
    floor,
    lgamma,
    log,
    log1p,
    power,
    rint,
    sin,
    special,
)
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.prims import where
from tensorscript.frontend.staging.tensors import Tensor

_ROOT_HALF = math.sqrt(0.5)
STIRLING = (
    1 / 12,
    -1 / 360,
    1 / 1260,
    -1 / 1680,
    1 / 1188,
    -691 / 360360,
    1 / 156,
    -3617 / 122400,
)
# From here on, Stirling's series is exact to rounding.
_LARGE = 8
_LARGEST_FACTORIAL, _MOST_FACTORS = 170, 19

special("erf")(erf)
special("erfc")(erfc)
special("log1p")(log1p)
special("expm1")(expm1)
special("exp2")(FORMULAS[np.exp2])
special("cbrt")(FORMULAS[np.cbrt])
special("round")(rint)
special("exp10")(lambda x: power(10.0, x))
special("expit")(lambda x: 1 / (1 + exp(-x)))
special("log_expit")(lambda x: minimum(x, 0) - log1p(exp(-abs(x))))
special("ndtr")(lambda x: erfc(x * -_ROOT_HALF) * 0.5)
special("xlogy")(lambda x, y: where((x == 0) & (y == y), 0, x * log(y)))
special("xlog1py")(lambda x, y: where((x == 0) & (y == y), 0, x * log1p(y)))
special("entr")(lambda x: where(x < 0, -math.inf, where(x == 0, 0, -x * log(x))))
special("gammaln")(lambda x: where(x == -math.inf, x, lgamma(x)))
special("loggamma")(lambda x: where(x < 0, math.nan, lgamma(x)))


@special("logit")
def _logit(p: Tensor) -> Tensor:
    odds = (p * 2 - 1) / (1 - p)
    return where(p < 0.25, log(p / (1 - p)), log1p(odds))


@special("exprel")
def _relative_exp(x: Tensor) -> Tensor:
    return where(x == 0, 1, where(x == math.inf, x, expm1(x) / x))


@special("boxcox")
def _box_cox(x: Tensor, exponent: Tensor) -> Tensor:
    return where(abs(exponent) < 1e-19, log(x), expm1(exponent * log(x)) / exponent)


@special("huber")
def _huber(delta: Tensor, r: Tensor) -> Tensor:
    loss = where(abs(r) <= delta, r * r * 0.5, delta * (abs(r) - delta * 0.5))
    return where(delta < 0, math.inf, loss)


def _divergence(x: Tensor, y: Tensor, inside: Tensor, at_zero: Tensor | float) -> Tensor:
    outside = where((x == 0) & (y >= 0), at_zero, prims.full((), math.inf, x.dtype, "array"))
    return where((x != x) | (y != y), math.nan, where((x > 0) & (y > 0), inside, outside))


@special("rel_entr")
def _relative_entropy(x: Tensor, y: Tensor) -> Tensor:
    ratio = x / y
    is_normal = (ratio > 1e-300) & (ratio < math.inf)
    far = where(is_normal, log(ratio), log(x) - log(y))
    return _divergence(x, y, x * where((ratio > 0.5) & (ratio < 2), log1p((x - y) / y), far), 0.0)


special("kl_div")(lambda x, y: _divergence(x, y, x * log(x / y) - x + y, y))

_scaled_tail = fitted(lambda t: sc.erfcx(4 / t - 4) * (8 / t - 7), 0, 1)


def _erfcx_of_positive(x: Tensor) -> Tensor:
    return _scaled_tail(4 / (x + 4)) * 0.5 / (x + 0.5)


@special("erfcx")
def _erfcx(x: Tensor) -> Tensor:
    scaled = _erfcx_of_positive(abs(x))
    return where(x < 0, exp(x * x) * 2 - scaled, scaled)


@special("log_ndtr")
def _log_ndtr(x: Tensor) -> Tensor:
    t = abs(x) * _ROOT_HALF
    scaled = _erfcx_of_positive(t) * 0.5
    return where(x < 0, log(scaled) - t * t, log1p(-scaled * exp(-t * t)))


special("ndtri")(normal_quantile.ndtri)
special("erfinv")(normal_quantile.erfinv)
special("erfcinv")(normal_quantile.erfcinv)


def stirling_error(x: Tensor) -> Tensor:
    """What Stirling's formula lacks of log(gamma(x)), for a large x."""
    inverse_square = 1 / (x * x)
    total = inverse_square * STIRLING[-1]
    for term in STIRLING[-2:0:-1]:
        total = (total + term) * inverse_square
    return (total + STIRLING[0]) / x


def _rising(x: Tensor) -> Tensor:
    """The ratio of gamma(x + _LARGE) to gamma(x)."""
    return math.prod((x + step for step in range(1, _LARGE)), start=x)


def _is_pole(x: Tensor) -> Any:
    return (x <= 0) & (x == floor(x))


def _sign_of_gamma(x: Tensor) -> Tensor:
    return where((x < 0) & (floor(x * 0.5) * 2 != floor(x)), -1, x * 0 + 1)


@special("gammasgn")
def _gamma_sign(x: Tensor) -> Tensor:
    ordinary = where(x == math.inf, 1, where(_is_pole(x), math.nan, _sign_of_gamma(x)))
    return where(x == 0, copysign(1.0, x), ordinary)


def _exact_where(is_known: Tensor, exact: Tensor, smooth: Tensor) -> Tensor:
    """Exact values at some points, with the derivative of the general formula."""
    slope = where(abs(smooth) < math.inf, smooth - detach(smooth), 0)
    return where(is_known, detach(exact) + slope, smooth)


def _is_listed(n: Tensor) -> Tensor:
    found: Tensor = (n == floor(n)) & (n >= 0) & (n <= _LARGEST_FACTORIAL)
    return found


def _factorial(n: Tensor) -> Tensor:
    """It is right where `n` is listed."""
    table = prims.constant(sc.gamma(np.arange(_LARGEST_FACTORIAL + 1.0) + 1))
    return prims.gather(table, [prims.cast(where(_is_listed(n), n, 0), "int64")], checked=False)


@special("gamma")
def gamma(x: Tensor) -> Tensor:
    size = minimum(abs(x), 200)
    z = where(size < _LARGE, size + _LARGE, size)
    # The power is taken in two halves, so that only the result can overflow.
    half = power(z, z * 0.5 - 0.25)
    rest = half * exp(-z) * exp(stirling_error(z)) * math.sqrt(math.tau)
    # What rounding took from z, times the slope of the logarithm there.
    restored = (size - (z - _LARGE)) * log(z - 0.5) * rest + rest
    rest = where(size < _LARGE, restored / _rising(size), rest)
    reflected = math.pi / (sin(abs(x - rint(x)) * math.pi) * (size * rest)) / half
    is_listed = _is_listed(x - 1)
    negative = where(_is_pole(x), math.nan, reflected * _sign_of_gamma(x))
    found = where(
        x < 0, negative, _exact_where(is_listed & (x > 0.5), _factorial(x - 1), rest * half)
    )
    return where(size < 1e-17, 1 / x, found)


special("rgamma")(lambda x: where(_is_pole(x), 0, 1 / gamma(x)))

_ROOT_OF_DIGAMMA, _REST_OF_ROOT = 1.4616321449683622, 9.549995429965697e-17
_digamma_far = fitted(lambda t: sc.psi(2 / t) - np.log(2 / t) + 1, 0, 1)
_digamma_near = fitted(lambda x: sc.psi(x) / (x - _ROOT_OF_DIGAMMA - _REST_OF_ROOT), 1, 2)


@special("psi")
def _digamma(x: Tensor) -> Tensor:
    size = where(x < 0, 1 - x, x)
    z = where(size < 1, size + 1, size)
    near = _digamma_near(z) * (z - _ROOT_OF_DIGAMMA - _REST_OF_ROOT) - where(size < 1, 1 / size, 0)
    found = where(size < 2, near, log(size) + (_digamma_far(2 / size) - 1))
    angle = (x - rint(x)) * math.pi
    reflected = where(_is_pole(x), math.nan, found - cos(angle) / sin(angle) * math.pi)
    return where(x < 0, reflected, found)


def log_beta(a: Tensor, b: Tensor) -> Tensor:
    # At two poles that cancel, the function has a limit.
    low, high = minimum(a, b), maximum(a, b)
    cancels = _is_pole(low) & _is_pole(-high) & (high > 0) & (a + b <= 0) & (low > -math.inf)
    low = where(cancels, 1 - a - b, low)
    p, q = minimum(low, high), maximum(low, high)
    total = p + q
    # Where q is large, its own log-gamma would cancel. A small one is first made large.
    is_near = minimum(q, total) < _LARGE
    z, end = where(is_near, q + _LARGE, q), where(is_near, total + _LARGE, total)
    ratio = stirling_error(z) - stirling_error(end) + p - p * log(end) + (z - 0.5) * log1p(-p / end)
    ratio = ratio + where(is_near, log(_rising(total) / _rising(q)), 0)
    found = either(
        all_true(~(p <= 0)),
        lambda: lgamma(p) + ratio,
        lambda: lgamma(p) + where(total > 0, ratio, lgamma(q) - lgamma(total)),
    )
    found = _exact_where((p == 1) | (q == 1), -log(abs(p * q)), found)
    found = where((q == math.inf) & (p < q), -p * math.inf, found)
    is_infinite = where(total == total, _is_pole(p) | _is_pole(q), _is_pole(a) | _is_pole(b))
    return where(is_infinite, math.inf, found)


def _beta(a: Tensor, b: Tensor) -> Tensor:
    sign = _sign_of_gamma(a) * _sign_of_gamma(b) * _sign_of_gamma(a + b)
    # The logarithm of a large result would round, so a small argument is first raised by 1.
    is_plain = (minimum(a, b) > 1e-150) & (a + b < 1e100)
    p, q = (where(is_plain & (it < 1), it + 1, it) for it in (a, b))
    sign = sign * where(p == a, 1, (a + b) / a) * where(q == b, 1, (p + b) / b)
    logarithm = log_beta(p, q)
    found = where((minimum(a, b) > 0) & (a + b == math.inf), 0, exp(logarithm) * sign)
    return where(logarithm == math.inf, logarithm, found)


def _from_gammas(a: Tensor, b: Tensor, found: Tensor, finish: Callable[[Tensor], Tensor]) -> Tensor:
    """`found`, but by a quotient for a negative argument, where logarithms would cancel."""
    sizes = abs(a), abs(b), abs(a + b)
    is_plain = (minimum(a, b) < 0) & ~(_is_pole(a) | _is_pole(b) | _is_pole(a + b))
    is_plain &= (reduce(maximum, sizes) < 150) & (reduce(minimum, sizes) > 1e-20)

    def quotient() -> Tensor:
        p, q = where(is_plain, a, 1), where(is_plain, b, 1)
        p, q = where(abs(p) > abs(q), p, q), where(abs(p) > abs(q), q, p)
        return where(is_plain, finish(gamma(p) / gamma(p + q) * gamma(q)), found)

    result: Tensor = either(all_true(~is_plain), lambda: found, quotient)
    return result


special("betaln")(lambda a, b: _from_gammas(a, b, log_beta(a, b), lambda it: log(abs(it))))


@special("beta")
def _beta_with_limits(a: Tensor, b: Tensor) -> Tensor:
    found = _from_gammas(a, b, _beta(a, b), lambda it: it)
    low, high = minimum(a, b), maximum(a, b)
    at_two_poles = _is_pole(a) & _is_pole(b) & (low > -math.inf) & (floor(b * 0.5) * 2 != b)
    is_negative = at_two_poles | ((high == math.inf) & ~_is_pole(low) & (_sign_of_gamma(low) < 0))
    return where(low == math.inf, math.nan, where(is_negative, -math.inf, found))


@special("binom")
def _binomial(n: Tensor, k: Tensor) -> Tensor:
    # Beyond n it reflects, since n - k would round away the distance from a pole.
    is_beyond, part = (k > n + 1) & ~_is_pole(n + 1), k - rint(k) - (n - rint(n))
    beta = _beta(where(is_beyond, n + 1, n - k + 1), where(is_beyond, k - n, k + 1))
    sine = sin((part - rint(part)) * math.pi) / math.pi
    turns = rint(k) - rint(n) + rint(part)
    sine = where(floor(turns * 0.5) * 2 == turns, sine, -sine)
    smooth = where(is_beyond, sine * beta + 0, 1 / ((n + 1) * beta))
    fewer = where(n == floor(n), minimum(k, n - k), k)
    factors = (where(fewer >= at, (n - (at - 1)) / at, 1) for at in range(1, _MOST_FACTORS + 1))
    listed = where(_is_listed(n), _factorial(n) / _factorial(k) / _factorial(n - k), smooth)
    exact = where(fewer > _MOST_FACTORS, listed, math.prod(factors))
    exact = where(n == floor(n), rint(exact), exact)
    found = _exact_where((k == floor(k)) & (fewer >= 0), exact, smooth)
    return where((_is_pole(n) & (n < 0)) | (n != n), math.nan, found)


@twin(sc.logsumexp)
def _log_sum_exp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """The largest terms are counted apart, so that the others show however small they are."""
    x = np.atleast_1d(a)
    if b is not None or return_sign or x.dtype.kind != "f":
        return own_source(sc.logsumexp)(a, axis, b, keepdims, return_sign)
    top = x.max(axis, keepdims=True, initial=-np.inf)
    count = (x == top).astype(x.dtype).sum(axis, keepdims=True)
    rest = np.where(x == top, 0, np.exp(x - top)).sum(axis, keepdims=True)
    found = np.where(np.isfinite(top), np.log1p(rest / count) + np.log(count) + top, top)
    return found if keepdims else found.sum(axis)
