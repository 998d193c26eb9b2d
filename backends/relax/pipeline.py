"""The rewrites that a graph goes through before it is lowered for the Relax VM."""

from typing import Any

from xdsl.ir import SSAValue

from tensorscript.backends.relax.dropped_state import return_old_tensors
from tensorscript.backends.relax.expansions import expand_operations
from tensorscript.backends.relax.preparation import (
    inputs_taken_as_contiguous,
    keep_writes_visible,
    legalize_for_relax,
)
from tensorscript.backends.relax.tracking import track_aliases
from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.passes.base import named_passes
from tensorscript.passes.legalize.capabilities import make_functional


def prepare(graph: Graph) -> dict[str, Any]:
    """Run every rewrite, in place. Gives what the runner needs to restore writes and aliases."""
    legalize_for_relax(graph)
    origins = [_origin(graph, value) for value in graph.outputs]
    contiguous = inputs_taken_as_contiguous(graph)
    written = keep_writes_visible(graph)
    held = return_old_tensors(graph, written)
    aliases = track_aliases(graph, written)
    last_values = make_functional(graph)
    assert list(last_values) == [position for position, _ in written]
    expand_operations(graph)
    _constants_to_weights(graph)
    return {
        "origins": origins,
        "written": written,
        "held": held,
        "contiguous": contiguous,
        "aliases": aliases,
    }


def _origin(graph: Graph, result: SSAValue) -> list[Any]:
    """The input that a result is, or else the first result that it is."""
    if result in graph.inputs:
        return ["input", graph.inputs.index(result)]
    return ["result", graph.outputs.index(result)]


def _constants_to_weights(graph: Graph) -> None:
    """The runner then knows all the memory that outlasts a call, and hands out none of it."""
    for op in list(graph.module.walk()):
        if isinstance(op, ops.ConstantOp) and op.known_number() is None:
            key = f"<constant {len(graph.weights)}>"
            graph.weights[key] = op.array()
            (weight,) = Builder.before(op).add(ops.WeightOp, types=[op.result.type], key=key)
            op.result.replace_all_uses_with(weight)
            structure.erase(op)


PASSES = named_passes({"relax-legalize": legalize_for_relax, "relax-pipeline": prepare})
