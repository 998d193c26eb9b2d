"""Lowers convolution and pooling to plain reductions over loads that the padding guards."""

import functools
from functools import partial

from tensorscript.backends.cuda.schedules.libraries import run_convolution
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.host.processor import Rule
from tensorscript.backends.native.plan.expressions import (
    ZERO,
    Apply,
    Const,
    Expr,
    Index,
    Load,
    cast,
)
from tensorscript.backends.native.plan.nests import Produced
from tensorscript.backends.native.plan.reductions import accumulated, identity, reduction
from tensorscript.backends.native.plan.tensors import Indices, Stored, new_axes
from tensorscript.backends.native.rules.formulas import Elements, formula_rule
from tensorscript.ir import ops
from tensorscript.ir.types import dtype_of


def _window_at(
    op: ops.SlidingOp, source: Stored, leading: Indices, place: Indices, within: Indices
) -> Load:
    """The item of the source at one position within the window at another."""
    positions, tests = [], []
    for axis, (at, inner) in enumerate(zip(place, within, strict=True)):
        before, after = op.before.data[axis], op.after.data[axis]
        position = at * op.strides.data[axis] + inner * op.dilations.data[axis] - before
        positions.append(position)
        tests += [Apply(ops.LeOp, [ZERO, position])] if before else []
        tests += [Apply(ops.LtOp, [position, source.sizes[2 + axis]])] if after else []
    load = source.at((*leading, *positions))
    guard = functools.reduce(lambda a, b: Apply(ops.AndOp, [a, b]), tests) if tests else None
    return Load(load.pointer, load.offset, load.origin, guard)


def _convolved(frame: FunctionLowering, op: ops.ConvOp) -> Elements:
    source, weight = frame.stored(op.source), frame.stored(op.weight)
    dtype, (filters, channels, *_) = accumulated(source.dtype), weight.sizes

    def at(index: Indices) -> Expr:
        (batch, number, *place), (axes, (channel, *within)) = index, new_axes(weight.sizes[1:])
        first = ZERO if op.groups.data == 1 else number // (filters // op.groups.data) * channels
        item = _window_at(op, source, (batch, first + channel), tuple(place), tuple(within))
        factors = [cast(it, dtype) for it in (item, weight.at((number, channel, *within)))]
        return cast(reduction("add", axes, Apply(ops.MulOp, factors), is_dot=True), source.dtype)

    return at


def _pooled(frame: FunctionLowering, op: ops.PoolOp) -> Elements:
    source, combine = frame.stored(op.source), op.combine.data

    def at(index: Indices) -> Expr:
        axes, within = new_axes([Index.of(width) for width in op.window.data])
        load = _window_at(op, source, index[:2], index[2:], within)
        if load.guard is None:
            return reduction(combine, axes, load)
        padding = Const(identity(combine, source.dtype), source.dtype)
        return reduction(combine, axes, Apply(ops.WhereOp, [load.guard, load, padding]))

    return at


def _conv(frame: FunctionLowering, op: ops.ConvOp) -> Elements:
    run = partial(run_convolution, frame, op, _convolved(frame, op))
    return lambda index: Produced(dtype_of(op.result), index, run)


RULES: dict[type, Rule] = {ops.ConvOp: formula_rule(_conv), ops.PoolOp: formula_rule(_pooled)}
