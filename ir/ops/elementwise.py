"""Arithmetic, comparisons and conversions, on tensors element by element or on numbers.

The operands are all tensors or all numbers, and of one dtype. Integers wrap, and floats
follow IEEE 754. On numbers the result is the exact double that Python computes.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute
from xdsl.irdl import irdl_op_definition, operand_def, prop_def

from tensorscript.ir.dtypes import (
    BITS,
    DTYPES,
    FLOATS,
    INTEGERS,
    NUMERIC,
    STORED,
    Kind,
    numpy_dtype,
)
from tensorscript.ir.ops.base import (
    FixedTypeOp,
    Size,
    Sizes,
    ValueOp,
    broadcast_shape,
    require,
    require_same_dtype,
    require_stretches,
)
from tensorscript.ir.ops.terms import Term
from tensorscript.ir.types import (
    BOOL,
    NUMBER_TYPES,
    IntType,
    NumberType,
    TensorType,
    dims_of,
    dtype_of,
)


class ElementwiseOp(ValueOp):
    """An operation that computes each element of its result from its operands' elements there."""

    ACCEPTS: ClassVar[frozenset[str]] = NUMERIC
    COMMUTATIVE: ClassVar[bool] = False
    DECOMPOSES: ClassVar[frozenset[str]] = DTYPES  # the operands' dtypes that `decompose` serves

    @staticmethod
    def decompose(*operands: Any, **_: Any) -> Term:
        """The result in simpler operations, given one `Term` for each operand.

        Every back end uses it, unless its `Capabilities` list the operation. The interpreter
        never does. An operation without one needs a rule in each back end.
        """
        raise NotImplementedError

    @classmethod
    def has_decomposition(cls, dtype: str) -> bool:
        return cls.decompose is not ElementwiseOp.decompose and dtype in cls.DECOMPOSES

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return broadcast_shape(sizes, self.operands)

    def infer_type(self, dtype: str | None, kind: Kind | None) -> Attribute:
        if isinstance(self.operands[0].type, NumberType):
            return NUMBER_TYPES[self.result_dtype() or dtype or ""]
        return super().infer_type(dtype, kind)

    def verify_dtypes(self) -> None:
        require_same_dtype(self.operands)
        dtype = dtype_of(self.operands[0])
        require(dtype in self.ACCEPTS, f"{self.name} does not take {dtype}")

    def verify_operands(self) -> None:
        family = NumberType if isinstance(self.result.type, NumberType) else TensorType
        uniform = all(isinstance(v.type, family) for v in (*self.operands, self.result))
        require(uniform, "the operands and the result must be all tensors or all numbers")
        self.verify_dtypes()
        dtype = dtype_of(self.result)
        require(self.result_dtype() in (None, dtype), f"the result cannot be {dtype}")
        for operand in self.operands:
            require_stretches(dims_of(operand), dims_of(self.result))


class UnaryOp(ElementwiseOp):
    """An elementwise operation of one operand."""

    source = operand_def()


class FloatUnaryOp(UnaryOp):
    """An elementwise operation of one float."""

    ACCEPTS: ClassVar[frozenset[str]] = FLOATS


class BinaryOp(ElementwiseOp):
    """An elementwise operation of two operands."""

    lhs = operand_def()
    rhs = operand_def()


class BitwiseOp(BinaryOp):
    """An elementwise operation on the bits of two integers or bools."""

    ACCEPTS: ClassVar[frozenset[str]] = BITS
    COMMUTATIVE: ClassVar[bool] = True


class CompareOp(BinaryOp):
    """An elementwise comparison. With a NaN operand, only `ts.ne` is true."""

    ACCEPTS: ClassVar[frozenset[str]] = DTYPES

    def result_dtype(self) -> str:
        return "bool"


@irdl_op_definition
class NegOp(UnaryOp):
    """`-x`."""

    name = "ts.neg"


@irdl_op_definition
class AbsOp(UnaryOp):
    """`abs(x)`."""

    name = "ts.abs"


@irdl_op_definition
class NotOp(UnaryOp):
    """Negation: logical on bool, and bitwise on integers."""

    name = "ts.not"
    ACCEPTS: ClassVar[frozenset[str]] = BITS


@irdl_op_definition
class AddOp(BinaryOp):
    """`lhs + rhs`."""

    name = "ts.add"
    COMMUTATIVE: ClassVar[bool] = True


@irdl_op_definition
class SubOp(BinaryOp):
    """`lhs - rhs`."""

    name = "ts.sub"


@irdl_op_definition
class MulOp(BinaryOp):
    """`lhs * rhs`."""

    name = "ts.mul"
    COMMUTATIVE: ClassVar[bool] = True


@irdl_op_definition
class DivOp(BinaryOp):
    """`lhs / rhs`, on floats."""

    name = "ts.div"
    ACCEPTS: ClassVar[frozenset[str]] = FLOATS


def signs_differ(remainder: Term, divisor: Term) -> Term:
    """Whether a truncating division has rounded up: the remainder and divisor differ in sign."""
    return remainder.differs(0) & ((remainder < 0) ^ (divisor < 0))


@irdl_op_definition
class FloorDivOp(BinaryOp):
    """NumPy's `floor_divide`. An integer over 0 gives 0, and the least over -1 wraps."""

    name = "ts.floor_div"
    DECOMPOSES: ClassVar[frozenset[str]] = FLOATS

    @staticmethod
    def decompose(lhs: Term, rhs: Term) -> Term:
        rest, ratio = lhs.apply("rem", rhs), lhs / rhs
        nearly = (lhs - rest) / rhs - signs_differ(rest, rhs).cast(lhs.dtype)
        floor = nearly.apply("floor")
        whole = (nearly - floor > 0.5).where(floor + 1, floor)
        return rhs.equals(0).where(ratio, whole.apply("copysign", ratio))


@irdl_op_definition
class ModOp(BinaryOp):
    """NumPy's `remainder`, with the sign of `rhs`. An integer modulo 0 gives 0."""

    name = "ts.mod"
    DECOMPOSES: ClassVar[frozenset[str]] = FLOATS

    @staticmethod
    def decompose(lhs: Term, rhs: Term) -> Term:
        rest = lhs.apply("rem", rhs)
        return signs_differ(rest, rhs).where(rest + rhs, rest).apply("copysign", rhs)


@irdl_op_definition
class RemOp(BinaryOp):
    """NumPy's `fmod`, with the sign of `lhs`. An integer modulo 0 gives 0."""

    name = "ts.rem"


@irdl_op_definition
class PowOp(BinaryOp):
    """C's `pow` on floats. On integers it wraps, and a negative exponent counts as 0."""

    name = "ts.pow"


@irdl_op_definition
class Atan2Op(BinaryOp):
    """C's `atan2(lhs, rhs)`."""

    name = "ts.atan2"
    ACCEPTS: ClassVar[frozenset[str]] = FLOATS


@irdl_op_definition
class CopysignOp(BinaryOp):
    """The magnitude of `lhs` with the sign of `rhs`."""

    name = "ts.copysign"
    ACCEPTS: ClassVar[frozenset[str]] = FLOATS


@irdl_op_definition
class MaxOp(BinaryOp):
    """The larger operand, or NaN if either is. Between 0.0 and -0.0 it may give either."""

    name = "ts.max"
    ACCEPTS: ClassVar[frozenset[str]] = DTYPES
    COMMUTATIVE: ClassVar[bool] = True


@irdl_op_definition
class MinOp(BinaryOp):
    """The smaller operand, or NaN if either is. Between 0.0 and -0.0 it may give either."""

    name = "ts.min"
    ACCEPTS: ClassVar[frozenset[str]] = DTYPES
    COMMUTATIVE: ClassVar[bool] = True


@irdl_op_definition
class AndOp(BitwiseOp):
    """`lhs & rhs`."""

    name = "ts.and"


@irdl_op_definition
class OrOp(BitwiseOp):
    """`lhs | rhs`."""

    name = "ts.or"


@irdl_op_definition
class XorOp(BitwiseOp):
    """`lhs ^ rhs`."""

    name = "ts.xor"


@irdl_op_definition
class ShiftLeftOp(BinaryOp):
    """`lhs << rhs`. A count that is negative, or the width or more, gives 0."""

    name = "ts.shift_left"
    ACCEPTS: ClassVar[frozenset[str]] = INTEGERS


@irdl_op_definition
class ShiftRightOp(BinaryOp):
    """`lhs >> rhs`. A count that is negative, or the width or more, leaves only the sign."""

    name = "ts.shift_right"
    ACCEPTS: ClassVar[frozenset[str]] = INTEGERS


@irdl_op_definition
class EqOp(CompareOp):
    """`lhs == rhs`."""

    name = "ts.eq"
    COMMUTATIVE: ClassVar[bool] = True


@irdl_op_definition
class NeOp(CompareOp):
    """`lhs != rhs`."""

    name = "ts.ne"
    COMMUTATIVE: ClassVar[bool] = True


@irdl_op_definition
class LtOp(CompareOp):
    """`lhs < rhs`."""

    name = "ts.lt"


@irdl_op_definition
class LeOp(CompareOp):
    """`lhs <= rhs`."""

    name = "ts.le"


@irdl_op_definition
class WhereOp(ElementwiseOp):
    """`chosen` where the condition holds, and `otherwise` elsewhere."""

    name = "ts.where"
    condition = operand_def()
    chosen = operand_def()
    otherwise = operand_def()

    def result_dtype(self) -> str:
        return dtype_of(self.chosen)

    def verify_dtypes(self) -> None:
        require(dtype_of(self.condition) == "bool", "the condition must be bool")
        require_same_dtype([self.chosen, self.otherwise])


@irdl_op_definition
class CastOp(UnaryOp):
    """Convert as C does. A float goes to an integer through int64, and truncates.

    NaN and floats outside int64 give an unspecified integer. A cast to the same dtype is a
    copy that, in Python, would keep the order of its operand's strides, as `clone` does.
    """

    name = "ts.cast"
    ACCEPTS: ClassVar[frozenset[str]] = STORED

    def result_dtype(self) -> None:
        return None

    def verify_dtypes(self) -> None:
        dtypes = {dtype_of(self.source), dtype_of(self.result)}
        is_direct = "bfloat16" not in dtypes or dtypes <= {"bfloat16", "float32"}
        require(is_direct, "bfloat16 is cast only to and from float32")


@irdl_op_definition
class BitcastOp(ElementwiseOp):
    """A copy of a tensor's bits, as another dtype of the same size."""

    name = "ts.bitcast"
    source = operand_def(TensorType)

    def result_dtype(self) -> None:
        return None

    def verify_dtypes(self) -> None:
        dtypes = {dtype_of(self.source), dtype_of(self.result)}
        sizes = {numpy_dtype(dtype).itemsize for dtype in dtypes}
        require(len(sizes) == 1 and "bool" not in dtypes, "the dtypes must be numbers of one size")


@irdl_op_definition
class OverflowsOp(FixedTypeOp):
    """Whether "add", "sub" or "mul" of two Python ints leaves 64 bits."""

    name = "ts.overflows"
    lhs = operand_def(IntType)
    rhs = operand_def(IntType)
    operation = prop_def(StringAttr)

    def result_type(self) -> Attribute:
        return BOOL

    def verify_operands(self) -> None:
        require(self.operation.data in ("add", "sub", "mul"), "unknown operation")
