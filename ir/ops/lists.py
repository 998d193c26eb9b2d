"""Run-time lists. An index is from 0 to the length minus 1.

They are the only container: the front end keeps a list of tuples as one list for each
field, a field that is shared by reference as a list of one item, and a dict as a few lists.
"""

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import IntAttr
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, var_operand_def

from tensorscript.ir.attributes import FlagAttr
from tensorscript.ir.ops.base import (
    Aliasing,
    EffectOp,
    FixedTypeOp,
    Size,
    Sizes,
    TensorOp,
    ValueOp,
    require,
    require_axis,
    require_compatible,
)
from tensorscript.ir.types import (
    BOOL,
    INT,
    IntType,
    ListType,
    NumberType,
    TensorType,
    dims_of,
    dtype_of,
    number_type_for,
)


def item_type(items: SSAValue) -> Attribute:
    found = items.type
    assert isinstance(found, ListType), f"expected a list, found {found}"
    return found.item


@irdl_op_definition
class ListOp(ValueOp):
    """A new list of the operands."""

    name = "ts.list"
    READS: ClassVar[bool] = False
    items = var_operand_def()

    def verify_operands(self) -> None:
        require(isinstance(self.result.type, ListType), "the result must be a list")
        require_compatible(self.items, [item_type(self.result)] * len(self.items), "item")


@irdl_op_definition
class LengthOp(FixedTypeOp):
    """The number of a list's items."""

    name = "ts.length"
    source = operand_def(ListType)

    def result_type(self) -> Attribute:
        return INT


@irdl_op_definition
class GetOp(FixedTypeOp):
    """A list's item at an index."""

    name = "ts.get"
    ALIASING: ClassVar[Aliasing] = Aliasing.ITEM
    source = operand_def(ListType)
    index = operand_def(IntType)

    def result_type(self) -> Attribute:
        return item_type(self.source)


@irdl_op_definition
class SameListOp(FixedTypeOp):
    """Whether both operands are one list."""

    name = "ts.same_list"
    READS: ClassVar[bool] = False
    lhs = operand_def(ListType)
    rhs = operand_def(ListType)

    def result_type(self) -> Attribute:
        return BOOL


class ListWriteOp(EffectOp):
    """The base of the operations that change a list in place."""

    WRITES: ClassVar[bool] = True
    READS: ClassVar[bool] = False
    target = operand_def(ListType)


@irdl_op_definition
class SetOp(ListWriteOp):
    """Replace a list's item at an index."""

    name = "ts.set"
    target = operand_def(ListType)
    index = operand_def(IntType)
    item = operand_def()

    def verify_(self) -> None:
        require_compatible([self.item], [item_type(self.target)], "item")


@irdl_op_definition
class AppendOp(ListWriteOp):
    """Add an item at the end of a list."""

    name = "ts.append"
    target = operand_def(ListType)
    item = operand_def()

    def verify_(self) -> None:
        require_compatible([self.item], [item_type(self.target)], "item")


@irdl_op_definition
class TruncateOp(ListWriteOp):
    """Keep the first `length` items, which the list has."""

    name = "ts.truncate"
    target = operand_def(ListType)
    length = operand_def(IntType)


@irdl_op_definition
class FromListOp(TensorOp):
    """A vector of a list's numbers, converted as by `ts.cast`."""

    name = "ts.from_list"
    source = operand_def(ListType)

    def result_dtype(self) -> None:
        return None

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return [sizes.from_data()]

    def verify_operands(self) -> None:
        require(isinstance(item_type(self.source), NumberType), "the items must be numbers")


@irdl_op_definition
class ToListOp(FixedTypeOp):
    """A new list of a vector's elements."""

    name = "ts.to_list"
    source = operand_def(TensorType)

    def result_type(self) -> Attribute:
        return ListType(number_type_for(dtype_of(self.source)))

    def verify_operands(self) -> None:
        require(len(dims_of(self.source)) == 1, "the operand must be a vector")


@irdl_op_definition
class ConcatListOp(TensorOp):
    """Join a list's tensors along `axis`, which is a new one if `stack` is set.

    There is at least one, and their other sizes are equal. It reads the items too.
    """

    name = "ts.concat_list"
    source = operand_def(ListType)
    axis = prop_def(IntAttr)
    stack = prop_def(FlagAttr)

    def part_type(self) -> TensorType:
        part = item_type(self.source)
        assert isinstance(part, TensorType)
        return part

    def result_dtype(self) -> str:
        return self.part_type().dtype

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        dims, axis = self.part_type().dims, self.axis.data
        joined = [*dims[:axis], None, *dims[axis if self.stack.data else axis + 1 :]]
        return [dim if isinstance(dim, int) else sizes.from_data() for dim in joined]

    def verify_operands(self) -> None:
        require(isinstance(item_type(self.source), TensorType), "the items must be tensors")
        require_axis(self.axis.data, self.part_type().rank + self.stack.data)
