"""The loops of narrow products and convolutions, whose operands are laid out already."""

from collections.abc import Callable, Sequence

from tensorscript.backends.cpu.kernels.blocks import Block, Grid, for_each_block
from tensorscript.backends.cpu.kernels.conv.direct import multiply_windows, window_loops
from tensorscript.backends.cpu.kernels.conv.windows import Axis, drain_windows
from tensorscript.backends.cpu.kernels.indices import ceil_div, offset_of, product, unravel
from tensorscript.backends.cpu.kernels.matmul import tiles
from tensorscript.backends.cpu.kernels.matmul.packing import panel_width
from tensorscript.backends.cpu.kernels.matmul.schedules import multiply_constant
from tensorscript.backends.cpu.kernels.narrow.tiles import NarrowSteps
from tensorscript.backends.cpu.kernels.operands import Matrix, Strided, WindowStore
from tensorscript.backends.native.tir import Index, Pointer, Value

_WIDTH = panel_width("int32")


def _panels(block: Block, steps: NarrowSteps, matrix: Index) -> tiles.Panels:
    assert block.grid.depth is not None
    words = ceil_div(block.grid.columns, _WIDTH) * _WIDTH * block.grid.depth
    return tiles.constant_panels(block, steps.codes + matrix * words, block.grid.depth, steps)


def _run(grid: Grid, compute: Callable[[Block], None]) -> None:
    assert grid.depth is not None
    work = [grid.batches, grid.columns, grid.depth]
    for_each_block(grid, tiles.product_cycles(grid.rows, work, grid.dtype), compute)


def matmul(
    words: Pointer,
    sizes: tuple[Index, int, int],
    steps: NarrowSteps,
    matrix: Index,
    drain: Callable[[Block], None],
) -> None:
    """Multiply dense rows by one matrix of a stack. `sizes` count rows, columns and steps."""
    (rows, columns, count), step_words = sizes, steps.coding.step_words

    def compute(block: Block) -> None:
        lhs = Matrix(words, count * step_words, step_words)
        multiply_constant(block, lhs, _panels(block, steps, matrix), count)
        drain(block)

    _run(Grid(1, rows, columns, steps.coding.dtype, tiles.TILE_ROWS, count * steps.lines), compute)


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
