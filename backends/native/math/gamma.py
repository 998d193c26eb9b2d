"""`lgamma` on float32 vectors. It is computed in float64, since its terms cancel."""

import math

from tensorscript.backends.native import tir
from tensorscript.backends.native.math import elementary, trigonometry
from tensorscript.backends.native.math.approximation import fit, nearest, polynomial, unless
from tensorscript.backends.native.support import libm
from tensorscript.backends.native.tir import Value

_STIRLING_OFFSET = (math.log(math.tau) - 1) / 2
_LEAST_REFLECTED = 1e-3  # a smaller result is a difference that has lost too many bits


def _without_zeros(t: float) -> float:
    return math.lgamma(2 + t) / (t * (t + 1))


def _beyond_stirling(inverse_square: float) -> float:
    x = 1 / math.sqrt(inverse_square)
    return (math.lgamma(x) - (x - 0.5) * (math.log(x) - 1) - _STIRLING_OFFSET) * x


def _of_positive(x: Value) -> Value:
    log, inverse = elementary.log(x), 1 / x
    t = x - 1 - (x >= 1).cast(x.dtype)
    near = t * (t + 1) * polynomial(t, fit(_without_zeros, -1, 1, 17)) + tir.select(x < 1, -log, 0)
    rest = inverse * polynomial(inverse * inverse, fit(_beyond_stirling, 0, 1 / 9, 6))
    return tir.select(x <= 3, near, (x - 0.5) * (log - 1) + (rest + _STIRLING_OFFSET))


def lgamma(x: Value) -> Value:
    if x.dtype == "float64":
        return libm.call("lgamma", x)
    size = abs(x).cast("float64")
    usual = _of_positive(size)

    def reflected() -> Value:
        sine = trigonometry.sin(abs(size - nearest(size)) * math.pi)
        found = (-elementary.log(size * sine * (1 / math.pi)) - usual).cast(x.dtype)
        is_lost = (x < 0) & ~(abs(found) >= _LEAST_REFLECTED)
        return unless(is_lost, found, lambda: libm.call("lgamma", x))

    return unless(x < 0, usual.cast(x.dtype), reflected)
