"""Products of a vector with a large matrix, whose speed is that of reading it.

Memory is quickest in long runs. So if the rows are contiguous, a strip is as wide as the threads
allow, and its sums stay in the first cache. A few long dot products get narrow strips instead, or
they would all be one thread's.
"""

from dataclasses import replace

from tensorscript.backends.cpu.kernels.blocks import MOST_STRIPS, Block, Grid, strip_width
from tensorscript.backends.cpu.kernels.indices import ceil_div
from tensorscript.backends.cpu.kernels.matmul.tiles import multiply_add
from tensorscript.backends.cpu.kernels.operands import Matrix
from tensorscript.backends.native import tir
from tensorscript.backends.native.support import pool
from tensorscript.backends.native.tir import Index, Value

_FEWEST_STRIPS = 4
_LONG_DEPTH = 4096
_LEAST_STREAMED_BYTES = 4 << 20
_LEAST_STREAMED_STRIPS = 16  # of the usual width
_ROWS_AT_ONCE = 8


def with_own_strips(
    grid: Grid, depth: Index, row_stride: Index, column_stride: Index
) -> tuple[Grid, Value]:
    """The grid for a right operand with these strides, and whether to `stream` it."""
    width, lanes = strip_width(grid.dtype), tir.current_target().lanes(grid.dtype)
    columns = tir.as_value(grid.columns)
    if tir.known(row_stride) == 1:
        is_few = (grid.batches * columns < _FEWEST_STRIPS * width) & (depth >= _LONG_DEPTH)
        is_streamed, strip = tir.as_value(False), tir.select(is_few, lanes, width)
    else:
        is_large = columns * depth >= _LEAST_STREAMED_BYTES // tir.item_size(grid.dtype)
        is_streamed = is_large & (columns >= _LEAST_STREAMED_STRIPS * width) & (column_stride == 1)
        if tir.known(is_streamed) is False:
            return grid, is_streamed
        # Each result is summed in the same order, however wide its strip.
        threads = pool.free_threads()
        strips = ceil_div(columns, threads * (MOST_STRIPS * width)) * threads
        wide = ceil_div(columns, tir.maximum(strips, 1) * width) * width
        strip = tir.select(is_streamed, wide, width)
    return grid if tir.known(strip) == width else replace(grid, strip=strip), is_streamed


def stream(block: Block, lhs: Matrix, rhs: Matrix, depth: Index) -> None:
    """Fill a wide block, by adding a few scaled rows at a time."""
    dtype = block.grid.dtype
    params = [*[f"{dtype}*"] * 3, *["int64"] * 4]
    tir.function(("stream", dtype), params, [], _stream)(
        *(block.results, lhs.data, rhs.data + block.first_column),
        *(lhs.column_stride, rhs.row_stride, depth, block.columns),
    )


def _stream(
    sums: tir.Pointer,
    vector: tir.Pointer,
    matrix: tir.Pointer,
    step: Value,
    stride: Value,
    depth: Value,
    columns: Value,
) -> None:
    lanes = tir.current_target().lanes(sums.dtype)
    whole, deep = columns & -lanes, depth & -_ROWS_AT_ONCE

    def add_rows(first: Value, count: int) -> None:
        factors = [vector[(first + i) * step] for i in range(count)]
        rows = [matrix + (first + i) * stride for i in range(count)]

        def add(column: Value, mask: Value | None) -> None:
            total = sums.load(column, lanes)
            for factor, row in zip(factors, rows, strict=True):
                total = multiply_add(row.load(column, lanes, mask), factor, total)
            sums.store(column, total)

        with tir.loop(0, whole, lanes) as column:
            add(column, None)
        with tir.if_(whole < columns):
            add(whole, tir.first_lanes(columns - whole, lanes))

    tir.zero_bytes(sums, ceil_div(columns, lanes) * lanes * tir.item_size(sums.dtype))
    with tir.loop(0, deep, _ROWS_AT_ONCE) as first:
        add_rows(first, _ROWS_AT_ONCE)
    with tir.loop(deep, depth) as first:
        add_rows(first, 1)
