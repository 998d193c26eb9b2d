"""The two products of attention in bfloat16, with operands that are rounded on the stack."""

from tensorscript.backends.cpu.kernels.blocks import Block
from tensorscript.backends.cpu.kernels.indices import ceil_div
from tensorscript.backends.cpu.kernels.matmul.schedules import multiply_block
from tensorscript.backends.cpu.kernels.narrow.codings import PAIRS
from tensorscript.backends.cpu.kernels.narrow.rounding import paired, rounded_to_bfloat16
from tensorscript.backends.cpu.kernels.narrow.tiles import NarrowSteps
from tensorscript.backends.cpu.kernels.operands import Matrix
from tensorscript.backends.native import tir
from tensorscript.backends.native.tir import Index, Pointer, Value
from tensorscript.ir.ops import GROUP

_MOST_DEPTH = 256


def fits(queries: Matrix, keys: Matrix, depth: Index, values: Matrix, width: int) -> bool:
    steps = queries.column_stride, keys.row_stride, values.column_stride
    is_whole = tir.known(depth) in range(GROUP, _MOST_DEPTH + 1, GROUP) and width % GROUP == 0
    return is_whole and all(tir.known(step) == 1 for step in steps)


def rounded_rows(start: Pointer, stride: Index, rows: Index, most_rows: int, depth: int) -> Pointer:
    """Dense rows of words, on the stack."""
    words = tir.stack("bfloat16", most_rows * depth)
    with tir.loop(0, rows) as row, tir.loop(0, depth, GROUP) as at:
        words.store(row * depth + at, rounded_to_bfloat16(start.load(row * stride + at, GROUP)))
    return words.cast("float32")


def score(block: Block, queries: Pointer, keys: Matrix, depth: int) -> None:
    """`queries` are the block's rows, rounded."""
    start = keys.data + block.first_column * keys.column_stride
    rounded = rounded_rows(start, keys.column_stride, block.columns, block.width, depth)
    lhs = Matrix(queries + -block.first_row * (depth // 2), depth // 2, 1)
    rhs = Matrix(rounded + -block.first_column * (depth // 2), 1, depth // 2)
    _multiply(block, lhs, rhs, depth // 2)


def round_in_place(row: Pointer, count: Value) -> None:
    """The row's words take the first half of its room. Zeros follow its `count` items."""
    with tir.loop(0, count, GROUP) as at:
        items = row.load(at, GROUP, tir.first_lanes(count - at, GROUP))
        row.cast("bfloat16").store(at, rounded_to_bfloat16(items))


def weigh(block: Block, weights: Matrix, values: Matrix, count: Value, most: int) -> None:
    """`weights` are rounded, and `count` rows of the values are read."""
    lanes, pairs = GROUP // 2, ceil_div(count, 2)
    words = tir.stack("int32", most // 2 * block.max_columns)
    with tir.loop(0, pairs) as pair, tir.loop(0, block.columns, lanes) as column:
        first = values.data + (2 * pair * values.row_stride + block.first_column + column)
        second = first.load(values.row_stride, lanes, tir.broadcast(2 * pair + 1 < count, lanes))
        words.store(pair * block.max_columns + column, paired(first.load(0, lanes), second))
    rhs = Matrix(words.cast("float32") + -block.first_column, block.max_columns, 1)
    _multiply(block, weights, rhs, pairs)


def _multiply(block: Block, lhs: Matrix, rhs: Matrix, words: Index) -> None:
    multiply_block(
        block,
        lhs,
        rhs,
        words,
        NarrowSteps(PAIRS, rhs.data.cast("int32"), rhs.data.cast("bfloat16")),
    )
