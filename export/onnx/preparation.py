"""The rewrites that a graph goes through before the rules for ONNX lower it."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tensorscript.export.onnx.inputs import Ports
from tensorscript.export.onnx.messages import drop_messages, drop_unused_formatting
from tensorscript.export.onnx.nesting import limit_nesting
from tensorscript.export.onnx.rules.layers import takes_its_bias
from tensorscript.export.onnx.short_axes import front_short_axes
from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit.boundary import open_cells
from tensorscript.ir.graph import Graph
from tensorscript.passes.base import named_passes
from tensorscript.passes.legalize.capabilities import Capabilities, legalize, make_functional
from tensorscript.passes.legalize.half_biases import widen_biased
from tensorscript.passes.legalize.runtime_stream import use_runtime_stream
from tensorscript.passes.pipeline import optimize

CAPABILITIES = Capabilities({ops.SigmoidOp: ("float16", "float32")}, bounds_checks=True)


def prepare(graph: Graph, omitted: Collection[str] = ()) -> tuple[Ports, dict[int, int]]:
    """Run every rewrite, in place. `omitted` names parameters that keep their defaults.

    Gives the model's inputs, and for each that the program changes, the position of its last
    value among the outputs. Each input that is a cell becomes the one item that it holds.
    """
    use_runtime_stream(graph, drop_state=True)
    ports = Ports.of(graph, omitted)
    drop_messages(graph)
    # Folding would replace the weights, whose names people know, by anonymous ones.
    weights, graph.weights = graph.weights, {}
    _fix_inputs(graph, ports.fixed)
    legalize(graph, CAPABILITIES)
    cells = open_cells(graph, ports.cells)
    optimize(graph)
    drop_unused_formatting(graph)
    written = make_functional(graph)
    if front_short_axes(graph):
        optimize(graph, "ts-canonicalize")
    widen_biased(graph, ops.MatmulOp, ops.ConvOp, is_fused=takes_its_bias)
    limit_nesting(graph)
    graph.weights |= weights
    return ports, written | cells


def _fix_inputs(graph: Graph, values: Mapping[int, Any]) -> None:
    assert graph.block.first_op is not None
    build = Builder.before(graph.block.first_op)
    for position, value in values.items():
        if value is not None:
            is_text = isinstance(value, np.ndarray)
            constant = build.array(value) if is_text else build.operand(value)
            graph.inputs[position].replace_all_uses_with(constant)


PASSES = named_passes(
    {"onnx-legalize": lambda graph: legalize(graph, CAPABILITIES), "onnx-pipeline": prepare}
)
