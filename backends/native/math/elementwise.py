"""The value of each elementwise operation, on scalars or vectors of any dtype."""

import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from tensorscript.backends.native import tir
from tensorscript.backends.native.math import (
    division,
    elementary,
    error_function,
    gamma,
    trigonometry,
)
from tensorscript.backends.native.math.approximation import copysign, nearest, sqrt, unless
from tensorscript.backends.native.support import libm
from tensorscript.backends.native.tir import Value
from tensorscript.ir import ops
from tensorscript.ir.dtypes import FLOATS, INTEGERS, SIGNED
from tensorscript.ir.ops.terms import Algebra

Functions = dict[type[ops.Op], Callable[..., Value]]

_MAX_MULTIPLIED_POWER = 4  # each product adds half an ulp


def apply(
    op: type[ops.Op], operands: Sequence[Value], to: str = "", *, exact: bool = False
) -> Value:
    """The result of an `ElementwiseOp` that `legalize` leaves for the CPU.

    Scalars among vectors are broadcast, and a cast goes `to` a dtype.
    `exact` is for Python's floats: functions come from the C library, and nothing fuses.
    """
    if op is ops.CastOp:
        return convert(operands[0], to)
    if op is ops.BitcastOp:
        return operands[0].bitcast(to)
    if op is ops.WhereOp:
        return tir.select(*operands)
    values = tir.unify(*operands)
    dtype = values[0].dtype
    if dtype == "float16":
        result = apply(op, [value.cast("float32") for value in values])
        return result if result.dtype == "bool" else result.cast(dtype)
    if op in _ON_ANY:
        return _ON_ANY[op](*values)
    if dtype not in FLOATS:
        return _ON_INTEGERS[op](*values)
    if exact and op is ops.MulOp:
        return tir.unfused(values[0] * values[1])
    if op in _ON_FLOATS:
        return _ON_FLOATS[op](*values)
    if op in _APPROXIMATED and not exact:
        return _APPROXIMATED[op](*values)
    return libm.call(op.name.removeprefix("ts."), *values)


def convert(value: Value, dtype: str) -> Value:
    """Convert a value as `ts.cast` does."""
    if value.dtype == dtype:
        return value
    if value.dtype == "float16":
        value = value.cast("float32")
    if value.dtype in FLOATS and dtype in INTEGERS:
        value = value.cast("int64")
    elif dtype == "float16":
        value = _rounded_to_odd(value) if value.dtype == "float64" else value.cast("float32")
    return value.cast(dtype)


def _rounded_to_odd(double: Value) -> Value:
    """A float32 that rounds to the same float16 as the double does."""
    single = double.cast("float32")
    back = single.cast("float64")
    toward_zero = single.bitcast("int32") - (abs(back) > abs(double)).cast("int32")
    return (toward_zero | (back != double).cast("int32")).bitcast("float32")


def _shift_left(value: Value, count: Value) -> Value:
    last = 8 * tir.item_size(value.dtype) - 1
    return tir.select(count & last == count, value << (count & last), 0)


def _shift_right(value: Value, count: Value) -> Value:
    last = 8 * tir.item_size(value.dtype) - 1
    sign = value >> last if value.dtype in SIGNED else 0
    return tir.select(count & last == count, value >> (count & last), sign)


def _by_squaring(base: Value, exponent: int, multiply: Callable[[Value, Value], Value]) -> Value:
    if exponent <= 1:
        return base if exponent == 1 else tir.constant(1, base.dtype, base.lanes)
    even = _by_squaring(multiply(base, base), exponent // 2, multiply)
    return multiply(even, base) if exponent % 2 else even


def _integer_power(base: Value, exponent: Value) -> Value:
    multiply = functools.partial(tir.wrapping, "mul")
    if (fixed := tir.known(exponent)) is not None:
        return _by_squaring(base, fixed, multiply)
    result = tir.Variable(tir.constant(1, base.dtype, base.lanes))
    square, bits = tir.Variable(base), tir.Variable(tir.maximum(exponent, 0))
    with tir.forever():
        tir.break_if(tir.all_lanes(bits.get() == 0))
        result.set(multiply(result.get(), tir.select(bits.get() & 1 == 1, square.get(), 1)))
        square.set(multiply(square.get(), square.get()))
        bits.set(bits.get() >> 1)
    return result.get()


def _float_power(base: Value, exponent: Value) -> Value:
    if tir.literal(base) == 2:
        return elementary.exp2(exponent)
    fixed = tir.literal(exponent)
    if fixed is not None and fixed in range(_MAX_MULTIPLIED_POWER + 1):
        return _by_squaring(base, int(fixed), operator.mul)
    # Negative powers divide in turn, since a product might overflow where the result does not.
    if fixed in (-1, -2, -3):
        return functools.reduce(operator.truediv, [base] * int(-fixed - 1), 1 / base)
    if fixed in (0.5, 1.5, 2.5, -0.5, -1.5):
        root = tir.select(base == -math.inf, math.inf, abs(sqrt(base)))
        factors = [abs(base)] * int(abs(fixed))
        if fixed > 0:
            return functools.reduce(operator.mul, factors, root)
        return functools.reduce(operator.truediv, factors, 1 / root)
    return elementary.power(base, exponent)


def _fmod(lhs: Value, rhs: Value) -> Value:
    """A fused multiply-add gives the exact remainder, while the quotient is a whole float."""
    if not tir.current_target().has_fma:
        return libm.call("fmod", lhs, rhs)
    whole = _rounding("trunc")(abs(lhs) / abs(rhs))
    near = tir.intrinsic("llvm.fma", lhs.type, -whole, abs(rhs), abs(lhs))
    rest = copysign(tir.select(near < 0, near + abs(rhs), near), lhs)
    is_exact = (whole < 2.0 ** np.finfo(lhs.dtype).nmant) & (near == near)
    return unless(~is_exact, rest, lambda: libm.call("fmod", lhs, rhs))


def _inlined(op: type[ops.ElementwiseOp]) -> Callable[..., Value]:
    """Its decomposition, on registers, so that it stays one step of a kernel's formula."""
    algebra = Algebra[Value](apply, tir.constant)
    return lambda *values: algebra.evaluate(op.decompose, values, values[0].dtype)


def _rounding(name: str) -> Callable[[Value], Value]:
    return lambda x: tir.intrinsic(f"llvm.{name}", x.type, x)


_ON_ANY: Functions = {
    ops.AbsOp: abs,
    ops.MaxOp: tir.maximum,
    ops.MinOp: tir.minimum,
    ops.EqOp: operator.eq,
    ops.NeOp: operator.ne,
    ops.LtOp: operator.lt,
    ops.LeOp: operator.le,
}

_ON_INTEGERS: Functions = {
    ops.NegOp: lambda x: tir.wrapping("sub", 0, x),
    ops.NotOp: operator.invert,
    ops.AddOp: functools.partial(tir.wrapping, "add"),
    ops.SubOp: functools.partial(tir.wrapping, "sub"),
    ops.MulOp: functools.partial(tir.wrapping, "mul"),
    ops.FloorDivOp: division.floor_div,
    ops.ModOp: division.mod,
    ops.RemOp: tir.truncated_rem,
    ops.PowOp: _integer_power,
    ops.AndOp: operator.and_,
    ops.OrOp: operator.or_,
    ops.XorOp: operator.xor,
    ops.ShiftLeftOp: _shift_left,
    ops.ShiftRightOp: _shift_right,
}

_ON_FLOATS: Functions = {
    ops.NegOp: operator.neg,
    ops.AddOp: operator.add,
    ops.SubOp: operator.sub,
    ops.MulOp: operator.mul,
    ops.DivOp: operator.truediv,
    ops.FloorDivOp: _inlined(ops.FloorDivOp),
    ops.ModOp: _inlined(ops.ModOp),
    ops.RemOp: _fmod,
    ops.CopysignOp: copysign,
    ops.SqrtOp: sqrt,
    ops.SigmoidOp: elementary.sigmoid,
    ops.FloorOp: _rounding("floor"),
    ops.CeilOp: _rounding("ceil"),
    ops.TruncOp: _rounding("trunc"),
    ops.RoundOp: nearest,
}

# A function that is in no table is the C library's function of the same name.
_APPROXIMATED: Functions = {
    ops.PowOp: _float_power,
    ops.ExpOp: elementary.exp,
    ops.Expm1Op: elementary.expm1,
    ops.LogOp: elementary.log,
    ops.Log2Op: elementary.log2,
    ops.Log10Op: elementary.log10,
    ops.Log1pOp: elementary.log1p,
    ops.SinOp: trigonometry.sin,
    ops.CosOp: trigonometry.cos,
    ops.TanOp: trigonometry.tan,
    ops.AsinOp: trigonometry.asin,
    ops.AcosOp: trigonometry.acos,
    ops.AtanOp: trigonometry.atan,
    ops.Atan2Op: trigonometry.atan2,
    ops.SinhOp: elementary.sinh,
    ops.CoshOp: elementary.cosh,
    ops.TanhOp: elementary.tanh,
    ops.AsinhOp: elementary.asinh,
    ops.AcoshOp: elementary.acosh,
    ops.AtanhOp: elementary.atanh,
    ops.ErfOp: error_function.erf,
    ops.ErfcOp: error_function.erfc,
    ops.LgammaOp: gamma.lgamma,
}
