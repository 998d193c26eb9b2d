"""Chooses the tensors that keep their channels last, as convolution and pooling want."""

from typing import TypeGuard

from xdsl.ir import Operation, SSAValue

from tensorscript.backends.cpu.kernels.conv import lines
from tensorscript.backends.native.passes.narrow_operations import NarrowConvOp
from tensorscript.backends.native.plan.descriptors import Boundaries
from tensorscript.ir import ops
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import dims_of

_KEEPING_LAYOUT = (ops.ElementwiseOp, ops.CopyOp, ops.ConcatOp)


def _resamples(op: Operation) -> TypeGuard[ops.GatherOp]:
    """Whether it picks positions along one axis, as resizing and padding do."""
    return isinstance(op, ops.GatherOp) and [len(dims_of(index)) for index in op.indices] == [1]


def _brings_channels_forward(op: Operation) -> bool:
    """Whether it is a view, with the channels second, of an image that has them last."""
    if isinstance(op, ops.SliceOp):
        return isinstance(op.source.owner, Operation) and _brings_channels_forward(op.source.owner)
    return isinstance(op, ops.TransposeOp) and ops.CHANNELS_LAST in op.attributes


def choose_layouts(graph: Graph, boundaries: Boundaries) -> dict[SSAValue, tuple[int, ...]]:
    """The order of the axes in memory, outermost first, where it is not C's."""
    orders: dict[SSAValue, tuple[int, ...]] = {}
    for op in graph.module.walk():
        if isinstance(op, ops.SlidingOp):
            if isinstance(op, NarrowConvOp) or not lines.fits(op, op.source in orders):
                orders[op.result] = (0, *range(2, len(dims_of(op.result))), 1)
        elif _brings_channels_forward(op):
            orders[op.results[0]] = (0, *range(2, len(dims_of(op.results[0]))), 1)
        elif isinstance(op, _KEEPING_LAYOUT) or _resamples(op):
            for operand in op.operands:
                if operand in orders and len(orders[operand]) == len(dims_of(op.result)):
                    orders[op.result] = orders[operand]
    return {value: order for value, order in orders.items() if boundaries.is_value(value)}
