"""Small windows of each channel, for a segment of a line of results at a time.

Neighbouring windows overlap, so each pixel is loaded once for all the totals that need it.
The pixels' addresses come from a table, in which padding points to a pixel of its own.
"""

import math
from collections.abc import Sequence

from tensorscript.backends.cpu.kernels.blocks import LEAST_BANDED_ROWS
from tensorscript.backends.cpu.kernels.conv.windows import Axis, Combine, reduce_windows, sum_dtype
from tensorscript.backends.cpu.kernels.indices import (
    ceil_div,
    offset_of,
    product,
    tail_mask,
    unravel,
)
from tensorscript.backends.cpu.kernels.operands import Strided, WindowStore
from tensorscript.backends.native import tir
from tensorscript.backends.native.math import elementwise
from tensorscript.backends.native.support.threads import parallel_for
from tensorscript.backends.native.tir import Pointer, Value

_MOST_TOTALS = 8
_MOST_WIDTH = 7
_MOST_LINES = 49  # of one window
_MOST_PIXELS = 32  # of one line of a segment
_CHUNK = 128  # channels


def reduce_each_channel(
    source: Strided, axes: Sequence[Axis], start: float, combine: Combine, store: WindowStore
) -> None:
    """Reduce each channel's windows: by segments if they fit, and otherwise one at a time."""
    widths = [tir.known(axis.width) or 0 for axis in axes]
    is_small = 0 < widths[-1] <= _MOST_WIDTH and 0 < math.prod(widths[:-1]) <= _MOST_LINES
    if is_small and tir.known(source.strides[1]) == 1:
        segments = _Segments(source, axes, widths, start, combine)
        if segments.pixels <= _MOST_PIXELS:
            segments.emit(store)
            return
    reduce_windows(source, axes, start, combine, store)


class _Segments:
    def __init__(
        self,
        source: Strided,
        axes: Sequence[Axis],
        widths: list[int],
        start: float,
        combine: Combine,
    ) -> None:
        self.source, self.start, self.combine = source, start, combine
        (*self.outer, self.last), (*self.heights, self.width) = axes, widths
        self.lines, self.dtype = math.prod(self.heights), sum_dtype(source.data.dtype)
        self.lanes = tir.current_target().lanes(self.dtype)
        length = tir.known(self.last.positions) or _MOST_TOTALS
        self.length = -(-length // -(-length // _MOST_TOTALS))
        self.pixels = self._pixel(self.length - 1, self.width - 1) + 1

    def _pixel(self, result: int, tap: int) -> int:
        return result * self.last.stride + tap * self.last.dilation

    def emit(self, store: WindowStore) -> None:
        batches, channels = self.source.sizes[:2]
        lines = [batches, *(axis.positions for axis in self.outer)]
        places, chunks = (
            [*lines, ceil_div(self.last.positions, self.length)],
            ceil_div(channels, _CHUNK),
        )
        rows = product([*lines, self.last.positions])

        def part(first: Value, stop: Value) -> None:
            padding = tir.stack(self.source.data.dtype, _CHUNK)
            padding.store(0, tir.constant(self.start, padding.dtype, _CHUNK))
            with tir.loop(first, stop) as number:
                # Threads divide the work as the products before and after do.
                if tir.known(rows < LEAST_BANDED_ROWS):
                    chunk, *place = unravel(number, [chunks, *places])
                else:
                    *place, chunk = unravel(number, [*places, chunks])
                place[-1] *= self.length
                self._segment(place, chunk * _CHUNK, padding, store)

        cycles = product([rows, ceil_div(channels, self.lanes), self.lines * self.width + 4])
        parallel_for(product([*places, chunks]), part, cycles, outlined=True)

    def _segment(
        self, place: list[Value], first: Value, padding: Pointer, store: WindowStore
    ) -> None:
        batch, *outer, left = place
        channels, table = self.source.sizes[1], self._addresses(place, first, padding)
        count, results = (
            tir.minimum(channels - first, _CHUNK),
            tir.stack(self.dtype, self.length * _CHUNK),
        )
        with tir.loop(0, count, self.lanes) as channel:
            mask = tail_mask(first + channel, channels, self.lanes)
            for number, total in enumerate(self._totals(table, channel, first + channel, mask)):
                results.store(number * _CHUNK + channel, total)
        with (
            tir.loop(0, tir.minimum(self.last.positions - left, self.length)) as x,
            tir.loop(0, count, self.lanes) as channel,
        ):
            vector = elementwise.convert(
                results.load(x * _CHUNK + channel, self.lanes), padding.dtype
            )
            mask = tail_mask(first + channel, channels, self.lanes)
            store(batch, [*outer, left + x], first + channel, vector, mask)

    def _addresses(self, place: list[Value], channel: Value, padding: Pointer) -> Pointer:
        batch, *outer, left = place
        room = 1 << (self.pixels - 1).bit_length()
        table, size = tir.stack("int64", self.lines * _MOST_PIXELS), tir.item_size(padding.dtype)
        x = tir.ramp(left * self.last.stride - self.last.before, 1, room)
        with tir.loop(0, self.lines) as line:
            is_inside, position = (x >= 0) & (x < self.last.size), []
            for axis, at, tap in zip(self.outer, outer, unravel(line, self.heights), strict=True):
                position.append(at * axis.stride - axis.before + tap * axis.dilation)
                is_inside &= (position[-1] >= 0) & (position[-1] < axis.size)
            offsets = offset_of([batch, channel, *position, x], self.source.strides) * size
            addresses = tir.select(is_inside, self.source.data.address + offsets, padding.address)
            table.store(line * _MOST_PIXELS, addresses)
        return table

    def _totals(
        self, table: Pointer, offset: Value, channel: Value, mask: Value | None
    ) -> list[Value]:
        first = tir.constant(self.start, self.dtype, self.lanes)
        totals = [tir.Variable(first) for _ in range(self.length)]
        with tir.loop(0, self.lines) as line:
            for pixel in range(self.pixels):
                start = tir.pointer_at(table[line * _MOST_PIXELS + pixel], self.source.data.dtype)
                items = start.load(offset, self.lanes, mask).cast(self.dtype)
                for number, total in enumerate(totals):
                    for tap in range(self.width):
                        if self._pixel(number, tap) == pixel:
                            where = line * self.width + tap, channel, mask
                            total.set(self.combine(total.get(), items, *where))
        return [total.get() for total in totals]
