"""Uses symbolic sizes and ranges: drops proven checks, folds sizes and refines types."""

import re
from dataclasses import dataclass

from xdsl.ir import Block, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.dtypes import INT_MAX, INT_MIN
from tensorscript.ir.edit.structure import first_op, terminator
from tensorscript.ir.errors import CompileError
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import error_at
from tensorscript.ir.signature.exceptions import is_raise_statement
from tensorscript.ir.types import INT, Dim, TensorType, compatible, dims_of
from tensorscript.passes.base import GraphPass
from tensorscript.passes.canonical.dce import remove_dead_code
from tensorscript.passes.canonical.simplify import simplify
from tensorscript.passes.rewriter import Rewriter, always_fails, knows_as_much
from tensorscript.passes.sizes import Poly, SizeAnalysis, analyze_sizes


@dataclass(frozen=True)
class Shapes(GraphPass):
    """The pass that uses the size analysis to drop checks and refine types.

    `symbols` writes expressions into the types, where constants are not known.

    `strict` reports a check that fails on every call, which otherwise raises when it is run.
    """

    name = "ts-shapes"
    symbols: bool = True
    strict: bool = False

    def run(self, graph: Graph) -> None:
        for function in graph.functions.values():
            _ask_for_sizes(function.body.block)
        analysis = analyze_sizes(graph)
        if error := certain_mismatch(graph, analysis, failing_checks=self.strict):
            remove_dead_code(graph)
            raise error
        rewriter = Rewriter(graph)
        for function in graph.functions.values():
            _Refiner(analysis, rewriter, self.symbols).block(function.body.block)
        rewriter.finish()
        simplify(graph, constants_only=True)
        remove_dead_code(graph)


def certain_mismatch(
    graph: Graph, analysis: SizeAnalysis, *, failing_checks: bool
) -> CompileError | None:
    """The first operation outside all branches and loops whose sizes cannot fit."""
    guarded = False
    for op in graph.block.ops:
        guarded |= isinstance(op, ops.CheckOp | ops.IfOp | ops.LoopOp | ops.CallOp | ops.ForkOp)
        if op in analysis.conflicts and (failing_checks or not guarded):
            first, second = analysis.conflicts[op]
            return error_at(op, f"the sizes {first} and {second} must be equal in {op.name}")
        if isinstance(op, ops.CheckOp) and analysis.outcomes[op] is False:
            if not failing_checks or is_raise_statement(op.error.data):
                return None
            return error_at(op, _message(op, analysis))
    return None


def _message(check: ops.CheckOp, analysis: SizeAnalysis) -> str:
    details = (str(analysis.number(d)) if d.type == INT else "?" for d in check.details)
    return re.sub(r"\{[^{}]*\}", lambda _: next(details, "?"), check.message.data)


class _Refiner:
    def __init__(self, analysis: SizeAnalysis, rewriter: Rewriter, symbols: bool) -> None:
        self._analysis, self._rewriter, self._symbols = analysis, rewriter, symbols
        # The first int in scope that has each symbolic value.
        self._holders: dict[Poly, SSAValue] = {}

    def block(self, block: Block) -> None:
        outer_count = len(self._holders)
        for argument in block.args:
            if self._symbols or isinstance(block.parent_op(), ops.LoopOp):
                self._retype(argument)
            if argument.type == INT:
                self._reuse_int(argument, Builder.before(first_op(block)))
        for op in block.ops:
            self._operation(op)
            if op.parent is not None and always_fails(op):
                self._rewriter.cut_after(op)
                break
        while len(self._holders) > outer_count:
            self._holders.popitem()

    def _operation(self, op: Operation) -> None:
        analysis, rewriter = self._analysis, self._rewriter
        outcome = analysis.outcomes.get(op)
        if outcome is not None:
            constant = Builder.before(op).operand(outcome)
            if isinstance(op, ops.ValueOp):
                rewriter.replace(op, [constant])
                return
            rewriter.set_operand(op, 0, constant)
        for index, region in enumerate(op.regions):
            # Anything can be proved of a branch that is never taken.
            if outcome is None or outcome == (index == 0):
                self.block(region.block)
        if isinstance(op, ops.DeclaredOp):
            return
        for result in op.results:
            self._retype(result)
            if result.type == INT:
                self._reuse_int(result, Builder.before(op))
        if isinstance(op, ops.IfOp):
            self._drop_misfits(op)
        if analysis.is_identity.get(op) and knows_as_much(op.operands[0].type, op.results[0].type):
            rewriter.replace(op, [op.operands[0]])

    def _drop_misfits(self, op: ops.IfOp) -> None:
        """The results' new types leave out what is undefined, or on a side that is not taken."""
        for region in op.regions:
            end = terminator(region.block)
            for index, wanted in enumerate(op.result_types):
                if not compatible(end.operands[index].type, wanted):
                    end.operands[index] = Builder.before(end).undefined(wanted)

    def _reuse_int(self, value: SSAValue, build: Builder) -> None:
        found = self._analysis.number(value)
        if found.constant is not None:
            if INT_MIN <= found.constant <= INT_MAX:
                self._rewriter.forward(value, build.operand(found.constant), build)
        elif (holder := self._holders.setdefault(found, value)) is not value:
            self._rewriter.forward(value, holder, build)

    def _retype(self, value: SSAValue) -> None:
        if isinstance(value.type, TensorType):
            pairs = zip(value.type.dims, self._analysis.dims(value), strict=True)
            dims = [self._dim(old, size) for old, size in pairs]
            for other in _carried_with(value):
                for axis, size in enumerate(self._analysis.dims(other)):
                    if isinstance(dims[axis], int) and size.constant != dims[axis]:
                        dims[axis] = value.type.dims[axis]
            self._rewriter.retype(value, value.type.with_dims(dims))

    def _dim(self, old: Dim, size: Poly) -> Dim:
        if isinstance(old, int):
            return old
        if size.constant is not None and size.constant >= 0:
            return size.constant
        return str(size) if self._symbols else None


def _carried_with(value: SSAValue) -> list[SSAValue]:
    """A carried value before, in and after its loop. A constant size must fit all three."""
    owner = value.owner
    loop = owner.parent_op() if isinstance(owner, Block) else owner
    if not isinstance(loop, ops.LoopOp):
        return []
    stages = zip(loop.initial, loop.body.block.args[1:], loop.results, strict=True)
    return next([*stage] for stage in stages if value in stage[1:])


def _ask_for_sizes(block: Block) -> None:
    """Sizes that are asked of the arguments come first, so that the others become those."""
    build = Builder.before(first_op(block))
    for argument in block.args:
        for axis, dim in enumerate(dims_of(argument)):
            if not isinstance(dim, int):
                build.size(argument, axis)
