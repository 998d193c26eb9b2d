"""Lowers the operations that build a result piece by piece: concatenation, scans, compaction."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tensorscript.backends.cpu.nests import Nest, fill, launch, run_nest
from tensorscript.backends.cpu.vectorize import schedule
from tensorscript.backends.cpu.vectorize.reductions import COMBINING, accumulated
from tensorscript.backends.cpu.vectorize.scope import Scope
from tensorscript.backends.native import tir
from tensorscript.backends.native.host import lists, words
from tensorscript.backends.native.host.frame import FunctionLowering, typed_sizes
from tensorscript.backends.native.plan.expressions import (
    ONE,
    ZERO,
    Apply,
    Axis,
    Expr,
    Index,
    Known,
    Load,
    cast,
    product,
    walk,
)
from tensorscript.backends.native.plan.placement import Placement
from tensorscript.backends.native.plan.tensors import (
    Formula,
    Indices,
    Stored,
    Tensor,
    converted,
    dense_strides,
    new_axes,
    sliced,
)
from tensorscript.backends.native.rules.formulas import compute_into
from tensorscript.backends.native.support import blocks
from tensorscript.backends.runtime.abi import HEADER_BYTES, Block
from tensorscript.ir import ops
from tensorscript.ir.types import dtype_of

_LEAST_SPARE = 2


def _joined_at(parts: Sequence[Tensor], axis: int, index: Indices) -> Expr:
    """An element of the parts, each of which is read only where the position lies in it."""
    starts = list(itertools.accumulate((part.sizes[axis] for part in parts), initial=ZERO))
    before = [Apply(ops.LtOp, [index[axis], start]) for start in starts[1:-1]]
    found = None
    for number, part in reversed(list(enumerate(parts))):
        tests: list[Expr] = [*before[number : number + 1]]
        tests += [Apply(ops.NotOp, [before[number - 1]])] if number else []
        value = _guarded_at(part, axis, index, starts[number], tests)
        found = value if found is None else Apply(ops.WhereOp, [before[number], value, found])
    assert found is not None
    return found


def _guarded_at(part: Tensor, axis: int, index: Indices, start: Index, tests: list[Expr]) -> Expr:
    own = Axis(part.sizes[axis])  # it stands for the position, to show which loads depend on that
    value = part.at((*index[:axis], ZERO if own.extent == 1 else Index.of(own), *index[axis + 1 :]))
    done: dict[Expr, Expr] = {own: index[axis] - start}
    for node in walk([value], lambda node: own in node.axes):
        if own in node.axes and node is not own:
            new = done[node] = node.rebuilt([done.get(child, child) for child in node.children])
            if isinstance(new, Load) and tests:
                guards = [*new.children[2:], *tests]
                guard = functools.reduce(lambda a, b: Apply(ops.AndOp, [a, b]), guards)
                done[node] = Load(new.pointer, new.offset, new.origin, guard)
    return done.get(value, value)


def _concat(frame: FunctionLowering, op: ops.ConcatOp) -> None:
    parts, axis, start = [frame.tensor(part) for part in op.parts], op.axis.data, ZERO
    if frame.program.placements[op.result] is Placement.FUSED:
        at = functools.partial(_joined_at, parts, axis)
        frame.values[op.result] = Formula(dtype_of(op.result), frame.sizes_of(op), at)
        return
    if frame.program.boundaries.grows(op) and frame.holds_last_reference(op.parts[0], op):
        result, start = _grown(frame, op), parts.pop(0).sizes[axis]
    else:
        result = frame.allocate(dtype_of(op.result), frame.sizes_of(op), op.result)
    for part in parts:
        compute_into(frame, sliced(result, axis, start, part.sizes[axis]), part)
        start += part.sizes[axis]
    frame.values[op.result] = result


def _grown(frame: FunctionLowering, op: ops.ConcatOp) -> Stored:
    """Memory for the result that already holds the first part: that part's own, if it can."""
    first, sizes, axis = frame.stored(op.parts[0]), frame.sizes_of(op), op.axis.data

    def with_room(room: tir.Value) -> Indices:
        return (*sizes[:axis], Index.of(Known(room)), *sizes[axis + 1 :])

    owner, room, needed = tir.Variable(0), tir.Variable(0), frame.evaluate(sizes[axis])
    with tir.if_(first.owner > 0):
        block = blocks.words_at(first.owner)
        room.set(block[Block.ROOM])
        with tir.if_((needed <= room.get()) & _is_whole_block(frame, first, with_room(room.get()))):
            blocks.retain(first.owner)
            owner.set(first.owner)
    with tir.if_(owner.get() == 0, likely=False):
        room.set(needed + (needed >> 1) + _LEAST_SPARE)
        larger = frame.allocate_counted(first.dtype, with_room(room.get()))
        blocks.words_at(larger.owner)[Block.ROOM] = room.get()
        fill(frame, sliced(larger, axis, ZERO, first.sizes[axis]), first)
        owner.set(larger.owner)
    held = owner.get()
    frame.own(op.result, held)
    base = Known(tir.pointer_at(held + HEADER_BYTES, first.dtype))
    strides = dense_strides(with_room(room.get()))
    return Stored(first.dtype, sizes, strides, base, held, origin=op.result)


def _is_whole_block(frame: FunctionLowering, tensor: Stored, sizes: Indices) -> tir.Value:
    """Whether it alone holds its block, which it would fill if it had these sizes."""
    block, start = blocks.words_at(tensor.owner), frame.evaluate(tensor.pointer).address
    pairs = [
        (block[Block.COUNT], 1),
        (block[Block.BYTES], frame.evaluate(product(sizes) * tir.item_size(tensor.dtype))),
        (start, tensor.owner + HEADER_BYTES),
    ]
    axes = zip(tensor.sizes, tensor.strides, dense_strides(sizes), strict=True)
    pairs += [(frame.evaluate(ours - wanted), 0) for size, ours, wanted in axes if size != 1]
    found = tir.as_value(True)
    for first, second in pairs:
        found &= first == second
    return found


def _concat_list(frame: FunctionLowering, op: ops.ConcatListOp) -> None:
    axis, count = op.axis.data, lists.header(frame, op.source)[Block.LENGTH]

    def part_at(position: tir.Index) -> Stored:
        part = words.tensor_from(lists.item_words(frame, op.source, position), op.part_type())
        if not op.stack.data:
            return part
        sizes = (*part.sizes[:axis], ONE, *part.sizes[axis:])
        return part.viewed(sizes, lambda index: (*index[:axis], *index[axis + 1 :]))

    sizes = list(part_at(0).sizes)
    if sizes[axis].constant is not None:
        sizes[axis] *= Known(count)
    else:
        total = tir.Variable(0)
        with tir.loop(0, count) as position:
            total.set(total.get() + frame.evaluate(part_at(position).sizes[axis]))
        sizes[axis] = Index.of(Known(total.get()))
    result = frame.allocate(dtype_of(op.result), typed_sizes(op.result, sizes), op.result)
    done = tir.Variable(0)
    with frame.repeating(), tir.loop(0, count) as position:
        part, start = part_at(position), done.get()
        fill(frame, sliced(result, axis, Index.of(Known(start)), part.sizes[axis]), part)
        done.set(start + frame.evaluate(part.sizes[axis]))
    frame.values[op.result] = result


def _scan(frame: FunctionLowering, op: ops.ScanOp) -> None:
    source, axis, sizes = frame.tensor(op.source), op.axis.data, frame.sizes_of(op)
    result = frame.values[op.result] = frame.allocate(source.dtype, sizes, op.result)
    dtype = accumulated(source.dtype)
    totals = result if dtype == source.dtype else frame.allocate(dtype, sizes)
    with tir.if_(frame.evaluate(sizes[axis]) > 0):
        if isinstance(source, Formula) and totals.strides[axis] == 1:
            # The totals along a row are scalars, but the formula can run in vectors.
            fill(frame, totals, converted(source, dtype))
            source = totals
        else:
            fill(frame, sliced(totals, axis, ZERO, ONE), converted(source, dtype))
        axes, before = new_axes((*sizes[:axis], sizes[axis] - 1, *sizes[axis + 1 :]))
        here = (*before[:axis], before[axis] + 1, *before[axis + 1 :])
        total = Apply(COMBINING[op.combine.data], [totals.at(before), cast(source.at(here), dtype)])
        run_nest(frame, Nest(axes, totals.at(here), total, before[axis].axes))
    if totals is not result:
        fill(frame, result, converted(totals, result.dtype))


def _nonzero(frame: FunctionLowering, op: ops.NonzeroOp) -> None:
    mask = frame.tensor(op.mask)
    room = frame.allocate("int64", mask.sizes, op.result)
    axis, found = Axis(mask.sizes[0]), tir.stack("int64", 1)
    is_chosen = mask.at((Index.of(axis),))
    can_compress = "avx512f" in tir.current_target().features
    plan = schedule.plan_vectors(axis, [is_chosen], accumulates=False) if can_compress else None

    def emit(scope: Scope) -> None:
        count, positions = tir.Variable(0), scope.value(room.pointer)

        def keep(inner: Scope, piece: int) -> None:
            here = inner.value(axis)
            chosen = tir.broadcast(inner.value(is_chosen), here.lanes)
            if inner.lanes and inner.lanes.mask is not None:
                chosen &= inner.lanes.mask
            if here.lanes == 1:
                positions[count.get()] = here  # overwritten unless it counts, so with no branch
            else:
                positions.compress_store(count.get(), here, chosen)
            count.set(count.get() + tir.count_lanes(chosen))

        scope.run([axis], [is_chosen], plan, keep)
        found[0] = count.get()

    launch(frame, [axis, is_chosen, room.pointer], emit)
    frame.values[op.result] = replace(
        room, sizes=typed_sizes(op.result, [Index.of(Known(found[0]))])
    )


RULES: dict[type, Callable[[FunctionLowering, Any], None]] = {
    ops.ConcatOp: _concat,
    ops.ConcatListOp: _concat_list,
    ops.ScanOp: _scan,
    ops.NonzeroOp: _nonzero,
}
