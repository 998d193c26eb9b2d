"""The operations of products whose operands have 16 bits or fewer. Only the CPU has them."""

from collections.abc import Sequence

from xdsl.dialects.builtin import IntAttr, StringAttr
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, var_operand_def

from tensorscript.ir.attributes import IntsAttr
from tensorscript.ir.ops import SlidingOp
from tensorscript.ir.ops.base import Size, Sizes, TensorOp
from tensorscript.ir.types import IntType, TensorType, dims_of


@irdl_op_definition
class NarrowOp(TensorOp):
    """Each row of `length` items as the int32 `words` that a product reads, in a `coding`.

    The axes just before the last get zeros `before` and `after` them.
    """

    name = "native.narrow"
    source = operand_def(TensorType)
    coding = prop_def(StringAttr)
    length = prop_def(IntAttr)
    words = prop_def(IntAttr)
    before = prop_def(IntsAttr)
    after = prop_def(IntsAttr)

    def result_dtype(self) -> str:
        return "int32"

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        *leading, _ = sizes.dims(self.source)
        added = [0] * (len(leading) - len(self.before.data))
        added += map(sum, zip(self.before.data, self.after.data, strict=True))
        return [*(size + more for size, more in zip(leading, added, strict=True)), self.words.data]


@irdl_op_definition
class NarrowMatmulOp(TensorOp):
    """The product of narrowed rows with one `matrix` of a stack.

    Transposed by `order`, the first of the `weights` has a row for each column of the result. Any
    second one holds the scales. A weight that is not a constant is a bfloat16 matrix.
    """

    name = "native.narrow_matmul"
    source = operand_def(TensorType)
    matrix = operand_def(IntType)
    weights = var_operand_def(TensorType)
    coding = prop_def(StringAttr)
    order = prop_def(IntsAttr)

    def result_dtype(self) -> None:
        return None

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return [*sizes.dims(self.source)[:-1], dims_of(self.weights[0])[self.order.data[-2]]]


@irdl_op_definition
class NarrowConvOp(SlidingOp):
    """The convolution of narrowed pixels, whose words are along axis 1, and which are padded.

    Transposed by `order`, the first of the `weights` is [filters, *window, channels]. A float32
    source is a plain image, which Winograd's schedule narrows as it transforms it.
    """

    name = "native.narrow_conv"
    source = operand_def(TensorType)
    weights = var_operand_def(TensorType)
    coding = prop_def(StringAttr)
    order = prop_def(IntsAttr)
    groups = prop_def(IntAttr)

    def result_dtype(self) -> None:
        return None

    @property
    def window(self) -> list[int]:
        return [int(dims_of(self.weights[0])[axis] or 0) for axis in self.order.data[1:-1]]

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        filters = dims_of(self.weights[0])[self.order.data[0]]
        return [sizes.dims(self.source)[0], filters, *self.positions(sizes, self.window)]
