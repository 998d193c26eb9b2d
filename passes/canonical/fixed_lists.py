"""Turns lists whose structure is known, and that go nowhere, into the values of their items."""

from collections import defaultdict
from collections.abc import Sequence

from xdsl.ir import Block, Operation, OpResult, SSAValue, Use

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.ops.lists import item_type
from tensorscript.passes.rewriter import Rewriter, can_stand_for, conform

# The current items of each list.
Items = dict[SSAValue, list[SSAValue]]
Slot = tuple[SSAValue, int]


def dissolve_fixed_lists(graph: Graph) -> bool:
    lists = [op for op in graph.module.walk() if isinstance(op, ops.ListOp) and _is_fixed(op)]
    if not lists:
        return False
    rewriter = Rewriter(graph)
    walk = _Walk(rewriter, lists)
    for function in graph.functions.values():
        walk.block(function.body.block, {})
    for op in lists:
        rewriter.erase(op)
    return rewriter.finish()


def _position(value: SSAValue) -> int | None:
    number = ops.constant_number(value)
    return None if number is None else int(number)


def _is_fixed(op: ops.ListOp) -> bool:
    wanted = item_type(op.result)
    return all(can_stand_for(item, wanted) for item in op.items) and all(
        _keeps_structure_known(use, op) for use in op.result.uses
    )


def _keeps_structure_known(use: Use, made: ops.ListOp) -> bool:
    user = use.operation
    if use.index != 0:
        return False
    if isinstance(user, ops.SetOp | ops.AppendOp) and not can_stand_for(
        user.item, item_type(made.result)
    ):
        return False
    if isinstance(user, ops.AppendOp | ops.TruncateOp) and user.parent is not made.parent:
        return False
    if isinstance(user, ops.GetOp | ops.SetOp | ops.TruncateOp):
        return _position(user.operands[1]) is not None
    return isinstance(user, ops.AppendOp | ops.LengthOp | ops.ConcatListOp)


class _Walk:
    def __init__(self, rewriter: Rewriter, lists: Sequence[ops.ListOp]) -> None:
        self._rewriter = rewriter
        self._lists = {op.result for op in lists}
        # For each branch and loop, the items of earlier lists that it assigns.
        self._assigned: dict[Operation, dict[Slot, None]] = defaultdict(dict)
        for made in lists:
            for use in made.result.uses:
                if isinstance(use.operation, ops.SetOp):
                    self._note_assignment(use.operation, made)

    def _note_assignment(self, op: ops.SetOp, made: ops.ListOp) -> None:
        for around in structure.ancestors(op):
            if around is made.parent_op():
                break
            self._assigned[around][made.result, _position(op.index) or 0] = None

    def block(self, block: Block, items: Items) -> None:
        for op in block.ops:
            if op.regions:
                self._regions(op, items)
            elif isinstance(op, ops.ListOp):
                if op.result in self._lists:
                    items[op.result] = list(op.items)
            elif op.operands and op.operands[0] in self._lists:
                self._rewriter.replace(op, self._apply(op, items[op.operands[0]]))

    def _apply(self, op: Operation, held: list[SSAValue]) -> list[SSAValue]:
        """Do what the operation does to the list. What is out of range never runs."""
        build = Builder.before(op)
        if isinstance(op, ops.LengthOp):
            return [build.operand(len(held))]
        if isinstance(op, ops.ConcatListOp):
            joined = _join(op, held, build)
            self._rewriter.suspect(joined.op)
            return [joined]
        if isinstance(op, ops.AppendOp):
            held.append(op.item)
            return []
        position = _position(op.operands[1]) or 0
        if isinstance(op, ops.GetOp):
            inside = 0 <= position < len(held)
            return [held[position] if inside else build.undefined(op.result.type)]
        if isinstance(op, ops.TruncateOp):
            del held[position:]
        elif 0 <= position < len(held):
            held[position] = op.operands[2]
        return []

    def _regions(self, op: Operation, items: Items) -> None:
        slots = [(key, at) for key, at in self._assigned.get(op, ()) if 0 <= at < len(items[key])]
        before = [items[key][at] for key, at in slots]
        if isinstance(op, ops.LoopOp):
            structure.add_operands(op, before)
            body = op.body.block
            before = [body.insert_arg(item_type(key), len(body.args)) for key, _ in slots]
        for region in op.regions:
            _assign(items, slots, before)
            self.block(region.block, items)
            after = [items[key][at] for key, at in slots]
            structure.add_operands(structure.terminator(region.block), after)
        _assign(items, slots, [structure.add_result(op, item_type(key)) for key, _ in slots])


def _assign(items: Items, slots: Sequence[Slot], values: Sequence[SSAValue]) -> None:
    for (key, position), value in zip(slots, values, strict=True):
        items[key][position] = value


def _join(op: ops.ConcatListOp, parts: Sequence[SSAValue], build: Builder) -> OpResult:
    axis = op.axis.data
    parts = [conform(build, part, op.part_type()) for part in parts]
    if not parts:
        return build.insert(ops.UndefinedOp.of([], op.result_types)).result
    if op.stack.data:
        parts = [build.value(ops.UnsqueezeOp, part, axis=axis) for part in parts]
    return build.insert(ops.ConcatOp.of(parts, op.result_types, axis=axis)).result
