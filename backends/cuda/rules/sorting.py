"""Lowers sorting and top-k, as one stage that sorts short runs and others that merge them."""

from tensorscript.backends.cpu.kernels.indices import ceil_div
from tensorscript.backends.cuda.launches import Launcher, count_of, is_small
from tensorscript.backends.cuda.printer import Printer
from tensorscript.backends.native import tir
from tensorscript.backends.native.plan.expressions import Axis, Index, Known
from tensorscript.backends.native.plan.tensors import new_axes
from tensorscript.ir import ops

_FIRST_WIDTH = 64
_WAYS = 4
_COMPARISON_COST, _MERGE_COST = 6, 200


def arg_sort(launcher: Launcher, op: ops.ArgSortOp) -> None:
    frame = launcher.frame
    source = frame.stored(op.source)
    result = frame.values[op.result] = frame.allocate("int64", frame.sizes_of(op), op.result)
    (rows, index), axis = new_axes(source.sizes[:-1]), Axis(source.sizes[-1])
    row_count, length, count = map(frame.evaluate, (count_of(rows), axis.extent, result.sizes[-1]))
    items = row_count * length
    # Keys and positions, twice: a merge reads one pair and writes the other.
    room = frame.evaluate(frame.allocate("int64", (Index.of(4), *source.sizes)).pointer)
    final = frame.evaluate(result.pointer)
    launcher.source.include("sorting")

    def runs(body: Printer, turn: tir.Index, width: tir.Index) -> str:
        keys, is_final = room + 2 * items * turn, width >= length
        positions = tir.pointer_at(
            tir.select(is_final, final.address, (keys + items).address), "int64"
        )
        pointers = (body.value(Known(it)) for it in (keys.cast("uint64"), positions))
        numbers = map(body.number, (tir.select(is_final, count, length), width))
        return f"Runs{{{', '.join([*pointers, *numbers])}}}"

    def sort(body: Printer) -> str:
        return f"Sort{{{', '.join(map(body.number, (row_count, length, count)))}}}"

    body, sign = Printer(), "~" if op.descending.data else ""
    item = source.at((*index, Index.of(axis)))
    key = body.function([rows, [axis]], lambda: f"{sign}sort_key({body.value(item)})")
    body.line(f"{sort(body)}.start({runs(body, 0, _FIRST_WIDTH)}, {key});")
    work = items * tir.minimum(length, _FIRST_WIDTH) * _COMPARISON_COST
    launcher.each_thread("sort", body, items, is_small(frame, Index.of(Known(work))))
    if tir.known(length <= _FIRST_WIDTH):
        return
    widths, turns = tir.Variable(_FIRST_WIDTH), tir.Variable(0)
    with tir.forever():
        width, turn, body = widths.get(), turns.get(), Printer()
        tir.break_if(width >= length)
        pair = f"{runs(body, turn, width)}, {runs(body, 1 - turn, width * _WAYS)}"
        body.line(f"{sort(body)}.merge({pair}, {_WAYS});")
        kept = row_count * ceil_div(length, width) * tir.minimum(width, count)
        launcher.each_thread(
            "merge", body, kept, is_small(frame, Index.of(Known(kept * _MERGE_COST)))
        )
        widths.set(width * _WAYS)
        turns.set(1 - turn)
