"""Lowers sorting, top-k and partitions, one row at a time."""

from collections.abc import Callable

from tensorscript.backends.cpu.kernels.sorting import positions, values
from tensorscript.backends.cpu.kernels.sorting.quicksort import CYCLES_PER_ITEM
from tensorscript.backends.cpu.passes.sorts import PartitionOp
from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.host.processor import Rule
from tensorscript.backends.native.plan.expressions import product
from tensorscript.backends.native.rules.reshapes import contiguous
from tensorscript.backends.native.support.threads import parallel_for
from tensorscript.backends.native.tir import Index, Pointer, Value
from tensorscript.ir import ops
from tensorscript.ir.types import dtype_of

_SHARES = 16  # of the rows, for threads to take; each has its own scratch memory
_CYCLES_PER_ROW = 40


class _Rows:
    """The rows of an operation's source, and those of its result."""

    def __init__(self, frame: FunctionLowering, op: ops.ArgSortOp | PartitionOp) -> None:
        source = contiguous(frame, frame.stored(op.source))
        result = frame.allocate(dtype_of(op.result), frame.sizes_of(op), op.result)
        frame.values[op.result] = result
        self.count: Value = frame.evaluate(product(source.sizes[:-1]))
        self.length: Value = frame.evaluate(source.sizes[-1])
        self.result_length: Value = frame.evaluate(result.sizes[-1])
        self.shares = tir.minimum(self.count, _SHARES)
        self._source, self._result = map(frame.evaluate, (source.pointer, result.pointer))

    def each(self, sort_row: Callable[[Pointer, Pointer, Value], None], cycles: Index) -> None:
        """Emit `sort_row(row, out, share)`. No two threads have one share at once."""

        def sort_shares(start: Value, stop: Value) -> None:
            first, end = (n * self.count // self.shares for n in (start, stop))
            with tir.loop(first, end) as row:
                out = self._result + row * self.result_length
                sort_row(self._source + row * self.length, out, start)

        total = self.count * (cycles + _CYCLES_PER_ROW)
        tir.outline("sort_rows", lambda: parallel_for(self.shares, sort_shares, total))


def _arg_sort(frame: FunctionLowering, op: ops.ArgSortOp) -> None:
    rows, descending = _Rows(frame, op), op.descending.data
    length, count = rows.length, rows.result_length
    is_whole = frame.sizes_of(op)[-1] == frame.dims(op.source)[-1]
    is_few = positions.is_few(length, count)
    if is_whole and tir.known(is_few) is None:
        is_few = tir.as_value(False)  # short rows are not worth a second kernel

    def keep_few(row: Pointer, out: Pointer, share: Value) -> None:
        positions.first_few(row, length, count, descending, out)

    if tir.known(is_few) is not False:
        with tir.if_(is_few):
            rows.each(keep_few, length // 4 + 32 * count)
    if tir.known(is_few):
        return
    with tir.if_(~is_few), frame.temporaries():
        scratch = None if is_whole else frame.scratch(8 * rows.shares * length).cast("int64")

        def sort_row(row: Pointer, out: Pointer, share: Value) -> None:
            order = out if scratch is None else scratch + share * length
            positions.arg_sort(row, length, 0, count, descending, order)
            if scratch is not None:
                tir.copy_bytes(out, order, 8 * count)

        rows.each(sort_row, length * CYCLES_PER_ITEM)


def _partition(frame: FunctionLowering, op: PartitionOp) -> None:
    rows = _Rows(frame, op)
    first = tir.minimum(tir.maximum(frame.register(op.first), 0), rows.length)
    stop = tir.maximum(tir.minimum(frame.register(op.last), rows.length - 1) + 1, 0)

    def partition_row(row: Pointer, out: Pointer, share: Value) -> None:
        if op.gives_positions.data:
            positions.arg_sort(row, rows.length, first, stop, False, out)
        else:
            values.sort(row, rows.length, first, stop, out)

    rows.each(partition_row, rows.length * CYCLES_PER_ITEM)


RULES: dict[type, Rule] = {ops.ArgSortOp: _arg_sort, PartitionOp: _partition}
