"""Sorting and top-k, one row at a time."""

from collections.abc import Callable
from typing import Any

from tensorscript.backends.cpu import tir
from tensorscript.backends.cpu.fusion.expressions import product
from tensorscript.backends.cpu.host.frame import Frame
from tensorscript.backends.cpu.host.reshapes import contiguous
from tensorscript.backends.cpu.kernels import sorting
from tensorscript.ir import ops


def _arg_sort(frame: Frame, op: ops.ArgSortOp) -> None:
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
    scratch = frame.scratch(sorting.scratch_bytes(length))

    def sort_rows() -> None:
        with tir.loop(0, rows) as row:
            out = positions + row * count
            sorting.arg_sort(values + row * length, length, count, op.descending.data, out, scratch)

    tir.outline("arg_sort", sort_rows)


RULES: dict[type, Callable[[Frame, Any], None]] = {ops.ArgSortOp: _arg_sort}
