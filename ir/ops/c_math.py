"""Functions of C's math library that only Python's floats need, for its very bits."""

from typing import ClassVar

from xdsl.irdl import irdl_op_definition

from tensorscript.ir.dtypes import FLOATS
from tensorscript.ir.ops.elementwise import BinaryOp, FloatUnaryOp


@irdl_op_definition
class CbrtOp(FloatUnaryOp):
    """The cube root."""

    name = "ts.cbrt"


@irdl_op_definition
class Exp2Op(FloatUnaryOp):
    """2 to the power of the operand."""

    name = "ts.exp2"


@irdl_op_definition
class HypotOp(BinaryOp):
    """The square root of the sum of two squares, as C's `hypot` gives it."""

    name = "ts.hypot"
    ACCEPTS: ClassVar[frozenset[str]] = FLOATS
