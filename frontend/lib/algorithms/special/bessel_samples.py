"""Bessel's and Airy's functions of positive NumPy arrays, slowly and in extended precision.

They are what `bessel.py` fits, so that it does not need SciPy.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[Any]

_COUNTS = np.arange(1, 64, dtype=np.longdouble)
# From here on, `_HANKEL_TERMS` terms of Hankel's series are exact to rounding.
_FAR, _HANKEL_TERMS = 25.0, 30
# Ai(0) and -Ai'(0).
_AIRY_VALUE = np.longdouble("0.355028053887817239260")
_AIRY_FALL = np.longdouble("0.258819403792806798405")


def _terms(x: Samples, ratios: Samples) -> Samples:
    """For each x, a row of the series that starts at 1 and goes on by x times each ratio."""
    return np.cumprod(np.c_[np.ones_like(x), np.outer(x, ratios)], 1)


def _power_series(order: float, x: Samples, sign: int) -> Samples:
    half = x.astype(np.longdouble) / 2
    terms = _terms(half * half * sign, 1 / (_COUNTS * (_COUNTS + order)))
    return terms * (half**order / math.gamma(order + 1))[:, None]


def regular(order: float, x: Samples, sign: int) -> Samples:
    """J if the sign is -1, and I if it is 1."""
    return np.asarray(np.sum(_power_series(order, x, sign), 1))


def without_logarithm(order: int, x: Samples, sign: int) -> Samples:
    """The part of Y (sign -1) or K (sign 1), of order 0 or 1, that is no multiple of log(x)."""
    digamma = np.r_[0, np.cumsum(1 / _COUNTS)] - np.euler_gamma
    weights = digamma + math.log(2) + order / 2 / np.arange(1, len(digamma) + 1)
    rest = _power_series(order, x, sign) @ weights
    if sign < 0:
        return np.asarray((rest + order / x) * (-2 / math.pi))
    return np.asarray(1 / x - rest if order else rest)


def _laplace(order: float, x: Samples, turn: complex) -> Samples:
    """The integral of which Hankel's series is the expansion, by the double exponential rule."""
    t = np.arange(-60, 54, dtype=np.longdouble) / 12
    u = np.exp(t - np.exp(-t))
    weights = np.exp(-u) * u ** (order + 0.5) * (1 + np.exp(-t))
    values = (1 + np.outer(0.5 / x.astype(np.longdouble), u) * complex(turn)) ** (order - 0.5)
    return np.asarray(np.sum(values * (weights / weights.sum()), 1))


def scaled_hankel(order: float, x: Samples) -> Samples:
    """J + iY, times exp(-ix)."""
    lag = np.exp(-0.5j * math.pi * (order + 0.5))
    return np.asarray(_laplace(order, x, 1j) * lag * np.sqrt(2 / math.pi / x))


def scaled_decaying(order: float, x: Samples) -> Samples:
    """K, times exp(x)."""
    return np.asarray(_laplace(order, x, 1).real * np.sqrt(math.pi / 2 / x))


def scaled_growing(order: float, x: Samples) -> Samples:
    """I, times exp(-x)."""
    small, counts = np.minimum(x, _FAR).astype(np.longdouble), _COUNTS[:_HANKEL_TERMS]
    terms = _terms(1 / x, ((2 * counts - 1) ** 2 - 4 * order**2) / (8 * counts))
    far = terms.sum(1) / np.sqrt(x * math.tau)
    return np.where(x < _FAR, regular(order, small, 1) * np.exp(-small), far)


def airy(x: Samples, *, is_slope: bool, grows: bool) -> Samples:
    """Ai, Bi or a derivative, for x of either sign but not 0, by Maclaurin's series."""
    x, powers = x.astype(np.longdouble), np.r_[0, 3 * _COUNTS]
    even = _terms(x**3, 1 / (powers[1:] * (powers[1:] - 1)))
    odd = _terms(x**3, 1 / (powers[1:] * (powers[1:] + 1)))
    f, g = (even @ powers / x, odd @ (powers + 1)) if is_slope else (even.sum(1), odd.sum(1) * x)
    weighted = _AIRY_VALUE * f + (_AIRY_FALL if grows else -_AIRY_FALL) * g
    return np.asarray(weighted * (math.sqrt(3) if grows else 1))
