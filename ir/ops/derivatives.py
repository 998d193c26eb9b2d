"""Operations that ask for derivatives, and that say what a derivative is.

`passes/autodiff` replaces each request by ordinary operations. A request comes after the fact: it
is about all that has run since its inputs were defined. An input is any value that holds floats
(a tensor, a number or a list), and only the uses of that very value and of its views count. Inputs
that do not reach the outputs, and outputs that no input reaches, count as zeros.
"""

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import IntAttr
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, prop_def, region_def, var_operand_def, var_result_def

from tensorscript.ir.ops.base import Aliasing, EffectOp, require, require_compatible
from tensorscript.ir.ops.control import yielded
from tensorscript.ir.types import BOOL

# The attribute of an operation whose result a backward pass computes again, and does not keep.
RECOMPUTED = "recomputed"
# That of the operation which does so, and which must not be merged with the first.
AGAIN = "again"


class DerivativeOp(EffectOp):
    """An operation whose operands are `count` outputs of a computation, and then others."""

    ORDERED: ClassVar[bool] = True
    values = var_operand_def()
    derived = var_result_def()
    count = prop_def(IntAttr)

    def outputs(self) -> Sequence[SSAValue]:
        return self.operands[: self.count.data]

    def inputs(self) -> Sequence[SSAValue]:
        return self.operands[self.count.data :]


class RequestOp(DerivativeOp):
    """A request for derivatives. Its results are new memory, and can be differentiated again."""

    def seeds(self) -> Sequence[SSAValue]:
        """The cotangents or the tangents, which are the last operands."""
        return self.operands[self.count.data + len(self.inputs()) :]


@irdl_op_definition
class GradientOp(RequestOp):
    """Reverse mode. The operands are outputs, inputs, and a cotangent of each output's shape.

    It gives the gradient of each input. If the input has been written other than through a
    `stop_gradient`, that is the gradient of what it holds now.
    """

    name = "ts.gradient"

    def inputs(self) -> Sequence[SSAValue]:
        return self.operands[self.count.data : len(self.operands) - self.count.data]

    def verify_(self) -> None:
        require(0 <= 2 * self.count.data <= len(self.operands), "too few operands")
        require_compatible(self.seeds(), [it.type for it in self.outputs()], "cotangent")
        require_compatible(self.inputs(), self.result_types, "input")


@irdl_op_definition
class TangentOp(RequestOp):
    """Forward mode. The operands are outputs, inputs, and a tangent of each input's shape.

    It gives the tangent of each output. Each tangent must be defined before its input is used.
    """

    name = "ts.tangent"

    def inputs(self) -> Sequence[SSAValue]:
        return self.operands[self.count.data : (len(self.operands) + self.count.data) // 2]

    def verify_(self) -> None:
        require_compatible(self.outputs(), self.result_types, "output")
        require_compatible(self.seeds(), [it.type for it in self.inputs()], "tangent")


@irdl_op_definition
class CustomGradientOp(DerivativeOp):
    """Gives the memory of its outputs, under names whose gradient `backward` takes to its inputs.

    No gradient reaches the outputs themselves. The region runs only in a backward pass. Its
    arguments are the results, a cotangent of each, and whether each has got one rather than zeros.
    It yields a gradient of each input, and may use any value that is defined before the operation.
    """

    name = "ts.custom_gradient"
    ALIASING: ClassVar[Aliasing] = Aliasing.FORWARDED
    backward = region_def("single_block")

    def verify_(self) -> None:
        require_compatible(self.outputs(), self.result_types, "output")
        types = [*self.result_types] * 2 + [BOOL] * len(self.results)
        require_compatible(self.backward.block.args, types, "argument")
        require_compatible(yielded(self.backward), [it.type for it in self.inputs()], "yield")
