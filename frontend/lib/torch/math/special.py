"""The special functions that the dialect lacks. They are computed in float64."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.state.gradients import detach
from tensorscript.frontend.lib.algorithms import floats
from tensorscript.frontend.lib.algorithms.basics import any_true, maximum, minimum, over_all, spread
from tensorscript.frontend.lib.algorithms.control import either, for_range, repeat_while
from tensorscript.frontend.lib.algorithms.special import normal_quantile
from tensorscript.frontend.lib.torch.binding.axes import full, iota, require
from tensorscript.frontend.lib.torch.binding.definitions import define, define_exact, define_method
from tensorscript.frontend.lib.torch.binding.dtypes import floating, promote_to_float, require_float
from tensorscript.frontend.lib.torch.binding.parameters import Operand
from tensorscript.frontend.lib.torch.math import binary, unary
from tensorscript.frontend.lib.torch.tensor import views
from tensorscript.frontend.staging import kinks, prims
from tensorscript.frontend.staging.memory_notes import Order
from tensorscript.frontend.staging.tensors import Tensor

FAMILY = StandInFamily(order=Order.ELEMENTWISE)

# B2, B4, B6 and so on.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
# From here on, the asymptotic series are exact to rounding.
_LARGE = 12
_MOST_TERMS = 10_000
_MOST_UNROLLED_DEGREE = 8


def special(*names: str, has_gradient: bool = True) -> Callable[[unary.Unary], unary.Unary]:
    """Define a function of one float64 tensor for every dtype.

    PyTorch takes the results of some such functions as constants.
    """

    def register(compute: unary.Unary) -> unary.Unary:
        @define_exact(*names)
        def apply(input: Tensor) -> Tensor:
            x = floating(input if has_gradient else detach(input))
            return prims.cast(compute(prims.cast(x, "float64")), x.dtype)

        return compute

    return register


def _special_pair(*names: str) -> Callable[[binary.Binary], binary.Binary]:
    def register(compute: binary.Binary) -> binary.Binary:
        @define_exact(*names)
        def apply(input: Operand, other: Operand) -> Tensor:
            a, b = views.broadcast_tensors(promote_to_float(input, other))
            return prims.cast(compute(prims.cast(a, "float64"), prims.cast(b, "float64")), a.dtype)

        return compute

    return register


def _by_second(name: str, value: Tensor, first: Tensor, second: Tensor, slope: Tensor) -> Tensor:
    """The value of a function that PyTorch differentiates only by its second argument."""
    reason = f"{name} has no derivative by its first argument"
    refused = kinks.without_derivative(first, reason, "Detach that argument.")
    return kinks.with_slope(value, second + refused, slope)


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """Evaluate a polynomial, whose coefficients come in rising order."""
    start = full((), coefficients[-1], x.dtype)
    return functools.reduce(lambda total, c: total * x + c, coefficients[-2::-1], start)


@special("special_erfcx", "prims::erfcx")
def erfcx(x: Tensor) -> Tensor:
    terms = [(-1) ** k * math.prod(range(1, 2 * k, 2)) for k in range(12)]
    far = polynomial(0.5 / (x * x), terms) / (x * math.sqrt(math.pi))
    return prims.where(x > _LARGE, far, unary.exp(x * x) * unary.erfc(x))


@special("erfinv", "special_erfinv")
def erfinv(x: Tensor) -> Tensor:
    y = normal_quantile.erfinv(x)
    return kinks.with_slope(y, x, unary.exp(y * y) * (math.sqrt(math.pi) / 2))


@special("special_ndtri")
def ndtri(p: Tensor) -> Tensor:
    y = normal_quantile.ndtri(p)
    return kinks.with_slope(y, p, unary.exp(y * y * 0.5) * math.sqrt(math.tau))


@special("special_entr")
def _entropy(x: Tensor) -> Tensor:
    value = prims.where(x < 0, -math.inf, prims.where(x == 0, 0, -x * unary.log(x)))
    return kinks.with_slope(value, x, -1 - unary.log(x))


def _is_pole(x: Tensor) -> Tensor:
    return (x <= 0) & (x <= unary.floor(x))


@special("digamma", "special_digamma", "special_psi")
def digamma(x: Tensor) -> Tensor:
    positive = prims.where(x < 0, 1 - x, x)
    skipped = prims.reduce(1 / (spread(positive, after=1) + iota(_LARGE, x.dtype)), "add", [-1])
    far = positive + _LARGE
    series = polynomial(1 / (far * far), [0, *(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))])
    result = unary.log(far) - 0.5 / far - series - skipped
    reflected = result - math.pi / unary.tan((x - unary.trunc(x)) * math.pi)
    result = prims.where(x == 0, -1 / x, result)
    # As a sum, it keeps its infinite slope at a pole.
    reflected = reflected + prims.where(_is_pole(x), full((), math.nan, x.dtype), 0)
    return prims.where(x < 0, reflected, result)


@_special_pair("special_zeta")
def _zeta_with_slope(s: Tensor, q: Tensor) -> Tensor:
    return _by_second("zeta", zeta(s, q), s, q, -s * zeta(s + 1, q))


def zeta(s: Tensor, q: Tensor) -> Tensor:
    """Hurwitz's zeta function: its first terms, and the rest by the Euler-Maclaurin formula."""
    is_defined = (s > 1) & ((q > 0) | ((s == unary.floor(s)) & ~_is_pole(q)))
    lowest = over_all(prims.where(is_defined & (q < 0), q, 0), "min")
    count = prims.item(prims.cast(minimum(-lowest, 2**40), "int64")) + 2 * _LARGE
    total = full(q.shape, 0, q.dtype)
    for_range(count, lambda k: prims.write(total, total + binary.power(q + k, -s)))
    far = q + count
    series, rising = far / (s - 1) + 0.5, s / far
    for k, bernoulli in enumerate(_BERNOULLI, 1):
        series = series + rising * (bernoulli / math.factorial(2 * k))
        rising = rising * (s + (2 * k - 1)) * (s + 2 * k) / (far * far)
    is_infinite = (s == 1) | ((s > 1) & _is_pole(q))
    undefined = prims.where(is_infinite, math.inf, full((), math.nan, q.dtype))
    return prims.where(is_defined, total + series * binary.power(far, -s), undefined)


@define_method("polygamma")
def _polygamma_method(input: Tensor, n: int) -> Tensor:
    return polygamma(n, input)


@define("polygamma", "special_polygamma", as_method=False)
def polygamma(n: int, input: Tensor) -> Tensor:
    require(n >= 0, "polygamma(n, x) does not support negative n.")
    x = prims.cast(input, "float64")
    if n == 0:
        return prims.cast(digamma(x), floating(input).dtype)
    result = zeta(full((), n + 1, x.dtype), x) * float((-1) ** (n + 1) * math.factorial(n))
    return prims.cast(result, floating(input).dtype)


def _gamma_series(a: Tensor, x: Tensor) -> Tensor:
    """The lower incomplete function, over x**a * exp(-x). It converges fast for x < a + 1."""
    term, total, divisor = 1 / a, 1 / a, prims.copy(a)

    def add_term() -> Any:
        prims.write(divisor, divisor + 1)
        prims.write(term, term * x / divisor)
        prims.write(total, total + term)
        return any_true(abs(term) > abs(total) * 1e-17)

    repeat_while(add_term)
    return total


def _gamma_fraction(a: Tensor, x: Tensor) -> Tensor:
    """The upper incomplete function, over x**a * exp(-x), by Lentz's method for x >= a + 1."""
    step, upper, lower = full((), 0, a.dtype), full(a.shape, math.inf, a.dtype), 1 / (x - a + 1)
    total = prims.copy(lower)

    def refine() -> Any:
        prims.write(step, step + 1)
        numerator, denominator = step * (a - step), x - a + (step * 2 + 1)
        prims.write(lower, 1 / (numerator * lower + denominator))
        prims.write(upper, denominator + numerator / upper)
        prims.write(total, total * upper * lower)
        return any_true(abs(upper * lower - 1) > 1e-15) & (prims.item(step) < _MOST_TERMS)

    repeat_while(refine)
    return total


def _incomplete_gamma(a: Tensor, x: Tensor, *, lower: bool) -> Tensor:
    is_near = x < a + 1
    weight = unary.exp(a * unary.log(x) - x - unary.lgamma(a))
    near = _gamma_series(a, prims.where(is_near, x, 0)) * weight
    far = _gamma_fraction(a, prims.where(is_near, math.nan, x)) * weight
    near = prims.where(unary.isposinf(a), 0, near)
    far = prims.where(unary.isposinf(x) | (a == 0), 0, far)
    near = prims.where(a == 0, prims.where(x > 0, 1, x * math.nan), near)
    result = prims.where(is_near, near, 1 - far) if lower else prims.where(is_near, 1 - near, far)
    result = prims.where(~(a < 0) & (x >= 0) & ~(unary.isinf(a) & unary.isinf(x)), result, math.nan)
    slope = unary.exp((a - 1) * unary.log(x) - x - unary.lgamma(a))
    return _by_second("igamma" if lower else "igammac", result, a, x, slope if lower else -slope)


_special_pair("igamma", "special_gammainc")(functools.partial(_incomplete_gamma, lower=True))
_special_pair("igammac", "special_gammaincc")(functools.partial(_incomplete_gamma, lower=False))

# Each family has P(0) = 1. This is its P(1), and P(k + 1) from x, k, P(k) and P(k - 1).
Recurrence = Callable[[Tensor, Any, Tensor, Tensor], Tensor]
_CHEBYSHEV_STARTS: dict[str, unary.Unary] = {
    "t": lambda x: x,
    "u": lambda x: x * 2,
    "v": lambda x: x * 2 - 1,
    "w": lambda x: x * 2 + 1,
}
_FAMILIES: dict[str, tuple[unary.Unary, Recurrence]] = {
    "hermite_polynomial_h": (lambda x: x * 2, lambda x, k, p, q: (x * p - q * k) * 2),
    "hermite_polynomial_he": (lambda x: x, lambda x, k, p, q: x * p - q * k),
    "laguerre_polynomial_l": (
        lambda x: 1 - x,
        lambda x, k, p, q: ((2 * k + 1 - x) * p - q * k) / (k + 1),
    ),
    "legendre_polynomial_p": (
        lambda x: x,
        lambda x, k, p, q: (x * p * (2 * k + 1) - q * k) / (k + 1),
    ),
}


def _define_polynomial(name: str, first: unary.Unary, following: Recurrence) -> None:
    def by_loop(x: Tensor, degrees: Tensor, highest: Any) -> Tensor:
        even, odd = full(x.shape, 1, x.dtype), prims.copy(first(x))

        def raise_twice(trip: Any) -> None:
            for k, new, old in (2 * trip + 1, even, odd), (2 * trip + 2, odd, even):
                prims.write(new, prims.where(degrees > k, following(x, k, old, new), new))

        for_range(highest // 2, raise_twice)
        return prims.where(degrees < 0, 0, prims.where(degrees & 1 == 0, even, odd))

    @define_exact(f"special_{name}")
    def evaluate(input: Operand, other: Operand) -> Tensor:
        given, n = views.broadcast_tensors(promote_to_float(input, other))
        x, degrees = prims.cast(detach(given), "float64"), prims.cast(n, "int64")
        x = x * 2 - 1 if name.startswith("shifted") else x
        if isinstance(other, int) and 1 < other <= _MOST_UNROLLED_DEGREE:
            earlier, latest = full((), 1, x.dtype), first(x)
            for k in range(1, other):
                earlier, latest = latest, following(x, k, latest, earlier)
            return prims.cast(latest, given.dtype)
        highest = prims.item(maximum(over_all(degrees, "max"), 0))
        found: Tensor = either(
            highest > 1,
            lambda: prims.cast(by_loop(x, degrees, highest), given.dtype),
            lambda: prims.cast(
                prims.where(degrees > 0, first(x), prims.cast(degrees == 0, x.dtype)), given.dtype
            ),
        )
        return found


for _name, _rules in _FAMILIES.items():
    _define_polynomial(_name, *_rules)
for _name, _first in _CHEBYSHEV_STARTS.items():
    for _prefix in ("", "shifted_"):
        _define_polynomial(
            f"{_prefix}chebyshev_polynomial_{_name}", _first, lambda x, k, p, q: x * p * 2 - q
        )


@define("frexp")
def frexp(input: Tensor) -> tuple[Tensor, Tensor]:
    return floats.split_exponent(require_float(input))


@define_exact("nextafter")
def nextafter(input: Tensor, other: Tensor) -> Tensor:
    start, goal = promote_to_float(input, other)
    found = floats.next_after(start, goal)
    return kinks.with_slope(found, prims.where(start == goal, 0, start))
