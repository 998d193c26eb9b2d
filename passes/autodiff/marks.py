"""Operations that exist only while a graph is being differentiated."""

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import IntAttr
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, prop_def

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.types import FLOAT, FloatType, TensorType


@irdl_op_definition
class VariableOp(ops.ViewOp):
    """The operand, as a value that no pass folds or merges with another."""

    name = "autodiff.variable"
    serial = prop_def(IntAttr)

    def shape(self, sizes: ops.Sizes) -> Sequence[ops.Size]:
        return sizes.dims(self.source)


@irdl_op_definition
class NumberVariableOp(ops.FixedTypeOp):
    """The same for a float."""

    name = "autodiff.number_variable"
    source = operand_def(FloatType)
    serial = prop_def(IntAttr)

    def result_type(self) -> Attribute:
        return FLOAT


@irdl_op_definition
class SealedOp(ops.DerivativeOp):
    """A `ts.custom_gradient` without its region. What that uses follows the other operands."""

    name = "autodiff.sealed"
    ALIASING: ClassVar[ops.Aliasing] = ops.Aliasing.FORWARDED


VARIABLES = (VariableOp, NumberVariableOp)


def variable(build: Builder, value: SSAValue) -> SSAValue:
    cls = VariableOp if isinstance(value.type, TensorType) else NumberVariableOp
    op = build.insert(cls.of([value], [value.type], serial=0))
    op.properties["serial"] = IntAttr(id(op))
    return op.result
