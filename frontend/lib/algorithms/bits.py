"""A tensor's bytes as another dtype. Every target is little-endian."""

from tensorscript.frontend.lib.algorithms import building
from tensorscript.frontend.lib.algorithms.basics import at
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.assumptions import as_view_of
from tensorscript.frontend.staging.dtypes import FLOATS, real_dtype
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import ComplexTensor, Tensor, elementwise, emit
from tensorscript.ir import ops
from tensorscript.ir.dtypes import COMPLEXES, numpy_dtype


def _width(dtype: str) -> int:
    return 8 * numpy_dtype(dtype).itemsize


def _same_bits(x: Tensor, dtype: str) -> Tensor:
    if x.dtype == dtype or FLOATS.isdisjoint((x.dtype, dtype)):
        return prims.cast(x, dtype)
    return emit(ops.BitcastOp, x, dtype=dtype)


def _in_groups(x: Tensor, count: int) -> Tensor:
    *outer, size = x.shape
    check(size % count == 0, x.shape_error, "the last size must be divisible by {}", count)
    return prims.regroup(x, [*outer, size // count, count])


def _reinterpreted(x: Tensor, dtype: str) -> Tensor:
    old, new = _width(x.dtype), _width(dtype)
    if old == new:
        return _same_bits(x, dtype)
    bits, widest = _same_bits(x, f"uint{old}"), f"uint{max(old, new)}"
    count = max(old, new) // min(old, new)
    shifts = prims.cast(prims.iota(count) * min(old, new), widest)
    if old > new:
        pieces = elementwise(ops.ShiftRightOp, prims.unsqueeze(bits, -1), shifts)
        return _same_bits(prims.cast(prims.flatten(pieces, -2), f"uint{new}"), dtype)
    pieces = elementwise(ops.ShiftLeftOp, prims.cast(_in_groups(bits, count), widest), shifts)
    return _same_bits(prims.reduce(pieces, "add", [-1]), dtype)


def viewed_as(x: Tensor, dtype: str) -> Tensor:
    """`x.view(dtype)`. Another item size changes the last size."""
    if x.dtype == dtype:
        return x
    has_axis = x.ndim > 0 or _width(x.dtype) == _width(dtype)
    check(has_axis, x.shape_error, "a tensor of no dimensions cannot change its item size")
    vector = x if x.ndim else prims.unsqueeze(x, 0)
    if isinstance(vector, ComplexTensor):
        vector = prims.flatten(building.stack(vector.parts(), -1), -2)
    result = _reinterpreted(vector, real_dtype(dtype))
    if dtype in COMPLEXES:
        result = ComplexTensor(*(at(_in_groups(result, 2), -1, part) for part in (0, 1)))
    return as_view_of(x, prims.copy(result if x.ndim else at(result, 0, 0)), "view")
