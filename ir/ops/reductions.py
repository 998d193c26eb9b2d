"""Reductions, scans and sorting. NaN wins a "max" and a "min", and sorts as the largest."""

from collections.abc import Sequence

from xdsl.dialects.builtin import IntAttr, StringAttr
from xdsl.irdl import irdl_op_definition, operand_def, prop_def

from tensorscript.ir.attributes import FlagAttr, IntsAttr
from tensorscript.ir.ops.base import Size, Sizes, TensorOp, require, require_axis
from tensorscript.ir.types import IntType, TensorType, dims_of, dtype_of


class _CombiningOp(TensorOp):
    source = operand_def(TensorType)
    combine = prop_def(StringAttr)

    def verify_combine(self, axes: Sequence[int], *, arithmetic: bool) -> None:
        arithmetic = arithmetic and dtype_of(self.source) != "bool"
        allowed = ("add", "mul", "max", "min") if arithmetic else ("max", "min")
        require(self.combine.data in allowed, f"combine must be one of {allowed}")
        require(list(axes) == sorted(set(axes)), "the axes must increase")
        for axis in axes:
            require_axis(axis, len(dims_of(self.source)))


@irdl_op_definition
class ReduceOp(_CombiningOp):
    """Combine along `axes` in any order, and drop them. No elements give the identity."""

    name = "ts.reduce"
    axes = prop_def(IntsAttr)

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return [d for axis, d in enumerate(sizes.dims(self.source)) if axis not in self.axes.data]

    def verify_operands(self) -> None:
        self.verify_combine(self.axes.data, arithmetic=True)


@irdl_op_definition
class ArgReduceOp(_CombiningOp):
    """The first position of the "max" or "min" along an axis, which is not empty."""

    name = "ts.arg_reduce"
    axis = prop_def(IntAttr)

    def result_dtype(self) -> str:
        return "int64"

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return [d for axis, d in enumerate(sizes.dims(self.source)) if axis != self.axis.data]

    def verify_operands(self) -> None:
        self.verify_combine([self.axis.data], arithmetic=False)


@irdl_op_definition
class ScanOp(_CombiningOp):
    """The running combination along an axis, each element included."""

    name = "ts.scan"
    axis = prop_def(IntAttr)

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return sizes.dims(self.source)

    def verify_operands(self) -> None:
        self.verify_combine([self.axis.data], arithmetic=True)


@irdl_op_definition
class ArgSortOp(TensorOp):
    """The first `count` positions of a stable sort along the last axis, so also top-k."""

    name = "ts.arg_sort"
    source = operand_def(TensorType)
    count = operand_def(IntType)
    descending = prop_def(FlagAttr)

    def result_dtype(self) -> str:
        return "int64"

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return [*sizes.dims(self.source)[:-1], sizes.number(self.count)]

    def verify_operands(self) -> None:
        require(dims_of(self.source), "the operand needs an axis")
