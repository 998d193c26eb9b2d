"""Matrix products, convolution and pooling."""

from collections.abc import Sequence

from xdsl.dialects.builtin import IntAttr, StringAttr
from xdsl.irdl import irdl_op_definition, operand_def, prop_def

from tensorscript.ir.attributes import IntsAttr
from tensorscript.ir.dtypes import NUMERIC
from tensorscript.ir.ops.base import (
    Size,
    Sizes,
    TensorOp,
    broadcast_shape,
    require,
    require_same_dtype,
)
from tensorscript.ir.types import TensorType, dims_agree, dims_of, dtype_of


@irdl_op_definition
class MatmulOp(TensorOp):
    """The matrix product of [..., m, k] and [..., k, n]. The leading axes broadcast."""

    name = "ts.matmul"
    lhs = operand_def(TensorType)
    rhs = operand_def(TensorType)

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        batch = broadcast_shape(sizes, self.operands, skip=2)
        return [*batch, sizes.dims(self.lhs)[-2], sizes.dims(self.rhs)[-1]]

    def verify_operands(self) -> None:
        require_same_dtype(self.operands)
        require(dtype_of(self.lhs) in NUMERIC, "the operands cannot be bool")
        left, right = dims_of(self.lhs), dims_of(self.rhs)
        require(min(len(left), len(right)) >= 2, "the operands need two axes")
        require(dims_agree(left[-1:], right[-2:-1]), "the inner sizes differ")


class SlidingOp(TensorOp):
    """A window that slides over [batch, channels, *space], padded `before` and `after`."""

    source = operand_def(TensorType)
    strides = prop_def(IntsAttr)
    dilations = prop_def(IntsAttr)
    before = prop_def(IntsAttr)
    after = prop_def(IntsAttr)

    def positions(self, sizes: Sizes, window: Sequence[Size]) -> list[Size]:
        space = sizes.dims(self.source)[2:]
        settings = self.strides.data, self.dilations.data, self.before.data, self.after.data
        return [
            (size + (before + after - 1) - (width - 1) * dilation) // stride + 1
            for size, width, stride, dilation, before, after in zip(
                space, window, *settings, strict=True
            )
        ]

    def verify_window(self, count: int) -> None:
        require(count >= 1 and len(dims_of(self.source)) == count + 2, "the ranks differ")
        for setting, least in (
            (self.strides, 1),
            (self.dilations, 1),
            (self.before, 0),
            (self.after, 0),
        ):
            valid = len(setting.data) == count and min(setting.data) >= least
            require(valid, f"each window setting needs {count} valid entries")


@irdl_op_definition
class ConvOp(SlidingOp):
    """Correlate with a [filters, channels / groups, *window] weight. Padding is zero."""

    name = "ts.conv"
    source = operand_def(TensorType)
    weight = operand_def(TensorType)
    groups = prop_def(IntAttr)

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        filters, _, *window = sizes.dims(self.weight)
        return [sizes.dims(self.source)[0], filters, *self.positions(sizes, window)]

    def verify_operands(self) -> None:
        require_same_dtype(self.operands)
        require(self.groups.data >= 1, "groups must be positive")
        self.verify_window(len(dims_of(self.weight)) - 2)


@irdl_op_definition
class PoolOp(SlidingOp):
    """The "max" or "add" of each window. Padding is left out."""

    name = "ts.pool"
    window = prop_def(IntsAttr)
    combine = prop_def(StringAttr)

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return [*sizes.dims(self.source)[:2], *self.positions(sizes, self.window.data)]

    def verify_operands(self) -> None:
        require(self.combine.data in ("max", "add"), 'combine must be "max" or "add"')
        self.verify_window(len(self.window.data))
