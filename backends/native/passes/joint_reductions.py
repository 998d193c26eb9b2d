"""The operation that does several reductions in one pass over their operands."""

from collections.abc import Sequence

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, prop_def, var_operand_def

from tensorscript.ir import ops
from tensorscript.ir.attributes import IntsAttr
from tensorscript.ir.builder import Builder
from tensorscript.ir.ops.base import Size, Sizes, TensorOp
from tensorscript.ir.types import TensorType, dims_of, dtype_of

DTYPES = ("float32", "float64", "int32", "int64")


@irdl_op_definition
class JointReduceOp(TensorOp):
    """A `ts.reduce` of each source, side by side on a new last axis. The sources have one shape.

    `combines` has a word for each.
    """

    name = "native.joint_reduce"
    sources = var_operand_def(TensorType)
    axes = prop_def(IntsAttr)
    combines = prop_def(StringAttr)

    def result_dtype(self) -> str:
        return dtype_of(self.sources[0])

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        dims = enumerate(sizes.dims(self.sources[0]))
        return [*(size for axis, size in dims if axis not in self.axes.data), len(self.sources)]


def reduce_jointly(
    build: Builder, sources: Sequence[SSAValue], axes: Sequence[int], combines: Sequence[str]
) -> list[SSAValue]:
    """Emit a joint reduction, and give a view of each source's result."""
    whole = build.value(JointReduceOp, *sources, axes=tuple(axes), combines=" ".join(combines))
    last = len(dims_of(whole)) - 1
    return [build.value(ops.SelectOp, whole, number, axis=last) for number in range(len(sources))]
