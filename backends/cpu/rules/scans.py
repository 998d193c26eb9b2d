"""Lowers running totals, and the search for the true places of a mask."""

from dataclasses import replace

from tensorscript.backends.cpu.launches import launch
from tensorscript.backends.cpu.vectorize import schedule
from tensorscript.backends.cpu.vectorize.scope import Scope
from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import FunctionLowering, typed_sizes
from tensorscript.backends.native.host.nests import fill, run_nest
from tensorscript.backends.native.host.processor import Rule
from tensorscript.backends.native.plan.expressions import ONE, ZERO, Apply, Axis, Index, Known, cast
from tensorscript.backends.native.plan.nests import Nest
from tensorscript.backends.native.plan.reductions import COMBINING, accumulated
from tensorscript.backends.native.plan.tensors import Formula, converted, new_axes, sliced
from tensorscript.ir import ops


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
    axis, found = Axis(mask.sizes[0]), Known(tir.stack("int64", 1))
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
        scope.value(found)[0] = count.get()

    launch(
        frame, "nonzero", {"over": [axis], "mask": [is_chosen], "to": [room.pointer, found]}, emit
    )
    frame.values[op.result] = replace(
        room, sizes=typed_sizes(op.result, [Index.of(Known(found.value[0]))])
    )


RULES: dict[type, Rule] = {ops.ScanOp: _scan, ops.NonzeroOp: _nonzero}
