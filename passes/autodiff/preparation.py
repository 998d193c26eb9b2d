"""Simplifies a graph before it is differentiated, without losing what its requests are about.

The passes prove sizes equal and move work out of loops, which the backward pass could no longer do
through a tape. But they would also fold an input that is a constant, or merge two equal ones.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from xdsl.dialects.builtin import IntAttr
from xdsl.ir import Block, Operation, Region, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.edit.companions import after
from tensorscript.ir.graph import Graph
from tensorscript.passes.autodiff.activity import is_list
from tensorscript.passes.autodiff.backward.writes import loses_history
from tensorscript.passes.autodiff.marks import VARIABLES, SealedOp, variable
from tensorscript.passes.autodiff.rules import holds_floats
from tensorscript.passes.canonical.canonicalize import Canonicalize
from tensorscript.passes.canonical.cse import merge_common_subexpressions
from tensorscript.passes.canonical.dce import remove_dead_code
from tensorscript.passes.canonical.fixed_lists import dissolve_fixed_lists
from tensorscript.passes.loops.licm import LoopInvariants
from tensorscript.passes.memory.whole_writes import rename_whole_writes
from tensorscript.passes.sizes.shapes import Shapes

# The attribute of a sealed custom gradient that numbers its region.
_REGION = "region"
_PASSES = (
    Canonicalize().run,
    Shapes(symbols=False).run,
    LoopInvariants().run,
    partial(rename_whole_writes, is_kept=loses_history),
    Canonicalize().run,
)


def requests_in(graph: Graph) -> list[ops.RequestOp]:
    """In order, but those of the recursive functions first."""
    functions = sorted(graph.functions.values(), key=lambda function: function is graph.entry)
    return [op for it in functions for op in it.walk() if isinstance(op, ops.RequestOp)]


@contextmanager
def protected_weights(graph: Graph) -> Iterator[None]:
    """Hide the weights' values from the passes, since the caller may yet make inputs of them.

    Afterwards the graph has no mark left, and still names every weight.
    """
    weights, types = dict(graph.weights), _unite_weights(graph)
    yield
    with _sealed(graph) as can_change:
        if can_change:
            remove_dead_code(graph)
    for op in [op for op in graph.module.walk() if isinstance(op, VARIABLES)]:
        op.result.replace_all_uses_with(op.source)
        structure.erase(op)
    named = {op.key.data for op in graph.module.walk() if isinstance(op, ops.WeightOp)}
    build = Builder.before(structure.first_op(graph.block))
    for key, found in types.items():
        if key not in named:
            build.add(ops.WeightOp, types=[found.type], key=key)
    graph.weights = {**graph.weights, **weights}


def _unite_weights(graph: Graph) -> dict[str, SSAValue]:
    """Give each weight one name at the start, which the functions take as an argument."""
    found = [op for op in graph.module.walk() if isinstance(op, ops.WeightOp)]
    build, first = (
        Builder.before(structure.first_op(graph.block)),
        {op.key.data: op for op in found},
    )
    named = {key: variable(build, build.insert(op.clone()).result) for key, op in first.items()}
    inner = dict.fromkeys(op.key.data for op in found if not graph.entry.is_ancestor(op))
    old = set(found)
    for function in graph.functions.values():
        block = function.body.block
        given = named
        if function is not graph.entry:
            given = {key: block.insert_arg(named[key].type, len(block.args)) for key in inner}
            structure.update_function_type(function)
        for op in list(function.walk()):
            if isinstance(op, ops.WeightOp) and op in old:
                op.result.replace_all_uses_with(given[op.key.data])
                structure.erase(op)
            elif isinstance(op, ops.CallOp):
                structure.add_operands(op, [given[key] for key in inner])
    return named


def is_received(value: SSAValue) -> bool:
    """Whether it is a second name of a tensor, from a branch, a loop, a list or a call."""
    owner = value.owner
    op = owner.parent_op() if isinstance(owner, Block) else owner
    return is_list(value) or isinstance(op, ops.IfOp | ops.LoopOp | ops.GetOp | ops.CallOp)


def mark_inputs(graph: Graph, *, received: bool) -> bool:
    """Put a mark on the requests' inputs. Tells whether any are left that are `received`."""
    inputs = dict.fromkeys(value for op in requests_in(graph) for value in op.inputs())
    is_left = False
    for value in inputs:
        if is_received(value) and not received:
            is_left = True
        elif not (is_list(value) or isinstance(value.owner, VARIABLES)) and holds_floats(
            value.type
        ):
            uses, marked = list(value.uses), variable(after(value), value)
            for use in uses:
                use.operation.operands[use.index] = marked
    return is_left


def unite_names(graph: Graph) -> None:
    """Give one name to what the program reads several times from a list or a field."""
    with _sealed(graph) as can_change:
        if can_change:
            dissolve_fixed_lists(graph)
            mark_inputs(graph, received=False)
            merge_common_subexpressions(graph)


def simplify(graph: Graph) -> None:
    with _sealed(graph) as can_change:
        if can_change:
            for step in _PASSES:
                step(graph)


@contextmanager
def _sealed(graph: Graph) -> Iterator[bool]:
    """Take the regions off the custom gradients, as passes do not know when those run.

    Gives False, and changes nothing, if a region holds what the passes must see.
    """
    customs = [op for op in graph.module.walk() if isinstance(op, ops.CustomGradientOp)]
    inner = [it for op in customs for it in op.backward.walk()]
    if any(isinstance(op, ops.CallOp | ops.RequestOp) for op in inner):
        yield False
        return
    nested = set(inner)
    outermost = [op for op in customs if op not in nested]
    regions = [_seal(op, number) for number, op in enumerate(outermost)]
    yield True
    # A pass may have copied some.
    for op in [op for op in graph.module.walk() if _REGION in op.attributes]:
        number = op.attributes[_REGION]
        assert isinstance(op, SealedOp) and isinstance(number, IntAttr)
        _unseal(op, regions[number.data].clone())


def _seal(op: ops.CustomGradientOp, number: int) -> Region:
    """Gives the region, which takes what it had captured as further arguments."""
    captured, region = structure.captured_by(op), op.backward
    block = region.block
    parameters = {value: block.insert_arg(value.type, len(block.args)) for value in captured}
    for inner in block.walk():
        inner.operands = [parameters.get(value, value) for value in inner.operands]
    op.detach_region(region)
    sealed = SealedOp.of([*op.operands, *captured], op.result_types, count=op.count.data)
    sealed.attributes[_REGION] = IntAttr(number)
    _replace(op, sealed)
    return region


def _unseal(op: SealedOp, region: Region) -> None:
    parameters = region.block.args[3 * len(op.results) :]
    kept = len(op.operands) - len(parameters)
    for parameter, value in zip(parameters, op.operands[kept:], strict=True):
        parameter.replace_all_uses_with(value)
        region.block.erase_arg(parameter)
    count = op.count.data
    _replace(
        op, ops.CustomGradientOp.of(op.operands[:kept], op.result_types, [region], count=count)
    )


def _replace(old: Operation, new: Operation) -> None:
    Builder.before(old).insert(new)
    for result, other in zip(old.results, new.results, strict=True):
        result.replace_all_uses_with(other)
    structure.erase(old)
