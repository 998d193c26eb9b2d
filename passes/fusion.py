"""Gathers chains of elementwise operations, with a reduction at the end, into regions.

A group is a `ts.composite` named "fusion", so every back end can inline it.
"""

from dataclasses import dataclass

from xdsl.ir import Block, Operation

from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import TensorType
from tensorscript.passes.base import GraphPass


@dataclass(frozen=True)
class Fuse(GraphPass):
    """The pass that groups fusible operations into regions."""

    name = "ts-fuse"

    def run(self, graph: Graph) -> None:
        aliases = AliasDb(graph)
        blocks = [b for b in graph.module.walk_blocks() if not _is_composite_body(b)]
        for group in [group for block in blocks for group in _groups(block, aliases)]:
            _enclose(group)


def _is_composite_body(block: Block) -> bool:
    return isinstance(block.parent_op(), ops.CompositeOp)


def _gives_tensor(op: Operation, *kinds: type[ops.ValueOp]) -> bool:
    return isinstance(op, kinds) and isinstance(op.results[0].type, TensorType)


def _groups(block: Block, aliases: AliasDb) -> list[list[Operation]]:
    """An operation joins the group of its users if they are all in one."""
    roots: dict[Operation, Operation] = {}
    members: dict[Operation, list[Operation]] = {}
    for op in reversed(block.ops):
        if ops.is_barrier(op):
            roots.clear()
        if _gives_tensor(op, ops.ElementwiseOp, ops.FullOp, ops.IotaOp, ops.ExpandOp):
            users = {roots.get(use.operation) for use in op.results[0].uses}
            root = users.pop() if len(users) == 1 else None
            if root is not None and _can_wait(op, root, aliases):
                roots[op] = root
                members[root].append(op)
                continue
        if _gives_tensor(op, ops.ElementwiseOp, ops.ReduceOp):
            roots[op], members[op] = op, [op]
    return [group[::-1] for group in members.values() if len(group) > 1]


def _can_wait(op: Operation, root: Operation, aliases: AliasDb) -> bool:
    return not any(aliases.is_written_between(operand, op, root) for operand in op.operands)


def _enclose(group: list[Operation]) -> None:
    root, inside = group[-1], set(group)
    given = [value for op in group for value in op.operands if value.owner not in inside]
    body, build = Block(), Builder.before(root)
    (result,) = build.add(
        ops.CompositeOp,
        *dict.fromkeys(given),
        types=root.result_types,
        blocks=[body],
        function="fusion",
    )
    root.results[0].replace_all_uses_with(result)
    with build.inside(body):
        build.add(ops.YieldOp, root.results[0])
    structure.move_before(group, structure.terminator(body))
