"""Rough estimates of sizes and of work, which choose between ways to compute one result."""

import math

from xdsl.ir import Operation

from tensorscript.backends.native.plan.expressions import Axis, Expr, Index, Known
from tensorscript.ir import ops

USUAL_EXTENT = 100  # stands for a size that is known only at run time


_ROUNDING = (ops.FloorOp, ops.CeilOp, ops.TruncOp, ops.RoundOp)


_DIVIDING = (ops.DivOp, ops.SqrtOp, ops.GatherOp)


_ELEMENTARY = (ops.FloatUnaryOp, ops.PowOp, ops.Atan2Op, ops.FloorDivOp, ops.ModOp, ops.RemOp)


def is_elementary(function: type[Operation]) -> bool:
    """Whether an elementwise function takes more than one instruction on any processor."""
    return issubclass(function, _ELEMENTARY) and not issubclass(function, _ROUNDING + _DIVIDING)


def function_cost(function: type[Operation]) -> int:
    if issubclass(function, _DIVIDING):
        return 4
    return 12 if is_elementary(function) else 1


def usual_extent(axis: Axis) -> int:
    return usual_size(axis.extent)


def usual_size(size: Index) -> int:
    """An estimate of a size or a stride, without its sign."""

    def guess(atom: Expr) -> int:
        return 1 if isinstance(atom, Known) and atom.is_usually_one else USUAL_EXTENT

    return sum(abs(factor) * math.prod(map(guess, atoms)) for atoms, factor in size.terms.items())
