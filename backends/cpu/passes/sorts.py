"""Turns the composites that sort and partition into an operation with a kernel of its own."""

from collections.abc import Sequence

from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, prop_def

from tensorscript.backends.cpu.kernels.sorting.values import DTYPES
from tensorscript.ir import ops
from tensorscript.ir.attributes import FlagAttr
from tensorscript.ir.builder import Builder
from tensorscript.ir.dtypes import FLOATS
from tensorscript.ir.graph import Graph
from tensorscript.ir.ops.base import Size, Sizes, TensorOp
from tensorscript.ir.types import IntType, TensorType, dims_of, dtype_of
from tensorscript.passes.rewriter import Rewriter

_NAMES = ("sort", "partition", "arg_partition")


@irdl_op_definition
class PartitionOp(TensorOp):
    """The values or the positions of each row, in an order that is a stable sort's in one range.

    The range is from `first` to `last`. No greater item is before it, and no lesser one after.
    """

    name = "cpu.partition"
    source = operand_def(TensorType)
    first = operand_def(IntType)
    last = operand_def(IntType)
    gives_positions = prop_def(FlagAttr)

    def result_dtype(self) -> str:
        return "int64" if self.gives_positions.data else dtype_of(self.source)

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return sizes.dims(self.source)


def name_sorts(graph: Graph) -> None:
    """Replace each of those composites, whose body would find the positions of a whole sort."""
    rewriter = Rewriter(graph)
    for op in [op for op in graph.module.walk() if ops.composite_name(op) in _NAMES]:
        assert isinstance(op, ops.CompositeOp)
        rewriter.replace(op, [_partitioned(Builder.before(op), op)])
    rewriter.finish()


def _partitioned(build: Builder, op: ops.CompositeOp) -> SSAValue:
    x, dtype = op.operand("x"), dtype_of(op.operand("x"))
    if op.function.data == "sort":
        ends = [build.operand(0), build.size(x, -1)]
    else:
        places = op.operand("places")
        axes = tuple(range(len(dims_of(places))))
        extremes = (build.value(ops.ReduceOp, places, axes=axes, combine=c) for c in ("min", "max"))
        ends = [build.value(ops.ItemOp, extreme) for extreme in extremes]
    gives_positions = op.function.data == "arg_partition"
    if gives_positions or dtype in DTYPES:
        return build.value(PartitionOp, x, *ends, gives_positions=gives_positions)
    wide = build.value(ops.CastOp, x, dtype="float32" if dtype in FLOATS else "int32")
    ordered = build.value(PartitionOp, wide, *ends, gives_positions=False)
    return build.value(ops.CastOp, ordered, dtype=dtype)
