"""Recognises a softmax over the last axis: the composite, or the usual way to spell one out.

NumPy programs spell it out, and so does a graph whose composites `harden` has inlined.
"""

import math
from typing import NamedTuple, TypeVar

from xdsl.ir import Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.types import dims_of

T = TypeVar("T", bound=Operation)


class Softmax(NamedTuple):
    """A softmax that was found in a graph."""

    source: SSAValue
    # Whether a row that is all minus infinity gives zeros, and not NaN.
    is_safe: bool
    # What computes it from `source`. Each comes after all of its users.
    operations: list[Operation]


def find_softmax(value: SSAValue) -> Softmax | None:
    """The softmax that `value` is the result of."""
    op = value.owner
    if not isinstance(op, ops.CompositeOp):
        try:
            return _spelled_out(value)
        except _Mismatch:
            return None
    name = ops.composite_name(op)
    if name in ("softmax", "safe_softmax") and op.settings()["axis"] == len(dims_of(value)) - 1:
        return Softmax(op.operand("x"), name == "safe_softmax", [op])
    return None


class _Mismatch(Exception):
    pass


def _filling(value: SSAValue) -> ops.Number | None:
    """The constant that fills a tensor of rank 0."""
    if not isinstance(value.owner, ops.FullOp) or dims_of(value):
        return None
    return ops.constant_number(value.owner.operands[0])


def _spelled_out(weights: SSAValue) -> Softmax:
    chain: list[Operation] = []

    def made_by(value: SSAValue, kind: type[T]) -> T:
        if not isinstance(value.owner, kind):
            raise _Mismatch
        chain.append(value.owner)
        return value.owner

    def require_reduced(value: SSAValue, combine: str, source: SSAValue) -> None:
        kept, last = made_by(value, ops.UnsqueezeOp), len(dims_of(source)) - 1
        reduce = made_by(kept.source, ops.ReduceOp)
        found = kept.axis.data, tuple(reduce.axes.data), reduce.combine.data, reduce.source
        if found != (last, (last,), combine, source):
            raise _Mismatch

    top = None
    if isinstance(weights.owner, ops.WhereOp):
        choice = made_by(weights, ops.WhereOp)
        top, lowest = made_by(choice.condition, ops.EqOp).operands
        if (_filling(lowest), _filling(choice.chosen)) != (-math.inf, 0):
            raise _Mismatch
        weights = choice.otherwise
    quotient = made_by(weights, ops.DivOp)
    require_reduced(quotient.rhs, "add", quotient.lhs)
    shifted = made_by(made_by(quotient.lhs, ops.ExpOp).source, ops.SubOp)
    require_reduced(shifted.rhs, "max", shifted.lhs)
    if top is not None and top is not shifted.rhs:
        require_reduced(top, "max", shifted.lhs)
    return Softmax(shifted.lhs, top is not None, list(dict.fromkeys(reversed(chain)))[::-1])
