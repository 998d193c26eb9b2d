"""Reading and writing at positions that tensors give."""

import math
from collections.abc import Sequence
from functools import reduce

from xdsl.ir import SSAValue

from tensorscript.export.onnx.lowering import Lowering, Rules
from tensorscript.export.onnx.nodes import Value
from tensorscript.export.onnx.rules.arithmetic import is_nan
from tensorscript.export.onnx.rules.quantized import rounded_rows
from tensorscript.ir import ops
from tensorscript.ir.types import dims_of

RULES = Rules()


def _rank(value: SSAValue) -> int:
    return len(dims_of(value))


def _stacked(indices: Sequence[Value], rank: int) -> Value:
    """The indices, broadcast together, along a new last axis."""
    if not rank:
        return indices[0].build.vector(*indices)
    if len(indices) > 1:
        shape = reduce(Value.__add__, indices).shape()
        indices = [index.apply("Expand", shape) for index in indices]
    return indices[0].build.concat([index.unsqueeze(rank) for index in indices], rank)


def _gathered(x: Value, op: ops.GatherOp | ops.ScatteredOp, indices: Sequence[Value]) -> Value:
    axis, count = op.axis.data, len(indices)
    if count == 1:
        return x.apply("Gather", indices[0], axis=axis)
    rank, middle = _rank(op.source), max(map(_rank, op.indices))
    front = x.transpose([*range(axis, axis + count), *range(axis), *range(axis + count, rank)])
    found = front.apply("GatherND", _stacked(indices, middle))
    rest = range(middle + axis, middle + rank - count)
    return found.transpose([*range(middle, middle + axis), *range(middle), *rest])


def _counts_along(index: SSAValue, axis: int, rank: int) -> bool:
    """Whether it is 0, 1, 2, ... along that axis of a result of this rank."""
    position = axis - (rank - _rank(index))
    if position < 0 or any(dim != 1 for at, dim in enumerate(dims_of(index)) if at != position):
        return False
    while isinstance(index.owner, ops.UnsqueezeOp | ops.ReshapeOp):
        index = index.owner.source
    if isinstance(index.owner, ops.ConstantOp):
        table = index.owner.array()
        return bool(table.ravel().tolist() == list(range(table.size)))
    return isinstance(index.owner, ops.IotaOp)


def _is_within(size: object, limit: object) -> bool:
    return size <= limit if isinstance(size, int) and isinstance(limit, int) else size == limit


def _along_one_axis(low: Lowering, op: ops.GatherOp) -> int | None:
    """The axis of a `take_along_axis`, whose other indices only count."""
    rank = _rank(op.source)
    if not len(op.indices) == rank == _rank(op.result) > 1:
        return None
    free = [axis for axis, index in enumerate(op.indices) if not _counts_along(index, axis, rank)]
    shape = low.sizes.dims(op.result)
    if len(free) != 1 or low.sizes.dims(op.indices[free[0]]) != shape:
        return None
    counted, source = [at for at in range(rank) if at != free[0]], low.sizes.dims(op.source)
    whole = all(low.sizes.dims(op.indices[at])[at - rank] == shape[at] for at in counted)
    # An empty result may be wider than its source, which `GatherElements` rejects.
    fits = all(_is_within(shape[at], source[at]) for at in counted)
    return free[0] if whole and fits else None


@RULES.of(ops.GatherOp)
def _gather(low: Lowering, op: ops.GatherOp, x: Value, *indices: Value) -> Value:
    if (axis := _along_one_axis(low, op)) is not None:
        return x.apply("GatherElements", indices[axis], axis=axis)
    return rounded_rows(low, op) or _gathered(x, op, indices)


def _scatter_elements(x: Value, positions: Value, values: Value, axis: int, combine: str) -> Value:
    """Unlike `ScatterND`, this takes repeated positions in order."""
    if combine == "set":
        return x.apply("ScatterElements", positions, values, axis=axis)
    if x.dtype in ("bool", "float16"):
        wide = x.cast("float32"), positions, values.cast("float32")
        return _scatter_elements(*wide, axis, combine).cast(x.dtype)
    result = x.apply("ScatterElements", positions, values, axis=axis, reduction=combine)
    if x.is_float and combine in ("max", "min"):
        marks = is_nan(x).cast("int32"), positions, is_nan(values).cast("int32")
        return (_scatter_elements(*marks, axis, "add") > 0).where(math.nan, result)
    return result


def _is_distinct(index: SSAValue) -> bool:
    """Whether it is one position, or those of a slice."""
    op = index.owner
    if isinstance(op, ops.AddOp) and not _rank(op.rhs):
        return _is_distinct(op.lhs)
    return not _rank(index) or isinstance(op, ops.IotaOp)


@RULES.of(ops.ScatteredOp)
def _scattered(
    low: Lowering, op: ops.ScatteredOp, x: Value, values: Value, *indices: Value
) -> Value:
    build, axis, combine = low.build, op.axis.data, op.combine.data
    if any(0 in low.sizes.dims(value) for value in (op.source, *op.indices)):
        return x  # ONNX Runtime would drop an `Expand` to a constant size of 0.
    if combine in ("max", "min"):
        low.need_opset(18, f"a scatter that keeps the {combine}imum")
    rank, middle = _rank(op.source), max(map(_rank, op.indices))
    is_single = len(indices) == 1 and middle <= 1
    is_distinct = not middle or (is_single and _is_distinct(op.indices[0]))
    if axis == 0 and combine == "set" and is_distinct:
        shape = [*low.sizes.dims(op.indices[0]), *low.sizes.dims(op.source)[len(indices) :]]
        if list(low.sizes.dims(op.values)) != shape:
            wanted = build.concat([indices[0].shape(), x.shape(start=len(indices))], 0)
            values = values.apply("Expand", wanted)
        return x.apply("ScatterND", _stacked(indices, middle), values)
    if is_single and middle:
        wanted = build.concat([x.shape(end=axis), indices[0].shape(), x.shape(start=axis + 1)], 0)
        positions = indices[0].unsqueeze(*range(1, rank - axis)).apply("Expand", wanted)
        return _scatter_elements(x, positions, values.apply("Expand", wanted), axis, combine)
    flat = x.reshape([-1])
    positions = _gathered(build.iota(flat.size(0)).reshape(x.shape()), op, indices)
    values = values.apply("Expand", positions.shape()).reshape([-1])
    return _scatter_elements(flat, positions.reshape([-1]), values, 0, combine).reshape(x.shape())


def all_in_range(indices: Value, least: Value, limit: Value) -> Value:
    """Whether all indices are in range.

    This holds of no indices too: their least is then the greatest integer, and the reverse.
    """
    lowest, highest = (indices.apply(name, keepdims=0) for name in ("ReduceMin", "ReduceMax"))
    return (lowest >= least) & (highest < limit)


@RULES.of(ops.InRangeOp)
def _in_range(
    low: Lowering, op: ops.InRangeOp, indices: Value, least: Value, limit: Value
) -> Value:
    if _rank(op.indices):
        return all_in_range(indices, least, limit)
    return (indices >= least) & (indices < limit)


@RULES.of(ops.NonzeroOp)
def _nonzero(low: Lowering, op: ops.NonzeroOp, mask: Value) -> Value:
    return low.build.op("NonZero", mask, dtype="int64").apply("Squeeze", [0])
