"""The inner kernel of matrix products and convolutions: a tile of sums held in registers.

Each step loads a few vectors of a packed matrix, and multiplies them by one item from each
of up to six rows. The rows' addresses come from a table, so a row may be a window of an
image as well as a row of a matrix. The kernels are functions that all products share.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from tensorscript.backends.cpu.kernels.blocks import (
    MAX_BLOCK_ROWS,
    Block,
    strip_width,
)
from tensorscript.backends.cpu.kernels.indices import ceil_div, product
from tensorscript.backends.cpu.kernels.matmul.packing import panel_width
from tensorscript.backends.native import tir
from tensorscript.backends.native.tir import Index, Pointer, Value
from tensorscript.ir.dtypes import FLOATS

TILE_ROWS = 6
_FEW_ROWS = 3  # a tile of so few waits for memory, and has time to prefetch every line


@dataclass(frozen=True)
class Rows:
    """The left operand. A row is `runs` runs of `depth` items, from `offset` past its address."""

    addresses: Pointer
    offset: Index
    step: Index
    depth: Index
    runs: Index = 1
    run_stride: Index = 0


class Steps:
    """How a tile takes one step along the summed axis. This one takes a line of plain items.

    Attributes:
        key: tells apart those whose code differs.
        lines: how many lines of a panel a step reads.
        is_streamed: whether the panels are likely to come from memory, and not from a cache.
    """

    key = "plain"
    lines = 1

    def __init__(self, is_streamed: bool = False) -> None:
        self.is_streamed = is_streamed

    @property
    def arguments(self) -> Sequence[Pointer]:
        """What else a step reads."""
        return ()

    def with_arguments(self, *arguments: Pointer) -> "Steps":
        return self

    def multiply_add(self, lhs: Value, rhs: Value, total: Value) -> Value:
        """A step on vectors of both operands' items, where a step is one item."""
        return multiply_add(lhs, rhs, total)

    def start(self, tile: "Tile", rights: Sequence[Pointer]) -> None:
        tile.keep_sums()

    def add(self, tile: "Tile", lefts: Sequence[Pointer], rights: Sequence[Pointer]) -> None:
        tile.prefetch()
        vectors = [right.load(0, tile.lanes).cast(tile.dtype) for right in rights]
        add_outer_product(tile.sums, lefts, vectors)


PLAIN = Steps()


@dataclass(frozen=True)
class Panels:
    """The right operand. The kernel also prefetches `ahead`, `ahead_step` bytes for each line."""

    data: Pointer
    stride: Index
    ahead: Index = 0
    ahead_step: Index = 0
    steps: Steps = PLAIN


def multiply_add(lhs: Value, rhs: Value, total: Value) -> Value:
    if total.dtype in FLOATS:
        return lhs * rhs + total
    return tir.wrapping("add", tir.wrapping("mul", lhs, rhs), total)


def product_cycles(rows: Index, others: Sequence[Index], dtype: str) -> Value:
    """About how long a product takes. With few rows, loading the other operand decides."""
    lanes = tir.current_target().lanes(dtype)
    return tir.maximum(rows, 3) * product(others) // (2 * lanes)


def tile_vectors(rows: int, vectors: int) -> int:
    """How many of a row's vectors a tile can take at once, in equal shares."""
    registers = tir.current_target().registers
    most = min((registers - 1) // (rows + 1), 8) if rows > 1 else 8
    return max(count for count in range(1, most + 1) if vectors % count == 0)


def row_addresses(block: Block, row_start: Callable[[Value], Pointer]) -> Pointer:
    addresses = tir.stack("int64", MAX_BLOCK_ROWS)
    with tir.loop(0, block.rows) as row:
        addresses[row] = row_start(block.first_row + row).address
    return addresses


def constant_panels(block: Block, packed: Pointer, depth: Index, steps: Steps = PLAIN) -> Panels:
    """A block's strip of a packed matrix.

    While the strip's tiles run, they fetch the next strip between them, from memory to cache.
    """
    strip = packed + block.first_column * depth
    tiles = ceil_div(block.grid.rows, TILE_ROWS)
    line_bytes = block.width * tir.item_size(packed.dtype)
    most = tir.select(block.grid.rows <= tir.as_value(_FEW_ROWS), line_bytes, tir.CACHE_LINE)
    step = tir.minimum(ceil_div(line_bytes, tiles), most if steps.is_streamed else tir.CACHE_LINE)
    done = tir.split_index(block.first_row, TILE_ROWS)[0] * step * depth
    ahead = (strip + block.width * depth).address + done
    return Panels(strip, depth * panel_width(block.grid.dtype), ahead, step, steps)


def advanced(block: Block, panels: Panels, steps: Index) -> Panels:
    """The same panels, some steps further down."""
    lines = steps * panels.steps.lines
    ahead = panels.ahead + lines * panels.ahead_step * ceil_div(block.rows, TILE_ROWS)
    return replace(panels, data=panels.data + lines * panel_width(block.grid.dtype), ahead=ahead)


def max_depth(dtype: str) -> int:
    """How many rows of a strip stay in the second-level cache beside the next ones."""
    return tir.current_target().l2_bytes // (2 * strip_width(dtype) * tir.item_size(dtype))


def multiply(block: Block, rows: Rows, panels: Panels, accumulate: Value | bool) -> None:
    """Put the product in the block's results, or add it to them."""
    width, columns = panel_width(block.grid.dtype), tir.known(block.grid.columns)
    usual = -(-block.max_columns // width)
    last = usual if columns is None else -(-(columns % block.width or block.width) // width)
    if last == usual:
        _multiply_panels(block, rows, panels, accumulate, usual)
        return
    with tir.if_(block.columns == block.width):
        _multiply_panels(block, rows, panels, accumulate, usual)
    with tir.else_():
        _multiply_panels(block, rows, panels, accumulate, last)


def _multiply_panels(
    block: Block, rows: Rows, panels: Panels, accumulate: Value | bool, count: int
) -> None:
    def run(height: int, first: Index, tiles: Index) -> None:
        kernel = _kernel(block.grid.dtype, panels, height, count, rows.step)
        left = rows.addresses + first, rows.offset, rows.step, rows.depth, rows.runs
        right = panels.data, panels.stride, panels.ahead, panels.ahead_step
        results = block.results + first * block.width
        kernel(results, tiles, accumulate, *left, rows.run_stride, *right, *panels.steps.arguments)

    fixed = tir.known(block.grid.rows)
    tiles, rest = tir.split_index(block.rows, TILE_ROWS)
    if fixed is None or fixed >= TILE_ROWS:
        with tir.if_(tiles > 0):
            run(TILE_ROWS, 0, tiles)
    for height in range(1, TILE_ROWS):
        if fixed is None or fixed % TILE_ROWS == height:
            with tir.if_(rest == height):
                run(height, tiles * TILE_ROWS, 1)


def _kernel(dtype: str, model: Panels, height: int, panel_count: int, step: Index) -> tir.Function:
    """The function for panels of the model's kind, and rows with this step."""
    vectors = panel_count * panel_width(dtype) // tir.current_target().lanes(dtype)
    fixed = tir.known(step) if model.steps.key != PLAIN.key or tir.known(step) == 1 else None

    def body(results: Pointer, tiles: Value, accumulate: Value, *operands: Any) -> None:
        tir.mark_direct()
        steps = model.steps.with_arguments(*operands[10:])
        rows, panels = Rows(*operands[:6]), replace(Panels(*operands[6:10]), steps=steps)
        rows = rows if fixed is None else replace(rows, step=fixed)
        ahead, group = tir.Variable(panels.ahead), tile_vectors(height, vectors)
        lines = max(
            group * panel_count * tir.item_size(stored) // (vectors * tir.item_size(dtype)), 1
        )
        fetches = lines if steps.is_streamed and height <= _FEW_ROWS else 1
        fetch = ahead, ceil_div(panels.ahead_step, vectors // group * fetches), fetches
        with tir.loop(0, tiles * height, height) as first:
            starts = [tir.pointer_at(rows.addresses[first + i], dtype) for i in range(height)]
            with tir.loop(0, vectors, group) as vector:
                corner = results + first * strip_width(dtype)
                tile = Tile(corner, (height, group), vector, accumulate, fetch)
                tile.run(starts, rows, panels)

    words, stored = ["int64"], model.data.dtype
    params = [f"{dtype}*", "int64", "bool", "int64*", *words * 5, f"{stored}*", *words * 3]
    params += [argument.type for argument in model.steps.arguments]
    key = (
        "tile",
        dtype,
        stored,
        model.steps.key,
        model.steps.is_streamed,
        height,
        panel_count,
        fixed,
    )
    return tir.function(key, params, [], body)


class Tile:
    """The sums of some rows and vectors, from the strip's vector `first`.

    They start from the results that are there if it is to `resume`, and otherwise from zero.
    `ahead` has the address to prefetch, its step, and how many steps to take for each line.
    """

    def __init__(
        self,
        results: Pointer,
        shape: tuple[int, int],
        first: Value,
        resume: Value,
        ahead: tuple[tir.Variable, Index, int],
    ) -> None:
        self.dtype, self.resume, self._ahead = results.dtype, resume, ahead
        self.lanes = tir.current_target().lanes(self.dtype)
        height, group = shape
        self.columns = [(first + i) * self.lanes for i in range(group)]
        corner = results + self.columns[0]
        self.places = [
            [corner + (i * strip_width(self.dtype) + j * self.lanes) for j in range(group)]
            for i in range(height)
        ]
        self.sums: list[list[tir.Variable]] = []

    def keep_sums(self) -> None:
        """Hold the sums in registers, until the last step."""
        zero = tir.constant(0, self.dtype, self.lanes)
        self.sums = [[tir.Variable(zero) for _ in row] for row in self.places]
        with tir.if_(self.resume):
            for total, place in self._kept():
                total.set(place.load(0, self.lanes))

    def _kept(self) -> Iterator[tuple[tir.Variable, Pointer]]:
        return zip(chain(*self.sums), chain(*self.places), strict=False)

    @property
    def ahead(self) -> Value:
        """The address that is to be prefetched next."""
        return self._ahead[0].get()

    def prefetch(self) -> None:
        ahead, step, count = self._ahead
        for _ in range(count):
            tir.pointer_at(ahead.get(), "uint8").prefetch(level=2)
            ahead.set(ahead.get() + step)

    def run(self, starts: Sequence[Pointer], rows: Rows, panels: Panels) -> None:
        width = panel_width(self.dtype)
        splits = [tir.split_index(column, width) for column in self.columns]
        columns = [panels.data + (panel * panels.stride + place) for panel, place in splits]
        panels.steps.start(self, columns)
        with tir.loop(0, rows.runs) as run:
            lefts = [start + (rows.offset + run * rows.run_stride) for start in starts]
            with tir.loop(0, rows.depth) as k:
                line = (run * rows.depth + k) * (panels.steps.lines * width)
                rights = [column + line for column in columns]
                panels.steps.add(self, [left + k * rows.step for left in lefts], rights)
        for total, place in self._kept():
            place.store(0, total.get())


def add_outer_product(
    sums: Sequence[Sequence[tir.Variable]], items: Sequence[Pointer], vectors: Sequence[Value]
) -> None:
    for row, item in zip(sums, items, strict=True):
        factor = tir.broadcast(item[0], vectors[0].lanes)
        for total, vector in zip(row, vectors, strict=True):
            total.set(multiply_add(factor, vector, total.get()))
