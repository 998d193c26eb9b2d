"""Hurwitz's and Riemann's zeta functions."""

import math
from typing import Any

import numpy as np
import scipy.special as sc

from tensorscript.frontend.lib.algorithms.special.chebyshev import fitted
from tensorscript.frontend.lib.scipy.special.elementary import gamma
from tensorscript.frontend.lib.scipy.special.fits import (
    each,
    exp,
    floor,
    lgamma,
    power,
    sin,
    special,
)
from tensorscript.frontend.staging.prims import where
from tensorscript.frontend.staging.registry import from_source
from tensorscript.frontend.staging.tensors import Tensor

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_ZETA_TERMS = tuple((b / math.factorial(2 * k), 2 * k) for k, b in enumerate(_BERNOULLI, 1))


@from_source
def _hurwitz(s: Any, q: Any) -> Any:
    """The first terms, and the rest by the Euler-Maclaurin formula."""
    total, term = np.float64(0), np.float64(1)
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
    is_defined = (s > 1) & ~is_pole & ((q > 0) | ((q < 0) & (s == floor(s))))
    found = each(_hurwitz, s, where(is_defined, q, math.nan))
    found = where(q == math.inf, 0, where((s == math.inf) & (q > 1), math.nan, found))
    return where((s == 1) | (~(s < 1) & is_pole), math.inf, where(is_defined, found, math.nan))


_left_of_pole = fitted(lambda s: sc.zeta(s) * (s - 1), -0.01, 1)


@special("_riemann_zeta")
def _riemann(s: Tensor) -> Tensor:
    """A fit just left of the pole, where the formula would cancel. Further left it reflects."""
    right = where(s < -0.01, 1 - s, s)
    found = each(_hurwitz, right, 1.0)
    half_turns = s * 0.5 - floor(s * 0.25) * 2
    sine = where(half_turns == floor(half_turns), 0, sin(half_turns * math.pi))
    # The gamma function is taken of -s, since 1 - s has been rounded.
    near = gamma(-s) * power(math.tau, s) * (-s / math.tau)
    reflected = (
        sine * found * 2 * where(s > -170, near, exp(lgamma(right) - right * math.log(math.tau)))
    )
    return where(s < -0.01, reflected, where(s < 1, _left_of_pole(s) / (s - 1), found))
