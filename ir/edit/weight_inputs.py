"""Turns a graph's weights into inputs, which no pass or back end can fold or pack."""

from dataclasses import replace

from xdsl.ir import SSAValue

from tensorscript.ir import ops
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph, leaf_spec


def with_weights_as_inputs(graph: Graph) -> Graph:
    """A graph that takes its weights after its state, in the order of `graph.weights`."""
    if not graph.weights:
        return graph
    graph = graph.copy()
    operations = list(graph.module.walk())
    types = {op.key.data: op.result.type for op in operations if isinstance(op, ops.WeightOp)}
    keys = list(graph.weights)
    # Other functions are there for recursion, and hand on all that any of them reads.
    inner = {
        op.key.data
        for op in operations
        if isinstance(op, ops.WeightOp) and not graph.entry.is_ancestor(op)
    }
    handed_on = [key for key in keys if key in inner]
    for function in graph.functions.values():
        block = function.body.block
        given: dict[str, SSAValue] = {
            key: block.insert_arg(types[key], len(block.args))
            for key in (keys if function is graph.entry else handed_on)
        }
        for op in list(function.walk()):
            if isinstance(op, ops.WeightOp):
                op.result.replace_all_uses_with(given[op.key.data])
                structure.erase(op)
            elif isinstance(op, ops.CallOp):
                structure.add_operands(op, [given[key] for key in handed_on])
        structure.update_function_type(function)
    state = graph.schema.state
    state = replace(
        state,
        keys=(*state.keys, *(f"weight {key}" for key in keys)),
        fields=(*state.fields, *(leaf_spec(types[key]) for key in keys)),
    )
    graph.schema, graph.weights = replace(graph.schema, state=state, gradient_sources=()), {}
    return graph
