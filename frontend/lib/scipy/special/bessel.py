"""Bessel's functions of orders 0 and 1, and Airy's: a fit near 0, and one of 1 / x further out."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special as sc

from tensorscript.frontend.lib.algorithms.basics import sqrt
from tensorscript.frontend.lib.scipy.special.fits import cos, exp, fitted, log, sin, special
from tensorscript.frontend.staging.prims import where
from tensorscript.frontend.staging.tensors import Tensor

_WAVES, _GROWTH, _DECAY, _AIRY = 4.0, 8.0, 2.0, 2.0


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
    real = _beyond(lambda x: (sc.hankel1e(order, x) * turn).real, start)
    imag = _beyond(lambda x: (sc.hankel1e(order, x) * turn).imag, start)

    def evaluate(x: Tensor) -> tuple[Tensor, Tensor]:
        a, b, cosine, sine = real(x), imag(x), cos(x), sin(x)
        return a * cosine - b * sine, a * sine + b * cosine

    return evaluate


def _define(order: int) -> None:
    j, y, i, k, ie, ke = (
        getattr(sc, it.format(order)) for it in ("j{}", "y{}", "i{}", "k{}", "i{}e", "k{}e")
    )
    sign, far = 2 * order - 1, _hankel(order, _WAVES)

    def odd(x: Any, value: Any) -> Any:
        return x * value if order else value

    j_near = _in_squares(lambda x: j(x) / x**order, _WAVES)
    y_rest = _in_squares(lambda x: odd(x, y(x) - j(x) * np.log(x) * (2 / math.pi)), _WAVES)
    i_small = _in_squares(lambda x: i(x) / x**order, _DECAY)
    k_rest = _in_squares(lambda x: odd(x, k(x) - i(x) * np.log(x) * sign), _DECAY)
    i_near = fitted(lambda x: ie(x) * (1 + 1 / x) ** order, 0, _GROWTH)
    i_far, k_far = _beyond(ie, _GROWTH), _beyond(ke, _DECAY)

    def signed(x: Tensor, value: Tensor) -> Tensor:
        return where(x < 0, -value, value) if order else value

    @special(f"j{order}")
    def first_kind(x: Tensor) -> Tensor:
        return where(abs(x) < _WAVES, odd(x, j_near(x)), signed(x, far(abs(x))[0]))

    @special(f"y{order}")
    def second_kind(x: Tensor) -> Tensor:
        near = odd(x, j_near(x)) * log(x) * (2 / math.pi) + odd(1 / x, y_rest(x))
        return where(x == 0, -math.inf, where(x < _WAVES, near, far(x)[1]))

    @special(f"i{order}e")
    def scaled_growing(x: Tensor) -> Tensor:
        size = abs(x)
        return signed(x, where(size < _GROWTH, odd(size / (size + 1), i_near(size)), i_far(size)))

    def decaying(x: Tensor, near_scale: Any, far_scale: Any) -> Tensor:
        near = odd(x, i_small(x)) * log(x) * sign + odd(1 / x, k_rest(x))
        return where(x == 0, math.inf, where(x < _DECAY, near * near_scale, k_far(x) * far_scale))

    special(f"i{order}")(lambda x: scaled_growing(x) * exp(abs(x)))
    special(f"k{order}")(lambda x: decaying(x, 1, exp(-x)))
    special(f"k{order}e")(lambda x: decaying(x, exp(x), 1))


_define(0)
_define(1)

_PHASE = _AIRY**1.5 * 2 / 3
_SIXTH = complex(math.sqrt(0.75), 0.5)
_AIRY_WAVES = _hankel(1 / 3, _PHASE, _SIXTH), _hankel(2 / 3, _PHASE, 1 / _SIXTH)


def _airy_part(place: int) -> Callable[[Tensor], Tensor]:
    """Ai, Ai', Bi or Bi'."""
    is_slope, grows = place % 2, place > 1
    order, end = (2 / 3 if is_slope else 1 / 3), 9.0 if grows else _AIRY
    near = fitted(lambda x: sc.airy(x)[place], -_AIRY, _AIRY)
    middle = fitted(lambda x: sc.airye(x)[place], _AIRY, 9.0)
    scaled = (lambda z: sc.ive(order, z) * 2) if grows else lambda z: sc.kve(order, z) / math.pi
    right = _beyond(scaled, end**1.5 * 2 / 3)

    def evaluate(x: Tensor) -> Tensor:
        size = abs(x)
        phase, factor = (
            size * sqrt(size) * (2 / 3),
            (size if is_slope else sqrt(size)) / math.sqrt(3),
        )
        left = _AIRY_WAVES[is_slope](phase)[grows] * (-factor if grows else factor)
        far = right(phase) * (-factor if is_slope and not grows else factor)
        far = where(x < end, middle(x), far) * exp(phase) if grows else far * exp(-phase)
        return where(size <= _AIRY, near(x), where(x < 0, left, far))

    return evaluate


_AIRY_PARTS = [*map(_airy_part, range(4))]
special("airy")(lambda x: tuple(part(x) for part in _AIRY_PARTS))
