"""Edits of a graph's inputs and outputs, which keep its signature in step."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from xdsl.ir import Attribute, BlockArgument, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.verify import GraphError
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import ENTRY, Graph, leaf_spec
from tensorscript.ir.ops.lists import item_type
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.schema import INPUT_POSITIONS, Parameter
from tensorscript.ir.text.info import identifier
from tensorscript.ir.types import TensorType


def _require_no_calls(graph: Graph) -> None:
    for op in graph.module.walk():
        if isinstance(op, ops.CallOp) and op.callee.data == ENTRY:
            raise GraphError("the entry calls itself, so its signature cannot change", op)


def _require_selection(order: Sequence[int], count: int, what: str) -> None:
    if len(set(order)) < len(order) or not all(0 <= position < count for position in order):
        raise GraphError(f"{list(order)} does not pick from {count} {what}")


def flat_parameters(graph: Graph) -> list[Parameter]:
    """One parameter for each input that is not state. One of several leaves is taken apart."""
    found = []
    for parameter in graph.schema.parameters:
        leaves = parameter.spec.leaves
        if len(leaves) == 1 and not parameter.kind.startswith("VAR_"):
            found.append(Parameter(parameter.name, parameter.spec))
        else:
            found += [Parameter(f"{parameter.name}_{i}", leaf) for i, leaf in enumerate(leaves)]
    return found


def set_inputs(graph: Graph, inputs: Sequence[BlockArgument]) -> None:
    """Drop or reorder the entry's arguments. The caller must update the signature's parameters."""
    named = {
        field: [graph.inputs[position] for position in getattr(graph.schema, field)]
        for field in INPUT_POSITIONS
    }
    structure.set_arguments(graph.block, inputs)
    moved: dict[str, Any] = {
        field: tuple(value.index for value in inputs if value in values)
        for field, values in named.items()
    }
    graph.schema = replace(graph.schema, gradient_sources=(), orders=(), **moved)


def add_input(graph: Graph, name: str, found: Attribute) -> SSAValue:
    _require_no_calls(graph)
    parameters = flat_parameters(graph)
    if not name.isidentifier() or name in (parameter.name for parameter in parameters):
        raise GraphError(f"an input cannot be named {name!r}")
    value, inputs = graph.block.insert_arg(found, len(graph.inputs)), graph.block.args[:-1]
    set_inputs(graph, [*inputs[: len(parameters)], value, *inputs[len(parameters) :]])
    value.name_hint = identifier(name)
    added = Parameter(name, _spec_of_input(found))
    graph.schema = replace(graph.schema, parameters=(*parameters, added))
    structure.update_function_type(graph.entry)
    return value


def select_inputs(graph: Graph, order: Sequence[int]) -> None:
    """Keep these inputs, in this order. State stays after them."""
    _require_no_calls(graph)
    parameters, inputs = flat_parameters(graph), graph.block.args
    _require_selection(order, len(parameters), "inputs")
    for position in set(range(len(parameters))) - set(order):
        if inputs[position].uses:
            raise GraphError(f"the input {parameters[position].name} is still used")
    set_inputs(graph, [*(inputs[i] for i in order), *inputs[len(parameters) :]])
    graph.schema = replace(graph.schema, parameters=tuple(parameters[i] for i in order))
    structure.update_function_type(graph.entry)


def _flat_results(graph: Graph) -> list[specs.Spec]:
    result = graph.schema.result
    items = result.items if isinstance(result, specs.Tuple) else (result,)
    return [leaf for item in items for leaf in ([item] if len(item.leaves) == 1 else item.leaves)]


def _set_outputs(graph: Graph, values: Sequence[SSAValue], results: Sequence[specs.Spec]) -> None:
    _require_no_calls(graph)
    structure.terminator(graph.block).operands = values
    result = results[0] if len(results) == 1 else specs.Tuple(tuple(results))
    graph.schema = replace(graph.schema, result=result, gradient_sources=(), views=(), orders=())
    structure.update_function_type(graph.entry)


def add_output(graph: Graph, value: SSAValue) -> None:
    _set_outputs(graph, [*graph.outputs, value], [*_flat_results(graph), leaf_spec(value.type)])


def select_outputs(graph: Graph, order: Sequence[int]) -> None:
    values, results = graph.outputs, _flat_results(graph)
    _require_selection(order, len(values), "outputs")
    _set_outputs(graph, [values[i] for i in order], [results[i] for i in order])


def pack_outputs(graph: Graph) -> None:
    graph.schema = replace(graph.schema, result=specs.Tuple(tuple(_flat_results(graph))))


def _spec_of_input(found: Attribute) -> specs.Spec:
    if isinstance(found, TensorType):
        return specs.Tensor(found.kind, found.dtype, found.dims)
    return leaf_spec(found)


def _holders(given: Sequence[specs.Spec]) -> Iterator[specs.Spec]:
    """For each leaf, the spec that it belongs to once tuples and records are taken apart."""
    for spec in given:
        if isinstance(spec, specs.Tuple | specs.Record):
            yield from _holders(spec.items if isinstance(spec, specs.Tuple) else spec.fields)
        else:
            yield from [spec] * len(spec.leaves)


def tensor_positions(graph: Graph) -> list[int]:
    """The inputs that are tensor arguments. A string is also an array, but not one of these."""
    holders = _holders([parameter.spec for parameter in graph.schema.parameters])
    return [position for position, spec in enumerate(holders) if isinstance(spec, specs.Tensor)]


def may_be_absent(graph: Graph) -> set[SSAValue]:
    """The inputs that belong to an option of a union, so may be undefined."""
    schema = graph.schema
    holders = list(_holders([*(parameter.spec for parameter in schema.parameters), schema.state]))
    if len(holders) != len(graph.inputs):
        return set(graph.inputs)
    pairs = zip(graph.inputs, holders, strict=True)
    return {value for value, spec in pairs if isinstance(spec, specs.Union)}


def update_parameters(graph: Graph) -> None:
    """Make the signature require of each tensor argument what its input's type promises."""

    def updated(spec: specs.Spec, inputs: Iterator[SSAValue]) -> specs.Spec:
        if isinstance(spec, specs.Tuple):
            return replace(spec, items=tuple(updated(item, inputs) for item in spec.items))
        if isinstance(spec, specs.Record):
            return replace(spec, fields=tuple(updated(field, inputs) for field in spec.fields))
        if isinstance(spec, specs.Union):
            next(inputs)
            return specs.Union(tuple(updated(option, inputs) for option in spec.options))
        mine = [next(inputs) for _ in spec.leaves]
        if isinstance(spec, specs.Tensor) and isinstance(mine[0].type, TensorType):
            return replace(spec, dims=mine[0].type.dims)
        return spec

    inputs = iter(graph.inputs)
    parameters = tuple(replace(p, spec=updated(p.spec, inputs)) for p in graph.schema.parameters)
    graph.schema = replace(graph.schema, parameters=parameters)
    structure.update_function_type(graph.entry)


def open_cells(graph: Graph, cells: Sequence[int]) -> dict[int, int]:
    """Pass each of these one-item lists as its item, and add the item's last value as an output.

    Gives, for each, the position of that value among the outputs. The signature is not changed.
    """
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
