"""Sorting, searching and set operations. Every sort is stable."""

from typing import Any

import numpy as np

from tensorscript.frontend.core.state.values import Range
from tensorscript.frontend.lib.algorithms import arranging, sorting
from tensorscript.frontend.lib.algorithms.basics import known_as, maximum, minimum, over_all
from tensorscript.frontend.lib.numpy.arguments import (
    along,
    as_array,
    axis_of,
    option,
    promoted,
    require_rank,
    with_array,
)
from tensorscript.frontend.lib.numpy.joining import concatenate
from tensorscript.frontend.lib.numpy.math.formulas import truth
from tensorscript.frontend.lib.numpy.registration import arranges, computes
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.numbers import max_int, select
from tensorscript.frontend.staging.registry import method, pure
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, is_complex
from tensorscript.ir.dtypes import INTEGERS, SIZE_MAX

# `unique` keeps an inverse of rank 0 as an array, but still runs when compiling.
pure(np.unique, np.unique_counts, np.unique_inverse, np.unique_all)

_KINDS = (None, "quicksort", "mergesort", "heapsort", "stable")


@computes(np.argsort, method="argsort")
def _argsort(a: Tensor, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
    option(kind, "kind", _KINDS)
    return prims.arg_sort(*along(a, axis))


@computes(np.sort)
def _sort(a: Tensor, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
    option(kind, "kind", _KINDS)
    return sorting.sorted_values(*along(a, axis))


@method(np.ndarray, "sort")
def _sort_in_place(a: Tensor, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    prims.write(a, _sort(a, axis_of(axis, a.ndim), kind))


def _partitioning(a: Tensor, kth: Tensor, axis: Any) -> tuple[Tensor, Tensor, int]:
    x, position = along(a, axis)
    # NumPy does not look at `kth` if there is nothing to partition.
    size, places = select(x.numel() == 0, SIZE_MAX, x.shape[position]), prims.cast(kth, "int64")
    prims.require_in_range(places, -size, size, ValueError)
    return x, prims.where(places < 0, places + size, places), position


@computes(np.argpartition, method="argpartition")
def _argpartition(a: Tensor, kth: Tensor, axis: Any = -1) -> Tensor:
    return sorting.arg_partition(*_partitioning(a, kth, axis))


@computes(np.partition)
def _partition(a: Tensor, kth: Tensor, axis: Any = -1) -> Tensor:
    return sorting.partition(*_partitioning(a, kth, axis))


@method(np.ndarray, "partition")
def _partition_in_place(a: Tensor, kth: Any, axis: Any = -1) -> None:
    prims.write(a, _partition(a, as_array(kth), axis_of(axis, a.ndim)))


@computes(np.lexsort)
def _lexsort(keys: Any) -> Tensor:
    if not isinstance(keys, list | tuple):
        return sorting.lexical_order(as_array(keys))
    # Each key keeps its own dtype, since a common one could round.
    first, *rest = map(as_array, keys)
    order = prims.arg_sort(first, -1)
    for key in rest:
        for size, wanted in zip(key.shape, first.shape, strict=True):
            check(size == wanted, ValueError, "all keys need to be the same shape")
        values = arranging.take_along_axis(known_as(key, first.shape), order, -1, checked=False)
        order = arranging.take_along_axis(order, prims.arg_sort(values, -1), -1, checked=False)
    return order


@computes(np.searchsorted, method="searchsorted")
def _search_sorted(
    a: Tensor, v: Tensor, side: Any = "left", sorter: Tensor | None = None
) -> Tensor:
    require_rank(a, (1,))
    items, values = promoted(a if sorter is None else prims.gather(a, [sorter]), v)
    return sorting.search_sorted(
        items, values, right=option(side, "side", ("left", "right")) == "right"
    )


@computes(np.digitize)
def _digitize(x: Tensor, bins: Tensor, right: Any = False) -> Tensor:
    require_rank(bins, (1,), "`bins`")
    check(not is_complex(x), TypeError, "x may not be complex")
    values, edges = promoted(x, bins)
    gaps = max_int(edges.shape[0] - 1, 0)
    earlier, later = prims.narrow(edges, 0, 0, gaps), prims.narrow(edges, 0, 1, gaps)
    rises, falls = over_all(earlier <= later, "min"), over_all(earlier >= later, "min")
    check(
        prims.item(rises | falls), ValueError, "bins must be monotonically increasing or decreasing"
    )
    rising = prims.where(rises, edges, arranging.flip(edges, [0]))
    places = sorting.search_sorted(rising, values, right=not right)
    return prims.where(rises, places, edges.shape[0] - places)


@arranges(np.unique)
def _unique(
    ar: Tensor,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
) -> Any:
    x, position = along(ar, axis)
    groups = sorting.unique(
        prims.move_axis(x, position, 0),
        equal_nan=x.ndim == 1 and bool(equal_nan),
        needs_order=bool(return_index or return_inverse),
    )
    results = [prims.move_axis(groups.values(), 0, position)]
    if return_index:
        results.append(groups.first_positions())
    if return_inverse:
        results.append(
            prims.regroup(groups.inverse(), ar.shape) if axis is None else groups.inverse()
        )
    if return_counts:
        results.append(groups.counts())
    return tuple(results) if len(results) > 1 else results[0]


def _register_unique(target: Any, **wanted: bool) -> None:
    result_class = type(target([0]))

    @arranges(target)
    def unique(x: Tensor, /) -> Any:
        return result_class(*_unique(x, **wanted, equal_nan=False))


_register_unique(np.unique_counts, return_counts=True)
_register_unique(np.unique_inverse, return_inverse=True)
_register_unique(np.unique_all, return_index=True, return_inverse=True, return_counts=True)


@computes(np.unique_values)
def _unique_values(x: Tensor, /) -> Any:
    return _unique(x, equal_nan=False)


@arranges(np.isin)
def _is_in(
    element: Tensor, test_elements: Tensor, assume_unique: Any = False, invert: Any = False
) -> Tensor:
    x, others = promoted(element, test_elements)
    if x.dtype == "float64" and {element.dtype, test_elements.dtype} <= set(INTEGERS):
        # All that uint64 shares with a signed dtype is in int64, which does not round.
        x, others = prims.cast(element, "int64"), prims.cast(test_elements, "int64")
        found = sorting.is_in(x, prims.flatten(others)) & (x >= 0)
    else:
        found = sorting.is_in(x, prims.flatten(others))
    return ~found if invert else found


def _kept(x: Tensor, mask: Tensor) -> Tensor:
    return prims.gather(x, [prims.nonzero(mask)], checked=False)


@computes(np.union1d)
def _union(ar1: Any, ar2: Any) -> Any:
    """A Python number is left as it is, since it takes the other operand's dtype."""
    if isinstance(ar1, RunTimeList | Range):
        return with_array(ar1, lambda x: _union(x, ar2))
    if isinstance(ar2, RunTimeList | Range):
        return with_array(ar2, lambda x: _union(ar1, x))
    return _unique(concatenate([ar1, ar2], None))


@computes(np.intersect1d)
def _intersection(
    ar1: Tensor, ar2: Tensor, assume_unique: Any = False, return_indices: Any = False
) -> Any:
    first, second = (
        sorting.unique(prims.flatten(x), needs_order=bool(return_indices))
        for x in promoted(ar1, ar2)
    )
    values, others = first.values(), second.values()
    shared = sorting.is_in(values, others)
    common = _kept(values, shared)
    if not return_indices:
        return common
    in_second = prims.gather(second.first_positions(), [sorting.search_sorted(others, common)])
    return common, _kept(first.first_positions(), shared), in_second


@computes(np.setdiff1d)
def _difference(ar1: Tensor, ar2: Tensor, assume_unique: Any = False) -> Tensor:
    values = prims.flatten(ar1) if assume_unique else _unique(ar1)
    return _kept(values, _is_in(values, ar2, invert=True))


@computes(np.setxor1d)
def _symmetric_difference(ar1: Tensor, ar2: Tensor, assume_unique: Any = False) -> Tensor:
    groups = sorting.unique(concatenate([_unique(ar1), _unique(ar2)]), needs_order=False)
    return _kept(groups.values(), groups.counts() == 1)


@arranges(np.trim_zeros)
def _trim_zeros(filt: Tensor, trim: Any = "fb") -> Tensor:
    option(filt.ndim, "ndim", (1,))
    option(trim, "trim", ("fb", "bf", "f", "b"))
    size, places, is_set = filt.shape[0], prims.iota(filt.shape[0]), truth(filt)
    first = prims.item(minimum(over_all(prims.where(is_set, places, size), "min"), size))
    stop = prims.item(maximum(over_all(prims.where(is_set, places + 1, 0), "max"), 0))
    return prims.slice_axis(
        filt, 0, slice(first if "f" in trim else None, stop if "b" in trim else None)
    )
