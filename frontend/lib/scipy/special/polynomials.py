"""Orthogonal polynomials of whole degrees, and spherical Bessel functions, by their recurrences."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorscript.frontend.lib.algorithms.basics import all_true, full_like, maximum, over_all
from tensorscript.frontend.lib.algorithms.control import for_range
from tensorscript.frontend.lib.numpy.mapping import mapped
from tensorscript.frontend.lib.scipy.special.fits import copysign, floor, special
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.registry import from_source
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, broadcast_shapes
from tensorscript.ir.errors import UnsupportedLimitError

# From x, k, P(k) and P(k - 1), it gives P(k + 1) and P(k). Each family has P(0) = 1.
Recurrence = Callable[[Tensor, Any, Tensor, Tensor], tuple[Tensor, Tensor]]


def _laguerre(x: Tensor, k: Any, p: Tensor, rise: Tensor) -> tuple[Tensor, Tensor]:
    """It carries the difference from P(k - 1) instead, which does not cancel near 0."""
    rise = (rise * k - x * p) / (k + 1)
    return p + rise, rise


def _legendre(x: Tensor, k: Any, p: Tensor, q: Tensor) -> tuple[Tensor, Tensor]:
    """Towards 1 and -1 it carries a difference too."""
    side, is_central = copysign(1.0, x), abs(x) < 0.5
    term = prims.where(is_central, x, x - side) * p * (2 * k + 1)
    step = (term + q * k * prims.where(is_central, -1, side)) / (k + 1)
    return prims.where(is_central, step, side * p + step), prims.where(is_central, p, step)


_FAMILIES: dict[str, Recurrence] = {
    "hermite": lambda x, k, p, q: ((x * p - q * k) * 2, p),
    "hermitenorm": lambda x, k, p, q: (x * p - q * k, p),
    "laguerre": _laguerre,
    "legendre": _legendre,
    "chebyt": lambda x, k, p, q: (x * p * 2 - q, p),
    "chebyu": lambda x, k, p, q: (x * p * 2 - q, p),
}


def _degrees(n: Tensor) -> Tensor:
    message = "compiled code takes only degrees that are whole and not negative"
    check(all_true((n >= 0) & (n == floor(n))), UnsupportedLimitError, message)
    return prims.cast(n, "int64")


def _define(name: str, following: Recurrence) -> None:
    @special(f"eval_{name}")
    def evaluate(n: Tensor, x: Tensor) -> Tensor:
        degrees, shape = _degrees(n), broadcast_shapes([n.shape, x.shape], ValueError)
        earlier, latest = full_like(x, 0, shape), full_like(x, 1, shape)
        if name == "chebyt":
            prims.write(earlier, x)

        def raise_degree(k: Any) -> None:
            value, carried = following(x, k, latest, earlier)
            value = prims.where(degrees > k, value, latest)
            prims.write(earlier, carried)
            prims.write(latest, value)

        for_range(prims.item(maximum(over_all(degrees, "max"), 0)), raise_degree)
        return latest

    special(f"eval_sh_{name}")(lambda n, x: evaluate(n, x * 2 - 1))


for _name, _rule in _FAMILIES.items():
    _define(_name, _rule)


@from_source
def _spherical(n: Any, x: Any) -> Any:
    """Upwards while that is stable, and then by ratios that are found downwards."""
    earlier, latest, reached = np.cos(x) / x, np.sin(x) / x, 0
    while reached < n and reached + 1 < abs(x):
        earlier, latest = latest, (2 * reached + 1) / x * latest - earlier
        reached += 1
    ratio = x * 0
    for order in range(n + 20 + int(4 * math.sqrt(n)) if reached < n else 0, reached, -1):
        ratio = x / (2 * order + 1 - x * ratio)
        latest *= ratio if order <= n else 1.0
    return latest


@special("_spherical_jn")
def _spherical_jn(n: Tensor, x: Tensor) -> Tensor:
    found = mapped(_spherical, [_degrees(n), x], "float64")
    return prims.where(
        x == 0, prims.cast(n == 0, x.dtype), prims.where(abs(x) == math.inf, 0, found)
    )
