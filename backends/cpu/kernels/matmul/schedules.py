"""Matrix products of any sizes and strides. The first schedule that fits wins:

1. A constant right operand is already packed, and goes straight to the register tiles. One row
   streams it, if it comes from memory (`one_row`).
2. A few rows read the right operand where it lies (`few_rows`, `matrix_vector`).
3. Otherwise each block packs a slice of its strip on the stack, and then runs the tiles.

Where a stride is known only at run time, as an argument's is if the program writes it, the code
looks then whether it is 1. Of a symmetric product, only the upper blocks are computed.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from tensorscript.backends.cpu.kernels.blocks import Block, Grid, for_each_block
from tensorscript.backends.cpu.kernels.indices import ceil_div
from tensorscript.backends.cpu.kernels.matmul import few_rows, matrix_vector, symmetric, tiles
from tensorscript.backends.cpu.kernels.matmul.one_row import multiply_row
from tensorscript.backends.cpu.kernels.matmul.packing import pack_panel, panel_width
from tensorscript.backends.cpu.kernels.operands import Matrix, MatrixStore, Packed
from tensorscript.backends.native import tir
from tensorscript.backends.native.tir import Index, Pointer, Value

Operands = Callable[[Value], tuple[Matrix, Matrix | Packed, MatrixStore]]

_PACKED_DEPTH = 256  # rows of a strip that are packed at a time


def matmul(
    batches: Index,
    m: Index,
    n: Index,
    k: Index,
    dtype: str,
    operands: Operands,
    *,
    is_packed: bool = False,
    steps: tiles.Steps = tiles.PLAIN,
    is_symmetric: bool = False,
    strides: tuple[Index, Index] | None = None,
) -> None:
    """Emit [m, k] times [k, n], with the operands and the epilogue of each batch.

    Vectors run along n, so a product with one column is faster when it is transposed.
    `strides` are those of the right operand, if all batches have the same. `steps` are for a
    packed one.
    """
    if 0 in map(tir.known, (batches, m, n)):
        return
    grid = Grid(batches, m, n, dtype, tiles.TILE_ROWS, k if is_packed else None)
    if steps.is_streamed and is_packed and (tir.known(batches), tir.known(m)) == (1, 1):
        row, packed, store = operands(tir.as_value(0))
        multiply_row(grid, row, packed.data, steps, lambda block: block.drain(store))
        return

    def compute(block: Block) -> None:
        lhs, rhs, store = operands(block.batch)
        if isinstance(rhs, Packed):
            multiply_constant(block, lhs, tiles.constant_panels(block, rhs.data, k, steps), k)
        elif is_symmetric:
            symmetric.compute(block, lambda upper: multiply_block(upper, lhs, rhs, k), store)
            return
        else:
            streamed = is_streamed, partial(matrix_vector.stream, block, lhs, rhs, k)
            _first_that_fits([streamed], partial(multiply_block, block, lhs, rhs, k))
        block.drain(store)

    is_streamed = tir.as_value(False)
    if strides and not is_packed and tir.known(m) == 1:
        grid, is_streamed = matrix_vector.with_own_strips(grid, k, *strides)
    for_each_block(grid, tiles.product_cycles(m, [batches, n, k], dtype), compute)


def _row_addresses(block: Block, lhs: Matrix) -> Pointer:
    return tiles.row_addresses(block, lambda row: lhs.data + row * lhs.row_stride)


def multiply_constant(block: Block, lhs: Matrix, panels: tiles.Panels, depth: Index) -> None:
    """Fill the block's results, with a right operand that is packed. `depth` counts steps."""
    addresses, some = _row_addresses(block, lhs), tir.maximum(depth, 1)
    share = ceil_div(some, ceil_div(some, tiles.max_depth(block.grid.dtype) // panels.steps.lines))
    with tir.loop(0, some, share) as first:
        count = tir.minimum(share, depth - first)
        rows = tiles.Rows(addresses, first * lhs.column_stride, lhs.column_stride, count)
        tiles.multiply(block, rows, tiles.advanced(block, panels, first), first > 0)


def multiply_block(
    block: Block, lhs: Matrix, rhs: Matrix, depth: Index, steps: tiles.Steps = tiles.PLAIN
) -> None:
    """Fill the block's results, with a right operand that is not packed."""
    is_few = tir.as_value(block.grid.rows) <= few_rows.MAX_ROWS
    versions = [
        (is_few & fits, partial(in_place, block, lhs, dense, depth))
        for fits, dense in _dense_forms(rhs)
        if (in_place := few_rows.schedule_for(dense, block.grid.columns, steps))
    ]
    _first_that_fits(versions, partial(_with_packing, block, lhs, rhs, depth, steps))


def _dense_forms(matrix: Matrix) -> list[tuple[Value, Matrix]]:
    """The matrix with a stride that is known to be 1, and the condition on which it is so."""
    if 1 in map(tir.known, (matrix.row_stride, matrix.column_stride)):
        return [(tir.as_value(True), matrix)]
    return [
        (tir.as_value(matrix.column_stride) == 1, replace(matrix, column_stride=1)),
        (tir.as_value(matrix.row_stride) == 1, replace(matrix, row_stride=1)),
    ]


def _first_that_fits(
    versions: Sequence[tuple[Value, Callable[[], None]]], otherwise: Callable[[], None]
) -> None:
    if not versions:
        otherwise()
        return
    (fits, emit), *others = versions
    if tir.known(fits):
        emit()
    elif tir.known(fits) is not None:
        _first_that_fits(others, otherwise)
    else:
        with tir.if_(fits):
            emit()
        with tir.else_():
            _first_that_fits(others, otherwise)


def _with_packing(block: Block, lhs: Matrix, rhs: Matrix, depth: Index, steps: tiles.Steps) -> None:
    dtype, addresses = block.grid.dtype, _row_addresses(block, lhs)
    width, packed = panel_width(dtype), tir.stack(dtype, _PACKED_DEPTH * block.width)
    with tir.loop(0, tir.maximum(depth, 1), _PACKED_DEPTH) as first:
        count = tir.minimum(depth - first, _PACKED_DEPTH)
        with tir.loop(0, block.max_columns, width) as column:
            corner = first * rhs.row_stride + (block.first_column + column) * rhs.column_stride
            part = Matrix(rhs.data + corner, rhs.row_stride, rhs.column_stride)
            with tir.if_(column < block.columns):
                arguments = count, block.columns - column, packed + column * count
                versions = [
                    (fits, partial(pack_panel, it, *arguments)) for fits, it in _dense_forms(part)
                ]
                _first_that_fits(versions, partial(pack_panel, part, *arguments))
            with tir.else_():
                # Stale items could be subnormal, which is slow.
                tir.zero_bytes(packed + column * count, count * tir.CACHE_LINE)
        rows = tiles.Rows(addresses, first * lhs.column_stride, lhs.column_stride, count)
        panels = tiles.Panels(packed, count * width, packed.address, steps=steps)
        tiles.multiply(block, rows, panels, first > 0)
