"""One element of each elementwise operation, as a TIR expression for the host or a GPU.

TVM's own forms lose NaN in `max` and `!=`, trap on integer division, and approximate several
functions. These are made from nodes, because Python's operators on TIR fold `x * 0`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import tirx

from tensorscript.ir import ops
from tensorscript.ir.dtypes import FLOATS, INT_MIN, INTEGERS, SIGNED
from tensorscript.ir.ops import integer_division
from tensorscript.ir.ops.terms import Algebra, Term

Expr = Any
Formulas = dict[type[ops.Op], Callable[..., Expr]]


def dtype_name(value: Expr) -> str:
    return str(value.ty.dtype)


def literal(number: Any, dtype: str) -> Expr:
    if dtype in FLOATS:
        return tirx.FloatImm(dtype, float(number))
    return tirx.IntImm(dtype, int(number))


def _like(value: Expr, number: Any) -> Expr:
    return literal(number, dtype_name(value))


def element(cls: type[ops.Op], operands: Sequence[Expr], dtype: str) -> Expr:
    """One element, of `dtype`, of the result of an operation of this class."""
    if cls is ops.CastOp:
        return convert(operands[0], dtype)
    if cls is ops.BitcastOp:
        return tirx.reinterpret(dtype, operands[0])
    if cls is ops.WhereOp:
        return tirx.Select(*operands)
    given = dtype_name(operands[0])
    if given == "bool" and cls in _ON_BOOLS:
        return _ON_BOOLS[cls](*operands)
    if given in ("float16", "bool"):
        wide = "float32" if given == "float16" else "int32"
        return convert(element(cls, [convert(x, wide) for x in operands], wide), dtype)
    table = _ON_FLOATS if given in FLOATS else _ON_INTEGERS
    if cls in table:
        return table[cls](*operands)
    return _library(cls.name.removeprefix("ts."))(*operands)


def convert(value: Expr, dtype: str) -> Expr:
    """Convert a value as `ts.cast` does."""
    given = dtype_name(value)
    if given == dtype:
        return value
    if given == "float16" or (dtype == "float16" and given not in FLOATS):
        return _cast(tirx.Cast("float32", value), dtype)
    return _cast(value, dtype)


def _cast(value: Expr, dtype: str) -> Expr:
    is_float = dtype_name(value) in FLOATS
    if dtype == "bool":
        return (_differ if is_float else tirx.NE)(value, _like(value, 0))
    if is_float and dtype in INTEGERS:
        value = tirx.Cast("int64", value)
    return value if dtype_name(value) == dtype else tirx.Cast(dtype, value)


def _library(name: str) -> Callable[..., Expr]:
    """A function that the C library and CUDA both have."""

    def call(*operands: Expr) -> Expr:
        dtype = dtype_name(operands[0])
        return tirx.call_pure_extern(dtype, name + "f" * (dtype == "float32"), *operands)

    return call


def _differ(lhs: Expr, rhs: Expr) -> Expr:
    return tirx.Or(tirx.Or(tirx.isnan(lhs), tirx.isnan(rhs)), tirx.NE(lhs, rhs))


def _is_negative(value: Expr) -> Expr:
    return tirx.LT(value, _like(value, 0))


def _inlined(
    formula: Callable[..., Term], apply: Callable[..., Expr] = element
) -> Callable[..., Expr]:
    """A decomposition as one expression, where the graph's would take several kernels."""
    algebra = Algebra(apply, literal)
    return lambda *values: algebra.evaluate(formula, values, dtype_name(values[0]))


def _negate(value: Expr) -> Expr:
    # TVM promises LLVM that no subtraction wraps, which makes an unsigned `0 - x` zero.
    return tirx.Add(tirx.BitwiseNot(value), _like(value, 1))


def _machine(cls: type[ops.Op], operands: Sequence[Expr], dtype: str) -> Expr:
    """A step of a formula of `integer_division`."""
    if cls is ops.WhereOp:
        # TVM simplifies each side of a choice as if its condition held, which would drop the
        # divisor's guard, and may then compute that side regardless. Bits hide the choice.
        condition, chosen, otherwise = operands
        change = tirx.Mul(tirx.BitwiseXor(chosen, otherwise), tirx.Cast(dtype, condition))
        return tirx.BitwiseXor(otherwise, change)
    if cls in (ops.DivOp, ops.RemOp):
        return (tirx.Div if cls is ops.DivOp else tirx.Mod)(*operands)
    return element(cls, operands, dtype)


def _shift(node: Callable[[Expr, Expr], Expr], value: Expr, count: Expr, beyond: Expr) -> Expr:
    within = tirx.BitwiseAnd(count, _like(count, np.iinfo(dtype_name(count)).bits - 1))
    return tirx.Select(tirx.EQ(within, count), node(value, within), beyond)


def _shift_right(value: Expr, count: Expr) -> Expr:
    top = tirx.RShift(value, _like(value, np.iinfo(dtype_name(value)).bits - 1))
    sign = top if dtype_name(value) in SIGNED else _like(value, 0)
    return _shift(tirx.RShift, value, count, sign)


def overflows(operation: str, lhs: Expr, rhs: Expr, wrapped: Expr) -> Expr:
    """The test of `ts.overflows`.

    `wrapped` comes from another function, so LLVM cannot fold the test.
    """
    if operation == "mul":
        lost = tirx.NE(tirx.Div(wrapped, rhs), lhs)
        is_least = tirx.EQ(lhs, _like(lhs, INT_MIN))
        lost = tirx.if_then_else(tirx.EQ(rhs, _like(rhs, -1)), is_least, lost)
        return tirx.if_then_else(tirx.EQ(rhs, _like(rhs, 0)), literal(False, "bool"), lost)
    other = tirx.BitwiseXor(rhs, wrapped if operation == "add" else lhs)
    return _is_negative(tirx.BitwiseAnd(tirx.BitwiseXor(lhs, wrapped), other))


def identity(combine: str, dtype: str) -> Expr:
    """What a reduction of no elements gives."""
    if combine in ("add", "mul"):
        return literal(combine == "mul", dtype)
    if dtype in FLOATS:
        return literal(-np.inf if combine == "max" else np.inf, dtype)
    return (tirx.min_value if combine == "max" else tirx.max_value)(dtype)


def combined(combine: str, lhs: Expr, rhs: Expr) -> Expr:
    return element(COMBINERS[combine], [lhs, rhs], dtype_name(lhs))


COMBINERS: dict[str, type[ops.ValueOp]] = {
    "add": ops.AddOp,
    "mul": ops.MulOp,
    "max": ops.MaxOp,
    "min": ops.MinOp,
}

_ON_BOOLS: Formulas = {ops.NotOp: tirx.Not, ops.AndOp: tirx.And, ops.OrOp: tirx.Or}

_ORDERINGS: Formulas = {ops.EqOp: tirx.EQ, ops.LtOp: tirx.LT, ops.LeOp: tirx.LE}

_ON_INTEGERS: Formulas = {
    **_ORDERINGS,
    ops.NeOp: tirx.NE,
    ops.NegOp: _negate,
    ops.AbsOp: lambda x: tirx.Select(_is_negative(x), _negate(x), x),
    ops.NotOp: tirx.BitwiseNot,
    ops.AddOp: tirx.Add,
    ops.SubOp: tirx.Sub,
    ops.MulOp: tirx.Mul,
    ops.FloorDivOp: _inlined(integer_division.floor_div, _machine),
    ops.ModOp: _inlined(integer_division.mod, _machine),
    ops.RemOp: _inlined(integer_division.rem, _machine),
    ops.MaxOp: tirx.Max,
    ops.MinOp: tirx.Min,
    ops.AndOp: tirx.BitwiseAnd,
    ops.OrOp: tirx.BitwiseOr,
    ops.XorOp: tirx.BitwiseXor,
    ops.ShiftLeftOp: lambda x, count: _shift(tirx.LShift, x, count, _like(x, 0)),
    ops.ShiftRightOp: _shift_right,
}

# An operation that is not here is the library's function of the same name.
_ON_FLOATS: Formulas = {
    **_ORDERINGS,
    ops.NeOp: _differ,
    ops.NegOp: lambda x: tirx.Mul(x, _like(x, -1)),
    ops.AbsOp: _library("fabs"),
    ops.AddOp: tirx.Add,
    ops.SubOp: tirx.Sub,
    ops.MulOp: tirx.Mul,
    ops.DivOp: tirx.Div,
    ops.FloorDivOp: _inlined(ops.FloorDivOp.decompose),
    ops.ModOp: _inlined(ops.ModOp.decompose),
    ops.RemOp: _library("fmod"),
    ops.MaxOp: lambda a, b: tirx.Select(tirx.Or(tirx.isnan(a), tirx.LT(b, a)), a, b),
    ops.MinOp: lambda a, b: tirx.Select(tirx.Or(tirx.isnan(a), tirx.LT(a, b)), a, b),
    ops.SigmoidOp: _inlined(ops.SigmoidOp.decompose),
    ops.RoundOp: _library("nearbyint"),
}
