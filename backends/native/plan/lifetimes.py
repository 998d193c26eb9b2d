"""When each tensor and list is last used, and whether its memory outlasts its block."""

from bisect import bisect_right
from collections import defaultdict

from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, SSAValue

from tensorscript.backends.native.plan.placement import Placement, Placements
from tensorscript.ir import ops
from tensorscript.ir.edit import structure
from tensorscript.ir.ops.base import references
from tensorscript.ir.ops.lists import item_type
from tensorscript.ir.types import NumberType

# These hand their operands to something that may hold them for longer.
_KEEPING = (
    ops.YieldOp,
    ReturnOp,
    ops.LoopOp,
    ops.CallOp,
    ops.CheckOp,
    ops.SuspendOp,
    ops.ListOp,
    ops.ListWriteOp,
)


class Lifetimes:
    """The last use of each value in one function.

    A view or a formula holds no reference: it keeps its operands alive instead.
    """

    def __init__(self, function: FuncOp, placements: Placements) -> None:
        operations = self._operations = list(function.body.walk())
        self._positions = {op: position for position, op in enumerate(operations)}
        self._last: dict[SSAValue, int] = {}
        self.kept: set[SSAValue] = set()
        # Items that need no reference of their own: their list holds them for long enough.
        self.borrowed: set[SSAValue] = set()
        self._removals = [self._positions[op] for op in operations if _may_remove_items(op)]
        for op in reversed(operations):
            self._note_uses(op, placements)
        # What to release after each operation, or at the start of a block.
        self.dying: dict[Operation | Block, list[SSAValue]] = defaultdict(list)
        for block in function.walk_blocks():
            self._note_deaths(block)

    def is_last_operand_use(self, value: SSAValue, op: Operation) -> bool:
        """Whether nothing needs the value once `op` has taken its operands."""
        return self._last.get(value) == self._positions[op] and structure.home(value) is op.parent

    def _note_uses(self, op: Operation, placements: Placements) -> None:
        used = references(op.operands)
        if not used or isinstance(op, ops.SizeOp):
            return
        until, is_view = self._positions[op], isinstance(op, ops.ViewOp | ops.ViewOrCopyOp)
        if isinstance(op, ops.GetOp) and self._stays_in_list(op):
            self.borrowed.add(op.result)
        if isinstance(op, ops.ValueOp) and (
            is_view
            or op.result in self.borrowed
            or placements[op.result] in (Placement.FUSED, Placement.ROW)
        ):
            until = self._last.get(op.result, until)
        for value in used:
            self._last[value] = max(until, self._last.get(value, until))
        if isinstance(op, _KEEPING) or (is_view and op.results[0] in self.kept):
            self.kept.update(used)

    def _stays_in_list(self, op: ops.GetOp) -> bool:
        """Whether no list can lose an item while this one is in use."""
        start = self._positions[op]
        user = self._operations[self._last.get(op.result, start)]
        while user.parent is not op.parent:
            user = next(structure.ancestors(user))
        end = self._positions[user.next_op] - 1 if user.next_op else self._positions[user]
        return bisect_right(self._removals, start) == bisect_right(self._removals, end)

    def _note_deaths(self, block: Block) -> None:
        members = list(block.ops)
        starts = [self._positions[op] for op in members]
        for value in references([*block.args, *(r for op in members for r in op.results)]):
            if value in self._last:
                self.dying[members[bisect_right(starts, self._last[value]) - 1]].append(value)
            else:
                self.dying[value.owner].append(value)


def _may_remove_items(op: Operation) -> bool:
    if isinstance(op, ops.SetOp | ops.TruncateOp):
        return not isinstance(item_type(op.target), NumberType)
    return isinstance(op, ops.CallOp | ops.SuspendOp)
