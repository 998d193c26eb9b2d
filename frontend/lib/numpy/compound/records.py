"""Comparing and ordering structured arrays, and ordering times."""

import functools
import operator
from typing import Any

import numpy as np

from tensorscript.frontend.core.objects.compounds import Compound
from tensorscript.frontend.lib.numpy.arguments import option
from tensorscript.frontend.lib.numpy.compound.arrays import assign, counts_in, each_column
from tensorscript.frontend.staging.exceptions import NoOverload, Raises
from tensorscript.frontend.staging.registry import call, for_compounds
from tensorscript.frontend.staging.tensors import Tensor


def sort_key(counts: Tensor) -> Tensor:
    """NaT is the lowest count, and sorts last, so this wraps it around."""
    return counts - 1


def _keys(x: Any, order: Any = None) -> list[Tensor]:
    """The columns that decide the order, the most significant first."""
    if not isinstance(x, Compound):
        return [x]
    if x.is_time:
        return [sort_key(x.counts)]
    names = x.dtype.names or ()
    first = [order] if isinstance(order, str) else list(order or ())
    if unknown := [name for name in first if name not in names]:
        raise Raises(ValueError, "unknown field name: {}", unknown[0])
    if any(x.dtype[name].ndim for name in names):
        raise NoOverload("a field is an array")
    ordered = dict.fromkeys([*first, *names])
    return [key for name in ordered for key in _keys(x.columns[names.index(name)])]


@for_compounds("argsort")
def _argsort(a: Compound, axis: Any = -1, kind: Any = None, order: Any = None) -> Any:
    keys = _keys(a, order)
    order = call(np.argsort, keys[-1], axis)
    for key in keys[-2::-1]:
        ranks = call(np.argsort, call(np.take_along_axis, key, order, axis), axis)
        order = call(np.take_along_axis, order, ranks, axis)
    return order


@for_compounds("numpy.sort")
def _sorted(a: Compound, axis: Any = -1, kind: Any = None, order: Any = None) -> Compound:
    positions = _argsort(a, axis, kind, order)
    return each_column(a, lambda column, _: call(np.take_along_axis, column, positions, axis))


@for_compounds("ndarray.sort")
def _sort(a: Compound, axis: Any = -1, kind: Any = None, order: Any = None) -> None:
    assign(a, ..., _sorted(a, axis, kind, order))


@for_compounds("searchsorted")
def _search_sorted(a: Any, v: Any, side: Any = "left") -> Any:
    if not all(isinstance(x, Compound) and x.is_time for x in (a, v)):
        raise NoOverload("both must be times")
    dtype = np.promote_types(a.dtype, v.dtype)
    return call(np.searchsorted, *(sort_key(counts_in(x, dtype)) for x in (a, v)), side)


def equal_records(name: str, a: Any, b: Any) -> Any:
    option(name, "the comparison of structured arrays", ("equal", "not_equal"))
    if not all(isinstance(x, Compound) for x in (a, b)) or a.dtype.names != b.dtype.names:
        raise Raises(TypeError, "Cannot compare structured arrays with different fields")
    fields = []
    for name_of_field, x, y in zip(a.dtype.names, a.columns, b.columns, strict=True):
        own_axes = tuple(range(-a.dtype[name_of_field].ndim, 0))
        fields.append(call(np.all, call(operator.eq, x, y), own_axes))
    same = functools.reduce(lambda p, q: call(np.logical_and, p, q), fields)
    return same if name == "equal" else call(np.logical_not, same)
