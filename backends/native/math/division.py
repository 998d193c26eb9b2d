"""Floor division of vectors of integers. No processor divides those, but all divide floats."""

import operator
from collections.abc import Callable

import numpy as np

from tensorscript.backends.native import tir
from tensorscript.backends.native.math.approximation import unless
from tensorscript.backends.native.tir import Value
from tensorscript.ir.dtypes import SIGNED

_LIMIT = 1 << 50  # below it, rounding a quotient never reaches the next whole number
# Added to a whole float64 within the limit, it leaves that number in the lowest bits.
_SHIFTER = 1.5 * 2.0**52
_SHIFTER_BITS = int(np.float64(_SHIFTER).view("int64"))


def floor_div(lhs: Value, rhs: Value) -> Value:
    return _by_floats(operator.floordiv, lhs, rhs, lambda quotient: quotient)


def mod(lhs: Value, rhs: Value) -> Value:
    def rest(quotient: Value) -> Value:
        return tir.wrapping("sub", lhs, tir.wrapping("mul", quotient, rhs))

    return _by_floats(operator.mod, lhs, rhs, rest)


def _by_floats(
    plain: Callable[[Value, Value], Value], lhs: Value, rhs: Value, finish: Callable[[Value], Value]
) -> Value:
    fixed, is_wide = tir.known(rhs), tir.item_size(lhs.dtype) == 8
    # LLVM multiplies in place of dividing by a constant, but in vectors only up to 32 bits.
    if lhs.lanes == 1 or (fixed is not None and (not is_wide or fixed.bit_count() <= 1)):
        return plain(lhs, rhs)
    operands, is_unusual = [value.cast("int64") for value in (lhs, rhs)], rhs == 0
    if is_wide:
        lowest = -_LIMIT if lhs.dtype in SIGNED else 0
        first, second = (tir.wrapping("sub", value, lowest).cast("uint64") for value in operands)
        is_unusual |= first | second >= _LIMIT - lowest
    dividend, divisor = (
        tir.wrapping("add", value, _SHIFTER_BITS).bitcast("float64") - _SHIFTER
        for value in operands
    )
    whole = tir.intrinsic("llvm.floor", dividend.type, dividend / divisor)
    found = finish(
        tir.wrapping("sub", (whole + _SHIFTER).bitcast("int64"), _SHIFTER_BITS).cast(lhs.dtype)
    )
    if not is_wide:
        return tir.select(is_unusual, 0, found)
    return unless(is_unusual, found, lambda: plain(lhs, rhs))
