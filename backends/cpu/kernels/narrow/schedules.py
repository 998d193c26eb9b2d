"""The loops of narrow products and convolutions, whose operands are laid out already."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tensorscript.backends.cpu.kernels.blocks import Block, Grid, for_each_block
from tensorscript.backends.cpu.kernels.conv.direct import multiply_windows, window_loops
from tensorscript.backends.cpu.kernels.conv.windows import Axis, drain_windows
from tensorscript.backends.cpu.kernels.indices import ceil_div, offset_of, product, unravel
from tensorscript.backends.cpu.kernels.matmul import tiles
from tensorscript.backends.cpu.kernels.matmul.one_row import multiply_row
from tensorscript.backends.cpu.kernels.matmul.packing import panel_width
from tensorscript.backends.cpu.kernels.matmul.schedules import multiply_block, multiply_constant
from tensorscript.backends.cpu.kernels.narrow.codings import Coding
from tensorscript.backends.cpu.kernels.narrow.tiles import NarrowSteps
from tensorscript.backends.cpu.kernels.operands import Matrix, Strided, WindowStore
from tensorscript.backends.native import tir
from tensorscript.backends.native.tir import Index, Pointer, Value

_WIDTH = panel_width("int32")
_ROWS_PER_FETCH = 16  # fetching a line takes as long as using it for so many rows


def _matrix(grid: Grid, steps: NarrowSteps, number: Index) -> Pointer:
    assert grid.depth is not None
    return steps.codes + number * ceil_div(grid.columns, _WIDTH) * _WIDTH * grid.depth


def _panels(block: Block, steps: NarrowSteps, matrix: Index) -> tiles.Panels:
    assert block.grid.depth is not None
    return tiles.constant_panels(block, _matrix(block.grid, steps, matrix), block.grid.depth, steps)


def _cycles(grid: Grid) -> Value:
    """With few rows, reading the weights from memory decides."""
    assert grid.depth is not None
    rows = tir.maximum(grid.rows, _ROWS_PER_FETCH)
    return tiles.product_cycles(rows, [grid.batches, grid.columns, grid.depth], grid.dtype)


def _run(grid: Grid, compute: Callable[[Block], None]) -> None:
    for_each_block(grid, _cycles(grid), compute)


def matmul(
    words: Pointer,
    sizes: tuple[Index, int, int],
    steps: NarrowSteps,
    matrix: Index,
    drain: Callable[[Block], None],
) -> None:
    """Multiply dense rows by one matrix of a stack. `sizes` count rows, columns and steps."""
    (rows, columns, count), step_words = sizes, steps.coding.step_words
    grid = Grid(1, rows, columns, steps.coding.dtype, tiles.TILE_ROWS, count * steps.lines)
    lhs = Matrix(words, count * step_words, step_words)
    if steps.is_streamed and tir.known(rows) == 1:
        multiply_row(grid, lhs, _matrix(grid, steps, matrix), steps, drain)
        return

    def compute(block: Block) -> None:
        multiply_constant(block, lhs, _panels(block, steps, matrix), count)
        drain(block)

    _run(grid, compute)


def convolve(
    image: Strided,
    axes: Sequence[Axis],
    sizes: tuple[int, int, int],
    steps: NarrowSteps,
    store: WindowStore,
) -> None:
    """Convolve a padded image. `sizes` count groups, and the filters and steps of each."""
    (groups, filters, count), coding = sizes, steps.coding
    positions = [image.sizes[0], *(axis.positions for axis in axes)]
    stepped = Strided(
        image.data, image.sizes, [image.strides[0], coding.step_words, *image.strides[2:]]
    )

    def compute(block: Block) -> None:
        def window_start(row: Value) -> Pointer:
            batch, *position = unravel(row, positions)
            corner = [index * axis.stride for index, axis in zip(position, axes, strict=True)]
            return image.data + offset_of([batch, block.batch * count, *corner], stepped.strides)

        addresses, panels = (
            tiles.row_addresses(block, window_start),
            _panels(block, steps, block.batch),
        )
        multiply_windows(block, addresses, window_loops(stepped, axes, count), panels)
        drain_windows(block, positions, block.batch * filters, coding.dtype, store)

    lines = product([count, steps.lines, *(axis.width for axis in axes)])
    _run(Grid(groups, product(positions), filters, coding.dtype, tiles.TILE_ROWS, lines), compute)


def live_matmul(
    words: Pointer,
    sizes: tuple[Index, int, int],
    coding: Coding,
    weight: Pointer,
    drain: Callable[[Block], None],
) -> None:
    """`matmul` with a weight that is not packed, and has a dense row for each column.

    The float32 schedules move its words, and only the instruction differs.
    """
    (rows, columns, count), steps = sizes, NarrowSteps(coding, weight.cast("int32"), weight)
    lhs, rhs = Matrix(words.cast("float32"), count, 1), Matrix(weight.cast("float32"), 1, count)

    def compute(block: Block) -> None:
        multiply_block(block, lhs, rhs, count, steps)
        drain(block)

    grid = Grid(1, rows, columns, coding.dtype, tiles.TILE_ROWS)
    for_each_block(grid, _cycles(replace(grid, depth=count)), compute)
