"""`softmax(scores) @ values`, for a block of rows and a chunk of keys at a time.

The chunk's scores stay on the stack, between the two products. Each row keeps its highest
score so far, and scales down its sums when a later chunk has a higher one.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

from tensorscript.backends.cpu.kernels.blocks import Block, Grid, strip_width
from tensorscript.backends.cpu.kernels.indices import ceil_div, tail_mask
from tensorscript.backends.cpu.kernels.matmul import tiles
from tensorscript.backends.cpu.kernels.matmul.few_rows import MAX_ROWS
from tensorscript.backends.cpu.kernels.matmul.schedules import multiply_block
from tensorscript.backends.cpu.kernels.narrow import attention as in_bfloat16
from tensorscript.backends.cpu.kernels.operands import Matrix, MatrixStore
from tensorscript.backends.native import tir
from tensorscript.backends.native.math import elementary
from tensorscript.backends.native.support.threads import parallel_for
from tensorscript.backends.native.tir import Index, Pointer, Value

_MOST_ROWS = 96
_CHUNK_STRIPS = 8
_SOFTMAX_DEPTH = 32  # a score's softmax takes as long as so many of its products


@dataclass(frozen=True)
class Head:
    """The operands of one batch of attention.

    `score` takes what an epilogue does, with a vector of the `factors`' product if there are
    any, and gives the scores.
    """

    factors: tuple[Matrix, Matrix, Index] | None
    score: Callable[[Value, Value, Value, Value | None], Value]
    values: Matrix
    store: MatrixStore


def attend(
    batches: Index,
    rows: Index,
    keys: Index,
    width: int,
    dtype: str,
    head: Callable[[Value], Head],
    *,
    is_safe: bool,
    may_round: bool = False,
) -> None:
    """Emit the attention kernel.

    If `is_safe`, a row whose scores are all minus infinity has weights of 0, and not NaN.
    If it `may_round`, the operands of its products may be rounded to bfloat16.
    """
    tir.mark_direct()
    if 0 in map(tir.known, (batches, rows)):
        return
    count = tir.maximum(ceil_div(rows, _MOST_ROWS), 1)
    height = ceil_div(ceil_div(rows, count), tiles.TILE_ROWS) * tiles.TILE_ROWS

    def part(start: Value, stop: Value) -> None:
        with tir.loop(start, stop) as number:
            batch, block = tir.split_index(number, count)
            first = tir.as_value(0) if tir.known(count) == 1 else block * height
            with tir.if_(first < rows, likely=True):
                size = tir.minimum(rows - first, height)
                _Rows(
                    head(batch), Grid(1, rows, keys, dtype, 1), first, size, width, may_round
                ).run(is_safe)

    cycles = tiles.product_cycles(rows, [batches, keys, 2 * width + _SOFTMAX_DEPTH], dtype)
    parallel_for(batches * count, part, cycles, outlined=True)


def _higher(new: Value, old: Value) -> Value:
    """A NaN may be passed over, since it will reach the sum."""
    return tir.select(new > old, new, old)


class _Rows:
    """`count` rows of the scores in `grid`, from `first` on."""

    def __init__(
        self, head: Head, grid: Grid, first: Value, count: Value, width: int, may_round: bool
    ) -> None:
        self.head, self.grid, self.first, self.count, self.width = head, grid, first, count, width
        dtype, most = grid.dtype, min(tir.known(grid.rows) or _MOST_ROWS, _MOST_ROWS)
        self.lanes, self.strip = tir.current_target().lanes(dtype), strip_width(dtype)
        self.chunk = _CHUNK_STRIPS * self.strip
        self.stride = self.chunk + self.lanes  # so that the rows are in different cache sets
        self.room = -(-width // self.lanes) * self.lanes
        self.results = tir.stack(dtype, max(most, 2) * self.strip)
        self.weights, self.totals = (tir.stack(dtype, most * n) for n in (self.stride, self.room))
        # For each row, a vector of its highest scores and one of its sums.
        self.tops, self.sums = (tir.stack(dtype, most * self.lanes) for _ in range(2))
        self.shifts, self.scales = (tir.stack(dtype, most) for _ in range(2))
        self.rounded_queries: Pointer | None = None
        may_round = may_round and dtype == "float32" and most > MAX_ROWS
        if may_round and head.factors and in_bfloat16.fits(*head.factors, head.values, width):
            queries, _, depth = head.factors
            start, length = queries.data + first * queries.row_stride, tir.known(depth) or 0
            self.rounded_queries = in_bfloat16.rounded_rows(
                start, queries.row_stride, count, most, length
            )

    def run(self, is_safe: bool) -> None:
        keys, lanes = self.grid.columns, self.lanes
        with tir.loop(0, self.count) as row:
            self.tops.store(row * lanes, tir.constant(-math.inf, self.grid.dtype, lanes))
            self.sums.store(row * lanes, tir.constant(0, self.grid.dtype, lanes))
            self.shifts[row] = -math.inf
        tir.zero_bytes(self.totals, self.count * self.room * tir.item_size(self.grid.dtype))
        with tir.loop(0, keys, self.chunk) as start:
            size = tir.minimum(keys - start, self.chunk)
            with tir.loop(0, size, self.strip) as offset:
                self._score(start, offset, tir.minimum(size - offset, self.strip))
            with tir.loop(0, self.count) as row:
                self._exponentiate(row, size)
            self._weigh(start, size)
        with tir.loop(0, self.count) as row:
            total = tir.reduce_lanes(self.sums.load(row * lanes, lanes), operator.add)
            divisor = tir.select(total == 0 if is_safe else keys == 0, 1, total)
            with tir.loop(0, self.width, lanes) as column:
                vector = self.totals.load(row * self.room + column, lanes) / divisor
                self.head.store(
                    self.first + row, column, vector, tail_mask(column, self.width, lanes)
                )

    def _score(self, start: Value, offset: Value, columns: Value) -> None:
        lanes, key = self.lanes, start + offset
        block = Block(
            self.grid, tir.as_value(0), self.first, self.count, key, columns, self.results
        )
        if self.head.factors and self.rounded_queries:
            _, keys, depth = self.head.factors
            in_bfloat16.score(block, self.rounded_queries, keys, tir.known(depth) or 0)
        elif self.head.factors:
            multiply_block(block, *self.head.factors)
        with tir.loop(0, self.count) as row:
            top = tir.Variable(self.tops.load(row * lanes, lanes))
            with tir.loop(0, columns, lanes) as column:
                mask, product = (
                    block.mask(column, lanes),
                    self.results.load(row * self.strip + column, lanes),
                )
                scores = tir.broadcast(
                    self.head.score(self.first + row, key + column, product, mask), lanes
                )
                scores = scores if mask is None else tir.select(mask, scores, -math.inf)
                self.weights.store(row * self.stride + offset + column, scores)
                top.set(_higher(scores, top.get()))
            self.tops.store(row * lanes, top.get())

    def _exponentiate(self, row: Value, size: Value) -> None:
        lanes, weights = self.lanes, self.weights + row * self.stride
        top = tir.reduce_lanes(self.tops.load(row * lanes, lanes), _higher)
        shift = tir.select(top == -math.inf, 0, top)
        scale = elementary.exp_below_limit(tir.broadcast(self.shifts[row] - shift, lanes))
        self.shifts[row], self.scales[row] = top, tir.extract(scale, 0)
        total = tir.Variable(self.sums.load(row * lanes, lanes) * scale)
        with tir.loop(0, size, lanes) as column:
            weight = elementary.exp_below_limit(weights.load(column, lanes) - shift)
            weights.store(column, weight)
            total.set(total.get() + weight)
        self.sums.store(row * lanes, total.get())
        if self.rounded_queries:
            in_bfloat16.round_in_place(weights, size)

    def _weigh(self, start: Value, size: Value) -> None:
        lanes, values, zero = self.lanes, self.head.values, tir.as_value(0)
        grid = Grid(1, self.grid.rows, self.width, self.grid.dtype, 1)
        rhs = Matrix(
            values.data + start * values.row_stride, values.row_stride, values.column_stride
        )
        with tir.loop(0, self.width, self.strip) as first:
            columns = tir.minimum(self.width - first, self.strip)
            block = Block(grid, zero, zero, self.count, first, columns, self.results)
            weights = Matrix(self.weights, self.stride, 1)
            if self.rounded_queries:
                in_bfloat16.weigh(block, weights, rhs, size, self.chunk)
            else:
                multiply_block(block, weights, rhs, size)
            with tir.loop(0, self.count) as row, tir.loop(0, columns, lanes) as column:
                totals = self.totals + (row * self.room + first + column)
                added = self.results.load(row * self.strip + column, lanes)
                totals.store(0, totals.load(0, lanes) * self.scales[row] + added)
