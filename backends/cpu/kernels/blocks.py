"""The outer loops of products and windows: blocks of results, their threads and epilogues.

The results are a batch of matrices, cut into strips four cache lines wide. Threads divide
the rows of all strips among them. A schedule computes one block of a strip into a buffer
on the stack, from which one small loop feeds the epilogue. So the epilogue's code appears
once, however many kinds of tile the schedule has.
"""

from collections.abc import Callable
from dataclasses import dataclass

from tensorscript.backends.cpu import tir
from tensorscript.backends.cpu.kernels.indices import ceil_div
from tensorscript.backends.cpu.kernels.operands import MatrixStore
from tensorscript.backends.cpu.kernels.packing import panel_width
from tensorscript.backends.cpu.kernels.threads import parallel_for
from tensorscript.backends.cpu.tir import Index, Pointer, Value

STRIP_PANELS = 4
MAX_BLOCK_ROWS = 192


def strip_width(dtype: str) -> int:
    return STRIP_PANELS * panel_width(dtype)


@dataclass(frozen=True)
class Grid:
    """The sizes of the results. Threads cut the rows only at multiples of `row_unit`."""

    batches: Index
    rows: Index
    columns: Index
    dtype: str
    row_unit: int


@dataclass(frozen=True)
class Block:
    """Part of a strip. `results` has a whole strip's width for each row."""

    grid: Grid
    batch: Value
    first_row: Value
    rows: Value
    first_column: Value
    columns: Value
    results: Pointer

    @property
    def width(self) -> int:
        return strip_width(self.grid.dtype)

    @property
    def max_columns(self) -> int:
        columns = tir.known(self.grid.columns)
        return self.width if columns is None else min(columns, self.width)

    def mask(self, column: Index, lanes: int) -> Value | None:
        """The lanes from a column of the block that are in it, unless all are."""
        if tir.known(self.grid.columns % lanes) == 0:
            return None
        return tir.first_lanes(self.columns - column, lanes)

    def drain(self, store: MatrixStore) -> None:
        lanes = tir.current_target().lanes(self.grid.dtype)
        with tir.loop(0, self.rows) as row, tir.loop(0, self.columns, lanes) as column:
            vector = self.results.load(row * self.width + column, lanes)
            store(
                self.first_row + row, self.first_column + column, vector, self.mask(column, lanes)
            )


def for_each_block(grid: Grid, cycles: Index, body: Callable[[Block], None]) -> None:
    """Emit `body` once, in a function of its own, to run on every block."""
    width = strip_width(grid.dtype)
    strips, units = ceil_div(grid.columns, width), ceil_div(grid.rows, grid.row_unit)
    fixed_rows = tir.known(grid.rows)
    max_rows = MAX_BLOCK_ROWS if fixed_rows is None else min(fixed_rows, MAX_BLOCK_ROWS)
    is_one_unit = tir.known(units) == 1

    def blocks(start: Value, stop: Value) -> None:
        results = tir.stack(grid.dtype, max(max_rows, 2) * width)
        cursor = tir.Variable(start)
        with tir.forever():
            tir.break_if(cursor.get() >= stop)
            strip, unit = tir.split_index(cursor.get(), units)
            left = tir.minimum(units - unit, stop - cursor.get())
            count = 1 if is_one_unit else tir.minimum(left, MAX_BLOCK_ROWS // grid.row_unit)
            batch, strip = _split_strip(strip, strips, grid.batches)
            first_row, first_column = unit * grid.row_unit, strip * width
            rows = tir.minimum(count * grid.row_unit, grid.rows - first_row)
            is_whole = tir.known(grid.columns % width) == 0
            columns = tir.minimum(width, width if is_whole else grid.columns - first_column)
            body(Block(grid, batch, first_row, rows, first_column, columns, results))
            cursor.set(cursor.get() + count)

    parallel_for(grid.batches * strips * units, blocks, cycles, outlined=True)


def _split_strip(strip: Value, strips: Value, batches: Index) -> tuple[Value, Value]:
    if tir.known(batches) == 1:
        return tir.as_value(0), tir.as_value(0) if tir.known(strips) == 1 else strip
    return tir.split_index(strip, strips)
