"""Small steps that most algorithms need."""

from collections.abc import Sequence
from typing import Any

from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.dtypes import INEXACT
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.numbers import is_bool, is_int, same_int, to_int
from tensorscript.frontend.staging.tensors import ComplexTensor, Tensor, elementwise, emit
from tensorscript.ir import ops
from tensorscript.ir.dtypes import INTEGERS, Kind


def library_of(x: Tensor) -> Kind:
    """The tensor kind, and so the library, of a new tensor that is made for `x`."""
    return "torch" if x.kind == "torch" else "array"


def full_like(x: Tensor, number: Any, shape: Sequence[Any] | None = None) -> Tensor:
    return prims.full(x.shape if shape is None else shape, number, x.dtype, library_of(x))


def with_size(shape: Sequence[Any], axis: int, size: Any) -> list[Any]:
    changed = list(shape)
    changed[axis] = size
    return changed


def same_shape(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether two shapes are certainly equal."""
    return len(first) == len(second) and all(map(same_int, first, second))


def known_as(x: Tensor, shape: Sequence[Any]) -> Tensor:
    """`x` with sizes that the caller knows it to have, so that they are not checked again."""
    if isinstance(x, ComplexTensor):
        return x.each(lambda part: known_as(part, shape))
    for axis, size in enumerate(shape):
        # A constant size must be in the type too, since a 1 broadcasts only from there.
        if isinstance(size, int) and not isinstance(x.shape[axis], int):
            x = emit(ops.SliceOp, x, 0, size, 1, axis=axis)
    return Tensor(x.value, shape, x.kind)


def as_index(value: Any) -> Any:
    """`operator.index`: a static or staged int."""
    if isinstance(value, Tensor) and value.dtype in INTEGERS:
        if not value.ndim or value.kind == "torch":
            return prims.item(value)
    elif is_int(value) or is_bool(value):
        return to_int(value)
    raise Raises(TypeError, "the value cannot be interpreted as an integer")


def maximum(a: Any, b: Any) -> Tensor:
    return elementwise(ops.MaxOp, a, b)


def minimum(a: Any, b: Any) -> Tensor:
    return elementwise(ops.MinOp, a, b)


def sqrt(x: Tensor) -> Tensor:
    return elementwise(ops.SqrtOp, x)


def real_part(x: Tensor) -> Tensor:
    return x.parts()[0]


def imaginary_part(x: Tensor) -> Tensor:
    return x.imag if isinstance(x, ComplexTensor) else full_like(x, 0)


def conjugate(x: Tensor) -> Tensor:
    """The complex conjugate. It shares memory with `x`, so it is for reading only."""
    return ComplexTensor(x.real, -x.imag) if isinstance(x, ComplexTensor) else x


def adjoint(x: Tensor) -> Tensor:
    """The `conjugate` of each matrix's transpose."""
    return conjugate(swap_axes(x))


def squared_size(x: Tensor) -> Tensor:
    return x.real * x.real + x.imag * x.imag if isinstance(x, ComplexTensor) else x * x


def divided(x: Tensor, real: Any) -> Tensor:
    """`x` over a divisor that is real even if `x` is complex."""
    return x.each(lambda part: part / real)


def direction(x: Tensor) -> Tensor:
    """`x / abs(x)`, or 0."""
    size = abs(x)
    return divided(x, prims.where(size == 0, 1, size))


def pivot_size(x: Tensor) -> Tensor:
    """The magnitude by which LAPACK picks a pivot."""
    return abs(x.real) + abs(x.imag) if isinstance(x, ComplexTensor) else abs(x)


def is_nan(x: Tensor) -> Tensor:
    if x.dtype not in INEXACT:
        return prims.full(x.shape, False, "bool", library_of(x))
    unordered: Tensor = x != x
    return unordered


def over_all(x: Tensor, combine: str) -> Tensor:
    """`prims.reduce` over every axis."""
    return prims.reduce(x, combine, range(x.ndim)) if x.ndim else x


def all_true(mask: Tensor) -> Any:
    return prims.item(over_all(mask, "min"))


def any_true(mask: Tensor) -> Any:
    return prims.item(over_all(mask, "max"))


def spread(x: Tensor, before: int = 0, after: int = 0) -> Tensor:
    """The view with axes of size 1 in front and behind."""
    for axis in [0] * before + [-1] * after:
        x = prims.unsqueeze(x, axis)
    return x


def positions(shape: Sequence[Any], axis: int, kind: Kind = "array") -> Tensor:
    """The positions along one axis of a shape, laid out to broadcast against it."""
    axis = prims.axis_in(axis, len(shape))
    return spread(prims.iota(shape[axis], kind), after=len(shape) - axis - 1)


def swap_axes(x: Tensor, first: int = -2, second: int = -1) -> Tensor:
    order = list(range(x.ndim))
    first, second = prims.axis_in(first, x.ndim), prims.axis_in(second, x.ndim)
    order[first], order[second] = second, first
    return prims.permute(x, order)


def at(x: Tensor, axis: int, position: Any) -> Tensor:
    """`prims.select` at a position that the caller knows to be from 0 to the size minus 1."""
    return emit(ops.SelectOp, x, position, axis=prims.axis_in(axis, x.ndim))


def tail(x: Tensor, axis: int, start: Any) -> Tensor:
    """The view from a position on, which the caller knows to be from 0 to the size."""
    return prims.narrow(x, axis, start, x.shape[axis] - start)
