"""Matrix products, convolution and pooling."""

from collections.abc import Callable, Sequence
from typing import Any

from tensorscript.backends.cpu.fusion.expressions import Apply, Const, Expr, Index, cast
from tensorscript.backends.cpu.fusion.reductions import accumulated, identity, reduction
from tensorscript.backends.cpu.fusion.tensors import (
    Formula,
    Indices,
    Stored,
    broadcast_at,
    new_axes,
    sliced,
)
from tensorscript.backends.cpu.host.formulas import define
from tensorscript.backends.cpu.host.frame import Frame, element
from tensorscript.backends.cpu.host.nests import fill
from tensorscript.ir import ops


def _dot(axes: Sequence[Any], left: Expr, right: Expr) -> Expr:
    dtype = accumulated(left.dtype)
    term = Apply(ops.MulOp, [cast(left, dtype), cast(right, dtype)])
    return cast(reduction("add", axes, term, is_dot=True), left.dtype)


def _matmul(frame: Frame, op: ops.MatmulOp) -> None:
    lhs, rhs = frame.stored(op.lhs), frame.stored(op.rhs)

    def at(index: Indices) -> Expr:
        *batch, row, column = index
        axes, (inner,) = new_axes([lhs.sizes[-1]])
        left = broadcast_at(lhs, (*batch, row, inner))
        return _dot(axes, left, broadcast_at(rhs, (*batch, inner, column)))

    define(frame, op.result, Formula(lhs.dtype, frame.sizes_of(op), at))


def _padded(frame: Frame, op: ops.SlidingOp, combine: str) -> Stored:
    source = frame.stored(op.source)
    if not any(op.before.data + op.after.data):
        return source
    margins = zip(source.sizes[2:], op.before.data, op.after.data, strict=True)
    sizes = (*source.sizes[:2], *(size + before + after for size, before, after in margins))
    inside = padded = frame.allocate(source.dtype, sizes)
    fill(frame, padded, element(Const(identity(combine, source.dtype), source.dtype)))
    for axis, before in enumerate(op.before.data, 2):
        inside = sliced(inside, axis, Index.of(before), source.sizes[axis])
    fill(frame, inside, source)
    return padded


def _in_window(op: ops.SlidingOp, positions: Sequence[Index], window: Indices) -> list[Index]:
    settings = zip(positions, op.strides.data, window, op.dilations.data, strict=True)
    return [position * stride + at * dilation for position, stride, at, dilation in settings]


def _conv(frame: Frame, op: ops.ConvOp) -> None:
    source, weight = _padded(frame, op, "add"), frame.stored(op.weight)

    def at(index: Indices) -> Expr:
        batch, output, *positions = index
        axes, inner = new_axes(weight.sizes[1:])
        group = output // (weight.sizes[0] // op.groups.data) if op.groups.data > 1 else 0
        channel = inner[0] + group * weight.sizes[1]
        left = source.at((batch, channel, *_in_window(op, positions, inner[1:])))
        return _dot(axes, left, weight.at((output, *inner)))

    result = frame.values[op.result] = frame.allocate(source.dtype, frame.sizes_of(op), op.result)
    fill(frame, result, Formula(source.dtype, result.sizes, at))


def _pool(frame: Frame, op: ops.PoolOp) -> None:
    source = _padded(frame, op, op.combine.data)

    def at(index: Indices) -> Expr:
        axes, window = new_axes([Index.of(width) for width in op.window.data])
        value = source.at((*index[:2], *_in_window(op, index[2:], window)))
        return reduction(op.combine.data, axes, value)

    define(frame, op.result, Formula(source.dtype, frame.sizes_of(op), at))


RULES: dict[type, Callable[[Frame, Any], None]] = {
    ops.MatmulOp: _matmul,
    ops.ConvOp: _conv,
    ops.PoolOp: _pool,
}
