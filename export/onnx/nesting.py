"""Lays deeply nested branches side by side, as a long `elif` chain needs.

Protocol Buffers read messages up to 100 deep, and each branch or loop adds three.
"""

from collections.abc import Sequence

from xdsl.ir import Block, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import error_at

MOST_LEVELS = 24


def limit_nesting(graph: Graph) -> None:
    _fit(graph.block, MOST_LEVELS)


def _fit(block: Block, room: int) -> None:
    pending = [op for op in block.ops if op.regions]
    while pending:
        op = pending.pop()
        if _height(op) <= room:
            continue
        if not room:
            raise error_at(
                op, f"an ONNX model cannot nest more than {MOST_LEVELS} loops and branches"
            )
        inner = max((inner for region in op.regions for inner in region.ops), key=_height)
        if isinstance(op, ops.IfOp) and isinstance(inner, ops.IfOp) and _height(inner) > 1:
            pending += [op, *_lift(op, inner)]
        else:
            for region in op.regions:
                _fit(region.block, room - 1)


def _height(op: Operation) -> int:
    height, level = 0, [op]
    while any(found.regions for found in level):
        level = [inner for found in level for region in found.regions for inner in region.ops]
        height += 1
    return height


def _lift(outer: ops.IfOp, inner: ops.IfOp) -> list[Operation]:
    """Run what leads up to `inner`, and each of its sides, in branches before `outer`."""
    build, block = Builder.before(outer), inner.parent
    assert block is not None
    reached = _taken(build, outer, block)
    earlier = structure.body_of(block)[: block.get_operation_index(inner)]
    lifted = [_run_only_if(build, reached, earlier)]
    for region in inner.regions:
        condition = build.value(ops.AndOp, reached, _taken(build, inner, region.block))
        lifted.append(_run_only_if(build, condition, structure.body_of(region.block)))
    return lifted


def _taken(build: Builder, op: ops.IfOp, side: Block) -> SSAValue:
    return op.condition if side is op.then.block else build.value(ops.NotOp, op.condition)


def _run_only_if(build: Builder, condition: SSAValue, operations: Sequence[Operation]) -> Operation:
    """Move the operations to a new branch, whose results their other users get."""
    taken, skipped = Block(), Block()
    for op in operations:
        structure.detach(op)
        # Constants stay constants for their users, since many rules look at them.
        if isinstance(op, ops.DeclaredOp):
            build.insert(op)
        else:
            taken.add_op(op)
    outside = {
        result: [use for use in result.uses if not taken.is_ancestor(use.operation)]
        for op in taken.ops
        for result in op.results
    }
    needed = [result for result, uses in outside.items() if uses]
    types = [result.type for result in needed]
    with build.inside(taken):
        build.add(ops.YieldOp, *needed)
    with build.inside(skipped):
        build.add(ops.YieldOp, *map(build.undefined, types))
    results = build.add(ops.IfOp, condition, types=types, blocks=[taken, skipped])
    for old, new in zip(needed, results, strict=True):
        for use in outside[old]:
            use.operation.operands[use.index] = new
    made = taken.parent_op()
    assert made is not None
    return made
