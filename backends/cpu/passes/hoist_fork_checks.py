"""Gives a loop in a fork a second version, for the runs in which no index is out of range.

In a fork an exception is a value, so a check is a branch that leaves the loop, and such a loop
gets none of the quick schedules. Most of those branches compare sums of the loops' counters.
If none is taken on any first or last trip, none is ever taken.
"""

import itertools
import operator
from collections.abc import Callable, Iterator
from functools import reduce

from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import BOOL, INT
from tensorscript.passes.pipeline import optimize

_MOST_OPERATIONS, _MOST_COUNTERS = 500, 3
_ARITHMETIC: dict[type, str] = {ops.AddOp: "add", ops.SubOp: "sub", ops.MulOp: "mul"}
_LOGIC: dict[type, Callable[..., bool]] = {
    ops.NotOp: operator.not_,
    ops.AndOp: operator.and_,
    ops.OrOp: operator.or_,
    ops.EqOp: operator.eq,
    ops.NeOp: operator.ne,
}
Counters = frozenset[BlockArgument]


def version_loops_in_forks(graph: Graph) -> None:
    forks = graph.find_all(ops.ForkOp.name)
    if not forks:
        return
    # A forked recursion returns its exceptions too.
    bodies = [f.body.block for f in graph.functions.values() if f is not graph.entry]
    bodies += [fork.regions[0].block for fork in forks]
    if sum(map(_version_all, bodies)):
        optimize(graph)


def _version_all(block: Block) -> int:
    count = 0
    for op in list(block.ops):
        if isinstance(op, ops.LoopOp) and (outcomes := _Nest(op).outcomes_that_stay()):
            count += 1 + _version_all(_version(op, outcomes).body.block)
        elif not isinstance(op, ops.ForkOp):
            count += sum(_version_all(region.block) for region in op.regions)
    return count


def _version(loop: ops.LoopOp, outcomes: dict[SSAValue, bool]) -> ops.LoopOp:
    """Gives the new copy, which runs if these conditions have these outcomes on every trip."""
    build, nest = Builder.before(loop), _Nest(loop)
    tests = [test for pair in outcomes.items() for test in nest.tests(*pair, build)]
    holds = reduce(lambda a, b: build.value(ops.AndOp, a, b), tests)
    known = {condition: build.operand(outcome) for condition, outcome in outcomes.items()}
    quick, general = loop.clone(), Block()
    for original, copy in zip(loop.walk(), quick.walk(), strict=True):
        copy.location = original.location
        pairs = zip(original.operands, copy.operands, strict=True)
        copy.operands = [known.get(old, new) for old, new in pairs]
    sides = [Block([quick]), general]
    results = build.add(ops.IfOp, holds, types=loop.result_types, blocks=sides)
    for old, new in zip(loop.results, results, strict=True):
        old.replace_all_uses_with(new)
    structure.detach(loop)
    general.add_op(loop)
    for side, version in zip(sides, (quick, loop), strict=True):
        Builder(side, loop.location).add(ops.YieldOp, *version.results)
    return quick


class _Nest:
    """A loop, with those inside it."""

    def __init__(self, loop: ops.LoopOp) -> None:
        self._loop = loop
        self._counters: dict[SSAValue, Counters | None] = {}

    def outcomes_that_stay(self) -> dict[SSAValue, bool]:
        """The conditions that can be tested before the loop, and whose other outcome leaves one."""
        inside, found = list(self._loop.body.walk()), {}
        calls = any(isinstance(op, ops.CallOp | ops.ForkOp) for op in inside)
        for user in [] if calls or len(inside) > _MOST_OPERATIONS else inside:
            for condition in filter(self._is_testable, user.operands):
                leaving = [side for side in (True, False) if _leaves(user, condition, side)]
                # Only the lack of an overflow carries over from the ends to the trips between.
                is_overflow = isinstance(condition.owner, ops.OverflowsOp)
                if leaving == [True] or (leaving == [False] and not is_overflow):
                    found[condition] = not leaving[0]
        return found

    def _is_testable(self, value: SSAValue) -> bool:
        is_open = value.type == BOOL and ops.constant_number(value) is None
        counters = self._counters_in(value) if is_open else None
        return counters is not None and len(counters) <= _MOST_COUNTERS

    def _is_outside(self, value: SSAValue) -> bool:
        return not self._loop.is_ancestor(value.owner)

    def _counters_in(self, value: SSAValue) -> Counters | None:
        """None unless it depends on counters alone, and moves one way as each of them grows."""
        if value not in self._counters:
            self._counters[value] = self._find_counters(value)
        return self._counters[value]

    def _find_counters(self, value: SSAValue) -> Counters | None:
        if self._is_outside(value):
            return frozenset()
        if isinstance(value, BlockArgument):
            loop = value.block.parent_op()
            assert isinstance(loop, ops.LoopOp)
            is_counter = value.index == 0 and loop.is_counted()
            is_fixed = is_counter and self._counters_in(loop.trips) == frozenset()
            return frozenset([value]) if is_fixed else None
        op = value.owner
        is_pure = isinstance(op, ops.ElementwiseOp | ops.OverflowsOp | ops.ConstantOp | ops.SizeOp)
        if not is_pure or value.type not in (INT, BOOL):
            return None
        assert isinstance(op, Operation)
        parts = [part for part in map(self._counters_in, op.operands) if part is not None]
        if len(parts) < len(op.operands):
            return None
        counters: Counters = frozenset().union(*parts)
        return counters if not counters or _is_monotonic(op, parts) else None

    def tests(self, condition: SSAValue, outcome: bool, build: Builder) -> Iterator[SSAValue]:
        """Values before the loop that are all true only if it always has this outcome."""
        used = self._counters_in(condition) or ()
        counters = [value for value in self._counters if value in used]  # in a fixed order
        for ends in itertools.product((False, True), repeat=len(counters)):
            copies: dict[SSAValue, SSAValue] = {}
            for counter, is_last in zip(counters, ends, strict=True):
                trips = self._copy(_loop_of(counter).trips, copies, build)
                copies[counter] = build.value(ops.SubOp, trips, 1) if is_last else build.operand(0)
            found = self._copy(condition, copies, build)
            yield found if outcome else build.value(ops.NotOp, found)
            for value, copy in copies.items():
                name = _ARITHMETIC.get(type(value.owner))
                if name and self._counters_in(value):
                    assert isinstance(copy, OpResult)
                    wraps = build.value(ops.OverflowsOp, *copy.op.operands, operation=name)
                    yield build.value(ops.NotOp, wraps)

    def _copy(self, value: SSAValue, copies: dict[SSAValue, SSAValue], build: Builder) -> SSAValue:
        if value not in copies and not self._is_outside(value):
            assert isinstance(value, OpResult)
            for operand in value.op.operands:
                self._copy(operand, copies, build)
            build.insert(value.op.clone(copies))
        return copies.get(value, value)


def _loop_of(counter: SSAValue) -> ops.LoopOp:
    loop = counter.owner.parent_op()
    assert isinstance(loop, ops.LoopOp)
    return loop


def _is_monotonic(op: Operation, parts: list[Counters]) -> bool:
    """For an overflow, this holds of the number: it is in range between two ends that are."""
    if any(operand.type != INT for operand in op.operands):
        return False
    kind = op.operation.data if isinstance(op, ops.OverflowsOp) else _ARITHMETIC.get(type(op))
    if kind == "mul":
        return parts[0].isdisjoint(parts[1])
    return kind is not None or isinstance(op, ops.LtOp | ops.LeOp)


def _leaves(user: Operation, condition: SSAValue, outcome: bool) -> bool:
    """Whether the loop around `user` ends, once a trip has come there with this outcome."""
    known: dict[SSAValue, int | float | None] = {}
    inner = user
    for outer in structure.ancestors(user):
        if isinstance(outer, ops.LoopOp):
            return _evaluate(ops.yielded(outer.body)[0], known | {condition: outcome}) is False
        if isinstance(outer, ops.IfOp):
            known[outer.condition] = inner.parent is outer.then.block
        inner = outer
    return False


def _evaluate(value: SSAValue, known: dict[SSAValue, int | float | None]) -> int | float | None:
    """The number that flags give it, or None."""
    if value not in known:
        known[value] = _from_flags(value, known) if isinstance(value, OpResult) else None
    return known[value]


def _from_flags(value: OpResult, known: dict[SSAValue, int | float | None]) -> int | float | None:
    op = value.op
    if isinstance(op, ops.IfOp | ops.WhereOp):
        is_where = isinstance(op, ops.WhereOp)
        sides = op.operands[1:] if is_where else [ops.yielded(r)[value.index] for r in op.regions]
        taken = _evaluate(op.condition, known)
        found = {
            _evaluate(side, known) for side in (sides if taken is None else [sides[not taken]])
        }
        return found.pop() if len(found) == 1 else None
    if type(op) not in _LOGIC or value.type != BOOL:
        return ops.constant_number(value)
    parts = [_evaluate(operand, known) for operand in op.operands]
    if isinstance(op, ops.AndOp | ops.OrOp) and isinstance(op, ops.OrOp) in parts:
        return isinstance(op, ops.OrOp)
    return None if None in parts else _LOGIC[type(op)](*parts)
