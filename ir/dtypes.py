"""Element types and tensor kinds. A dtype is its NumPy name."""

import importlib
from typing import Any, Literal

import numpy as np

# A PyTorch tensor, a NumPy array, or a NumPy scalar (rank 0, and never written).
Kind = Literal["torch", "array", "scalar"]
KINDS: tuple[Kind, ...] = ("torch", "array", "scalar")

SIGNED = frozenset({"int8", "int16", "int32", "int64"})
UNSIGNED = frozenset({"uint8", "uint16", "uint32", "uint64"})
INTEGERS = SIGNED | UNSIGNED
FLOATS = frozenset({"float16", "float32", "float64"})
NUMERIC = INTEGERS | FLOATS
BITS = INTEGERS | {"bool"}
DTYPES = NUMERIC | {"bool"}
# A tensor may also hold bfloat16, which is only moved and cast: sums are done in float32.
STORED = DTYPES | {"bfloat16"}
# A graph has no complex tensors, but the two parts of each. This gives the dtype of a part.
COMPLEXES = {"complex64": "float32", "complex128": "float64"}
# What arguments, results and weights may hold.
CROSSING = STORED | frozenset(COMPLEXES)

INT_MIN = -(2**63)
INT_MAX = 2**63 - 1
# No tensor has more elements, and no list more items. Allocation fails first.
SIZE_MAX = 2**47


def wrapped(number: int) -> int:
    """The int64 that has the same low 64 bits."""
    return (number - INT_MIN) % 2**64 + INT_MIN


def numpy_dtype(name: str) -> np.dtype[Any]:
    """The NumPy dtype of this name. For those that NumPy lacks, it imports a slow package."""
    if name in ("bfloat16", "int4"):
        importlib.import_module("ml_dtypes")
    return np.dtype(name)


def complex_dtype(part: str) -> str:
    return "complex128" if part == "float64" else "complex64"
