"""Bessel's and Airy's functions: from an integral near 0, and from Hankel's series further out."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.lib.algorithms.basics import spread
from tensorscript.frontend.lib.torch.binding.definitions import define_factory
from tensorscript.frontend.lib.torch.binding.parameters import DType, Integer, Real
from tensorscript.frontend.lib.torch.math import binary, unary
from tensorscript.frontend.lib.torch.math.special import polynomial, special
from tensorscript.frontend.lib.torch.tensor import creation
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.memory_notes import Order
from tensorscript.frontend.staging.tensors import Tensor

FAMILY = StandInFamily(order=Order.ELEMENTWISE)

_NODES = 64
# From here on, `_HANKEL_TERMS` terms of the series are exact to rounding.
_FAR = 25.0
_HANKEL_TERMS = 20
# An integrand that has fallen by this power of e no longer counts.
_NEGLIGIBLE = 40.0
_constant = partial(special, has_gradient=False)


def _integral(
    integrand: Callable[[Tensor, Tensor], Tensor], x: Tensor, end: Tensor | float
) -> Tensor:
    """Of `integrand(x, t)` from t = 0 to `end`, by Gauss and Legendre's rule."""
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    places = prims.constant((nodes + 1) / 2, "torch")
    places = places * (spread(end, after=1) if isinstance(end, Tensor) else end)
    values = integrand(spread(x, after=1), places) * prims.constant(weights / 2, "torch")
    return prims.reduce(values, "add", [-1]) * end


def _hankel_terms(order: float) -> list[float]:
    factors = [(4 * order**2 - (2 * k - 1) ** 2) / (8 * k) for k in range(1, _HANKEL_TERMS)]
    return [math.prod(factors[:count]) for count in range(_HANKEL_TERMS)]


def _oscillation(order: float, x: Tensor, lag: float) -> Tensor:
    """J for large x, or Y with a lag of a quarter turn."""
    terms, phase = _hankel_terms(order), x - (order * math.pi / 2 + math.pi / 4 + lag)
    even, odd = (polynomial(-1 / (x * x), terms[start::2]) for start in (0, 1))
    return (even * unary.cos(phase) - odd / x * unary.sin(phase)) * unary.rsqrt(x * (math.pi / 2))


def _decay_end(x: Tensor) -> Tensor:
    return unary.asinh(_NEGLIGIBLE / x)


def _first_kind(order: float, x: Tensor) -> Tensor:
    """J, for x >= 0."""
    near = _integral(lambda x, t: unary.cos(t * order - x * unary.sin(t)), x, math.pi)
    if order % 1:
        tail = _integral(lambda x, t: unary.exp(-x * unary.sinh(t) - t * order), x, _decay_end(x))
        near = near - tail * math.sin(order * math.pi)
    return prims.where(x < _FAR, near / math.pi, _oscillation(order, x, 0))


def _second_kind(order: int, x: Tensor) -> Tensor:
    def decaying(x: Tensor, t: Tensor) -> Tensor:
        return unary.exp(-x * unary.sinh(t)) * (unary.sinh(t) * 2 if order else 2)

    waves = _integral(lambda x, t: unary.sin(x * unary.sin(t) - t * order), x, math.pi)
    near = (waves - _integral(decaying, x, _decay_end(x))) / math.pi
    result = prims.where(x < _FAR, near, _oscillation(order, x, math.pi / 2))
    return prims.where(x == 0, -math.inf, prims.where(x < 0, math.nan, result))


def _scaled_growing(order: int, x: Tensor) -> Tensor:
    """I, times exp(-|x|)."""

    def integrand(x: Tensor, t: Tensor) -> Tensor:
        factor = x * unary.square(unary.sin(t)) if order else 1
        return unary.exp(abs(x) * (unary.cos(t) - 1)) * factor

    size = abs(x)
    far = polynomial(-1 / size, _hankel_terms(order)) * unary.rsqrt(size * math.tau)
    near = _integral(integrand, x, math.pi) / math.pi
    return prims.where(size < _FAR, near, binary.copysign(far, x) if order else far)


def _scaled_decaying(order: float, x: Tensor) -> Tensor:
    """K, times exp(x)."""

    def integrand(x: Tensor, t: Tensor) -> Tensor:
        return unary.exp(x * (1 - unary.cosh(t))) * unary.cosh(t * order)

    near = _integral(integrand, x, unary.acosh(1 + _NEGLIGIBLE / x))
    far = polynomial(1 / x, _hankel_terms(order)) * unary.rsqrt(x * (2 / math.pi))
    return prims.where(x == 0, math.inf, prims.where(x < _FAR, near, far))


def _growing(order: int, x: Tensor) -> Tensor:
    return _scaled_growing(order, x) * unary.exp(abs(x))


def _define_order(order: int) -> None:
    @_constant(f"special_bessel_j{order}")
    def first_kind(x: Tensor) -> Tensor:
        result = _first_kind(order, abs(x))
        return result * unary.sign(x) if order else result

    _constant(f"special_bessel_y{order}")(lambda x: _second_kind(order, x))
    special(f"special_i{order}e")(lambda x: _scaled_growing(order, x))
    special(f"special_i{order}")(lambda x: _growing(order, x))
    _constant(f"special_modified_bessel_i{order}")(lambda x: _growing(order, x))
    _constant(f"special_scaled_modified_bessel_k{order}")(lambda x: _scaled_decaying(order, x))
    _constant(f"special_modified_bessel_k{order}")(
        lambda x: _scaled_decaying(order, x) * unary.exp(-x)
    )


_define_order(0)
_define_order(1)
special("i0")(lambda x: _growing(0, x))


@_constant("special_spherical_bessel_j0")
def _spherical(x: Tensor) -> Tensor:
    return prims.where(unary.isinf(x), 0, prims.where(x == 0, 1, unary.sin(x) / x))


@_constant("special_airy_ai")
def _airy(x: Tensor) -> Tensor:
    size = abs(x)
    phase = size * unary.sqrt(size) * (2 / 3)
    right = unary.sqrt(size / 3) / math.pi * _scaled_decaying(1 / 3, phase) * unary.exp(-phase)
    left = unary.sqrt(size) / 3 * (_first_kind(1 / 3, phase) + _first_kind(-1 / 3, phase))
    value, slope = 3 ** (-2 / 3) / math.gamma(2 / 3), -(3 ** (-1 / 3)) / math.gamma(1 / 3)
    tangent = x * slope + value
    return prims.where(size < 1e-5, tangent, prims.where(x > 0, right, left))


@define_factory("kaiser_window")
def kaiser_window(
    window_length: Integer, periodic: bool = True, beta: Real = 12.0, *, dtype: DType | None = None
) -> Tensor:
    def shape(t: Tensor) -> Tensor:
        peak = _growing(0, prims.full((), beta, t.dtype, "torch"))
        return _growing(0, unary.sqrt(abs(t * (1 - t))) * (2 * beta)) / peak

    return creation.window(window_length, periodic, dtype, shape)
