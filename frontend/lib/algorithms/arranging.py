"""Operations that move elements about without computing on them."""

from collections.abc import Callable, Sequence
from typing import Any

from tensorscript.frontend.lib.algorithms.basics import (
    all_true,
    full_like,
    known_as,
    library_of,
    maximum,
    minimum,
    over_all,
    positions,
    spread,
    with_size,
)
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.numbers import assume, max_int, min_int, same_int
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.dtypes import Kind


def _along_axis(x: Tensor, indices: Tensor, axis: int, checked: bool, wrap: bool) -> list[Tensor]:
    if indices.ndim != x.ndim:
        raise Raises(x.shape_error, "the indices must have as many dimensions as the tensor")
    axis, indices = prims.axis_in(axis, x.ndim), prims.cast(indices, "int64")
    if checked:
        size = x.shape[axis]
        error = IndexError if wrap else RuntimeError
        prims.require_in_range(indices, -size if wrap else 0, size, error)
    return [indices if other == axis else positions(x.shape, other) for other in range(x.ndim)]


def take_along_axis(
    x: Tensor, indices: Tensor, axis: int, *, checked: bool = True, wrap: bool = True
) -> Tensor:
    """`np.take_along_axis`. The other axes broadcast.

    Without `wrap`, a negative index is a RuntimeError.
    """
    return prims.gather(x, _along_axis(x, indices, axis, checked, wrap), checked=False)


def put_along_axis(
    x: Tensor,
    indices: Tensor,
    values: Any,
    axis: int,
    combine: str = "set",
    *,
    checked: bool = True,
    wrap: bool = True,
) -> None:
    """Store in place where `take_along_axis` would read."""
    where = _along_axis(x, indices, axis, checked, wrap)
    prims.scatter(x, where, values, 0, combine, checked=False)


def flip(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The view with these axes reversed."""
    if len({prims.axis_in(axis, x.ndim) for axis in axes}) < len(axes):
        raise Raises(x.shape_error, "an axis is repeated")
    for axis in axes:
        x = prims.narrow(x, axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


def roll(x: Tensor, shift: Any, axis: int) -> Tensor:
    return known_as(prims.concat(_swapped_ends(x, shift, axis), axis), x.shape)


def _swapped_ends(x: Tensor, shift: Any, axis: int) -> list[Tensor]:
    size = x.shape[prims.axis_in(axis, x.ndim)]
    moved = shift % max_int(size, 1)
    kept = assume(size - moved, 0)
    return [prims.narrow(x, axis, kept, moved), prims.narrow(x, axis, 0, kept)]


def roll_axes(x: Tensor, steps: Sequence[tuple[Any, int]]) -> Tensor:
    """Roll by each shift along its axis. Two axes make one join of joins, which is one pass."""
    if len(steps) < 2:
        return roll(x, *steps[0]) if steps else x
    (shift, axis), second, *rest = steps
    if prims.axis_in(axis, x.ndim) == prims.axis_in(second[1], x.ndim):
        return roll_axes(roll(x, shift, axis), steps[1:])
    ends = [roll(end, *second) for end in _swapped_ends(x, shift, axis)]
    return roll_axes(known_as(prims.concat(ends, axis), x.shape), rest)


def tile(x: Tensor, counts: Sequence[Any]) -> Tensor:
    """A copy, repeated as a whole. The shorter of the shape and the counts gains ones in front."""
    x = spread(x, max(len(counts) - x.ndim, 0))
    counts = prims.checked_sizes([*[1] * (x.ndim - len(counts)), *counts], x.shape_error)
    pairs = list(zip(counts, x.shape, strict=True))
    for axis in reversed(range(x.ndim)):
        x = prims.unsqueeze(x, axis)
    tiled = prims.copy(prims.expand(x, [size for pair in pairs for size in pair]))
    return prims.regroup(tiled, prims.checked_sizes([a * b for a, b in pairs], x.shape_error))


def repeated_positions(counts: Tensor) -> Tensor:
    """Each position of an int64 vector, as many times as its element says."""
    check(all_true(counts >= 0), counts.shape_error, "repeats may not contain negative values")
    total = prims.item(over_all(counts, "add"))
    # A running count of the runs that have ended gives the run that each place is in.
    ended = full_like(counts, 0, [total + 1])
    prims.scatter(ended, [prims.scan(counts, "add", 0)], 1, combine="add", checked=False)
    return prims.scan(prims.narrow(ended, 0, 0, assume(total, 0)), "add", 0)


def repeat(x: Tensor, counts: Any, axis: int) -> Tensor:
    """Repeat each item along an axis. `counts` is an int, or an integer tensor."""
    axis = prims.axis_in(axis, x.ndim)
    shape = x.shape
    if isinstance(counts, Tensor):
        counts = prims.expand(prims.cast(counts, "int64").as_kind(library_of(x)), [shape[axis]])
        return prims.gather(x, [repeated_positions(counts)], axis, checked=False)
    (counts,) = prims.checked_sizes([counts], x.shape_error)
    runs = [*shape[: axis + 1], counts, *shape[axis + 1 :]]
    repeated = prims.copy(prims.expand(prims.unsqueeze(x, axis + 1), runs))
    merged = with_size(shape, axis, shape[axis] * counts)
    return prims.regroup(repeated, prims.checked_sizes(merged, x.shape_error))


def pad_constant(x: Tensor, axis: int, before: Any, after: Any, fills: Sequence[Any]) -> Tensor:
    """Pad one axis with a pair of numbers or tensors that broadcast. A negative width crops."""
    cut = max_int(-before, 0)
    kept = x.shape[axis] - cut - max_int(-after, 0)
    check(kept >= 0, x.shape_error, "the negative padding is wider than the tensor")

    def border(width: Any, fill: Any) -> list[Tensor]:
        shape = with_size(x.shape, axis, max_int(width, 0))
        if same_int(shape[axis], 0):
            return []
        if isinstance(fill, Tensor):
            return [prims.expand(prims.cast(fill, x.dtype), shape)]
        return [full_like(x, fill, shape)]

    middle = prims.narrow(x, axis, cut, assume(kept, 0))
    return prims.concat([*border(before, fills[0]), middle, *border(after, fills[1])], axis)


def _pad_sources(offsets: Tensor, size: Any, mode: str) -> Any:
    if mode == "edge":
        return minimum(maximum(offsets, 0), size - 1)
    if mode == "wrap":
        return offsets % size
    period = max_int(2 * size - 2, 1) if mode == "reflect" else 2 * size
    phase = offsets % period
    return minimum(phase, (period if mode == "reflect" else period - 1) - phase)


def pad(
    x: Tensor, widths: Sequence[tuple[Any, Any]], mode: str = "constant", fill: Any = 0
) -> Tensor:
    """A copy with (before, after) items more on each of the last axes. A negative width crops.

    The modes are NumPy's: "constant", "edge", "reflect", "symmetric" and "wrap".
    """
    padded = x
    done: list[tuple[int, Any, Any]] = []

    def border(axis: int, start: Any, length: int) -> Tensor:
        """It comes from `x`, so that what is padded so far needs no memory of its own."""
        found = _extended(x, axis, start, length, mode)
        for earlier in done:
            found = _extended(found, *earlier, mode)
        return found

    for axis, (before, after) in enumerate(widths, x.ndim - len(widths)):
        if same_int(before, 0) and same_int(after, 0):
            continue
        if mode == "constant":
            padded = pad_constant(padded, axis, before, after, (fill, fill))
            continue
        size = x.shape[axis]
        (length,) = prims.checked_sizes([size + before + after], x.shape_error)
        check((size > 0) | (length == 0), x.shape_error, "cannot extend an empty axis")
        if all(isinstance(width, int) and width >= 0 for width in (before, after)):
            first, last = border(axis, -before, before), border(axis, size, after)
            padded = prims.concat([first, padded, last], axis)
        else:
            padded = _extended(padded, axis, -before, length, mode)
        done.append((axis, -before, length))
    return prims.copy(x) if padded is x else padded


def _extended(x: Tensor, axis: int, start: Any, length: Any, mode: str) -> Tensor:
    """So many items from a position that may lie outside the axis."""
    sources = _pad_sources(prims.iota(length) + start, x.shape[axis], mode)
    return prims.gather(x, [sources], axis, checked=False)


def diagonal(x: Tensor, offset: Any = 0, first: int = -2, second: int = -1) -> Tensor:
    """The view of a diagonal of two axes, as a new last axis."""
    first, second = prims.axis_in(first, x.ndim), prims.axis_in(second, x.ndim)
    if first == second:
        raise Raises(x.shape_error, "the two axes of a diagonal must differ")
    others = [axis for axis in range(x.ndim) if axis not in (first, second)]
    x = prims.permute(x, [*others, first, second])
    rows, columns = x.shape[-2:]
    top, left = min_int(max_int(-offset, 0), rows), min_int(max_int(offset, 0), columns)
    length = assume(min_int(rows - top, columns - left), 0)
    return prims.diagonal(prims.narrow(prims.narrow(x, -2, top, length), -1, left, length))


def diagonal_offsets(rows: Any, columns: Any, kind: Kind) -> Tensor:
    """For each place in a matrix, its column minus its row."""
    return positions([rows, columns], 1, kind) - positions([rows, columns], 0, kind)


def eye(rows: Any, columns: Any, offset: Any, dtype: str, kind: Kind) -> Tensor:
    return prims.cast(diagonal_offsets(rows, columns, kind) == offset, dtype)


def diagonal_matrix(x: Tensor, offset: Any = 0) -> Tensor:
    """Square matrices of zeros, with the last axis of `x` on a diagonal."""
    size = x.shape[-1] + abs(offset)
    matrix = full_like(x, 0, [*x.shape[:-1], size, size])
    prims.write(diagonal(matrix, offset), x)
    return matrix


def triangle(x: Tensor, offset: Any = 0, *, upper: bool) -> Tensor:
    """`triu` or `tril` of the last two axes."""
    offsets = diagonal_offsets(x.shape[-2], x.shape[-1], library_of(x))
    return prims.where(offsets >= offset if upper else offsets <= offset, x, 0)


def reversed_axes(x: Tensor) -> Tensor:
    return prims.permute(x, range(x.ndim)[::-1])


def move_axes(x: Tensor, sources: Sequence[int], destinations: Sequence[int]) -> Tensor:
    """The view with these axes in new places, and the others in their old order."""
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return prims.permute(x, order)


def kronecker(
    a: Tensor, b: Tensor, multiply: Callable[[Tensor, Tensor], Tensor], error: type[Exception]
) -> Tensor:
    """The Kronecker product. `error` is raised if it would be too large."""
    rank = max(a.ndim, b.ndim)
    a, b = spread(a, rank - a.ndim), spread(b, rank - b.ndim)
    shape = [first * second for first, second in zip(a.shape, b.shape, strict=True)]
    for axis in reversed(range(rank)):
        a, b = prims.unsqueeze(a, axis + 1), prims.unsqueeze(b, axis)
    return prims.regroup(multiply(a, b), prims.checked_sizes(shape, error))
