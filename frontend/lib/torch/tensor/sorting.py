"""Sorting, order statistics, searching and counting."""

import math
from functools import partial
from typing import Any

import torch

from tensorscript.frontend.lib.algorithms import arranging, sorting
from tensorscript.frontend.lib.algorithms.basics import all_true, at, maximum, positions, spread
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.lib.torch.binding.axes import (
    at_least_vector,
    axis_of,
    choice,
    require,
    require_rank,
    with_rank_of,
    with_sizes,
)
from tensorscript.frontend.lib.torch.binding.definitions import define, define_method, stands_for
from tensorscript.frontend.lib.torch.binding.dtypes import (
    convert,
    promote,
    require_dtype,
    require_float,
    result_type,
)
from tensorscript.frontend.lib.torch.binding.parameters import Integer, Operand
from tensorscript.frontend.lib.torch.math import binary, reductions, unary
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.composites import named
from tensorscript.frontend.staging.dtypes import NUMERIC
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.dtypes import FLOATS, INTEGERS
from tensorscript.ir.errors import UnsupportedLimitError

Pair = tuple[Tensor, Tensor]


def _take(x: Tensor, order: Tensor, dim: int) -> Tensor:
    return arranging.take_along_axis(x, order, dim, checked=False)


def _ranked(input: Tensor, dim: int, descending: bool, count: Any = None) -> Pair:
    x = at_least_vector(input)
    order = prims.arg_sort(x, dim, descending=descending, count=count)
    return with_rank_of(_take(x, order, dim), input), with_rank_of(order, input)


@define("sort")
def sort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> Pair:
    return _ranked(input, dim, descending)


@define("argsort")
def argsort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> Tensor:
    return with_rank_of(prims.arg_sort(at_least_vector(input), dim, descending=descending), input)


@define("msort")
def msort(input: Tensor) -> Tensor:
    return with_rank_of(sorting.sorted_values(at_least_vector(input), 0), input)


@define("topk")
def topk(
    input: Tensor, k: Integer, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Pair:
    return _ranked(input, dim, largest, k)


def _picked(input: Tensor, dim: int, keepdim: bool, order: Tensor) -> Pair:
    """The values and indices, from one position along the axis of `at_least_vector(input)`."""
    values = _take(at_least_vector(input), order, dim)
    if keepdim and input.ndim:
        return values, order
    return at(values, dim, 0), at(order, dim, 0)


def _nonempty(input: Tensor, dim: int) -> Tensor:
    x = at_least_vector(input)
    check(x.shape[axis_of(x, dim)] > 0, IndexError, "the dimension {} must not be empty", dim)
    return x


@define("kthvalue")
def kthvalue(input: Tensor, k: Integer, dim: int = -1, keepdim: bool = False) -> Pair:
    x = _nonempty(require_dtype(input, NUMERIC), dim)
    require(k >= 1, "kthvalue(): selected number k out of range")
    order = prims.narrow(prims.arg_sort(x, dim, count=k), dim, k - 1, 1)
    return _picked(input, dim, keepdim, prims.copy(order))


def _count_numbers(x: Tensor, dim: int) -> Tensor:
    return reductions.total(~unary.isnan(x), [dim], True)


def _define_median(name: str, *, skips_nan: bool) -> None:
    @define(name)
    def along(input: Tensor, dim: int, keepdim: bool = False) -> Pair:
        x = _nonempty(require_dtype(input, NUMERIC), dim)
        size, numbers = x.shape[dim], _count_numbers(x, dim)
        middle = maximum(numbers - 1, 0) // 2
        # NaNs sort last, so the first of them comes just after the numbers.
        place = middle if skips_nan else prims.where(numbers < size, numbers, middle)
        order = sorting.arg_partition(x, place, dim)
        return _picked(input, dim, keepdim, _take(order, place, dim))

    @define(name)
    def overall(input: Tensor) -> Any:
        return either(
            input.numel() > 0,
            lambda: named("median", [input], [], lambda: along(prims.flatten(input), 0)[0]),
            lambda: convert(math.nan, input.dtype),
        )


_define_median("median", skips_nan=False)
_define_median("nanmedian", skips_nan=True)


@define("mode")
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> Pair:
    x = _nonempty(input, dim)
    values, order = sort(x, dim)
    places = positions(x.shape, dim, "torch")
    starts_run = values != arranging.roll(values, 1, dim)
    run_lengths = places - prims.scan(prims.where(starts_run, places, 0), "max", dim)
    longest = prims.unsqueeze(prims.arg_reduce(run_lengths, "max", dim), dim)
    return _picked(input, dim, keepdim, _take(order, longest, dim))


def _interpolated(x: Tensor, ranks: Tensor, interpolation: str) -> Tensor:
    def read(*roundings: unary.Unary) -> list[Tensor]:
        places = [prims.cast(rounding(ranks), "int64") for rounding in roundings]
        ordered = sorting.order_statistics(x, *places)
        return [_take(ordered, place, -1) for place in places]

    roundings = {"lower": unary.floor, "higher": unary.ceil, "nearest": unary.nearest}
    if interpolation in roundings:
        return read(roundings[interpolation])[0]
    is_linear = choice("interpolation", interpolation, {"linear": True, "midpoint": False})
    share = ranks - unary.floor(ranks) if is_linear else 0.5
    low, high = read(unary.floor, unary.ceil)
    return binary.lerp(low, high, share)


def _define_quantile(name: str, *, skips_nan: bool) -> None:
    @define(name)
    def apply(
        input: Tensor,
        q: Operand,
        dim: int | None = None,
        keepdim: bool = False,
        *,
        interpolation: str = "linear",
    ) -> Tensor:
        require(require_float(input).numel() > 0, "quantile() input tensor must be non-empty")
        shares = convert(q, input.dtype)
        require_rank(shares, 0, 1)
        require(all_true((shares >= 0) & (shares <= 1)), "q must be in the range [0, 1]")
        x = (
            prims.flatten(input)
            if dim is None
            else prims.move_axis(at_least_vector(input), dim, -1)
        )
        numbers = prims.cast(_count_numbers(x, -1), x.dtype)
        ranks = at_least_vector(shares) * maximum(numbers - 1, 0)
        if not skips_nan:
            ranks = prims.where(numbers < x.shape[-1], x.shape[-1] - 1, ranks)
        found = prims.move_axis(_interpolated(x, ranks, interpolation), -1, 0)
        if keepdim and input.ndim:
            kept = axis_of(input, dim or 0) + 1
            found = spread(found, after=input.ndim) if dim is None else prims.unsqueeze(found, kept)
        return prims.contiguous(found if shares.ndim else at(found, 0, 0))


_define_quantile("quantile", skips_nan=False)
_define_quantile("nanquantile", skips_nan=True)


def _grouped(input: Tensor, group: Any, dim: int | None, inverse: bool, counts: bool) -> Any:
    groups = group(prims.flatten(input) if dim is None else prims.move_axis(input, dim, 0))
    results = [groups.values() if dim is None else prims.move_axis(groups.values(), 0, dim)]
    if inverse:
        found = groups.inverse()
        results.append(prims.regroup(found, input.shape) if dim is None else found)
    if counts:
        results.append(groups.counts())
    return tuple(results) if len(results) > 1 else results[0]


@define_method("unique")
@stands_for(torch.unique)
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    group = partial(sorting.unique, needs_order=return_inverse)
    return _grouped(input, group, dim, return_inverse, return_counts)


@define_method("unique_consecutive")
@stands_for(torch.unique_consecutive)
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    return _grouped(input, sorting.runs, dim, return_inverse, return_counts)


@define("searchsorted")
def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    require(sorted_sequence.ndim > 0, "the boundaries must have a dimension")
    require(not (right and side == "left"), "side and right cannot be set to opposites")
    right = right or choice("side", side, {None: False, "left": False, "right": True})
    if sorter is not None:
        sorted_sequence = arranging.take_along_axis(sorted_sequence, sorter, -1, wrap=False)
    items, values = promote(sorted_sequence, input)
    if items.dtype in FLOATS:
        # What PyTorch finds then depends on which boundaries its bisection happens to read.
        last = prims.slice_axis(items, -1, slice(-1, None))
        with_nan = "the boundaries end in NaN. Leave the NaNs out."
        check(all_true(last == last), UnsupportedLimitError, with_nan)
    if items.ndim > 1:
        values = with_sizes(values, [*items.shape[:-1], *values.shape[-1:]])
    found = sorting.search_sorted(items, values, right=right)
    return prims.cast(found, "int32" if out_int32 else "int64")


@define("bucketize")
def bucketize(
    input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    require_rank(boundaries, 1)
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


@define("isin")
def isin(
    elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    for operand in elements, test_elements:
        require(result_type(operand) != "bool", "isin() takes no bools")
    x, others = promote(elements, test_elements)
    found = sorting.is_in(x, prims.flatten(others))
    return ~found if invert else found


@define("bincount")
def bincount(input: Tensor, weights: Tensor | None = None, minlength: Integer = 0) -> Any:
    require_rank(require_dtype(input, INTEGERS), 1)
    if weights is not None:
        require_rank(weights, 1)
        weights = weights if weights.dtype == "float32" else prims.cast(weights, "float64")
    return sorting.bincount(input, weights, minlength)
