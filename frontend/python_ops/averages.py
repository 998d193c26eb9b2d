"""The means and spreads of `statistics`. Its medians and modes compile from their own source."""

import math
import statistics
from typing import Any

from tensorscript.frontend.python_ops import reals
from tensorscript.frontend.python_ops.maths import stands_for
from tensorscript.frontend.staging.registry import compiled


@compiled
def _at_least(count: int, data: Any) -> list[Any]:
    values = list(data)
    if len(values) < count:
        raise statistics.StatisticsError("there are too few data points")
    return values


@compiled
def _quotient(top: int, bottom: int) -> float:
    """An int where it is whole, as Python gives for data that are ints."""
    return top // bottom if top % bottom == 0 else top / bottom


@compiled
def _exact_ratio(terms: list[float], divisor: int) -> float:
    """Python works with fractions. One step of refinement gives the same float."""
    rough = math.fsum(terms) / divisor
    if not abs(rough) < 2.0**990:
        return rough
    product, lost = reals.exact_product(rough, float(divisor))
    return rough + math.fsum([*terms, -product, -lost]) / divisor


@stands_for(statistics.fmean)
@compiled
def float_mean(data: Any) -> float:
    values = _at_least(1, data)
    return math.fsum(values) / len(values)


@stands_for(statistics.mean)
@compiled
def mean(data: Any) -> float:
    values = _at_least(1, data)
    if all(isinstance(value, int) for value in values):
        return _quotient(sum(int(value) for value in values), len(values))
    return _exact_ratio([float(value) for value in values], len(values))


@compiled
def _spread(data: Any, lost_degrees: int) -> float:
    values = _at_least(1 + lost_degrees, data)
    count = len(values)
    if all(isinstance(value, int) for value in values):
        gaps = [int(value) - int(values[0]) for value in values]
        top = count * sum(gap * gap for gap in gaps) - sum(gaps) ** 2
        return _quotient(top, count * (count - lost_degrees))
    centre = math.fsum(values) / count
    offsets = [float(value) - centre for value in values]
    squares = math.fsum(x * x for x in offsets) - math.fsum(offsets) ** 2 / count
    return max(squares, 0.0) / (count - lost_degrees)


stands_for(statistics.variance)(compiled(lambda data: _spread(data, 1)))
stands_for(statistics.pvariance)(compiled(lambda data: _spread(data, 0)))
stands_for(statistics.stdev)(compiled(lambda data: math.sqrt(_spread(data, 1))))
stands_for(statistics.pstdev)(compiled(lambda data: math.sqrt(_spread(data, 0))))
