"""The means and spreads of `statistics`. Its medians and modes compile from their own source."""

import math
import statistics
from typing import Any

from tensorscript.frontend.lib.python.numeric.math import add_part, stands_for
from tensorscript.frontend.lib.python.primitives import Function
from tensorscript.frontend.staging.exact_floats import exact_product
from tensorscript.frontend.staging.registry import from_source
from tensorscript.frontend.staging.stage import check
from tensorscript.ir.errors import ValueLimitError

_OUT_OF_RANGE = (
    "compiled code has exact statistics only of finite data of moderate size: scale them"
)


@from_source
def _at_least(count: int, data: Any) -> list[Any]:
    values = list(data)
    if len(values) < count:
        raise statistics.StatisticsError("there are too few data points")
    return values


@from_source
def _quotient(top: int, bottom: int) -> float:
    """An int where it is whole, as Python gives for data that are ints."""
    return top // bottom if top % bottom == 0 else top / bottom


@from_source
def _parts_of(terms: Any) -> list[float]:
    """A few floats with the very same sum."""
    parts: list[float] = []
    for term in terms:
        add_part(parts, term)
    return parts


@from_source
def _products(first: list[float], second: list[float]) -> list[float]:
    return [term for a in first for b in second for term in exact_product(a, b)]


@from_source
def _as_floats(number: Any) -> list[float]:
    """Floats whose sum it is."""
    if isinstance(number, int):
        return [float(number >> 32) * 2.0**32, float(number & (2**32 - 1))]
    return [float(number)]


@from_source
def _exact_ratio(top: list[float], bottom: int) -> float:
    """Python works with fractions. One step of refinement gives the same float."""
    rough = math.fsum(top) / bottom
    return rough + math.fsum(top + _products([-rough], _as_floats(bottom))) / bottom


@from_source
def _exact_root(top: list[float], bottom: int) -> float:
    rough = math.sqrt(math.fsum(top) / bottom)
    if rough == 0.0:
        return 0.0
    excess = math.fsum(top + _products(_products([-rough], [rough]), _as_floats(bottom)))
    return rough + excess / bottom / (2.0 * rough)


@from_source
def _require_moderate(values: list[Any], exponent: int) -> None:
    """Beyond this range, what a product loses to rounding is no float."""
    largest = max([abs(float(value)) for value in values])
    fits = largest == 0.0 or 2.0**-exponent < largest < 2.0**exponent
    check(fits and not any(value != value for value in values), ValueLimitError, _OUT_OF_RANGE)


@stands_for(statistics.fmean)
@from_source
def float_mean(data: Any) -> float:
    values = _at_least(1, data)
    return math.fsum(values) / len(values)


@stands_for(statistics.mean)
@from_source
def mean(data: Any) -> float:
    values = _at_least(1, data)
    if all(isinstance(value, int) for value in values):
        return _quotient(sum(int(value) for value in values), len(values))
    if not all(math.isfinite(value) for value in values):
        return sum(float(value) for value in values if not math.isfinite(value))
    _require_moderate(values, 900)
    return _exact_ratio(_parts_of(x for value in values for x in _as_floats(value)), len(values))


@from_source
def _squared_gaps(values: list[Any]) -> list[float]:
    """Exactly the number of values times the sum of their squared distances from the mean."""
    _require_moderate(values, 400)
    total: list[float] = []
    squares: list[float] = []
    for value in values:
        parts = _as_floats(value)
        for part in parts:
            add_part(total, part)
        for term in _products(parts, parts):
            add_part(squares, term)
    negated = [-part for part in total]
    return _parts_of(_products(squares, [float(len(values))]) + _products(total, negated))


def _register_spread(variance: Function, deviation: Function, lost_degrees: int) -> None:
    @stands_for(variance)
    @from_source
    def mean_square(data: Any) -> float:
        values = _at_least(1 + lost_degrees, data)
        count = len(values)
        if all(isinstance(value, int) for value in values):
            gaps = [int(value) - int(values[0]) for value in values]
            top = count * sum(gap * gap for gap in gaps) - sum(gaps) ** 2
            return _quotient(top, count * (count - lost_degrees))
        return _exact_ratio(_squared_gaps(values), count * (count - lost_degrees))

    @stands_for(deviation)
    @from_source
    def root_mean_square(data: Any) -> float:
        values = _at_least(1 + lost_degrees, data)
        return _exact_root(_squared_gaps(values), len(values) * (len(values) - lost_degrees))


_register_spread(statistics.variance, statistics.stdev, 1)
_register_spread(statistics.pvariance, statistics.pstdev, 0)
