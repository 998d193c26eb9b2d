"""Brings a graph to the form that the rules take."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorscript.export.onnx.inputs import Ports
from tensorscript.export.onnx.messages import drop_messages, drop_unused_formatting
from tensorscript.export.onnx.nesting import limit_nesting
from tensorscript.export.onnx.short_axes import front_short_axes
from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit.boundary import open_cells
from tensorscript.ir.graph import Graph
from tensorscript.passes.legalize.inline import inline_calls, inline_forks
from tensorscript.passes.legalize.plain_inputs import assume_plain_inputs
from tensorscript.passes.legalize.streams import remove_streams
from tensorscript.passes.loops.tail_calls import loop_tail_calls
from tensorscript.passes.memory.functionalize import refuse_shared_state, remove_writes
from tensorscript.passes.pipeline import optimize


def prepare(graph: Graph, ports: Ports) -> dict[int, int]:
    """For each input that the program changes, the position of its last value among the outputs.

    Each input that is a cell becomes the one item that it holds.
    """
    drop_messages(graph)
    remove_streams(graph)
    assume_plain_inputs(graph)
    inline_forks(graph)
    # Folding would replace the weights, whose names people know, by anonymous ones.
    weights, graph.weights = graph.weights, {}
    refuse_shared_state(graph)
    last_values = open_cells(graph, ports.cells)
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
    if front_short_axes(graph):
        optimize(graph, "ts-canonicalize")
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
