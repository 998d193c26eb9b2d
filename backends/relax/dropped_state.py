"""Keeps hold of the state's tensors, so that a write reaches one that the call then replaces."""

from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from tensorscript.backends.relax.preparation import save_on_failure, saved_count
from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph, leaf_spec
from tensorscript.ir.signature import specs
from tensorscript.ir.types import ListType, TensorType


def return_old_tensors(graph: Graph, written: Sequence[tuple[int, list[int]]]) -> list[int]:
    """Return a list of the first tensors of each input that changes both them and their list.

    A check that saves the `written` inputs saves those lists too. Gives the inputs' positions.
    """
    build, held = Builder.before(structure.first_op(graph.block)), {}
    for position, depths in written:
        found, depth = graph.inputs[position].type, 0
        while isinstance(found, ListType):
            found, depth = found.item, depth + 1
        if isinstance(found, TensorType) and depth in depths[1:]:
            (held[position],) = build.add(ops.ListOp, types=[ListType(found)])
            _collect(build, graph.inputs[position], held[position])
    if not held:
        return []
    lists = list(held.values())
    for op in graph.entry.walk():
        if isinstance(op, ops.CheckOp) and saved_count(op):
            save_on_failure(op, lists)
    structure.add_operands(structure.terminator(graph.block), lists)
    extra = (leaf_spec(value.type) for value in lists)
    graph.schema = replace(graph.schema, result=specs.Tuple((graph.schema.result, *extra)))
    structure.update_function_type(graph.entry)
    return list(held)


def _collect(build: Builder, value: SSAValue, tensors: SSAValue) -> None:
    if not isinstance(value.type, ListType):
        build.add(ops.AppendOp, tensors, value)
        return
    with build.each_item(value) as (_, item):
        _collect(build, item, tensors)
