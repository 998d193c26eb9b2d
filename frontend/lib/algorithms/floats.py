"""Neighbouring floats and exponents, by exact float64 arithmetic, which every back end has."""

import math

from tensorscript.frontend.core.state.gradients import detach
from tensorscript.frontend.lib.algorithms.basics import is_nan, maximum
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.dtypes import float_limits
from tensorscript.frontend.staging.prims import where
from tensorscript.frontend.staging.tensors import Tensor, elementwise
from tensorscript.ir import ops

# Scaling by this power of two keeps a float64's last place far from underflow and overflow.
_SHIFT = 200


def _stepped(size: Tensor, is_outward: Tensor | None = None) -> Tensor:
    """The float above a finite one that is not negative, or below where it is not outward.

    It moves by 5/8 to 5/4 of the gap, so that rounding lands on the neighbour.
    """

    def signed(step: Tensor) -> Tensor:
        return step if is_outward is None else where(is_outward, step, -step)

    limits, wide = float_limits(size.dtype), prims.cast(size, "float64")
    share, least = 0.625 * 2.0**-limits.nmant, float(limits.smallest_subnormal)
    if size.dtype != "float64":
        step = maximum(detach(wide) * share, least)
        return prims.cast(wide + signed(step), size.dtype)
    is_small = wide < 1
    scaled = where(is_small, wide * 2.0**_SHIFT, wide)
    step = detach(scaled) * share
    step = where(is_small, maximum(step, least * 2.0**_SHIFT), step)
    moved = scaled + signed(step)
    return prims.cast(where(is_small, moved * 2.0**-_SHIFT, moved), size.dtype)


def next_after(x: Tensor, toward: Tensor) -> Tensor:
    size, is_zero = abs(x), x == 0
    moved = _stepped(size, is_zero | ((toward > x) == (x > 0)))
    moved = where(size == math.inf, float(float_limits(x.dtype).max), moved)
    signed = where(where(is_zero, toward, x) < 0, -moved, moved)
    return where(is_nan(toward) | (x == toward), toward, signed)


def spacing(x: Tensor) -> Tensor:
    """The step to the next float away from 0."""
    gap = _stepped(abs(x)) - abs(x)
    return where(x < 0, -gap, gap)


def split_exponent(x: Tensor) -> tuple[Tensor, Tensor]:
    """`frexp`."""
    fraction = prims.composite("fraction", [x], lambda: _split_exponent(x)[0])
    return fraction, prims.composite("exponent", [x], lambda: _split_exponent(x)[1])


def _split_exponent(x: Tensor) -> tuple[Tensor, Tensor]:
    wide = prims.cast(x, "float64")
    is_small, is_ordinary = abs(wide) < 1, (abs(wide) < math.inf) & (wide != 0)
    scaled = where(is_small, wide * 2.0**_SHIFT, wide * 2.0**-_SHIFT)
    size = where(is_ordinary, abs(detach(scaled)), 1)
    # The gap above a float, times 2**53, is the power of two above it.
    power = (size + size * (0.625 * 2.0**-52) - size) * 2.0**53
    count = elementwise(ops.RoundOp, elementwise(ops.LogOp, power) * (1 / math.log(2)))
    exponent = where(is_ordinary, where(is_small, count - _SHIFT, count + _SHIFT), 0)
    fraction = where(is_ordinary, scaled / power, wide)
    return prims.cast(fraction, x.dtype), prims.cast(exponent, "int32")
