"""Functions that make complex tensors or take them apart. All others take them as they stand."""

from typing import Any

import torch

from tensorscript.frontend.lib.algorithms.basics import at, conjugate, real_part
from tensorscript.frontend.lib.algorithms.complexes import paired
from tensorscript.frontend.lib.torch.binding.axes import require, with_sizes
from tensorscript.frontend.lib.torch.binding.definitions import define, define_only
from tensorscript.frontend.lib.torch.binding.dtypes import (
    complex_of,
    require_dtype,
    require_same_dtype,
)
from tensorscript.frontend.lib.torch.math import unary
from tensorscript.frontend.lib.torch.tensor import joining, views
from tensorscript.frontend.staging import kinks, prims
from tensorscript.frontend.staging.assumptions import as_view_of
from tensorscript.frontend.staging.registry import attribute
from tensorscript.frontend.staging.tensors import ComplexTensor, Tensor, is_complex
from tensorscript.ir.dtypes import FLOATS


def _part(x: Tensor) -> Tensor:
    complex_of(require_dtype(x, FLOATS).dtype)
    return x


@define("complex")
def from_parts(real: Tensor, imag: Tensor) -> Tensor:
    require_same_dtype(_part(real), imag)
    return paired(real, imag)


@define("polar")
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    require_same_dtype(_part(abs), angle)
    # PyTorch's gradient by the magnitude is along the result, whatever its sign.
    abs = kinks.with_slope(
        abs, abs, prims.cast(abs > 0, abs.dtype) - prims.cast(abs < 0, abs.dtype)
    )
    return ComplexTensor(abs * unary.cos(angle), abs * unary.sin(angle))


@define_only("view_as_complex")
def view_as_complex(input: Tensor) -> Tensor:
    pairs = with_sizes(_part(input), [*input.shape[:-1], 2])
    return ComplexTensor(at(pairs, -1, 0), at(pairs, -1, 1))


@define_only("view_as_real")
def view_as_real(input: Tensor) -> Tensor:
    require(is_complex(input), "view_as_real is only supported for complex tensors")
    return as_view_of(input, joining.stack(input.parts(), -1), "view_as_real")


@define_only("is_complex")
def _is_complex(input: Tensor) -> bool:
    return is_complex(input)


@define_only("real")
@attribute(torch.Tensor, "real")
def real(input: Tensor) -> Tensor:
    return real_part(input)


@define_only("imag")
@attribute(torch.Tensor, "imag")
def imag(input: Tensor) -> Tensor:
    require(is_complex(input), "imag is not implemented for tensors with non-complex dtypes")
    return input.parts()[1]


@define_only("conj", "_conj")
def conj(input: Tensor) -> Tensor:
    if not isinstance(input, ComplexTensor):
        return input
    return ComplexTensor(input.real, as_view_of(input.imag, -input.imag, "conj"))


@define("conj_physical", "_conj_physical")
def conj_physical(input: Tensor) -> Tensor:
    return prims.clone(conjugate(input)) if is_complex(input) else input


@define_only("resolve_conj")
def resolve_conj(input: Tensor) -> Tensor:
    """A copy of a complex tensor, noted as a possible view.

    PyTorch copies only a lazy conjugate, and a graph does not know which tensors are such.
    """
    return as_view_of(input, prims.clone(input), "resolve_conj") if is_complex(input) else input


@attribute(torch.Tensor, "H")
def _conjugate_transpose(input: Tensor) -> Any:
    return conj(views.t(input))


@define_only("adjoint")
@attribute(torch.Tensor, "mH")
def adjoint(input: Tensor) -> Tensor:
    return conj(views.matrix_transpose(input))
