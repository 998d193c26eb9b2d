"""Brings a graph to the form that the rules take."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.ir import Operation

from tensorscript.export.onnx.messages import drop_messages, drop_unused_formatting
from tensorscript.export.onnx.nesting import limit_nesting
from tensorscript.export.onnx.ports import Ports
from tensorscript.ir import ops, structure
from tensorscript.ir.builder import Builder
from tensorscript.ir.graph import Graph
from tensorscript.ir.ops.lists import item_type
from tensorscript.passes.functionalize import refuse_shared_state, remove_writes
from tensorscript.passes.inline import inline_calls
from tensorscript.passes.pipeline import optimize
from tensorscript.passes.tail_calls import loop_tail_calls


def prepare(graph: Graph, ports: Ports) -> dict[int, int]:
    """For each input that the program changes, the position of its last value among the outputs.

    Each input that is a cell becomes the one item that it holds.
    """
    drop_messages(graph)
    # Folding would replace the weights, whose names people know, by anonymous ones.
    weights, graph.weights = graph.weights, {}
    refuse_shared_state(graph)
    last_values = _open_cells(graph, ports.cells)
    _fix_inputs(graph, ports.fixed)
    if len(graph.functions) > 1 or graph.find_all(ops.CallOp.name):
        optimize(graph, "ts-canonicalize")
        loop_tail_calls(graph)
        inline_calls(graph)
    optimize(graph)
    drop_unused_formatting(graph)
    has_writes = any(isinstance(op, ops.Op) and op.WRITES for op in graph.module.walk())
    count = len(graph.outputs)
    written = {position: at for at, position in enumerate(remove_writes(graph), count)}
    if has_writes:
        optimize(graph)
    limit_nesting(graph)
    graph.weights |= weights
    return written | last_values


def _fix_inputs(graph: Graph, values: Mapping[int, Any]) -> None:
    assert graph.block.first_op is not None
    build = Builder.before(graph.block.first_op)
    for position, value in values.items():
        if value is not None:
            is_text = isinstance(value, np.ndarray)
            constant = build.array(value) if is_text else build.operand(value)
            graph.inputs[position].replace_all_uses_with(constant)


def _open_cells(graph: Graph, cells: Sequence[int]) -> dict[int, int]:
    end, last_values = structure.terminator(graph.block), {}
    for position in cells:
        argument = graph.inputs[position]
        assert graph.block.first_op is not None
        (cell,) = Builder.before(graph.block.first_op).add(ops.ListOp, types=[argument.type])
        argument.replace_all_uses_with(cell)
        structure.set_type(argument, item_type(cell))
        assert isinstance(cell.owner, Operation)
        cell.owner.operands = [argument]
        last_values[position] = len(end.operands)
        structure.add_operands(end, [Builder.before(end).value(ops.GetOp, cell, 0)])
    structure.update_function_type(graph.entry)
    return last_values
