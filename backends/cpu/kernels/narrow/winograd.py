"""Winograd's convolution along the last axis, for bfloat16 filters that are three wide.

Two neighbouring results take four products instead of six. Larger transforms would magnify the
rounding errors. The filters are transformed on the stack, a few channels at a time, so they take
no more room than those of a direct convolution.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import add, sub

from tensorscript.backends.cpu.kernels.blocks import (
    STRIP_PANELS,
    Block,
    Grid,
    strip_width,
)
from tensorscript.backends.cpu.kernels.conv.windows import Axis
from tensorscript.backends.cpu.kernels.indices import (
    ceil_div,
    dense_strides,
    load_strided,
    offset_of,
    product,
    unravel,
)
from tensorscript.backends.cpu.kernels.matmul import tiles
from tensorscript.backends.cpu.kernels.matmul.packing import panel_width
from tensorscript.backends.cpu.kernels.narrow.codings import HALVES, Coding
from tensorscript.backends.cpu.kernels.narrow.rounding import paired, store_run
from tensorscript.backends.cpu.kernels.narrow.tiles import NarrowSteps
from tensorscript.backends.cpu.kernels.operands import Strided, WindowStore
from tensorscript.backends.native import tir
from tensorscript.backends.native.support.threads import parallel_for
from tensorscript.backends.native.tir import Index, Pointer, Value
from tensorscript.ir.ops import GROUP

TAPS = 3
_POINTS = 4
_MOST_ROWS = 21 * tiles.TILE_ROWS
_WIDTH = panel_width("int32")
_CHUNK_LINES = 32  # of each tap, whose transforms stay in the first-level cache
_TRANSFORM_CYCLES = 16  # for a group of channels


class PairedWindows:
    """A convolution of float32 images with one or two axes of space, and whole groups of channels.

    The transformed image is [points, batch, padded height, pairs, words].
    """

    def __init__(self, source: Strided, axes: Sequence[Axis], filters: int, coding: Coding) -> None:
        if len(axes) == 1:
            sizes, strides = ([*it[:2], 1, it[2]] for it in (source.sizes, source.strides))
            source = Strided(source.data, sizes, strides)
        self.source, self.filters, self.coding, self.rank = source, filters, coding, len(axes)
        self.down, self.across = [Axis(1, 1, 1, 1, 0, 0), *axes][-2:]
        self.channels, self.height = (
            tir.known(source.sizes[1]) or 0,
            tir.known(self.down.width) or 0,
        )
        self.lines, self.pairs = coding.steps(self.channels), ceil_div(self.across.positions, 2)
        pixels = [source.sizes[0], self.down.padded, self.pairs]
        self.point_stride, *self.strides = dense_strides(
            [_POINTS, *pixels, self.lines * coding.step_words]
        )
        self.scratch_bytes = self.point_stride * (_POINTS * 4)

    def emit(self, codes: Pointer, scratch: Pointer, store: WindowStore) -> None:
        image, positions = (
            scratch.cast("int32"),
            [self.source.sizes[0], self.down.positions, self.pairs],
        )
        self._transform_image(image)

        def compute(block: Block) -> None:
            def start(row: Value) -> Pointer:
                batch, y, pair = unravel(row, positions)
                return image + offset_of([batch, y * self.down.stride, pair], self.strides[:3])

            sums = block.results
            self._multiply(block, tiles.row_addresses(block, start), codes, sums)
            with tir.loop(0, block.rows) as row:
                self._transform_back(
                    block, row, unravel(block.first_row + row, positions), sums, store
                )

        grid = Grid(1, product(positions), self.filters, "float32", tiles.TILE_ROWS)
        work = [self.filters, _POINTS, self.height, self.lines]
        _for_each_tall_block(grid, tiles.product_cycles(grid.rows, work, "float32"), compute)

    def _transform_image(self, image: Pointer) -> None:
        source, down, across = self.source, self.down, self.across
        zeros = tir.constant_data(bytes(4 * GROUP), "float32")

        def transform(start: Value, stop: Value) -> None:
            with tir.loop(start, stop) as line, tir.loop(0, self.pairs) as pair:
                batch, padded = tir.split_index(line, down.padded)
                y, xs = (
                    padded - down.before,
                    [2 * pair + (i - across.before) for i in range(_POINTS)],
                )
                inside = [(y >= 0) & (y < down.size) & (x >= 0) & (x < across.size) for x in xs]
                pixels = [source.data + offset_of([batch, 0, y, x], source.strides) for x in xs]
                target = image + (line * self.pairs + pair) * self.strides[2]
                with tir.loop(0, self.channels, GROUP) as first:
                    a, b, c, d = (
                        _load_if(
                            is_inside, pixel + first * source.strides[1], source.strides[1], zeros
                        )
                        for is_inside, pixel in zip(inside, pixels, strict=True)
                    )
                    for point, items in enumerate((a - c, b + c, c - b, b - d)):
                        store_run(
                            self.coding,
                            target + point * self.point_stride,
                            first,
                            items,
                            self.channels,
                        )

        count = source.sizes[0] * tir.as_value(down.padded)
        parallel_for(
            count, transform, count * self.pairs * (self.channels // GROUP * _TRANSFORM_CYCLES)
        )

    def _multiply(self, block: Block, addresses: Pointer, codes: Pointer, sums: Pointer) -> None:
        chunk = max(count for count in range(1, _CHUNK_LINES + 1) if self.lines % count == 0)
        panel, depth = self.height * chunk * _WIDTH, self.height * TAPS * self.lines
        room = tir.stack("int32", _POINTS * STRIP_PANELS * panel)
        strip, words = tiles.constant_panels(block, codes, depth), self.coding.step_words
        with tir.loop(0, self.lines, chunk) as first:
            with (
                tir.loop(0, ceil_div(block.columns, _WIDTH)) as number,
                tir.loop(0, self.height) as y,
            ):
                taps = strip.data + (
                    number * strip.stride + (y * TAPS * self.lines + first) * _WIDTH
                )
                target = room + (number * panel + y * (chunk * _WIDTH))
                _transform_filters(
                    taps, self.lines * _WIDTH, target, STRIP_PANELS * panel, chunk * _WIDTH
                )
            with tir.loop(0, _POINTS) as point:
                offset = point * self.point_stride + first * words
                rows = tiles.Rows(
                    addresses,
                    offset,
                    words,
                    chunk,
                    self.height,
                    self.strides[1] * self.down.dilation,
                )
                # The next strip is fetched during as many of the points as the filters have taps.
                done = (first * TAPS + point * chunk) * self.height
                panels = replace(
                    tiles.advanced(block, strip, done),
                    data=room + point * (STRIP_PANELS * panel),
                    stride=panel,
                    ahead_step=tir.select(point < TAPS, strip.ahead_step, 0),
                    steps=NarrowSteps(self.coding, room, room.cast("bfloat16")),
                )
                results = sums + point * (_MOST_ROWS * block.width)
                tiles.multiply(replace(block, results=results), rows, panels, first > 0)

    def _transform_back(
        self, block: Block, row: Value, place: Sequence[Value], sums: Pointer, store: WindowStore
    ) -> None:
        (batch, y, pair), lanes = place, tir.current_target().lanes("float32")
        points = [sums + (point * _MOST_ROWS + row) * block.width for point in range(_POINTS)]
        with tir.loop(0, tir.minimum(self.across.positions - 2 * pair, 2)) as second:
            outer = points[0] + second * ((_POINTS - 1) * _MOST_ROWS * block.width)
            sign = tir.select(second == 0, tir.constant(1, "float32"), -1)
            with tir.loop(0, block.columns, lanes) as column:
                end, low, high = (it.load(column, lanes) for it in (outer, *points[1:3]))
                position = [y, 2 * pair + second][-self.rank :]
                vector = end * sign + (high * sign + low) * 0.5
                store(
                    batch, position, block.first_column + column, vector, block.mask(column, lanes)
                )


def _for_each_tall_block(grid: Grid, cycles: Index, body: Callable[[Block], None]) -> None:
    """Each block transforms its filters, so threads do not divide one. Their number is even."""
    width, zero = strip_width(grid.dtype), tir.as_value(0)
    strips, fewest = ceil_div(grid.columns, width), ceil_div(grid.rows, _MOST_ROWS)
    count = fewest + (fewest & strips & 1)
    units = ceil_div(grid.rows, grid.row_unit)

    def part(start: Value, stop: Value) -> None:
        with tir.loop(start, stop) as number:
            strip, block = tir.split_index(number, count)
            first, end = (
                tir.split_index(it * units, count)[0] * grid.row_unit for it in (block, block + 1)
            )
            rows, columns = (
                tir.minimum(end, grid.rows) - first,
                tir.minimum(grid.columns - strip * width, width),
            )
            sums = tir.stack(grid.dtype, _POINTS * _MOST_ROWS * width)
            body(Block(grid, zero, first, rows, strip * width, columns, sums))

    parallel_for(strips * count, part, cycles, outlined=True)


def _load_if(is_inside: Value, start: Pointer, stride: Index, zeros: Pointer) -> Value:
    chosen = tir.pointer_at(tir.select(is_inside, start.address, zeros.address), "float32")
    return load_strided(
        chosen, stride if tir.known(stride) == 1 else tir.select(is_inside, stride, 0), GROUP
    )


@tir.routine(["int32*", "int64", "int32*", "int64", "int64"])
def _transform_filters(
    taps: Pointer, tap_stride: Value, target: Pointer, point_stride: Value, count: Value
) -> None:
    lanes = tir.current_target().lanes("int32")
    with tir.loop(0, count, lanes) as at:
        words = [taps.load(tap * tap_stride + at, lanes) for tap in range(TAPS)]
        for tap in range(TAPS):
            taps.prefetch((TAPS + tap) * tap_stride + at)  # the next row of the window
        halves = [[half(word).bitcast("float32") for word in words] for half in HALVES]
        middles = [paired(*(combine(a + c, b) for a, b, c in halves)) for combine in (add, sub)]
        for point, vector in enumerate((words[0], *middles, words[2])):
            target.store(point * point_stride + at, vector)
