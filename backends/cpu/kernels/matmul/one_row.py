"""The product of one row with narrow weights that come from memory, as in a step of decoding.

Memory is quickest when it is read in order, so a thread takes one panel at a time, and prefetches
just ahead. Pairs of panels are shared among threads more evenly than whole strips would be.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from tensorscript.backends.cpu.kernels.blocks import Block, Grid
from tensorscript.backends.cpu.kernels.indices import ceil_div
from tensorscript.backends.cpu.kernels.matmul import tiles
from tensorscript.backends.cpu.kernels.matmul.packing import panel_width
from tensorscript.backends.cpu.kernels.operands import Matrix
from tensorscript.backends.native import tir
from tensorscript.backends.native.support.threads import parallel_for
from tensorscript.backends.native.tir import Pointer, Value

# A program with more weights than this reads them from memory on each call.
STREAMED_BYTES = 16 << 20
_AHEAD_BYTES = 2048
_CYCLES_PER_LINE = 8


@dataclass(frozen=True)
class _Panels(Block):
    count: int = 1

    @property
    def width(self) -> int:
        return self.count * panel_width(self.grid.dtype)


def multiply_row(
    grid: Grid, lhs: Matrix, packed: Pointer, steps: tiles.Steps, drain: Callable[[Block], None]
) -> None:
    """The grid has one batch and one row, and its depth counts lines."""
    assert grid.depth is not None
    depth, width, zero, one = grid.depth, panel_width(grid.dtype), tir.as_value(0), tir.as_value(1)

    def part(start: Value, stop: Value) -> None:
        results, addresses = tir.stack(grid.dtype, 2 * width), tir.stack("int64", 1)
        addresses[0] = lhs.data.address
        rows = tiles.Rows(addresses, 0, lhs.column_stride, depth // steps.lines)
        with tir.loop(start * (2 * width), stop * (2 * width), 2 * width) as first:
            columns = tir.minimum(grid.columns - first, 2 * width)
            pair = _Panels(grid, zero, zero, one, first, columns, results, 2)
            with tir.loop(0, columns, width) as column:
                data = packed + (first + column) * depth
                line = width * tir.item_size(packed.dtype)
                panel = tiles.Panels(data, 0, data.address + _AHEAD_BYTES, line, steps)
                block = replace(pair, results=results + column, count=1)
                tiles.multiply(block, rows, panel, False)
            drain(pair)

    cycles = ceil_div(grid.columns, width) * depth * _CYCLES_PER_LINE
    parallel_for(ceil_div(grid.columns, 2 * width), part, cycles, outlined=True)
