"""Batches the matrix products of all a loop's trips before it, where no trip needs another's.

In `for t in range(len(xs)): ... xs[t] @ w ...` each trip would read all of `w` for one row.
"""

from xdsl.ir import Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.edit.boundary import may_be_absent
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import dims_of

_ARITHMETIC_DEPTH = 4


def batch_products(graph: Graph) -> None:
    products = [op for op in graph.module.walk() if isinstance(op, ops.MatmulOp)]
    products = [op for op in products if _runs_every_trip(op.parent_op())]
    if products:
        batcher = _Batcher(graph)
        for op, side in [
            (op, side) for op in products for side in (0, 1) if batcher.fits(op, side)
        ]:
            _batch(op, side)


def _runs_every_trip(loop: Operation | None) -> bool:
    return isinstance(loop, ops.LoopOp) and structure.runs_every_trip(loop)


def _step_of(operand: SSAValue) -> tuple[Operation | None, list[int]]:
    """The operation behind any `ts.unsqueeze`, and their axes in order."""
    axes: list[int] = []
    while isinstance(op := operand.owner, ops.UnsqueezeOp):
        operand, axes = op.source, [op.axis.data, *axes]
    return op if isinstance(op, Operation) else None, axes


def _inputs(number: SSAValue, depth: int = _ARITHMETIC_DEPTH) -> set[SSAValue]:
    """A number, and those that it is computed from."""
    op = number.owner
    operands = op.operands if depth and isinstance(op, ops.ElementwiseOp) else ()
    return {number}.union(*(_inputs(operand, depth - 1) for operand in operands))


def _visits_most(loop: ops.LoopOp, step: ops.SelectOp) -> bool:
    """A guess, on which only speed depends."""
    if loop.body.block.args[0] not in _inputs(step.index):
        return False
    size, trips = dims_of(step.source)[step.axis.data], ops.constant_number(loop.trips)
    if isinstance(size, int):
        return trips is not None and 2 * trips >= size
    return any(isinstance(number.owner, ops.SizeOp) for number in _inputs(loop.trips))


class _Batcher:
    def __init__(self, graph: Graph) -> None:
        self._aliases = AliasDb(graph)
        self._present = set(graph.inputs) - set(may_be_absent(graph))

    def fits(self, op: ops.MatmulOp, side: int) -> bool:
        """Whether the operand on this side is a step's part of a tensor, and the other fixed."""
        loop, other, (step, _) = op.parent_op(), op.operands[1 - side], _step_of(op.operands[side])
        assert isinstance(loop, ops.LoopOp)
        if not isinstance(step, ops.SelectOp) or not _visits_most(loop, step):
            return False
        # A check in the loop may be what makes the inner sizes agree.
        inner = dims_of(op.lhs)[-1]
        if not isinstance(inner, int) or inner != dims_of(op.rhs)[-2] or len(dims_of(other)) != 2:
            return False
        if self._aliases.has_writers(op.result) or self._aliases.escapes(op.result):
            return False
        return self._is_fixed(step.source, loop) and self._is_fixed(other, loop)

    def _is_fixed(self, tensor: SSAValue, loop: ops.LoopOp) -> bool:
        if structure.home(tensor) is loop.body.block or self._aliases.is_written_inside(
            tensor, loop
        ):
            return False
        while isinstance(op := tensor.owner, ops.ViewOp):
            tensor = op.source
        is_made = isinstance(op, ops.ValueOp) and not isinstance(op, ops.UndefinedOp | ops.GetOp)
        return is_made or tensor in self._present


def _batch(op: ops.MatmulOp, side: int) -> None:
    loop, (step, new_axes) = op.parent_op(), _step_of(op.operands[side])
    assert loop is not None and isinstance(step, ops.SelectOp)
    build, axis = Builder.before(loop), step.axis.data
    build.location = op.location
    others = [other for other in range(len(dims_of(step.source))) if other != axis]
    steps = build.value(ops.TransposeOp, step.source, order=(axis, *others))
    for new_axis in new_axes:
        steps = build.value(ops.UnsqueezeOp, steps, axis=new_axis + 1)
    products = build.value(ops.MatmulOp, *((op.lhs, steps) if side else (steps, op.rhs)))
    (one,) = Builder.before(op).add(
        ops.SelectOp, products, step.index, types=[op.result.type], axis=0
    )
    op.result.replace_all_uses_with(one)
    structure.erase(op)
