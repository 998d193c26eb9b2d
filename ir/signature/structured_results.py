"""Keeps a returned structured array and the views that are returned beside it in one memory.

A program holds each field as an array of its own. Before the result is rebuilt, the fields move
into the structured array, and their views move with them.
"""

import contextlib
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from tensorscript.ir.errors import UnsupportedLimitError
from tensorscript.ir.objects.compound_arrays import REFS, columns_of, is_compound
from tensorscript.ir.objects.relocation import owner_of, relocated
from tensorscript.ir.signature import specs

Array = NDArray[Any]


@dataclass(frozen=True)
class _Slot:
    """A place in the list of leaves, or in a leaf that is a list."""

    holder: Any
    index: int

    @property
    def key(self) -> tuple[int, int]:
        return id(self.holder), self.index

    @property
    def value(self) -> Any:
        return self.holder[self.index]

    def put(self, value: Array) -> None:
        self.holder[self.index] = value


def dtype_of(spec: specs.Spec) -> np.dtype[Any] | None:
    """The dtype, if this is the spec of a structured array or scalar."""
    if isinstance(spec, specs.Tuple) and spec.cls in REFS:
        dtype = getattr(spec.items[0], "value", None)
        return dtype if isinstance(dtype, np.dtype) and dtype.names else None
    return None


def with_shared_fields(spec: specs.Spec, leaves: Sequence[Any], given: Sequence[Any]) -> list[Any]:
    """The result's leaves, with each structured array's in one memory. `given` are the inputs."""
    found = list(leaves)
    slots = [_Slot(found, at) for at in range(len(found))]
    owners = {id(it): it for it in map(owner_of, _arrays_in(given))}
    neighbours = _neighbours(slots)
    for dtype, fields in sorted(_records_in(spec, slots), key=lambda it: -it[1][0].value.size):
        columns = [it.value for it in fields]
        if not all(it.size for it in columns) or all(owner_of(it).dtype.names for it in columns):
            continue
        shape = columns[0].shape[: columns[0].ndim - next(_parts_of(np.zeros((), dtype))).ndim]
        if (whole := _within(owners.values(), dtype, shape, columns)) is not None:
            for slot, part in zip(fields, _parts_of(whole), strict=True):
                slot.put(part)
            continue
        sharing = [
            [it for it in neighbours[slot.key] if np.shares_memory(it.value, column)]
            for slot, column in zip(fields, columns, strict=True)
        ]
        if all(len(it) == 1 for it in sharing):
            continue
        for column, field, views in zip(
            columns, _parts_of(np.zeros(shape, dtype)), sharing, strict=True
        ):
            field[...] = column
            for slot in views:
                slot.put(_moved(slot.value, column, field))
    return found


def _arrays_in(leaves: Sequence[Any]) -> Iterator[Array]:
    return (it.value for it in _array_slots(_Slot(leaves, at) for at in range(len(leaves))))


def _array_slots(slots: Iterable[_Slot]) -> Iterator[_Slot]:
    for slot in slots:
        if isinstance(held := slot.value, list):
            yield from _array_slots(_Slot(held, at) for at in range(len(held)))
        elif isinstance(held, np.ndarray) and held.size:
            yield slot


def _neighbours(slots: Sequence[_Slot]) -> dict[Hashable, list[_Slot]]:
    """For each array, those in the same unbroken stretch of memory, which it may overlap."""
    found: dict[Hashable, list[_Slot]] = {}
    group: list[_Slot] = []
    reach, arrays = 0, {it.key: it for it in _array_slots(slots)}
    for (start, end), key in sorted((byte_bounds(it.value), key) for key, it in arrays.items()):
        group = group if start < reach else []
        group.append(arrays[key])
        found[key], reach = group, max(reach, end)
    return found


def _within(
    owners: Iterable[Array], dtype: np.dtype[Any], shape: Sequence[int], columns: Sequence[Array]
) -> Array | None:
    """The part of a caller's array that has these columns."""
    sample, first = np.zeros((), dtype), columns[0]
    start = first.ctypes.data - (next(_parts_of(sample)).ctypes.data - sample.ctypes.data)
    for owner in (it for it in owners if np.may_share_memory(first, it)):
        with contextlib.suppress(TypeError, ValueError):
            offset, strides = start - owner.ctypes.data, first.strides[: len(shape)]
            whole: Array = np.ndarray(shape, dtype, owner, offset, strides)
            pairs = zip(_parts_of(whole), columns, strict=True)
            if all(byte_bounds(a) == byte_bounds(b) for a, b in pairs):
                return whole
    return None


def _records_in(
    spec: specs.Spec, slots: Sequence[_Slot]
) -> Iterator[tuple[np.dtype[Any], Sequence[_Slot]]]:
    """`slots` start with the spec's leaves."""
    if (dtype := dtype_of(spec)) is not None:
        yield dtype, slots[: len(spec.leaves)]
    elif isinstance(spec, specs.Union):
        skipped = len(specs.leaves_of(spec.options[: slots[0].value]))
        yield from _records_in(spec.options[slots[0].value], slots[1 + skipped :])
    elif isinstance(spec, specs.Tuple | specs.Record):
        for part in specs.members(spec):
            yield from _records_in(part, slots)
            slots = slots[len(part.leaves) :]
    elif isinstance(spec, specs.List | specs.Cell | specs.Dict):
        for part in specs.members(spec):
            count = len(specs.columns(part))
            lists, slots = [it.value for it in slots[:count]], slots[count:]
            has_records = any(dtype_of(it) is not None for it in specs.walk(part))
            for at in range(len(lists[0] or ()) * has_records):
                yield from _records_in(part, [_Slot(it, at) for it in lists])


def _parts_of(array: Array) -> Iterator[Array]:
    """A view for each of its leaves."""
    if is_compound(array):
        for column in columns_of(array):
            yield from _parts_of(column)
    else:
        yield from (array.real, array.imag) if array.dtype.kind == "c" else (array,)


def _moved(view: Array, column: Array, field: Array) -> Array:
    if view.__array_interface__ == column.__array_interface__:
        return field
    if view.dtype == column.dtype and (found := relocated(view, column, field)) is not None:
        return found
    raise UnsupportedLimitError(
        "a part of a structured array is returned beside another view of its memory. "
        "Return the whole array, or a `.copy()` of the part."
    )
