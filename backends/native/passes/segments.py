"""Turns the composite that sums runs of rows into an operation with a kernel of its own."""

from collections.abc import Sequence

from xdsl.irdl import irdl_op_definition, operand_def

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.graph import Graph
from tensorscript.ir.ops.base import Size, Sizes, TensorOp
from tensorscript.ir.types import IntType, TensorType
from tensorscript.passes.rewriter import Rewriter


@irdl_op_definition
class SegmentSumOp(TensorOp):
    """For each `i` below `count`, the sum of the rows from `edges[i]` up to `edges[i + 1]`."""

    name = "native.segment_sum"
    source = operand_def(TensorType)
    edges = operand_def(TensorType)
    count = operand_def(IntType)

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return [sizes.number(self.count), *sizes.dims(self.source)[1:]]


def name_segment_sums(graph: Graph) -> None:
    """Replace each of those composites, whose body would scatter the rows one by one."""
    rewriter = Rewriter(graph)
    for op in [op for op in graph.module.walk() if ops.composite_name(op) == "segment_sum"]:
        assert isinstance(op, ops.CompositeOp)
        build, edges = Builder.before(op), op.operand("edges")
        count = build.value(ops.SubOp, build.size(edges, 0), build.operand(1))
        rewriter.replace(op, [build.value(SegmentSumOp, op.operand("x"), edges, count)])
    rewriter.finish()
