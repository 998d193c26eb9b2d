"""Views and joins. Nothing is written in functional form, so a view may be a copy."""

from collections.abc import Callable, Sequence
from typing import Any

from tvm import relax, tirx

from tensorscript.backends.relax import kernels
from tensorscript.backends.relax.emitter import as_expr
from tensorscript.backends.relax.formulas import Expr
from tensorscript.backends.relax.lowering import Lowering, lowers
from tensorscript.ir import ops


def _rearranged(
    low: Lowering,
    op: ops.ValueOp,
    dims: Sequence[Any],
    place: Callable[..., list[Expr]],
    *more: Any,
) -> Expr:
    """`place(index, source, *more)` is where in the first operand each element comes from."""

    def element(index: list[Expr], source: Any, *numbers: Expr) -> Expr:
        return kernels.load(source, place(index, source, *numbers))

    name, source = op.name.removeprefix("ts."), low[op.operands[0]]
    return kernels.compute(low.emit, name, dims, element, source, *map(as_expr, more))


@lowers(ops.CopyOp, ops.ContiguousOp)
def _copy(low: Lowering, op: ops.ValueOp) -> Expr:
    return low.raw(op.operands[0])


@lowers(ops.TransposeOp)
def _transpose(low: Lowering, op: ops.TransposeOp) -> Expr:
    return low.emit.bind(relax.op.permute_dims(low[op.source], list(op.order.data)))


@lowers(ops.ReshapeOp, ops.UnsqueezeOp)
def _reshape(low: Lowering, op: ops.ValueOp) -> Expr:
    dims, old = low.shape(op), low.dims(op.operands[0])
    if all(isinstance(size, int) and size for size in (*dims, *old)):
        return low.emit.bind(relax.op.reshape(low[op.operands[0]], relax.ShapeExpr(dims)))
    if isinstance(op, ops.UnsqueezeOp):
        return low.emit.bind(relax.op.expand_dims(low[op.source], op.axis.data))

    def place(index: list[Expr], source: Any, *sizes: Expr) -> list[Expr]:
        position = kernels.ZERO
        for at, size in zip(index, sizes, strict=True):
            position = position * size + at
        return kernels.unravel(position, list(source.shape))

    # Relax's own operator wants proof that the sizes fit.
    return _rearranged(low, op, dims, place, *dims)


@lowers(ops.SelectOp)
def _select(low: Lowering, op: ops.SelectOp) -> Expr:
    def place(index: list[Expr], source: Any, at: Expr) -> list[Expr]:
        return [*index[: op.axis.data], at, *index[op.axis.data :]]

    return _rearranged(low, op, low.shape(op), place, low[op.index])


@lowers(ops.SliceOp)
def _slice(low: Lowering, op: ops.SliceOp) -> Expr:
    def place(index: list[Expr], source: Any, start: Expr, step: Expr) -> list[Expr]:
        index[op.axis.data] = start + index[op.axis.data] * step
        return index

    return _rearranged(low, op, low.shape(op), place, low[op.start], low[op.step])


@lowers(ops.WindowOp)
def _window(low: Lowering, op: ops.WindowOp) -> Expr:
    def place(index: list[Expr], source: Any, step: Expr) -> list[Expr]:
        index[op.axis.data] = index[op.axis.data] * step + index[-1]
        return index[:-1]

    # The VM would work out a quotient among the sizes before the step has been checked.
    emit, length, step = low.emit, low.number(op.length), low.number(op.step)
    if isinstance(step, int):
        return _rearranged(low, op, low.shape(op), place, step)
    room = emit.number(ops.SubOp, "int64", low.dims(op.source)[op.axis.data], length)
    count = emit.number(ops.AddOp, "int64", emit.number(ops.FloorDivOp, "int64", room, step), 1)
    return _rearranged(low, op, [*op.replaced(low, emit.as_size(count)), length], place, step)


@lowers(ops.ExpandOp)
def _expand(low: Lowering, op: ops.ExpandOp) -> Expr:
    def place(index: list[Expr], source: Any) -> list[Expr]:
        return [tirx.min(at, size - 1) for at, size in zip(index, source.shape, strict=True)]

    return _rearranged(low, op, low.shape(op), place)


@lowers(ops.DiagonalOp)
def _diagonal(low: Lowering, op: ops.DiagonalOp) -> Expr:
    return _rearranged(low, op, low.shape(op), lambda index, source: [*index, index[-1]])


@lowers(ops.ConcatOp)
def _concat(low: Lowering, op: ops.ConcatOp) -> Expr:
    axis, dims = op.axis.data, low.shape(op)
    parts = [
        low.emit.with_shape(low[part], [*dims[:axis], low.dims(part)[axis], *dims[axis + 1 :]])
        for part in op.parts
    ]
    return low.emit.bind(relax.op.concat(parts, axis))
