"""Quantized tensors, which a graph holds as opaque values."""

from dataclasses import dataclass
from typing import Any

from tensorscript.ir.signature import specs
from tensorscript.ir.signature.class_refs import ClassRef
from tensorscript.ir.signature.marshal import is_torch_tensor


@dataclass(frozen=True)
class Quantized(ClassRef):
    """The class of a quantized tensor, with enough of its type to make one like it."""

    dtype: Any = None
    dims: tuple[int | None, ...] = ()
    is_per_channel: bool = False

    @property
    def name(self) -> str:
        return "quantized tensor"

    def matches(self, value: Any) -> bool:
        return is_quantized(value) and (value.dtype, value.ndim) == (self.dtype, len(self.dims))


def is_quantized(value: Any) -> bool:
    return is_torch_tensor(value) and bool(value.is_quantized)


def quantized_spec(tensor: Any) -> specs.Opaque:
    settings = tensor.dtype, tuple(tensor.shape), "channel" in str(tensor.qscheme())
    return specs.Opaque(Quantized("torch:Tensor", None, *settings))
