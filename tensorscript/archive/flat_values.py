"""Flat values as JSON data and blocks of bytes. What was shared is shared again."""

import bisect
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from tensorscript.backends.runtime import memory
from tensorscript.ir.dtypes import STORED
from tensorscript.ir.signature.marshal import arrays_in
from tensorscript.ir.signature.spec_json import from_json, to_json


def encode(leaves: Sequence[Any]) -> tuple[dict[str, Any], list[NDArray[np.uint8]]]:
    """A description of the values, and a copy of each stretch of memory that they view."""
    encoder = _Encoder(list(arrays_in(leaves)))
    described = [encoder.describe(leaf) for leaf in leaves]
    return {"leaves": described, "arrays": encoder.arrays, "lists": encoder.lists}, encoder.storages


def decode(data: dict[str, Any], storages: Sequence[NDArray[np.uint8]]) -> list[Any]:
    """Values that view `storages`. NumPy refuses a view that reaches outside its storage."""
    arrays = [_view(storages[entry["storage"]], entry) for entry in data["arrays"]]
    lists: list[list[Any]] = [[] for _ in data["lists"]]

    def value_of(item: Any) -> Any:
        if isinstance(item, dict) and "array" in item:
            return arrays[item["array"]]
        if isinstance(item, dict) and "list" in item:
            return lists[item["list"]]
        return from_json(item)

    for made, items in zip(lists, data["lists"], strict=True):
        made.extend(map(value_of, items))
    return [value_of(item) for item in data["leaves"]]


def copied(leaves: Sequence[Any]) -> list[Any]:
    return decode(*encode(leaves))


def _view(storage: NDArray[np.uint8], entry: dict[str, Any]) -> NDArray[Any]:
    if entry["dtype"] not in STORED:
        raise ValueError(f"unknown dtype {entry['dtype']!r}")
    if 0 in entry["shape"]:
        return np.empty(entry["shape"], entry["dtype"])
    if not storage.size:
        raise ValueError("an array of the state has no bytes")
    return np.ndarray(entry["shape"], entry["dtype"], storage, entry["offset"], entry["strides"])


def _bounds(values: NDArray[Any]) -> tuple[int, int]:
    low, high = byte_bounds(values) if values.size else (0, 0)
    return low, high


def _merged(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for low, high in sorted(set(spans)):
        if merged and low < merged[-1][1]:
            merged[-1] = merged[-1][0], max(high, merged[-1][1])
        else:
            merged.append((low, high))
    return merged


class _Encoder:
    """Numbers everything in the order it is met, so that addresses leave no trace."""

    def __init__(self, arrays: list[NDArray[Any]]) -> None:
        self.arrays: list[dict[str, Any]] = []
        self.lists: list[list[Any]] = []
        self.storages: list[NDArray[np.uint8]] = []
        self._spans = _merged([_bounds(values) for values in arrays])
        self._storage_numbers: dict[int, int] = {}
        self._array_numbers: dict[tuple[Any, ...], int] = {}
        self._list_numbers: dict[int, int] = {}

    def describe(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return {"array": self._array_number(value)}
        if not isinstance(value, list):
            return to_json(value)
        if id(value) not in self._list_numbers:
            items = [self.describe(item) for item in value]
            self._list_numbers[id(value)] = len(self.lists)
            self.lists.append(items)
        return {"list": self._list_numbers[id(value)]}

    def _array_number(self, values: NDArray[Any]) -> int:
        address = memory.address_of(values) if values.size else 0
        key = address, values.dtype.name, values.shape, values.strides
        if key not in self._array_numbers:
            low, high = self._spans[bisect.bisect(self._spans, address, key=min) - 1]
            if low not in self._storage_numbers:
                self._storage_numbers[low] = len(self.storages)
                self.storages.append(memory.aligned_copy(np.zeros(high - low, np.uint8)))
            storage = self._storage_numbers[low]
            entry = {
                "storage": storage,
                "dtype": values.dtype.name,
                "offset": address - low,
                "shape": list(values.shape),
                "strides": list(values.strides),
            }
            # Only the elements are copied: what lies between them is not the program's.
            _view(self.storages[storage], entry)[...] = values
            self._array_numbers[key] = len(self.arrays)
            self.arrays.append(entry)
        return self._array_numbers[key]
