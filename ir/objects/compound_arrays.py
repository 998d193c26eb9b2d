"""Structured arrays, dates and durations, which cross as their dtype and a tuple of columns.

A structured array has a column for each field. An array of times has one, of int64 counts.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.ir.dtypes import CROSSING
from tensorscript.ir.objects.relocation import owner_of
from tensorscript.ir.signature.class_refs import ClassRef

CLASSES = (np.ndarray, np.void, np.datetime64, np.timedelta64)
REFS = tuple(map(ClassRef.of, CLASSES))


def is_compound_dtype(dtype: np.dtype[Any]) -> bool:
    if dtype.names is None:
        return dtype.kind in "Mm" and dtype.isnative
    fields = (dtype[name].base for name in dtype.names)
    return bool(dtype.names) and all(
        (it.name in CROSSING and it.isnative) or is_compound_dtype(it) for it in fields
    )


def is_compound(value: Any) -> bool:
    return type(value) in CLASSES and is_compound_dtype(value.dtype)


def columns_of(value: Any) -> tuple[Any, ...]:
    """Views of its memory."""
    if value.dtype.names is None:
        return (value.view(np.int64),)
    whole = np.asarray(value)
    return tuple(whole[name] for name in whole.dtype.names or ())


def make_compound(ref: ClassRef, dtype: np.dtype[Any], columns: Sequence[Any]) -> Any:
    if not is_compound_dtype(dtype):
        raise ValueError(f"an array of {dtype} has no columns")
    if dtype.names is None:
        return np.asanyarray(columns[0], np.int64).view(dtype)[... if ref == REFS[0] else ()]
    shape = columns[0].shape[: columns[0].ndim - dtype[0].ndim]
    whole = _viewed(dtype, shape, columns)
    if whole is None:
        whole = np.zeros(shape, dtype)
        for name, column in zip(dtype.names, columns, strict=True):
            whole[name] = column
    return whole if ref == REFS[0] else whole[()]


def _place(array: NDArray[Any]) -> object:
    steps = [step for step, size in zip(array.strides, array.shape, strict=True) if size > 1]
    return array.ctypes.data, array.shape, steps


def _viewed(dtype: np.dtype[Any], shape: Sequence[int], columns: Sequence[Any]) -> Any:
    """The structured array that these are the fields of, if the caller has one."""
    owner = owner_of(columns[0])
    if not owner.flags.forc or (owner.dtype.names is None and len(columns) == 1):
        return None
    assert dtype.names and dtype.fields
    start = columns[0].ctypes.data - dtype.fields[dtype.names[0]][1] - owner.ctypes.data
    try:
        whole: NDArray[Any] = np.ndarray(
            shape, dtype, owner, start, columns[0].strides[: len(shape)]
        )
    except (TypeError, ValueError):
        return None
    pairs = zip(columns_of(whole), columns, strict=True)
    if any(_place(a) != _place(b) for a, b in pairs):
        return None
    return owner if whole.__array_interface__ == owner.__array_interface__ else whole
