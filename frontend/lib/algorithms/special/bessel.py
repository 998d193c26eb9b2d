"""Bessel's functions of orders 0 and 1, and Airy's: a fit near 0, and one of 1 / x further out."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorscript.frontend.core.state.gradients import detach
from tensorscript.frontend.lib.algorithms.basics import sqrt
from tensorscript.frontend.lib.algorithms.special import bessel_samples as samples
from tensorscript.frontend.lib.algorithms.special.chebyshev import fitted
from tensorscript.frontend.staging.prims import where
from tensorscript.frontend.staging.tensors import Tensor, elementwise
from tensorscript.ir import ops

_exp, _log, _sin, _cos = (
    partial(elementwise, cls) for cls in (ops.ExpOp, ops.LogOp, ops.SinOp, ops.CosOp)
)
_WAVES, _GROWTH, _DECAY, _AIRY = 4.0, 8.0, 1.25, 2.0


def _in_squares(function: Callable[[Any], Any], end: float) -> Callable[[Tensor], Tensor]:
    """The fit of an even function."""
    series = fitted(lambda square: function(np.sqrt(square)), 0, end * end)
    return lambda x: series(x * x)


def _beyond(function: Callable[[Any], Any], start: float) -> Callable[[Tensor], Tensor]:
    """The fit of a function that falls as 1 / sqrt(x)."""
    series = fitted(lambda t: function(start / t) * np.sqrt(start / t), 0, 1)
    return lambda x: series(start / x) / sqrt(x)


def _hankel(
    order: float, start: float, turn: complex = 1
) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """The real and the imaginary part of `turn` times Hankel's function of the first kind."""
    real = _beyond(lambda x: (samples.scaled_hankel(order, x) * turn).real, start)
    imag = _beyond(lambda x: (samples.scaled_hankel(order, x) * turn).imag, start)

    def evaluate(x: Tensor) -> tuple[Tensor, Tensor]:
        a, b, cosine, sine = real(x), imag(x), _cos(x), _sin(x)
        return a * cosine - b * sine, a * sine + b * cosine

    return evaluate


class Bessel:
    """The functions of order 0, or those of order 1."""

    def __init__(self, order: int) -> None:
        self._order, self._far = order, _hankel(order, _WAVES)
        regular, rest = partial(samples.regular, order), partial(samples.without_logarithm, order)
        growing = partial(samples.scaled_growing, order)
        self._j_near = _in_squares(lambda x: regular(x, -1) / x**order, _WAVES)
        self._y_rest = _in_squares(lambda x: rest(x, -1) * x**order, _WAVES)
        self._i_small = _in_squares(lambda x: regular(x, 1) / x**order, _DECAY)
        self._k_rest = _in_squares(lambda x: rest(x, 1) * x**order, _DECAY)
        self._i_near = fitted(lambda x: growing(x) * (1 + 1 / x) ** order, 0, _GROWTH)
        self._i_far = _beyond(growing, _GROWTH)
        self._k_far = _beyond(partial(samples.scaled_decaying, order), _DECAY)

    def _odd(self, x: Tensor, value: Tensor) -> Tensor:
        return x * value if self._order else value

    def _signed(self, x: Tensor, value: Tensor) -> Tensor:
        return where(x < 0, -value, value) if self._order else value

    def first_kind(self, x: Tensor) -> Tensor:
        """J."""
        far = self._signed(x, self._far(abs(x))[0])
        return where(abs(x) < _WAVES, self._odd(x, self._j_near(x)), far)

    def second_kind(self, x: Tensor) -> Tensor:
        """Y."""
        near = self._odd(x, self._j_near(x)) * _log(x) * (2 / math.pi)
        near = near + self._odd(1 / x, self._y_rest(x))
        return where(x == 0, -math.inf, where(x < _WAVES, near, self._far(x)[1]))

    def scaled_growing(self, x: Tensor) -> Tensor:
        """I, times exp(-|x|)."""
        is_near = abs(x) < _GROWTH
        # Each fit stays on its own interval, so that the unused one has a finite derivative.
        small, large = where(is_near, x, 0), where(is_near, _GROWTH, abs(x))
        near = self._odd(small / (abs(small) + 1), self._i_near(abs(small)))
        return where(is_near, near, self._signed(x, self._i_far(large)))

    def growing(self, x: Tensor) -> Tensor:
        """I."""
        is_small = abs(x) < _DECAY
        # The series is smooth at 0, where the scaled function has a kink.
        small = where(is_small, x, 0)
        near = self._odd(small, self._i_small(small))
        return where(is_small, near, self.scaled_growing(x) * _exp(abs(x)))

    def scaled_decaying(self, x: Tensor) -> Tensor:
        """K, times exp(x)."""
        return self._decaying(x, _exp(x), 1)

    def decaying(self, x: Tensor) -> Tensor:
        """K."""
        return self._decaying(x, 1, _exp(-x))

    def _decaying(self, x: Tensor, near_scale: Tensor | int, far_scale: Tensor | int) -> Tensor:
        near = self._odd(x, self._i_small(x)) * _log(x) * (2 * self._order - 1)
        near = (near + self._odd(1 / x, self._k_rest(x))) * near_scale
        return where(x == 0, math.inf, where(x < _DECAY, near, self._k_far(x) * far_scale))


ORDERS = Bessel(0), Bessel(1)

_PHASE = _AIRY**1.5 * 2 / 3
_EXACT_PHASES = 1e9  # beyond, the rounding of a phase is too large to correct in one step
_SIXTH = complex(math.sqrt(0.75), 0.5)
_AIRY_WAVES = _hankel(1 / 3, _PHASE, _SIXTH), _hankel(2 / 3, _PHASE, 1 / _SIXTH)


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    """Two floats of 26 bits whose sum is `x`, so that their products are exact."""
    wide = x * (2.0**27 + 1)
    high = wide - (wide - x)
    return high, x - high


def rounding_of(a: Tensor, b: Tensor) -> Tensor:
    """What the product of two floats has lost, by Dekker's method."""
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return a_high * b_high - a * b + a_high * b_low + a_low * b_high + a_low * b_low


def _airy_phase(size: Tensor) -> tuple[Tensor, Tensor]:
    """`size**1.5 * 2 / 3`, and what rounding took from it, which the functions would magnify."""
    root = sqrt(size)
    power, phase = size * root, size * root * (2 / 3)
    lost = rounding_of(size, root) + (size - root * root - rounding_of(root, root)) * root * 0.5
    lost = (power - phase - phase * 0.5 + lost) * (2 / 3)
    return phase, where(size < _EXACT_PHASES, detach(lost), 0)


def _airy_part(place: int) -> Callable[[Tensor], Tensor]:
    """Ai, Ai', Bi or Bi'."""
    is_slope, grows = place % 2 == 1, place > 1
    order, end = (2 / 3 if is_slope else 1 / 3), 9.0 if grows else _AIRY
    series = partial(samples.airy, is_slope=is_slope, grows=grows)
    near = fitted(series, -_AIRY, _AIRY)
    middle = fitted(lambda x: series(x) * np.exp(x.astype(np.longdouble) ** 1.5 * -2 / 3), _AIRY, 9)
    scaled, weight = (
        (samples.scaled_growing, 2) if grows else (samples.scaled_decaying, 1 / math.pi)
    )
    right = _beyond(lambda z: scaled(order, z) * weight, end**1.5 * 2 / 3)

    def evaluate(x: Tensor) -> Tensor:
        size = abs(x)
        (phase, lost), factor = _airy_phase(size), (size if is_slope else sqrt(size)) / math.sqrt(3)
        real, imag = _AIRY_WAVES[is_slope](phase)
        left = (imag + real * lost) * -factor if grows else (real - imag * lost) * factor
        far = right(phase) * (-factor if is_slope and not grows else factor)
        if grows:
            far = where(x < end, middle(x), far) * (1 + lost) * _exp(phase)
        else:
            far = far * (1 - lost) * _exp(-phase)
        return where(size <= _AIRY, near(x), where(x < 0, left, far))

    return evaluate


AIRY_PARTS = [*map(_airy_part, range(4))]
