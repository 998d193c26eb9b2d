"""Medians, quantiles, weighted means, covariances and histograms."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib import _histograms_impl

from tensorscript.frontend.lib.algorithms import arranging, sorting
from tensorscript.frontend.lib.algorithms.basics import (
    adjoint,
    all_true,
    any_true,
    as_index,
    at,
    divided,
    full_like,
    is_nan,
    known_as,
    maximum,
    minimum,
    over_all,
    positions,
    real_part,
    spread,
    sqrt,
    swap_axes,
)
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.lib.numpy import installed
from tensorscript.frontend.lib.numpy.arguments import (
    as_array,
    as_floats,
    common_dtype,
    data_dtype,
    float_dtype,
    is_sequence,
    items_of,
    option,
    promoted,
    require_rank,
)
from tensorscript.frontend.lib.numpy.creation import linspace
from tensorscript.frontend.lib.numpy.math import reductions
from tensorscript.frontend.lib.numpy.math.formulas import floor, is_finite, rint
from tensorscript.frontend.lib.numpy.registration import arranges, as_result, computes
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.dtypes import INEXACT
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.numbers import is_number, max_int
from tensorscript.frontend.staging.registry import from_source
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, complex_refusal, is_complex, scalar
from tensorscript.ir.errors import UnsupportedLimitError


class _Ranked:
    """The elements of the reduced axes, along a last axis, from which ranks are picked."""

    def __init__(self, a: Tensor, axis: Any, skip_nan: bool) -> None:
        self.axes = reductions.reduced_axes(a, axis)
        others = [other for other in range(a.ndim) if other not in self.axes]
        size = reductions.count_of(a, self.axes)
        if not (installed.RANKS_NO_LANES or skip_nan or axis is None or len(self.axes) == 1):
            has_lanes = reductions.count_of(a, others) > 0
            check(has_lanes, ValueError, "cannot reshape array of size 0")
        self._lanes = lanes = prims.regroup(
            prims.permute(a, [*others, *self.axes]), [*(a.shape[o] for o in others), size]
        )
        self.count = scalar(size, "int64")
        if a.dtype in INEXACT:
            numbers = reductions.count_nonzero(~is_nan(lanes), -1)
            self.count = numbers if skip_nan else prims.where(numbers == size, numbers, 0)

    def items(self, *ranks: Tensor) -> list[Tensor]:
        """Each rank broadcasts against the lanes, and may have further axes in front."""
        lanes = self._lanes.shape[:-1]
        where = [positions(lanes, axis) for axis in range(len(lanes))]
        inside = [maximum(minimum(prims.cast(rank, "int64"), self.count - 1), 0) for rank in ranks]
        ordered = sorting.order_statistics(self._lanes, *inside)
        # One more item gives an empty lane something to read.
        padded = arranging.pad_constant(ordered, -1, 0, 1, (0, 0))
        return [prims.gather(padded, [*where, rank], checked=False) for rank in inside]

    def finished(self, x: Tensor, keepdims: Any) -> Tensor:
        x = prims.where(self.count == 0, math.nan, x) if x.dtype in INEXACT else x
        extra = x.ndim - self._lanes.ndim + 1
        return reductions.with_kept_axes(x, self.axes, extra) if keepdims else x


def _midpoint(low: Tensor, high: Tensor) -> Tensor:
    wide = "float32" if low.dtype == "float16" else low.dtype
    return prims.cast((prims.cast(low, wide) + prims.cast(high, wide)) / 2, low.dtype)


def _median(*, skip_nan: bool) -> Callable[..., Tensor]:
    def median(a: Tensor, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Tensor:
        ranked = _Ranked(a, axis, skip_nan)
        low, high = map(as_floats, ranked.items((ranked.count - 1) // 2, ranked.count // 2))
        middle = prims.where(ranked.count % 2 == 1, low, _midpoint(low, high))
        return ranked.finished(middle, keepdims)

    return median


median = computes(np.median)(_median(skip_nan=False))
computes(np.nanmedian)(_median(skip_nan=True))

_PICKING: dict[str, Callable[[Tensor], Tensor]] = {
    "lower": floor,
    "higher": lambda place: -floor(-place),
    "nearest": rint,
}


def _interpolated(ranked: _Ranked, place: Tensor, dtype: str, method: str) -> Tensor:
    below = floor(place)
    share = prims.cast(place - below, dtype)
    if method == "midpoint":
        share = prims.cast(share != 0, dtype) * 0.5
    low, high = ranked.items(below, below + 1)
    # The difference is taken in the array's own dtype, where it may wrap.
    low, high, gap = (prims.cast(x, dtype) for x in (low, high, high - low))
    return prims.where(share >= 0.5, high - gap * (1 - share), low + gap * share)


def _quantile(whole: int, *, skip_nan: bool) -> Callable[..., Tensor]:
    def quantile(
        a: Tensor,
        q: Any,
        axis: Any = None,
        out: Any = None,
        *,
        method: Any = "linear",
        keepdims: Any = False,
    ) -> Tensor:
        option(method, "method", ("linear", "midpoint", *_PICKING))
        check(not is_complex(a), TypeError, "a must be an array of real numbers")
        shares = as_array(q, "float64") / whole
        check(shares.ndim < 2 or shares.numel() > 0, ValueError, "`q` has no minimum")
        inside = all_true((shares >= 0) & (shares <= 1))
        name = "Quantiles" if whole == 1 else "Percentiles"
        check(inside, ValueError, f"{name} must be in the range [0, {whole}]")
        ranked = _Ranked(a, axis, skip_nan)
        is_whole = method == "linear" and whole == 1 and data_dtype(q) not in INEXACT
        if not skip_nan:
            check(reductions.count_of(a, ranked.axes) > 0, IndexError, "there are no elements")
        elif shares.ndim or (a.dtype not in INEXACT and (method in _PICKING or is_whole)):
            as_mean = "for an empty array, NumPy gives nanmean's shape and dtype. Test for that."
            check(a.numel() > 0, UnsupportedLimitError, as_mean)
        last = prims.cast(ranked.count - 1, "float64")
        place = spread(shares, after=a.ndim - len(ranked.axes)) * last
        if is_whole:
            return ranked.finished(ranked.items(place)[0], keepdims)
        if method in _PICKING:
            return ranked.finished(ranked.items(_PICKING[method](place))[0], keepdims)
        check(a.dtype != "bool", TypeError, "bools cannot be subtracted")
        dtype = float_dtype(a.dtype if is_number(q) else common_dtype(a, as_floats(as_array(q))))
        return ranked.finished(_interpolated(ranked, place, dtype, method), keepdims)

    return quantile


computes(np.quantile)(_quantile(1, skip_nan=False))
computes(np.percentile)(_quantile(100, skip_nan=False))
computes(np.nanquantile)(_quantile(1, skip_nan=True))
computes(np.nanpercentile)(_quantile(100, skip_nan=True))


@computes(np.average)
def _average(
    a: Tensor,
    axis: Any = None,
    weights: Tensor | None = None,
    returned: Any = False,
    *,
    keepdims: Any = False,
) -> Any:
    axes = reductions.reduced_axes(a, axis)
    if weights is None:
        mean = reductions.mean(a, axis, keepdims=keepdims)
        check(as_array(mean).numel() > 0, ZeroDivisionError, "division by zero")
        return (mean, full_like(mean, reductions.count_of(a, axes))) if returned else mean
    if weights.ndim != a.ndim:
        if axis is None or weights.ndim != len(axes):
            raise Raises(TypeError, "Axis must be specified when shapes of a and weights differ.")
        others = [other for other in range(a.ndim) if other not in axes]
        in_order = prims.permute(weights, [axes.index(each) for each in sorted(axes)])
        weights = reductions.with_kept_axes(in_order, others)
    for position in axes:
        fits = a.shape[position] == weights.shape[position]
        check(fits, ValueError, "the shape of the weights must match the array's along the axis")
    values, weights = promoted(as_floats(a), weights)
    weights = prims.expand(weights, a.shape)
    scale = reductions.total(weights, axes, keepdims=keepdims)
    check(all_true(scale != 0), ZeroDivisionError, "Weights sum to zero, can't be normalized")
    mean = reductions.total(values * weights, axes, keepdims=keepdims) / scale
    return (mean, scale) if returned else mean


def _variables(m: Tensor, y: Tensor | None, rowvar: Any) -> Tensor:
    rows, given = [], [m] if y is None else [m, y]
    if y is not None and m.ndim == 2:
        no_variables = "with no variables in the first array, NumPy disregards the second"
        check(m.shape[0 if rowvar else 1] > 0, UnsupportedLimitError, no_variables)
    dtype = "complex128" if any(map(is_complex, given)) else "float64"
    for x in given:
        require_rank(x, (0, 1, 2))
        matrix = spread(prims.cast(x, dtype), 2 - x.ndim)
        rows.append(matrix if x.ndim < 2 or rowvar else swap_axes(matrix))
    return prims.concat(rows, 0) if len(rows) > 1 else rows[0]


def _covariance(
    variables: Tensor, ddof: Any, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    weights, importance = (_sample_weights(variables, given) for given in (fweights, aweights))
    weights = weights * importance
    amount = over_all(weights, "add")
    shares = prims.cast(weights, variables.dtype)
    centred = variables - divided(reductions.total(variables * shares, 1, keepdims=True), amount)
    lost = over_all(weights * importance, "add") / amount * ddof
    scale = 1 / maximum(amount - lost, 0)
    return prims.matmul(centred, adjoint(centred * shares)).each(lambda part: part * scale)


def _sample_weights(variables: Tensor, given: Tensor | None) -> Tensor:
    count = variables.shape[1]
    if given is None:
        return full_like(real_part(variables), 1, [count])
    fits = given.ndim == 1 and given.shape[0] == count
    check(fits, RuntimeError, "incompatible numbers of samples and weights")
    weights = known_as(prims.cast(given, "float64"), [count])
    check(all_true(~(weights < 0)), ValueError, "weights cannot be negative")
    check(any_true(weights != 0), ZeroDivisionError, "Weights sum to zero, can't be normalized")
    return weights


def _of_one_or_many(matrix: Tensor, finish: Callable[[Tensor], Any]) -> Any:
    """NumPy squeezes the matrix of a single variable."""
    return either(matrix.shape[0] == 1, lambda: finish(at(at(matrix, 0, 0), 0, 0)), lambda: matrix)


@arranges(np.cov)
def _cov(
    m: Tensor,
    y: Tensor | None = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Any:
    lost = (0 if bias else 1) if ddof is None else as_index(ddof)
    return _of_one_or_many(
        _covariance(_variables(m, y, rowvar), lost, fweights, aweights), prims.copy
    )


@computes(np.corrcoef)
def _corrcoef(x: Tensor, y: Tensor | None = None, rowvar: Any = True) -> Any:
    covariance = _covariance(_variables(x, y, rowvar), 1)
    deviations = sqrt(arranging.diagonal(real_part(covariance)))
    scaled = divided(divided(covariance, prims.unsqueeze(deviations, 1)), deviations)
    return _of_one_or_many(scaled.each(lambda part: minimum(maximum(part, -1), 1)), as_result)


def _outer_edges(x: Tensor, limits: Any) -> tuple[Tensor, Tensor]:
    if limits is None:
        x = as_floats(x)
        is_empty = scalar(x.numel() == 0, "bool")
        low = prims.where(is_empty, 0, over_all(x, "min"))
        high = prims.where(is_empty, 1, over_all(x, "max"))
    else:
        low, high = (as_array(end, "float64") for end in items_of(limits))
        check(prims.item(~(low > high)), ValueError, "max must be larger than min in the range")
    check(prims.item(is_finite(low) & is_finite(high)), ValueError, "the range is not finite")
    margin = prims.cast(low == high, low.dtype) * 0.5
    return low - margin, high + margin


@from_source
def _estimated_bins(a: Any, method: str, limits: Any) -> int:
    """Each version of NumPy has its own estimates."""
    return len(_ESTIMATED_EDGES(a, method, limits, None)[0]) - 1


_ESTIMATED_EDGES = vars(_histograms_impl)["_get_bin_edges"]


def _bin_edges(a: Tensor, bins: Any = 10, range: Any = None) -> Tensor:
    if is_complex(a):
        raise complex_refusal()
    if isinstance(bins, str):
        bins = _estimated_bins(prims.flatten(a), bins, range)
    if is_sequence(bins):
        edges = as_array(bins)
        require_rank(edges, (1,), "`bins`")
        rising = all_true(~(_widths(prims.cast(edges, "float64")) < 0))
        check(rising, ValueError, "`bins` must increase monotonically, when an array")
        return edges
    count = as_index(bins)
    check(count > 0, ValueError, "`bins` must be positive, when an integer")
    even: Tensor = linspace(*_outer_edges(a, range), count + 1, dtype=float_dtype(a.dtype))
    return even


@computes(np.histogram_bin_edges)
def _distinct_edges(a: Tensor, bins: Any = 10, range: Any = None) -> Tensor:
    edges = _bin_edges(a, bins, range)
    if not is_sequence(bins):
        check(all_true(~(_widths(edges) <= 0)), ValueError, "Too many bins for data range.")
    return edges


def _widths(edges: Tensor) -> Tensor:
    count = max_int(edges.shape[0] - 1, 0)
    return prims.narrow(edges, 0, 1, count) - prims.narrow(edges, 0, 0, count)


def _places(column: Tensor, edges: Tensor) -> Tensor:
    """Each value's bin, where one more at each end is for what lies outside."""
    values, bounds = promoted(column, edges)
    is_last = prims.cast(values == prims.select(bounds, 0, -1), "int64")
    return sorting.search_sorted(bounds, values, right=True) - is_last


def _even_places(column: Tensor, edges: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """The `_places` among edges that `linspace` gave for these ends."""
    values, step = prims.cast(column, edges.dtype), (high - low) / (edges.shape[0] - 1)

    def edge_at(number: Tensor) -> Tensor:
        return prims.cast(prims.cast(number, step.dtype) * step + low, edges.dtype)

    is_inside = (values >= prims.select(edges, 0, 0)) & (values <= prims.select(edges, 0, -1))
    return prims.where(is_inside, sorting.bins_of(edges, values, edge_at) + 1, 0)


def _counted(places: list[Tensor], edges: list[Tensor], weights: Tensor | None) -> Tensor:
    """The count in each bin, from the `_places` along each axis."""
    dtype = "int64" if weights is None else weights.dtype
    wide = common_dtype(weights, scalar(0, "float64")) if dtype in INEXACT else dtype
    table = prims.full([bounds.shape[0] + 1 for bounds in edges], 0, wide, "array")
    amounts = 1 if weights is None else prims.flatten(weights)
    prims.scatter(table, places, amounts, combine="add", checked=False)
    for axis in range(table.ndim):
        table = prims.narrow(table, axis, 1, max_int(table.shape[axis] - 2, 0))
    return prims.copy(table)


def _density(counts: Tensor, edges: list[Tensor]) -> Tensor:
    counts = prims.cast(counts, "float64")
    density = counts / over_all(counts, "add")
    for axis, bounds in enumerate(edges):
        density = density / spread(
            prims.cast(_widths(bounds), "float64"), after=len(edges) - 1 - axis
        )
    return density


@computes(np.histogram)
def _histogram(
    a: Tensor, bins: Any = 10, range: Any = None, density: Any = None, weights: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    edges = _distinct_edges(a, bins, range)
    if is_sequence(bins):
        places = _places(prims.flatten(a), edges)
    else:
        places = _even_places(prims.flatten(a), edges, *_outer_edges(a, range))
    counts = _counted([places], [edges], weights)
    counts = counts if weights is None else prims.cast(counts, weights.dtype)
    return _density(counts, [edges]) if density else counts, edges


def _joint_edges(x: Tensor, bins: Any, limits: Any) -> Tensor:
    """Edges that do not come from the values are float64."""
    if limits is not None or (x.shape[0] == 0) is True:
        return _bin_edges(prims.cast(x, "float64"), bins, limits)
    if float_dtype(x.dtype) != "float64" and not is_sequence(bins):
        no_points = "with no points, the edges of histogram2d have another dtype. Give `range`."
        check(x.shape[0] > 0, UnsupportedLimitError, no_points)
    return _bin_edges(x, bins)


@computes(np.histogram2d)
def _histogram2d(
    x: Tensor,
    y: Tensor,
    bins: Any = 10,
    range: Any = None,
    density: Any = None,
    weights: Tensor | None = None,
) -> tuple[Tensor, ...]:
    if isinstance(bins, Tensor | RunTimeList) and is_sequence(bins):
        bins = as_array(bins)
        if isinstance(bins.shape[0], int) and bins.shape[0] == 2:
            bins = items_of(bins)
        else:
            check(bins.shape[0] != 2, UnsupportedLimitError, "give two `bins` as a tuple")
    is_pair = isinstance(bins, list | tuple) and len(bins) == 2
    limits = (None, None) if range is None else items_of(range)
    for values in x, y:
        require_rank(values, (1,), "the coordinates")
    check(x.shape[0] == y.shape[0], ValueError, "x and y must have the same length.")
    x, y = promoted(x, y)
    settings = zip((x, y), bins if is_pair else (bins, bins), limits, strict=True)
    edges = [_joint_edges(*setting) for setting in settings]
    places = list(map(_places, (x, y), edges))
    counts = prims.cast(_counted(places, edges, weights), "float64")
    return _density(counts, edges) if density else counts, *edges


@computes(np.bincount)
def _bincount(x: Tensor, /, weights: Tensor | None = None, minlength: Any = 0) -> Any:
    require_rank(x, (1,))
    if x.dtype in INEXACT:
        check(x.shape[0] == 0, TypeError, "Cannot cast array data from float to int64")
    amounts = None if weights is None else prims.cast(weights, "float64")
    return sorting.bincount(x, amounts, as_index(minlength))
