"""Products of a few rows with a matrix that is read where it lies.

Packing would cost more than so few rows repay. If the matrix's rows are contiguous, they
are scaled and added up. If its columns are, each result is a dot product, and several of
those run at once and are summed across lanes together.
"""

from collections.abc import Callable, Sequence
from functools import partial

from tensorscript.backends.cpu.kernels.blocks import Block
from tensorscript.backends.cpu.kernels.indices import load_strided
from tensorscript.backends.cpu.kernels.matmul.tiles import (
    PLAIN,
    Steps,
    add_outer_product,
    tile_vectors,
)
from tensorscript.backends.cpu.kernels.operands import Matrix
from tensorscript.backends.native import tir
from tensorscript.backends.native.tir import Index, Pointer, Value
from tensorscript.ir.dtypes import FLOATS

MAX_ROWS = 4
_DOTS = 8  # enough independent sums to hide the latency of a multiply-add

Schedule = Callable[[Block, Matrix, Matrix, Index], None]


def schedule_for(rhs: Matrix, columns: Index, steps: Steps) -> Schedule | None:
    if steps is PLAIN and tir.known(rhs.column_stride) == 1 and tir.known(columns) != 1:
        return _add_scaled_rows
    has_dense_depth = tir.known(rhs.row_stride) == 1 and rhs.data.dtype in FLOATS
    return partial(_dot_products, steps) if has_dense_depth else None


def _add_scaled_rows(block: Block, lhs: Matrix, rhs: Matrix, depth: Index) -> None:
    dtype, height = block.grid.dtype, tir.known(block.rows) or 1
    lanes = tir.current_target().lanes(dtype)
    group = tile_vectors(height, -(-block.max_columns // lanes))

    def tile(row: Value, column: Value, masked: bool) -> None:
        offsets = [column + i * lanes for i in range(group)]
        masks = [tir.first_lanes(block.columns - o, lanes) if masked else None for o in offsets]
        zero = tir.constant(0, dtype, lanes)
        sums = [[tir.Variable(zero) for _ in offsets] for _ in range(height)]
        lefts = [lhs.data + (block.first_row + row + i) * lhs.row_stride for i in range(height)]
        with tir.loop(0, depth) as k:
            right = rhs.data + (k * rhs.row_stride + block.first_column)
            vectors = [right.load(o, lanes, mask) for o, mask in zip(offsets, masks, strict=True)]
            add_outer_product(sums, [left + k * lhs.column_stride for left in lefts], vectors)
        for i, totals in enumerate(sums):
            for offset, total in zip(offsets, totals, strict=True):
                block.results.store((row + i) * block.width + offset, total.get())

    span = group * lanes
    with tir.loop(0, block.columns, span) as column, tir.loop(0, block.rows, height) as row:
        with tir.if_(column + span <= block.columns):
            tile(row, column, masked=False)
        with tir.else_():
            tile(row, column, masked=True)


def _dot_products(steps: Steps, block: Block, lhs: Matrix, rhs: Matrix, depth: Index) -> None:
    dtype = block.grid.dtype
    lanes = tir.current_target().lanes(dtype)
    count = min(_DOTS, lanes, 1 << (block.max_columns - 1).bit_length())
    with tir.loop(0, block.columns, count) as column, tir.loop(0, block.rows) as row:
        left = lhs.data + (block.first_row + row) * lhs.row_stride
        chosen = [tir.minimum(column + i, block.columns - 1) for i in range(count)]
        rights = [rhs.data + (block.first_column + c) * rhs.column_stride for c in chosen]
        sums = [tir.Variable(tir.constant(0, dtype, lanes)) for _ in rights]

        def step(k: Index, mask: Value | None) -> None:
            vector = _load_along(left + k * lhs.column_stride, lhs.column_stride, lanes, mask)
            for total, right in zip(sums, rights, strict=True):
                total.set(steps.multiply_add(vector, right.load(k, lanes, mask), total.get()))

        whole = depth & -lanes
        with tir.loop(0, whole, lanes) as k:
            step(k, None)
        with tir.if_(whole < depth):
            step(whole, tir.first_lanes(depth - whole, lanes))
        block.results.store(row * block.width + column, _sum_each([s.get() for s in sums]))


def _load_along(start: Pointer, stride: Index, lanes: int, mask: Value | None) -> Value:
    if tir.known(stride) is not None:
        return load_strided(start, stride, lanes, mask)
    vector = tir.Variable(tir.constant(0, start.dtype, lanes))
    with tir.if_(stride == 1, likely=True):
        vector.set(start.load(0, lanes, mask))
    with tir.else_():
        vector.set(load_strided(start, stride, lanes, mask))
    return vector.get()


def _sum_each(vectors: Sequence[Value]) -> Value:
    """A vector of the vectors' sums. Each round adds neighbouring lanes, of two vectors at once."""
    parts = list(vectors)
    while len(parts) > 1 or parts[0].lanes > len(vectors):
        lanes = parts[0].lanes * min(len(parts), 2)
        even, odd = range(0, lanes, 2), range(1, lanes, 2)
        pairs = zip(parts[::2], parts[1::2] or parts, strict=True)
        parts = [tir.shuffle(a, even, b) + tir.shuffle(a, odd, b) for a, b in pairs]
    return parts[0]
