"""The functional form of each write: an operation that gives a new tensor or list instead.

Only the functionalize pass makes these, so only the targets behind it need them.
"""

from collections.abc import Sequence

from xdsl.dialects.builtin import IntAttr, StringAttr
from xdsl.ir import Attribute
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, var_operand_def

from tensorscript.ir.ops.base import FixedTypeOp, Size, Sizes, TensorOp, require_compatible
from tensorscript.ir.ops.indexing import verify_scatter
from tensorscript.ir.ops.lists import item_type
from tensorscript.ir.types import IntType, ListType, TensorType


@irdl_op_definition
class ScatteredOp(TensorOp):
    """A copy of `source` after a `ts.scatter` with the same operands."""

    name = "ts.scattered"
    source = operand_def(TensorType)
    values = operand_def(TensorType)
    indices = var_operand_def(TensorType)
    axis = prop_def(IntAttr)
    combine = prop_def(StringAttr)

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return sizes.dims(self.source)

    def verify_operands(self) -> None:
        verify_scatter(self.source, self.values, self.indices, self.axis.data, self.combine.data)


class ChangedListOp(FixedTypeOp):
    """A new list that shares the items of `source`."""

    source = operand_def(ListType)

    def result_type(self) -> Attribute:
        return self.source.type


@irdl_op_definition
class ReplacedOp(ChangedListOp):
    """The list after a `ts.set`."""

    name = "ts.replaced"
    source = operand_def(ListType)
    index = operand_def(IntType)
    item = operand_def()

    def verify_operands(self) -> None:
        require_compatible([self.item], [item_type(self.source)], "item")


@irdl_op_definition
class AppendedOp(ChangedListOp):
    """The list after a `ts.append`."""

    name = "ts.appended"
    source = operand_def(ListType)
    item = operand_def()

    def verify_operands(self) -> None:
        require_compatible([self.item], [item_type(self.source)], "item")


@irdl_op_definition
class TruncatedOp(ChangedListOp):
    """The list after a `ts.truncate`."""

    name = "ts.truncated"
    source = operand_def(ListType)
    length = operand_def(IntType)
