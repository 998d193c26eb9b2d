"""Lowers concatenation, of a few tensors or of a list of them."""

import functools
import itertools
from collections.abc import Sequence

from tensorscript.backends.native import tir
from tensorscript.backends.native.host import lists, words
from tensorscript.backends.native.host.frame import FunctionLowering, typed_sizes
from tensorscript.backends.native.host.nests import fill, run_nest
from tensorscript.backends.native.host.processor import Rule
from tensorscript.backends.native.plan.columns import Columns
from tensorscript.backends.native.plan.expressions import (
    ONE,
    ZERO,
    Apply,
    Axis,
    Expr,
    Index,
    Known,
    Load,
    product,
    walk,
)
from tensorscript.backends.native.plan.nests import Nest
from tensorscript.backends.native.plan.placement import Placement
from tensorscript.backends.native.plan.tensors import (
    Formula,
    Indices,
    Stored,
    Tensor,
    dense_strides,
    new_axes,
    sliced,
)
from tensorscript.backends.native.rules.formulas import compute_into
from tensorscript.backends.native.support import blocks, limits
from tensorscript.backends.runtime.abi import Block
from tensorscript.ir import ops
from tensorscript.ir.types import dtype_of

_LEAST_SPARE = 2
_MOST_COLUMNS = 4


class _Joined(Formula):
    """A concatenation that has no memory of its own."""

    def __init__(self, sizes: Indices, parts: Sequence[Tensor], axis: int) -> None:
        super().__init__(parts[0].dtype, sizes, functools.partial(_joined_at, parts, axis))
        self.parts, self.axis = parts, axis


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
        frame.values[op.result] = _Joined(frame.sizes_of(op), parts, axis)
        return
    if frame.program.boundaries.grows(op) and frame.holds_last_reference(op.parts[0], op):
        result, start = _grown(frame, op), parts.pop(0).sizes[axis]
    else:
        result = frame.allocate(dtype_of(op.result), frame.sizes_of(op), op.result)
    _store_parts(frame, result, parts, axis, start)
    frame.values[op.result] = result


def _store_parts(
    frame: FunctionLowering, result: Stored, parts: Sequence[Tensor], axis: int, start: Index
) -> None:
    if _interleave(frame, result, parts, axis):
        return
    for part in parts:
        target = sliced(result, axis, start, part.sizes[axis])
        if isinstance(part, _Joined):
            _store_parts(frame, target, part.parts, part.axis, ZERO)
        else:
            compute_into(frame, target, part)
        start += part.sizes[axis]


def _interleave(
    frame: FunctionLowering, result: Stored, parts: Sequence[Tensor], axis: int
) -> bool:
    """Store a few columns in one nest, which writes whole vectors. False if they are not such."""
    count = len(parts)
    if not (frame.processor.shares_memory and 1 < count <= _MOST_COLUMNS):
        return False
    if result.sizes[axis] != count or result.strides[axis] != 1:
        return False
    first = sliced(result, axis, ZERO, ONE)
    axes, index = new_axes(first.sizes)
    if not axes or any(part.sizes[axis] != 1 or isinstance(part, _Joined) for part in parts):
        return False
    columns = Columns([part.at(index) for part in parts])
    if columns.has_loops or columns.axes != set(axes):
        return False
    run_nest(frame, Nest(axes, first.at(index), columns))
    return True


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
    base = Known(tir.pointer_at(frame.processor.storage_of(held), first.dtype))
    strides = dense_strides(with_room(room.get()))
    return Stored(first.dtype, sizes, strides, base, held, origin=op.result)


def _is_whole_block(frame: FunctionLowering, tensor: Stored, sizes: Indices) -> tir.Value:
    """Whether it alone holds its block, which it would fill if it had these sizes."""
    block, start = blocks.words_at(tensor.owner), frame.evaluate(tensor.pointer).address
    pairs = [
        (block[Block.COUNT], 1),
        (block[Block.BYTES], frame.evaluate(product(sizes) * tir.item_size(tensor.dtype))),
        (start, frame.processor.storage_of(tensor.owner)),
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

    def copy_parts() -> bool:
        done = tir.Variable(0)
        with frame.repeating(), tir.loop(0, count) as position:
            part, start = part_at(position), done.get()
            fill(frame, sliced(result, axis, Index.of(Known(start)), part.sizes[axis]), part)
            done.set(start + frame.evaluate(part.sizes[axis]))
        return True

    # In a function of its own, the loop does not keep a model's host code from being cold.
    copy, captured = tir.closure("concat_list", [], ["bool"], copy_parts)
    limits.fail_unless(copy(*captured))
    frame.values[op.result] = result


RULES: dict[type, Rule] = {
    ops.ConcatOp: _concat,
    ops.ConcatListOp: _concat_list,
}
