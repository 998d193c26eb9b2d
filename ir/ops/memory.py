"""Operations that ask about the memory of an argument: its strides, address and read-only flag."""

from typing import ClassVar

from xdsl.dialects.builtin import IntAttr
from xdsl.ir import Attribute
from xdsl.irdl import irdl_op_definition, operand_def, prop_def

from tensorscript.ir.attributes import FlagAttr
from tensorscript.ir.ops.base import FixedTypeOp, require_axis
from tensorscript.ir.types import BOOL, INT, IntType, TensorType, dims_of


class MemoryQueryOp(FixedTypeOp):
    """The base of the operations that ask about a tensor's memory.

    For any tensor but an argument or an argument's item, the answer is the back end's choice.
    """

    READS: ClassVar[bool] = False
    source = operand_def(TensorType)


@irdl_op_definition
class StrideOp(MemoryQueryOp):
    """The stride of an axis, in elements. `dense` is what it would be in a contiguous tensor.

    If it `decides_values`, more depends on it than whether the call raises.
    """

    name = "ts.stride"
    source = operand_def(TensorType)
    dense = operand_def(IntType)
    axis = prop_def(IntAttr)
    decides_values = prop_def(FlagAttr)

    def result_type(self) -> Attribute:
        return INT

    def verify_operands(self) -> None:
        require_axis(self.axis.data, len(dims_of(self.source)))


@irdl_op_definition
class IsReadOnlyOp(MemoryQueryOp):
    """Whether the caller's array may not be written."""

    name = "ts.is_read_only"

    def result_type(self) -> Attribute:
        return BOOL


@irdl_op_definition
class AddressOp(MemoryQueryOp):
    """Where the first element is, in bytes. It is 0 for a tensor that is apart from all others."""

    name = "ts.address"

    def result_type(self) -> Attribute:
        return INT
