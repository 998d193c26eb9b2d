"""Lists that only collect tensors to be joined, as a recurrent layer's outputs are.

They need no shadow: the gradient of each item is a view of that of the whole.
"""

from xdsl.ir import SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder, loop_body
from tensorscript.ir.types import INT
from tensorscript.passes.autodiff.activity import Activity
from tensorscript.passes.autodiff.expressions import Expr, Size, new_list


def is_collected(activity: Activity, value: SSAValue) -> bool:
    """Whether it is a list that is appended to, and then joined once in the block that made it."""
    made, positions = value.owner, activity.positions
    if not isinstance(made, ops.ListOp) or made not in positions:
        return False
    if value in activity.shared or value in activity.inputs:
        return False
    joins, last = [], 0
    for op, index in ((use.operation, use.index) for use in value.uses):
        if isinstance(op, ops.AppendOp) and not index and op in positions:
            last = max(last, positions[op])
        elif not isinstance(op, ops.LengthOp | ops.GetOp | ops.ConcatListOp):
            return False
        elif op.result in activity.active:
            joins.append(op)
    if len(joins) != 1 or not isinstance(joins[0], ops.ConcatListOp):
        return False
    return joins[0].parent is made.parent and positions[joins[0]] > last


class Parts:
    """The gradient of a collected list's items, given that of their concatenation."""

    def __init__(self, op: ops.ConcatListOp, whole: Expr) -> None:
        self._axis, self._whole = op.axis.data, whole
        self._starts = None if op.stack.data else Expr(whole.build, _starts(op))

    def part(self, position: Size, like: Expr) -> Expr:
        if self._starts is None:
            return self._whole.select(self._axis, position)
        return self._whole.narrow(self._axis, self._starts.get(position), like.size(self._axis))


def _starts(op: ops.ConcatListOp) -> SSAValue:
    """Have the forward pass list where each item starts in the concatenation."""
    build = Builder.before(op)
    items, starts = Expr(build, op.source), new_list(build, INT)
    with build.inside(loop_body([INT])) as body:
        at, start = (Expr(build, argument) for argument in body.args)
        starts.append(start)
        build.add(ops.YieldOp, True, (start + items.get(at).size(op.axis.data)).value)
    build.add(ops.LoopOp, items.length().value, True, 0, types=[INT], blocks=[body])
    return starts.value
