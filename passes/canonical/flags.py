"""Removes tests of the flags that `break`, `return`, `try` and optional values leave behind."""

from itertools import islice

from xdsl.ir import Block, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.edit import structure
from tensorscript.ir.edit.structure import body_of, terminator
from tensorscript.ir.text.info import NodeInfo
from tensorscript.passes.canonical.branches import is_cheap
from tensorscript.passes.rewriter import Rewriter

# How many operations may lie between the two that a rule looks at.
_REACH = 32
# Threading nests branches, and xDSL cannot print or parse them very deep.
_DEEPEST = 16
# A branch is simplified again each time that it takes one in, so it must not grow without end.
_MOST_INNER_BRANCHES = 32


def thread_next_branch(first: ops.IfOp, rewriter: Rewriter) -> bool:
    """Move the following branch into this one's sides, where they decide it.

    It does so only if that duplicates no work, and tells whether it did.
    """
    between: list[Operation] = []
    second = first.next_op
    while second is not None and is_cheap(second) and len(between) < _REACH:
        between.append(second)
        second = second.next_op
    if not isinstance(second, ops.IfOp) or sum(1 for _ in structure.ancestors(first)) > _DEEPEST:
        return False
    outcomes = [_outcome(second.condition, first, side) for side in (True, False)]
    for taken, region in (True, second.then), (False, second.otherwise):
        copies = sum(outcome in (None, taken) for outcome in outcomes)
        if copies > 1 and not all(isinstance(op, ops.DeclaredOp) for op in body_of(region.block)):
            return False
    same_types = all(terminator(r.block).operand_types == first.result_types for r in first.regions)
    if outcomes == [None, None] or not same_types or _is_large(first):
        return False
    for region in first.regions:
        _append_copies([*between, second], first, region.block)
    rewriter.replace(second, [structure.add_result(first, found) for found in second.result_types])
    return True


def _is_large(branch: ops.IfOp) -> bool:
    inner = (op for op in branch.walk() if isinstance(op, ops.IfOp))
    return next(islice(inner, _MOST_INNER_BRANCHES, None), None) is not None


def _outcome(value: SSAValue, branch: ops.IfOp, side: bool, depth: int = 3) -> int | float | None:
    """The number that the value is when the branch has taken this side, if that is plain."""
    op = value.owner
    if value is branch.condition:
        return side
    if op is branch:
        return ops.constant_number(
            ops.yielded(branch.regions[not side])[branch.results.index(value)]
        )
    if (
        depth
        and isinstance(op, ops.NotOp | ops.EqOp | ops.NeOp)
        and value.type == branch.condition.type
    ):
        found = [_outcome(operand, branch, side, depth - 1) for operand in op.operands]
        if None in found:
            return None
        return (
            not found[0] if len(found) == 1 else (found[0] == found[1]) == isinstance(op, ops.EqOp)
        )
    return ops.constant_number(value)


def _append_copies(operations: list[Operation], branch: ops.IfOp, block: Block) -> None:
    end = terminator(block)
    values: dict[SSAValue, SSAValue] = dict(zip(branch.results, end.operands, strict=True))
    for op in operations:
        block.insert_op_before(op.clone(values), end)
    structure.add_operands(end, [values[result] for result in operations[-1].results])


def advance_check(check: ops.CheckOp, rewriter: Rewriter) -> None:
    """Move a check before the branches that it decides, if nothing can tell it came early."""
    if not check.condition.has_more_than_one_use():
        return
    needed = {value.owner for value in check.operands}
    op, earliest = check.prev_op, None
    for _ in range(_REACH):
        if op is None or op in needed:
            break
        if isinstance(op, ops.IfOp) and op.condition is check.condition:
            # The check fails only after the other side has run.
            if any(NodeInfo(inner).has_effects for inner in op.otherwise.block.ops):
                break
            earliest = op
        elif NodeInfo(op).has_effects:
            break
        op = op.prev_op
    if earliest is not None:
        structure.move_before([check], earliest)
        rewriter.changed = True
