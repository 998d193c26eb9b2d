"""Clean-up of `ts.if` and `ts.loop`. A rule tells whether it has replaced the operation."""

from collections.abc import Iterator, Sequence

from xdsl.ir import Block, Operation, Region, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit.structure import body_of, home, move_before, terminator
from tensorscript.ir.ops import constant_number, yielded
from tensorscript.ir.types import NumberType, TensorType
from tensorscript.passes.rewriter import (
    Rewriter,
    can_stand_for,
    ends_in_failure,
    is_undefined,
    knows_as_much,
)

# A branch with no more operations than this runs sooner than a jump around it.
_SPECULATED = 8
_SLOW = (ops.FloatUnaryOp, ops.PowOp, ops.Atan2Op, ops.FloorDivOp, ops.ModOp, ops.RemOp)


def implied(value: SSAValue, truth: bool, depth: int = 16) -> Iterator[tuple[SSAValue, int]]:
    """The bools and ints whose values follow from this bool's being `truth`."""
    op = value.owner
    if isinstance(op, ops.DeclaredOp) or depth == 0:
        return
    yield value, truth
    if isinstance(op, ops.NotOp):
        yield from implied(op.source, not truth, depth - 1)
    elif isinstance(op, ops.AndOp if truth else ops.OrOp):
        for operand in op.operands:
            yield from implied(operand, truth, depth // 2)
    elif isinstance(op, ops.BinaryOp) and isinstance(op, ops.EqOp if truth else ops.NeOp):
        number = constant_number(op.rhs)
        if isinstance(number, int):
            yield op.lhs, number


def is_cheap(op: Operation) -> bool:
    """Whether an operation is quick, and safe to run on any operands."""
    if isinstance(op, ops.DeclaredOp | ops.OverflowsOp):
        return True
    on_numbers = isinstance(op, ops.ElementwiseOp) and isinstance(op.result.type, NumberType)
    return on_numbers and not isinstance(op, _SLOW)


def _can_speculate(operations: Sequence[Operation]) -> bool:
    working = [op for op in operations if not isinstance(op, ops.DeclaredOp)]
    return len(working) <= _SPECULATED and all(map(is_cheap, working))


def _can_replace(results: Sequence[SSAValue], values: Sequence[SSAValue]) -> bool:
    return all(can_stand_for(new, old.type) for old, new in zip(results, values, strict=True))


def _same(first: SSAValue, second: SSAValue) -> bool:
    if isinstance(first.owner, ops.ConstantOp) and isinstance(second.owner, ops.ConstantOp):
        return first.type == second.type and first.owner.value == second.owner.value
    return first is second


def _from_outside(value: SSAValue, op: Operation) -> SSAValue | None:
    """The value as it can be used before `op`, whose region hands it on."""
    if all(home(value) is not region.block for region in op.regions):
        return value
    if isinstance(value.owner, ops.DeclaredOp):
        move_before([value.owner], op)
        return value
    return None


def take_constant_branch(op: ops.IfOp, rewriter: Rewriter) -> bool:
    taken = constant_number(op.condition)
    region = op.then if taken else op.otherwise
    if taken is None or not _can_replace(op.results, yielded(region)):
        return False
    rewriter.inline(op, region.block)
    return True


def simplify_branch(op: ops.IfOp, rewriter: Rewriter) -> bool:
    """Simplify a branch whose regions have been simplified, and tell whether it is gone."""
    if isinstance(negation := op.condition.owner, ops.NotOp):
        op.regions = op.regions[::-1]
        rewriter.set_operand(op, 0, negation.source)
    if _peel_failure(op, rewriter):
        return True
    _forward_branch_results(op, rewriter)
    return _to_where(op, rewriter)


def _peel_failure(op: ops.IfOp, rewriter: Rewriter) -> bool:
    """Where one side raises, the other follows the branch, and a plain raise is a check."""
    failures = [ends_in_failure(region.block) for region in op.regions]
    if sum(failures) != 1:
        return False
    failing, other = (region.block for region in (op.regions if failures[0] else op.regions[::-1]))
    values = tuple(terminator(other).operands)
    if not _can_replace(op.results, values):
        return False
    check = next(o for o in reversed(body_of(failing)) if not isinstance(o, ops.DeclaredOp))
    rest = [inner for inner in body_of(failing) if inner is not check]
    if isinstance(check, ops.CheckOp) and _can_speculate(rest):
        build = Builder.before(op)
        check.operands[0] = build.value(ops.NotOp, op.condition) if failures[0] else op.condition
        move_before([*rest, check], op)
        rewriter.inline(op, other)
        return True
    if not values and not body_of(other):
        return False
    guard = Builder.before(op).insert(ops.IfOp.of([op.condition], [], _empty_regions(op)))
    move_before(body_of(failing), terminator(guard.regions[not failures[0]].block))
    rewriter.inline(op, other)
    return True


def _empty_regions(op: ops.IfOp) -> list[Region]:
    blocks = [Block(), Block()]
    for block in blocks:
        Builder(block, op.location).add(ops.YieldOp)
    return [Region(block) for block in blocks]


def _forward_branch_results(op: ops.IfOp, rewriter: Rewriter) -> None:
    """Results that do not need the branch. Dead code removal then drops them."""
    build = Builder.before(op)
    earlier: dict[tuple[SSAValue, SSAValue], SSAValue] = {}
    for result, first, second in zip(
        op.results, yielded(op.then), yielded(op.otherwise), strict=True
    ):
        if not result.uses:
            continue
        twin = earlier.setdefault((first, second), result)
        if twin is not result and twin.type == result.type:
            rewriter.forward(result, twin, build)
        elif _same(first, second) or is_undefined(first) or is_undefined(second):
            only = _from_outside(second if is_undefined(first) else first, op)
            # A size that the result's type promises may hold on one side only.
            if only is not None and knows_as_much(only.type, result.type):
                rewriter.forward(result, only, build)
        elif isinstance(result.type, NumberType) and all(
            _from_outside(value, op) for value in (first, second)
        ):
            rewriter.forward(result, build.value(ops.WhereOp, op.condition, first, second), build)
        elif _is_plain_choice(result, (first, second), op, rewriter):
            rewriter.forward(
                result, _choose_scalar(op.condition, first, second, build, rewriter), build
            )


def _is_plain_choice(
    result: SSAValue, sides: Sequence[SSAValue], op: ops.IfOp, rewriter: Rewriter
) -> bool:
    """Whether it picks one of two earlier tensors of rank 0, for which a copy does as well."""
    if not isinstance(result.type, TensorType) or result.type.rank:
        return False
    for side in sides:
        may_be_undefined = not isinstance(side.owner, ops.ValueOp) or isinstance(
            side.owner, ops.GetOp
        )
        if may_be_undefined or op.is_ancestor(side.owner):
            return False
    return not (rewriter.aliases.has_writers(result) or rewriter.aliases.escapes(result))


def _choose_scalar(
    condition: SSAValue, first: SSAValue, second: SSAValue, build: Builder, rewriter: Rewriter
) -> SSAValue:
    test = condition.owner
    if isinstance(test, ops.ItemOp) and not rewriter.aliases.has_writers(test.source):
        return build.value(ops.WhereOp, test.source, first, second)
    return build.value(ops.WhereOp, build.value(ops.FullOp, condition, dtype="bool"), first, second)


def _to_where(op: ops.IfOp, rewriter: Rewriter) -> bool:
    needed = [result for result in op.results if result.uses]
    if not all(isinstance(result.type, NumberType) for result in needed):
        return False
    if not all(_can_speculate(body_of(region.block)) for region in op.regions):
        return False
    for region in op.regions:
        move_before(body_of(region.block), op)
    build = Builder.before(op)
    for result in needed:
        choices = (yielded(region)[result.index] for region in op.regions)
        rewriter.forward(result, build.value(ops.WhereOp, op.condition, *choices), build)
    rewriter.erase(op)
    return True


def skip_empty_loop(op: ops.LoopOp, rewriter: Rewriter) -> bool:
    trips = constant_number(op.trips)
    is_empty = constant_number(op.go) is False or (trips is not None and trips <= 0)
    if not is_empty or not _can_replace(op.results, op.initial):
        return False
    rewriter.replace(op, tuple(op.initial))
    return True


def simplify_loop(op: ops.LoopOp, rewriter: Rewriter) -> bool:
    """Simplify a loop whose body has been simplified, and tell whether it is gone."""
    _forward_carried(op, rewriter)
    _forget_last_values(op, rewriter)
    go = yielded(op.body)[0]
    stops = constant_number(go) is False or ends_in_failure(op.body.block)
    if not (stops or constant_number(op.trips) == 1):
        return False
    trip, *carried = op.body.block.args
    if not _can_replace(carried, op.initial):
        return False
    build = Builder.before(op)
    entered = build.value(ops.AndOp, op.go, build.value(ops.LtOp, 0, op.trips))
    once, never = Block(), Block()
    with build.inside(never):
        build.add(ops.YieldOp, *op.initial)
    with build.inside(once):
        for argument, value in zip([trip, *carried], [build.operand(0), *op.initial], strict=True):
            rewriter.forward(argument, value, build)
        build.add(ops.YieldOp, *yielded(op.body)[1:])
    move_before(body_of(op.body.block), terminator(once))
    rewriter.replace(op, build.add(ops.IfOp, entered, types=op.result_types, blocks=[once, never]))
    return True


def _forget_last_values(op: ops.LoopOp, rewriter: Rewriter) -> None:
    """Where nothing uses a result, what is carried matters only if the loop goes on."""
    end = terminator(op.body.block)
    while_going = dict(implied(end.operands[0], True))
    for slot, (result, value) in enumerate(zip(op.results, end.operands[1:], strict=True), 1):
        choice = value.owner
        if result.uses or not isinstance(choice, ops.IfOp | ops.WhereOp):
            continue
        if (truth := while_going.get(choice.condition)) is None:
            continue
        if isinstance(choice, ops.WhereOp):
            side = choice.chosen if truth else choice.otherwise
        else:
            side = yielded(choice.regions[not truth])[choice.results.index(value)]
        if not choice.is_ancestor(side.owner):
            rewriter.set_operand(end, slot, side)


def _forward_carried(op: ops.LoopOp, rewriter: Rewriter) -> None:
    """Carried values that never change, that repeat another, or that change only to stop."""
    build = Builder.before(op)
    go, *following = yielded(op.body)
    while_going = dict(implied(go, True))
    earlier: dict[tuple[SSAValue, SSAValue], int] = {}
    carried = op.body.block.args[1:]
    for slot, (first, then) in enumerate(zip(op.initial, following, strict=True)):
        argument, result = carried[slot], op.results[slot]
        twin = earlier.setdefault((first, then), slot)
        if then is argument or _same(first, then):
            if knows_as_much(first.type, argument.type) and knows_as_much(first.type, result.type):
                rewriter.forward(argument, first, build)
                rewriter.forward(result, first, build)
        elif is_undefined(first) and not op.is_ancestor(then.owner):
            if knows_as_much(then.type, argument.type) and knows_as_much(then.type, result.type):
                rewriter.forward(argument, then, build)
                rewriter.forward(result, then, build)
        elif then in while_going and constant_number(first) == while_going[then]:
            rewriter.forward(argument, first, build)
        elif (
            twin != slot
            and len({carried[twin].type, op.results[twin].type, argument.type, result.type}) == 1
        ):
            rewriter.forward(argument, carried[twin], build)
            rewriter.forward(result, op.results[twin], build)
