"""Moves Python values across a graph's boundary, as the flat values that back ends take.

A flat value is a bool, int or float, a NumPy array (of rank 0 for a NumPy scalar), a
Python list of flat values, an opaque object, or None where a union's option is absent.
"""

from tensorscript.ir.signature.marshal.flattening import Flattener, Mismatch
from tensorscript.ir.signature.marshal.rebuilding import Rebuilder
from tensorscript.ir.signature.marshal.values import (
    arrays_in,
    decode_text,
    encode_text,
    is_torch_tensor,
    object_fields,
    tuple_items,
)

__all__ = [
    "Marshal",
    "Mismatch",
    "arrays_in",
    "decode_text",
    "encode_text",
    "is_torch_tensor",
    "object_fields",
    "tuple_items",
]


class Marshal(Flattener, Rebuilder):
    """Converts one call's arguments to leaves, and its results back.

    It remembers identities, so what is shared stays shared.
    """
