"""The type of a sparse tensor, which a program holds as dense ones, since a graph has none.

It takes part in an operator through an overload whose parameter names its class.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from tensorscript.frontend.core.state.values import Bundle
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.objects.sparse import SPARSE
from tensorscript.ir.signature.class_refs import ClassRef


class SparseTensor(torch.Tensor):
    """The class that a program sees for a sparse tensor. It owns the attributes that differ."""


@dataclass(frozen=True, eq=False)
class Sparse(Bundle):
    """A COO tensor. An index may come twice, and its values then add up."""

    STANDS_FOR: ClassVar[type] = SparseTensor
    CROSSES_AS: ClassVar[ClassRef] = SPARSE
    indices: Tensor
    values: Tensor
    shape: tuple[Any, ...]
    is_coalesced: Any

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> str:
        return self.values.dtype
