"""Sliding windows with vectors along the last axis of space, for when channels are too few.

The image is copied plane by plane, with its padding and some slack, so that every load is a
whole vector. A chunk of one output line is then held in registers while the taps pass.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tensorscript.backends.cpu.kernels.conv.padding import padded_items, padded_planes
from tensorscript.backends.cpu.kernels.conv.pooling import reduction_of
from tensorscript.backends.cpu.kernels.conv.windows import Axis, axes_of, sum_dtype
from tensorscript.backends.cpu.kernels.indices import (
    ceil_div,
    load_strided,
    nest,
    offset_of,
    product,
    unravel,
)
from tensorscript.backends.cpu.kernels.matmul.tiles import multiply_add
from tensorscript.backends.cpu.kernels.operands import Strided, WindowStore
from tensorscript.backends.native import tir
from tensorscript.backends.native.math import elementwise
from tensorscript.backends.native.support.threads import parallel_for
from tensorscript.backends.native.tir import Index, Pointer, Value
from tensorscript.ir import ops
from tensorscript.ir.types import dims_of

# (total, items, output channel, position in its [channels, *window]) to the new total.
Combine = Callable[[Value, Value, Value, Sequence[Value]], Value]

_FEW_CHANNELS = 8
_SHORT_LINE = 8
_SUMS = 8  # registers of totals
_MAX_VECTORS = 4
_MAX_SHUFFLED_STRIDE = 4


def fits(op: ops.SlidingOp, has_channels_last: bool) -> bool:
    """Whether vectors along lines would be fuller, or cheaper to load, than across channels."""
    dims = dims_of(op.result)
    channels, length = dims[1], dims[-1]
    if isinstance(length, int) and length < _SHORT_LINE:
        return False
    if isinstance(op, ops.ConvOp) and dims_of(op.weight)[:2] != (op.groups.data, 1):
        filters = dims_of(op.weight)[0]
        return isinstance(filters, int) and 0 < filters <= _FEW_CHANNELS * op.groups.data
    return not has_channels_last or (isinstance(channels, int) and channels <= _FEW_CHANNELS)


@dataclass(frozen=True)
class Lines:
    """The schedule that computes a window operation one output line at a time.

    Each of `groups` groups makes `outputs` channels from `inputs` channels. `start` is each total's
    first value, and that of the padding.
    """

    source: Strided
    axes: Sequence[Axis]
    start: tir.Operand
    combine: Combine
    groups: Index
    inputs: Index = 1
    outputs: int = 1

    @property
    def _dtype(self) -> str:
        return sum_dtype(self.source.data.dtype)

    @property
    def _lanes(self) -> int:
        return tir.current_target().lanes(self._dtype)

    @property
    def _vectors(self) -> int:
        most = min(max(_SUMS // self.outputs, 1), _MAX_VECTORS)
        return min(most, tir.known(ceil_div(self.axes[-1].positions, self._lanes)) or most)

    @property
    def _slack(self) -> int:
        return self._vectors * self._lanes * self.axes[-1].stride

    def scratch_bytes(self) -> Index:
        return (padded_items(self.source, self.axes) + self._slack) * tir.item_size(self._dtype)

    def emit(self, scratch: Pointer, store: WindowStore) -> None:
        room, chunk = scratch.cast(self._dtype), self._vectors * self._lanes
        image = padded_planes(self.source, self.axes, self.start, room)
        tir.zero_bytes(
            room + padded_items(self.source, self.axes), self._slack * tir.item_size(self._dtype)
        )
        *outer, length = (axis.positions for axis in self.axes)
        sizes = [self.source.sizes[0], self.groups, *outer, ceil_div(length, chunk)]

        def chunks(first: Value, stop: Value) -> None:
            with tir.loop(first, stop) as number:
                batch, group, *position = unravel(number, sizes)
                position[-1] = position[-1] * chunk
                corner = [i * axis.stride for i, axis in zip(position, self.axes, strict=True)]
                offset = offset_of([batch, group * self.inputs, *corner], image.strides)
                window = replace(image, data=image.data + offset)
                results = self._reduce_chunk(window, group * self.outputs)
                self._drain(results, batch, group * self.outputs, position, store)

        taps = [self.inputs, *(axis.width for axis in self.axes)]
        parallel_for(product(sizes), chunks, product([*sizes, *taps, _SUMS]))

    def _reduce_chunk(self, window: Strided, channel: Value) -> Pointer:
        lanes, stride, vectors = self._lanes, self.axes[-1].stride, range(self._vectors)
        first = tir.broadcast(self.start, lanes, self._dtype)
        totals = [[tir.Variable(first) for _ in vectors] for _ in range(self.outputs)]
        steps = [s * axis.dilation for s, axis in zip(window.strides[2:], self.axes, strict=True)]
        with nest([self.inputs, *(axis.width for axis in self.axes)]) as tap:
            line = window.data + offset_of(tap, [window.strides[1], *steps])
            loaded = [_load_every(line + i * lanes * stride, stride, lanes) for i in vectors]
            for output, row in enumerate(totals):
                for total, items in zip(row, loaded, strict=True):
                    total.set(self.combine(total.get(), items, channel + output, tap))
        results = tir.stack(self._dtype, self.outputs * len(vectors) * lanes)
        for number, total in enumerate(total for row in totals for total in row):
            results.store(number * lanes, total.get())
        return results

    def _drain(
        self,
        results: Pointer,
        batch: Value,
        channel: Value,
        position: list[Value],
        store: WindowStore,
    ) -> None:
        lanes, chunk, length = self._lanes, self._vectors * self._lanes, self.axes[-1].positions
        *outer, first = position
        count = tir.minimum(length - first, chunk)
        with tir.loop(0, self.outputs) as output, tir.loop(0, count, lanes) as x:
            vector = results.load(output * chunk + x, lanes)
            mask = None if tir.known(length % lanes) == 0 else tir.first_lanes(count - x, lanes)
            narrowed = elementwise.convert(vector, self.source.data.dtype)
            store(batch, [*outer, first + x], channel + output, narrowed, mask)


def _load_every(start: Pointer, stride: int, lanes: int) -> Value:
    if 1 < stride <= _MAX_SHUFFLED_STRIDE:
        return tir.shuffle(start.load(0, lanes * stride), range(0, lanes * stride, stride))
    return load_strided(start, stride, lanes)


def for_pool(op: ops.PoolOp, source: Strided) -> Lines:
    return Lines(source, axes_of(op, source, op.window.data), *reduction_of(op), source.sizes[1])


def for_convolution(op: ops.ConvOp, source: Strided, weight: Strided) -> Lines:
    def combine(total: Value, items: Value, output: Value, tap: Sequence[Value]) -> Value:
        factor = weight.data[offset_of([output, *tap], weight.strides)]
        return multiply_add(factor.cast(total.dtype), items, total)

    (filters, inputs, *window), groups = weight.sizes, op.groups.data
    outputs = tir.known(filters // groups) or 1
    return Lines(source, axes_of(op, source, window), 0, combine, groups, inputs, outputs)
