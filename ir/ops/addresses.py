"""Operations that give the address of a list or a tensor, to tell quickly whether two are one."""

from typing import ClassVar

from xdsl.ir import Attribute
from xdsl.irdl import irdl_op_definition, operand_def, prop_def

from tensorscript.ir.attributes import FlagAttr
from tensorscript.ir.ops.base import FixedTypeOp
from tensorscript.ir.types import INT, ListType, TensorType


class IdentityOp(FixedTypeOp):
    """The base of the operations that give an address. A target that has no addresses gives 0."""

    READS: ClassVar[bool] = False
    source = operand_def()

    def result_type(self) -> Attribute:
        return INT


@irdl_op_definition
class ListAddressOp(IdentityOp):
    """The address of a list: a number that stays the same for as long as the list lives."""

    name = "ts.list_address"
    source = operand_def(ListType)


@irdl_op_definition
class ElementAddressOp(IdentityOp):
    """The address of a tensor's first or `last` element.

    Unlike `ts.address`, it works on any tensor, and makes the tensor escape.
    """

    name = "ts.element_address"
    source = operand_def(TensorType)
    last = prop_def(FlagAttr)
