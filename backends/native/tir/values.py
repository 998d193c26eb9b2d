"""Scalars and vectors, with Python's operators.

Operands have one dtype. A Python number takes that of the other operand, and a scalar is
broadcast to a vector. Integer constants fold; floats never do.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorscript.backends.native.tir.nodes import VOID, Effect, Node, emit, item_size
from tensorscript.ir.dtypes import FLOATS, INTEGERS, SIGNED, numpy_dtype
from tensorscript.ir.ops import Op, integer_division
from tensorscript.ir.ops.terms import Algebra, Term

Number = int | float


_Method = Callable[["Value", "Operand"], "Value"]


def _operators(op: str) -> tuple[_Method, _Method]:
    """An operator's method, and its reflection."""
    return (
        lambda self, other: _BINARY[op](op, *_pair(self, other)),
        lambda self, other: _BINARY[op](op, *_pair(self, other)[::-1]),
    )


class Value:
    """A scalar or vector that an instruction gives, usable in the block that made it or deeper.

    Integers wrap, except that `+`, `-` and `*` on int64, the type of indices, must not
    overflow (see `wrapping`). `//` and `%` round down and give 0 for a divisor of 0. A shift
    count must be below the width. Float products may fuse with sums (see `unfused`).
    """

    __slots__ = ("dtype", "lanes", "node")

    def __init__(self, node: Node) -> None:
        self.node, self.dtype, self.lanes = node, node.dtype, node.lanes

    @property
    def type(self) -> str:
        return self.dtype if self.lanes == 1 else f"{self.dtype}x{self.lanes}"

    def __repr__(self) -> str:
        return f"<{self.type} {self.node.op}>"

    def __bool__(self) -> bool:
        raise TypeError("the value is not known until the code runs: use if_ or select")

    def __hash__(self) -> int:
        return id(self)

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("sub")
    __mul__, __rmul__ = _operators("mul")
    __truediv__, __rtruediv__ = _operators("div")
    __floordiv__, __rfloordiv__ = _operators("floordiv")
    __mod__, __rmod__ = _operators("mod")
    __and__, __rand__ = _operators("and")
    __or__, __ror__ = _operators("or")
    __xor__, __rxor__ = _operators("xor")
    __lshift__, __rlshift__ = _operators("lshift")
    __rshift__, __rrshift__ = _operators("rshift")
    __lt__, __gt__ = _operators("lt")
    __le__, __ge__ = _operators("le")

    def __eq__(self, other: "Operand") -> "Value":  # type: ignore[override]
        return _compare("eq", *unify(self, other))

    def __ne__(self, other: "Operand") -> "Value":  # type: ignore[override]
        return ~(self == other)

    def __invert__(self) -> "Value":
        if self.dtype != "bool":
            return self ^ -1
        if (truth := known(self)) is not None:
            return constant(not truth, "bool", self.lanes)
        return _node("not", self.dtype, self)

    def __neg__(self) -> "Value":
        if self.dtype in FLOATS:
            return -0.0 - self  # which LLVM reads as a change of sign
        return 0 - self

    def __abs__(self) -> "Value":
        if self.dtype in FLOATS:
            return intrinsic("llvm.fabs", self.type, self)
        return intrinsic("llvm.abs", self.type, self, False) if self.dtype in SIGNED else self

    def cast(self, dtype: str) -> "Value":
        """Convert as C does. A float that does not fit gives some integer."""
        if dtype == self.dtype:
            return self
        if self.dtype == "bfloat16":
            return (self.bitcast("uint16").cast("uint32") << 16).bitcast("float32").cast(dtype)
        if dtype == "bfloat16":
            return _nearest_bfloat16(self.cast("float32"))
        if (number := known(self)) is not None and (dtype not in FLOATS or abs(number) < 2048):
            return constant(number, dtype, self.lanes)
        if dtype == "bool":
            return self != 0
        return _node("cast", dtype, self)

    def bitcast(self, dtype: str) -> "Value":
        """The same bits as items of another dtype, and so perhaps another number of them."""
        if dtype == self.dtype:
            return self
        lanes, rest = divmod(self.lanes * item_size(self.dtype), item_size(dtype))
        assert not rest and "bool" not in (dtype, self.dtype), f"{self.type} is not {dtype}"
        if known(self) == 0:
            return constant(0, dtype, lanes)
        return Value(emit("bitcast", dtype, lanes, [self.node]))


Operand = Value | Number
Index = Value | int


def split_type(name: str) -> tuple[str, int]:
    """The dtype and the lanes of a type such as "float32x16"."""
    dtype, _, lanes = name.partition("x")
    return dtype, int(lanes or 1)


def _nearest_bfloat16(single: Value) -> Value:
    """The upper half of the bits. A tie goes to the even one."""
    bits = single.bitcast("uint32")
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return select(single == single, rounded, 0x7FC0).cast("uint16").bitcast("bfloat16")


def constant(number: Number, dtype: str, lanes: int = 1) -> Value:
    """A number in every lane. An integer wraps to fit."""
    if type(number) is int:
        return Value(_whole_constant(number, dtype, lanes))
    return Value(_constant(number, dtype, lanes))


def _constant(number: Number, dtype: str, lanes: int) -> Node:
    if dtype == "bool":
        number = bool(number)
    elif dtype == "bfloat16":
        number = int(np.array(number, numpy_dtype(dtype)).view("uint16"))
    elif dtype in FLOATS:
        with np.errstate(over="ignore"):
            number = float(np.dtype(dtype).type(number))
    else:
        assert not isinstance(number, float), f"{number!r} is not {dtype}"
        bits = 8 * item_size(dtype)
        least = -(1 << bits - 1) if dtype in SIGNED else 0
        number = (int(number) - least) % (1 << bits) + least
    return Node("constant", dtype, lanes, detail=number)


_whole_constant = functools.lru_cache(maxsize=4096)(_constant)


def known(operand: Operand) -> int | None:
    """The integer or bool that every lane holds, if that is known when compiling."""
    if not isinstance(operand, Value):
        return operand if isinstance(operand, int) else None
    node = operand.node
    return node.detail if node.op == "constant" and node.dtype not in FLOATS else None


def literal(value: Value) -> Number | None:
    """The number in every lane of a constant, which may be a float."""
    number: Number = value.node.detail
    return number if value.node.op == "constant" else None


def as_value(operand: Operand, dtype: str | None = None) -> Value:
    """Without a dtype, a Python number becomes a bool, an int64 or a float64."""
    if isinstance(operand, Value):
        assert dtype in (None, operand.dtype), f"expected {dtype}, found {operand.type}"
        return operand
    usual = "float64" if isinstance(operand, float) else "int64"
    return constant(operand, dtype or ("bool" if isinstance(operand, bool) else usual))


def broadcast(operand: Operand, lanes: int, dtype: str | None = None) -> Value:
    value = as_value(operand, dtype)
    if value.lanes == lanes:
        return value
    if value.node.op == "constant":
        return Value(Node("constant", value.dtype, lanes, detail=value.node.detail))
    assert value.lanes == 1, f"{value.type} does not have {lanes} lanes"
    return Value(emit("broadcast", value.dtype, lanes, [value.node]))


def unify(*operands: Operand) -> list[Value]:
    """Convert and broadcast the operands to one dtype and one number of lanes."""
    values = [o for o in operands if isinstance(o, Value)] or [as_value(operands[0])]
    dtype, lanes = values[0].dtype, max(value.lanes for value in values)
    return [broadcast(operand, lanes, dtype) for operand in operands]


def _pair(value: Value, other: Operand) -> Sequence[Value]:
    """`unify`, quickly for the usual operands."""
    if not isinstance(other, Value):
        return value, constant(other, value.dtype, value.lanes)
    if (other.dtype, other.lanes) == (value.dtype, value.lanes):
        return value, other
    return unify(value, other)


def intrinsic(name: str, result: str, *operands: Operand, pure: bool = True) -> Value:
    """Call an LLVM intrinsic, such as "llvm.sqrt". `result` is a type, or "void"."""
    nodes = [as_value(operand).node for operand in operands]
    effect = Effect.PURE if pure and result != VOID else Effect.WRITES
    return Value(emit("intrinsic", *split_type(result), nodes, name, effect))


def instructions(text: str, result: str, *operands: Value) -> Value:
    """A pure value of the type `result`, spelled as for `snippet`."""
    return Value(emit("snippet", *split_type(result), [it.node for it in operands], text))


def select(condition: Value | bool, chosen: Operand, otherwise: Operand) -> Value:
    """Choose lane by lane. Both sides are computed."""
    test = as_value(condition, "bool")
    first, second = unify(chosen, otherwise)
    lanes = max(test.lanes, first.lanes)
    if (truth := known(test)) is not None:
        return broadcast(first if truth else second, lanes)
    nodes = [broadcast(value, lanes).node for value in (test, first, second)]
    return Value(emit("select", first.dtype, lanes, nodes))


def _extreme(lhs: Operand, rhs: Operand, beats: Callable[[Value, Value], Value]) -> Value:
    first, second = unify(lhs, rhs)
    if literal(first) is not None:
        first, second = second, first
    best = select(beats(second, first), second, first)  # a NaN in `first` stays
    bound = literal(second)
    if first.dtype in FLOATS and (bound is None or math.isnan(bound)):
        return select(second != second, second, best)
    return best


def maximum(lhs: Operand, rhs: Operand) -> Value:
    """The greater operand in each lane, or NaN if either is NaN."""
    return _extreme(lhs, rhs, operator.gt)


def minimum(lhs: Operand, rhs: Operand) -> Value:
    """The lesser operand in each lane, or NaN if either is NaN."""
    return _extreme(lhs, rhs, operator.lt)


def wrapping(op: str, lhs: Operand, rhs: Operand) -> Value:
    """The "add", "sub" or "mul" of integers, modulo their range."""
    first, second = unify(lhs, rhs)
    if (folded := _fold(op, first, second)) is not None:
        return folded
    return Value(emit("wrapping", first.dtype, first.lanes, [first.node, second.node], op))


def overflows(op: str, lhs: Operand, rhs: Operand) -> Value:
    """Whether the "add", "sub" or "mul" of two scalar integers leaves their range."""
    first, second = unify(lhs, rhs)
    return Value(emit("overflows", "bool", 1, [first.node, second.node], op))


def unfused(product: Value) -> Value:
    """Round a product now, so that it does not fuse with the sum that uses it."""
    return intrinsic("llvm.arithmetic.fence", product.type, product)


def truncated_rem(lhs: Value, rhs: Value) -> Value:
    """C's integer remainder. A divisor of 0 gives 0, and nothing traps."""
    return _divide(integer_division.rem, *unify(lhs, rhs))


def _divide(formula: Callable[[Term, Term], Term], lhs: Value, rhs: Value) -> Value:
    """The value of a formula of `integer_division`."""

    def apply(cls: type[Op], operands: Sequence[Value], dtype: str) -> Value:
        match op := cls.name.removeprefix("ts."):
            case "div" | "rem":
                return _node(op, dtype, *operands)
            case "mul":
                return wrapping(op, *operands)
            case "where":
                return select(*operands)
            case "cast":
                return operands[0].cast(dtype)
        result: Value = getattr(operator, f"__{op}__")(*operands)
        return result

    algebra = Algebra(apply, lambda number, dtype: constant(number, dtype, lhs.lanes))
    return algebra.evaluate(formula, (lhs, rhs), lhs.dtype)


def split_index(index: Index, size: Index) -> tuple[Value, Value]:
    """`divmod` of an index that is not negative by a positive size, which is cheaper."""
    first, second = unify(index, size)
    if known(second) == 1 or (known(first) is not None and known(second) is not None):
        return first // second, first % second
    unsigned = first.dtype if first.dtype.startswith("u") else f"u{first.dtype}"
    dividend, divisor = first.cast(unsigned), second.cast(unsigned)
    quotient, rest = (_node(op, unsigned, dividend, divisor) for op in ("div", "rem"))
    return quotient.cast(first.dtype), rest.cast(first.dtype)


def _node(op: str, dtype: str, *operands: Value) -> Value:
    return Value(emit(op, dtype, operands[0].lanes, [operand.node for operand in operands]))


_IDENTITIES = {"add": 0, "sub": 0, "mul": 1, "floordiv": 1, "or": 0, "xor": 0}
_IDENTITIES |= {"lshift": 0, "rshift": 0}
_COMMUTATIVE = ("add", "mul", "and", "or", "xor")


def _fold(op: str, lhs: Value, rhs: Value) -> Value | None:
    left, right = known(lhs), known(rhs)
    if left is not None and right is not None:
        return constant(getattr(operator, f"__{op}__")(left, right), lhs.dtype, lhs.lanes)
    if left is not None and op in _COMMUTATIVE:
        return _fold(op, rhs, lhs)
    if right is None:
        return None
    if right == _IDENTITIES.get(op):
        return lhs
    if right == 0 and op in ("mul", "and"):
        return rhs
    if lhs.dtype == "bool" and op in ("and", "or"):
        return lhs if op == "and" else rhs
    return None


def _arithmetic(op: str, lhs: Value, rhs: Value) -> Value:
    if lhs.dtype in FLOATS:
        return _node(op, lhs.dtype, lhs, rhs)
    assert lhs.dtype != "bool" and op != "div", f"cannot {op} {lhs.dtype}"
    return _plain(op, lhs, rhs) if lhs.dtype == "int64" else wrapping(op, lhs, rhs)


def _plain(op: str, lhs: Value, rhs: Value) -> Value:
    folded = _fold(op, lhs, rhs)
    return _node(op, lhs.dtype, lhs, rhs) if folded is None else folded


def _floored(op: str, lhs: Value, rhs: Value) -> Value:
    assert lhs.dtype in INTEGERS, f"cannot {op} {lhs.dtype}"
    divisor = known(rhs)
    if divisor and (folded := _fold(op, lhs, rhs)) is not None:
        return folded
    if divisor and divisor > 0 and divisor.bit_count() == 1:
        return lhs >> divisor.bit_length() - 1 if op == "floordiv" else lhs & divisor - 1
    formula = integer_division.floor_div if op == "floordiv" else integer_division.mod
    return _divide(formula, lhs, rhs)


def _compare(op: str, lhs: Value, rhs: Value) -> Value:
    left, right = known(lhs), known(rhs)
    if left is not None and right is not None:
        return constant(getattr(operator, op)(left, right), "bool", lhs.lanes)
    if lhs.dtype == "bool":
        lhs, rhs = lhs.cast("uint8"), rhs.cast("uint8")
    return _node(op, "bool", lhs, rhs)


def _table(rule: Any, ops: Sequence[str]) -> dict[str, Callable[[str, Value, Value], Value]]:
    return dict.fromkeys(ops, rule)


_BINARY = (
    _table(_arithmetic, ("add", "sub", "mul", "div"))
    | _table(_plain, ("and", "or", "xor", "lshift", "rshift"))
    | _table(_floored, ("floordiv", "mod"))
    | _table(_compare, ("lt", "le"))
)
