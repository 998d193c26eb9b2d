"""Views, which are plain values here."""

from xdsl.ir import SSAValue

from tensorscript.export.onnx.lowering import Lowering, Rules
from tensorscript.export.onnx.nodes import Operand, Value
from tensorscript.export.onnx.rules.creation import filled
from tensorscript.ir import ops
from tensorscript.ir.dtypes import INT_MAX, INT_MIN
from tensorscript.ir.types import dims_of
from tensorscript.passes.sizes import Poly

RULES = Rules()


def sliced(x: Value, axis: int, start: Value | int, end: Value | int, step: int = 1) -> Value:
    """Python's `x[start:end:step]` along an axis."""
    steps = [[step]] if step != 1 else []
    return x.apply("Slice", x.build.vector(start), x.build.vector(end), [axis], *steps)


def windows(x: Value, axis: int, length: Value, step: Operand, gap: int = 1) -> Value:
    """Sliding windows along an axis.

    In the result, that axis counts the windows, and a new one after it runs through each.
    """
    iota = x.build.iota
    count = (x.size(axis) - (length - 1) * gap - 1) / step + 1
    positions = (iota(count) * step).unsqueeze(1) + iota(length) * gap
    return x.apply("Gather", positions, axis=axis)


@RULES.of(ops.SelectOp)
def _select(low: Lowering, op: ops.SelectOp, x: Value, index: Value) -> Value:
    if dims_of(op.source)[op.axis.data] == 1 and index.number == 0:
        return x.apply("Squeeze", [op.axis.data])
    return x.apply("Gather", low.index(op), axis=op.axis.data)


def _bound(position: Poly, size: Poly) -> int | None:
    """The constant that names a position, counted from either end."""
    if position.constant is not None:
        return position.constant
    from_end = (position - size).constant
    if from_end is None:
        return None
    return from_end if from_end < 0 else INT_MAX


def _unclamped(low: Lowering, position: SSAValue, size: Poly) -> Value:
    """`Slice` clamps a position to the size itself."""
    if isinstance(clamp := position.owner, ops.MinOp):
        for kept, limit in (clamp.operands, clamp.operands[::-1]):
            if low.sizes.number(limit) == size:
                return low.values[kept]
    return low.values[position]


@RULES.of(ops.SliceOp)
def _slice(
    low: Lowering, op: ops.SliceOp, x: Value, start: Value, length: Value, step: Value
) -> Value:
    axis, number = op.axis.data, low.sizes.number
    size = low.sizes.dims(op.source)[axis]
    if step.number == -1 and number(op.length) == size:
        return sliced(x, axis, -1, INT_MIN, -1)
    if step.number is None or step.number < 0:
        return x.apply("Gather", low.build.iota(length) * step + start, axis=axis)
    first: Value | int | None = _bound(number(op.start), size)
    end: Value | int | None = _bound(number(op.start) + number(op.length) * step.number, size)
    if first is None:
        first = _unclamped(low, op.start, size)
    if end is None:
        end = length if step.number == 1 else length * step
        end = end if start.number == 0 else start + end
    return sliced(x, axis, first, end, step.number)


@RULES.of(ops.WindowOp)
def _window(low: Lowering, op: ops.WindowOp, x: Value, length: Value, step: Value) -> Value:
    inner, rank = op.axis.data + 1, len(dims_of(op.result))
    order = [*(axis for axis in range(rank) if axis != inner), inner]
    return windows(x, op.axis.data, length, step.maximum(1)).transpose(order)


@RULES.of(ops.UnsqueezeOp)
def _unsqueeze(low: Lowering, op: ops.UnsqueezeOp, x: Value) -> Value:
    axis = op.axis.data
    if len(inner := x.made_by("Unsqueeze")) == 2 and inner[1].array is not None:
        earlier = inner[1].array.tolist()
        if min(earlier) >= 0:
            return inner[0].unsqueeze(*sorted([axis, *(old + (old >= axis) for old in earlier)]))
    return x.unsqueeze(axis)


@RULES.of(ops.TransposeOp)
def _transpose(low: Lowering, op: ops.TransposeOp, x: Value) -> Value:
    return x.transpose(op.order.data)


@RULES.of(ops.ExpandOp)
def _expand(low: Lowering, op: ops.ExpandOp, x: Value, *sizes: Value) -> Value:
    if any(size.number == 0 for size in sizes):
        # ONNX Runtime drops an `Expand` from 1 to a constant 0, as if it did nothing.
        return filled(x.like(0), low.build.vector(*sizes))
    pairs = zip(low.sizes.dims(op.source), low.sizes.dims(op.result), sizes, strict=True)
    wanted = [1 if old == new else size for old, new, size in pairs]
    return x if set(wanted) <= {1} else x.apply("Expand", low.build.vector(*wanted))


@RULES.of(ops.DiagonalOp)
def _diagonal(low: Lowering, op: ops.DiagonalOp, x: Value) -> Value:
    axis = len(dims_of(op.result)) - 1
    size = x.size(axis)
    flat = x.reshape(low.build.concat([x.shape(end=axis), low.build.vector(size * size)], 0))
    return flat.apply("Gather", low.build.iota(size) * (size + 1), axis=axis)


@RULES.of(ops.ReshapeOp)
def _reshape(low: Lowering, op: ops.ReshapeOp, x: Value, *sizes: Value) -> Value:
    known = [size.number for size in sizes]
    if None not in known or (known.count(None) == 1 and 0 not in known):
        return x.reshape([-1 if size is None else size for size in known])
    return x.reshape(low.build.vector(*sizes))
