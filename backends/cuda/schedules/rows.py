"""Computes a nest that holds reductions, with a group of threads for each *row*.

A row is one position along the axes on which the reductions depend. Its group does each
reduction together, and then shares out the nest's other axes. The host chooses the size of a
group from the sizes at run time, and splits a long row among several blocks.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace as changed

from tensorscript.backends.cpu.kernels.indices import ceil_div
from tensorscript.backends.cuda import driver
from tensorscript.backends.cuda.launches import (
    BLOCK,
    WARP,
    Launcher,
    count_of,
    is_small,
    one_block,
    power_from,
    work_of,
)
from tensorscript.backends.cuda.printer import SCRATCH, Printer, Share, combiner_of, start_of
from tensorscript.backends.cuda.schedules.pointwise import run_pointwise
from tensorscript.backends.cuda.source import MOST_THREADS
from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.host.nests import run_nest
from tensorscript.backends.native.plan.costs import usual_size
from tensorscript.backends.native.plan.expressions import (
    ArgReduce,
    Axis,
    Expr,
    Index,
    Load,
    Loop,
    Reduce,
    Row,
    replace,
    walk,
)
from tensorscript.backends.native.plan.nests import Nest, moved_by
from tensorscript.backends.native.plan.reductions import loops_in
from tensorscript.backends.native.support.blocks import WORDS

_MOST_RECOMPUTED = 96  # nodes
_LONGEST_ONLY_ROW = 16384
_MOST_SPLIT_BLOCKS = 256  # their results must fit in the scratch memory
_SHORTEST_SPLIT = 4096
_LEAST_SHARE = 8  # elements, for each thread of a row that is split


def without_buffers(frame: FunctionLowering, nest: Nest) -> Nest:
    """The nest with no `Row`. To compute one again costs a GPU less than to store it."""
    while row := next((it for it in loops_in(nest.value) if isinstance(it, Row)), None):
        loads = [it for it in walk([nest.value]) if isinstance(it, Load) and it.pointer is row]
        (axis,) = row.bound
        body = row.body
        if len(moved_by([body], [axis])) > _MOST_RECOMPUTED or any(it.guard for it in loads):
            body = _saved(frame, body, [*(it for it in nest.axes if it in row.axes), axis])
        found: dict[Expr, Expr] = {
            load: _read_as(load, replace([body], {axis: load.offset})[0]) for load in loads
        }
        nest = changed(nest, value=replace([nest.value], found)[0])
    return nest


def _read_as(load: Load, value: Expr) -> Expr:
    if load.guard is None:
        return value
    assert isinstance(value, Load)
    return Load(value.pointer, value.offset, value.origin, load.guard)


def _saved(frame: FunctionLowering, node: Expr, axes: Sequence[Axis]) -> Load:
    """Compute a node into a temporary, by a stage of its own."""
    temporary = frame.allocate(node.dtype, tuple(axis.extent for axis in axes))
    place = temporary.at(tuple(map(Index.of, axes)))
    run_nest(frame, Nest(axes, place, node))
    return place


def run_rows(launcher: Launcher, nest: Nest) -> None:
    frame = launcher.frame
    loops = [
        it
        for it in loops_in(nest.value)
        if isinstance(it, Reduce | ArgReduce) and it.axes <= set(nest.axes)
    ]
    if not loops:
        run_pointwise(launcher, nest)
        return
    rows = [axis for axis in nest.axes if any(axis in loop.axes for loop in loops)]
    others = [axis for axis in nest.axes if axis not in rows]
    # One block should not have all the work, and no row should repeat another's.
    is_lonely = not rows and (count_of(others).constant or math.inf) > _LONGEST_ONLY_ROW
    for loop in loops:
        if is_lonely or len(loop.axes) < len(rows):
            place = _saved(frame, loop, [axis for axis in rows if axis in loop.axes])
            run_nest(frame, changed(nest, value=replace([nest.value], {loop: place})[0]))
            return
    _run(launcher, nest, rows, others, loops)


def _stride(loop: Loop, axis: Axis) -> float:
    """How far apart the items are that the loop's largest operand has along an axis."""
    loads = [node for node in moved_by([loop.body], loop.bound) if isinstance(node, Load)]
    step = max(loads, key=lambda load: len(load.axes)).offset.step(axis) if loads else None
    return usual_size(step) or math.inf if step is not None else math.inf


def _is_across(rows: Sequence[Axis], loop: Loop) -> bool:
    """Whether neighbouring threads had better take neighbouring rows."""
    if not rows:
        return False
    is_short = (count_of(loop.bound).constant or WARP) < WARP
    return is_short or _stride(loop, rows[-1]) < min(_stride(loop, axis) for axis in loop.bound)


def _run(
    launcher: Launcher,
    nest: Nest,
    rows: Sequence[Axis],
    others: Sequence[Axis],
    loops: Sequence[Reduce | ArgReduce],
) -> None:
    frame, body = launcher.frame, Printer()
    is_across = not others and _is_across(rows, loops[0])
    is_long = (count_of(loops[0].bound).constant or math.inf) >= _SHORTEST_SPLIT
    can_split = is_long and not others and len(loops) == 1
    small = is_small(frame, work_of(nest.axes, [nest.place, nest.value]))
    lengths = (frame.evaluate(count_of(axes)) for axes in (others, *(it.bound for it in loops)))
    length, count = functools.reduce(tir.maximum, lengths), frame.evaluate(count_of(rows))
    size, parts, blocks, threads = _geometry(
        frame.context, count, length, small, is_across, can_split
    )

    row_count, part_count = body.count(rows), body.number(parts if can_split else 1)
    body.line(f"Group group({body.number(size)}, {str(is_across).lower()});")
    body.line(f"int64 blocks = group.blocks_for({row_count}) * {part_count};")
    with body.block("for (int64 block = blockIdx.x; block < blocks; block += gridDim.x)"):
        body.line(f"int64 row = block, part = split_off(row, {part_count});")
        body.line("row = row * group.slots + group.slot;")
        # A group beyond the last row has no trips, but must still come to each barrier.
        body.line(f"int64 lane = row < {row_count} ? part * group.size + group.lane : NOWHERE;")
        share = Share("lane", f"group.size * {part_count}")
        body.unravel("row", rows)
        for loop in loops:
            order = sorted(loop.bound, key=lambda axis: -_stride(loop, axis))
            total, combine = body.accumulate(loop, order, share), combiner_of(loop)
            body.line(f"{total} = group.reduce({total}, {combine});")
            if can_split:
                arguments = f"{total}, {start_of(loop)}, {combine}, block, {part_count}, {SCRATCH}"
                body.line(f"if (!group.join({arguments})) continue;")
            body.finish(loop, total)
        with (
            body.loop(others, share)
            if others
            else body.block(f"if (row < {row_count} && group.lane == 0)")
        ):
            body.store(nest.place, nest.value)
    launcher.stage("rows", body, small, blocks, threads)


@tir.routine([WORDS, "int64", "int64", "bool", "bool", "bool"], ["int64"] * 4)
def _geometry(
    context: tir.Pointer,
    rows: tir.Value,
    length: tir.Value,
    small: tir.Value,
    is_across: tir.Value,
    can_split: tir.Value,
) -> tuple[tir.Value, ...]:
    """The threads of a group, the parts of a row, and the blocks and threads of the stage."""
    available = tir.select(small, 1, driver.processor_count(context)) * MOST_THREADS
    affordable = power_from(available // power_from(rows))
    useful = power_from(tir.select(small, length, length // 4))
    # So many threads read neighbouring items: the groups of a block, or the lanes of a group.
    slots = tir.select(is_across, tir.minimum(power_from(rows), WARP), 1)
    least = tir.select(is_across, 1, tir.select(small, 8, WARP))
    size = tir.minimum(tir.minimum(tir.maximum(affordable, least), useful), MOST_THREADS // slots)
    threads = tir.select(
        small, one_block(tir.maximum(rows, 1) * size), tir.maximum(size * slots, BLOCK)
    )
    blocks = ceil_div(rows, threads // size)
    parts = tir.minimum(_MOST_SPLIT_BLOCKS // blocks, length // (size * _LEAST_SHARE))
    is_split = can_split & ~small & (size * slots == MOST_THREADS) & (parts > 1)
    parts = tir.select(is_split, parts, 1)
    return size, parts, blocks * parts, threads
