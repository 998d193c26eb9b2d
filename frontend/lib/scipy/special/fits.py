"""Registers special functions, and fits polynomials to the smooth parts of SciPy's own.

SciPy branches for each element. A fit has no branch, so it runs on all the lanes of a vector.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import scipy.special

from tensorscript.frontend.lib.numpy.math.ufuncs import register_ufunc
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.registry import foldable
from tensorscript.frontend.staging.tensors import Tensor, complex_refusal, elementwise, is_complex
from tensorscript.ir import ops

F = TypeVar("F", bound=Callable[..., Any])
_SAMPLES, _MOST_TERMS = 256, 48
# Below this share of the largest coefficient, the rest are the noise of the samples.
_NOISE = 8e-17

foldable(scipy.special)


def _operation(cls: type[ops.ElementwiseOp]) -> Callable[..., Tensor]:
    return functools.partial(elementwise, cls)


exp, expm1, log, log1p = map(_operation, (ops.ExpOp, ops.Expm1Op, ops.LogOp, ops.Log1pOp))
sin, cos, floor, rint = map(_operation, (ops.SinOp, ops.CosOp, ops.FloorOp, ops.RoundOp))
power, copysign = map(_operation, (ops.PowOp, ops.CopysignOp))
erf, erfc, lgamma = map(_operation, (ops.ErfOp, ops.ErfcOp, ops.LgammaOp))


def special(*names: str) -> Callable[[F], F]:
    """Give these ufuncs a formula of float64 tensors. Those that SciPy lacks are skipped."""

    def register(compute: F) -> F:
        def formula(*operands: Tensor) -> Any:
            if any(map(is_complex, operands)):
                raise complex_refusal()
            found = compute(*(prims.cast(x, "float64") for x in operands))
            narrow = functools.partial(prims.cast, dtype=operands[-1].dtype)
            return tuple(map(narrow, found)) if isinstance(found, tuple) else narrow(found)

        for name in names:
            ufunc = getattr(scipy.special._ufuncs, name, None)
            if isinstance(ufunc, np.ufunc):
                register_ufunc(ufunc, formula)
        return compute

    return register


def fitted(function: Callable[[Any], Any], low: float, high: float) -> Callable[[Tensor], Tensor]:
    """The Chebyshev series of a smooth function on an interval. It is fitted when first used."""

    @functools.cache
    def coefficients() -> list[float]:
        angles = (np.arange(_SAMPLES, dtype=np.longdouble) + 0.5) * np.arccos(np.longdouble(-1))
        places = (np.cos(angles / _SAMPLES) + 1) * ((high - low) / 2) + low
        samples = function(places.astype(np.float64)).astype(np.longdouble)
        found = np.cos(np.outer(np.arange(_MOST_TERMS), angles) / _SAMPLES) @ samples / _SAMPLES * 2
        is_small = abs(found) < _NOISE * abs(found).max()
        ends = np.flatnonzero(is_small[1:] & is_small[:-1])
        return [float(it) for it in found[: max(ends[0], 3) if len(ends) else None]]

    def evaluate(x: Tensor) -> Tensor:
        first, *middle, last = coefficients()
        doubled = (x - (low + high) / 2) * (4 / (high - low))
        later: Any = 0.0
        latest: Any = last
        for term in reversed(middle):
            later, latest = latest, doubled * latest + (term - later)
        return doubled * 0.5 * latest + (first / 2 - later)  # type: ignore[no-any-return]

    return evaluate
