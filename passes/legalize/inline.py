"""Puts the bodies of composites, forks and calls in their places."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import ENTRY, Graph
from tensorscript.passes.base import GraphPass
from tensorscript.passes.rewriter import Rewriter, can_stand_for, conform


@dataclass(frozen=True)
class Inline(GraphPass):
    """The pass that inlines calls and composites.

    `keep` names the composites to leave, such as "softmax".
    """

    name = "ts-inline"
    keep: tuple[str, ...] = ()

    def run(self, graph: Graph) -> None:
        inline_calls(graph)
        inline_composites(graph, self.keep)


def inline_composites(graph: Graph, keep: Collection[str] = ()) -> None:
    """Inline all composites but those that `keep` names."""
    inline_regions(
        graph, lambda op: isinstance(op, ops.CompositeOp) and op.function.data not in keep
    )


def inline_transient_composites(graph: Graph) -> None:
    """Inline the composites that passes do not expect: see `ops.Composite`."""
    inline_regions(graph, lambda op: ops.is_transient(op) or isinstance(op, ops.CustomGradientOp))


def inline_forks(graph: Graph) -> None:
    """Inline every fork, for a target that does one thing at a time."""
    inline_regions(graph, lambda op: isinstance(op, ops.ForkOp))


def inline_regions(graph: Graph, is_chosen: Callable[[Operation], bool]) -> None:
    """Put the one region of each chosen operation in its place. A custom gradient just goes."""
    rewriter = Rewriter(graph)
    for op in list(filter(is_chosen, graph.module.walk(region_first=True))):
        if isinstance(op, ops.CustomGradientOp):
            rewriter.replace(op, op.outputs())
        else:
            rewriter.inline(op, op.regions[0].block)
    rewriter.finish()


def inline_calls(graph: Graph) -> None:
    """Inline every call of a function that does not lead back to itself."""
    rewriter = Rewriter(graph)
    functions = graph.functions
    for name, function in functions.items():
        if name == ENTRY or _is_recursive(function, functions):
            continue
        calls = [op for op in _calls_in(graph.module) if op.callee.data == name]
        body = function.body.block
        if all(_fits(call, body) for call in calls):
            for call in calls:
                rewriter.replace(call, clone_body(body, call.arguments, Builder.before(call)))
            rewriter.erase(function)
    rewriter.finish()


def _calls_in(op: Operation) -> list[ops.CallOp]:
    return [inner for inner in op.walk() if isinstance(inner, ops.CallOp)]


def _is_recursive(function: FuncOp, functions: dict[str, FuncOp]) -> bool:
    calls, reached = _calls_in(function), set()
    for call in calls:
        if call.callee.data not in reached:
            reached.add(call.callee.data)
            calls += _calls_in(functions[call.callee.data])
    return function.sym_name.data in reached


def _fits(call: ops.CallOp, block: Block) -> bool:
    given = [*call.arguments, *structure.terminator(block).operands]
    wanted = [*block.arg_types, *call.result_types]
    return all(map(can_stand_for, given, wanted))


def clone_body(block: Block, arguments: Sequence[SSAValue], build: Builder) -> list[SSAValue]:
    """Insert a copy of a function's body, with its own locations, and give its results."""
    values: dict[SSAValue, SSAValue] = {
        parameter: conform(build, argument, parameter.type)
        for parameter, argument in zip(block.args, arguments, strict=True)
    }
    for op in structure.body_of(block):
        build.insert(op.clone(values)).location = op.location
    return [values[result] for result in structure.terminator(block).operands]
