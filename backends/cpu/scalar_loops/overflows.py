"""Finds the branches that only an integer overflow takes, which the quick schedules leave out."""

from collections.abc import Iterator

from xdsl.ir import Block, Operation, Region, SSAValue

from tensorscript.ir import ops


def _without_overflow(condition: SSAValue) -> bool | None:
    op = condition.owner
    if isinstance(op, ops.OverflowsOp):
        return False
    if not isinstance(op, ops.NotOp | ops.AndOp | ops.OrOp):
        return None
    outcomes = set(map(_without_overflow, op.operands))
    if len(outcomes) > 1 or (outcome := outcomes.pop()) is None:
        return None
    return outcome != isinstance(op, ops.NotOp)


def guards_overflow(check: ops.CheckOp) -> bool:
    """Whether it can fail only if something overflows."""
    return _without_overflow(check.condition) is True


def usual_side(op: ops.IfOp) -> Region | None:
    """The side of a branch that is taken unless something overflows, if it tests only that."""
    outcome = _without_overflow(op.condition)
    return None if outcome is None else op.regions[not outcome]


def usual_operations(block: Block) -> Iterator[Operation]:
    """The operations in the block, at any depth, that run as long as nothing overflows."""
    for op in block.ops:
        yield op
        side = usual_side(op) if isinstance(op, ops.IfOp) else None
        for region in op.regions if side is None else [side]:
            yield from usual_operations(region.block)
