"""Turns every write into a new value, for targets that have no mutable memory.

Most memory has one owner at a time, and a write only gives that owner a new value
(`values`). `sharing` finds the memory for which this would lose a write, because another
name reads it later. That memory is first moved to a heap, which has one owner (`addresses`).
"""

from dataclasses import dataclass, replace

from tensorscript.ir import ops
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import ENTRY, Graph, leaf_spec
from tensorscript.ir.locations import error_at
from tensorscript.ir.signature import specs
from tensorscript.passes.base import GraphPass
from tensorscript.passes.canonical.canonicalize import Canonicalize
from tensorscript.passes.legalize.inline import inline_forks, inline_transient_composites
from tensorscript.passes.legalize.plain_inputs import assume_plain_inputs
from tensorscript.passes.memory.functionalize.addresses import move_to_heaps
from tensorscript.passes.memory.functionalize.families import Families
from tensorscript.passes.memory.functionalize.sharing import Sharing
from tensorscript.passes.memory.functionalize.state import refuse_shared_state
from tensorscript.passes.memory.functionalize.values import replace_writes

__all__ = ["Functionalize", "functionalize", "refuse_shared_state", "remove_writes"]


@dataclass(frozen=True)
class Functionalize(GraphPass):
    """The pass that puts a graph in functional form."""

    name = "ts-functionalize"

    def run(self, graph: Graph) -> None:
        functionalize(graph)


def functionalize(graph: Graph) -> tuple[int, ...]:
    """Remove every write, in place, and give the positions of the inputs that were written.

    The last value of each of those inputs follows the graph's own results. Inputs are taken
    to be contiguous and apart, and a Python call to write nothing and to return new memory.
    """
    inline_transient_composites(graph)
    asks = any(isinstance(op, ops.MemoryQueryOp) for op in graph.module.walk())
    assume_plain_inputs(graph)
    if asks:
        Canonicalize().run(graph)  # The branches for other layouts would keep memory shared.
    inline_forks(graph)
    refuse_shared_state(graph)
    return remove_writes(graph)


def remove_writes(graph: Graph) -> tuple[int, ...]:
    """`functionalize`, for a caller that has refused shared state and then changed the inputs."""
    families = Families(graph)
    sharing = Sharing(graph, families)
    written = sharing.written_inputs
    if written or sharing.shared:
        _refuse_calls_of_entry(graph)
    structure.add_operands(structure.terminator(graph.block), [graph.inputs[i] for i in written])
    heap_count = move_to_heaps(graph, families, sharing.shared)
    replace_writes(graph, heap_count)
    if written:
        extra = (leaf_spec(graph.inputs[position].type) for position in written)
        graph.schema = replace(graph.schema, result=specs.Tuple((graph.schema.result, *extra)))
    return written


def _refuse_calls_of_entry(graph: Graph) -> None:
    for op in graph.module.walk():
        if isinstance(op, ops.CallOp) and op.callee.data == ENTRY:
            raise error_at(
                op,
                "a program that calls itself cannot share written memory on this target",
                "Move the recursion to a helper function.",
            )
