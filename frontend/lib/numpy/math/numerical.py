"""Differences, integrals, interpolation, convolution and windows."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorscript.frontend.lib.algorithms import arranging, sorting
from tensorscript.frontend.lib.algorithms.basics import (
    as_index,
    at,
    conjugate,
    is_nan,
    known_as,
    maximum,
    minimum,
    spread,
    with_size,
)
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.lib.algorithms.slopes import slopes
from tensorscript.frontend.lib.numpy import installed
from tensorscript.frontend.lib.numpy.arguments import (
    as_array,
    as_floats,
    as_number,
    axes_of,
    axis_of,
    option,
    promoted,
    require_rank,
    static_int,
)
from tensorscript.frontend.lib.numpy.joining import concatenate
from tensorscript.frontend.lib.numpy.math.products import dot_last
from tensorscript.frontend.lib.numpy.math.reductions import total
from tensorscript.frontend.lib.numpy.math.ufuncs import apply
from tensorscript.frontend.lib.numpy.registration import computes
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.dtypes import INEXACT
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.numbers import (
    assume,
    is_float,
    max_int,
    min_int,
    same_int,
    select,
)
from tensorscript.frontend.staging.registry import pure
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import ComplexTensor, Tensor
from tensorscript.ir.dtypes import FLOATS
from tensorscript.ir.errors import CompileError

# Tables that depend only on constants.
pure(np.kaiser, np.i0)


def _neighbours(x: Tensor, axis: int, count: int = 2) -> list[Tensor]:
    """`x[:-1]` and `x[1:]`, or more such views."""
    size = x.shape[axis]
    length = max_int(size - count + 1, 0)
    return [prims.narrow(x, axis, min_int(start, size), length) for start in range(count)]


def _difference(x: Tensor, axis: int) -> Any:
    earlier, later = _neighbours(x, axis)
    return later != earlier if x.dtype == "bool" else later - earlier


@computes(np.diff)
def _diff(
    a: Tensor,
    n: Any = 1,
    axis: Any = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    order, position = static_int(n, "the order of a difference"), axis_of(axis, a.ndim)
    if order < 0:
        raise Raises(ValueError, "order must be non-negative but got {}", order)
    parts = [part for part in (prepend, a, append) if part is not None]
    if order and len(parts) > 1:
        edge = with_size(a.shape, position, 1)
        a = concatenate([x if x.ndim else prims.expand(x, edge) for x in parts], position)
    for _ in range(order):
        a = _difference(a, position)
    return a


@computes(np.ediff1d)
def _ediff1d(ary: Tensor, to_end: Tensor | None = None, to_begin: Tensor | None = None) -> Tensor:
    parts = to_begin, _difference(prims.flatten(ary), 0), to_end
    return concatenate([part for part in parts if part is not None], None, dtype=ary.dtype)


def _slope(f: Tensor, axis: int, spacing: Tensor, edge_order: int) -> Tensor:
    size = f.shape[axis]
    check(size > edge_order, ValueError, "the array is too small for a numerical gradient")
    is_even = None
    if spacing.ndim:
        check(spacing.shape[0] == size, ValueError, "distances must match the length of the axis")
        spacing = _difference(known_as(spacing, [size]), 0)
        is_even = prims.reduce(spacing == at(spacing, 0, 0), "min", [0])
    return known_as(slopes(f, axis, spacing, edge_order, is_even), f.shape)


@computes(np.gradient)
def _gradient(f: Tensor, *varargs: Tensor, axis: Any = None, edge_order: Any = 1) -> Any:
    option(edge_order, "edge_order", (1, 2))
    check(f.dtype != "bool", TypeError, "bools cannot be subtracted")
    x, axes = as_floats(f), axes_of(axis, f.ndim)
    spacings = [as_array(each, x.dtype) for each in varargs or [1.0]]
    if len(spacings) == 1 and not spacings[0].ndim:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise Raises(TypeError, "invalid number of arguments")
    found = tuple(
        _slope(x, axis, step, edge_order) for axis, step in zip(axes, spacings, strict=True)
    )
    return found[0] if len(found) == 1 else found


@computes(np.trapezoid)
def _trapezoid(y: Tensor, x: Tensor | None = None, dx: Any = 1.0, axis: Any = -1) -> Tensor:
    position = axis_of(axis, y.ndim)
    if x is not None:
        is_shared = x.ndim == 1
        dx = _difference(x, 0 if is_shared else axis_of(axis, x.ndim))
        dx = spread(dx, after=y.ndim - 1 - position) if is_shared else dx
    areas = apply(np.multiply, dx, apply(np.add, *_neighbours(y, position)))
    return total(apply(np.divide, areas, 2.0), axis)


@computes(np.interp)
def _interp(
    x: Tensor, xp: Tensor, fp: Tensor, left: Any = None, right: Any = None, period: Any = None
) -> Tensor:
    for points in xp, fp:
        require_rank(points, (1,), "the sample points")
    if isinstance(fp, ComplexTensor) and left is None and right is None:
        return fp.each(lambda part: _interp(x, xp, part, period=period))
    x, xp, fp = (prims.cast(each, "float64") for each in (x, xp, fp))
    size = xp.shape[0]
    check(size > 0, ValueError, "array of sample points is empty")
    check(size == fp.shape[0], ValueError, "fp and xp are not of the same length.")
    if period is not None:
        return _periodic_interp(x, xp, known_as(fp, [size]), abs(as_number(period)))
    after = sorting.search_sorted(xp, x, right=True)
    ends = maximum(after - 1, 0), minimum(after, size - 1)
    (x0, x1), (y0, y1) = ([prims.gather(v, [end], checked=False) for end in ends] for v in (xp, fp))
    slope = (y1 - y0) / (x1 - x0)
    line = slope * (x - x0) + y0
    # From an infinite value the line is NaN, so NumPy tries from the other end.
    line = prims.where(is_nan(line), slope * (x - x1) + y1, line)
    line = prims.where((x == x0) | (y0 == y1), y0, line)
    if left is not None:
        line = prims.where(after == 0, as_array(left, "float64"), line)
    if right is not None:
        line = prims.where(x > at(xp, 0, size - 1), as_array(right, "float64"), line)
    return prims.where(is_nan(x) & (size > 1), x, line)


def _periodic_interp(x: Tensor, xp: Tensor, fp: Tensor, period: Any) -> Tensor:
    check(period != 0, ValueError, "period must be a non-zero value")
    points, order = sorting.sort(xp % period, 0)
    values = prims.gather(fp, [order], checked=False)
    points, values = (arranging.pad(each, [(1, 1)], "wrap") for each in (points, values))
    turns = (prims.iota(points.shape[0]) - 1) // xp.shape[0]
    return _interp(x % period, points + prims.cast(turns, "float64") * period, values)


def _slid(a: Tensor, v: Tensor, mode: Any, *, reverse: bool) -> Tensor:
    """The dot product of `v` with each window of `a`, which is padded with zeros."""
    option(mode, "mode", ("full", "same", "valid"))
    a, v = (x if x.ndim else prims.flatten(x) for x in promoted(a, v))
    for x in a, v:
        require_rank(x, (1,))
        check(x.shape[0] > 0, ValueError, "the arrays cannot be empty")
    size, width = assume(a.shape[0], 1), assume(v.shape[0], 1)
    least, most = min_int(size, width), max_int(size, width)
    # Where the result starts in the full one, and its length.
    start, length = 0, size + width - 1
    if mode == "same":
        start, length = (least - (1 if reverse else select(size >= width, 1, 0))) // 2, most
    elif mode == "valid":
        start, length = least - 1, most - least + 1
    # The shorter slides along the longer, which gives the same with both reversed.
    taps = arranging.flip(v, [0]) if reverse else v
    widths = assume(least - 1 - start, 0), assume(start + length - most, 0)
    padded, taps = either(
        size >= width,
        lambda: (arranging.pad(a, [widths]), prims.copy(taps)),
        lambda: (
            arranging.pad(arranging.flip(taps, [0]), [widths]),
            prims.copy(arranging.flip(a, [0])),
        ),
    )
    taps = known_as(taps, [least])

    def windows(x: Tensor) -> Tensor:
        return known_as(prims.window(x, 0, least, 1), [length, least])

    if v.dtype not in INEXACT or all(same_int(margin, 0) for margin in widths):
        return dot_last(windows(padded), taps)

    def without_padding() -> Tensor:
        """Its zeros would turn a tap that is not finite into NaN."""
        is_inside = windows(arranging.pad(prims.full([most], True, "bool", "array"), [widths]))
        return dot_last(windows(padded), prims.where(is_inside, taps, 0))

    is_finite = prims.item(prims.reduce(taps * 0, "add", [0]) == 0)
    return known_as(
        either(is_finite, lambda: dot_last(windows(padded), taps), without_padding), [length]
    )


@computes(np.convolve)
def convolve(a: Tensor, v: Tensor, mode: Any = "full") -> Tensor:
    return _slid(a, v, mode, reverse=True)


@computes(np.correlate)
def _correlate(a: Tensor, v: Tensor, mode: Any = "valid") -> Tensor:
    return _slid(a, conjugate(v), mode, reverse=False)


@computes(np.unwrap)
def _unwrap(p: Tensor, discont: Any = None, axis: Any = -1, *, period: Any = 2 * math.pi) -> Tensor:
    if p.dtype not in FLOATS and not is_float(period):
        raise CompileError("integers cannot be unwrapped by an integer period", "Use floats.")
    x, position, half = as_floats(p), axis_of(axis, p.ndim), as_number(period) / 2
    steps = as_floats(_difference(x if installed.UNWRAPS_IN_FLOATS else p, position))
    wrapped = (steps + half) % (half * 2) - half
    wrapped = prims.where((wrapped == -half) & (steps > 0), half, wrapped)
    is_small = abs(steps) < (half if discont is None else as_number(discont))
    fixes = prims.scan(prims.where(is_small, 0, wrapped - steps), "add", position)
    padded = arranging.pad_constant(fixes, position, min_int(x.shape[position], 1), 0, (0, 0))
    return x + known_as(padded, x.shape)


def _register_window(target: Any, shape: Callable[[Tensor], Tensor]) -> None:
    @computes(target)
    def window(M: Any) -> Tensor:
        count = max_int(as_index(M), 0)
        places = prims.cast(prims.iota(count) * 2 + (1 - count), "float64")
        return shape(places / max_int(count - 1, 1))


def _wave(x: Tensor, periods: int = 1) -> Any:
    return apply(np.cos, x * (periods * math.pi))


_register_window(np.hanning, lambda x: _wave(x) * 0.5 + 0.5)
_register_window(np.hamming, lambda x: _wave(x) * 0.46 + 0.54)
_register_window(np.blackman, lambda x: _wave(x) * 0.5 + 0.42 + _wave(x, 2) * 0.08)
_register_window(np.bartlett, lambda x: 1 - abs(x))
