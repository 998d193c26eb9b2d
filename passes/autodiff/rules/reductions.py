"""The rules of reductions and scans."""

import math
from collections.abc import Sequence

from tensorscript.ir import ops
from tensorscript.passes.autodiff.contributions import Piece
from tensorscript.passes.autodiff.expressions import Expr, concat, each_trip, either, where
from tensorscript.passes.autodiff.rules.table import Contributions, Step, rule


def along(values: Expr, places: Expr, axis: int) -> Piece:
    """The values, each at its place on one axis. `places` has their shape."""
    indices = [places if at == axis else values.positions(at) for at in range(values.rank)]
    return Piece(values, indices=tuple(indices))


def _is_same(x: Expr, extreme: Expr) -> Expr:
    """Where an element is the extreme, which is NaN if any of them is."""
    return x.equals(extreme) | (x.differs(x) & extreme.differs(extreme))


def _products_before(x: Expr, axis: int) -> Expr:
    """The product of the elements before each one."""
    shape = [1 if at == axis else size for at, size in enumerate(x.shape)]
    return concat([x.full(1, shape), x], axis).narrow(axis, 0, x.size(axis)).scan("mul", axis)


def _shared_by_ties(step: Step, axes: Sequence[int]) -> Expr:
    wins = _is_same(step.operands[0], step.results[0].unsqueeze(*axes))
    return where(
        wins, step.g.unsqueeze(*axes) / wins.cast("int64").sum(*axes).cast(step.g.dtype), 0
    )


@rule("median")
def _median(step: Step) -> Contributions:
    return [_shared_by_ties(step, range(step.operands[0].rank))]


@rule("extreme_at")
def _extreme_at(step: Step) -> Contributions:
    (x, indices, _), axis = step.operands, step.axis
    is_picked = x.positions(axis).equals(indices.unsqueeze(axis))
    return [where(is_picked, step.g.unsqueeze(axis), 0)]


@rule("extreme_over")
def _extreme_over(step: Step) -> Contributions:
    """Ties share the gradient. Nothing equals a NaN, so all of its row gets NaN."""
    x, y, g = step.operands[0], step.results[0], step.g
    axes = [axis for axis in range(x.rank) if int(step.setting("axes")) >> axis & 1]
    if y.rank < x.rank:
        y, g = y.unsqueeze(*axes), g.unsqueeze(*axes)
    wins = x.equals(y)
    counts = wins.cast("int64").sum(*axes)
    is_lost = counts.equals(0) if step.is_certain else counts.equals(0) & g.differs(0)
    return [where(wins, g / counts.cast(g.dtype), where(is_lost, y, 0))]


@rule(ops.ReduceOp)
def _reduce(step: Step) -> Contributions:
    assert isinstance(step.op, ops.ReduceOp)
    (x,), axes, combine = step.operands, step.op.axes.data, step.op.combine.data
    g = step.g.unsqueeze(*axes)
    if combine == "add" or not axes:
        return [g.stretched(x)]
    if combine != "mul":
        return [_shared_by_ties(step, axes)]
    # No division, so that zeros need no care.
    order = [*(at for at in range(x.rank) if at not in axes), *axes]
    moved, last = x.permute(order), x.rank - len(axes)
    rows = moved.flatten(last, x.rank)
    others = _products_before(rows, last) * _products_before(rows.flip(last), last).flip(last)
    others = others.reshape(moved.shape).permute([order.index(at) for at in range(x.rank)])
    # PyTorch does divide if there is no zero, and so gets NaN for an element that is not finite.
    is_defined = (abs(x) < math.inf) | x.equals(0).reduce("max", range(x.rank))
    return [g * where(is_defined, others, math.nan)]


def _sums_from(g: Expr, axis: int) -> Expr:
    return g.flip(axis).scan("add", axis).flip(axis)


def _by_division(x: Expr, y: Expr, g: Expr, axis: int) -> Expr:
    """PyTorch's gradient of a running product with zeros, which decides where there is NaN."""
    zeros = x.equals(0).cast("int64").scan("add", axis)
    is_before, is_between = zeros.equals(0), zeros.equals(1)
    is_first = is_between & x.equals(0)
    before = _sums_from(where(is_before, g * y, 0), axis) / where(is_before, x, 1)
    after = where(is_between & ~is_first, x, 1).scan("mul", axis) * where(is_between, g, 0)
    at_first = after.sum(axis) * _products_before(x, axis)
    return where(is_before, before, where(is_first, at_first, 0))


@rule(ops.ScanOp)
def _scan(step: Step) -> Contributions:
    assert isinstance(step.op, ops.ScanOp)
    (x,), (y,), g, axis = step.operands, step.results, step.g, step.axis
    if step.op.combine.data == "add":
        return [_sums_from(g, axis)]
    if step.op.combine.data != "mul":
        return [along(g, where(_is_same(x, y), x.positions(axis), 0).scan("max", axis), axis)]

    def with_zeros() -> Expr:
        later, last = g.copy(), x.size(axis) - 1
        with each_trip(g.build, last) as trip:
            row = later.select(axis, last - 1 - trip)
            row.write(row + x.select(axis, last - trip) * later.select(axis, last - trip))
        exact = later * _products_before(x, axis)
        is_finite = (abs(x) < math.inf).reduce("min", [axis], keep=True)
        return where(is_finite, exact, _by_division(x, y, g, axis))

    has_zero = x.equals(0).reduce("max", range(x.rank)).item()
    return [either(has_zero, with_zeros, lambda: _sums_from(g * y, axis) / x)]
