"""The value of each elementwise operation, on arrays and on Python numbers."""

import ctypes
import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.ir import ops
from tensorscript.ir.dtypes import INT_MAX, INT_MIN, INTEGERS
from tensorscript.ir.ops import c_math
from tensorscript.ir.types import NumberType, dtype_of

Array = NDArray[Any]


def convert(values: Any, dtype: str) -> Array:
    """Convert as `ts.cast` does: floats reach a narrow integer through int64."""
    array = np.asarray(values)
    if array.dtype.kind == "f" and dtype in INTEGERS:
        array = array.astype("int64")
    return array.astype(dtype, order="C")


def _through_math(function: Callable[[float], float]) -> Callable[[Array], Array]:
    return lambda x: np.vectorize(function, otypes=["float64"])(x).astype(x.dtype)


# C's, since Python's own loses digits near 1 and 2.
_lgamma = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(("lgamma", ctypes.CDLL(None)))


def _sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x.astype("float64")))
    return np.asarray(np.where(x < 0, small, 1.0) / (1.0 + small), x.dtype)


def _power(base: Array, exponent: Array) -> Any:
    if base.dtype.kind == "f":
        # `np.power` takes a square root for 0.5, which differs from C's `pow` at -inf.
        return np.float_power(base, exponent).astype(base.dtype)
    return np.power(base, np.maximum(exponent, 0))


ON_ARRAYS: dict[type[ops.Op], Callable[..., Any]] = {
    ops.NegOp: np.negative,
    ops.AbsOp: np.abs,
    ops.NotOp: np.invert,
    ops.AddOp: np.add,
    ops.SubOp: np.subtract,
    ops.MulOp: np.multiply,
    ops.DivOp: np.divide,
    ops.FloorDivOp: np.floor_divide,
    ops.ModOp: np.remainder,
    ops.RemOp: np.fmod,
    ops.PowOp: _power,
    ops.Atan2Op: np.arctan2,
    c_math.HypotOp: np.hypot,
    ops.CopysignOp: np.copysign,
    ops.MaxOp: np.maximum,
    ops.MinOp: np.minimum,
    ops.AndOp: np.bitwise_and,
    ops.OrOp: np.bitwise_or,
    ops.XorOp: np.bitwise_xor,
    ops.ShiftLeftOp: np.left_shift,
    ops.ShiftRightOp: np.right_shift,
    ops.EqOp: np.equal,
    ops.NeOp: np.not_equal,
    ops.LtOp: np.less,
    ops.LeOp: np.less_equal,
    ops.WhereOp: np.where,
    ops.ExpOp: np.exp,
    c_math.Exp2Op: np.exp2,
    ops.Expm1Op: np.expm1,
    ops.LogOp: np.log,
    ops.Log2Op: np.log2,
    ops.Log10Op: np.log10,
    ops.Log1pOp: np.log1p,
    ops.SqrtOp: np.sqrt,
    c_math.CbrtOp: np.cbrt,
    ops.SinOp: np.sin,
    ops.CosOp: np.cos,
    ops.TanOp: np.tan,
    ops.AsinOp: np.arcsin,
    ops.AcosOp: np.arccos,
    ops.AtanOp: np.arctan,
    ops.SinhOp: np.sinh,
    ops.CoshOp: np.cosh,
    ops.TanhOp: np.tanh,
    ops.AsinhOp: np.arcsinh,
    ops.AcoshOp: np.arccosh,
    ops.AtanhOp: np.arctanh,
    ops.ErfOp: _through_math(math.erf),
    ops.ErfcOp: _through_math(math.erfc),
    ops.LgammaOp: _through_math(_lgamma),
    ops.SigmoidOp: _sigmoid,
    ops.FloorOp: np.floor,
    ops.CeilOp: np.ceil,
    ops.TruncOp: np.trunc,
    ops.RoundOp: np.rint,
}

# Python's own arithmetic is the oracle for numbers. Where it raises, or an int leaves 64
# bits, the array version gives the machine's answer.
_ON_NUMBERS: dict[type[ops.Op], Callable[..., Any]] = {
    ops.NegOp: operator.neg,
    ops.AbsOp: abs,
    ops.AddOp: operator.add,
    ops.SubOp: operator.sub,
    ops.MulOp: operator.mul,
    ops.DivOp: operator.truediv,
    ops.FloorDivOp: operator.floordiv,
    ops.ModOp: operator.mod,
    ops.AndOp: operator.and_,
    ops.OrOp: operator.or_,
    ops.XorOp: operator.xor,
    ops.EqOp: operator.eq,
    ops.NeOp: operator.ne,
    ops.LtOp: operator.lt,
    ops.LeOp: operator.le,
    ops.WhereOp: lambda condition, chosen, otherwise: chosen if condition else otherwise,
    ops.Atan2Op: math.atan2,
    **{
        cls: getattr(math, cls.name.removeprefix("ts."))
        for cls in ON_ARRAYS
        if issubclass(cls, ops.FloatUnaryOp) and hasattr(math, cls.name.removeprefix("ts."))
        if cls not in (ops.FloorOp, ops.CeilOp, ops.TruncOp)
    },
}


def elementwise_function(op: ops.ElementwiseOp) -> Callable[..., Any]:
    """A function from the operands' values to the result's."""
    dtype = dtype_of(op.result)
    if isinstance(op, ops.BitcastOp):
        return lambda x: np.array(x, order="C").view(dtype)
    on_arrays: Callable[..., Any] = (
        partial(convert, dtype=dtype) if isinstance(op, ops.CastOp) else ON_ARRAYS[type(op)]
    )
    if not isinstance(op.result.type, NumberType):
        return lambda *arrays: np.asarray(on_arrays(*arrays), order="C")
    is_float_power = isinstance(op, ops.PowOp) and dtype == "float64"
    on_numbers = math.pow if is_float_power else _ON_NUMBERS.get(type(op))

    def compute(*numbers: Any) -> Any:
        if on_numbers is not None:
            try:
                result = on_numbers(*numbers)
            except (ArithmeticError, ValueError):
                pass
            else:
                if dtype != "int64" or INT_MIN <= result <= INT_MAX:
                    return result
        return on_arrays(*map(np.asarray, numbers)).item()

    return compute
