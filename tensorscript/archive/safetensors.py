"""Arrays in the safetensors format.

The `safetensors` package reads what this writes. It is not used here because it can
neither map a file that lies inside another nor align what it writes.
"""

import hashlib
import itertools
import json
import math
import re
import struct
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.archive.container import ALIGNMENT, Pieces
from tensorscript.backends.runtime.memory import address_of, aligned_copy
from tensorscript.ir.dtypes import DTYPES, numpy_dtype

_HEADER_LENGTH = struct.Struct("<Q")
_LONGEST_HEADER = 100_000_000  # the format's limit


def _code_of(dtype: np.dtype[Any]) -> str:
    named = {"bool": "BOOL", "bfloat16": "BF16"}
    return named.get(dtype.name, f"{dtype.kind.upper()}{8 * dtype.itemsize}")


_DTYPE_OF = {_code_of(np.dtype(name)): name for name in DTYPES} | {"BF16": "bfloat16"}


def bytes_of(values: NDArray[Any]) -> memoryview:
    """The elements in C order, copied only if they are not in that order."""
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8).data


class TensorWriter:
    """Gathers arrays, and keeps the bytes of equal ones once."""

    def __init__(self) -> None:
        self._header: dict[str, Any] = {}
        self._pieces: list[bytes | memoryview] = []
        self._size = 0
        self._names: dict[bytes, str] = {}

    def add(self, values: NDArray[Any]) -> dict[str, Any]:
        """Add an array, and give a reference that `TensorReader.get` takes."""
        data = bytes_of(values)
        digest = hashlib.sha256(data).digest() + values.dtype.name.encode()
        if digest not in self._names:
            name = self._names[digest] = str(len(self._names))
            # The format allows no gaps, so the padding is a tensor too.
            if padding := -self._size % ALIGNMENT:
                self._append(f"padding.{name}", "U8", [padding], bytes(padding))
            self._append(name, _code_of(values.dtype), list(values.shape), data)
        return {"tensor": self._names[digest], "shape": list(values.shape)}

    def _append(self, name: str, code: str, shape: list[int], data: bytes | memoryview) -> None:
        offsets = [self._size, self._size + len(data)]
        self._header[name] = {"dtype": code, "shape": shape, "data_offsets": offsets}
        self._pieces.append(data)
        self._size += len(data)

    def pieces(self) -> Pieces:
        header = json.dumps(self._header, separators=(",", ":")).encode()
        header += b" " * (-(_HEADER_LENGTH.size + len(header)) % ALIGNMENT)
        return [_HEADER_LENGTH.pack(len(header)), header, *self._pieces]

    def distance_from_end(self, reference: dict[str, Any]) -> int:
        """How many bytes before the end of the file an array starts."""
        return self._size - int(self._header[reference["tensor"]]["data_offsets"][0])


def has_our_names(file: IO[bytes]) -> bool:
    """Whether it is a file of weights whose tensors are named as `TensorWriter` names them."""
    length = int.from_bytes(file.read(_HEADER_LENGTH.size), "little")
    try:
        header = json.loads(file.read(min(length, _LONGEST_HEADER)))
    except (ValueError, RecursionError):
        return False
    return isinstance(header, dict) and all(re.fullmatch(r"(padding\.)?\d+", it) for it in header)


class TensorReader:
    """Gives views of the file's own bytes. A malformed file raises ValueError."""

    def __init__(self, data: memoryview) -> None:
        length = int.from_bytes(data[: _HEADER_LENGTH.size], "little")
        rest = data[_HEADER_LENGTH.size :]
        if length > len(rest):
            raise ValueError("the header of the weights is longer than their file")
        self._header = json.loads(bytes(rest[:length]))
        self._data = np.frombuffer(rest[length:], np.uint8)
        if address_of(self._data) % ALIGNMENT:  # another zip tool has moved the entry
            self._data = aligned_copy(self._data)
        spans = sorted(it["data_offsets"] for it in self._header.values() if "data_offsets" in it)
        if any(first[1] > second[0] for first, second in itertools.pairwise(spans)):
            raise ValueError("two tensors overlap in the file of weights")
        self._given: set[str] = set()

    def get(self, reference: dict[str, Any]) -> NDArray[Any]:
        """The read-only array that a reference stands for."""
        values = self._view(reference)
        values.flags.writeable = False
        return values

    def take(self, reference: dict[str, Any]) -> NDArray[Any]:
        """An array to write, after the last `get`. It is a copy only if its bytes are shared."""
        is_shared = reference["tensor"] in self._given
        values = self._view(reference)
        return aligned_copy(values) if is_shared or not values.flags.writeable else values

    def _view(self, reference: dict[str, Any]) -> NDArray[Any]:
        name, shape = reference["tensor"], reference["shape"]
        dtype = numpy_dtype(_DTYPE_OF[self._header[name]["dtype"]])
        start, end = self._header[name]["data_offsets"]
        if not 0 <= start <= end <= len(self._data) or start % ALIGNMENT:
            raise ValueError(f"tensor {name} lies outside the file of weights, or is not aligned")
        if math.prod(map(int, shape)) * dtype.itemsize != end - start:
            raise ValueError(f"tensor {name} has {end - start} bytes, but the shape {shape}")
        self._given.add(name)
        return self._data[start:end].view(dtype).reshape(shape)
