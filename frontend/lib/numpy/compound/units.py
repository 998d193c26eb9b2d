"""Converts counts of time between units, as NumPy does: rounding down, and by the calendar."""

from fractions import Fraction
from typing import Any

import numpy as np

from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.dtypes import INT_MAX, INT_MIN
from tensorscript.ir.errors import CompileError

NOT_A_TIME = INT_MIN
_DAY = 86400
# A duration takes the mean year of the calendar.
_SECONDS = {"Y": 31556952, "M": 2629746, "W": 7 * _DAY, "D": _DAY, "h": 3600, "m": 60, "s": 1}
_FRACTIONS = ("ms", "us", "ns", "ps", "fs", "as")
_LENGTHS = {unit: Fraction(seconds) for unit, seconds in _SECONDS.items()}
_LENGTHS |= {unit: Fraction(1, 1000**power) for power, unit in enumerate(_FRACTIONS, 1)}
# The calendar repeats every 400 years. With years that start in March, a leap day comes last.
_DAYS_IN_ERA, _DAYS_BEFORE_1970 = 146097, 719468
_MONTHS_BEFORE_1970 = 1970 * 12 - 2


def _days_of(months: Tensor) -> Tensor:
    shifted = months + _MONTHS_BEFORE_1970
    year, month = shifted // 12, shifted % 12
    leap_days = year // 4 - year // 100 + year // 400
    return year * 365 + leap_days + (month * 153 + 2) // 5 - _DAYS_BEFORE_1970


def _months_of(days: Tensor) -> Tensor:
    shifted = days + _DAYS_BEFORE_1970
    era, day = shifted // _DAYS_IN_ERA, shifted % _DAYS_IN_ERA
    year = (day - day // 1460 + day // 36524 - day // 146096) // 365
    month = ((day - (year * 365 + year // 4 - year // 100)) * 5 + 2) // 153
    return (era * 400 + year) * 12 + month - _MONTHS_BEFORE_1970


def _scaled(counts: Tensor, ratio: Fraction) -> Tensor:
    if max(ratio.numerator, ratio.denominator) > INT_MAX:
        raise CompileError("these units of time are too far apart", "Convert in two steps.")
    return counts * ratio.numerator // ratio.denominator


def converted(counts: Tensor, source: np.dtype[Any], target: np.dtype[Any]) -> Tensor:
    """The counts in the target's unit. They are the same tensor if that changes nothing."""
    (old, old_step), (new, new_step) = map(np.datetime_data, (source, target))
    if "generic" in (old, new) or (old, old_step) == (new, new_step):
        return counts
    start, end = _LENGTHS[old] * old_step, _LENGTHS[new] * new_step
    if source.kind == "m" or (old in "YM") == (new in "YM"):
        found = _scaled(counts, start / end)
    elif old in "YM":
        found = _scaled(_days_of(_scaled(counts, start / _LENGTHS["M"])), _DAY / end)
    else:
        found = _scaled(_months_of(_scaled(counts, start / _DAY)), _LENGTHS["M"] / end)
    return prims.where(counts == NOT_A_TIME, NOT_A_TIME, found)
