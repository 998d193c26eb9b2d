"""Tensors that a graph does not have, and that a program holds as a group of plain ones.

Such a tensor takes part in an operator through an overload whose parameter names its class.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from tensorscript.frontend.core.values import Bundle
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.names import ClassRef
from tensorscript.ir.sparse import SPARSE


class SparseTensor(torch.Tensor):
    """The class that a program sees, and the owner of the attributes that differ."""


class ComplexTensor(torch.Tensor):
    """The class that a program sees, and the owner of the attributes that differ."""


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


@dataclass(frozen=True, eq=False)
class Parts(Bundle):
    """A complex tensor, as two float tensors of one shape."""

    STANDS_FOR: ClassVar[type] = ComplexTensor
    real: Tensor
    imag: Tensor

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.real.shape

    @property
    def ndim(self) -> int:
        return self.real.ndim

    @property
    def dtype(self) -> str:
        return "complex128" if self.real.dtype == "float64" else "complex64"

    def each(self, function: Callable[[Tensor], Tensor]) -> "Parts":
        return Parts(function(self.real), function(self.imag))

    def conjugate(self) -> "Parts":
        return Parts(self.real, -self.imag)

    def times(self, other: "Parts", multiply: Callable[..., Tensor] = operator.mul) -> "Parts":
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return Parts(multiply(a, c) - multiply(b, d), multiply(a, d) + multiply(b, c))


Variant = Sparse | Parts
