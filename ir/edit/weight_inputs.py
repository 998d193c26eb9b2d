"""Turns a graph's weights into inputs, which no pass or back end can fold or pack."""

from collections.abc import Collection
from dataclasses import replace

from xdsl.ir import Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.suspensions import is_stream
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph, leaf_spec


def with_weights_as_inputs(graph: Graph, fixed: Collection[str] = ()) -> Graph:
    """A graph that takes its weights after its state, in the order of `graph.weights`.

    Those that are `fixed` stay weights too, and their inputs go unused.
    """
    if not graph.weights:
        return graph
    graph = graph.copy()
    hand_down_weights(graph)
    block, weights = graph.block, _weights_in(graph.entry)
    types = {op.key.data: op.result.type for op in weights}
    keys = list(graph.weights)
    passed = [op for op in weights if op.key.data not in fixed]
    _replace(passed, {key: block.insert_arg(types[key], len(block.args)) for key in keys})
    structure.update_function_type(graph.entry)
    state = graph.schema.state
    state = replace(
        state,
        keys=(*state.keys, *(f"weight {key}" for key in keys)),
        fields=(*state.fields, *(leaf_spec(types[key]) for key in keys)),
    )
    contiguous = graph.schema.contiguous
    if is_stream(graph):
        # Its guards hold these strides, and it cannot pack what its caller may write meanwhile.
        arrays = enumerate(graph.weights.values(), len(block.args) - len(keys))
        contiguous += tuple(at for at, it in arrays if it.flags.c_contiguous)
    graph.schema = replace(graph.schema, state=state, gradient_sources=(), contiguous=contiguous)
    graph.weights = {key: graph.weights[key] for key in fixed}
    return graph


def hand_down_weights(graph: Graph) -> None:
    """Have recursive functions take their weights as arguments, which only the entry names."""
    inner = [function for function in graph.functions.values() if function is not graph.entry]
    used = {op.key.data: op for function in inner for op in _weights_in(function)}
    if not used:
        return
    start = structure.first_op(graph.block)
    own = {op.key.data: op for op in _weights_in(graph.entry) if op.parent is graph.block}
    for key, op in used.items():
        if key not in own:
            own[key] = Builder.before(start).insert(op.clone())
        elif own[key] is not start:
            structure.move_before([own[key]], start)
    for function in graph.functions.values():
        block = function.body.block
        given: dict[str, SSAValue] = {key: own[key].result for key in used}
        if function is not graph.entry:
            given = {key: block.insert_arg(it.type, len(block.args)) for key, it in given.items()}
            _replace(_weights_in(function), given)
            structure.update_function_type(function)
        for call in (op for op in function.walk() if isinstance(op, ops.CallOp)):
            structure.add_operands(call, list(given.values()))


def _weights_in(function: Operation) -> list[ops.WeightOp]:
    return [op for op in function.walk() if isinstance(op, ops.WeightOp)]


def _replace(weights: list[ops.WeightOp], given: dict[str, SSAValue]) -> None:
    for op in weights:
        op.result.replace_all_uses_with(given[op.key.data])
        structure.erase(op)
