"""Sorting, searching and counting. NaN sorts as the largest value."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tensorscript.frontend.lib.algorithms.arranging import put_along_axis, take_along_axis
from tensorscript.frontend.lib.algorithms.basics import (
    all_true,
    at,
    is_nan,
    known_as,
    library_of,
    maximum,
    minimum,
    over_all,
    spread,
)
from tensorscript.frontend.lib.algorithms.control import either, for_range, repeat_while
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.dtypes import INEXACT
from tensorscript.frontend.staging.numbers import assume, max_int, min_int, size_product
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, elementwise, scalar
from tensorscript.ir import ops
from tensorscript.ir.dtypes import INTEGERS

# Up to this many items, comparing with each is quicker than bisecting.
_MOST_SCANNED = 16
_TABLE_SHARE = 8  # places in a table for `is_in`, for each element of its operands


def sort(x: Tensor, axis: int, *, descending: bool = False) -> tuple[Tensor, Tensor]:
    """The values and the positions of a stable sort."""
    order = prims.arg_sort(x, axis, descending=descending)
    return take_along_axis(x, order, axis, checked=False), order


def _along_last(function: str, x: Tensor, axis: int, *places: Tensor) -> Tensor:
    """One of the composites that sort, which a back end may do with less work than this."""
    rows = prims.move_axis(x, axis, -1)

    def whole_sort() -> Tensor:
        return prims.arg_sort(rows, -1) if function == "arg_partition" else sort(rows, -1)[0]

    found = prims.composite(function, [rows, *places], whole_sort)
    return found if rows is x else prims.copy(prims.move_axis(found, -1, axis))


def sorted_values(x: Tensor, axis: int) -> Tensor:
    return _along_last("sort", x, axis)


def partition(x: Tensor, places: Tensor, axis: int) -> Tensor:
    """The values, with each of the int64 `places` as in a sort. None is negative."""
    return _along_last("partition", x, axis, prims.flatten(places))


def arg_partition(x: Tensor, places: Tensor, axis: int) -> Tensor:
    """The positions of `partition`."""
    return _along_last("arg_partition", x, axis, prims.flatten(places))


def order_statistics(x: Tensor, *ranks: Tensor) -> Tensor:
    """A `partition` of the last axis at all of these ranks."""
    return partition(x, prims.concat([prims.flatten(rank) for rank in ranks], 0), -1)


def lexical_order(keys: Tensor) -> Tensor:
    """`np.lexsort` along the last axis: the last item of the first axis is the primary key."""
    shape = keys.shape[1:]
    order = prims.copy(prims.expand(prims.iota(shape[-1], library_of(keys)), shape))

    def refine(key: Any) -> None:
        values = take_along_axis(at(keys, 0, key), order, -1, checked=False)
        prims.write(order, take_along_axis(order, prims.arg_sort(values, -1), -1, checked=False))

    for_range(keys.shape[0], refine)
    return order


def _precedes(items: Tensor, values: Tensor, *, or_equal: bool) -> Tensor:
    plain = items <= values if or_equal else items < values
    if items.dtype not in INEXACT:
        return plain
    return plain | (is_nan(values) if or_equal else is_nan(values) & ~is_nan(items))


def search_sorted(items: Tensor, values: Tensor, *, right: bool = False) -> Tensor:
    """Where `values` would go in a sorted vector, or each row of them in a row of `items`."""
    size = items.shape[-1]
    if items.ndim == 1 and isinstance(size, int) and size <= _MOST_SCANNED:
        before = _precedes(spread(items, after=values.ndim), values, or_equal=right)
        return prims.reduce(prims.cast(before, "int64"), "add", [0])
    found = prims.full(values.shape, 0, "int64", library_of(values))
    remaining = scalar(size, "int64")

    # The answer is always from `found` to `found + remaining`.
    def bisect() -> Any:
        half = (remaining + 1) // 2
        middle = found + (half - 1)
        if items.ndim == 1:
            probed = prims.gather(items, [middle], checked=False)
        else:
            probed = take_along_axis(items, middle, -1, checked=False)
        prims.write(
            found, prims.where(_precedes(probed, values, or_equal=right), middle + 1, found)
        )
        prims.write(remaining, remaining - half)
        return prims.item(remaining) > 0

    for_range(min_int(size, 1), lambda _: repeat_while(bisect))
    return found


def bins_of(
    edges: Tensor, values: Tensor, edge_at: Callable[[Tensor], Tensor] | None = None
) -> Tensor:
    """The bin of each value, among at least one between evenly spaced edges that rise.

    Only the last bin holds its upper edge. A value outside them all gets one of them. `edge_at`
    computes any edge but the last from its number, as a float, which is quicker than reading it.
    """
    last, wide = edges.shape[0] - 2, "float32" if edges.dtype == "float16" else edges.dtype

    def read_edge(number: Tensor) -> Tensor:
        return prims.gather(edges, [minimum(prims.cast(number, "int64"), last + 1)], checked=False)

    start, end, points = (
        prims.cast(x, wide) for x in (at(edges, 0, 0), at(edges, 0, last + 1), values)
    )
    place = (points - start) / (end - start) * (last + 1)
    guess = elementwise(ops.FloorOp, prims.where(place > 0, minimum(place, last), 0))
    # Rounding may have put it one off.
    below, above = map(edge_at or read_edge, (guess, guess + 1))
    moved = prims.where(values >= above, guess + 1, prims.where(values < below, guess - 1, guess))
    return maximum(minimum(prims.cast(moved, "int64"), last), 0)


@dataclass(frozen=True, eq=False)
class Groups:
    """Runs of equal items along the first axis. Each method emits only what it needs."""

    items: Tensor
    # The place that each item came from, if they were sorted.
    order: Tensor | None
    is_first: Tensor
    starts: Tensor

    def values(self) -> Tensor:
        return prims.gather(self.items, [self.starts], checked=False)

    def first_positions(self) -> Tensor:
        if self.order is None:
            return self.starts
        return prims.gather(self.order, [self.starts], checked=False)

    def inverse(self) -> Tensor:
        """The group of each item, in the items' original order."""
        groups = prims.scan(prims.cast(self.is_first, "int64"), "add", 0) - 1
        if self.order is None:
            return groups
        restored = prims.copy(groups)
        put_along_axis(restored, self.order, groups, 0, checked=False)
        return restored

    def counts(self) -> Tensor:
        end = prims.full([1], self.items.shape[0], "int64", self.starts.kind)
        ends = prims.narrow(prims.concat([self.starts, end], 0), 0, 1, self.starts.shape[0])
        return ends - self.starts


def runs(items: Tensor, *, equal_nan: bool = False, order: Tensor | None = None) -> Groups:
    """Group neighbours that are equal, as `unique_consecutive` does."""
    pairs = max_int(items.shape[0] - 1, 0)
    first = assume(items.shape[0] - pairs, 0)
    previous, later = prims.narrow(items, 0, 0, pairs), prims.narrow(items, 0, first, pairs)
    differs = later != previous
    if equal_nan and items.dtype in INEXACT:
        differs = differs & ~(is_nan(later) & is_nan(previous))
    if items.ndim > 1:
        differs = prims.reduce(differs, "max", range(1, items.ndim))
    is_first = prims.full([items.shape[0]], True, "bool", library_of(items))
    prims.write(prims.narrow(is_first, 0, first, pairs), differs)
    return Groups(items, order, is_first, prims.nonzero(is_first))


def unique(items: Tensor, *, equal_nan: bool = False, needs_order: bool = True) -> Groups:
    """Sort the items of the first axis, and group those that are equal.

    Without `needs_order`, only the groups' values and counts may be asked for.
    """
    if items.ndim == 1 and not needs_order:
        return runs(sorted_values(items, 0), equal_nan=equal_nan)
    if items.ndim == 1:
        order = prims.arg_sort(items, 0)
    else:
        width = size_product(items.shape[1:])
        columns = prims.permute(prims.regroup(items, [items.shape[0], width]), [1, 0])
        order = lexical_order(prims.narrow(columns, 0, width - 1, width, -1))
    return runs(prims.gather(items, [order], checked=False), equal_nan=equal_nan, order=order)


def is_in(x: Tensor, others: Tensor) -> Tensor:
    """Whether each element equals one of a vector's."""
    size = others.shape[0]
    if isinstance(size, int) and size <= _MOST_SCANNED:
        return prims.reduce(spread(others, after=x.ndim) == x, "max", [0])
    if x.dtype not in INTEGERS:
        return _is_in_sorted(x, others)
    x, others = prims.cast(x, "int64"), prims.cast(others, "int64")
    low, high = over_all(others, "min"), over_all(others, "max")
    span = prims.cast(high, "float64") - prims.cast(low, "float64")
    is_dense = (span >= 0) & (span < _TABLE_SHARE * (size + x.numel()))
    found = either(
        prims.item(is_dense),
        lambda: _is_in_table(x, others, low, high),
        lambda: _is_in_sorted(x, others),
    )
    return known_as(found, x.shape)


def _is_in_table(x: Tensor, others: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """The table has a place for each value from `low` to `high`, and one for all the rest."""
    outside = assume(prims.item(high - low), 0, 2**62) + 1
    table = prims.full([outside + 1], False, "bool", library_of(x))
    prims.scatter(table, [others - low], True, checked=False)
    places = prims.where((x >= low) & (x <= high), x - low, outside)
    return prims.gather(table, [places], checked=False)


def _is_in_sorted(x: Tensor, others: Tensor) -> Tensor:
    size, ordered = others.shape[0], sorted_values(others, 0)
    places = search_sorted(ordered, x)
    # One more item gives a place past the end something to read.
    padded = prims.concat([ordered, prims.full([1], 0, x.dtype, ordered.kind)], 0)
    found: Tensor = (prims.gather(padded, [places], checked=False) == x) & (places < size)
    return found


def bincount(x: Tensor, weights: Tensor | None, least_length: Any) -> Any:
    """The counts of an integer vector's values, or the sums of their weights."""
    x = prims.cast(x, "int64")
    check(all_true(x >= 0), x.shape_error, "bincount takes no negative elements")
    check(least_length >= 0, x.shape_error, "'minlength' must not be negative")
    largest = prims.item(minimum(maximum(over_all(x, "max"), -1), 2**62))
    length = max_int(assume(largest, -1, 2**62) + 1, least_length)

    def counted(amounts: Tensor | None) -> Tensor:
        totals = prims.full(
            [length], 0, "int64" if amounts is None else amounts.dtype, library_of(x)
        )
        if amounts is not None:
            check(amounts.shape[0] == x.shape[0], x.shape_error, "the weights have another length")
            amounts = known_as(amounts, x.shape)
        prims.scatter(totals, [x], 1 if amounts is None else amounts, combine="add", checked=False)
        return totals

    # Both libraries disregard the weights of an empty vector, and give integers.
    is_weighted = weights is not None and x.shape[0] > 0
    return either(is_weighted, lambda: counted(weights), lambda: counted(None))
