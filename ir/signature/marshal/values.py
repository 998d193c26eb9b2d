"""Small tests and conversions of the values on either side of a boundary."""

import codecs
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from tensorscript.ir.objects import owner_links
from tensorscript.ir.objects.compound_arrays import columns_of, is_compound
from tensorscript.ir.objects.quantized import is_quantized, quantized_parts
from tensorscript.ir.objects.sparse import is_sparse, sparse_parts

if TYPE_CHECKING:
    import torch


def is_torch_tensor(value: object) -> TypeGuard["torch.Tensor"]:
    module = sys.modules.get("torch")
    return module is not None and isinstance(value, module.Tensor)


def encode_text(text: str) -> NDArray[np.int32]:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.int32)


def decode_text(codes: NDArray[Any]) -> str:
    # A codec cannot be found by name while Python exits, when a stream may still be closed.
    return codecs.utf_32_le_decode(codes.tobytes(), "surrogatepass", True)[0]


def arrays_in(leaves: Sequence[Any]) -> Iterator[NDArray[Any]]:
    for leaf in leaves:
        if isinstance(leaf, list):
            yield from arrays_in(leaf)
        elif isinstance(leaf, np.ndarray):
            yield leaf


def tuple_items(value: Any) -> tuple[Any, ...]:
    if is_sparse(value):
        return sparse_parts(value)
    if isinstance(value, np.ndarray | np.generic):
        return (value.dtype, columns_of(value)) if is_compound(value) else ()
    if is_quantized(value):
        return quantized_parts(value)
    is_span = isinstance(value, slice | range)
    return (value.start, value.stop, value.step) if is_span else tuple(value)


def object_fields(value: Any) -> dict[str, Any]:
    """An object's own attributes, from its `__dict__` and its slots."""
    fields = dict(getattr(value, "__dict__", ()))
    if isinstance(value, BaseException):
        fields = {"args": value.args, **{k: v for k, v in fields.items() if k != "__notes__"}}
    for cls in type(value).__mro__:
        slots = vars(cls).get("__slots__", ())
        for name in [slots] if isinstance(slots, str) else slots:
            if not name.startswith("__") and hasattr(value, name):
                fields[name] = getattr(value, name)
    return owner_links.with_links(value, fields)
