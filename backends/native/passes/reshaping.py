"""Computes a tensor in its final order, if it is made only to be permuted and flattened.

A reshape needs its operand in memory, and then often copies it. A `ts.copy` before it fuses
with what computes the operand, and leaves the reshape a view.
"""

from xdsl.ir import Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.graph import Graph

_NARROWING = (ops.TransposeOp, ops.SliceOp, ops.SelectOp, ops.UnsqueezeOp)


def copy_before_reshaping(graph: Graph) -> None:
    for op in list(graph.module.walk()):
        if isinstance(op, ops.ViewOrCopyOp) and _is_private_view(op.source, op):
            op.operands[0] = Builder.before(op).value(ops.CopyOp, op.source)


def _is_private_view(value: SSAValue, user: Operation) -> bool:
    """Whether it is a rearranged view of a new tensor of the same block, and the only way to it."""
    op, is_rearranged = value.owner, False
    while isinstance(op, _NARROWING) and op.result.has_one_use():
        is_rearranged |= not isinstance(op, ops.UnsqueezeOp)
        op = op.source.owner
    if not (is_rearranged and isinstance(op, ops.ElementwiseOp | ops.GatherOp | ops.MatmulOp)):
        return False
    return op.result.has_one_use() and op.parent is user.parent
