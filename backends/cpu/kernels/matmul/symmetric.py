"""The product of a matrix with its own transpose, of which only half is computed.

A strip computes its rows down to the diagonal. It also stores the mirror image of those that are
above its first column, so each result goes through the epilogue once.
"""

from collections.abc import Callable
from dataclasses import replace

from tensorscript.backends.cpu.kernels.blocks import Block
from tensorscript.backends.cpu.kernels.indices import ceil_div
from tensorscript.backends.cpu.kernels.matmul.packing import transposed
from tensorscript.backends.cpu.kernels.operands import MatrixStore
from tensorscript.backends.native import tir
from tensorscript.backends.native.tir import Value


def compute(block: Block, multiply: Callable[[Block], None], store: MatrixStore) -> None:
    def above(row: Value) -> Block:
        return replace(block, rows=tir.minimum(block.rows, row - block.first_row))

    end, unit = block.first_column + block.columns, block.grid.row_unit
    with tir.if_(block.first_row < end):
        multiply(above(ceil_div(end, unit) * unit))
        above(end).drain(store)
        _drain_transposed(above(block.first_column), store)


def _drain_transposed(block: Block, store: MatrixStore) -> None:
    lanes = tir.current_target().lanes(block.grid.dtype)
    square = tir.stack(block.grid.dtype, lanes * lanes)
    with tir.loop(0, block.columns, lanes) as column, tir.loop(0, block.rows, lanes) as row:
        starts = (tir.minimum(row + i, block.rows - 1) * block.width for i in range(lanes))
        vectors = transposed([block.results.load(start + column, lanes) for start in starts])
        for i, vector in enumerate(vectors):
            square.store(i * lanes, vector)
        mask = tir.first_lanes(block.rows - row, lanes)
        with tir.loop(0, tir.minimum(block.columns - column, lanes)) as line:
            place = block.first_column + column + line, block.first_row + row
            store(*place, square.load(line * lanes, lanes), mask)
