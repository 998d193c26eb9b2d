"""Polynomials that are fitted to the smooth parts of special functions.

The libraries branch for each element. A fit has no branch, so it runs on all lanes of a vector.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorscript.frontend.staging.tensors import Tensor

_SAMPLES, _MOST_TERMS = 256, 48
# Below this share of the largest coefficient, the rest are the noise of the samples.
_NOISE = 8e-17


def _in_pairs(x: Tensor, terms: Sequence[Any]) -> Any:
    """Estrin's scheme for a polynomial, in which few steps wait for one another."""
    pairs = [x * high + low for low, high in zip(terms[::2], terms[1::2], strict=False)]
    pairs += terms[2 * len(pairs) :]
    return _in_pairs(x * x, pairs) if len(pairs) > 1 else pairs[0]


def fitted(
    function: Callable[[Any], Any], low: float, high: float, *, is_rising: bool = False
) -> Callable[[Tensor], Tensor]:
    """The Chebyshev series of a smooth function on an interval. It is fitted when first used.

    One that `is_rising` is summed from its value at `low`, so that it does not cancel there.
    """

    @functools.cache
    def coefficients() -> list[float]:
        angles = (np.arange(_SAMPLES, dtype=np.longdouble) + 0.5) * np.arccos(np.longdouble(-1))
        places = (np.cos(angles / _SAMPLES) + 1) * ((high - low) / 2) + low
        samples = function(places.astype(np.float64)).astype(np.longdouble)
        found = np.cos(np.outer(np.arange(_MOST_TERMS), angles) / _SAMPLES) @ samples / _SAMPLES * 2
        is_small = abs(found) < _NOISE * (samples.min() / 2 if is_rising else abs(found).max())
        ends = np.flatnonzero(is_small[1:] & is_small[:-1])
        return [float(it) for it in found[: max(ends[0], 3) if len(ends) else None]]

    @functools.cache
    def in_powers() -> list[float] | None:
        """The coefficients of the powers, which are half the work, unless they would cancel."""
        series = np.array([coefficients()[0] / 2, *coefficients()[1:]], np.longdouble)
        found = np.polynomial.chebyshev.cheb2poly(series)
        if abs(found).sum() >= 1.5 * abs(series).sum():
            return None
        if is_rising:
            rise, at_low = np.polynomial.polynomial.polydiv(found, [1, 1])
            found = np.r_[at_low, rise]
        return [*map(float, found)]

    def evaluate(x: Tensor) -> Tensor:
        if powers := in_powers():
            unit = (x - (low + high) / 2) * (2 / (high - low))
            step = (x - low) * (2 / (high - low)) if is_rising else unit
            # The largest terms are added last and in turn, as that rounds least.
            total: Tensor = (_in_pairs(unit, powers[2:]) * unit + powers[1]) * step + powers[0]
            return total
        first, *middle, last = coefficients()
        doubled = (x - (low + high) / 2) * (4 / (high - low))
        later: Any = 0.0
        latest: Any = last
        for term in reversed(middle):
            later, latest = latest, doubled * latest + (term - later)
        return doubled * 0.5 * latest + (first / 2 - later)  # type: ignore[no-any-return]

    return evaluate
