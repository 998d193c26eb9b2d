"""Loop-invariant code motion: moves work that is the same on every trip to before its loop.

The loop may have no trips, and a check inside it may guard the work. So an operation moves
only if the facts before the loop prove that it is safe there.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.edit import structure
from tensorscript.ir.edit.boundary import may_be_absent
from tensorscript.ir.graph import Graph
from tensorscript.ir.ops.base import references
from tensorscript.ir.types import ListType, TensorType, dims_of
from tensorscript.passes.base import GraphPass
from tensorscript.passes.sizes.analysis import SizeAnalysis
from tensorscript.passes.sizes.polynomials import poly
from tensorscript.passes.sizes.requirements import equal_sizes, other_conditions


@dataclass(frozen=True)
class LoopInvariants(GraphPass):
    """The pass that hoists loop invariants."""

    name = "ts-licm"

    def run(self, graph: Graph) -> None:
        if any(isinstance(op, ops.LoopOp) for op in graph.module.walk()):
            _Hoister(graph).run()


class _Hoister(SizeAnalysis):
    """It guesses nothing about carried values, since it acts on what it finds at once."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._aliases = self.state.aliases
        self._absent = may_be_absent(graph)

    def visit_loop(self, op: ops.LoopOp) -> None:
        state, body = self.state, op.body.block
        for value in *body.args, *op.results:
            state.entries[value] = state.unknown(value)
        with state.within(state.facts.child()) as facts:
            facts.assume_between(state.number(body.args[0]), 0, state.number(op.trips) - 1)
            self.visit_block(body)
        if ops.is_barrier(op):
            return
        for inner in structure.body_of(body):
            if self._is_invariant(inner, op) and self._is_safe(inner):
                structure.move_before([inner], op)
                self.visit(inner)

    def _is_invariant(self, op: Operation, loop: ops.LoopOp) -> bool:
        aliases = self._aliases
        for inner in op.walk():
            for operand in inner.operands:
                if structure.home(operand) is loop.body.block:
                    return False
            read = inner.read_operands() if isinstance(inner, ops.Op) else []
            if any(aliases.is_written_inside(value, loop) for value in read):
                return False
        if not isinstance(op, ops.Op) or op.ALIASING in (ops.Aliasing.VIEW, ops.Aliasing.CONSTANT):
            return True
        # All trips come to share the result.
        return not any(
            isinstance(result.type, ListType)
            or aliases.has_writers(result)
            or aliases.escapes(result)
            for result in references(op.results)
        )

    def _is_safe(self, op: Operation) -> bool:
        if not isinstance(op, ops.CompositeOp):
            return isinstance(op, ops.ValueOp) and self._has_what_it_needs(op)
        with self.state.within(self.state.facts.child()):
            for inner in structure.body_of(op.body.block):
                if not self._is_safe(inner):
                    return False
                self.visit(inner)
            pairs = zip(op.results, ops.yielded(op.body), strict=True)
            return all(self._keeps_promise(r, self.state.dims(value)) for r, value in pairs)

    def _has_what_it_needs(self, op: ops.ValueOp) -> bool:
        state, facts = self.state, self.state.facts
        if isinstance(op, ops.DeclaredOp):
            return True
        if not all(self._is_defined(operand, set()) for operand in references(op.operands)):
            return False
        conditions = other_conditions(op, state)
        if conditions is None or not all(map(facts.proves, conditions)):
            return False
        if not all(facts.proves_equal(*pair) for pair in equal_sizes(op, state)):
            return False
        is_tensor = isinstance(op.result.type, TensorType)
        return not is_tensor or self._keeps_promise(op.result, op.shape(state))

    def _keeps_promise(self, result: SSAValue, shape: Sequence[ops.Size]) -> bool:
        """A constant in a type may have come from a check in the loop."""
        return all(
            size is not None and self.state.facts.proves_equal(poly(size), dim)
            for dim, size in zip(dims_of(result), shape, strict=False)
            if isinstance(dim, int)
        )

    def _is_defined(self, value: SSAValue, assumed: set[SSAValue]) -> bool:
        if value in assumed:
            return True
        assumed.add(value)
        op = value.owner.parent_op() if isinstance(value, BlockArgument) else value.owner
        if isinstance(op, ops.ValueOp):
            return not isinstance(op, ops.UndefinedOp | ops.GetOp)
        assert isinstance(value, BlockArgument | OpResult)
        if isinstance(op, ops.LoopOp):
            slot = value.index - isinstance(value, BlockArgument)
            sources = [op.initial[slot], ops.yielded(op.body)[slot + 1]]
        elif isinstance(op, ops.RegionOp):
            sources = [ops.yielded(region)[value.index] for region in op.regions]
        else:
            return op is self.state.graph.entry and value not in self._absent
        return len(assumed) < 100 and all(self._is_defined(s, assumed) for s in sources)
