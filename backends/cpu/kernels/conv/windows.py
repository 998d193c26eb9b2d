"""What convolution and pooling share: where windows lie, and reducing each channel's window."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from tensorscript.backends.cpu.kernels.blocks import Block, Grid, for_each_block
from tensorscript.backends.cpu.kernels.indices import (
    ceil_div,
    dense_strides,
    load_strided,
    offset_of,
    product,
    unravel,
)
from tensorscript.backends.cpu.kernels.operands import Packed, Strided, WindowStore
from tensorscript.backends.native import tir
from tensorscript.backends.native.math import elementwise
from tensorscript.backends.native.tir import Index, Value
from tensorscript.ir import ops
from tensorscript.ir.types import dims_of

# (total, items, tap of the window, first channel, mask) to the new total.
Combine = Callable[[Value, Value, Value, Value, Value | None], Value]


def sum_dtype(dtype: str) -> str:
    return "float32" if dtype == "float16" else dtype


@dataclass(frozen=True)
class Axis:
    """How a window slides along one axis of space."""

    size: Index
    width: Index
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def padded(self) -> Index:
        return self.size + (self.before + self.after)

    @property
    def positions(self) -> Value:
        span = (self.width - 1) * self.dilation + 1
        return tir.maximum((self.padded - span) // self.stride + 1, 0)

    def taps_inside(self, start: Value) -> tuple[Index, Index]:
        """The range of a window's taps that are not padding."""
        first = ceil_div(tir.maximum(-start, 0), self.dilation) if self.before else 0
        room = ceil_div(tir.maximum(self.size - start, 0), self.dilation)
        return first, tir.minimum(room, self.width) if self.after else self.width


def axes_of(op: ops.SlidingOp, source: Strided, window: Sequence[Index]) -> list[Axis]:
    settings = op.strides.data, op.dilations.data, op.before.data, op.after.data
    return [Axis(*each) for each in zip(source.sizes[2:], window, *settings, strict=True)]


def weight_sizes(op: ops.ConvOp, weight: Packed | Strided) -> Sequence[Index]:
    if isinstance(weight, Strided):
        return weight.sizes
    return [dim for dim in dims_of(op.weight) if isinstance(dim, int)]


def drain_windows(
    block: Block, sizes: Sequence[Index], first_channel: Index, dtype: str, store: WindowStore
) -> None:
    """Feed the epilogue from a block whose rows count through `sizes`: batches and positions."""

    def store_row(row: Value, column: Value, vector: Value, mask: Value | None) -> None:
        batch, *position = unravel(row, sizes)
        store(batch, position, first_channel + column, elementwise.convert(vector, dtype), mask)

    block.drain(store_row)


def reduce_windows(
    source: Strided, axes: Sequence[Axis], start: tir.Operand, combine: Combine, store: WindowStore
) -> None:
    """Reduce the window of each channel, a strip of channels at a time. Padding is left out."""
    batches, channels = source.sizes[:2]
    if tir.known(channels) == 0:
        return
    dtype = sum_dtype(source.data.dtype)
    lanes = tir.current_target().lanes(dtype)
    sizes = [batches, *(axis.positions for axis in axes)]
    widths = [axis.width for axis in axes]

    def reduce_row(block: Block, row: Value) -> None:
        batch, *position = unravel(block.first_row + row, sizes)
        columns = range(0, block.max_columns, lanes)
        is_whole = tir.known(channels % block.width) == 0
        masks = [None if is_whole else tir.first_lanes(block.columns - c, lanes) for c in columns]
        totals = [tir.Variable(tir.broadcast(start, lanes, dtype)) for _ in columns]
        with ExitStack() as loops:
            taps, place = [], []
            for axis, index in zip(axes, position, strict=True):
                corner = index * axis.stride - axis.before
                taps.append(loops.enter_context(tir.loop(*axis.taps_inside(corner))))
                place.append(corner + taps[-1] * axis.dilation)
            tap = offset_of(taps, dense_strides(widths))
            for column, mask, total in zip(columns, masks, totals, strict=True):
                channel = block.first_column + column
                first = source.data + offset_of([batch, channel, *place], source.strides)
                items = load_strided(first, source.strides[1], lanes, mask).cast(dtype)
                total.set(combine(total.get(), items, tap, channel, mask))
        for column, total in zip(columns, totals, strict=True):
            block.results.store(row * block.width + column, total.get())

    def compute(block: Block) -> None:
        with tir.loop(0, block.rows) as row:
            reduce_row(block, row)
        drain_windows(block, sizes, 0, source.data.dtype, store)

    cycles = product([*sizes, *widths, ceil_div(channels, lanes), 2])
    for_each_block(Grid(1, product(sizes), channels, dtype, 1, 1), cycles, compute)
