"""`brentq` and `bisect`, which take the very steps of SciPy's, and so stop at the same point."""

import math
import sys
from typing import Any

from scipy import optimize

from tensorscript.frontend.lib.scipy.arguments import twin
from tensorscript.frontend.staging.registry import from_source

_LEAST_RTOL = 4 * sys.float_info.epsilon


@from_source
def _brent(f: Any, a: float, b: float, at_a: float, at_b: float, limits: Any) -> tuple[float, bool]:
    """`b` is the best guess, `a` the one before, and `far` the other end of the bracket."""
    xtol, rtol, maxiter = limits
    far = at_far = earlier = step = 0.0
    for _ in range(maxiter):
        if at_a != 0 and at_b != 0 and (at_a < 0) != (at_b < 0):
            far, at_far = a, at_a
            earlier = step = b - a
        if abs(at_far) < abs(at_b):
            a, b, far, at_a, at_b, at_far = b, far, b, at_b, at_far, at_b
        delta, half = (xtol + rtol * abs(b)) / 2, (far - b) / 2
        if at_b == 0 or abs(half) < delta:
            return b, True
        tried = math.inf
        if abs(earlier) > delta and abs(at_b) < abs(at_a):
            above, below = -at_b * (b - a), at_b - at_a
            if a != far:
                slope, far_slope = (at_a - at_b) / (a - b), (at_far - at_b) / (far - b)
                above = -at_b * (at_far * far_slope - at_a * slope)
                below = far_slope * slope * (at_far - at_a)
            tried = above / below if below else math.inf
        is_good = 2 * abs(tried) < min(abs(earlier), 3 * abs(half) - delta)
        earlier, step = (step, tried) if is_good else (half, half)
        a, at_a = b, at_b
        b += step if abs(step) > delta else math.copysign(delta, half)
        at_b = f(b)
    return b, False


@from_source
def _bisect(
    f: Any, a: float, b: float, at_a: float, at_b: float, limits: Any
) -> tuple[float, bool]:
    xtol, rtol, maxiter = limits
    width = b - a
    for _ in range(maxiter):
        width *= 0.5
        middle = a + width
        value = f(middle)
        if value == 0 or abs(width) < xtol + rtol * abs(middle):
            return middle, True
        a = middle if (value < 0) == (at_a < 0) else a
    return a, False


def _register(target: Any, search: Any) -> None:
    @twin(target)
    def find_root(
        f: Any,
        a: Any,
        b: Any,
        args: Any = (),
        xtol: float = 2e-12,
        rtol: float = _LEAST_RTOL,
        maxiter: int = 100,
        *,
        disp: bool = True,
    ) -> float:
        def value_at(x: float) -> float:
            value = float(f(x, *(args if isinstance(args, tuple) else (args,))))
            if math.isnan(value):
                raise ValueError("The function value is NaN; solver cannot continue.")
            return value

        if xtol <= 0 or rtol < _LEAST_RTOL or maxiter < 0:
            raise ValueError("xtol, rtol or maxiter is too small")
        a, b = float(a), float(b)
        at_a, at_b = value_at(a), value_at(b)
        if at_a == 0 or at_b == 0:
            return a if at_a == 0 else b  # type: ignore[no-any-return]
        if (at_a < 0) == (at_b < 0):
            raise ValueError("f(a) and f(b) must have different signs")
        root, has_converged = search(
            value_at, a, b, at_a, at_b, (float(xtol), float(rtol), maxiter)
        )
        if disp and not has_converged:
            raise RuntimeError("Failed to converge.")
        return root  # type: ignore[no-any-return]


_register(optimize.brentq, _brent)
_register(optimize.bisect, _bisect)
