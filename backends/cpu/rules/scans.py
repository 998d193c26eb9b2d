"""Lowers running totals, and the search for the true places of a mask."""

from dataclasses import replace

from tensorscript.backends.cpu.launches import launch
from tensorscript.backends.cpu.vectorize import schedule, sharing
from tensorscript.backends.cpu.vectorize.costs import total_cost
from tensorscript.backends.cpu.vectorize.reductions import combiner
from tensorscript.backends.cpu.vectorize.scope import Scope, Span
from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import FunctionLowering, typed_sizes
from tensorscript.backends.native.host.nests import fill, run_nest
from tensorscript.backends.native.host.processor import Rule
from tensorscript.backends.native.math.elementwise import convert
from tensorscript.backends.native.plan.expressions import ONE, ZERO, Apply, Axis, Index, Known, cast
from tensorscript.backends.native.plan.nests import Nest
from tensorscript.backends.native.plan.reductions import COMBINING, accumulated, identity
from tensorscript.backends.native.plan.tensors import Stored, Tensor, converted, new_axes, sliced
from tensorscript.ir import ops
from tensorscript.ir.dtypes import FLOATS

_MOST_SCALAR_COST = 3  # of an item, over that of storing it


def _scan(frame: FunctionLowering, op: ops.ScanOp) -> None:
    source, axis, sizes = frame.tensor(op.source), op.axis.data, frame.sizes_of(op)
    result = frame.values[op.result] = frame.allocate(source.dtype, sizes, op.result)
    scan = _along_rows if result.strides[axis] == 1 and sizes[axis] != 1 else _row_by_row
    scan(frame, source, result, axis, op.combine.data)


def _along_rows(
    frame: FunctionLowering, source: Tensor, result: Stored, axis: int, combine: str
) -> None:
    """Each row keeps its total in a register, and threads share the rows."""
    axes, index = new_axes(result.sizes)
    (along,), place, item = index[axis].axes, result.at(index), source.at(index)
    # An extreme is the same in any order.
    has_vectors = combine in ("max", "min") and result.dtype != "bool"
    is_costly = total_cost([item], [], 1) > _MOST_SCALAR_COST * total_cost([place], [], 1)
    if item.has_loops or (is_costly and not has_vectors):
        fill(frame, result, source)  # which has vectors
        item = place
    outer, dtype = [it for it in axes if it is not along], accumulated(result.dtype)
    roots = [*place.children, item]
    plan = schedule.plan_vectors(along, [place, item], accumulates=False) if has_vectors else None
    # Adding a zero would lose the sign of -0.0.
    start = -0.0 if combine == "add" and dtype in FLOATS else identity(combine, dtype)

    def scan_row(scope: Scope, _: int) -> None:
        total = tir.Variable(start, dtype)

        def add(inner: Scope, _: int) -> None:
            items = convert(inner.value(item), dtype)
            items = tir.broadcast(items, inner.lanes.count if inner.lanes else 1)
            if items.lanes == 1:
                total.set(combiner(combine)(total.get(), items))
                found = total.get()
            else:
                found = _running_extremes(total, items, combine)
            inner.store(place, convert(found, result.dtype))

        scope.run([along], roots, plan, add)

    def emit(scope: Scope) -> None:
        def part(span: Span | None) -> None:
            scope.inside({}).run(outer, roots, None, scan_row, span)

        if outer and (cycles := sharing.estimate_cycles(scope, axes, cost)) is not None:
            scope.hoist(roots)
            sharing.share_out(scope.value(outer[0].extent), 1, cycles, part)
        else:
            part(None)

    cost = total_cost([place, item], [], 1)
    parts = {"over": [*outer, along], "store at": place.children, "value": [item]}
    launch(frame, "scan", parts, emit, combine, cost)


def _running_extremes(total: tir.Variable, items: tir.Value, combine: str) -> tir.Value:
    """The extreme up to each lane. Most vectors of a long row hold no new one."""
    before = total.get()
    found = tir.Variable(tir.broadcast(before, items.lanes))
    with tir.if_(tir.any_lane(~(items < before if combine == "max" else items > before))):
        for step in range((items.lanes - 1).bit_length()):
            earlier = [max(lane - (1 << step), 0) for lane in range(items.lanes)]
            items = combiner(combine)(tir.shuffle(items, earlier), items)
        found.set(combiner(combine)(before, items))
        total.set(tir.extract(found.get(), items.lanes - 1))
    return found.get()


def _row_by_row(
    frame: FunctionLowering, source: Tensor, result: Stored, axis: int, combine: str
) -> None:
    """Each slice along the axis is combined with the totals before it, in vectors."""
    dtype, sizes = accumulated(source.dtype), result.sizes
    totals = result if dtype == source.dtype else frame.allocate(dtype, sizes)
    with tir.if_(frame.evaluate(sizes[axis]) > 0):
        fill(frame, sliced(totals, axis, ZERO, ONE), converted(source, dtype))
        axes, before = new_axes((*sizes[:axis], sizes[axis] - 1, *sizes[axis + 1 :]))
        here = (*before[:axis], before[axis] + 1, *before[axis + 1 :])
        total = Apply(COMBINING[combine], [totals.at(before), cast(source.at(here), dtype)])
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
