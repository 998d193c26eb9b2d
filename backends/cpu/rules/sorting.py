"""Lowers sorting and top-k, one row at a time."""

from tensorscript.backends.cpu.kernels import sorting
from tensorscript.backends.cpu.kernels.indices import ceil_div
from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.host.processor import Rule
from tensorscript.backends.native.plan.expressions import product
from tensorscript.backends.native.rules.reshapes import contiguous
from tensorscript.backends.native.support.threads import parallel_for
from tensorscript.ir import ops

_SHARES = 16  # of the rows, for threads to take; each has its own scratch memory


def _arg_sort(frame: FunctionLowering, op: ops.ArgSortOp) -> None:
    source = contiguous(frame, frame.stored(op.source))
    result = frame.values[op.result] = frame.allocate("int64", frame.sizes_of(op), op.result)
    rows, length, count, values, positions = map(
        frame.evaluate,
        (
            product(source.sizes[:-1]),
            source.sizes[-1],
            result.sizes[-1],
            source.pointer,
            result.pointer,
        ),
    )
    each = ceil_div(sorting.scratch_bytes(length), tir.CACHE_LINE) * tir.CACHE_LINE
    shares = tir.minimum(rows, _SHARES)
    scratch = frame.scratch(shares * each)

    def sort_shares(start: tir.Value, stop: tir.Value) -> None:
        with tir.loop(start * rows // shares, stop * rows // shares) as row:
            items, out = values + row * length, positions + row * count
            sorting.arg_sort(items, length, count, op.descending.data, out, scratch + start * each)

    cycles = rows * sorting.cycles(length, count)
    tir.outline("arg_sort", lambda: parallel_for(shares, sort_shares, cycles))


RULES: dict[type, Rule] = {ops.ArgSortOp: _arg_sort}
