"""Choosing, finding and storing elements by conditions and positions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorscript.frontend.lib.algorithms import arranging, indexing
from tensorscript.frontend.lib.algorithms.bad_indices import if_out_of_range, is_handled
from tensorscript.frontend.lib.algorithms.basics import all_true, as_index, maximum, minimum
from tensorscript.frontend.lib.algorithms.building import stack
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.lib.algorithms.limits import require_read_in_range
from tensorscript.frontend.lib.numpy import installed
from tensorscript.frontend.lib.numpy.arguments import (
    along,
    as_array,
    as_mask,
    as_number,
    common_dtype,
    data_dtype,
    ints_of,
    items_of,
    option,
    require_cast,
    require_rank,
    static_int,
)
from tensorscript.frontend.lib.numpy.creation import tri
from tensorscript.frontend.lib.numpy.math.formulas import truth
from tensorscript.frontend.lib.numpy.math.ufuncs import CASTINGS
from tensorscript.frontend.lib.numpy.registration import arranges, computes, require_array
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.dtypes import INEXACT
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.memory_notes import is_contiguous, is_fresh
from tensorscript.frontend.staging.numbers import is_number, max_int
from tensorscript.frontend.staging.registry import implements, method
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, is_complex, scalar
from tensorscript.ir.analysis.origins import viewed
from tensorscript.ir.dtypes import INTEGERS


@arranges(np.nonzero, method="nonzero")
def nonzero(a: Tensor) -> tuple[Tensor, ...]:
    if not a.ndim:
        raise Raises(ValueError, "Calling nonzero on 0d arrays is not allowed.")
    return tuple(indexing.true_positions(truth(a)))


@computes(np.flatnonzero)
def _flat_nonzero(a: Tensor) -> Tensor:
    return prims.nonzero(prims.flatten(truth(a)))


@computes(np.argwhere)
def _arg_where(a: Tensor) -> Tensor:
    if not a.ndim:
        return prims.full([_flat_nonzero(a).shape[0], 0], 0, "int64", "array")
    return stack(nonzero(a), 1)


def _choices(*values: Any, wraps: bool) -> list[Tensor]:
    """`promoted`. With `wraps`, a Python int that does not fit the dtype wraps."""
    dtype = common_dtype(*values)
    return [scalar(v, dtype) if wraps and is_number(v) else as_array(v, dtype) for v in values]


@implements(np.where)
def _where(condition: Any, x: Any = None, y: Any = None, /) -> Any:
    if x is None and y is None:
        return nonzero(as_array(condition))
    return prims.where(truth(as_array(condition)), *_choices(x, y, wraps=installed.WHERE_WRAPS))


@arranges(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Tensor:
    conditions, choices = items_of(condlist), items_of(choicelist)
    if not conditions or len(conditions) != len(choices):
        raise Raises(ValueError, "list of cases must be same length as list of conditions")
    result, *choices = _choices(default, *choices, wraps=installed.SELECT_WRAPS)
    for condition, choice in reversed(list(zip(conditions, choices, strict=True))):
        if data_dtype(condition) != "bool":
            raise Raises(TypeError, "invalid entry in condlist: should be boolean ndarray")
        result = prims.where(as_array(condition), choice, result)
    return result


def _as_positions(indices: Any) -> Tensor:
    found = as_array(indices)
    if found.dtype in INEXACT:
        check(found.numel() == 0, TypeError, "Cannot cast array data from float to int64")
    return prims.cast(found, "int64")


def _in_range(indices: Any, size: Any, mode: Any, error: type[Exception] = IndexError) -> Tensor:
    """NumPy allows a negative position only where the error is IndexError."""
    places = _as_positions(indices)
    if option(mode, "mode", ("raise", "wrap", "clip")) == "raise":
        prims.require_in_range(places, -size if error is IndexError else 0, size, error)
        return places
    check((size > 0) | (places.numel() == 0), error, "cannot index an empty axis")
    return places % size if mode == "wrap" else minimum(maximum(places, 0), size - 1)


@computes(np.take, method="take")
def _take(
    a: Tensor, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise"
) -> Tensor:
    x, position = along(a, axis)
    require_read_in_range(_as_positions(indices), x.shape[position], x.shape[:position])
    return prims.gather(x, [_in_range(indices, x.shape[position], mode)], position, checked=False)


@computes(np.take_along_axis)
def _take_along_axis(arr: Tensor, indices: Tensor, axis: Any = -1) -> Tensor:
    x, position = along(arr, axis)
    return arranging.take_along_axis(x, _as_positions(indices), position)


@computes(np.choose, method="choose")
def _choose(a: Tensor, choices: Any, out: Any = None, mode: Any = "raise") -> Tensor:
    options = _choices(*items_of(choices), wraps=installed.CHOOSE_WRAPS)
    picks = _in_range(a, len(options), mode, ValueError)
    result = options[0]
    for number, choice in enumerate(options):
        result = prims.where(picks == number, choice, result)
    return result


@computes(np.compress)
def _compress(condition: Tensor, a: Tensor, axis: Any = None, out: Any = None) -> Tensor:
    require_rank(condition, (1,), "the condition")
    return _take(a, _flat_nonzero(condition), axis)


@computes(method="compress")
def _compress_method(a: Tensor, condition: Tensor, axis: Any = None) -> Tensor:
    return _compress(condition, a, axis)


@computes(np.extract)
def _extract(condition: Tensor, arr: Tensor) -> Tensor:
    return _take(arr, _flat_nonzero(condition))


def _cycled(values: Any, places: Tensor, dtype: str) -> Tensor:
    """The values at these places, if they are repeated without end."""
    if is_number(values):
        return as_array(values, dtype)
    source = prims.flatten(as_array(values, dtype))
    return prims.gather(source, [places % max_int(source.shape[0], 1)])


def _unless_empty(values: Any, store: Callable[[], None]) -> None:
    """With no values to repeat, NumPy stores nothing."""
    either(is_number(values) or as_array(values).numel() > 0, store, lambda: None)


@implements(np.put)
@method(np.ndarray, "put")
def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    target = require_array(a)
    target = target if target.ndim else prims.unsqueeze(target, 0)
    given = prims.flatten(_as_positions(ind))
    has_room = (target.numel() > 0) | (given.numel() == 0)
    check(has_room, IndexError, "cannot replace elements of an empty array")

    def store_earlier(places: Tensor) -> None:
        # NumPy works on a copy of any other array, and drops that.
        is_direct = is_complex(target) or is_contiguous(target)
        either(is_direct, lambda: _store_flat(target, places, v), lambda: None)

    def store() -> None:
        if mode == "raise":
            _if_bad_index_shows(target, given, store_earlier)
        _store_flat(target, _in_range(given, target.numel(), mode), v)

    _unless_empty(v, store)


def store_before_bad_flat_index(target: Tensor, index: Any, values: Any) -> None:
    """Store what `target.flat[index] = values` has stored by the time that it raises."""
    if not isinstance(index, Tensor | list) or not target.ndim:
        return
    if (given := as_array(index)).dtype in INTEGERS and given.ndim:

        def store(places: Tensor) -> None:
            _unless_empty(values, lambda: _store_flat(target, places, values))

        _if_bad_index_shows(target, prims.flatten(_as_positions(given)), store)


def _if_bad_index_shows(target: Tensor, places: Tensor, store: Callable[[Tensor], None]) -> None:
    if is_handled(IndexError) or not is_fresh(viewed(target.parts()[0].value)[-1]):
        if_out_of_range(places, -target.numel(), target.numel(), store)


def _store_flat(target: Tensor, places: Tensor, values: Any) -> None:
    coordinates = indexing.unravel(places % max_int(target.numel(), 1), target.shape)
    cycled = _cycled(values, prims.iota(places.shape[0]), target.dtype)
    prims.scatter(target, coordinates, cycled, checked=False)


@implements(np.put_along_axis)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    target = require_array(arr)
    if axis is None:
        put(target, indices, values)
        return
    stored, position = as_array(values, target.dtype), along(target, axis)[1]
    arranging.put_along_axis(target, _as_positions(indices), stored, position)


def _store_masked(target: Tensor, mask: Any, values: Any, *, by_count: bool) -> None:
    chosen = prims.flatten(prims.reshape(truth(as_array(mask)), target.shape))
    if by_count:
        places = prims.scan(prims.cast(chosen, "int64"), "add", 0) - 1
    else:
        places = prims.iota(chosen.shape[0])

    def store() -> None:
        merged = prims.where(chosen, _cycled(values, places, target.dtype), prims.flatten(target))
        prims.write(target, prims.regroup(merged, target.shape))

    if by_count and (has_values := as_array(values).numel() > 0) is not True:
        check(has_values | all_true(~chosen), ValueError, "Cannot insert from an empty array!")
    _unless_empty(values, store)


@implements(np.putmask)
def _put_mask(a: Any, /, mask: Any, values: Any) -> None:
    _store_masked(require_array(a), mask, values, by_count=False)


@implements(np.place)
def _place(arr: Any, mask: Any, vals: Any) -> None:
    _store_masked(require_array(arr), mask, vals, by_count=True)


@implements(np.copyto)
def _copy_to(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target = require_array(dst)
    found = common_dtype(target, src) if is_number(src) else data_dtype(src)
    require_cast(found, target, option(casting, "casting", CASTINGS))
    values = as_array(src, target.dtype)
    prims.write(target, values if where is True else prims.where(as_mask(where), values, target))


@method(np.ndarray, "fill")
def _fill(x: Tensor, value: Any) -> None:
    prims.write(x, as_array(as_number(value), x.dtype))


@implements(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any) -> None:
    view = require_array(a)
    if view.ndim < 2:
        raise Raises(ValueError, "array must be at least 2-d")
    for size in view.shape if view.ndim > 2 else ():
        check(size == view.shape[0], ValueError, "All dimensions of input must be of equal length")
    while view.ndim > 1:
        view = arranging.diagonal(view)
    places = prims.iota(view.shape[0])
    _unless_empty(val, lambda: prims.write(view, _cycled(val, places, view.dtype)))


@computes(np.unravel_index)
def _unravel_index(indices: Tensor, shape: Any) -> tuple[Tensor, ...]:
    sizes = ints_of(shape)
    places = _in_range(indices, math.prod(sizes), "raise", ValueError)
    return tuple(indexing.unravel(prims.copy(places), sizes))


@computes(np.ravel_multi_index)
def _ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise") -> Tensor:
    coordinates, sizes = items_of(multi_index), ints_of(dims)
    if len(coordinates) != len(sizes):
        raise Raises(ValueError, "multi_index must be a sequence of length {}", len(sizes))
    flat = scalar(0, "int64")
    for coordinate, size in zip(coordinates, sizes, strict=True):
        flat = flat * size + _in_range(coordinate, size, mode, ValueError)
    return flat


def _register_triangle_indices(by_size: Any, by_array: Any, *, upper: bool) -> None:
    @arranges(by_size)
    def indices(n: Any, k: Any = 0, m: Any = None) -> tuple[Tensor, ...]:
        return nonzero(~tri(n, m, as_index(k) - 1, bool) if upper else tri(n, m, k, bool))

    @arranges(by_array)
    def indices_from(arr: Tensor, k: Any = 0) -> tuple[Tensor, ...]:
        require_rank(arr, (2,))
        return indices(arr.shape[0], k, arr.shape[1])


_register_triangle_indices(np.triu_indices, np.triu_indices_from, upper=True)
_register_triangle_indices(np.tril_indices, np.tril_indices_from, upper=False)


@arranges(np.diag_indices)
def _diagonal_indices(n: Any, ndim: Any = 2) -> tuple[Tensor, ...]:
    return (prims.iota(as_index(n)),) * static_int(ndim, "`ndim`")


@arranges(np.diag_indices_from)
def _diagonal_indices_from(arr: Tensor) -> tuple[Tensor, ...]:
    for size in arr.shape:
        check(size == arr.shape[0], ValueError, "All dimensions of input must be of equal length")
    return _diagonal_indices(arr.shape[0], arr.ndim)
