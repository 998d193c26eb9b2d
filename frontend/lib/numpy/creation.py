"""New arrays and scalars: from data, filled, from ranges, and matrices of set patterns."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.lib.algorithms import arranging, building
from tensorscript.frontend.lib.algorithms.arranging import reversed_axes
from tensorscript.frontend.lib.algorithms.basics import as_index, spread
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.lib.numpy import installed
from tensorscript.frontend.lib.numpy.arguments import (
    as_array,
    as_floats,
    as_number,
    axis_of,
    data_dtype,
    dtype_name,
    ints_of,
    option,
    promoted,
    require_rank,
    static_int,
    with_array,
)
from tensorscript.frontend.lib.numpy.math.formulas import floor
from tensorscript.frontend.lib.numpy.math.ufuncs import CASTINGS, apply
from tensorscript.frontend.lib.numpy.registration import (
    ARRAYS,
    SCALARS,
    arranges,
    computes,
    writable,
)
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.memory_notes import Order, is_contiguous, note_result, read_only
from tensorscript.frontend.staging.numbers import is_float, is_number, logical_not, max_int, to_int
from tensorscript.frontend.staging.registry import call, from_source, implements, method, pure
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, emit, is_complex, scalar
from tensorscript.ir import ops
from tensorscript.ir.dtypes import INTEGERS
from tensorscript.ir.errors import UnsupportedLimitError

FAMILY = StandInFamily(order=None)

_COPY_MODES = {np._CopyMode.ALWAYS: True, np._CopyMode.NEVER: False, np._CopyMode.IF_NEEDED: None}
_NEEDS_COPY = "Unable to avoid copy while creating an array as requested."

# Functions of dtypes and constants, which need no implementation.
pure(np.dtype, np.finfo, np.iinfo, np.issubdtype, np.isdtype, np.promote_types, np.can_cast)
pure(np.min_scalar_type, np.broadcast_shapes, np.binary_repr, np.base_repr)


def in_any_order(x: Tensor, make: Callable[[str], Tensor]) -> Tensor:
    """`make("F")` or `make("C")`, as `order="A"` chooses for `x`."""
    is_fortran = x.ndim > 1 and is_contiguous(reversed_axes(x)) & logical_not(is_contiguous(x))
    made: Tensor = either(is_fortran, lambda: make("F"), lambda: make("C"))
    return made


def _copied(x: Tensor, dtype: str, order: Any) -> Tensor:
    if option(order, "order", ("K", "A", "C", "F", None)) == "A":
        return in_any_order(x, lambda chosen: _copied(x, dtype, chosen))
    if order == "F":
        return reversed_axes(prims.copy(prims.coerce(reversed_axes(x), dtype)))
    converted = prims.coerce(x, dtype)
    if order == "C":
        return prims.copy(converted)
    return prims.clone(x) if converted is x else converted


def _ordered(x: Tensor, order: Any) -> Tensor:
    """`x`, copied only if its order is another."""
    if option(order, "order", ("K", "A", "C", "F", None)) == "F":
        result = reversed_axes(prims.contiguous(reversed_axes(x)))
    else:
        result = prims.contiguous(x) if order == "C" else x
    note_result(result, None, x)
    return result


def _like(model: Tensor, order: Any, make: Callable[[Any], Tensor]) -> Tensor:
    if order == "A":
        return in_any_order(model, make)
    filled = make(order)
    if order in ("K", None):
        note_result(filled, Order.LIKE, model)
    return filled


@implements(np.array)
def array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: Any = 0
) -> Any:
    wanted = dtype_name(dtype) if dtype is not None else data_dtype(object)
    copy = _COPY_MODES[copy] if isinstance(copy, np._CopyMode) else copy
    order = order.upper() if isinstance(order, str) else order
    least_rank = static_int(ndmin, "`ndmin`")

    def finish(x: Tensor) -> Tensor:
        return spread(_ordered(x, order), max(least_rank - x.ndim, 0))

    if isinstance(object, Tensor):
        x = writable(object)
        if copy is False:
            check(object.kind != "scalar" and x.dtype == wanted, ValueError, _NEEDS_COPY)
            if order in ("C", "F"):
                check(
                    is_contiguous(x if order == "C" else reversed_axes(x)), ValueError, _NEEDS_COPY
                )
        return finish(_copied(x, wanted, order) if copy else prims.coerce(x, wanted))
    check(copy is not False, ValueError, _NEEDS_COPY)
    if is_number(object) or is_complex(object):
        return finish(as_array(object, wanted))
    if dtype is None:
        return with_array(object, finish)
    return building.from_data_or_empty(object, wanted, "array", wanted, finish)


@implements(np.asarray, np.asanyarray)
def _asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    return array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray)
def _as_contiguous(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray)
def _as_fortran(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.fromiter)
@from_source
def _from_iterable(iter: Any, dtype: Any, count: int = -1) -> Any:
    dtype = float if dtype is None else dtype
    if count < 0:
        return np.array(list(iter), dtype)
    items = [item for _, item in zip(range(count), iter, strict=False)]
    if len(items) < count:
        raise ValueError("iterator too short")
    return np.array(items, dtype)


@implements(np.copy)
def _copy(a: Any, order: Any = "K") -> Any:
    return array(a, order=order)


@method(ARRAYS, "__copy__", "__deepcopy__")
def _copy_for_module(x: Tensor, memo: Any = None) -> Tensor:
    return _copy_method(x, "K")


@method(ARRAYS, "copy")
def _copy_method(x: Tensor, order: Any = "C") -> Tensor:
    return x if x.kind == "scalar" else _copied(x, x.dtype, order)


@implements(np.astype)
@method(ARRAYS, "astype")
def _astype(
    x: Tensor, dtype: Any, order: Any = "K", casting: Any = "unsafe", *, copy: Any = True
) -> Any:
    wanted = dtype_name(dtype)
    if not np.can_cast(x.dtype, wanted, option(casting, "casting", CASTINGS)):
        raise Raises(TypeError, f"Cannot cast array data from {x.dtype} to {wanted}")
    if x.kind == "scalar":
        return _to_scalar(x, wanted)
    return _copied(x, wanted, order) if copy else _ordered(prims.coerce(x, wanted), order)


def _to_scalar(value: Any, dtype: str) -> Any:
    if isinstance(value, Tensor) and value.kind == "scalar":
        return prims.coerce(value, dtype).as_kind("scalar")
    x = as_array(value, dtype)
    if x.ndim:
        return x
    return x.as_kind("scalar") if is_number(value) else emit(ops.CopyOp, x, kind="scalar")


def _constructor(dtype: str) -> Callable[..., Any]:
    return lambda value=0, /: _to_scalar(value, dtype)


for _type in SCALARS:
    implements(_type)(_constructor(np.dtype(_type).name))
    pure(_type)


@arranges(np.full)
def _full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Tensor:
    sizes = ints_of(shape)
    wanted = data_dtype(fill_value) if dtype is None else dtype_name(dtype)
    if is_number(fill_value) and (
        wanted not in INTEGERS or wanted == "int64" or is_float(fill_value)
    ):
        filled = prims.full(sizes, fill_value, wanted, "array")
    else:
        filled = prims.copy(prims.expand(as_array(fill_value, wanted), sizes))
    return filled if order in ("C", "K") else _ordered(filled, order)


@arranges(np.full_like)
def _full_like(
    a: Tensor, fill_value: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None
) -> Tensor:
    sizes = a.shape if shape is None else shape
    return _like(a, order, partial(_full, sizes, fill_value, dtype_name(dtype, a.dtype)))


def _register_filled(number: int | None, plain: Any, like: Any) -> None:
    @arranges(plain)
    def filled(shape: Any, dtype: Any = None, order: Any = "C") -> Tensor:
        make = prims.empty if number is None else partial(prims.full, number=number)
        x = make(ints_of(shape), dtype=dtype_name(dtype), kind="array")
        return x if order in ("C", "K") else _ordered(x, order)

    @arranges(like)
    def filled_like(a: Tensor, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Tensor:
        sizes = a.shape if shape is None else shape
        return _like(a, order, partial(filled, sizes, dtype_name(dtype, a.dtype)))


_register_filled(0, np.zeros, np.zeros_like)
_register_filled(None, np.empty, np.empty_like)
_register_filled(1, np.ones, np.ones_like)


@implements(np.ndarray)
def _uninitialised(shape: Any, dtype: Any = None, *, order: Any = None) -> Any:
    return call(np.empty, shape, dtype, order or "C")


@arranges(np.arange)
def arange(start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None) -> Tensor:
    if dtype is not None:
        dtype_name(dtype)  # The bounds of a range of dates may be text.
    if stop is None:
        start, stop = None, start
    start, step = 0 if start is None else start, 1 if step is None else step
    given = start, stop, step
    dtypes = {number.dtype for number in given if isinstance(number, Tensor)}
    if dtype is None and "uint64" in dtypes:
        dtype = "float64"
    start, stop, step = map(as_number, given)
    check(step != 0, ZeroDivisionError, "division by zero")
    if not any(map(is_float, (start, stop, step))):
        counted = building.counted(to_int(start), to_int(stop), to_int(step), "array")
        return prims.cast(counted, dtype_name(dtype, "int64"))
    # NumPy rounds the first two items to the dtype, and goes on by their difference.
    wanted = dtype_name(dtype)
    steps, second = (stop - start) / step, start + step
    if dtypes & {"float16", "float32"}:
        # The arguments' own arithmetic rounds more, which can change the length.
        steps = as_number(call(operator.truediv, call(operator.sub, given[1], given[0]), given[2]))
        second = as_number(call(operator.add, given[0], given[2]))
    length, first = max_int(-to_int(-steps // 1.0), 0), scalar(start, wanted)
    return prims.cast(prims.iota(length), wanted) * (scalar(second, wanted) - first) + first


@arranges(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    count = as_index(num)
    check(count >= 0, ValueError, "Number of samples, {}, must be non-negative.", count)
    first, last = map(as_floats, promoted(start, stop))
    gaps, span = count - 1 if endpoint else count, last - first
    if installed.SPACES_EQUAL_INFINITIES:
        span = prims.where(first == last, 0, span)
    places = spread(prims.iota(count), after=span.ndim)
    step = span / max_int(gaps, 1)
    points = prims.cast(places, span.dtype) * step + first
    if endpoint:
        points = prims.where(places == max_int(gaps, 1), last, points)
    wanted = dtype_name(dtype, points.dtype)
    points = prims.cast(floor(points) if wanted in INTEGERS else points, wanted)
    points = prims.move_axis(points, 0, axis_of(axis, points.ndim))
    if not retstep:
        return points
    if (gaps > 0) is False:
        return points, math.nan
    no_step = "with no gap between points, the step is a Python NaN. Test for that case."
    check(gaps > 0, UnsupportedLimitError, no_step)
    return points, apply(np.positive, step)


@arranges(np.logspace)
def _logspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0, dtype: Any = None
) -> Tensor:
    powers = apply(np.power, as_number(base), linspace(start, stop, num, endpoint))
    return prims.cast(powers, dtype_name(dtype, powers.dtype))


@arranges(np.geomspace)
def _geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, dtype: Any = None
) -> Tensor:
    first, last = scalar(as_number(start), "float64"), scalar(as_number(stop), "float64")
    check(prims.item(first * last != 0), ValueError, "Geometric sequence cannot include zero")
    sign = apply(np.sign, first)
    low, high = (apply(np.log10, end * sign) for end in (first, last))
    points = _logspace(low, high, num, endpoint) * sign
    places = prims.iota(points.shape[0])
    if endpoint:
        points = prims.where(places == points.shape[0] - 1, last, points)
    return prims.cast(prims.where(places == 0, first, points), dtype_name(dtype))


@arranges(np.eye)
def _eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Tensor:
    rows, columns = as_index(N), as_index(N if M is None else M)
    return arranging.eye(rows, columns, as_index(k), dtype_name(dtype), "array")


@arranges(np.identity)
def _identity(n: Any, dtype: Any = None) -> Tensor:
    return _eye(n, dtype=dtype)


@arranges(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Tensor:
    offsets = arranging.diagonal_offsets(as_index(N), as_index(N if M is None else M), "array")
    return prims.cast(offsets <= as_index(k), dtype_name(dtype))


def _register_triangle(target: Any, *, upper: bool) -> None:
    @computes(target)
    def triangle(m: Tensor, k: Any = 0) -> Tensor:
        if not m.ndim:
            raise Raises(TypeError, "an array of rank 0 has no triangle")
        matrix = prims.expand(m, m.shape * 2) if m.ndim == 1 else m
        return arranging.triangle(matrix, as_index(k), upper=upper)


_register_triangle(np.triu, upper=True)
_register_triangle(np.tril, upper=False)


@arranges(np.diag)
def _diag(v: Tensor, k: Any = 0) -> Tensor:
    require_rank(v, (1, 2))
    if v.ndim == 1:
        return arranging.diagonal_matrix(v, as_index(k))
    return read_only(arranging.diagonal(v, as_index(k)))


@arranges(np.diagflat)
def _diagflat(v: Tensor, k: Any = 0) -> Tensor:
    return _diag(prims.flatten(v), k)


@computes(np.vander)
def vander(x: Tensor, N: Any = None, increasing: Any = False) -> Tensor:
    require_rank(x, (1,))
    x = as_array(x, np.promote_types(x.dtype, int).name)
    count = x.shape[0] if N is None else as_index(N)
    powers = prims.scan(prims.where(prims.iota(count) == 0, 1, prims.unsqueeze(x, 1)), "mul", 1)
    return powers if increasing else prims.copy(arranging.flip(powers, [1]))
