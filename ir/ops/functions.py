"""Functions of one float, as C's math library defines them."""

from xdsl.irdl import irdl_op_definition

from tensorscript.ir.ops.elementwise import FloatUnaryOp
from tensorscript.ir.ops.terms import Term


@irdl_op_definition
class ExpOp(FloatUnaryOp):
    name = "ts.exp"


@irdl_op_definition
class Expm1Op(FloatUnaryOp):
    name = "ts.expm1"


@irdl_op_definition
class LogOp(FloatUnaryOp):
    name = "ts.log"


@irdl_op_definition
class Log2Op(FloatUnaryOp):
    name = "ts.log2"


@irdl_op_definition
class Log10Op(FloatUnaryOp):
    name = "ts.log10"


@irdl_op_definition
class Log1pOp(FloatUnaryOp):
    name = "ts.log1p"


@irdl_op_definition
class SqrtOp(FloatUnaryOp):
    name = "ts.sqrt"


@irdl_op_definition
class SinOp(FloatUnaryOp):
    name = "ts.sin"


@irdl_op_definition
class CosOp(FloatUnaryOp):
    name = "ts.cos"


@irdl_op_definition
class TanOp(FloatUnaryOp):
    name = "ts.tan"


@irdl_op_definition
class AsinOp(FloatUnaryOp):
    name = "ts.asin"


@irdl_op_definition
class AcosOp(FloatUnaryOp):
    name = "ts.acos"


@irdl_op_definition
class AtanOp(FloatUnaryOp):
    name = "ts.atan"


@irdl_op_definition
class SinhOp(FloatUnaryOp):
    name = "ts.sinh"


@irdl_op_definition
class CoshOp(FloatUnaryOp):
    name = "ts.cosh"


@irdl_op_definition
class TanhOp(FloatUnaryOp):
    name = "ts.tanh"


@irdl_op_definition
class AsinhOp(FloatUnaryOp):
    name = "ts.asinh"


@irdl_op_definition
class AcoshOp(FloatUnaryOp):
    name = "ts.acosh"


@irdl_op_definition
class AtanhOp(FloatUnaryOp):
    name = "ts.atanh"


@irdl_op_definition
class ErfOp(FloatUnaryOp):
    name = "ts.erf"


@irdl_op_definition
class ErfcOp(FloatUnaryOp):
    name = "ts.erfc"


@irdl_op_definition
class LgammaOp(FloatUnaryOp):
    name = "ts.lgamma"


@irdl_op_definition
class SigmoidOp(FloatUnaryOp):
    name = "ts.sigmoid"

    @staticmethod
    def decompose(x: Term) -> Term:
        small = (-abs(x)).apply("exp")
        return (x < 0).where(small, 1) / (1 + small)


@irdl_op_definition
class FloorOp(FloatUnaryOp):
    name = "ts.floor"


@irdl_op_definition
class CeilOp(FloatUnaryOp):
    name = "ts.ceil"


@irdl_op_definition
class TruncOp(FloatUnaryOp):
    name = "ts.trunc"


@irdl_op_definition
class RoundOp(FloatUnaryOp):
    """To the nearest whole number. Halves go to the even one."""

    name = "ts.round"
