"""Copies between two layouts whose contiguous axes differ, a square of registers at a time.

Both sides then move whole vectors. Item by item, one of them would touch a new cache line
for each item.
"""

from collections.abc import Callable

from tensorscript.backends.cpu.kernels.indices import ceil_div, product, unravel
from tensorscript.backends.cpu.kernels.matmul.packing import transposed
from tensorscript.backends.native import tir
from tensorscript.backends.native.support.threads import parallel_for
from tensorscript.backends.native.tir import Index, Pointer, Value

_BAND = 64  # target rows that are filled together


def copy_transposed(
    sizes: tuple[Index, Index, Index],
    source_stride: Index,
    target_stride: Index,
    places: Callable[[Value], tuple[Pointer, Pointer]],
) -> None:
    """Emit a batch of transposing copies.

    `sizes` are the target's batches, rows and columns. `places` gives a batch's two starts.
    """
    batches, rows, columns = sizes
    bands = [batches, ceil_div(rows, _BAND), ceil_div(columns, _BAND)]

    def part(start: Value, stop: Value) -> None:
        with tir.loop(start, stop) as number:
            batch, row, column = unravel(number, bands)
            (source, target), row, column = places(batch), row * _BAND, column * _BAND
            bits = f"uint{8 * tir.item_size(source.dtype)}"
            params = [f"{bits}*", f"{bits}*", *["int64"] * 4]
            tir.function(("transpose", bits), params, [], _copy_block)(
                source + (column * source_stride + row),
                target + (row * target_stride + column),
                tir.minimum(rows - row, _BAND),
                tir.minimum(columns - column, _BAND),
                source_stride,
                target_stride,
            )

    parallel_for(product(bands), part, product(sizes) // 2)


def _copy_block(
    source: Pointer,
    target: Pointer,
    rows: Value,
    columns: Value,
    source_stride: Value,
    target_stride: Value,
) -> None:
    side = tir.current_target().lanes(source.dtype)
    with tir.if_((rows < side) | (columns < side)):
        with tir.loop(0, rows) as row, tir.loop(0, columns) as column:
            target[row * target_stride + column] = source[column * source_stride + row]
        tir.return_()
    with tir.loop(0, rows, side) as top, tir.loop(0, columns, side) as left:
        # The last square of a line overlaps the one before.
        row, column = tir.minimum(top, rows - side), tir.minimum(left, columns - side)
        square = [source.load((column + i) * source_stride + row, side) for i in range(side)]
        for i, vector in enumerate(transposed(square)):
            target.store((row + i) * target_stride + column, vector)
