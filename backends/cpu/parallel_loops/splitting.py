"""Splits a loop whose trips are independent but for a few totals, so that threads can share it.

For each block of trips, a first loop does the work and stores the numbers that the totals need.
A second loop then updates the totals in the order written, so they round as in Python. A total
may be any number that is carried, such as the best so far, or a list of numbers.
"""

import functools
from collections.abc import Sequence

from xdsl.ir import Block, Operation, SSAValue

from tensorscript.backends.cpu.parallel_loops.independence import Independence, outlives_errors
from tensorscript.backends.cpu.parallel_loops.lowering import has_work_inside, is_long
from tensorscript.backends.cpu.scalar_loops.overflows import guards_overflow
from tensorscript.backends.native.passes.if_conversion import is_immutable
from tensorscript.backends.native.plan.expressions import Expr, Index
from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.analysis.origins import is_allocated
from tensorscript.ir.builder import Builder, loop_body
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import NumberType, TensorType, dims_of, dtype_of

_BLOCK = 1 << 14  # trips
_MOST_TERMS = 8
_DECLARED = (ops.ConstantOp, ops.UndefinedOp)
_ON_TOTALS = (*_DECLARED, ops.ElementwiseOp, ops.OverflowsOp, ops.FullOp, ops.ItemOp, ops.CopyOp)


def split_off_totals(graph: Graph) -> None:
    """Only the outermost loops are split: an inner one may be too short to repay it."""
    if any(isinstance(op, ops.ForkOp) for op in graph.module.walk()):
        return
    loops = [op for op in graph.entry.walk() if isinstance(op, ops.LoopOp) and _is_outermost(op)]
    tails = {loop: tail for loop in loops if (tail := _tail_of(loop)) and is_long(loop)}
    if tails:
        aliases = AliasDb(graph)
        for loop in [loop for loop, tail in tails.items() if _can_split(aliases, loop, tail)]:
            _split(loop, tails[loop])


def _is_outermost(loop: ops.LoopOp) -> bool:
    return not any(isinstance(op, ops.LoopOp) for op in structure.ancestors(loop))


def _tail_of(loop: ops.LoopOp) -> list[Operation]:
    """The body's operations on totals and its last, or none unless they are few and simple."""
    totals, tail = set[SSAValue](loop.body.block.args[1:]), []
    if not structure.runs_every_trip(loop) or not all(map(is_immutable, totals)):
        return []
    for op in structure.body_of(loop.body.block):
        inside = list(op.walk())
        appends = any(
            isinstance(it, ops.AppendOp) and not _is_own(it.operands[0], loop) for it in inside
        )
        if appends or any(value in totals for inner in inside for value in inner.operands):
            if not all(map(_is_simple, inside)):
                return []
            tail.append(op)
            totals.update(op.results)
    has_work = any(has_work_inside(op) for op in loop.body.block.ops if op not in tail)
    return [*tail, structure.terminator(loop.body.block)] if tail and has_work else []


def _is_own(value: SSAValue, loop: ops.LoopOp) -> bool:
    return loop.body.is_ancestor(value.owner)


def _is_scalar(value: SSAValue) -> bool:
    return isinstance(value.type, NumberType | TensorType) and not dims_of(value)


def _is_simple(op: Operation) -> bool:
    """An overflow is an error of ours and not Python's, so it need not come at its own trip."""
    if isinstance(op, ops.CheckOp):
        return guards_overflow(op) and not op.details
    if isinstance(op, ops.AppendOp):
        return _is_scalar(op.operands[1])
    is_known = isinstance(op, (*_ON_TOTALS, ops.IfOp, ops.YieldOp))
    return is_known and all(map(_is_scalar, (*op.operands, *op.results)))


def _terms(loop: ops.LoopOp, tail: Sequence[Operation]) -> list[SSAValue]:
    """What the rest of the body computes for the tail."""
    used = dict.fromkeys(value for op in tail for inner in op.walk() for value in inner.operands)
    head = set(loop.body.block.ops).difference(tail)
    return [value for value in used if value.owner in head]


def _can_split(aliases: AliasDb, loop: ops.LoopOp, tail: Sequence[Operation]) -> bool:
    inside = {inner for op in tail for inner in op.walk()}
    appends = [op.operands for op in inside if isinstance(op, ops.AppendOp)]
    lists = {items for items, _ in appends}
    for _, item in appends:
        # The list gets a copy.
        if not is_immutable(item) and (aliases.has_writers(item) or not is_allocated(item)):
            return False
    # A term is stored at the end of its trip, and any other element is read trips later.
    for op in tail:
        for value in {value for inner in op.walk() for value in inner.operands} - lists:
            if not _is_own(value, loop) and aliases.is_written_inside(value, loop):
                return False
            if op is not tail[-1] and aliases.is_written_between(value, op, tail[-1]):
                return False
    others = {value for op in loop.body.walk() if op not in inside for value in op.operands}
    for items in lists:
        is_used = any(aliases.may_contain_alias(items, other) for other in others)
        if is_used or outlives_errors(aliases, items):
            return False

    @functools.cache
    def index(value: SSAValue) -> Index:
        number = ops.constant_number(value)
        return Index.of(number if isinstance(number, int) else Expr("int64"))

    terms = _terms(loop, tail)
    is_few = len(terms) <= _MOST_TERMS and all(map(_is_scalar, terms))
    return is_few and Independence(aliases, loop, index, inside).outputs is not None


def _split(loop: ops.LoopOp, tail: Sequence[Operation]) -> None:
    build, (trip, *totals) = Builder.before(loop), loop.body.block.args
    kinds = [total.type for total in totals]
    trips = build.value(ops.MaxOp, loop.trips, 0)
    room = build.value(ops.MinOp, trips, _BLOCK)
    terms = _terms(loop, tail)
    stores = {
        term: build.value(ops.FullOp, 0, room, dtype=dtype_of(term), kind="array")
        for term in terms
        if not isinstance(term.owner, _DECLARED)
    }
    blocks = build.value(
        ops.AddOp, build.value(ops.FloorDivOp, build.value(ops.SubOp, trips, 1), _BLOCK), 1
    )
    with build.inside(loop_body(kinds)) as outer:
        first = build.value(ops.MulOp, outer.args[0], _BLOCK)
        count = build.value(ops.MinOp, build.value(ops.SubOp, trips, first), _BLOCK)
        with build.inside(loop_body([])) as work:
            names: dict[SSAValue, SSAValue] = {trip: build.value(ops.AddOp, first, work.args[0])}
            _copy([op for op in loop.body.block.ops if op not in tail], work, names)
            for term, store in stores.items():
                _store(build, build.value(ops.SelectOp, store, work.args[0], axis=0), names[term])
            build.add(ops.YieldOp, True)
        build.add(ops.LoopOp, count, True, blocks=[work])
        with build.inside(loop_body(kinds)) as combining:
            step, *carried = combining.args
            names = dict(zip(totals, carried, strict=True)) | {
                trip: build.value(ops.AddOp, first, step)
            }
            for term, store in stores.items():
                names[term] = _load(build, build.value(ops.SelectOp, store, step, axis=0), term)
            declared = [term.owner for term in terms if isinstance(term.owner, _DECLARED)]
            _copy([*declared, *tail], combining, names)
        updated = build.add(
            ops.LoopOp, count, True, *outer.args[1:], types=kinds, blocks=[combining]
        )
        build.add(ops.YieldOp, True, *updated)
    results = build.add(ops.LoopOp, blocks, True, *loop.initial, types=kinds, blocks=[outer])
    for old, new in zip(loop.results, results, strict=True):
        old.replace_all_uses_with(new)
    structure.erase(loop)


def _copy(operations: Sequence[Operation], block: Block, names: dict[SSAValue, SSAValue]) -> None:
    for op in operations:
        block.add_op(copy := op.clone(names))
        for new, old in zip(copy.walk(), op.walk(), strict=True):
            new.location = old.location


def _store(build: Builder, place: SSAValue, term: SSAValue) -> None:
    if isinstance(term.type, NumberType):
        term = build.value(ops.FullOp, term, dtype=dtype_of(term), kind="scalar")
    build.add(ops.WriteOp, place, term)


def _load(build: Builder, place: SSAValue, like: SSAValue) -> SSAValue:
    if isinstance(like.type, TensorType):
        return build.value(ops.CopyOp, place, kind=like.type.kind)
    return build.value(ops.ItemOp, place)
