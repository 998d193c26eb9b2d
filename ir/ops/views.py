"""Views, which share their operand's storage, and the plain write through one."""

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import IntAttr
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, var_operand_def

from tensorscript.ir.attributes import IntsAttr
from tensorscript.ir.ops.base import (
    Aliasing,
    EffectOp,
    Size,
    Sizes,
    TensorOp,
    require,
    require_axis,
    require_same_dtype,
    require_stretches,
)
from tensorscript.ir.types import IntType, TensorType, dims_of

# The attribute of a transpose whose operand is an image with its channels last. It asks a back end
# to keep that order in what is computed from the image.
CHANNELS_LAST = "channels_last"


class ViewOp(TensorOp):
    """The base of the operations whose result shares the storage of `source`.

    xDSL puts a subclass's operands first, so one that adds any declares `source` again.
    """

    ALIASING: ClassVar[Aliasing] = Aliasing.VIEW
    READS: ClassVar[bool] = False
    source = operand_def(TensorType)


class AxisViewOp(ViewOp):
    """A view that changes one axis of its operand."""

    axis = prop_def(IntAttr)

    def replaced(self, sizes: Sizes, *new: Size) -> list[Size]:
        """The operand's shape with `new` in the place of the axis."""
        dims, axis = sizes.dims(self.source), self.axis.data
        return [*dims[:axis], *new, *dims[axis + 1 :]]

    def verify_operands(self) -> None:
        require_axis(self.axis.data, len(dims_of(self.source)))


@irdl_op_definition
class SelectOp(AxisViewOp):
    """Drop an axis at `index`, with 0 <= index < size."""

    name = "ts.select"
    source = operand_def(TensorType)
    index = operand_def(IntType)

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return self.replaced(sizes)


@irdl_op_definition
class SliceOp(AxisViewOp):
    """The `length` positions start, start + step, ..., all in range. `step` is not 0.

    With a length of 0, `start` may be anything from -1 to the size.
    """

    name = "ts.slice"
    source = operand_def(TensorType)
    start = operand_def(IntType)
    length = operand_def(IntType)
    step = operand_def(IntType)

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return self.replaced(sizes, sizes.number(self.length))


@irdl_op_definition
class WindowOp(AxisViewOp):
    """Sliding windows: the axis counts them, and a new last axis runs through each."""

    name = "ts.window"
    source = operand_def(TensorType)
    length = operand_def(IntType)
    step = operand_def(IntType)

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        size, length = sizes.dims(self.source)[self.axis.data], sizes.number(self.length)
        return [*self.replaced(sizes, (size - length) // sizes.number(self.step) + 1), length]


@irdl_op_definition
class UnsqueezeOp(ViewOp):
    """Insert an axis of size 1."""

    name = "ts.unsqueeze"
    axis = prop_def(IntAttr)

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        dims = sizes.dims(self.source)
        return [*dims[: self.axis.data], 1, *dims[self.axis.data :]]

    def verify_operands(self) -> None:
        require_axis(self.axis.data, len(dims_of(self.source)) + 1)


@irdl_op_definition
class TransposeOp(ViewOp):
    """Axis i of the result is axis `order[i]` of the operand."""

    name = "ts.transpose"
    order = prop_def(IntsAttr)

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        dims = sizes.dims(self.source)
        return [dims[axis] for axis in self.order.data]

    def verify_operands(self) -> None:
        axes = list(range(len(dims_of(self.source))))
        require(sorted(self.order.data) == axes, "the order must name each axis once")


@irdl_op_definition
class ExpandOp(ViewOp):
    """Broadcast to `sizes`, of the same rank. Each old size is the new one, or 1 at run time."""

    name = "ts.expand"
    source = operand_def(TensorType)
    sizes = var_operand_def(IntType)

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return [sizes.number(size) for size in self.sizes]

    def verify_operands(self) -> None:
        require(len(self.sizes) == len(dims_of(self.source)), "the rank must stay the same")


@irdl_op_definition
class DiagonalOp(ViewOp):
    """Merge the last two axes, which are equally long, into their diagonal."""

    name = "ts.diagonal"

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return sizes.dims(self.source)[:-1]

    def verify_operands(self) -> None:
        require(len(dims_of(self.source)) >= 2, "the operand needs two axes")


class ViewOrCopyOp(TensorOp):
    """An operation whose result is a view where the strides allow it, and otherwise a copy."""

    ALIASING: ClassVar[Aliasing] = Aliasing.VIEW_OR_COPY
    source = operand_def(TensorType)


@irdl_op_definition
class ReshapeOp(ViewOrCopyOp):
    """The same elements in C order: a view where strides can express it, as in NumPy."""

    name = "ts.reshape"
    source = operand_def(TensorType)
    sizes = var_operand_def(IntType)

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return [sizes.number(size) for size in self.sizes]


@irdl_op_definition
class ContiguousOp(ViewOrCopyOp):
    """The operand if it is contiguous in C order, and otherwise a copy."""

    name = "ts.contiguous"

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return sizes.dims(self.source)


@irdl_op_definition
class WriteOp(EffectOp):
    """Store `source`, broadcast, in `target`. All of it is read before any is stored."""

    name = "ts.write"
    WRITES: ClassVar[bool] = True
    target = operand_def(TensorType)
    source = operand_def(TensorType)

    def verify_(self) -> None:
        require_same_dtype(self.operands)
        require_stretches(dims_of(self.source), dims_of(self.target))
