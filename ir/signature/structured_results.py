"""Keeps a returned structured array and the views that are returned beside it in one memory.

A program holds each field as an array of its own. Before the result is rebuilt, the fields move
into the structured array, and their views move with them.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from tensorscript.ir.errors import UnsupportedLimitError
from tensorscript.ir.objects.compound_arrays import REFS, columns_of, is_compound, owner_of
from tensorscript.ir.signature import specs

Array = NDArray[Any]


def dtype_of(spec: specs.Spec) -> np.dtype[Any] | None:
    """The dtype, if this is the spec of a structured array or scalar."""
    if isinstance(spec, specs.Tuple) and spec.cls in REFS:
        dtype = getattr(spec.items[0], "value", None)
        return dtype if isinstance(dtype, np.dtype) and dtype.names else None
    return None


def with_shared_fields(spec: specs.Spec, leaves: Sequence[Any], given: Sequence[Any]) -> list[Any]:
    """The result's leaves, with each structured array's in one memory. `given` are the inputs."""
    found = list(leaves)
    owners = [owner_of(it) for it in given if isinstance(it, np.ndarray)]
    owners = [it for it in owners if it.dtype.names]
    records = sorted(_records_in(spec, found, 0), key=lambda it: -found[it[1].start].size)
    for dtype, span in records:
        columns, others = found[span], (*found[: span.start], *found[span.stop :])
        own_axes = next(_parts_of(np.zeros((), dtype))).ndim
        shape = columns[0].shape[: columns[0].ndim - own_axes]
        if (owner := next((it for it in owners if _overlaps(columns, it)), None)) is not None:
            found[span] = _within(owner, dtype, shape, columns)
            continue
        is_shared = any(_overlaps(it, column) for it in others for column in columns)
        if not is_shared or owner_of(columns[0]).dtype.names:
            continue
        whole = np.zeros(shape, dtype)
        for column, field in zip(columns, _parts_of(whole), strict=True):
            field[...] = column
            found = [_moved(it, column, field, whole) for it in found]
    return found


def _within(
    owner: Array, dtype: np.dtype[Any], shape: Sequence[int], columns: list[Any]
) -> list[Any]:
    """The columns as views of the caller's array. Native code copies those that are not aligned."""
    if owner.dtype != dtype or not owner.flags.forc:
        return columns
    sample = np.zeros((), dtype)
    column, part = next(
        it for it in zip(columns, _parts_of(sample), strict=True) if _overlaps(it[0], owner)
    )
    start = column.ctypes.data - owner.ctypes.data - (part.ctypes.data - sample.ctypes.data)
    return [*_parts_of(np.ndarray(shape, dtype, owner, start, column.strides[: len(shape)]))]


def _records_in(
    spec: specs.Spec, leaves: Sequence[Any], start: int
) -> Iterator[tuple[np.dtype[Any], slice]]:
    if (dtype := dtype_of(spec)) is not None:
        yield dtype, slice(start, start + len(spec.leaves))
    elif isinstance(spec, specs.Union):
        skipped = len(specs.leaves_of(spec.options[: leaves[start]]))
        yield from _records_in(spec.options[leaves[start]], leaves, start + 1 + skipped)
    elif isinstance(spec, specs.Tuple | specs.Record):
        for part in specs.members(spec):
            yield from _records_in(part, leaves, start)
            start += len(part.leaves)


def _parts_of(array: Array) -> Iterator[Array]:
    """A view for each of its leaves."""
    if is_compound(array):
        for column in columns_of(array):
            yield from _parts_of(column)
    else:
        yield from (array.real, array.imag) if array.dtype.kind == "c" else (array,)


def _overlaps(leaf: Any, column: Array) -> bool:
    if isinstance(leaf, list):
        return any(_overlaps(it, column) for it in leaf)
    return isinstance(leaf, np.ndarray) and np.shares_memory(leaf, column)


def _offsets(shape: Sequence[int], strides: Sequence[int]) -> Array:
    steps = (
        it * stride for it, stride in zip(np.indices(shape, sparse=True), strides, strict=True)
    )
    return np.asarray(sum(steps, np.zeros(shape, np.int64)))


def _moved(leaf: Any, column: Array, field: Array, whole: Array) -> Any:
    """The view of `field` that has the elements which `leaf` has of `column`."""
    if isinstance(leaf, list):
        leaf[:] = [_moved(it, column, field, whole) for it in leaf]
    if isinstance(leaf, list) or not _overlaps(leaf, column):
        return leaf
    if leaf.__array_interface__ == column.__array_interface__:
        return field
    (low, high), (first, last) = map(np.lib.array_utils.byte_bounds, (leaf, column))
    if column.flags.c_contiguous and leaf.dtype == column.dtype and first <= low and high <= last:
        table = _offsets(field.shape, field.strides).ravel()
        steps = [it // leaf.itemsize * table.itemsize for it in leaf.strides]
        wanted = as_strided(table[(leaf.ctypes.data - first) // leaf.itemsize :], leaf.shape, steps)
        start = int(wanted.flat[0])
        strides = [
            int(wanted.take(min(1, size - 1), axis).flat[0]) - start
            for axis, size in enumerate(leaf.shape)
        ]
        if np.array_equal(wanted, start + _offsets(leaf.shape, strides)):
            start += field.ctypes.data - whole.ctypes.data
            view: Array = np.ndarray(leaf.shape, leaf.dtype, whole, start, strides)
            view.flags.writeable = leaf.flags.writeable
            return view
    raise UnsupportedLimitError(
        "a part of a structured array is returned beside another view of its memory. "
        "Return the whole array, or a `.copy()` of the part."
    )
