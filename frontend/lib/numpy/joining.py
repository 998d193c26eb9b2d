"""Joining, splitting, repeating and padding arrays, and inserting and deleting their items."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorscript.frontend.lib.algorithms import arranging, building, indexing
from tensorscript.frontend.lib.algorithms.basics import (
    as_index,
    full_like,
    known_as,
    spread,
    with_size,
)
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.lib.numpy import installed
from tensorscript.frontend.lib.numpy.arguments import (
    along,
    as_array,
    axis_of,
    common_dtype,
    data_dtype,
    dtype_name,
    ints_of,
    is_sequence,
    items_of,
    option,
    require_cast,
)
from tensorscript.frontend.lib.numpy.math import reductions, statistics
from tensorscript.frontend.lib.numpy.math.formulas import rint
from tensorscript.frontend.lib.numpy.registration import arranges, as_result
from tensorscript.frontend.lib.numpy.shapes import at_least
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.dtypes import INEXACT
from tensorscript.frontend.staging.exceptions import NeedsStatic, Raises
from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.numbers import assume, is_int, max_int, min_int, same_int
from tensorscript.frontend.staging.registry import from_source
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, broadcast_shapes
from tensorscript.ir.dtypes import INTEGERS

Prepare = Callable[[Tensor], Tensor]


@from_source
def _each_prepared(arrays: Any, prepare: Prepare, dtype: str) -> Any:
    return [prepare(as_array(item, dtype)) for item in arrays]


def _parts(arrays: Any, dtype: Any, prepare: Prepare | None = None) -> building.Parts:
    wanted = dtype_name(dtype) if dtype is not None else data_dtype(arrays)
    if isinstance(arrays, Tensor) and isinstance(arrays.shape[0], int):
        arrays = items_of(arrays)
    if isinstance(arrays, list | tuple):
        parts = building.tensor_list(arrays, wanted, "array")
        assert isinstance(parts, list)
        return list(map(prepare, parts)) if prepare else parts
    if prepare or isinstance(arrays, Tensor):
        arrays = _each_prepared(arrays, prepare or as_array, wanted)
    return building.tensor_list(arrays, wanted, "array")


def _require_storable(arrays: Any, out: Any) -> None:
    for dtype in () if out is None else sorted(building.element_types(arrays)):
        require_cast(dtype, out)


def _part_rank(parts: building.Parts) -> int:
    if isinstance(parts, RunTimeList):
        return len(building.item_of(parts).dims)
    if not parts:
        raise Raises(ValueError, "need at least one array to join")
    return parts[0].ndim


def _joined(parts: building.Parts, axis: Any) -> Tensor:
    position = axis_of(axis, max(_part_rank(parts), 1))
    return building.concatenate(parts, position, ValueError).as_kind("array")


@arranges(np.concatenate)
def concatenate(arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None) -> Tensor:
    _require_storable(arrays, dtype if out is None else out)
    if axis is None:
        if dtype is None and isinstance(arrays, list | tuple) and arrays:
            dtype = common_dtype(*arrays)  # Python's numbers are weak here.
            if installed.CONCATENATE_WRAPS and dtype in INTEGERS:
                arrays = [as_array(x) if is_int(x) else x for x in arrays]
        return _joined(_parts(arrays, dtype, prims.flatten), 0)
    return _joined(_parts(arrays, dtype), axis)


@arranges(np.stack)
def stack(arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None) -> Tensor:
    _require_storable(arrays, dtype if out is None else out)
    parts = _parts(arrays, dtype)
    position = axis_of(axis, _part_rank(parts) + 1)
    return building.stack(parts, position, ValueError).as_kind("array")


@arranges(np.vstack)
def vstack(tup: Any, *, dtype: Any = None) -> Tensor:
    _require_storable(tup, dtype)
    return _joined(_parts(tup, dtype, lambda x: at_least(x, 2)), 0)


@arranges(np.hstack)
def _hstack(tup: Any, *, dtype: Any = None) -> Tensor:
    _require_storable(tup, dtype)
    parts = _parts(tup, dtype, lambda x: at_least(x, 1))
    return _joined(parts, int(_part_rank(parts) > 1))


@arranges(np.dstack)
def _dstack(tup: Any) -> Tensor:
    return _joined(_parts(tup, None, lambda x: at_least(x, 3)), 2)


@arranges(np.column_stack)
def column_stack(tup: Any) -> Tensor:
    return _joined(_parts(tup, None, lambda x: spread(x, after=max(2 - x.ndim, 0))), 1)


@arranges(np.block)
def _block(arrays: Any) -> Tensor:
    def depth(item: Any) -> int:
        return 1 + max(map(depth, item), default=0) if isinstance(item, list) else 0

    def rank(item: Any) -> int:
        return max(map(rank, item), default=0) if isinstance(item, list) else as_array(item).ndim

    def assembled(item: Any) -> Tensor:
        if isinstance(item, list):
            return concatenate([assembled(part) for part in item], -depth(item))
        x = as_array(item)
        return spread(x, final_rank - x.ndim)

    if isinstance(arrays, RunTimeList):
        raise NeedsStatic("the number of blocks")
    final_rank = max(depth(arrays), rank(arrays))
    return assembled(arrays if isinstance(arrays, list) else prims.copy(as_array(arrays)))


@arranges(np.append)
def _append(arr: Tensor, values: Tensor, axis: Any = None) -> Tensor:
    return concatenate([arr, values], axis)


def _section(x: Tensor, axis: int, count: Any, number: Any) -> Tensor:
    each, extra = x.shape[axis] // count, x.shape[axis] % count
    start = number * each + min_int(number, extra)
    return prims.narrow(x, axis, start, assume(each + (number < extra), 0))


@from_source
def _sections(x: Tensor, axis: int, count: Any) -> Any:
    return [_section(x, axis, count, number) for number in range(count)]


def _between(x: Tensor, axis: int, start: Any, stop: Any) -> Tensor:
    return indexing.get(x, (*[slice(None)] * axis, slice(start, stop)))


@from_source
def _pieces(x: Tensor, axis: int, cuts: Any) -> Any:
    pieces = []
    start = 0
    for cut in cuts:
        pieces.append(_between(x, axis, start, cut))
        start = int(cut)
    pieces.append(_between(x, axis, start, None))
    return pieces


@arranges(np.array_split)
def _array_split(ary: Tensor, indices_or_sections: Any, axis: Any = 0) -> Any:
    position = axis_of(axis, ary.ndim)
    if isinstance(indices_or_sections, list | tuple):
        edges = [None, *indices_or_sections, None]
        return [_between(ary, position, *ends) for ends in itertools.pairwise(edges)]
    if is_sequence(indices_or_sections):
        return _pieces(ary, position, indices_or_sections)
    count = as_index(indices_or_sections)
    check(count > 0, ValueError, "number sections must be larger than 0.")
    if isinstance(count, int):
        return [_section(ary, position, count, number) for number in range(count)]
    return _sections(ary, position, assume(count, 1))


@arranges(np.split)
def _split(ary: Tensor, indices_or_sections: Any, axis: Any = 0) -> Any:
    if is_sequence(indices_or_sections):
        return _array_split(ary, indices_or_sections, axis)
    position, count = axis_of(axis, ary.ndim), as_index(indices_or_sections)
    size = ary.shape[position]
    check(size % count == 0, ValueError, "array split does not result in an equal division")
    if not isinstance(count, int) or count < 0:
        return _array_split(ary, count, position)
    each = size // count
    return [prims.narrow(ary, position, number * each, each) for number in range(count)]


@arranges(np.vsplit)
def _vsplit(ary: Tensor, indices_or_sections: Any) -> Any:
    return _split(ary, indices_or_sections, 0)


@arranges(np.hsplit)
def _hsplit(ary: Tensor, indices_or_sections: Any) -> Any:
    return _split(ary, indices_or_sections, int(ary.ndim > 1))


@arranges(np.dsplit)
def _dsplit(ary: Tensor, indices_or_sections: Any) -> Any:
    return _split(ary, indices_or_sections, 2)


@arranges(np.unstack)
def _unstack(x: Tensor, /, *, axis: Any = 0) -> Any:
    return as_result(tuple(items_of(prims.move_axis(x, axis_of(axis, x.ndim), 0))))


@arranges(np.tile)
def _tile(A: Tensor, reps: Any) -> Tensor:
    return arranging.tile(A, ints_of(reps))


@arranges(np.repeat, method="repeat")
def _repeat(a: Tensor, repeats: Any, axis: Any = None) -> Tensor:
    x, position = along(a, axis)
    counts = as_array(repeats, "int64") if is_sequence(repeats) else as_index(repeats)
    return arranging.repeat(x, counts, position)


@arranges(np.resize)
def _resize(a: Tensor, new_shape: Any) -> Tensor:
    shape, count = prims.checked_sizes(ints_of(new_shape), ValueError), a.numel()
    total, size = math.prod(shape), max_int(count, 1)
    # An empty array is resized to zeros.
    source = either(
        count > 0, lambda: known_as(prims.flatten(a), [size]), lambda: full_like(a, 0, [size])
    )
    repeated = arranging.tile(source, [(total + size - 1) // size])
    return prims.regroup(prims.narrow(repeated, 0, 0, total), shape)


@arranges(np.roll)
def _roll(a: Tensor, shift: Any, axis: Any = None) -> Tensor:
    shifts = ints_of(shift)
    if axis is None:
        return prims.regroup(arranging.roll(prims.flatten(a), sum(shifts), 0), a.shape)
    axes = [axis_of(each, a.ndim) for each in ints_of(axis)]
    count = max(len(shifts), len(axes))
    if {len(shifts), len(axes)} - {1, count}:
        raise Raises(ValueError, "`shift` and `axis` cannot be broadcast together")
    steps = [(shifts[step % len(shifts)], axes[step % len(axes)]) for step in range(count)]
    return arranging.roll_axes(a, steps)


@arranges(np.delete)
def _delete(arr: Tensor, obj: Any, axis: Any = None) -> Tensor:
    x, position = along(arr, axis)
    kept = prims.full([x.shape[position]], True, "bool", "array")
    indexing.put(kept, (obj,), False)
    return prims.gather(x, [prims.nonzero(kept)], position, checked=False)


@arranges(np.insert)
def _insert(arr: Tensor, obj: Any, values: Any, axis: Any = None) -> Tensor:
    x, position = along(arr, axis)
    size, added = x.shape[position], as_array(values, x.dtype)
    places = indexing.get(prims.iota(size), obj) if isinstance(obj, slice) else as_array(obj)
    if places.dtype in INEXACT:
        error = TypeError if (places.numel() == 1) is True else IndexError
        check(places.numel() == 0, error, "the places to insert at must be integers")
    if places.dtype.startswith("uint"):
        check(places.numel() == 1, TypeError, "several places to insert at must be signed")
    places = prims.nonzero(places) if places.dtype == "bool" else prims.cast(places, "int64")
    prims.require_in_range(places, -size, size + 1, IndexError)
    places = prims.where(places < 0, places + size, places)
    added = spread(added, max(x.ndim - added.ndim, 0))
    if not places.ndim:
        added = prims.move_axis(added, 0, position)
    (count,) = broadcast_shapes([places.shape, [added.shape[position]]], ValueError)
    added = prims.expand(added, with_size(x.shape, position, count))
    if not places.ndim:
        place = assume(prims.item(places), 0)
        before = prims.narrow(x, position, 0, place)
        after = prims.narrow(x, position, place, assume(size - place, 0))
        return prims.concat([before, added, after], position)
    # Each new item moves up by the number of new ones before it, and the old ones fill the gaps.
    places = prims.expand(places, [count])
    new = prims.arg_sort(places, 0)
    targets = prims.gather(places, [new], checked=False) + prims.iota(count)
    is_old = prims.full([count + size], True, "bool", "array")
    prims.scatter(is_old, [targets], False, checked=False)
    order = prims.scan(prims.cast(is_old, "int64"), "add", 0) + (count - 1)
    prims.scatter(order, [targets], new, checked=False)
    return prims.gather(prims.concat([added, x], position), [order], position, checked=False)


def _pairs(given: Any, rank: int) -> list[tuple[Any, Any]]:
    """One value, one pair, or one for each axis, as a pair for each axis."""
    rows = items_of(given) if is_sequence(given) else [given]
    if not any(map(is_sequence, rows)):
        rows = [rows]
    rows = [items_of(row) for row in rows]
    if len(rows) not in (1, rank) or any(len(row) not in (1, 2) for row in rows):
        raise Raises(ValueError, "padding needs one pair, or one for each axis")
    return [(row[0], row[-1]) for row in rows * (rank if len(rows) == 1 else 1)]


_PAD_STATISTICS: dict[str, Callable[..., Tensor]] = {
    "maximum": reductions.largest,
    "minimum": reductions.smallest,
    "mean": reductions.mean,
    "median": statistics.median,
}
_PAD_MODES = ("constant", "empty", "edge", "reflect", "symmetric", "wrap", *_PAD_STATISTICS)


@arranges(np.pad)
def _pad(
    array: Tensor, pad_width: Any, mode: Any = "constant", *, constant_values: Any = None
) -> Tensor:
    option(mode, "mode", _PAD_MODES)
    if constant_values is not None and mode != "constant":
        raise Raises(ValueError, f"unsupported keyword arguments for mode '{mode}'")
    widths = []
    for pair in _pairs(pad_width, array.ndim):
        before, after = prims.checked_sizes(ints_of(pair), ValueError)
        widths.append((before, after))
    if mode not in ("constant", "empty", *_PAD_STATISTICS):
        return arranging.pad(array, widths, mode)
    padded = array
    for axis, fills in enumerate(
        _pairs(0 if constant_values is None else constant_values, array.ndim)
    ):
        if mode in _PAD_STATISTICS:
            found = _PAD_STATISTICS[mode](padded, axis, keepdims=True)
            fills = (rint(found) if array.dtype in INTEGERS else found,) * 2
        if not all(same_int(width, 0) for width in widths[axis]):
            padded = arranging.pad_constant(padded, axis, *widths[axis], fills)
    return prims.copy(array) if padded is array else padded
