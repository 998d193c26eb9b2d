"""Copies between two layouts whose contiguous axes differ, a square of registers at a time.

Both sides then move whole vectors. Item by item, one of them would touch a new cache line
for each item.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tensorscript.backends.cpu.kernels.indices import ceil_div, product, unravel
from tensorscript.backends.cpu.kernels.matmul.packing import transposed
from tensorscript.backends.cpu.kernels.operands import Matrix
from tensorscript.backends.native import tir
from tensorscript.backends.native.support.threads import parallel_for
from tensorscript.backends.native.tir import Index, Value

_BAND = 64  # target rows that are filled together


def copy_transposed(
    sizes: tuple[Index, Index, Index], matrices: Callable[[Value], tuple[Matrix, Matrix]]
) -> None:
    """Emit a batch of transposing copies.

    `sizes` are the batches, rows and columns. `matrices` gives a batch's source and target.
    """
    batches, rows, columns = sizes
    bands = [batches, ceil_div(rows, _BAND), ceil_div(columns, _BAND)]

    def part(start: Value, stop: Value) -> None:
        with tir.loop(start, stop) as number:
            batch, row, column = unravel(number, bands)
            row, column = row * _BAND, column * _BAND
            source, target = (
                replace(it, data=it.data + (row * it.row_stride + column * it.column_stride))
                for it in matrices(batch)
            )
            copy_block(
                source, target, tir.minimum(rows - row, _BAND), tir.minimum(columns - column, _BAND)
            )

    parallel_for(product(bands), part, product(sizes) // 2)


def copy_block(source: Matrix, target: Matrix, rows: Index, columns: Index) -> None:
    """It has vectors if the source's row stride and the target's column stride turn out to be 1."""
    bits = f"uint{8 * tir.item_size(source.data.dtype)}"
    params = [f"{bits}*", "int64", "int64"] * 2 + ["int64"] * 2

    def body(*given: Any) -> None:
        _copy_block(Matrix(*given[:3]), Matrix(*given[3:6]), *given[6:])

    fields = [
        part for it in (source, target) for part in (it.data, it.row_stride, it.column_stride)
    ]
    tir.function(("transpose", bits), params, [], body)(*fields, rows, columns)


def _copy_block(source: Matrix, target: Matrix, rows: Value, columns: Value) -> None:
    side = tir.current_target().lanes(source.data.dtype)
    has_gaps = (tir.as_value(source.row_stride) != 1) | (target.column_stride != 1)
    with tir.if_(has_gaps | (rows < side) | (columns < side)):
        with tir.loop(0, rows) as row, tir.loop(0, columns) as column:
            item = source.data[row * source.row_stride + column * source.column_stride]
            target.data[row * target.row_stride + column * target.column_stride] = item
        tir.return_()
    with tir.loop(0, rows, side) as top, tir.loop(0, columns, side) as left:
        # The last square of a line overlaps the one before.
        row, column = tir.minimum(top, rows - side), tir.minimum(left, columns - side)
        starts = [(column + i) * source.column_stride + row for i in range(side)]
        for i, vector in enumerate(transposed([source.data.load(at, side) for at in starts])):
            target.data.store((row + i) * target.row_stride + column, vector)
