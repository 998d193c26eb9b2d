"""Writes through a view that may show one element in several places, such as an `expand`."""

from collections.abc import Collection

from xdsl.ir import SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.origins import traverse, viewed
from tensorscript.ir.builder import Builder, Operand
from tensorscript.ir.edit.companions import Companions, add_check
from tensorscript.ir.errors import UnsupportedLimitError
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import dims_of
from tensorscript.passes.autodiff.activity import Activity, source_of
from tensorscript.passes.autodiff.expressions import Expr, product, raw

_REFUSAL = (
    "a gradient cannot follow this write to an expanded tensor that a branch, a loop or a list has "
    "given. Write to a `clone()` of it, or to the tensor that was expanded"
)


def is_repeating(value: SSAValue) -> bool:
    return isinstance(value.owner, ops.ExpandOp | ops.WindowOp)


def separate_written_views(activity: Activity) -> bool:
    """Give each write its own views, since what it writes is apart and what others read is not.

    It tells whether the graph has changed.
    """
    is_changed = False
    for op in (op for found in activity.writes.values() for op in found if activity.is_active(op)):
        views = list(activity.views_of(op.operands[0]))
        while views and not is_repeating(views[-1]):
            views.pop()
        if all(view.has_one_use() for view in views):
            continue
        build, value, is_changed = Builder.before(op), source_of(views[-1]), True
        for view in reversed(views):
            assert isinstance(view.owner, ops.ValueOp)
            value = build.insert(view.owner.clone({source_of(view): value})).result
        op.operands[0] = value
    return is_changed


class _Stretched(Companions):
    """Has bit 2 if a tensor shows an element twice, and bit 1 if its memory is read elsewhere."""

    def __init__(self, graph: Graph, read_later: Collection[SSAValue]) -> None:
        super().__init__(graph)
        self._read_later = read_later

    def start(self, value: SSAValue, build: Builder) -> Operand:
        op = value.owner
        if not isinstance(op, ops.ViewOp | ops.ViewOrCopyOp):
            return 0
        found = Expr(build, self.of(op.source, build))
        if isinstance(op, ops.ViewOrCopyOp):
            # What shows an element twice is copied, unless that axis stays as it is.
            is_kept = isinstance(op, ops.ReshapeOp) and _has_axes_of(value, op.source)
            return found.value if is_kept else found.apply("and", 1).value
        if not is_repeating(value):
            return found.value
        new, old = (product(Expr(build, it).shape) for it in (value, op.source))
        is_more = Expr(build, build.operand(raw(new))) > old
        is_read = viewed(value)[-1] in self._read_later
        bits = build.value(ops.WhereOp, is_more.value, 2, int(is_read))
        return found.apply("or", Expr(build, bits)).value


def _has_axes_of(value: SSAValue, source: SSAValue) -> bool:
    return sum(it != 1 for it in dims_of(value)) == sum(it != 1 for it in dims_of(source))


def refuse_handed_writes(graph: Graph, activity: Activity) -> bool:
    """Check at run time that no write gets such a view under another name, unless it is harmless.

    It tells whether the graph has changed.
    """
    handed = [
        (source, receiver, op)
        for source, receiver, op in activity.handovers
        if receiver in activity.written
        and receiver in activity.active
        and any(map(activity.overlaps, activity.views_of(source)))
    ]
    if not handed:
        return False
    receivers = {receiver for _, receiver, _ in handed}
    writes = [
        op
        for root, found in activity.writes.items()
        if not receivers.isdisjoint(traverse([root], lambda it: activity.origins.get(it, ())))
        for op in found
    ]
    read_later = {
        root
        for source, _, op in handed
        if activity.is_read_after(root := activity.root(source), op)
    }
    flags = _Stretched(graph, read_later)
    for op in writes:
        build = Builder.before(op)
        is_plain = build.value(ops.EqOp, flags.of(activity.root(op.operands[0]), build), 0)
        add_check(build, is_plain, UnsupportedLimitError, _REFUSAL)
    flags.finish()
    return True
