"""The module for TVM's users: it holds its weights, and takes and gives no Python types.

A number crosses as a tensor of rank 0, a list of numbers as a vector, and a list of tensors as
one of TVM's sequences.
"""

from collections.abc import Iterator
from typing import Any

from xdsl.ir import Attribute, Operation, SSAValue

from tensorscript.backends.relax.expansions import expand_operations
from tensorscript.backends.relax.formulas import Expr
from tensorscript.backends.relax.lowering import Lowering, refusal
from tensorscript.backends.relax.module import finish, parameters_of
from tensorscript.backends.relax.preparation import legalize_for_relax
from tensorscript.backends.relax.rules.lists import copy_of, own_store, size_of
from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.edit.boundary import flat_parameters, open_cells
from tensorscript.ir.graph import Graph
from tensorscript.ir.signature import specs
from tensorscript.ir.types import ListType, NumberType, tensor_type
from tensorscript.passes.canonical.dce import remove_dead_code
from tensorscript.passes.hardening import harden
from tensorscript.passes.legalize.capabilities import make_functional
from tensorscript.passes.pipeline import optimize


def standalone_module(graph: Graph) -> Any:
    """Lower a graph to a module that needs no runner of ours. This changes the graph."""
    harden(graph)
    names = [parameter.name for parameter in flat_parameters(graph)]
    names += [f"state{i}" for i in range(len(graph.inputs) - len(names))]
    for op in graph.module.walk():
        if isinstance(op, ops.CheckOp):
            op.operands = [op.condition]
    legalize_for_relax(graph)
    count = len(graph.outputs)
    cells = open_cells(graph, [at for at, is_cell in enumerate(_cell_flags(graph)) if is_cell])
    optimize(graph)
    last_values = make_functional(graph) | cells
    changed = [graph.outputs[last_values[at]] for at in sorted(last_values)]
    structure.terminator(graph.block).operands = [*graph.outputs[:count], *changed]
    _cross_as_tensors(graph)
    remove_dead_code(graph)
    expand_operations(graph)
    low, parameters = Lowering(graph), parameters_of(graph, names)
    return finish(low, parameters, lambda: _main(low, parameters))


def _cell_flags(graph: Graph) -> Iterator[bool]:
    """For each input, whether it is an attribute that the program assigns."""

    def flags(spec: specs.Spec) -> Iterator[bool]:
        if isinstance(spec, specs.Tuple | specs.Record):
            for part in spec.items if isinstance(spec, specs.Tuple) else spec.fields:
                yield from flags(part)
        else:
            yield from [isinstance(spec, specs.Cell)] * len(spec.leaves)

    for spec in (*(parameter.spec for parameter in graph.schema.parameters), graph.schema.state):
        yield from flags(spec)


def _tensor_for(found: Attribute) -> Attribute | None:
    if isinstance(found, NumberType):
        return tensor_type("array", found.DTYPE, ())
    if isinstance(found, ListType) and isinstance(found.item, NumberType):
        return tensor_type("array", found.item.DTYPE, (None,))
    return None


def _cross_as_tensors(graph: Graph) -> None:
    end = structure.terminator(graph.block)
    for value in (*graph.inputs, *graph.outputs):
        if isinstance(value.type, ListType) and isinstance(value.type.item, ListType):
            raise refusal(_place_of(value, end), "a list of lists as an argument or a result")
    for argument in graph.inputs:
        if (outer := _tensor_for(inner := argument.type)) is not None:
            build = Builder.before(structure.first_op(graph.block))
            reader = ops.ItemOp if isinstance(inner, NumberType) else ops.ToListOp
            (value,) = build.add(reader, types=[inner])
            argument.replace_all_uses_with(value)
            structure.set_type(argument, outer)
            assert isinstance(value.owner, Operation)
            value.owner.operands = [argument]
    end.operands = [_as_tensor(Builder.before(end), value) for value in end.operands]
    structure.update_function_type(graph.entry)


def _place_of(value: SSAValue, otherwise: Operation) -> Operation:
    if isinstance(value.owner, Operation):
        return value.owner
    return next((use.operation for use in value.uses), otherwise)


def _as_tensor(build: Builder, value: SSAValue) -> SSAValue:
    outer = _tensor_for(value.type)
    if outer is None:
        return value
    maker = ops.FullOp if isinstance(value.type, NumberType) else ops.FromListOp
    return build.add(maker, value, types=[outer])[0]


def _main(low: Lowering, parameters: list[Expr]) -> Any:
    emit, graph = low.emit, low.graph
    for argument, given in zip(graph.inputs, parameters, strict=True):
        low.values[argument] = given
        if isinstance(argument.type, ListType):
            store = copy_of(emit, given)
            low.values[argument] = emit.pack([store, size_of(emit, store)])
    results = [
        own_store(emit, result) if isinstance(value.type, ListType) else low[value]
        for value, result in zip(graph.outputs, low.block(graph.block), strict=True)
    ]
    return results[0] if len(results) == 1 else results
