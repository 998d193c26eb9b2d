"""Quantized tensors as arguments and results, which cross as a tuple of their parts.

The parts are the integers, the scale and the zero point. The last two are numbers or, with one for
each channel, tensors that broadcast from the channels' axis on.
"""

import importlib
import sys
from typing import Any

from tensorscript.ir.signature.class_refs import ClassRef

QUANTIZED = ClassRef("torch:quantize_per_tensor")
# By PyTorch's quantized dtype, that of its integers.
INTEGER_DTYPES = {"quint8": "uint8", "qint8": "int8", "qint32": "int32"}


def is_quantized(value: object) -> bool:
    """Whether it is a quantized tensor whose integers fill whole bytes."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor) or not value.is_quantized:
        return False
    return str(value.dtype).removeprefix("torch.") in INTEGER_DTYPES


def quantized_parts(tensor: Any) -> tuple[Any, Any, Any]:
    """Its parts. The integers are a view of its memory."""
    torch = sys.modules["torch"]
    dtype = getattr(torch, INTEGER_DTYPES[str(tensor.dtype).removeprefix("torch.")])
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    empty = torch.empty(0, dtype=dtype, device=tensor.device)
    integers = empty.set_(tensor.untyped_storage(), *layout)
    if tensor.qscheme() == torch.per_tensor_affine:
        return integers, tensor.q_scale(), tensor.q_zero_point()
    ones = [1] * (tensor.ndim - tensor.q_per_channel_axis() - 1)
    vectors = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
    scales, zero_points = (vector.reshape(len(vector), *ones) for vector in vectors)
    return integers, scales, zero_points


def make_quantized(integers: Any, scale: Any, zero_point: Any) -> Any:
    torch = importlib.import_module("torch")
    integers = torch.as_tensor(integers)
    if isinstance(scale, int | float):
        return torch._make_per_tensor_quantized_tensor(integers, scale, zero_point)
    vectors = (torch.as_tensor(it).flatten() for it in (scale, zero_point))
    return torch._make_per_channel_quantized_tensor(integers, *vectors, integers.ndim - scale.ndim)
