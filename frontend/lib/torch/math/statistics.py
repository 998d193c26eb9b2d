"""Covariances, gradients and histograms."""

from typing import Any

from tensorscript.frontend.lib.algorithms import arranging
from tensorscript.frontend.lib.algorithms.basics import (
    adjoint,
    all_true,
    at,
    divided,
    maximum,
    minimum,
    real_part,
    spread,
)
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.lib.algorithms.slopes import slopes
from tensorscript.frontend.lib.algorithms.sorting import bins_of, search_sorted
from tensorscript.frontend.lib.torch.binding.axes import (
    at_least_vector,
    axes_of,
    clip,
    full,
    require,
    require_rank,
    with_sizes,
)
from tensorscript.frontend.lib.torch.binding.definitions import define
from tensorscript.frontend.lib.torch.binding.dtypes import (
    convert,
    floating,
    in_float32,
    require_float,
    result_type,
)
from tensorscript.frontend.lib.torch.binding.parameters import (
    Dims,
    Integer,
    Real,
    Reals,
    read_integer,
    read_operand,
)
from tensorscript.frontend.lib.torch.math import reductions, unary
from tensorscript.frontend.lib.torch.tensor import creation, views
from tensorscript.frontend.lib.torch.tensor.arranging import diff
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.dtypes import real_dtype
from tensorscript.frontend.staging.exceptions import NeedsStatic
from tensorscript.frontend.staging.tensors import Tensor


def _covariances(x: Tensor, correction: Any, counts: Tensor | None, trust: Tensor | None) -> Tensor:
    require_rank(x, 0, 1, 2)
    x = floating(views.at_least(x, 2))
    x = x if trust is None else prims.cast(x, result_type(x, require_float(trust)))
    counts, trust = (
        full(x.shape[1:], 1, real_dtype(x.dtype))
        if w is None
        else prims.cast(with_sizes(at_least_vector(w), x.shape[1:]), real_dtype(x.dtype))
        for w in (counts, trust)
    )
    require(all_true((counts >= 0) & (trust >= 0)), "cov(): weights cannot be negative")
    weights = counts * trust
    total = reductions.total(weights)
    shares = prims.cast(weights, x.dtype)
    centred = x - divided(reductions.total(x * shares, [1], True), total)
    lost = prims.where(total == 0, 1, reductions.total(weights * trust) / total) * correction
    return divided(prims.matmul(centred, adjoint(centred * shares)), maximum(total - lost, 0))


@define("cov")
def cov(
    input: Tensor,
    *,
    correction: Integer = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Any:
    return _without_lone_axes(_covariances(input, correction, fweights, aweights))


def _without_lone_axes(square: Tensor) -> Any:
    return either(square.shape[0] == 1, lambda: prims.regroup(square, []), lambda: square)


@define("corrcoef")
def corrcoef(input: Tensor) -> Any:
    covariances = _covariances(input, 1, None, None)
    deviations = unary.sqrt(arranging.diagonal(real_part(covariances)))
    scaled = divided(divided(covariances, spread(deviations, after=1)), deviations)
    return _without_lone_axes(scaled.each(lambda part: clip(part, -1, 1)))


def _slopes(x: Tensor, axis: int, spacing: Any, edge_order: int) -> Tensor:
    size = x.shape[axis]
    require(size > edge_order, "gradient needs at least edge_order + 1 points")
    if isinstance(spacing, Tensor) and spacing.ndim:
        gaps = prims.cast(diff(with_sizes(spacing, [size])), x.dtype)
    else:
        gaps = convert(spacing, x.dtype)
    return slopes(x, axis, gaps, edge_order)


@define("gradient")
@in_float32
def gradient(
    input: Tensor, *, spacing: Any = None, dim: Dims | None = None, edge_order: int = 1
) -> tuple[Tensor, ...]:
    require(edge_order in (1, 2), "gradient only supports edge_order=1 and edge_order=2")
    axes, spacing = axes_of(input, dim), 1 if spacing is None else spacing
    each = spacing if isinstance(spacing, list | tuple) else [spacing] * len(axes)
    require(len(each) == len(axes), "gradient needs a spacing for each dimension")
    pairs = zip(axes, map(read_operand, each), strict=True)
    return tuple(_slopes(floating(input), axis, step, edge_order) for axis, step in pairs)


def _value_range(x: Tensor, low: Any, high: Any, from_data: Any) -> tuple[Tensor, Tensor]:
    """The ends of a vector's histogram, which are never equal."""
    measured = full((), from_data & (x.shape[0] > 0), "bool")
    first = prims.where(measured, prims.reduce(x, "min", [0]), low)
    last = prims.where(measured, prims.reduce(x, "max", [0]), high)
    require(prims.item(unary.isfinite(last - first) & (first <= last)), "the range is not finite")
    return first, last


def _edges(x: Tensor, bins: Any, ends: Any) -> Tensor:
    if isinstance(bins, Tensor):
        return prims.copy(bins)
    low, high = ends or (0.0, 1.0)
    low, high = _value_range(x, low, high, ends is None)
    margin, count = prims.cast(low == high, x.dtype) * 0.5, read_integer(bins)
    require(count > 0, "bins must be > 0")
    low, high = prims.item(low - margin), prims.item(high + margin)
    return creation.linspace(low, high, count + 1, dtype=x.dtype)


@define("histogramdd")
def histogramdd(
    input: Tensor,
    bins: Any,
    range: Reals | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Any:
    require(require_float(input).ndim >= 2, "histogramdd needs at least 2 dimensions")
    columns = views.unbind(prims.flatten(input, 0, -2), 1)
    if not isinstance(columns, tuple):
        raise NeedsStatic("the number of coordinates")
    each = bins if isinstance(bins, list | tuple) else [bins] * len(columns)
    require(len(each) == len(columns), "histogramdd needs bins for each coordinate")
    require(range is None or len(range) == 2 * len(columns), "each coordinate needs two bounds")
    weights = full(columns[0].shape, 1, input.dtype) if weight is None else prims.flatten(weight)
    edges, places, volumes = [], [], full((), 1, input.dtype)
    for axis, x in enumerate(columns):
        found = _edges(x, each[axis], range and range[2 * axis : 2 * axis + 2])
        last = found.shape[0] - 1
        require(last > 0, "a histogram needs at least one bin")
        if isinstance(each[axis], Tensor):
            places.append(clip(search_sorted(found, x, right=True) - 1, 0, last - 1))
        else:
            places.append(bins_of(found, x))
        weights = prims.where((x >= at(found, 0, 0)) & (x <= at(found, 0, last)), weights, 0)
        volumes = spread(volumes, after=1) * diff(found)
        edges.append(found)
    counts = full(volumes.shape, 0, input.dtype)
    prims.scatter(counts, places, weights, 0, "add", checked=False)
    return counts / reductions.total(counts) / volumes if density else counts, tuple(edges)


@define("histogram")
def histogram(
    input: Tensor,
    bins: Any = 100,
    *,
    range: Reals | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Any:
    counts, (edges,) = histogramdd(
        spread(prims.flatten(input), after=1), [bins], range, weight, density
    )
    return counts, edges


@define("histc")
def histc(input: Tensor, bins: Integer = 100, min: Real = 0.0, max: Real = 0.0) -> Tensor:
    x = prims.flatten(require_float(input))
    require(bins > 0, "bins must be > 0")
    low, high = _value_range(x, min, max, min == max)
    margin = prims.cast(low == high, x.dtype)
    low, high = low - margin, high + margin
    inside = (x >= low) & (x <= high)
    places = prims.cast(prims.where(inside, (x - low) * bins / (high - low), 0), "int64")
    counts, ones = full([bins], 0, "int64"), prims.cast(inside, "int64")
    prims.scatter(counts, [minimum(places, bins - 1)], ones, 0, "add", checked=False)
    return prims.cast(counts, x.dtype)
