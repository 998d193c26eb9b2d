"""The quantile of the normal distribution, from which the inverse error functions follow."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from tensorscript.frontend.lib.algorithms.basics import minimum, sqrt
from tensorscript.frontend.lib.algorithms.chebyshev import fitted
from tensorscript.frontend.staging.prims import where
from tensorscript.frontend.staging.tensors import Tensor, elementwise
from tensorscript.ir import ops

_CENTRE, _DEEP = 0.425, 660
_ROOT_HALF = math.sqrt(0.5)
_sampled = np.vectorize(NormalDist().inv_cdf)


def _slope_from_centre(square: Any) -> Any:
    p = 0.5 + np.sqrt(square)
    return _sampled(p) / (p - 0.5)


def _at_depth(depth: Any) -> Any:
    """The x whose upper tail is exp(-depth), from the asymptotic series of Mills's ratio."""
    x = np.sqrt(2 * depth)
    for _ in range(8):
        series = np.polyval([-945, 105, -15, 3, -1, 1], 1 / (x * x))
        x = np.sqrt(2 * (depth + np.log(series / (x * math.sqrt(math.tau)))))
    return x


_near_centre = fitted(_slope_from_centre, 0, _CENTRE**2)
_in_tail = fitted(lambda u: -_sampled(np.exp(-np.exp(u))) * np.exp(-u / 2), 0.95, 6.5)
_in_far_tail = fitted(_at_depth, _DEEP, 746)


def _quantile(tail: Tensor, balance: Tensor, scale: float) -> Tensor:
    """`scale` times the quantile, from twice the smaller tail and from 2p - 1.

    Each of those is exact where it is small.
    """
    depth = math.log(2) - elementwise(ops.LogOp, tail)
    usual = _in_tail(elementwise(ops.LogOp, depth)) * sqrt(depth)
    far = where(tail == 0, math.inf, where(depth > _DEEP, _in_far_tail(depth), usual))
    near = balance * (_near_centre(balance * balance * 0.25) * (scale / 2))
    return where(abs(balance) <= 2 * _CENTRE, near, where(balance < 0, -far, far) * scale)


def ndtri(p: Tensor) -> Tensor:
    return _quantile(minimum(p, 1 - p) * 2, p * 2 - 1, 1.0)


def erfinv(x: Tensor) -> Tensor:
    return _quantile(1 - abs(x), x, _ROOT_HALF)


def erfcinv(y: Tensor) -> Tensor:
    return _quantile(minimum(y, 2 - y), 1 - y, _ROOT_HALF)
