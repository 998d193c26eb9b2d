"""The symbolic value of each operation that gives a Python int."""

import operator
from collections.abc import Callable, Sequence

from tensorscript.ir import ops
from tensorscript.ir.dtypes import INT_MAX, INT_MIN
from tensorscript.ir.types import BOOL, INT, dtype_of
from tensorscript.passes.sizes import broadcasts, conditions
from tensorscript.passes.sizes.facts import Facts
from tensorscript.passes.sizes.polynomials import Poly, Symbol, poly
from tensorscript.passes.sizes.state import State, is_manageable

_RING: dict[type[ops.Op], Callable[..., Poly]] = {
    ops.AddOp: operator.add,
    ops.SubOp: operator.sub,
    ops.MulOp: operator.mul,
    ops.NegOp: operator.neg,
}
_RANGES = {f"uint{bits}": (0, 2**bits - 1) for bits in (8, 16, 32)}


def evaluate(op: ops.ValueOp, state: State) -> Poly:
    """The polynomial of an operation's int result, or else a new symbol with its bounds."""
    found = _exact_value(op, state)
    if found is not None and is_manageable(found):
        return found
    unknown = state.symbol(op.result, 0, is_size=isinstance(op, ops.LengthOp)).poly
    bounds = _bounds(op, state) if found is None else state.facts.interval(found)
    if bounds is not None:
        state.facts.assume_between(unknown, *bounds)
    return unknown


def _exact_value(op: ops.ValueOp, state: State) -> Poly | None:
    facts = state.facts
    if isinstance(op, ops.ConstantOp):
        return poly(int(op.known_number() or 0))
    if isinstance(op, ops.SizeOp):
        return state.dims(op.source)[op.axis.data]
    if isinstance(op, ops.WhereOp):
        return _choice(op, state)
    if type(op) in _RING:
        return _unwrapped(op, state)
    if not isinstance(op, ops.ElementwiseOp) or op.operands[0].type != INT:
        return None
    first, second = state.number(op.operands[0]), state.number(op.operands[-1])
    if isinstance(op, ops.MaxOp | ops.MinOp):
        return (facts.maximum if isinstance(op, ops.MaxOp) else facts.minimum)(first, second)
    if isinstance(op, ops.AbsOp) and facts.proves(first - INT_MIN - 1):
        return facts.maximum(first, -first)
    if isinstance(op, ops.FloorDivOp | ops.ModOp) and facts.proves(second - 1):
        quotient = poly(0) if facts.proves_between(first, 0, second - 1) else first // second
        return quotient if isinstance(op, ops.FloorDivOp) else first - quotient * second
    return None


def _unwrapped(op: ops.ValueOp, state: State) -> Poly | None:
    """Ints wrap, so the polynomial is the value only where it fits.

    Otherwise it is still right modulo 2**64, and a later sum may bring it back into range.
    """
    facts, compute = state.facts, _RING[type(op)]
    plain = compute(*map(state.number, op.operands))
    residues = [facts.recall(("residue", v)) or state.number(v) for v in op.operands]
    residue = facts.resolve(compute(*residues))
    for found in dict.fromkeys([residue, plain]):
        if _counts_elements(found) or facts.proves_between(found, INT_MIN, INT_MAX):
            return found
    if is_manageable(residue):
        facts.note(("residue", op.result), residue)
    return None


def _counts_elements(value: Poly) -> bool:
    """Whether it is a product of sizes, which is taken to fit as the elements of a tensor do.

    A program's own product has a `ts.overflows` check, for which this is no proof.
    """
    if len(value.terms) != 1:
        return False
    ((monomial, factor),) = value.terms.items()
    sizes = all(symbol.is_size for symbol in value.symbols)
    return sizes and 0 < factor < 2**32 and len(monomial) <= 4


def _choice(op: ops.WhereOp, state: State) -> Poly | None:
    chosen, otherwise = state.number(op.chosen), state.number(op.otherwise)
    if (truth := conditions.decide(op.condition, state)) is not None:
        return chosen if truth else otherwise
    test, unknown = op.condition.owner, state.symbol(op.result, 0)
    if isinstance(test, ops.CompareOp) and test.lhs.type == INT:
        left, right = state.number(test.lhs), state.number(test.rhs)
        if isinstance(test, ops.EqOp) and {left, right} == {otherwise, poly(1)}:
            if common := broadcasts.common_size(otherwise, chosen, unknown.poly, state):
                return common
        elif not test.COMMUTATIVE and chosen - otherwise in (left - right, right - left):
            is_minimum = chosen - otherwise == left - right
            return (state.facts.minimum if is_minimum else state.facts.maximum)(chosen, otherwise)
    cases = []
    for truth, value in (True, chosen), (False, otherwise):
        with state.within(state.facts.child()) as facts:
            conditions.assume(op.condition, truth, state)
        cases.append((facts, value))
    return join(cases, unknown, state.ranks[op.result], state.facts)


def join(cases: Sequence[tuple[Facts, Poly]], unknown: Symbol, before: int, outer: Facts) -> Poly:
    """One value for those of several paths. It uses only symbols ranked `before` this."""
    visible = [value for value in dict.fromkeys(v for _, v in cases) if value.rank < before]
    for candidate in visible:
        if all(facts.proves_equal(value, candidate) for facts, value in cases):
            return candidate
    intervals = [facts.interval(facts.resolve(value)) for facts, value in cases]
    outer.assume_between(unknown.poly, min(i[0] for i in intervals), max(i[1] for i in intervals))
    for candidate in [*visible, poly(0)]:
        for sign in 1, -1:
            if all(facts.proves((value - candidate) * sign) for facts, value in cases):
                outer.assume((unknown.poly - candidate) * sign)
    return unknown.poly


def _bounds(op: ops.ValueOp, state: State) -> tuple[Poly | int, Poly | int] | None:
    if isinstance(op, ops.ItemOp):
        return state.elements(op.source) or _RANGES.get(dtype_of(op.source))
    if isinstance(op, ops.CastOp) and op.source.type == BOOL:
        return 0, 1
    if isinstance(op, ops.AndOp):
        masks = [mask for mask in map(state.number, op.operands) if state.facts.proves(mask)]
        return (0, masks[-1]) if masks else None
    if isinstance(op, ops.OrOp | ops.XorOp):
        lows, highs = zip(
            *(state.facts.interval(state.number(it)) for it in op.operands), strict=True
        )
        return (0, (1 << max(highs).bit_length()) - 1) if min(lows) >= 0 else None
    if isinstance(op, ops.ShiftRightOp) and state.facts.proves(state.number(op.lhs)):
        return 0, state.number(op.lhs)
    return None
