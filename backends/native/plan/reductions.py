"""Builds the expression of a reduction, and finds the sums that are matrix products."""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from tensorscript.backends.native.plan.columns import JointReduce
from tensorscript.backends.native.plan.expressions import (
    Apply,
    Axis,
    Expr,
    Index,
    Load,
    LongSum,
    Loop,
    Reduce,
    cast,
    product,
    replace,
    walk,
)
from tensorscript.backends.native.plan.nests import merge_axes
from tensorscript.ir import ops
from tensorscript.ir.dtypes import FLOATS

COMBINING: dict[str, type[ops.ElementwiseOp]] = {
    "add": ops.AddOp,
    "mul": ops.MulOp,
    "max": ops.MaxOp,
    "min": ops.MinOp,
}


_MOST_UNROLLED = 4  # trips


_LARGEST_UNROLLED = 16  # operations


_LONGEST_SINGLE_SUM = 16384  # a longer float32 sum accumulates in float64


def identity(combine: str, dtype: str) -> bool | int | float:
    if combine in ("add", "mul"):
        return int(combine == "mul")
    if dtype == "bool":
        return combine == "min"
    if dtype in FLOATS:
        return -math.inf if combine == "max" else math.inf
    return int(np.iinfo(dtype).min if combine == "max" else np.iinfo(dtype).max)


def accumulated(dtype: str) -> str:
    return "float32" if dtype == "float16" else dtype


def reduction(combine: str, axes: Sequence[Axis], body: Expr, *, is_dot: bool = False) -> Expr:
    """A `Reduce` that keeps its accuracy however long it is. A dot product is left as it is."""
    if not axes:
        return body
    dtype, count = accumulated(body.dtype), product(axis.extent for axis in axes).constant
    is_short = count is not None and 0 < count <= _MOST_UNROLLED and not (is_dot or body.has_loops)
    if is_short and sum(isinstance(node, Apply) for node in walk([body])) <= _LARGEST_UNROLLED:
        return cast(_unrolled(combine, axes, cast(body, dtype)), body.dtype)
    merged, (term,) = merge_axes(axes, [cast(body, dtype)])
    return cast((Reduce if is_dot else _accurate)(combine, merged, term), body.dtype)


def joint_reduction(combines: Sequence[str], axes: Sequence[Axis], bodies: Sequence[Expr]) -> Expr:
    merged, terms = merge_axes(axes, bodies)
    members = [_accurate(how, merged, term) for how, term in zip(combines, terms, strict=True)]
    return JointReduce(bodies[0].dtype, members)


def _accurate(combine: str, axes: Sequence[Axis], term: Expr) -> Reduce:
    count = product(axis.extent for axis in axes).constant
    is_long = count is None or count > _LONGEST_SINGLE_SUM
    if term.dtype == "float32" and combine == "add" and is_long:
        return LongSum(combine, axes, cast(term, "float64"))
    return Reduce(combine, axes, term)


def _unrolled(combine: str, axes: Sequence[Axis], body: Expr) -> Expr:
    places = itertools.product(*(range(axis.extent.constant or 0) for axis in axes))
    terms = (replace([body], dict(zip(axes, map(Index.of, at), strict=True)))[0] for at in places)
    return functools.reduce(lambda total, term: Apply(COMBINING[combine], [total, term]), terms)


def loops_in(value: Expr) -> list[Loop]:
    return [node for node in walk([value], lambda it: it.has_loops) if isinstance(node, Loop)]


def factors_of(value: Expr) -> tuple[Reduce, Expr, Expr] | None:
    """The value's only loop and its two factors, if that is a sum of products of floats."""
    loops = loops_in(value)
    if len(loops) != 1 or not isinstance(node := loops[0], Reduce) or node.combine != "add":
        return None
    if not (isinstance(node.body, Apply) and node.body.function is ops.MulOp):
        return None
    lhs, rhs = node.body.children
    return (node, lhs, rhs) if node.dtype in ("float32", "float64") else None


def sum_of_products(value: Expr) -> tuple[Reduce, Load, Load] | None:
    """What `factors_of` finds, if the sum is along one axis and both factors are in memory."""
    if (found := factors_of(value)) is None:
        return None
    node, lhs, rhs = found
    if len(node.bound) == 1 and isinstance(lhs, Load) and isinstance(rhs, Load):
        return node, lhs, rhs
    return None
