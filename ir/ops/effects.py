"""Operations that reach outside the graph: exceptions, random numbers, text and Python."""

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, var_operand_def, var_result_def

from tensorscript.ir.ops.base import (
    Aliasing,
    EffectOp,
    FixedTypeOp,
    Size,
    Sizes,
    TensorOp,
    require,
    require_compatible,
)
from tensorscript.ir.types import (
    FLOAT,
    INT,
    TEXT,
    BoolType,
    FloatType,
    IntType,
    TensorType,
    dtype_of,
)


@irdl_op_definition
class CheckOp(EffectOp):
    """Unless `condition` holds, end the call with an exception. Earlier writes remain.

    `tensorscript.ir.signature.exceptions.build_exception` makes it from `error`, `message` and the
    values of `details`. Nothing in a graph catches it.
    """

    name = "ts.check"
    ORDERED: ClassVar[bool] = True
    condition = operand_def(BoolType)
    details = var_operand_def()
    error = prop_def(StringAttr)
    message = prop_def(StringAttr)


@irdl_op_definition
class RandomOp(TensorOp):
    """Floats of the "uniform" distribution on [0, 1), or of the standard "normal" one."""

    name = "ts.random"
    ORDERED: ClassVar[bool] = True
    sizes = var_operand_def(IntType)
    distribution = prop_def(StringAttr)

    def result_dtype(self) -> None:
        return None

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return [sizes.number(size) for size in self.sizes]

    def verify_operands(self) -> None:
        require(self.distribution.data in ("uniform", "normal"), "unknown distribution")
        require(dtype_of(self.result) in ("float32", "float64"), "expected float32 or float64")


@irdl_op_definition
class SeedOp(EffectOp):
    """Restart the stream of `ts.random`, which lasts from call to call."""

    name = "ts.seed"
    ORDERED: ClassVar[bool] = True
    seed = operand_def(IntType)


@irdl_op_definition
class PrintOp(EffectOp):
    """Write code points to standard output, with nothing added, or give one of the `notices`."""

    name = "ts.print"
    ORDERED: ClassVar[bool] = True
    text = operand_def(TensorType)

    def verify_(self) -> None:
        require_compatible(self.operands, [TEXT], "text")


@irdl_op_definition
class FormatFloatOp(TensorOp):
    """The code points of C's "%.*e", "%.*f" or "%.*g", by `style`, for a finite value."""

    name = "ts.format_float"
    value = operand_def(FloatType)
    precision = operand_def(IntType)
    style = prop_def(StringAttr)

    def result_dtype(self) -> str:
        return "int32"

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return [sizes.from_data()]

    def verify_operands(self) -> None:
        require(self.style.data in ("e", "f", "g"), "unknown style")


@irdl_op_definition
class ParseFloatOp(FixedTypeOp):
    """The float nearest to a valid decimal number in ASCII, as C's `strtod` gives it."""

    name = "ts.parse_float"
    text = operand_def(TensorType)

    def result_type(self) -> Attribute:
        return FLOAT

    def verify_operands(self) -> None:
        require_compatible(self.operands, [TEXT], "text")


class CallOutOp(EffectOp):
    """Runs code outside the graph, which may keep, write and return any operand."""

    ALIASING: ClassVar[Aliasing] = Aliasing.FORWARDED
    ORDERED: ClassVar[bool] = True
    arguments = var_operand_def()
    outputs = var_result_def()


@irdl_op_definition
class PythonCallOp(CallOutOp):
    """Call `graph.callbacks[callee]`.

    Only the interpreter runs it. The other back ends refuse it by name.
    """

    name = "ts.python_call"
    callee = prop_def(StringAttr)


@irdl_op_definition
class SuspendOp(CallOutOp):
    """Hand an item of a stream to the caller, and wait until it asks for the next one.

    The operands are a constant `coroutines.Point`, and the item's leaves. The results are whether
    the stream is being closed, and the leaves of what is sent.
    """

    name = "ts.suspend"

    def verify_(self) -> None:
        require(bool(self.operands) and self.operands[0].type == INT, "expected a point first")
