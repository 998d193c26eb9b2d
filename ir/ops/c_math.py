"""Functions of C's math library that only Python's floats need, for its very bits."""

from typing import ClassVar

from xdsl.irdl import irdl_op_definition

from tensorscript.ir.dtypes import FLOATS
from tensorscript.ir.ops.elementwise import BinaryOp, FloatUnaryOp


@irdl_op_definition
class CbrtOp(FloatUnaryOp):
    name = "ts.cbrt"


@irdl_op_definition
class Exp2Op(FloatUnaryOp):
    name = "ts.exp2"


@irdl_op_definition
class HypotOp(BinaryOp):
    name = "ts.hypot"
    ACCEPTS: ClassVar[frozenset[str]] = FLOATS
