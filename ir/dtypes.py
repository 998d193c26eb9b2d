"""Element types and tensor kinds. A dtype is its NumPy name."""

from typing import Literal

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

INT_MIN = -(2**63)
INT_MAX = 2**63 - 1
# No tensor has more elements, and no list more items. Allocation fails first.
SIZE_MAX = 2**47
