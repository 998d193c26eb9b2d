"""Shadows: memory for the gradients of what the program reaches under names known only at run time.

The forward pass makes them, full of zeros, and passes them on beside their values. So the backward
pass finds the right one through any list, branch, loop or call, and only has to add to it.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

from xdsl.ir import Attribute, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder, loop_body
from tensorscript.ir.edit.companions import after
from tensorscript.ir.ops.lists import item_type
from tensorscript.ir.types import FLOAT, INT, ListType, TensorType, tensor_type
from tensorscript.passes.autodiff.activity import Activity, is_list
from tensorscript.passes.autodiff.collecting import is_collected
from tensorscript.passes.autodiff.expressions import Expr, each_trip, new_list
from tensorscript.passes.autodiff.history import History, Overwrites
from tensorscript.passes.autodiff.mirror import Mirror


class Shadows(Mirror):
    """The shadows of the active lists, and of the tensors that `Activity` finds to be shared.

    That of a float in a list is a tensor of rank 0.
    """

    def __init__(self, history: History, activity: Activity, overwrites: Overwrites) -> None:
        super().__init__(history, activity)
        self.overwrites = overwrites
        # The values without a shadow that each operation passes on, with the one made for that.
        self.boxes: dict[Operation, list[tuple[SSAValue, SSAValue]]] = defaultdict(list)
        # The shadow list as it was when an operation read or made all of a list.
        self.snapshots: dict[Operation, SSAValue] = {}
        self.collected = set(filter(partial(is_collected, activity), activity.active))

    def has_twin(self, value: SSAValue) -> bool:
        activity = self.activity
        if value in self.collected:
            return False
        return value in activity.active and (is_list(value) or value in activity.shared)

    def twin_type(self, found: Attribute) -> Attribute:
        if isinstance(found, ListType):
            return ListType(self.twin_type(found.item))
        if isinstance(found, TensorType) and found.rank:
            return super().twin_type(found)
        return tensor_type("array", found.dtype if isinstance(found, TensorType) else "float64", ())

    def blank(self, like: Expr) -> Expr:
        if is_list(like.value) or like.rank:
            return super().blank(like)
        # A back end may pass a lone element by value, where the shadow must keep its address.
        vector = like.build.value(ops.FullOp, 0, 1, dtype=like.dtype)
        return Expr(like.build, vector).select(0, 0)

    def handed(self, value: SSAValue, user: Operation) -> SSAValue:
        if self._is_view_of_shadowed(value):
            return self.twin(value)
        box = self.blank(Expr(Builder.before(user), value)).value
        if value in self.activity.active:
            self.boxes[user].append((value, box))
        return box

    def compute(self, op: Operation) -> None:
        if isinstance(op, ops.ConcatListOp) and op.source in self.collected:
            return
        if isinstance(op, ops.ConcatListOp | ops.FromListOp | ops.ToListOp):
            items = op.result if isinstance(op, ops.ToListOp) else op.source
            build = after(op.result)
            twin = Expr(build, self.twin(items))
            is_changed = self.overwrites.is_overwritten(items, op)
            self.snapshots[op] = (copied_list(twin) if is_changed else twin).value
        elif isinstance(op, ops.ViewOrCopyOp) and self.aliases_source(op):
            source = self.twin(op.source)
            self.twins[op.result] = self.viewed(op, Expr(after(op.result), source)).value

    def aliases_source(self, op: ops.ViewOrCopyOp) -> bool:
        """Whether the result's shadow is the same reshaping of the operand's: a view or a copy."""
        is_own = op.result in self.activity.inputs or not self.has_twin(op.result)
        return not is_own and self._is_view_of_shadowed(op.source)

    def _is_view_of_shadowed(self, value: SSAValue) -> bool:
        activity = self.activity
        is_plain = not any(map(activity.overlaps, activity.views_of(value)))
        return is_plain and self.has_twin(activity.root(value))


def copied_list(items: Expr) -> Expr:
    return mapped(items, item_type(items.value), lambda item: item)


def mapped(items: Expr, found: Attribute, function: Callable[[Expr], Expr]) -> Expr:
    """A new list of the function's results, which have the type `found`."""
    results = new_list(items.build, found)
    with each_trip(items.build, items.length()) as at:
        results.append(function(items.get(at)))
    return results


def add_to_shadow(shadow: Expr, cotangent: Expr) -> None:
    if not is_list(shadow.value):
        shadow.write(shadow + cotangent)
        return
    with each_trip(shadow.build, shadow.length()) as at:
        add_to_shadow(shadow.get(at), cotangent.get(at))


def emptied(shadow: Expr, found: Attribute) -> Expr:
    """What a shadow holds, as a value of the type `found`. The shadow is left full of zeros."""
    if isinstance(found, ListType):
        return mapped(shadow, found.item, lambda item: emptied(item, found.item))
    held = shadow.item() if found == FLOAT else shadow.copy()
    shadow.write(0)
    return held


def add_parts(shadows: Expr, g: Expr, op: ops.ConcatListOp) -> None:
    """Add to the shadow of each item its part of the gradient of their concatenation."""
    build, axis = g.build, op.axis.data
    if op.stack.data:
        with each_trip(build, shadows.length()) as at:
            add_to_shadow(shadows.get(at), g.select(axis, at))
        return
    with build.inside(loop_body([INT])) as body:
        at, start = (Expr(build, argument) for argument in body.args)
        shadow = shadows.get(at)
        length = shadow.size(axis)
        add_to_shadow(shadow, g.narrow(axis, start, length))
        build.add(ops.YieldOp, True, (start + length).value)
    build.add(ops.LoopOp, shadows.length().value, True, 0, types=[INT], blocks=[body])
