"""Lowers views, each as a map from its positions to its operand's.

They cost only index arithmetic.
"""

from collections.abc import Callable
from typing import Any

from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.host.processor import Rule
from tensorscript.backends.native.plan.expressions import ONE, ZERO, Index, Known
from tensorscript.backends.native.plan.tensors import IndexMap, Indices
from tensorscript.ir import ops


def _select(frame: FunctionLowering, op: ops.SelectOp) -> IndexMap:
    axis, position = op.axis.data, frame.index(op.index)
    return lambda index: (*index[:axis], position, *index[axis:])


def _slice(frame: FunctionLowering, op: ops.SliceOp) -> IndexMap:
    axis, start, step = op.axis.data, frame.index(op.start), frame.index(op.step)
    return lambda index: (*index[:axis], start + index[axis] * step, *index[axis + 1 :])


def _window(frame: FunctionLowering, op: ops.WindowOp) -> IndexMap:
    axis, step = op.axis.data, frame.index(op.step)
    return lambda index: (*index[:axis], index[axis] * step + index[-1], *index[axis + 1 : -1])


def _unsqueeze(frame: FunctionLowering, op: ops.UnsqueezeOp) -> IndexMap:
    return lambda index: (*index[: op.axis.data], *index[op.axis.data + 1 :])


def _transpose(frame: FunctionLowering, op: ops.TransposeOp) -> IndexMap:
    order = op.order.data
    return lambda index: [index[order.index(axis)] for axis in range(len(order))]


def _diagonal(frame: FunctionLowering, op: ops.DiagonalOp) -> IndexMap:
    return lambda index: (*index, index[-1])


def _expand(frame: FunctionLowering, op: ops.ExpandOp) -> IndexMap:
    def moves(old: Index, new: Index) -> Index:
        """0 where the axis stretches, and otherwise 1."""
        if old == 1:
            return ZERO
        if old == new or old.constant is not None:
            return ONE
        return Index.of(Known((frame.evaluate(old) != 1).cast("int64"), usual=1))

    factors = list(map(moves, frame.dims(op.source), frame.sizes_of(op)))

    def source_index(index: Indices) -> list[Index]:
        return [position * factor for position, factor in zip(index, factors, strict=True)]

    return source_index


_MAPS: dict[type, Callable[[FunctionLowering, Any], IndexMap]] = {
    ops.SelectOp: _select,
    ops.SliceOp: _slice,
    ops.WindowOp: _window,
    ops.UnsqueezeOp: _unsqueeze,
    ops.TransposeOp: _transpose,
    ops.DiagonalOp: _diagonal,
    ops.ExpandOp: _expand,
}


def _view(frame: FunctionLowering, op: ops.ViewOp) -> None:
    source = frame.tensor(op.source)
    frame.values[op.result] = source.viewed(frame.sizes_of(op), _MAPS[type(op)](frame, op))


RULES: dict[type, Rule] = {ops.ViewOp: _view}
