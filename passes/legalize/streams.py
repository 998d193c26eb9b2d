"""Removes streams and events, for a target that runs its work in the order of the program."""

from dataclasses import dataclass

from tensorscript.ir import ops
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.passes.base import GraphPass


@dataclass(frozen=True)
class ProgramOrder(GraphPass):
    """The pass that removes streams and events."""

    name = "ts-program-order"

    def run(self, graph: Graph) -> None:
        remove_streams(graph)


def remove_streams(graph: Graph) -> None:
    for op in [op for op in graph.module.walk() if isinstance(op, ops.StreamOp | ops.DeviceOp)]:
        if isinstance(op, ops.DeviceOp):
            op.result.replace_all_uses_with(op.otherwise)
        structure.erase(op)
