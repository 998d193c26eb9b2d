"""Finds the returned objects that may be an argument's, and the views that only seem to be."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence

from xdsl.ir import SSAValue

from tensorscript.frontend.core.joins.value_specs import instance_fields
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.values import CONTENT, HeapObject, Instance, Value
from tensorscript.frontend.staging.memory_notes import notes
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir import ops
from tensorscript.ir.analysis.gradient_flow import passed_on
from tensorscript.ir.analysis.origins import traverse
from tensorscript.ir.graph import Graph
from tensorscript.ir.signature import specs


def note_returned(value: Value, spec: specs.Spec, start: int = 0) -> None:
    """Note the result's leaves that are views of a whole tensor, in containers of fixed form."""
    value = heap.resolve(value)
    if isinstance(value, Tensor) and isinstance(spec, specs.Tensor) and value.is_another:
        notes().whole_views.append(start)
    elif isinstance(spec, specs.Tuple | specs.Record):
        for item, its_spec in zip(_items_of(value, spec), specs.members(spec), strict=False):
            note_returned(item, its_spec, start)
            start += len(its_spec.leaves)


def _items_of(value: Value, spec: specs.Tuple | specs.Record) -> Collection[Value]:
    if isinstance(value, Instance) and isinstance(spec, specs.Record):
        return [instance_fields(value).get(key) for key in spec.keys]
    content = heap.read(value, CONTENT) if isinstance(value, HeapObject) else value
    if isinstance(content, dict):
        return content.values()
    return content if isinstance(content, tuple) else ()


def chosen_arguments(graph: Graph, joined: Collection[Hashable]) -> list[specs.Record]:
    """The result's objects that only a reference could tell from a copy of an argument's.

    Those that a loop may replace by new ones are left out, since each would be allocated.
    `joined` has the origins of the arguments that went through a branch or a loop.
    """
    given = (it for parameter in graph.schema.parameters for it in specs.walk(parameter.spec))
    origins = {it.origin for it in given if isinstance(it, specs.Record)}
    objects = _plain_objects(graph.schema.result, graph.outputs)
    candidates = [(it, leaves) for it, leaves in objects if it.origin in origins]
    if not candidates:
        return []
    sources, inputs = _sources(graph), set(graph.inputs)
    has_loop = any(isinstance(op, ops.LoopOp) for op in graph.module.walk())

    def is_chosen(origin: Hashable, leaves: Sequence[SSAValue]) -> bool:
        starts = [_starts(leaf, sources) for leaf in leaves]
        if inputs.issuperset(leaves):
            return origin in joined
        if any(map(inputs.isdisjoint, starts)):
            return False
        return not has_loop or all(map(inputs.issuperset, starts))

    return [it for it, leaves in candidates if is_chosen(it.origin, leaves)]


def _plain_objects(
    spec: specs.Spec, leaves: Sequence[SSAValue]
) -> Iterator[tuple[specs.Record, Sequence[SSAValue]]]:
    """The objects in it that have no cell to show their identity, each with its leaves."""
    parts: Sequence[specs.Spec] = ()
    match spec:
        case specs.Tuple():
            parts = spec.items
        case specs.Union():
            parts, leaves = spec.options, leaves[1:]
        case specs.List() | specs.Cell():
            parts = [spec.item]
        case specs.Record():
            parts = spec.fields
            if spec.container != "list" and not any(isinstance(it, specs.Cell) for it in parts):
                yield spec, leaves
    for part in parts:
        yield from _plain_objects(part, leaves[: len(part.leaves)])
        leaves = leaves[len(part.leaves) :]


def _sources(graph: Graph) -> dict[SSAValue, list[SSAValue]]:
    """For each value that only hands on others, those others. A list hands on its items."""
    found = defaultdict(list)
    for op in graph.module.walk():
        if isinstance(op, ops.RegionOp | ops.CallOp):
            for source, target in passed_on(op):
                found[target].append(source)
        elif isinstance(op, ops.WhereOp):
            found[op.result] += op.operands[1:]
        elif isinstance(op, ops.ListOp):
            found[op.result] += op.operands
        elif isinstance(op, ops.GetOp):
            found[op.result].append(op.operands[0])
        elif isinstance(op, ops.SetOp | ops.AppendOp) and op.target not in graph.inputs:
            found[op.target].append(op.item)
        elif isinstance(op, ops.UndefinedOp):
            found[op.result] = []
    return found


def _starts(value: SSAValue, sources: dict[SSAValue, list[SSAValue]]) -> set[SSAValue]:
    """The inputs and the computed values that it may be."""
    return set(traverse([value], lambda it: sources.get(it, ()))) - sources.keys()
