"""Functions of one float, as C's math library defines them."""

from xdsl.irdl import irdl_op_definition

from tensorscript.ir.ops.elementwise import FloatUnaryOp
from tensorscript.ir.ops.terms import Term


@irdl_op_definition
class ExpOp(FloatUnaryOp):
    """e to the power of the operand."""

    name = "ts.exp"


@irdl_op_definition
class Expm1Op(FloatUnaryOp):
    """`exp(x) - 1`, accurate near 0."""

    name = "ts.expm1"


@irdl_op_definition
class LogOp(FloatUnaryOp):
    """The natural logarithm."""

    name = "ts.log"


@irdl_op_definition
class Log2Op(FloatUnaryOp):
    """The logarithm to base 2."""

    name = "ts.log2"


@irdl_op_definition
class Log10Op(FloatUnaryOp):
    """The logarithm to base 10."""

    name = "ts.log10"


@irdl_op_definition
class Log1pOp(FloatUnaryOp):
    """`log(1 + x)`, accurate near 0."""

    name = "ts.log1p"


@irdl_op_definition
class SqrtOp(FloatUnaryOp):
    """The square root."""

    name = "ts.sqrt"


@irdl_op_definition
class SinOp(FloatUnaryOp):
    """The sine."""

    name = "ts.sin"


@irdl_op_definition
class CosOp(FloatUnaryOp):
    """The cosine."""

    name = "ts.cos"


@irdl_op_definition
class TanOp(FloatUnaryOp):
    """The tangent."""

    name = "ts.tan"


@irdl_op_definition
class AsinOp(FloatUnaryOp):
    """The inverse sine."""

    name = "ts.asin"


@irdl_op_definition
class AcosOp(FloatUnaryOp):
    """The inverse cosine."""

    name = "ts.acos"


@irdl_op_definition
class AtanOp(FloatUnaryOp):
    """The inverse tangent."""

    name = "ts.atan"


@irdl_op_definition
class SinhOp(FloatUnaryOp):
    """The hyperbolic sine."""

    name = "ts.sinh"


@irdl_op_definition
class CoshOp(FloatUnaryOp):
    """The hyperbolic cosine."""

    name = "ts.cosh"


@irdl_op_definition
class TanhOp(FloatUnaryOp):
    """The hyperbolic tangent."""

    name = "ts.tanh"


@irdl_op_definition
class AsinhOp(FloatUnaryOp):
    """The inverse hyperbolic sine."""

    name = "ts.asinh"


@irdl_op_definition
class AcoshOp(FloatUnaryOp):
    """The inverse hyperbolic cosine."""

    name = "ts.acosh"


@irdl_op_definition
class AtanhOp(FloatUnaryOp):
    """The inverse hyperbolic tangent."""

    name = "ts.atanh"


@irdl_op_definition
class ErfOp(FloatUnaryOp):
    """The error function."""

    name = "ts.erf"


@irdl_op_definition
class ErfcOp(FloatUnaryOp):
    """The complementary error function, `1 - erf(x)`."""

    name = "ts.erfc"


@irdl_op_definition
class LgammaOp(FloatUnaryOp):
    """The logarithm of the gamma function's magnitude."""

    name = "ts.lgamma"


@irdl_op_definition
class SigmoidOp(FloatUnaryOp):
    """The logistic function, `1 / (1 + exp(-x))`."""

    name = "ts.sigmoid"

    @staticmethod
    def decompose(x: Term) -> Term:
        small = (-abs(x)).apply("exp")
        return (x < 0).where(small, 1) / (1 + small)


@irdl_op_definition
class FloorOp(FloatUnaryOp):
    """Round down to a whole number."""

    name = "ts.floor"


@irdl_op_definition
class CeilOp(FloatUnaryOp):
    """Round up to a whole number."""

    name = "ts.ceil"


@irdl_op_definition
class TruncOp(FloatUnaryOp):
    """Round towards 0, to a whole number."""

    name = "ts.trunc"


@irdl_op_definition
class RoundOp(FloatUnaryOp):
    """Round to the nearest whole number. Halves go to the even one."""

    name = "ts.round"
