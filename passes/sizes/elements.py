"""Bounds on the elements of int64 tensors, which decide whether indices are in range.

An empty tensor meets any bounds, so nothing follows from the bounds alone.
"""

from collections.abc import Sequence

from tensorscript.ir import ops
from tensorscript.ir.dtypes import INT_MAX, INT_MIN
from tensorscript.ir.types import INT, dtype_of
from tensorscript.passes.sizes.facts import Facts
from tensorscript.passes.sizes.polynomials import Poly, poly
from tensorscript.passes.sizes.state import Bounds, State, is_manageable

# Each element of the result is one of the first operand's.
_REARRANGING = (ops.ViewOp, ops.ViewOrCopyOp, ops.CopyOp, ops.GatherOp)


def element_bounds(op: ops.ValueOp, state: State) -> Bounds | None:
    """The least and the greatest element of an operation's int64 result, if known."""
    if isinstance(op, _REARRANGING):
        return state.elements(op.operands[0])
    if isinstance(op, ops.IotaOp):
        return poly(0), state.number(op.length) - 1
    if isinstance(op, ops.ArgSortOp | ops.NonzeroOp | ops.ArgReduceOp):
        axis = op.axis.data if isinstance(op, ops.ArgReduceOp) else -1
        return poly(0), state.dims(op.operands[0])[axis] - 1
    if isinstance(op, ops.FullOp) and op.value.type == INT:
        return state.number(op.value), state.number(op.value)
    if isinstance(op, ops.ConstantOp | ops.WeightOp):
        weights = state.graph.weights
        array = op.array() if isinstance(op, ops.ConstantOp) else weights.get(op.key.data)
        return None if array is None or not array.size else (poly(array.min()), poly(array.max()))
    if isinstance(op, ops.CastOp):
        return (poly(0), poly(1)) if dtype_of(op.source) == "bool" else state.elements(op.source)
    if isinstance(op, ops.WhereOp | ops.ConcatOp):
        choices = op.operands[isinstance(op, ops.WhereOp) :]
        return hull([state.elements(choice) for choice in choices], state.facts)
    if isinstance(op, ops.BinaryOp):
        found = _arithmetic(op, state.elements(op.lhs), state.elements(op.rhs), state.facts)
        return found if found and _fits(found, state.facts) else None
    return None


def hull(all_bounds: Sequence[Bounds | None], facts: Facts) -> Bounds | None:
    """Bounds that contain all of these, or None if one is unknown."""
    known = [bounds for bounds in all_bounds if bounds is not None]
    if len(known) < len(all_bounds):
        return None
    low, high = known[0]
    for other_low, other_high in known[1:]:
        low, high = facts.minimum(low, other_low), facts.maximum(high, other_high)
    return (low, high) if is_manageable(low) and is_manageable(high) else None


def _fits(bounds: Bounds, facts: Facts) -> bool:
    low, high = bounds
    small = is_manageable(low) and is_manageable(high)
    return small and facts.proves(low - INT_MIN) and facts.proves(INT_MAX - high)


def _arithmetic(
    op: ops.BinaryOp, left: Bounds | None, right: Bounds | None, facts: Facts
) -> Bounds | None:
    if isinstance(op, ops.ModOp) and right and facts.proves(right[0] - 1):
        return poly(0), right[1] - 1
    if isinstance(op, ops.MaxOp | ops.MinOp):
        anything = poly(INT_MIN), poly(INT_MAX)
        (a, b), (c, d) = left or anything, right or anything
        pick = facts.maximum if isinstance(op, ops.MaxOp) else facts.minimum
        return pick(a, c), pick(b, d)
    if left is None or right is None:
        return None
    (a, b), (c, d) = left, right
    if isinstance(op, ops.AddOp):
        return a + c, b + d
    if isinstance(op, ops.SubOp):
        return a - d, b - c
    if isinstance(op, ops.MulOp) and facts.proves(a) and facts.proves(c):
        return a * c, b * d
    if isinstance(op, ops.FloorDivOp | ops.RemOp) and c == d and facts.proves(c - 1):
        return _divided(op, left, c, facts)
    return None


def _divided(op: ops.BinaryOp, bounds: Bounds, divisor: Poly, facts: Facts) -> Bounds:
    if isinstance(op, ops.FloorDivOp):
        return bounds[0] // divisor, bounds[1] // divisor
    return poly(0) if facts.proves(bounds[0]) else 1 - divisor, divisor - 1
