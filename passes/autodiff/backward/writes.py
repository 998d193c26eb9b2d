"""The reverse of a write: the gradient of what was stored moves from the target to the source."""

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.dependence import holds_floats, is_stopped
from tensorscript.ir.analysis.gradient_flow import holds_torch_tensors
from tensorscript.ir.analysis.origins import traverse
from tensorscript.ir.types import type_of_tensor
from tensorscript.passes.autodiff.backward.adjoints import Adjoints, Cotangent
from tensorscript.passes.autodiff.expressions import Expr, where
from tensorscript.passes.autodiff.shadows import emptied


def undo_write(op: ops.WriteOp, adjoints: Adjoints) -> list[Operation]:
    """Gives the earlier operations that this has reversed too."""
    activity, target, source = adjoints.activity, op.target, op.source
    if source is target:  # the second half of `x[i] += y`
        return []
    if (change := _increment(op)) is not None:
        # What the target held keeps its gradient.
        if change.rhs in activity.active and (total := adjoints.current(target)):
            g = -total.value if isinstance(change, ops.SubOp) else total.value.copy()
            _add_broadcast(adjoints, change.rhs, Cotangent(g, total.doubts))
        return [change]
    if activity.root(target) is target and adjoints.is_here(target):
        total = adjoints.take(target)
        if total and loses_history(op):
            adjoints.add(target, adjoints.expr(target).zeros(), total.doubts)
    elif total := adjoints.current(target):
        total = Cotangent(emptied(adjoints.accumulator(target), target.type), total.doubts)
    if total:
        _add_broadcast(adjoints, source, total)
    return []


def loses_history(op: ops.WriteOp) -> bool:
    """Whether PyTorch sends zeros to what made the target, which nothing else here would reach."""
    target = op.target
    if not holds_torch_tensors(target, floating=True) or isinstance(target.owner, ops.FullOp):
        return False

    def operands(value: SSAValue) -> Sequence[SSAValue]:
        maker = value.owner
        if not isinstance(maker, ops.ValueOp | ops.CompositeOp) or is_stopped(value):
            return ()
        return list(filter(holds_floats, maker.operands)) if maker.parent is op.parent else ()

    return target not in traverse([op.source], operands)


def undo_scatter(op: ops.ScatterOp, indices: Sequence[Expr], adjoints: Adjoints) -> None:
    """For a scatter that sets or adds."""
    if (total := adjoints.current(op.target)) is None:
        return
    g = total.value.gather(indices, op.axis.data)
    if op.combine.data == "set":
        held = adjoints.accumulator(op.target)
        # PyTorch gives a gradient to values that a later one overwrites too.
        if type_of_tensor(op.target).kind != "torch" and op.values in adjoints.activity.active:
            g = _of_last_stores(g, held, indices, op.axis.data)
        held.scatter(0, indices, op.axis.data, "set")
    _add_broadcast(adjoints, op.values, Cotangent(g, total.doubts))


def _add_broadcast(adjoints: Adjoints, source: SSAValue, total: Cotangent) -> None:
    if source in adjoints.activity.active:
        adjoints.add(source, total.value.summed_to(adjoints.expr(source).dims), total.doubts)


def _increment(op: ops.WriteOp) -> ops.BinaryOp | None:
    """The sum or the difference, if the write is `target += x` or `target -= x`."""
    total = op.source.owner
    if not isinstance(total, ops.AddOp | ops.SubOp) or not op.source.has_one_use():
        return None
    if total.lhs is not op.target or total.parent is not op.parent:
        return None
    between = total.next_op
    while isinstance(between, ops.ValueOp) and not between.WRITES:
        between = between.next_op
    return total if between is op else None


def _of_last_stores(g: Expr, scratch: Expr, indices: Sequence[Expr], axis: int) -> Expr:
    """Zero for each value of a scatter that a later one replaces. It writes where that does."""
    rank = max(index.rank for index in indices)
    last: Expr | None = None
    # One axis at a time, so that the positions stay exact as floats.
    for along in range(axis, axis + rank):
        if g.dims[along] != 1:
            places = g.positions(along).cast(g.dtype)
            scratch.scatter(places, indices, axis, "set")
            is_last = scratch.gather(indices, axis).equals(places)
            last = is_last if last is None else last & is_last
    return g if last is None else where(last, g, 0)
