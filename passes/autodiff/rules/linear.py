"""The rules of matrix products, convolution and pooling."""

import math
from collections.abc import Sequence

from tensorscript.ir import ops
from tensorscript.passes.autodiff.contributions import Contribution, Piece, Product
from tensorscript.passes.autodiff.expressions import Expr, Size, product, where
from tensorscript.passes.autodiff.rules.table import Contributions, Step, rule


@rule(ops.MatmulOp)
def _matmul(step: Step) -> Contributions:
    (a, b), g = step.operands, step.g

    def by_lhs() -> Contribution:
        if a.rank == 2 and _is_shared(step, 0):
            return Product(_rows(g.transposed()), _rows(b.transposed()))
        return _laid_out_like(a, g, b.transposed())

    def by_rhs() -> Contribution:
        return Product(_rows(a), _rows(g)) if b.rank == 2 else _laid_out_like(b, a.transposed(), g)

    return step.each(by_lhs, by_rhs)


def _rows(x: Expr) -> Expr:
    """A batch of matrices as one."""
    if x.rank > 2 and isinstance(x.value.owner, ops.ReshapeOp):
        # Two reshapes in a row would be merged, and each would then make its own copy.
        x = x.emit(ops.ContiguousOp)
    return x.flatten(0, x.rank - 1)


def _laid_out_like(operand: Expr, left: Expr, right: Expr) -> Expr:
    """The product, computed as its transpose if the operand is one."""
    op = operand.value.owner
    if isinstance(op, ops.TransposeOp) and op.order.data[-2] == operand.rank - 1:
        return (right.transposed() @ left.transposed()).transposed().summed_to(operand.dims)
    return (left @ right).summed_to(operand.dims)


def _is_shared(step: Step, position: int) -> bool:
    """Whether an operand serves a whole batch, or comes from outside the product's block."""
    owner = step.op.operands[position].owner
    return step.g.rank > 2 or step.op.parent not in (owner, owner.parent)


def _padded(x: Expr, op: ops.SlidingOp, fill: float) -> Expr:
    if not any((*op.before.data, *op.after.data)):
        return x
    margins = zip(x.shape[2:], op.before.data, op.after.data, strict=True)
    inner = whole = x.full(fill, [*x.shape[:2], *(size + (a + b) for size, a, b in margins)])
    for axis, before in enumerate(op.before.data, 2):
        inner = inner.narrow(axis, before, x.size(axis))
    inner.write(x)
    return whole


def _windows(x: Expr, op: ops.SlidingOp, widths: Sequence[Size], fill: float) -> Expr:
    """[batch, channels, *positions, *widths]"""
    x = _padded(x, op, fill)
    settings = zip(widths, op.strides.data, op.dilations.data, strict=True)
    for axis, (width, stride, gap) in enumerate(settings, 2):
        x = x.emit(ops.WindowOp, (width - 1) * gap + 1, stride, axis=axis)
        x = x if gap == 1 else x.narrow(-1, 0, width, gap)
    return x


def _in_groups(x: Expr, axis: int, groups: int) -> Expr:
    shape = x.shape
    return x.reshape([*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :]])


@rule(ops.ConvOp)
def _conv(step: Step) -> Contributions:
    op = step.op
    assert isinstance(op, ops.ConvOp)
    (x, weight), g, groups = step.operands, step.g, op.groups.data

    def by_source() -> Expr:
        turned = _in_groups(weight, 0, groups).move(1, 2).flatten(0, 2)
        for axis in range(2, weight.rank):
            turned = turned.flip(axis)
        reaches = [
            (it - 1) * gap for it, gap in zip(weight.shape[2:], op.dilations.data, strict=True)
        ]
        spaced, before, after = _spaced(g, x, op, reaches)
        ones = (1,) * len(reaches)
        found = spaced.emit(
            ops.ConvOp,
            turned.copy(),
            groups=groups,
            strides=ones,
            dilations=tuple(op.dilations.data),
            before=before,
            after=after,
        )
        if spaced is g:
            return found
        for axis, margin in enumerate(op.before.data, 2):
            found = found.narrow(axis, margin, x.size(axis))
        return found

    def by_weight() -> Expr:
        count = x.rank - 2
        places, widths = range(3, 3 + count), range(3 + count, 3 + 2 * count)
        windows = _windows(x, op, weight.shape[2:], 0)
        if weight.dims[1] == 1 and weight.dims[0] == groups:
            summed = (g.spread(count) * windows).reduce("add", [0, *range(2, x.rank)])
            return summed.unsqueeze(1)
        windows = _in_groups(windows, 1, groups) if groups > 1 else windows.unsqueeze(1)
        patches = windows.permute([0, 1, 2, *widths, *places]).flatten(3 + count, 3 + 2 * count)
        rows = _in_groups(g, 1, groups).flatten(3, 3 + count)
        return (
            (rows @ patches.flatten(2, 3 + count).transposed())
            .reduce("add", [0])
            .reshape(weight.shape)
        )

    return step.each(by_source, by_weight)


def _spaced(
    g: Expr, x: Expr, op: ops.SlidingOp, reaches: Sequence[Size]
) -> tuple[Expr, tuple[int, ...], tuple[int, ...]]:
    """The cotangent with zeros for the positions that the strides skip, and its padding.

    If it is not `g` itself, a convolution of it gives the gradient of the padded source.
    """
    fixed = [reach for reach in reaches if isinstance(reach, int)]
    if len(fixed) == len(reaches) and set(op.strides.data) == {1}:
        before, after = (
            tuple(reach - margin for reach, margin in zip(fixed, margins.data, strict=True))
            for margins in (op.before, op.after)
        )
        if min(*before, *after) >= 0:
            return g, before, after
    margins = zip(x.shape[2:], op.before.data, op.after.data, reaches, strict=True)
    inner = whole = g.full(
        0, [*g.shape[:2], *(size + (a + b) + reach for size, a, b, reach in margins)]
    )
    for axis, (reach, stride) in enumerate(zip(reaches, op.strides.data, strict=True), 2):
        inner = inner.narrow(axis, reach, g.size(axis), stride)
    inner.write(g)
    return whole, (0,) * len(reaches), (0,) * len(reaches)


@rule(ops.PoolOp)
def _pool(step: Step) -> Contributions:
    op = step.op
    assert isinstance(op, ops.PoolOp)
    (x,), g, widths = step.operands, step.g, op.window.data
    if op.combine.data == "add":
        for axis in range(2, x.rank):
            g = _spread_over_windows(g, x.size(axis), op, axis)
        return [g]
    windows = _windows(x, op, widths, -math.inf)
    best = windows.flatten(x.rank, windows.rank).emit(ops.ArgReduceOp, axis=x.rank, combine="max")
    indices = [g.positions(0), g.positions(1)]
    for at, (stride, gap, before) in enumerate(
        zip(op.strides.data, op.dilations.data, op.before.data, strict=True)
    ):
        offset = best // product(widths[at + 1 :]) % widths[at]
        place = g.positions(at + 2) * stride - before + offset * gap
        # The padding wins only where all is minus infinity.
        indices.append(where(place < 0, place % gap, place).apply("min", x.size(at + 2) - 1))
    return [Piece(g, indices=tuple(indices))]


def _spread_over_windows(g: Expr, size: Size, op: ops.PoolOp, axis: int) -> Expr:
    """For each of `size` positions on an axis, the sum of `g` over the windows that hold it."""
    settings = op.window, op.strides, op.dilations, op.before
    width, stride, gap, before = (setting.data[axis - 2] for setting in settings)
    places, reach = (g.iota(size) + before).spread(1), (width - 1) * gap + 1
    windows = places // stride - g.iota(-(-reach // stride))
    offsets = places - windows * stride
    holds = (
        (windows >= 0) & (windows < g.size(axis)) & (offsets < reach) & (offsets % gap).equals(0)
    )
    picked = g.gather([where(holds, windows, 0)], axis)
    return where(holds.spread(g.rank - 1 - axis), picked, 0).reduce("add", [axis + 1])
