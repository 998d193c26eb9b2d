"""The inner kernel of matrix products and convolutions: a tile of sums held in registers.

Each step loads a few vectors of a packed matrix, and multiplies them by one item from each
of up to six rows. The rows' addresses come from a table, so a row may be a window of an
image as well as a row of a matrix. The kernels are functions that all products share.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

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


@dataclass(frozen=True)
class Rows:
    """The left operand. A row is `runs` runs of `depth` items, from `offset` past its address."""

    addresses: Pointer
    offset: Index
    step: Index
    depth: Index
    runs: Index = 1
    run_stride: Index = 0


@dataclass(frozen=True)
class Panels:
    """The right operand. The kernel also prefetches `ahead`, `ahead_step` bytes in each step."""

    data: Pointer
    stride: Index
    ahead: Index = 0
    ahead_step: Index = 0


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


def constant_panels(block: Block, packed: Pointer, depth: Index) -> Panels:
    """A block's strip of a packed matrix.

    While the strip's tiles run, they fetch the next strip between them, from memory to cache.
    """
    strip = packed + block.first_column * depth
    tiles = ceil_div(block.grid.rows, TILE_ROWS)
    step = tir.minimum(ceil_div(block.width * tir.item_size(packed.dtype), tiles), tir.CACHE_LINE)
    done = tir.split_index(block.first_row, TILE_ROWS)[0] * step * depth
    ahead = (strip + block.width * depth).address + done
    return Panels(strip, depth * panel_width(block.grid.dtype), ahead, step)


def advanced(block: Block, panels: Panels, steps: Index) -> Panels:
    """The same panels, some rows further down."""
    ahead = panels.ahead + steps * panels.ahead_step * ceil_div(block.rows, TILE_ROWS)
    return replace(panels, data=panels.data + steps * panel_width(block.grid.dtype), ahead=ahead)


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
        kernel = _kernel(
            block.grid.dtype, panels.data.dtype, height, count, tir.known(rows.step) == 1
        )
        left = rows.addresses + first, rows.offset, rows.step, rows.depth, rows.runs
        right = panels.data, panels.stride, panels.ahead, panels.ahead_step
        results = block.results + first * block.width
        kernel(results, tiles, accumulate, *left, rows.run_stride, *right)

    fixed = tir.known(block.grid.rows)
    tiles, rest = tir.split_index(block.rows, TILE_ROWS)
    if fixed is None or fixed >= TILE_ROWS:
        with tir.if_(tiles > 0):
            run(TILE_ROWS, 0, tiles)
    for height in range(1, TILE_ROWS):
        if fixed is None or fixed % TILE_ROWS == height:
            with tir.if_(rest == height):
                run(height, tiles * TILE_ROWS, 1)


def _kernel(dtype: str, stored: str, height: int, panel_count: int, is_dense: bool) -> tir.Function:
    """`stored` is the panels' dtype."""
    vectors = panel_count * panel_width(dtype) // tir.current_target().lanes(dtype)

    def body(results: Pointer, tiles: Value, accumulate: Value, *operands: tir.Argument) -> None:
        rows, panels = Rows(*operands[:6]), Panels(*operands[6:])  # type: ignore[arg-type]
        rows = replace(rows, step=1) if is_dense else rows
        ahead, group = tir.Variable(panels.ahead), tile_vectors(height, vectors)
        with tir.loop(0, tiles * height, height) as first:
            starts = [tir.pointer_at(rows.addresses[first + i], dtype) for i in range(height)]
            with tir.loop(0, vectors, group) as vector:
                tile = _Tile(
                    results + first * strip_width(dtype), height, vector, group, accumulate
                )
                tile.add_products(starts, rows, panels, ahead, vectors // group)
                tile.save()

    words = ["int64"]
    params = [f"{dtype}*", "int64", "bool", "int64*", *words * 5, f"{stored}*", *words * 3]
    return tir.function(("tile", dtype, stored, height, panel_count, is_dense), params, [], body)


class _Tile:
    """The sums of `height` rows and `group` vectors, from the strip's vector `first`."""

    def __init__(self, results: Pointer, height: int, first: Value, group: int, resume: Value):
        self.dtype = results.dtype
        self.lanes = tir.current_target().lanes(self.dtype)
        self.columns = [(first + i) * self.lanes for i in range(group)]
        zero = tir.constant(0, self.dtype, self.lanes)
        self.sums = [[tir.Variable(zero) for _ in range(group)] for _ in range(height)]
        corner = results + self.columns[0]
        self.places = [
            (total, corner + (i * strip_width(self.dtype) + j * self.lanes))
            for i, row in enumerate(self.sums)
            for j, total in enumerate(row)
        ]
        with tir.if_(resume):
            for total, place in self.places:
                total.set(place.load(0, self.lanes))

    def add_products(
        self,
        starts: Sequence[Pointer],
        rows: Rows,
        panels: Panels,
        ahead: tir.Variable,
        passes: int,
    ) -> None:
        width, ahead_step = panel_width(self.dtype), ceil_div(panels.ahead_step, passes)
        splits = [tir.split_index(column, width) for column in self.columns]
        columns = [panels.data + (panel * panels.stride + place) for panel, place in splits]
        with tir.loop(0, rows.runs) as run:
            lefts = [start + (rows.offset + run * rows.run_stride) for start in starts]
            rights = [column + run * rows.depth * width for column in columns]
            with tir.loop(0, rows.depth) as k:
                tir.pointer_at(ahead.get(), "uint8").prefetch(level=2)
                ahead.set(ahead.get() + ahead_step)
                vectors = [right.load(k * width, self.lanes).cast(self.dtype) for right in rights]
                add_outer_product(self.sums, [left + k * rows.step for left in lefts], vectors)

    def save(self) -> None:
        for total, place in self.places:
            place.store(0, total.get())


def add_outer_product(
    sums: Sequence[Sequence[tir.Variable]], items: Sequence[Pointer], vectors: Sequence[Value]
) -> None:
    for row, item in zip(sums, items, strict=True):
        factor = tir.broadcast(item[0], vectors[0].lanes)
        for total, vector in zip(row, vectors, strict=True):
            total.set(multiply_add(factor, vector, total.get()))
