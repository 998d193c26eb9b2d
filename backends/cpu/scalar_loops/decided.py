"""Folds the tests whose outcome follows from loop axes never being negative."""

from collections.abc import Sequence

from tensorscript.backends.native.plan.expressions import Axis, Const, Expr, Index
from tensorscript.ir import ops


def _sign(number: Index) -> tuple[bool, bool, bool]:
    """Whether it may be negative, zero and positive."""
    if not all(isinstance(atom, Axis) for atom in number.children):
        return True, True, True
    first, factors = number.terms.get((), 0), number.terms.values()
    negative, positive = any(f < 0 for f in factors), any(f > 0 for f in factors)
    return negative, first == 0 or (negative and positive), positive


# What each comparison gives where its left side is less than, equal to and above its right.
_OUTCOMES: dict[type, tuple[bool, bool, bool]] = {
    ops.EqOp: (False, True, False),
    ops.NeOp: (True, False, True),
    ops.LtOp: (True, False, False),
    ops.LeOp: (True, True, False),
}


def decided(function: type[ops.ElementwiseOp], operands: Sequence[Expr]) -> Expr | None:
    """An operation's constant result, or the operand that it equals, if either is certain.

    The ints must be too small to wrap.
    """
    first, last = operands[0], operands[-1]
    if function in _OUTCOMES and isinstance(first, Index) and isinstance(last, Index):
        pairs = zip(_OUTCOMES[function], _sign(first - last), strict=True)
        outcomes = {outcome for outcome, is_possible in pairs if is_possible}
        return Const(outcomes.pop(), "bool") if len(outcomes) == 1 else None
    for known, other in (first, last), (last, first):
        if isinstance(known, Const) and known.dtype == "bool":
            if function in (ops.AndOp, ops.OrOp):
                return other if known.value == (function is ops.AndOp) else known
            if function is ops.NotOp:
                return Const(not known.value, "bool")
    if function is ops.WhereOp and isinstance(first, Const):
        return operands[1] if first.value else last
    return None
