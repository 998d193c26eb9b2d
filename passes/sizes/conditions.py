"""Decides a bool from the known facts, and learns facts from a bool."""

import operator
from collections.abc import Iterator

from xdsl.ir import Block, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.dtypes import INT_MAX, INT_MIN
from tensorscript.ir.types import INT
from tensorscript.passes.canonical.branches import implied
from tensorscript.passes.sizes import broadcasts
from tensorscript.passes.sizes.polynomials import Poly
from tensorscript.passes.sizes.state import State, is_manageable

# How many operations behind a bool are looked at.
_REACH = 32


def _slack(op: ops.CompareOp, state: State) -> Poly:
    """For `lt` and `le`, what is not negative exactly when they hold."""
    return state.number(op.rhs) - state.number(op.lhs) - isinstance(op, ops.LtOp)


def _outcome(op: ops.OverflowsOp, state: State) -> Poly:
    found: Poly = getattr(operator, op.operation.data)(state.number(op.lhs), state.number(op.rhs))
    return found


def _equalities(value: SSAValue, state: State) -> list[broadcasts.Pair | None]:
    """For each alternative of an `or`, the ints that it says are equal, or else None."""

    def alternatives(value: SSAValue, reach: int) -> Iterator[Operation | Block]:
        if reach and isinstance(value.owner, ops.OrOp):
            for operand in value.owner.operands:
                yield from alternatives(operand, reach - 1)
        else:
            yield value.owner

    return [
        frozenset(map(state.number, op.operands))
        if isinstance(op, ops.EqOp) and op.lhs.type == INT
        else None
        for op in alternatives(value, 2)
    ]


def inequalities(value: SSAValue, truth: bool, state: State) -> Iterator[Poly]:
    """The polynomials that are likely not to be negative when the bool has this value."""
    for part, holds in implied(value, truth):
        op = part.owner
        if isinstance(op, ops.LtOp | ops.LeOp) and op.lhs.type == INT:
            yield _slack(op, state) if holds else -_slack(op, state) - 1
        elif (
            isinstance(op, ops.CompareOp)
            and op.lhs.type == INT
            and holds == isinstance(op, ops.NeOp)
        ):
            yield from (_slack(op, state) - 1, -_slack(op, state) - 1)


def decide(value: SSAValue, state: State, reach: int = _REACH) -> bool | None:
    """The value that the facts give a bool, or None if they leave it open."""
    op = value.owner
    known = op.known_number() if isinstance(op, ops.ConstantOp) else state.facts.recall(value)
    if known is not None or not reach:
        return None if known is None else bool(known)
    if isinstance(op, ops.NotOp):
        inner = decide(op.source, state, reach - 1)
        return None if inner is None else not inner
    if isinstance(op, ops.AndOp | ops.OrOp):
        return _decide_logical(op, state, reach // 2)
    if isinstance(op, ops.CompareOp) and op.lhs.type == INT:
        return _decide_comparison(op, state)
    if isinstance(op, ops.OverflowsOp):
        return False if state.facts.proves_between(_outcome(op, state), INT_MIN, INT_MAX) else None
    if isinstance(op, ops.InRangeOp) and (bounds := state.elements(op.indices)):
        slacks = bounds[0] - state.number(op.low), state.number(op.high) - 1 - bounds[1]
        return True if all(map(state.facts.proves, slacks)) else None
    return None


def _decide_logical(op: ops.AndOp | ops.OrOp, state: State, reach: int) -> bool | None:
    decisive = isinstance(op, ops.OrOp)
    sides = [decide(operand, state, reach) for operand in op.operands]
    if decisive in sides:
        return decisive
    if None not in sides:
        return not decisive
    return True if decisive and broadcasts.one_holds(_equalities(op.result, state), state) else None


def _decide_comparison(op: ops.CompareOp, state: State) -> bool | None:
    facts, slack = state.facts, _slack(op, state)
    if not op.COMMUTATIVE:
        found = True if facts.proves(slack) else False if facts.proves(-slack - 1) else None
        if found is None:
            state.unproved[slack] = None
        return found
    if facts.proves_equal(slack, 0):
        return isinstance(op, ops.EqOp)
    differ = facts.recall(("nonzero", slack)) or facts.proves(slack - 1) or facts.proves(-slack - 1)
    if differ:
        return isinstance(op, ops.NeOp)
    state.unproved.update(dict.fromkeys([slack, -slack]))
    return None


def assume(value: SSAValue, truth: bool, state: State, reach: int = _REACH) -> None:
    """Add to the facts what follows from a bool having this value."""
    op, facts = value.owner, state.facts
    if isinstance(op, ops.DeclaredOp) or not reach:
        return
    if isinstance(op, ops.NotOp):
        assume(op.source, not truth, state, reach - 1)
    elif isinstance(op, ops.AndOp | ops.OrOp):
        _assume_logical(op, truth, state, reach // 2)
    elif isinstance(op, ops.CompareOp) and op.lhs.type == INT:
        _assume_comparison(op, truth, state)
    elif isinstance(op, ops.OverflowsOp) and not truth:
        facts.assume_between(_outcome(op, state), INT_MIN, INT_MAX)
    elif isinstance(op, ops.InRangeOp) and truth:
        low, high = state.number(op.low), state.number(op.high) - 1
        if known := state.elements(op.indices):
            low, high = facts.maximum(low, known[0]), facts.minimum(high, known[1])
        if is_manageable(low) and is_manageable(high):
            state.bound_elements(op.indices, (low, high))
    facts.note(value, truth)


def _assume_logical(op: ops.AndOp | ops.OrOp, truth: bool, state: State, reach: int) -> None:
    if truth == isinstance(op, ops.AndOp):
        for operand in op.operands:
            assume(operand, truth, state, reach)
        return
    for operand, other in (op.lhs, op.rhs), (op.rhs, op.lhs):
        if decide(other, state, reach) == (not truth):
            assume(operand, truth, state, reach)
            return
    if truth:
        broadcasts.assume_one_holds(_equalities(op.result, state), state)


def _assume_comparison(op: ops.CompareOp, truth: bool, state: State) -> None:
    facts, slack = state.facts, _slack(op, state)
    if not op.COMMUTATIVE:
        facts.assume(slack if truth else -slack - 1)
    elif truth == isinstance(op, ops.EqOp):
        facts.assume_equal(slack, 0)
    else:
        for side in slack, -slack:
            facts.note(("nonzero", side), True)
            if facts.proves(side):
                facts.assume(side - 1)
                return
