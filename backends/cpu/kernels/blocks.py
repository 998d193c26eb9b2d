"""The outer loops of products and windows: blocks of results, their threads and epilogues.

The results are a batch of matrices, cut into strips four cache lines wide. Threads divide
the strips among them if the right operand is the larger, so that each reads a part of it.
Otherwise the rows are cut into bands, and a thread takes all the strips of a band, whose rows
it has usually just computed. A schedule computes one block of a strip into a buffer
on the stack, from which one small loop feeds the epilogue. So the epilogue's code appears
once, however many kinds of tile the schedule has.
"""

from collections.abc import Callable
from dataclasses import dataclass

from tensorscript.backends.cpu.kernels.indices import ceil_div, unravel
from tensorscript.backends.cpu.kernels.matmul.packing import panel_width
from tensorscript.backends.cpu.kernels.operands import MatrixStore
from tensorscript.backends.native import tir
from tensorscript.backends.native.support.threads import parallel_for
from tensorscript.backends.native.tir import Index, Pointer, Value

STRIP_PANELS = 4
MAX_BLOCK_ROWS = 192
MOST_STRIPS = 32
LEAST_BANDED_ROWS = 96
_BAND_ROWS = 48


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
    # The rows of the right operand. With none there are no bands, each of which would pack it.
    depth: Index | None = None
    # The columns of a strip, in whole vectors, if there is one row. It may be `MOST_STRIPS` wide.
    strip: Index | None = None

    def band_units(self, units: Value) -> Value:
        """How many of the `units` of rows go in one band."""
        if self.depth is None:
            return tir.maximum(units, 1)
        items, size = self.depth * self.columns, tir.item_size(self.dtype)
        is_cached = tir.as_value(items * size) <= tir.current_target().l2_bytes // 2
        is_small = items <= self.rows * (self.depth + self.columns) // 2
        bands = tir.maximum(ceil_div(units, _BAND_ROWS // self.row_unit), 1)
        is_banded = is_cached & is_small & (self.rows >= LEAST_BANDED_ROWS)
        return tir.maximum(tir.select(is_banded, ceil_div(units, bands), units), 1)


@dataclass(frozen=True)
class Block:
    """The results that a schedule computes at once: part of a strip.

    `results` has a whole strip's width for each row.
    """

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
        """A mask of the lanes from `column` on that are inside the block, or None if all are."""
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
    step = width if grid.strip is None else grid.strip
    strips, units = ceil_div(grid.columns, step), ceil_div(grid.rows, grid.row_unit)
    fixed_rows = tir.known(grid.rows)
    max_rows = MAX_BLOCK_ROWS if fixed_rows is None else min(fixed_rows, MAX_BLOCK_ROWS)
    is_one_unit = tir.known(units) == 1

    band = grid.band_units(units)
    bands = tir.as_value(1) if is_one_unit or grid.depth is None else ceil_div(units, band)

    def blocks(start: Value, stop: Value) -> None:
        results = tir.stack(
            grid.dtype, max(max_rows, 2 if grid.strip is None else MOST_STRIPS) * width
        )
        cursor = tir.Variable(start)
        with tir.forever():
            tir.break_if(cursor.get() >= stop)
            batch, number, strip, unit = _unravel(cursor.get(), [grid.batches, bands, strips, band])
            left = tir.minimum(band - unit, stop - cursor.get())
            count = 1 if is_one_unit else tir.minimum(left, MAX_BLOCK_ROWS // grid.row_unit)
            first_row, first_column = (number * band + unit) * grid.row_unit, strip * step
            rows = tir.minimum(count * grid.row_unit, grid.rows - first_row)
            is_whole = tir.known(grid.columns % step) == 0
            columns = tir.minimum(step, step if is_whole else grid.columns - first_column)
            with tir.if_(rows > 0, likely=True):
                body(Block(grid, batch, first_row, rows, first_column, columns, results))
            cursor.set(cursor.get() + count)

    parallel_for(grid.batches * bands * strips * band, blocks, cycles, outlined=True)


def _unravel(index: Value, sizes: list[Index]) -> list[Value]:
    """Along a size of 1 the position is a constant."""
    moving = iter(unravel(index, [size for size in sizes if tir.known(size) != 1]))
    return [tir.as_value(0) if tir.known(size) == 1 else next(moving) for size in sizes]
