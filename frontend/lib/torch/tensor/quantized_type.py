"""The type of a quantized tensor, which a program holds as its integers and their parameters.

It takes part in an operator through `define_quantized`.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from tensorscript.frontend.core.state.values import Bundle
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.objects.quantized import QUANTIZED
from tensorscript.ir.signature.class_refs import ClassRef


class QuantizedTensor(torch.Tensor):
    """The class that a program sees for a quantized tensor. It owns the attributes that differ."""


@dataclass(frozen=True, eq=False)
class Quantized(Bundle):
    """The tensor `(integers - zero_point) * scale`, in the parts of `ir/objects/quantized.py`."""

    STANDS_FOR: ClassVar[type] = QuantizedTensor
    CROSSES_AS: ClassVar[ClassRef] = QUANTIZED
    IS_TENSOR: ClassVar[bool] = True
    integers: Tensor
    scale: Any
    zero_point: Any

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.integers.shape

    @property
    def ndim(self) -> int:
        return self.integers.ndim

    @property
    def is_per_channel(self) -> bool:
        return isinstance(self.scale, Tensor)


def integers_in(value: Any) -> Any:
    """The value, with its integers in the place of each quantized tensor."""
    if isinstance(value, list | tuple):
        return [integers_in(item) for item in value]
    return value.integers if isinstance(value, Quantized) else value
