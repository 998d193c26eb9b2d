"""Reductions, scans and sorting.

ONNX leaves NaN open in a maximum. ONNX Runtime adds and multiplies integers as doubles, and
floats one after another, where the libraries add them in pairs.
"""

import math
from collections.abc import Sequence

import numpy as np
from xdsl.ir import SSAValue

from tensorscript.export.onnx.lowering import Lowering, Rules
from tensorscript.export.onnx.nodes import INT_SCALAR, Type, Value
from tensorscript.export.onnx.rules.arithmetic import combined, is_nan, ordered, restored
from tensorscript.export.onnx.rules.selection import has_no_negative_zero
from tensorscript.export.onnx.rules.views import sliced
from tensorscript.ir import ops
from tensorscript.ir.dtypes import INT_MAX
from tensorscript.ir.types import dims_of, dtype_of

RULES = Rules()
# No tensor holds enough of these for their sum to leave a double's whole numbers.
_NARROW = ("bool", "int8", "uint8", "int16", "uint16")
# The most float32 that ONNX Runtime adds well: along the last axes it keeps 16 partial sums.
_MOST_ADJACENT, _MOST_APART = 1024, 64


def most_elements(low: Lowering, tensor: SSAValue, axes: Sequence[int]) -> float:
    sizes = [low.sizes.dims(tensor)[axis].constant for axis in axes]
    return math.prod(math.inf if size is None else max(size, 1) for size in sizes)


def accumulator(low: Lowering, tensor: SSAValue, axes: Sequence[int]) -> str:
    """The dtype in which these floats add up as accurately as in the libraries."""
    are_last = min(axes) == len(dims_of(tensor)) - len(axes)
    is_short = most_elements(low, tensor, axes) <= (_MOST_ADJACENT if are_last else _MOST_APART)
    return dtype_of(tensor) if is_short else "float64"


def from_zero(total: Value, terms: Value) -> Value:
    """A sum as the libraries give it: they start from 0.0, so it is never -0.0."""
    return total if has_no_negative_zero(terms) else total.plus_zero()


def along(op_type: str, x: Value, axes: Sequence[int], *, keep: bool = False) -> Value:
    """A `Reduce...` operator, whose axes were an attribute before opset 18."""
    if x.build.opset < 18 and op_type != "ReduceSum":
        return x.apply(op_type, axes=tuple(axes), keepdims=int(keep))
    return x.apply(op_type, list(axes), keepdims=int(keep))


def running(x: Value, axis: int, combine: str) -> Value:
    build = x.build
    if combine == "add":
        wide = x if x.is_float else x.cast("int64")
        return wide.apply("CumSum", build.constant(axis, "int64")).cast(x.dtype)
    size = x.size(axis)

    def double_reach(trip: Value, partial: Value, reach: Value) -> list[Value]:
        later, earlier = sliced(partial, axis, reach, INT_MAX), sliced(partial, axis, 0, -reach)
        parts = [sliced(partial, axis, 0, reach), combined(combine, earlier, later)]
        return [reach * 2 < size, build.concat(parts, axis), reach * 2]

    carried = [(x, Type(x.dtype)), (size.like(1), INT_SCALAR)]
    return build.loop(None, size > 1, carried, double_reach)[0]


def _exact_total(x: Value, axes: Sequence[int], combine: str) -> Value:
    """The end of a scan that starts from the identity."""
    build, wide = x.build, x.cast("int64")
    for axis in reversed(axes):
        parts = [wide.shape(end=axis), build.vector(1), wide.shape(start=axis + 1)]
        identity = wide.like(int(combine == "mul")).apply("Expand", build.concat(parts, 0))
        scanned = running(build.concat([identity, wide], axis), axis, combine)
        wide = scanned.apply("Gather", wide.like(-1), axis=axis)
    return wide.cast(x.dtype)


def reduced(x: Value, axes: Sequence[int], combine: str) -> Value:
    if combine in ("add", "mul"):
        if not x.is_float:
            return _exact_total(x, axes, combine)
        return along("ReduceSum" if combine == "add" else "ReduceProd", x, axes)
    extreme = along(f"Reduce{combine.title()}", ordered(x), axes)
    if x.is_float:
        # The sum of the sizes is NaN exactly if an element is.
        total = along("ReduceL1", x, axes)
        return is_nan(total).where(total, extreme)
    if x.dtype in ("int16", "uint16", "uint32"):
        # No elements gave the identity of the wider dtype.
        limits = np.iinfo(x.dtype)
        extreme = extreme.maximum(int(limits.min)).minimum(int(limits.max))
    return restored(extreme, x.dtype)


def _is_narrow(value: SSAValue) -> bool:
    return isinstance(value.owner, ops.CastOp) and dtype_of(value.owner.source) in _NARROW


@RULES.of(ops.ReduceOp)
def _reduce(low: Lowering, op: ops.ReduceOp, x: Value) -> Value:
    axes, combine = op.axes.data, op.combine.data
    if not axes:
        return x
    if combine == "add" and x.dtype == "int64" and _is_narrow(op.source):
        return along("ReduceSum", x, axes)
    if not x.is_float or combine not in ("add", "mul"):
        return reduced(x, axes, combine)
    total = reduced(x.cast(accumulator(low, op.source, axes)), axes, combine).cast(x.dtype)
    return from_zero(total, x) if combine == "add" else total


@RULES.of(ops.ArgReduceOp)
def _arg_reduce(low: Lowering, op: ops.ArgReduceOp, x: Value) -> Value:
    def first(op_type: str, keys: Value) -> Value:
        return low.build.op(op_type, keys, dtype="int64", axis=op.axis.data, keepdims=0)

    best = first(f"Arg{op.combine.data.title()}", ordered(x))
    if not x.is_float:
        return best
    has_nan = is_nan(along("ReduceL1", x, [op.axis.data]))
    return has_nan.where(first("ArgMax", is_nan(x).cast("uint8")), best)


@RULES.of(ops.ScanOp)
def _scan(low: Lowering, op: ops.ScanOp, x: Value) -> Value:
    return running(x, op.axis.data, op.combine.data)


@RULES.of(ops.ArgSortOp)
def _arg_sort(low: Lowering, op: ops.ArgSortOp, x: Value, count: Value) -> Value:
    if 0 in dims_of(op.result) or count.number == 0:
        # ONNX's shape inference rejects a `TopK` of none.
        return x.apply("Slice", [0], low.build.vector(count), [-1]).cast("int64")
    keys, axis = ordered(x), len(dims_of(op.source)) - 1
    inputs, types = [keys, low.build.vector(count)], [Type(keys.dtype), Type("int64")]
    return low.build.node(
        "TopK", inputs, types, axis=axis, largest=int(op.descending.data)
    ).outputs[1]
