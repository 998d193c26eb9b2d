"""What `emit` does for complex tensors: each operation, as operations on their two parts.

So an algorithm that is written with `prims` takes complex tensors as it stands, once it
conjugates where it should. A cast that would drop the imaginary part is refused, so one that
was written for reals alone cannot give a wrong result that way.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tensorscript.frontend.lib.algorithms.arranging import take_along_axis
from tensorscript.frontend.lib.algorithms.basics import at, full_like, is_nan, known_as
from tensorscript.frontend.lib.algorithms.complex_functions import FORMULAS, ORDERED, product
from tensorscript.frontend.lib.algorithms.control import for_range
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.numbers import max_int, size_product
from tensorscript.frontend.staging.tensors import (
    EMULATIONS,
    ComplexTensor,
    Tensor,
    broadcast_shapes,
    complex_refusal,
    emit,
    is_complex,
)
from tensorscript.ir import ops
from tensorscript.ir.dtypes import COMPLEXES, Kind

_MOVING = (ops.ViewOp, ops.ViewOrCopyOp, ops.CopyOp, ops.ConcatOp, ops.GatherOp, ops.WhereOp)
_BY_PARTS = (*_MOVING, ops.AddOp, ops.SubOp, ops.NegOp, ops.RoundOp)


def paired(real: Tensor, imag: Tensor) -> ComplexTensor:
    """A new tensor, from parts of one dtype that broadcast."""
    shape = broadcast_shapes([real.shape, imag.shape], real.shape_error)
    return ComplexTensor(*(prims.copy(prims.expand(part, shape)) for part in (real, imag)))


def _on_part(operands: Sequence[Any], part: str) -> list[Any]:
    return [getattr(found, part) if is_complex(found) else found for found in operands]


def _made(cls: type[ops.ValueOp], operands: Sequence[Any], dtype: str, **settings: Any) -> Tensor:
    """The result of an operation that is told its dtype."""
    if dtype == "bool":
        nonzero: Tensor = operands[0] != 0
        return nonzero
    if dtype not in COMPLEXES:
        raise complex_refusal()

    def part(name: str) -> Tensor:
        return emit(cls, *_on_part(operands, name), dtype=COMPLEXES[dtype], **settings)

    real = part("real")
    return ComplexTensor(real, part("imag") if is_complex(operands[0]) else full_like(real, 0))


def _running_product(z: Tensor, axis: int) -> Tensor:
    result = prims.copy(z)

    def multiply(k: Any) -> None:
        row = at(result, axis, k + 1)
        prims.write(row, at(result, axis, k) * row)

    for_range(max_int(z.shape[axis] - 1, 0), multiply)
    return result


def _as_rows(z: Tensor, axes: Sequence[int]) -> Tensor:
    """With these axes merged into a last one."""
    kept = [axis for axis in range(z.ndim) if axis not in axes]
    shape = [*(z.shape[axis] for axis in kept), size_product(z.shape[axis] for axis in axes)]
    return prims.regroup(prims.permute(z, [*kept, *axes]), shape)


def _total_product(z: Tensor, axes: Sequence[int]) -> Tensor:
    rows = _as_rows(z, axes)
    result = full_like(z, 1, rows.shape[:-1])
    for_range(rows.shape[-1], lambda k: prims.write(result, result * at(rows, -1, k)))
    return result


def _best_position(z: Tensor, axis: int, combine: str) -> Tensor:
    real, imag = (prims.where(is_nan(z), math.nan, part) for part in z.parts())
    is_out = (real != prims.reduce(real, combine, [axis], keep=True)) & ~is_nan(z)
    worst = -math.inf if combine == "max" else math.inf
    return prims.arg_reduce(prims.where(is_out, worst, imag), combine, axis)


def _extreme(z: Tensor, axes: Sequence[int], combine: str) -> Tensor:
    rows = _as_rows(z, axes)
    best = prims.unsqueeze(_best_position(rows, -1, combine), -1)
    return prims.copy(known_as(at(take_along_axis(rows, best, -1), -1, 0), rows.shape[:-1]))


def _sorting_order(z: ComplexTensor, count: Any, descending: bool) -> Tensor:
    first = prims.arg_sort(z.imag, -1, descending=descending)
    reals = take_along_axis(prims.where(is_nan(z), math.nan, z.real), first, -1, checked=False)
    second = prims.arg_sort(reals, -1, descending=descending, count=count)
    return take_along_axis(first, second, -1, checked=False)


_WITH_ORDER: dict[type[ops.Op], Callable[..., Tensor]] = {
    **ORDERED,
    ops.ReduceOp: _extreme,
    ops.ArgReduceOp: _best_position,
    ops.ArgSortOp: _sorting_order,
}


def _emit(
    cls: type[ops.ValueOp], *operands: Any, dtype: str | None, kind: Kind | None, **settings: Any
) -> Tensor:
    def on_reals(*parts: Any) -> Tensor:
        return emit(cls, *parts, kind=kind, **settings)

    combine = settings.get("combine")
    if dtype is not None:
        return _made(cls, operands, dtype, kind=kind, **settings)
    if issubclass(cls, _BY_PARTS) or combine == "add":
        return ComplexTensor(*(on_reals(*_on_part(operands, part)) for part in ("real", "imag")))
    if cls in FORMULAS:
        return FORMULAS[cls](*operands)
    if cls in (ops.MatmulOp, ops.ConvOp):
        return product(operands[0], operands[1], on_reals)
    if combine == "mul" and cls is ops.ScanOp:
        return _running_product(operands[0], settings["axis"])
    if combine == "mul":
        return _total_product(operands[0], settings["axes"])
    if any(isinstance(x, Tensor) and x.kind == "torch" for x in operands):
        raise Raises(NotImplementedError, "this function is not implemented for complex tensors")
    if cls not in _WITH_ORDER:
        raise complex_refusal()
    return _WITH_ORDER[cls](*operands, **settings)


EMULATIONS.update(dict.fromkeys(COMPLEXES, _emit))
