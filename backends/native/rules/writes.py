"""Lowers writes and scatters.

Each computes its source in place, unless that would read its own stores.
"""

from dataclasses import replace

from xdsl.ir import SSAValue

from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.host.nests import copy_of, run_nest
from tensorscript.backends.native.host.processor import Rule
from tensorscript.backends.native.plan.costs import function_cost
from tensorscript.backends.native.plan.expressions import Apply, Axis, Index, Load, product, walk
from tensorscript.backends.native.plan.nests import Nest, nest_for
from tensorscript.backends.native.plan.tensors import (
    Indices,
    Stored,
    Tensor,
    broadcast_at,
    new_axes,
)
from tensorscript.backends.native.rules import overlaps
from tensorscript.backends.native.rules.formulas import indexed
from tensorscript.backends.native.rules.reshapes import contiguous
from tensorscript.backends.native.support import limits
from tensorscript.ir import ops
from tensorscript.ir.ops.indexing import indexed_shape

_ALWAYS_COPIED = 256  # elements; a copy of so few costs less than looking for an overlap
_MOST_SCALAR_COST = 8


def _require_writable(frame: FunctionLowering, op: ops.WriteOp | ops.ScatterOp) -> None:
    storages = frame.program.aliases.storages(op.target)
    if any(isinstance(s, str) or isinstance(s.owner, ops.ConstantOp) for s in storages):
        status = frame.program.add_check(
            op, "ValueError", "assignment destination is read-only", []
        )
        with tir.if_(tir.as_value(frame.stored(op.target).owner) & 1 != 0, likely=False):
            limits.fail(frame.context, status)


def _repeats_elements(tensor: SSAValue) -> bool:
    op = tensor.owner
    while isinstance(op, ops.ViewOp) and not isinstance(op, ops.WindowOp | ops.ExpandOp):
        op = op.source.owner
    return isinstance(op, ops.ViewOp)


def _write(frame: FunctionLowering, op: ops.WriteOp) -> None:
    _require_writable(frame, op)
    if op.source is op.target:
        return  # as after `x[a:b] *= 2`
    target, source = frame.stored(op.target), frame.tensor(op.source)
    nest = nest_for(target, source)
    reads = overlaps.reads_of(frame, op.target, [nest.value])
    if frame.processor.shares_memory:
        reads = [load for load in reads if load.axes]  # the others are done before the loops
    elif _repeats_elements(op.target):
        nest = replace(nest, sequential=frozenset(nest.axes))
    if not _repeats_elements(op.target):
        reads = [load for load in reads if not overlaps.is_same_element(load, nest.place)]
    if not (reads and nest.axes):
        run_nest(frame, nest)
        return
    count = product(source.sizes).constant
    is_small = count is not None and count <= _ALWAYS_COPIED
    are_apart = tir.as_value(False) if is_small else overlaps.are_apart(frame, nest.place, reads)
    if tir.known(are_apart) is not False:
        with tir.if_(are_apart):
            run_nest(frame, nest)
    with tir.if_(~are_apart), frame.temporaries():
        copy = nest_for(target, copy_of(frame, source))
        run_nest(frame, replace(copy, sequential=frozenset(copy.axes if nest.sequential else ())))


def _apart_from(frame: FunctionLowering, target: SSAValue, operand: SSAValue) -> Tensor:
    """A scatter's operand, with memory of its own where it may read the target's."""
    tensor = frame.tensor(operand)
    element = tensor.at(new_axes(tensor.sizes)[1])
    reads = overlaps.reads_of(frame, target, [element])
    count = product(tensor.sizes).constant
    if frame.processor.shares_memory and (count is None or count > _ALWAYS_COPIED):
        if reads and isinstance(tensor, Stored):
            written = frame.stored(target)
            are_apart = overlaps.are_apart(frame, written.at(new_axes(written.sizes)[1]), reads)
            return contiguous(frame, tensor, may_be_view=are_apart)
        # A scatter goes one element at a time, but a nest of its own has vectors and threads.
        steps = [node for node in walk([element]) if isinstance(node, Apply) and node.axes]
        if sum(function_cost(step.function) for step in steps) > _MOST_SCALAR_COST:
            return copy_of(frame, tensor)
    return copy_of(frame, tensor) if reads else tensor


def scatter_nest(frame: FunctionLowering, op: ops.ScatterOp) -> tuple[Nest, list[Tensor], Indices]:
    """The nest of a scatter, its indices, and the nest's position in their common shape."""
    _require_writable(frame, op)
    target, first = frame.stored(op.target), op.axis.data
    values, *indices = (_apart_from(frame, op.target, operand) for operand in op.operands[1:])
    axes, index = new_axes(
        [Index.of(n) for n in indexed_shape(frame, op.target, op.indices, first)]
    )
    place = indexed(target, indices, first, index)
    assert isinstance(place, Load)
    chosen = index[first : len(index) - (len(target.sizes) - first - len(indices))]
    sequential = frozenset[Axis]().union(*(position.axes for position in chosen))
    if frame.processor.shares_memory and not _repeats_elements(op.target):
        # An index that is just the position, as in `scatter` along another axis, never repeats.
        plain = [broadcast_at(positions, chosen) for positions in indices]
        sequential = frozenset(axis for axis in sequential if Index.of(axis) not in plain)
    combine = None if op.combine.data == "set" else op.combine.data
    return Nest(axes, place, broadcast_at(values, index), sequential, combine), indices, chosen


RULES: dict[type, Rule] = {
    ops.WriteOp: _write,
    ops.ScatterOp: lambda frame, op: run_nest(frame, scatter_nest(frame, op)[0]),
}
