"""Reductions of consecutive runs along an axis."""

import math
from typing import Any

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.lib.algorithms import arranging
from tensorscript.frontend.lib.algorithms.basics import (
    all_true,
    at,
    is_nan,
    maximum,
    minimum,
    positions,
    spread,
    tail,
)
from tensorscript.frontend.lib.algorithms.segments import sums_between
from tensorscript.frontend.lib.torch.binding.axes import choice, full, replaced, require, with_sizes
from tensorscript.frontend.lib.torch.binding.definitions import define
from tensorscript.frontend.lib.torch.binding.dtypes import in_float32, require_dtype
from tensorscript.frontend.lib.torch.binding.parameters import Real
from tensorscript.frontend.staging import kinks, prims
from tensorscript.frontend.staging.dtypes import FLOATS
from tensorscript.frontend.staging.tensors import Tensor

FAMILY = StandInFamily(may_be_probed=False, saves_operands=True)

# How each reduction combines, and what it starts from.
_REDUCTIONS = {
    **dict.fromkeys(["sum", "mean"], ("add", 0.0)),
    **dict.fromkeys(["max", "amax"], ("max", -math.inf)),
    **dict.fromkeys(["min", "amin"], ("min", math.inf)),
    "prod": ("mul", 1.0),
}


def _with_slopes(
    totals: Tensor, slots: list[Tensor], x: Tensor, combine: str, start: Any
) -> Tensor:
    """The products or the extremes, with PyTorch's gradients, which are not those of a scatter."""

    def combined(values: Tensor, how: str, first: Any) -> Tensor:
        found = full(totals.shape, first, values.dtype)
        prims.scatter(found, slots, values, 0, how, checked=False)
        return found

    def spread_back(values: Tensor) -> Tensor:
        return prims.gather(values, slots, checked=False)

    def count(flags: Tensor) -> Tensor:
        """How many of them are set in each element's segment."""
        return spread_back(combined(prims.cast(flags, "int64"), "add", 0))

    is_lost = is_nan(x)
    if combine == "mul":
        # It divides the product by each factor, but for a zero or a NaN it multiplies the others.
        is_zero = x == 0
        others = spread_back(combined(prims.where(is_zero | is_lost, 1, x), "mul", start))
        others = prims.where(count(is_zero) > prims.cast(is_zero, "int64"), others * 0, others)
        others = prims.where(count(is_lost) > prims.cast(is_lost, "int64"), math.nan, others)
        slopes = prims.where(is_zero | is_lost, others, spread_back(totals) / x)
    else:
        wins = is_lost | (x == spread_back(totals))
        slopes, ties = prims.cast(wins, x.dtype), prims.cast(maximum(count(wins), 1), x.dtype)
        x = kinks.pointwise("segment_tie", lambda it, _: prims.clone(it), x, ties)
    is_in_segment = (slots[-1] > 0) & (slots[-1] < totals.shape[len(slots) - 1] - 1)
    slopes = prims.where(spread(is_in_segment, after=x.ndim - len(slots)), slopes, 0)
    return kinks.with_slope(totals, combined(kinks.with_slope(x, x, slopes), "add", 0))


def _scattered(data: Tensor, edges: Tensor, combine: str, start: Any) -> Tensor:
    axis = edges.ndim - 1
    outer, count = data.shape[: axis + 1], edges.shape[-1] - 1
    # What lies before the first segment or after the last goes to a slot at each end.
    slots = [positions(outer, other) for other in range(axis)]
    marks = full(replaced(outer, axis, outer[axis] + 1), 0, "int64")
    prims.scatter(
        marks, [*slots, minimum(maximum(edges, 0), outer[axis])], 1, 0, "add", checked=False
    )
    slots.append(prims.scan(prims.narrow(marks, axis, 0, outer[axis]), "add", axis))
    totals = full(replaced(data.shape, axis, count + 2), start, data.dtype)
    prims.scatter(totals, slots, data, 0, combine, checked=False)
    if combine != "add":
        totals = _with_slopes(totals, slots, data, combine, start)
    return prims.copy(prims.narrow(totals, axis, 1, count))


@define("segment_reduce")
@in_float32
def segment_reduce(
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: Real | None = None,
) -> Tensor:
    start: Any
    combine, start = choice("reduce", reduce, _REDUCTIONS)
    axis, given = (
        prims.axis_in(axis, require_dtype(data, FLOATS).ndim),
        offsets if offsets is not None else lengths,
    )
    require(given is not None and given.ndim == axis + 1, "the segments must lie along the axis")
    assert given is not None
    edges = prims.cast(require_dtype(given, ("int32", "int64")), "int64")
    edges = with_sizes(edges, [*data.shape[:axis], edges.shape[-1]])
    if offsets is None:
        require(unsafe or all_true(edges >= 0), "lengths contains a negative value")
        edges = arranging.pad(prims.scan(edges, "add", -1), [(1, 0)])
        is_whole = unsafe or all_true(at(edges, -1, edges.shape[-1] - 1) == data.shape[axis])
        require(is_whole, "the lengths must sum to the size of the axis")
    require(edges.shape[-1] > 0, "there must be an offset")
    count = edges.shape[-1] - 1
    if combine == "add" and axis == 0 and offsets is None and initial is None and not unsafe:
        result = sums_between(data, edges)
    else:
        result = _scattered(data, edges, combine, start if initial is None else initial)
    if reduce != "mean":
        return result
    sizes = prims.cast(tail(edges, -1, 1) - prims.narrow(edges, -1, 0, count), data.dtype)
    sizes = spread(sizes, after=data.ndim - axis - 1)
    return result / (sizes if initial is None else maximum(sizes, 1))
