"""Arithmetic, comparisons and bits. ONNX's integer division truncates, and can trap.

Floor division and modulo arrive here only on integers: `legalize` decomposes those of floats.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorscript.export.onnx.lowering import Lowering, Rule, Rules
from tensorscript.export.onnx.nodes import Type, Value
from tensorscript.ir import ops
from tensorscript.ir.dtypes import INT_MAX, INT_MIN, UNSIGNED
from tensorscript.ir.ops import integer_division
from tensorscript.ir.ops.terms import Algebra, Term

RULES = Rules()

# ONNX Runtime sorts and reduces few dtypes. Each of the others fits in one of those.
_ORDERED_AS = {"bool": "uint8", "int16": "int32", "uint16": "int32", "uint32": "int64"}
_BITWISE = {ops.AndOp: "And", ops.OrOp: "Or", ops.XorOp: "Xor"}


def ordered(x: Value) -> Value:
    """Values in the same order, of a dtype that every comparing operator takes."""
    if x.dtype == "uint64":
        return (x + 2**63).cast("int64")
    return x.cast(_ORDERED_AS.get(x.dtype, x.dtype))


def restored(x: Value, dtype: str) -> Value:
    """The inverse of `ordered`."""
    return x.cast(dtype) + 2**63 if dtype == "uint64" else x.cast(dtype)


def combined(combine: str, a: Value, b: Value) -> Value:
    if combine in ("add", "mul"):
        return a + b if combine == "add" else a * b
    if a.dtype == "bool":
        return a | b if combine == "max" else a & b
    return restored(ordered(a).apply(combine.title(), ordered(b)), a.dtype)


def is_nan(x: Value) -> Value:
    return x.build.op("IsNaN", x, dtype="bool")


def sign_bit(x: Value) -> Value:
    return (x < 0) | (1 / x < 0)


def copysign(size: Value, sign: Value) -> Value:
    return abs(size) * sign_bit(sign).where(-1, 1, size.dtype)


def plain(function: Callable[..., Any]) -> Rule:
    """The rule for a function of the operands alone."""
    return lambda low, op, *operands: function(*operands)


def _comparable(x: Value) -> Value:
    return x.cast("uint8") if x.dtype == "bool" else x


RULES.update(
    {
        ops.NegOp: plain(operator.neg),
        ops.AbsOp: plain(abs),
        ops.SubOp: plain(operator.sub),
        ops.MaxOp: plain(lambda a, b: combined("max", a, b)),
        ops.MinOp: plain(lambda a, b: combined("min", a, b)),
        ops.CopysignOp: plain(copysign),
        ops.EqOp: plain(Value.equals),
        ops.NeOp: plain(lambda a, b: is_nan(a) if a is b and a.is_float else ~a.equals(b)),
        ops.LtOp: plain(lambda a, b: _comparable(a) < _comparable(b)),
        ops.LeOp: plain(lambda a, b: _comparable(a) <= _comparable(b)),
    }
)


def _is_plain_divisor(low: Lowering, op: ops.BinaryOp, divisor: Value) -> bool:
    if divisor.array is not None:
        return not np.isin(divisor.array, (0, -1)).any()
    return low.at_least(op.rhs, 1)


# The steps of the formulas of `integer_division`.
_MACHINE: dict[type[ops.Op], Callable[..., Value]] = {
    ops.DivOp: operator.truediv,
    ops.RemOp: lambda a, b: a - a / b * b,
    ops.SubOp: operator.sub,
    ops.MulOp: operator.mul,
    ops.AndOp: operator.and_,
    ops.OrOp: operator.or_,
    ops.XorOp: operator.xor,
    ops.EqOp: Value.equals,
    ops.NeOp: lambda a, b: ~a.equals(b),
    ops.LtOp: operator.lt,
    ops.WhereOp: Value.where,
}


def _evaluate(formula: Callable[..., Term], *values: Value) -> Value:
    def apply(cls: type[ops.Op], operands: Sequence[Value], dtype: str) -> Value:
        return operands[0].cast(dtype) if cls is ops.CastOp else _MACHINE[cls](*operands)

    return Algebra(apply, values[0].build.constant).evaluate(formula, values, values[0].dtype)


def _safe_divisor(low: Lowering, op: ops.BinaryOp, divisor: Value) -> Value:
    is_plain = _is_plain_divisor(low, op, divisor)
    return divisor if is_plain else _evaluate(integer_division.safe, divisor)


@RULES.of(ops.FloorDivOp)
def _floor_div(low: Lowering, op: ops.FloorDivOp, a: Value, b: Value) -> Value:
    def divide(lhs: Term, rhs: Term) -> Term:
        """Sizes and constants have known signs, and so take fewer nodes."""
        if not (low.at_least(op.rhs, 0) or (b.number or 0) > 0):
            return integer_division.floored(lhs, rhs)
        quotient = lhs / rhs
        is_floor = low.at_least(op.lhs, 0)
        return quotient if is_floor else quotient - (quotient * rhs > lhs).cast(lhs.dtype)

    if _is_plain_divisor(low, op, b):
        return _evaluate(divide, a, b)
    return _evaluate(partial(integer_division.floor_div, divide=divide), a, b)


@RULES.of(ops.ModOp)
def _mod(low: Lowering, op: ops.ModOp, a: Value, b: Value) -> Value:
    return a % _safe_divisor(low, op, b)


@RULES.of(ops.RemOp)
def _rem(low: Lowering, op: ops.RemOp, a: Value, b: Value) -> Value:
    if a.is_float:
        return a.apply("Mod", b, fmod=1)
    return _MACHINE[ops.RemOp](a, _safe_divisor(low, op, b))


def _constant_power(base: Value, exponent: int) -> Value:
    if exponent == 1:
        return base
    even = _constant_power(base * base, exponent // 2)
    return even * base if exponent % 2 else even


@RULES.of(ops.PowOp)
def _power(low: Lowering, op: ops.PowOp, base: Value, exponent: Value) -> Value:
    """`Pow` takes integers through doubles, so they are squared and multiplied."""
    if base.is_float:
        return base.apply("Pow", exponent)
    if exponent.type.dims == () and (exponent.number or 0) > 0:
        return _constant_power(base, exponent.number)

    def step(trip: Value, result: Value, square: Value, rest: Value) -> list[Value]:
        result = (rest % 2).equals(1).where(result * square, result)
        left = (rest > 1).cast("uint8").apply("ReduceMax", keepdims=0)
        return [left.cast("bool"), result, square * square, rest / 2]

    start = [base.like(1), base, (exponent < 0).where(0, exponent)]
    carried = [(value, Type(base.dtype)) for value in start]
    return low.build.loop(None, low.build.constant(True), carried, step)[0]


def _width(x: Value) -> int:
    return np.dtype(x.dtype).itemsize * 8


def _bits(x: Value) -> Value:
    """Bools along a new last axis, lowest first."""
    places = x.build.constant(range(_width(x)), "uint64")
    shifted = x.cast("uint64").unsqueeze(-1).apply("BitShift", places, direction="RIGHT")
    return (shifted % 2).cast("bool")


@RULES.of(*_BITWISE)
def _bitwise(low: Lowering, op: ops.BitwiseOp, a: Value, b: Value) -> Value:
    name = _BITWISE[type(op)]
    if a.dtype == "bool":
        return a.apply(name, b)
    if low.options.opset >= 18:
        return a.apply(f"Bitwise{name}", b)
    powers = low.build.constant([2**place for place in range(_width(a))], "uint64")
    return _bits(a).apply(name, _bits(b)).cast("uint64").apply("MatMul", powers).cast(a.dtype)


@RULES.of(ops.NotOp)
def _not(low: Lowering, op: ops.NotOp, x: Value) -> Value:
    return ~x if x.dtype == "bool" else -x - 1


@RULES.of(ops.ShiftLeftOp, ops.ShiftRightOp)
def _shift(low: Lowering, op: ops.BinaryOp, x: Value, count: Value) -> Value:
    """`BitShift` takes only unsigned integers, and counts below their width."""
    direction = "LEFT" if isinstance(op, ops.ShiftLeftOp) else "RIGHT"
    signs = None
    if direction == "RIGHT" and x.dtype not in UNSIGNED and not low.at_least(op.lhs, 0):
        signs = x < 0
        x = signs.where(-1 - x, x)
    places = count.cast("uint64")
    if places.number is not None and places.number < _width(x):
        moved = x.cast("uint64").apply("BitShift", places, direction=direction)
    else:
        moved = x.cast("uint64").apply("BitShift", places.minimum(63), direction=direction)
        moved = moved * (places < _width(x)).cast("uint64")
    moved = moved.cast(x.dtype)
    return moved if signs is None else signs.where(-1 - moved, moved)


@RULES.of(ops.OverflowsOp)
def _overflows(low: Lowering, op: ops.OverflowsOp, a: Value, b: Value) -> Value:
    operation = op.operation.data
    if operation == "mul":
        # A product that has wrapped is off by at least 2**64, and rounding by far less.
        exact = a.cast("float64") * b.cast("float64")
        return abs(exact - (a * b).cast("float64")) > 2.0**62
    if b.number is not None:
        added: int = b.number if operation == "add" else -b.number
        return a > INT_MAX - added if added >= 0 else a < INT_MIN - added
    return (a + b < a if operation == "add" else a - b > a) ^ (b < 0)
