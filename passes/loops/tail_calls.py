"""Turns a function that calls itself only as its last step into a loop."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder, loop_body
from tensorscript.ir.dtypes import INT_MAX
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import BOOL
from tensorscript.passes.base import GraphPass


@dataclass(frozen=True)
class TailCalls(GraphPass):
    """The pass that turns tail recursion into loops.

    It is not in the default pipeline, since such a loop never raises `RecursionError`.
    """

    name = "ts-tail-calls"

    def run(self, graph: Graph) -> None:
        loop_tail_calls(graph)


def loop_tail_calls(graph: Graph) -> None:
    for name, function in graph.functions.items():
        calls = [op for op in function.walk() if isinstance(op, ops.CallOp)]
        calls = [call for call in calls if call.callee.data == name]
        if calls and all(map(_is_in_tail, calls)):
            _make_loop(function, calls)


def _is_in_tail(call: ops.CallOp) -> bool:
    """Whether the function returns the call's results, with nothing done in between."""
    op: Operation = call
    # For each of `op`'s results, the call's result that it is.
    origins: dict[SSAValue, int] = {result: result.index for result in call.results}
    while True:
        following, parent = op.next_op, op.parent_op()
        while isinstance(following, ops.DeclaredOp):
            following = following.next_op
        if following is None or following.next_op is not None:
            return False
        if isinstance(parent, FuncOp):
            return all(origins.get(value) == at for at, value in enumerate(following.operands))
        if not isinstance(parent, ops.IfOp):
            return False
        pairs = zip(parent.results, following.operands, strict=True)
        op, origins = (
            parent,
            {result: origins[value] for result, value in pairs if value in origins},
        )


def _next_call(
    block: Block, calls: Sequence[ops.CallOp], types: Sequence[Attribute]
) -> list[SSAValue]:
    """Take out the block's tail call. Gives whether there is one, and its arguments."""
    build = Builder.before(structure.terminator(block))
    last = next((op for op in block.ops if any(map(op.is_ancestor, calls))), None)
    if last is None:
        return [build.operand(False), *map(build.undefined, types)]
    if isinstance(last, ops.CallOp):
        arguments = list(last.arguments)
        for result in last.results:
            result.replace_all_uses_with(build.undefined(result.type))
        structure.erase(last)
        return [build.operand(True), *arguments]
    for region in last.regions:
        added = _next_call(region.block, calls, types)
        structure.add_operands(structure.terminator(region.block), added)
    return [structure.add_result(last, found) for found in (BOOL, *types)]


def _make_loop(function: FuncOp, calls: Sequence[ops.CallOp]) -> None:
    block = function.body.block
    end = structure.terminator(block)
    types = [*block.arg_types, *function.function_type.outputs]
    again = _next_call(block, calls, block.arg_types)
    build, body = Builder.before(end), loop_body(types)
    with build.inside(body):
        build.add(ops.YieldOp, *again, *end.operands)
    structure.move_before(structure.body_of(block), structure.terminator(body))
    for argument, carried in zip(block.args, body.args[1:], strict=False):
        argument.replace_all_uses_with(carried)
    initial = [*block.args, *map(build.undefined, function.function_type.outputs)]
    results = build.add(ops.LoopOp, INT_MAX, True, *initial, types=types, blocks=[body])
    end.operands = results[len(block.args) :]
