"""Weights that are stored in fewer bits than they are computed with."""

from collections.abc import Sequence

from xdsl.dialects.builtin import IntAttr
from xdsl.irdl import irdl_op_definition, operand_def, opt_operand_def, prop_def

from tensorscript.ir.ops.base import Size, Sizes, TensorOp, require
from tensorscript.ir.types import TensorType, dims_of, dtype_of

# How many neighbours along the last axis share a scale.
GROUP = 32


@irdl_op_definition
class DequantizeOp(TensorOp):
    """The float32 tensor that `codes` of 16, 8 or 4 `bits` stand for, with rows of `length`.

    Codes of 16 bits are bfloat16, and have no scales. Others are packed into uint8, lowest bits
    first, and a row is padded to whole groups. Such an item is `code - 2 ** (bits - 1)`, times
    its group's bfloat16 scale. All sizes are fixed.

    No pass folds it. A product or convolution with the result may round its other operand too:
    to 8 bits in such groups, or for 16 bits to bfloat16, like sums of neighbours in either.
    Attention in the same graph may round its operands to bfloat16.
    """

    name = "ts.dequantize"
    codes = operand_def(TensorType)
    scales = opt_operand_def(TensorType)
    bits = prop_def(IntAttr)
    length = prop_def(IntAttr)

    def result_dtype(self) -> str:
        return "float32"

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return [*sizes.dims(self.codes)[:-1], self.length.data]

    def verify_operands(self) -> None:
        bits, length, leading = self.bits.data, self.length.data, dims_of(self.codes)[:-1]
        require(bits in (4, 8, 16) and length >= 0, "it takes 4, 8 or 16 bits, and a length")
        require(all(isinstance(dim, int) for dim in leading), "the sizes must be fixed")
        groups = -(-length // GROUP)
        wanted = [
            ("uint8", (*leading, groups * GROUP * bits // 8)),
            ("bfloat16", (*leading, groups)),
        ]
        wanted = [("bfloat16", (*leading, length))] if bits == 16 else wanted
        found = [(dtype_of(it), dims_of(it)) for it in self.operands]
        require(found == wanted, f"the operands must be {wanted}")
