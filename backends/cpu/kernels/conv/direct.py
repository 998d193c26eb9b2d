"""Any convolution, as a matrix product whose rows are the windows. They are never copied.

The filters are packed as a matrix of [*window, channels] rows. With the image padded and
its channels last, a window is a few runs of adjacent items, which the register tiles read
in place. A weight that is not constant is packed on each call.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.backends.cpu.kernels.blocks import Block, Grid, for_each_block, strip_width
from tensorscript.backends.cpu.kernels.conv.padding import padded_copy, padded_items
from tensorscript.backends.cpu.kernels.conv.windows import (
    Axis,
    axes_of,
    drain_windows,
    sum_dtype,
    weight_sizes,
)
from tensorscript.backends.cpu.kernels.indices import (
    ceil_div,
    dense_strides,
    nest,
    offset_of,
    product,
    unravel,
)
from tensorscript.backends.cpu.kernels.matmul import tiles
from tensorscript.backends.cpu.kernels.matmul.packing import (
    Steps,
    aligned_zeros,
    packed_offset,
    panel_width,
)
from tensorscript.backends.cpu.kernels.operands import Packed, Strided, WindowStore
from tensorscript.backends.native import tir
from tensorscript.backends.native.support.threads import parallel_for
from tensorscript.backends.native.tir import Index, Pointer, Value
from tensorscript.ir import ops
from tensorscript.ir.types import dtype_of

_HIDING_DEPTH = 64  # sums of so many terms take far longer than the code around their tiles


class Direct:
    """The schedule that fits every convolution."""

    def __init__(self, op: ops.ConvOp) -> None:
        self.op = op
        self.groups = op.groups.data
        self.dtype = sum_dtype(dtype_of(op.source))

    def fits(self, is_constant: bool) -> bool:
        return True

    def pack(self, weight: NDArray[Any]) -> tuple[NDArray[Any], Steps | None]:
        """Pack the weight as [groups, panels, window * channels, width]."""
        packed = aligned_zeros(self.packed_shape(weight), np.dtype(self.dtype))
        tir.in_background(lambda: self.fill(weight, packed))
        return packed, self.unpacking_steps(weight)

    def packed_shape(self, weight: NDArray[Any]) -> list[int]:
        width, depth = panel_width(self.dtype), math.prod(weight.shape[1:])
        return [self.groups, -(-len(weight) // (self.groups * width)), depth, width]

    def fill(self, weight: NDArray[Any], packed: NDArray[Any]) -> None:
        each, width = len(weight) // self.groups, packed.shape[-1]
        filters = weight.reshape(self.groups, each, *weight.shape[1:])
        columns = np.moveaxis(filters, (2, 1), (-2, -1))
        for number, start in enumerate(range(0, each, width)):
            panel = packed[:, number].reshape(*columns.shape[:-1], width)
            panel[..., : each - start] = columns[..., start : start + width]

    def unpacking_steps(self, weight: NDArray[Any]) -> Steps | None:
        filters, channels, *window = weight.shape
        each, depth = filters // self.groups, channels * math.prod(window)
        steps: Steps = [
            ["transpose", [0, 1, 3, 2]],
            ["reshape", [self.groups, -1, depth]],
            ["crop", [self.groups, each, depth]],
            ["reshape", [filters, *window, channels]],
            ["transpose", [0, weight.ndim - 1, *range(1, weight.ndim - 1)]],
        ]
        return steps if weight.dtype == self.dtype and weight.size else None

    def scratch_bytes(self, source: Strided, weight: Packed | Strided) -> Index:
        items = self._weight_room(weight)
        if self._needs_copy(source):
            items = items + padded_items(source, self._axes(source, weight))
        return items * tir.item_size(self.dtype)

    def emit(
        self, source: Strided, weight: Packed | Strided, scratch: Pointer, store: WindowStore
    ) -> None:
        filters, channels, *window = weight_sizes(self.op, weight)
        if (tir.known(product([channels, *window])) or 0) >= _HIDING_DEPTH:
            tir.mark_direct()
        if tir.known(filters) == 0:
            return
        axes, room = self._axes(source, weight), scratch.cast(self.dtype)
        packed = weight.data.cast(self.dtype) if isinstance(weight, Packed) else room
        if isinstance(weight, Strided):
            self._pack_at_run_time(weight, room)
        image = source
        if self._needs_copy(source):
            image = padded_copy(source, axes, room + self._weight_room(weight))
        sizes = [source.sizes[0], *(axis.positions for axis in axes)]
        each, depth = filters // self.groups, product([channels, *window])

        def compute(block: Block) -> None:
            def window_start(row: Value) -> Pointer:
                batch, *position = unravel(row, sizes)
                corner = [index * axis.stride for index, axis in zip(position, axes, strict=True)]
                return image.data + offset_of(
                    [batch, block.batch * channels, *corner], image.strides
                )

            matrix = packed + block.batch * self._group_items(weight)
            panels = tiles.constant_panels(block, matrix, depth)
            addresses = tiles.row_addresses(block, window_start)
            multiply_windows(block, addresses, window_loops(image, axes, channels), panels)
            drain_windows(block, sizes, block.batch * each, source.data.dtype, store)

        grid = Grid(self.groups, product(sizes), each, self.dtype, tiles.TILE_ROWS, depth)
        computed = self.groups * ceil_div(each, panel_width(self.dtype)) * panel_width(self.dtype)
        for_each_block(
            grid, tiles.product_cycles(grid.rows, [computed, depth], self.dtype), compute
        )

    def _axes(self, source: Strided, weight: Packed | Strided) -> list[Axis]:
        return axes_of(self.op, source, weight_sizes(self.op, weight)[2:])

    def _needs_copy(self, source: Strided) -> bool:
        return any(self.op.before.data + self.op.after.data) or source.data.dtype != self.dtype

    def _group_items(self, weight: Packed | Strided) -> Value:
        filters, *rest = weight_sizes(self.op, weight)
        # Tiles read whole strips unless they know the number of filters.
        unit = strip_width(self.dtype) if tir.known(filters) is None else panel_width(self.dtype)
        return product([ceil_div(filters // self.groups, unit), unit, *rest])

    def _weight_room(self, weight: Packed | Strided) -> Index:
        return 0 if isinstance(weight, Packed) else self.groups * self._group_items(weight)

    def _pack_at_run_time(self, weight: Strided, packed: Pointer) -> None:
        filters, channels, *window = weight.sizes
        depth, row_strides = product([channels, *window]), dense_strides([*window, channels])

        def pack_filters(start: Value, stop: Value) -> None:
            with tir.loop(start, stop) as number:
                group, column = tir.split_index(number, filters // self.groups)
                matrix = packed + group * self._group_items(weight)
                with nest([*window, channels]) as place:
                    item = weight.data[offset_of([number, place[-1], *place[:-1]], weight.strides)]
                    row = offset_of(place, row_strides)
                    matrix[packed_offset(row, column, depth, self.dtype)] = item.cast(self.dtype)

        tir.zero_bytes(packed, self._weight_room(weight) * tir.item_size(self.dtype))
        parallel_for(filters, pack_filters, filters * depth)


def window_loops(
    image: Strided, axes: Sequence[Axis], channels: Index
) -> list[tuple[Index, Index]]:
    """The count and stride of each loop over a window, outermost first. Neighbours may merge."""
    loops = [(a.width, s * a.dilation) for a, s in zip(axes, image.strides[2:], strict=True)]
    merged: list[tuple[Index, Index]] = []
    for count, stride in [*loops, (channels, image.strides[1])]:
        if tir.known(count) == 1:
            continue
        if merged and tir.known(tir.as_value(merged[-1][1]) == count * stride):
            count = count * merged.pop()[0]
        merged.append((count, stride))
    return [(1, 1)] * (2 - len(merged)) + merged


def multiply_windows(
    block: Block, addresses: Pointer, loops: list[tuple[Index, Index]], panels: tiles.Panels
) -> None:
    """The tiles take the two innermost loops, or one if the filters would leave the cache."""
    (runs, run_stride), (depth, step) = loops[-2:]
    outer = loops[:-2]
    if tir.known(
        tir.as_value(runs * depth * panels.steps.lines) > tiles.max_depth(block.grid.dtype)
    ):
        outer, runs = loops[:-1], 1
    counts = [count for count, _ in outer]
    with tir.loop(0, product(counts)) as number:
        offset = offset_of(unravel(number, counts), [stride for _, stride in outer])
        rows = tiles.Rows(addresses, offset, step, depth, runs, run_stride)
        tiles.multiply(
            block, rows, tiles.advanced(block, panels, number * runs * depth), number > 0
        )
