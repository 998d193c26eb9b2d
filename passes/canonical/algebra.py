"""Local rules that keep every bit of a result, NaN and the sign of zero included.

A rule gives the value that replaces the operation's result, or None where it does not apply.
"""

import math
from collections.abc import Callable
from typing import Any

from xdsl.ir import SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.ops import constant_number
from tensorscript.ir.types import BOOL, INT, NumberType, dims_of, dtype_of, type_of_tensor
from tensorscript.passes.canonical.folding import Folder
from tensorscript.passes.rewriter import Rewriter, is_contiguous, is_undefined, knows_as_much

Rule = Callable[[Any, Builder], SSAValue | None]

# With these on the right, the result is the left operand.
_NEUTRAL: dict[type[ops.Op], float] = {
    ops.AddOp: -0.0,
    ops.SubOp: 0.0,
    ops.MulOp: 1.0,
    ops.DivOp: 1.0,
}
_NEUTRAL_FOR_INTEGERS: dict[type[ops.Op], int] = {
    ops.AddOp: 0,
    ops.SubOp: 0,
    ops.MulOp: 1,
    ops.FloorDivOp: 1,
    ops.PowOp: 1,
    ops.OrOp: 0,
    ops.XorOp: 0,
    ops.ShiftLeftOp: 0,
    ops.ShiftRightOp: 0,
}
_NEUTRAL_FOR_BOOLS: dict[type[ops.Op], bool] = {
    ops.AndOp: True,
    ops.OrOp: False,
    ops.XorOp: False,
    ops.EqOp: True,
    ops.NeOp: False,
}
# What an integer or bool gives with itself.
_WITH_ITSELF: dict[type[ops.Op], bool] = {
    ops.EqOp: True,
    ops.LeOp: True,
    ops.NeOp: False,
    ops.LtOp: False,
}
_OPPOSITES: dict[type[ops.Op], type[ops.ValueOp]] = {
    ops.EqOp: ops.NeOp,
    ops.NeOp: ops.EqOp,
    ops.LtOp: ops.LeOp,
    ops.LeOp: ops.LtOp,
}


def _is_float(value: SSAValue) -> bool:
    return dtype_of(value).startswith("float")


def _is_neutral(op: ops.BinaryOp, number: int | float | bool | None) -> bool:
    if isinstance(number, float):
        neutral = _NEUTRAL.get(type(op), math.nan)
        return number == neutral and math.copysign(1, number) == math.copysign(1, neutral)
    table = _NEUTRAL_FOR_BOOLS if isinstance(number, bool) else _NEUTRAL_FOR_INTEGERS
    return number is not None and table.get(type(op)) == number


def _absorbed(op: ops.BinaryOp, build: Builder) -> SSAValue | None:
    """`x * 0` on integers, `x and False` and `x or True`."""
    for operand in op.operands:
        number = constant_number(operand)
        if number is True if isinstance(op, ops.OrOp) else number == 0:
            return None if isinstance(number, float) else operand
    return None


def _logical(op: ops.BinaryOp, build: Builder) -> SSAValue | None:
    if op.lhs is op.rhs:
        return op.lhs
    for one, other in ((op.lhs, op.rhs), (op.rhs, op.lhs)):
        if one.type == BOOL and isinstance(one.owner, ops.NotOp) and one.owner.source is other:
            return build.operand(isinstance(op, ops.OrOp))
    return _absorbed(op, build)


def _subtraction(op: ops.SubOp, build: Builder) -> SSAValue | None:
    if op.result.type != INT:
        return None
    if op.lhs is op.rhs:
        return build.operand(0)
    inner = op.lhs.owner
    if isinstance(inner, ops.AddOp) and op.rhs in (inner.lhs, inner.rhs):
        return inner.rhs if inner.lhs is op.rhs else inner.lhs
    return None


def _comparison(op: ops.CompareOp, build: Builder) -> SSAValue | None:
    if _is_float(op.lhs):
        return None
    if op.lhs is op.rhs:
        return build.operand(_WITH_ITSELF[type(op)])
    if constant_number(op.rhs) is None:
        return None
    # A flag that was kept as a number becomes a test of what chose it.
    inner, compare = op.lhs.owner, type(op)
    if isinstance(inner, ops.CastOp) and inner.source.type == BOOL and op.lhs.type == INT:
        arms = build.value(compare, 1, op.rhs), build.value(compare, 0, op.rhs)
        return build.value(ops.WhereOp, inner.source, *arms)
    if isinstance(inner, ops.WhereOp) and _chooses_constant(op.lhs, depth=3):
        tests = [build.value(compare, choice, op.rhs) for choice in inner.operands[1:]]
        return build.value(ops.WhereOp, inner.condition, *tests)
    return None


def _chooses_constant(value: SSAValue, depth: int) -> bool:
    op = value.owner
    if depth and isinstance(op, ops.WhereOp):
        return all(_chooses_constant(choice, depth - 1) for choice in op.operands[1:])
    return isinstance(op, ops.ConstantOp)


def _negation(op: ops.UnaryOp, build: Builder) -> SSAValue | None:
    inner = op.source.owner
    if type(inner) is type(op):
        return inner.operands[0]
    if isinstance(inner, ops.CompareOp) and not _is_float(inner.lhs) and op.source.has_one_use():
        return build.value(_OPPOSITES[type(inner)], *_opposite_order(inner))
    return None


def _opposite_order(op: ops.CompareOp) -> tuple[SSAValue, SSAValue]:
    return (op.lhs, op.rhs) if op.COMMUTATIVE else (op.rhs, op.lhs)


def _choice(op: ops.WhereOp, build: Builder) -> SSAValue | None:
    condition, chosen, otherwise = op.operands
    if (picked := constant_number(condition)) is not None:
        return chosen if picked else otherwise
    if chosen is otherwise or is_undefined(otherwise):
        return chosen
    if is_undefined(chosen):
        return otherwise
    if isinstance(condition.owner, ops.NotOp):
        return build.value(ops.WhereOp, condition.owner.source, otherwise, chosen)
    if chosen.type != BOOL:
        return None
    if (fixed := constant_number(chosen)) is not None:
        taken = condition if fixed else build.value(ops.NotOp, condition)
        return build.value(ops.OrOp if fixed else ops.AndOp, taken, otherwise)
    if (fixed := constant_number(otherwise)) is not None:
        taken = build.value(ops.NotOp, condition) if fixed else condition
        return build.value(ops.OrOp if fixed else ops.AndOp, taken, chosen)
    return None


def _conversion(op: ops.CastOp, build: Builder) -> SSAValue | None:
    if op.source.type == op.result.type:
        return op.source
    inner = op.source.owner
    is_round_trip = isinstance(inner, ops.CastOp) and inner.source.type == op.result.type == BOOL
    return inner.operands[0] if is_round_trip and isinstance(inner, ops.CastOp) else None


def _overflow(op: ops.OverflowsOp, build: Builder) -> SSAValue | None:
    operands = [op.rhs] if op.operation.data == "sub" else [op.lhs, op.rhs]
    harmless = (0, 1) if op.operation.data == "mul" else (0,)
    return build.operand(False) if any(constant_number(v) in harmless for v in operands) else None


def _size(op: ops.SizeOp, build: Builder) -> SSAValue | None:
    dim, source = dims_of(op.source)[op.axis.data], op.source.owner
    if isinstance(dim, int):
        return build.operand(dim)
    if isinstance(source, ops.FullOp | ops.ExpandOp | ops.ReshapeOp):
        return source.sizes[op.axis.data]
    return None


_ON_NUMBERS: dict[type[ops.Op], Rule] = {
    ops.MulOp: _absorbed,
    ops.AndOp: _logical,
    ops.OrOp: _logical,
    ops.SubOp: _subtraction,
    ops.MaxOp: lambda op, build: op.lhs if op.lhs is op.rhs else None,
    ops.MinOp: lambda op, build: op.lhs if op.lhs is op.rhs else None,
    **dict.fromkeys(_WITH_ITSELF, _comparison),
    ops.NotOp: _negation,
    ops.NegOp: _negation,
    ops.WhereOp: _choice,
    ops.CastOp: _conversion,
    ops.OverflowsOp: _overflow,
    ops.SizeOp: _size,
    ops.SameListOp: lambda op, build: build.operand(True) if op.lhs is op.rhs else None,
}


def _transposition(op: ops.TransposeOp, build: Builder) -> SSAValue | None:
    order, inner = op.order.data, op.source.owner
    if order == tuple(range(len(order))):
        return op.source
    if isinstance(inner, ops.TransposeOp):
        both = tuple(inner.order.data[axis] for axis in order)
        return build.value(ops.TransposeOp, inner.source, order=both)
    return None


def _selection(op: ops.SelectOp, build: Builder) -> SSAValue | None:
    inner = op.source.owner
    return inner.source if isinstance(inner, ops.UnsqueezeOp) and inner.axis == op.axis else None


def _same_shape(op: ops.ExpandOp | ops.ReshapeOp | ops.SliceOp, build: Builder) -> SSAValue | None:
    if isinstance(op, ops.SliceOp):
        size = dims_of(op.source)[op.axis.data]
        settings = tuple(map(constant_number, (op.start, op.length, op.step)))
        unchanged = size is not None and settings == (0, size, 1)
    else:
        sizes = tuple(map(constant_number, op.sizes))
        unchanged = None not in sizes and sizes == dims_of(op.source)
    return op.source if unchanged and knows_as_much(op.source.type, op.result.type) else None


_ON_VIEWS: dict[type[ops.Op], Rule] = {
    ops.TransposeOp: _transposition,
    ops.SelectOp: _selection,
    ops.ExpandOp: _same_shape,
    ops.ReshapeOp: _same_shape,
    ops.SliceOp: _same_shape,
    ops.ContiguousOp: lambda op, build: op.source if is_contiguous(op.source) else None,
}


class Algebra:
    """Applies the algebraic rules to one operation at a time."""

    def __init__(self, rewriter: Rewriter, folder: Folder) -> None:
        self._rewriter = rewriter
        self._folder = folder

    def simplify(self, op: ops.ValueOp) -> SSAValue | None:
        rule = (_ON_NUMBERS if isinstance(op.result.type, NumberType) else _ON_VIEWS).get(type(op))
        if rule and (found := rule(op, Builder.before(op))):
            return found
        if isinstance(op, ops.BinaryOp):
            return self._without_neutral(op)
        if isinstance(op, ops.WhereOp) and not isinstance(op.result.type, NumberType):
            return self._decided(op)
        if isinstance(op, ops.ItemOp):
            return self._item(op)
        if isinstance(op, ops.ReshapeOp):
            return self._reshape_once(op)
        return None

    def _without_neutral(self, op: ops.BinaryOp) -> SSAValue | None:
        orders = [(op.lhs, op.rhs), (op.rhs, op.lhs)] if op.COMMUTATIVE else [(op.lhs, op.rhs)]
        for kept, other in orders:
            if not _is_neutral(op, self._folder.uniform(other)):
                continue
            if isinstance(kept.type, NumberType):
                return kept
            stretches = len(dims_of(other)) > len(dims_of(kept)) or set(dims_of(other)) - {1}
            if not stretches or dims_of(kept) == dims_of(other):
                kind = type_of_tensor(op.result).kind
                return Builder.before(op).value(ops.CopyOp, kept, kind=kind)
        return None

    def _decided(self, op: ops.WhereOp) -> SSAValue | None:
        """A choice by a constant of rank 0, of a side that the other does not stretch."""
        condition, chosen, otherwise = op.operands
        if dims_of(condition) or (picked := self._folder.uniform(condition)) is None:
            return None
        kept = chosen if picked else otherwise
        if kept.type != op.result.type:
            return None
        return Builder.before(op).value(ops.CopyOp, kept)

    def _item(self, op: ops.ItemOp) -> SSAValue | None:
        source = op.source.owner
        if not isinstance(source, ops.FullOp) or dtype_of(source.value) != dtype_of(op.source):
            return None
        return None if self._rewriter.aliases.has_writers(op.source) else source.value

    def _reshape_once(self, op: ops.ReshapeOp) -> SSAValue | None:
        inner = op.source.owner
        if not isinstance(inner, ops.ReshapeOp):
            return None
        # Two steps may copy where one gives a view, which only a write or the caller can tell.
        aliases = self._rewriter.aliases
        if is_contiguous(inner.source) or not (
            aliases.has_writers(op.result) or aliases.escapes(op.result)
        ):
            return Builder.before(op).value(ops.ReshapeOp, inner.source, *op.sizes)
        return None
