"""Brings a graph to the form that the rules take."""

import warnings
from collections.abc import Sequence

from xdsl.ir import Operation

from tensorscript.ir import ops, structure
from tensorscript.ir.builder import Builder
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import source_place
from tensorscript.ir.ops.lists import item_type
from tensorscript.passes.functionalize import refuse_shared_state, remove_writes
from tensorscript.passes.inline import inline_calls
from tensorscript.passes.layouts import check_layouts
from tensorscript.passes.pipeline import optimize
from tensorscript.passes.rewriting import always_fails
from tensorscript.passes.tail_calls import loop_tail_calls


def warn_at(op: Operation, message: str) -> None:
    if place := source_place(op):
        warnings.warn_explicit(message, UserWarning, place.file, place.line)
    else:
        warnings.warn(message, stacklevel=2)


def prepare(graph: Graph, cells: Sequence[int]) -> dict[int, int]:
    """For each input that the program changes, the position of its last value among the outputs.

    The inputs at `cells` become the one item that each list holds.
    """
    check_layouts(graph)
    _drop_text(graph)
    # Folding would replace the weights, whose names people know, by anonymous ones.
    weights, graph.weights = graph.weights, {}
    refuse_shared_state(graph)
    last_values = _open_cells(graph, cells)
    if len(graph.functions) > 1 or graph.find_all(ops.CallOp.name):
        optimize(graph, "ts-canonicalize")
        loop_tail_calls(graph)
        inline_calls(graph)
    optimize(graph)
    has_writes = any(isinstance(op, ops.Op) and op.WRITES for op in graph.module.walk())
    count = len(graph.outputs)
    written = {position: at for at, position in enumerate(remove_writes(graph), count)}
    if has_writes:
        optimize(graph)
    graph.weights |= weights
    return written | last_values


def _drop_text(graph: Graph) -> None:
    """A model cannot print, and its errors have no room for values."""
    for op in list(graph.module.walk()):
        if op.parent is None:
            continue
        if isinstance(op, ops.CheckOp):
            op.operands = [op.condition]
            if always_fails(op) and op.parent is not graph.block:
                _keep_only(op)
        elif isinstance(op, ops.PrintOp):
            warn_at(op, "an ONNX model cannot print, so this line is left out")
            structure.erase(op)


def _keep_only(failure: ops.CheckOp) -> None:
    """What else its block does, such as making the message, cannot show."""
    block, build = failure.parent, Builder.before(failure)
    assert block is not None
    others = [op for op in structure.body_of(block) if op is not failure]
    failure.operands = [build.operand(False)]
    structure.terminator(block).operands = [*map(build.undefined, structure.expected_types(block))]
    for op in others:
        structure.erase(op)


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
