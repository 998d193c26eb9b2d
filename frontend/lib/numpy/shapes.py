"""Attributes of arrays, and views of them in other shapes."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.lib.algorithms import arranging, bits, building
from tensorscript.frontend.lib.algorithms.arranging import reversed_axes
from tensorscript.frontend.lib.algorithms.basics import as_index, at, spread, swap_axes
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.lib.numpy.arguments import (
    axes_of,
    axis_of,
    common_dtype,
    dtype_name,
    ints_of,
    option,
    static_int,
)
from tensorscript.frontend.lib.numpy.creation import in_any_order
from tensorscript.frontend.lib.numpy.registration import (
    ARRAYS,
    SCALARS,
    arranges,
    as_result,
    reshapes,
    writable,
)
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.memory_notes import ORDER_IS_ASKED, is_ordered, read_only
from tensorscript.frontend.staging.numbers import is_number, max_int, select
from tensorscript.frontend.staging.registry import attribute, implements, method
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, another, broadcast_shapes, is_complex
from tensorscript.ir.errors import CompileError, ValueLimitError

FAMILY = StandInFamily(order=None)

attribute(ARRAYS, "shape")(lambda x: x.shape)
attribute(ARRAYS, "ndim")(lambda x: x.ndim)
attribute(ARRAYS, "size")(lambda x: x.numel())
attribute(ARRAYS, "dtype")(lambda x: np.dtype(x.dtype))
attribute(ARRAYS, "itemsize")(lambda x: np.dtype(x.dtype).itemsize)
attribute(ARRAYS, "nbytes")(lambda x: x.numel() * np.dtype(x.dtype).itemsize)
attribute(ARRAYS, "device")(lambda x: "cpu")
attribute(ARRAYS, "T")(
    lambda x: reversed_axes(x) if x.kind == "scalar" else another(reversed_axes(x))
)
attribute(np.ndarray, "mT")(swap_axes)
method(ARRAYS, "tolist")(building.to_lists)


@arranges(np.shape)
def _shape(a: Tensor) -> tuple[Any, ...]:
    return a.shape


@arranges(np.ndim)
def _ndim(a: Tensor) -> int:
    return a.ndim


@arranges(np.size)
def _size(a: Tensor, axis: Any = None) -> Any:
    return a.numel() if axis is None else a.shape[axis_of(axis, a.ndim)]


@implements(np.isscalar)
def _is_scalar(element: Any) -> bool:
    if isinstance(element, Tensor):
        return element.kind == "scalar"
    return is_number(element) or is_complex(element) or isinstance(element, str | bytes)


@implements(np.result_type)
def _result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    def stand_in(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.dtype
        is_weak = is_number(value) or is_complex(value)
        return np.dtype(common_dtype(value)).type(0).item() if is_weak else value

    return np.result_type(*map(stand_in, arrays_and_dtypes))


@method(ARRAYS, "item")
def _item(x: Tensor, *position: Any) -> Any:
    indices = ints_of(position[0] if len(position) == 1 else position)
    x = prims.flatten(x) if len(indices) == 1 else x
    for index in indices:
        x = prims.select(x, 0, index)
    return prims.item(x)


@implements(as_strided)
@attribute(np.ndarray, "strides")
def _refuse_strides(*args: Any, **kwargs: Any) -> None:
    raise CompileError(
        "strides cannot be read or set in compiled code",
        "Use `np.lib.stride_tricks.sliding_window_view` and slice it, or `np.broadcast_to`.",
    )


@method(np.ndarray, "view")
def _view(x: Tensor, dtype: Any = None) -> Tensor:
    return another(bits.viewed_as(x, dtype_name(dtype, x.dtype)))


@method(SCALARS, "view")
def _view_of_scalar(x: Tensor, dtype: Any = None) -> Any:
    return as_result(_view(writable(x), dtype))


def _with_free_size(sizes: list[Any], count: Any) -> list[Any]:
    """A negative size stands for the rest. Beside a constant one, no other may be negative."""
    if any((size < 0) is True for size in sizes):
        return [-1 if (size < 0) is True else size for size in sizes]
    free = sum(size < 0 for size in sizes)
    if (free == 0) is True:
        return sizes
    known = math.prod(select(size < 0, 1, size) for size in sizes)
    check((free == 0) | ((free == 1) & (known != 0)), ValueError, "cannot infer the unknown size")
    return [select(size < 0, count // max_int(known, 1), size) for size in sizes]


@reshapes(np.reshape)
def _reshape(a: Tensor, /, shape: Any, order: Any = "C") -> Tensor:
    sizes = _with_free_size(ints_of(shape), a.numel())
    if option(order, "order", ("C", "F", "A")) == "A":
        return in_any_order(a, lambda chosen: _reshape(a, shape, chosen))
    if order == "F":
        return reversed_axes(prims.reshape(reversed_axes(a), sizes[::-1]))
    return prims.reshape(a, sizes)


@reshapes(method="reshape")
def _reshape_method(a: Tensor, /, *shape: Any, order: Any = "C") -> Tensor:
    return _reshape(a, shape[0] if len(shape) == 1 else shape, order)


def _flat(x: Tensor, order: Any, pack: Callable[[Tensor], Tensor]) -> Tensor:
    if option(order, "order", ("C", "F", "A", "K")) == "A":
        return in_any_order(x, lambda chosen: _flat(x, chosen, pack))
    if order == "K":
        axes = tuple(range(x.ndim))
        tried = [axes, axes[::-1]] if x.ndim > 3 else [*itertools.permutations(axes)]
        return _flat_as_in_memory(x, tried, pack)
    return prims.flatten(pack(reversed_axes(x) if order == "F" else x))


def _flat_as_in_memory(
    x: Tensor, orders: Sequence[Sequence[int]], pack: Callable[[Tensor], Tensor]
) -> Tensor:
    view = prims.permute(x, orders[0])
    if len(orders) == 1:
        check(is_ordered(view), ValueLimitError, "{}. {}".format(*ORDER_IS_ASKED))
        return _flat(view, "C", pack)
    flat: Tensor = either(
        is_ordered(view),
        lambda: _flat(view, "C", pack),
        lambda: _flat_as_in_memory(x, orders[1:], pack),
    )
    return flat


@arranges(np.ravel, method="ravel")
def _ravel(a: Tensor, order: Any = "C") -> Tensor:
    return _flat(a, order, prims.contiguous)


@arranges(method="flatten")
def _flatten(a: Tensor, order: Any = "C") -> Tensor:
    return _flat(a, order, prims.copy)


@reshapes(np.transpose, np.permute_dims)
def _transpose(a: Tensor, axes: Any = None) -> Tensor:
    return reversed_axes(a) if axes is None else prims.permute(a, axes_of(axes, a.ndim))


@reshapes(method="transpose")
def _transpose_method(a: Tensor, *axes: Any) -> Tensor:
    return _transpose(a, axes[0] if len(axes) == 1 else axes or None)


@arranges(np.matrix_transpose, np.linalg.matrix_transpose)
def _matrix_transpose(x: Tensor, /) -> Tensor:
    return swap_axes(x)


@arranges(np.swapaxes, method="swapaxes")
def _swap_axes(a: Tensor, axis1: Any, axis2: Any) -> Tensor:
    return swap_axes(a, axis_of(axis1, a.ndim), axis_of(axis2, a.ndim))


@arranges(np.moveaxis)
def _move_axes(a: Tensor, source: Any, destination: Any) -> Tensor:
    sources, destinations = axes_of(source, a.ndim), axes_of(destination, a.ndim)
    if len(sources) != len(destinations):
        raise Raises(ValueError, "`source` and `destination` must name as many axes")
    return arranging.move_axes(a, sources, destinations)


@arranges(np.rollaxis)
def _roll_axis(a: Tensor, axis: Any, start: Any = 0) -> Tensor:
    source, place = axis_of(axis, a.ndim), static_int(start, "the axis")
    place += a.ndim if place < 0 else 0
    return prims.move_axis(a, source, place - (source < place))


@arranges(np.expand_dims)
def _expand_dims(a: Tensor, axis: Any) -> Tensor:
    for position in sorted(axes_of(axis, a.ndim + len(ints_of(axis)))):
        a = prims.unsqueeze(a, position)
    return a


@reshapes(np.squeeze, method="squeeze")
def _squeeze(a: Tensor, axis: Any = None) -> Any:
    if axis is None:
        return _squeeze_from(a, a.ndim - 1)
    for position in sorted(axes_of(axis, a.ndim), reverse=True):
        check(a.shape[position] == 1, ValueError, "cannot squeeze an axis whose size is not one")
        a = at(a, position, 0)
    return a


def _squeeze_from(a: Tensor, axis: int) -> Any:
    """Where a size comes at run time, so does the rank of the result."""
    if axis < 0:
        return a
    return either(
        a.shape[axis] == 1,
        lambda: _squeeze_from(at(a, axis, 0), axis - 1),
        lambda: _squeeze_from(a, axis - 1),
    )


def at_least(x: Tensor, rank: int) -> Tensor:
    """`np.atleast_1d`, `_2d` or `_3d`."""
    if rank == 3 and x.ndim in (1, 2):
        x = prims.unsqueeze(x, -1)
    return spread(x, max(rank - x.ndim, 0))


def _register_at_least(target: Any, rank: int) -> None:
    @arranges(target)
    def raise_rank(*arys: Tensor) -> Any:
        raised = tuple(at_least(x, rank) for x in arys)
        return raised[0] if len(raised) == 1 else raised


for _rank, _target in enumerate((np.atleast_1d, np.atleast_2d, np.atleast_3d), 1):
    _register_at_least(_target, _rank)


@arranges(np.broadcast_to)
def _broadcast_to(array: Tensor, shape: Any) -> Tensor:
    return read_only(prims.expand(array, ints_of(shape)))


@arranges(np.broadcast_arrays)
def broadcast_arrays(*args: Tensor) -> tuple[Tensor, ...]:
    shape = broadcast_shapes([x.shape for x in args], ValueError)
    return tuple(prims.expand(x, shape) for x in args)


@implements(np.broadcast_shapes)
def _broadcast_shapes(*args: Any) -> tuple[Any, ...]:
    return tuple(broadcast_shapes([ints_of(shape) for shape in args], ValueError))


@arranges(np.flip)
def _flip(m: Tensor, axis: Any = None) -> Any:
    return as_result(arranging.flip(m, axes_of(axis, m.ndim)))


@arranges(np.flipud)
def _flip_up_down(m: Tensor) -> Any:
    return _flip(m, 0)


@arranges(np.fliplr)
def _flip_left_right(m: Tensor) -> Any:
    return _flip(m, 1)


@arranges(np.rot90)
def _rot90(m: Tensor, k: Any = 1, axes: Any = (0, 1)) -> Any:
    first, second = axes_of(axes, m.ndim)
    turns = as_index(k) % 4

    def turned(x: Tensor, done: int) -> Any:
        if done == 3:
            return x
        once = swap_axes(arranging.flip(x, [second]), first, second)
        return either(turns == done, lambda: x, lambda: turned(once, done + 1))

    return turned(m, 0)


@arranges(np.diagonal, method="diagonal")
def _diagonal(a: Tensor, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Tensor:
    axes = axis_of(axis1, a.ndim), axis_of(axis2, a.ndim)
    return read_only(arranging.diagonal(a, as_index(offset), *axes))


@arranges(np.linalg.diagonal)
def _matrix_diagonal(x: Tensor, /, *, offset: Any = 0) -> Tensor:
    return _diagonal(x, offset, -2, -1)


@arranges(sliding_window_view)
def _sliding_windows(
    x: Tensor, window_shape: Any, axis: Any = None, *, writeable: Any = False
) -> Tensor:
    lengths = ints_of(window_shape)
    axes = range(x.ndim) if axis is None else [axis_of(each, x.ndim) for each in ints_of(axis)]
    if len(axes) != len(lengths):
        raise Raises(ValueError, "the window needs one size for each axis")
    for position, length in zip(axes, lengths, strict=True):
        x = prims.window(x, position, length, 1)
    return x if writeable else read_only(x)
