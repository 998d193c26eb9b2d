"""The quantile of the normal distribution, from which the inverse error functions follow."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from tensorscript.frontend.lib.algorithms.basics import minimum, sqrt
from tensorscript.frontend.lib.algorithms.special.chebyshev import fitted
from tensorscript.frontend.staging.prims import where
from tensorscript.frontend.staging.tensors import Tensor, elementwise
from tensorscript.ir import ops

_CENTRE, _DEEP = 6.25, 660


def _sampled(tails: Any) -> Any:
    """`erfcinv` of up to 1. A step of Newton's method removes the bias of Python's own fit."""

    def refined(tail: float) -> np.longdouble:
        x = -NormalDist().inv_cdf(tail / 2) * math.sqrt(0.5)
        excess = math.erfc(x) - tail if tail < 0.5 else 1 - tail - math.erf(x)
        return np.longdouble(x) + excess * math.exp(x * x) * math.sqrt(math.pi) / 2

    return np.array([*map(refined, tails.tolist())])


def _slope_from_centre(distance: Any) -> Any:
    """`erfinv(x) / x`, from the distance -log(1 - x * x)."""
    tail = np.exp(-distance) / (1 + np.sqrt(-np.expm1(-distance)))
    return _sampled(tail) / (1 - tail.astype(np.longdouble))


def _at_depth(depth: Any) -> Any:
    """The x whose upper tail is exp(-depth), from the asymptotic series of Mills's ratio."""
    x = np.sqrt(2 * depth)
    for _ in range(8):
        series = np.polyval([-945, 105, -15, 3, -1, 1], 1 / (x * x))
        x = np.sqrt(2 * (depth + np.log(series / (x * math.sqrt(math.tau)))))
    return x


class _Quantile:
    """That of the normal distribution with this variance, which for `erfinv` is a half."""

    def __init__(self, variance: float) -> None:
        scale = np.sqrt(np.longdouble(2 * variance))
        self._near = fitted(lambda it: _slope_from_centre(it) * scale, 0, _CENTRE, is_rising=True)
        self._in_tail = fitted(
            lambda u: _sampled(2 * np.exp(-np.exp(u))) * np.exp(-u / 2) * scale, 1.9, 6.5
        )
        self._in_far_tail = fitted(lambda it: _at_depth(it) * math.sqrt(variance), _DEEP, 746)

    def __call__(self, tail: Tensor, balance: Tensor) -> Tensor:
        """From twice the smaller tail and from 2p - 1. Each is exact where it is small."""
        depth = math.log(2) - elementwise(ops.LogOp, tail)
        usual = self._in_tail(elementwise(ops.LogOp, depth)) * sqrt(depth)
        far = where(tail == 0, math.inf, where(depth > _DEEP, self._in_far_tail(depth), usual))
        distance = -elementwise(ops.LogOp, tail * (2 - tail))
        near = balance * self._near(distance)
        return where(distance <= _CENTRE, near, where(balance < 0, -far, far))


_STANDARD, _OF_ERF = _Quantile(1), _Quantile(0.5)


def ndtri(p: Tensor) -> Tensor:
    return _STANDARD(minimum(p, 1 - p) * 2, p * 2 - 1)


def erfinv(x: Tensor) -> Tensor:
    return _OF_ERF(1 - abs(x), x)


def erfcinv(y: Tensor) -> Tensor:
    return _OF_ERF(minimum(y, 2 - y), 1 - y)
