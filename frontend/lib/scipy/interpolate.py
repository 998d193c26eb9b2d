"""Evaluates the piecewise polynomials of `scipy.interpolate`, such as its cubic splines."""

import math
from typing import Any

import numpy as np
from scipy.interpolate import _ppoly

from tensorscript.frontend.lib.scipy.arguments import twin


@twin(_ppoly.evaluate)
def _evaluate(c: Any, knots: Any, x: Any, nu: int, extrapolate: bool, out: Any) -> None:
    if nu < 0:
        raise ValueError("Order of derivative cannot be negative")
    sign = 1.0 if knots[-1] >= knots[0] else -1.0
    pieces = np.searchsorted(knots[1:-1] * sign, x * sign, side="right")
    offsets, degree = x - knots[pieces], len(c) - 1
    is_inside = (x * sign >= knots[0] * sign) & (x * sign <= knots[-1] * sign)
    for column in range(out.shape[1]):
        found = np.zeros(len(x), out.dtype)
        for k in range(degree + 1 - nu):
            found = found * offsets + c[k, :, column][pieces] * math.perm(degree - k, nu)
        out[:, column] = np.where(x == x if extrapolate else is_inside, found, np.nan)
