"""Winograd's convolution, for constant 3x3 filters with many channels.

A square of 4x4 results takes 36 multiplications for each channel instead of 144, and one
of 2x2 takes 16 instead of 36. There are three passes: transform each square of the image,
multiply by the transformed filters in one batched matrix product, and transform back.
If the filters fit in the cache, each thread takes a few squares through all three passes.

The transforms would spread an infinity or a NaN over a whole square. So the products are
checked, and where one is not finite the direct schedule gives the results, from its own
copy of the filters.
"""

from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from tensorscript.backends.cpu.kernels.conv.direct import Direct
from tensorscript.backends.cpu.kernels.conv.padding import padded_copy, padded_items
from tensorscript.backends.cpu.kernels.conv.windows import Axis, axes_of
from tensorscript.backends.cpu.kernels.conv.winograd_transforms import (
    DTYPE,
    SIDES,
    back_transform,
    image_transform,
    transform_filters,
)
from tensorscript.backends.cpu.kernels.indices import (
    ceil_div,
    dense_strides,
    offset_of,
    product,
    unravel,
)
from tensorscript.backends.cpu.kernels.matmul.packing import (
    Steps,
    aligned_zeros,
    panel_width,
)
from tensorscript.backends.cpu.kernels.matmul.schedules import matmul
from tensorscript.backends.cpu.kernels.matmul.tiles import TILE_ROWS, product_cycles
from tensorscript.backends.cpu.kernels.operands import (
    Matrix,
    MatrixStore,
    Packed,
    Strided,
    WindowStore,
)
from tensorscript.backends.native import tir
from tensorscript.backends.native.support.threads import parallel_for
from tensorscript.backends.native.tir import Index, Pointer, Value
from tensorscript.ir import ops
from tensorscript.ir.types import dims_of, dtype_of

_LINE = panel_width(DTYPE)
_MIN_CHANNELS = 16
_USUAL_SIZE = 32  # of an image whose type does not say
_LOAD_ROWS = 12  # reading filters from memory takes as long as using them for so many rows
_MAX_COST_SHARE = 0.85
_LARGEST = 1e36  # a product that cannot overflow on the way back
_TRANSFORM_CYCLES = 3
_CHUNK_BYTES = 256 << 10  # of the stack, for the squares that one thread takes at a time


def _best_side(op: ops.ConvOp) -> int | None:
    batches, _, *space = (dim if isinstance(dim, int) else None for dim in dims_of(op.result))
    height, width = (_USUAL_SIZE if size is None else size for size in space)

    def cost(side: int, products: int) -> int:
        return products * ((batches or 1) * -(-height // side) * -(-width // side) + _LOAD_ROWS)

    side = min(SIDES, key=lambda side: cost(side, (side + 2) ** 2))
    return side if cost(side, (side + 2) ** 2) < _MAX_COST_SHARE * cost(1, 9) else None


class Winograd:
    """The schedule for Winograd's convolution, which falls back on `Direct`."""

    def __init__(self, op: ops.ConvOp) -> None:
        self.op, self.direct = op, Direct(op)

    def fits(self, is_constant: bool) -> bool:
        op, dims = self.op, dims_of(self.op.weight)
        is_plain = {op.groups.data, *op.strides.data, *op.dilations.data} == {1}
        if not (is_constant and is_plain and dims[2:] == (3, 3) and dtype_of(op.source) == DTYPE):
            return False
        is_wide = all(
            isinstance(n, int) and n >= _MIN_CHANNELS and n % _LINE == 0 for n in dims[:2]
        )
        return is_wide and _best_side(op) is not None

    def pack(self, weight: NDArray[Any]) -> tuple[NDArray[Any], Steps | None]:
        """Pack the direct schedule's filters, and then a matrix for each point of a square."""
        shape, steps = self.direct.packed_shape(weight), self.direct.unpacking_steps(weight)
        side, (filters, channels) = _best_side(self.op) or 0, weight.shape[:2]
        both = aligned_zeros([weight.size + (side + 2) ** 2 * filters * channels], weight.dtype)
        matrices = both[weight.size :].reshape(-1, filters // _LINE, channels, _LINE)
        tir.in_background(lambda: self.direct.fill(weight, both[: weight.size].reshape(shape)))
        tir.in_background(lambda: transform_filters(weight, side, matrices))
        return both, steps and [["crop", [weight.size]], ["reshape", shape], *steps]

    def scratch_bytes(self, source: Strided, weight: Packed | Strided) -> Index:
        squares = _Squares(self.op, source)
        rest = tir.maximum(squares.scratch_bytes, self.direct.scratch_bytes(source, weight))
        return squares.flag_bytes + rest

    def emit(
        self, source: Strided, weight: Packed | Strided, scratch: Pointer, store: WindowStore
    ) -> None:
        tir.mark_direct()
        squares = _Squares(self.op, source)
        failed, rest = scratch.cast("bool"), scratch + squares.flag_bytes

        def store_failed(batch: Value, position: Sequence[Value], *others: Any) -> None:
            with tir.if_(failed[squares.chunk_of(batch, position)]):
                store(batch, position, *others)

        is_finite = squares.run(weight.data, rest.cast(DTYPE), failed, store)
        with tir.if_(~is_finite, likely=False), tir.rarely():
            self.direct.emit(source, weight, rest, store_failed)


class _Squares:
    """The squares that cover the results, in chunks of `chunk` that go through the passes."""

    def __init__(self, op: ops.ConvOp, source: Strided) -> None:
        self.source, self.axes = source, axes_of(op, source, (3, 3))
        self.filters, self.channels = (int(dim or 0) for dim in dims_of(op.weight)[:2])
        self.side = _best_side(op) or 0
        self.span, self.points = self.side + 2, (self.side + 2) ** 2
        self.grid = [source.sizes[0], *(ceil_div(a.positions, self.side) for a in self.axes)]
        self.count = product(self.grid)
        self.stack_chunk = self._stack_chunk()
        self.chunk = tir.as_value(self.stack_chunk) if self.stack_chunk else self.count
        self.chunks = ceil_div(self.count, self.chunk) if self.stack_chunk else tir.as_value(1)
        self.flag_bytes = ceil_div(self.chunks, tir.CACHE_LINE) * tir.CACHE_LINE
        # The extra line keeps the points of one square out of each other's cache sets.
        self.image_stride = self.chunk * self.channels + _LINE
        self.product_stride = self.chunk * self.filters + _LINE
        self.room_items = self.points * (self.image_stride + self.product_stride)
        self.needs_copy = tir.known(source.strides[1]) != 1
        self.unpadded = [Axis(axis.size, 1, 1, 1, 0, 0) for axis in self.axes]
        self.copy_items = padded_items(source, self.unpadded) if self.needs_copy else 0
        items = self.channels + self.copy_items + (0 if self.stack_chunk else self.room_items)
        self.scratch_bytes = items * tir.item_size(DTYPE)
        self.lanes = tir.current_target().lanes(DTYPE)

    def _stack_chunk(self) -> int | None:
        """How many squares a thread takes at a time, unless the passes are over all of them."""
        point_bytes = self.points * tir.item_size(DTYPE)
        if point_bytes * self.channels * self.filters > tir.current_target().l2_bytes:
            return None
        most = _CHUNK_BYTES // (point_bytes * (self.channels + self.filters))
        chunk = min(most // TILE_ROWS, 4) * TILE_ROWS
        return None if chunk == 0 or tir.known(self.count < 4 * chunk) else chunk

    def chunk_of(self, batch: Value, position: Sequence[Value]) -> Index:
        place = [batch, *(index // self.side for index in position)]
        return offset_of(place, dense_strides(self.grid)) // self.chunk if self.stack_chunk else 0

    def run(self, weight: Pointer, scratch: Pointer, failed: Pointer, store: WindowStore) -> Value:
        """Whether no chunk failed. Scratch starts with a pixel of zeros, which is the padding."""
        tir.zero_bytes(scratch, self.channels * tir.item_size(DTYPE))
        image, all_finite = self.source, tir.stack("bool", 1)
        if self.needs_copy:
            image = padded_copy(image, self.unpadded, scratch + self.channels)
        all_finite[0] = True

        def run_chunks(start: Value, stop: Value) -> None:
            room = scratch + (self.channels + self.copy_items)
            if self.stack_chunk:
                room = tir.stack(DTYPE, tir.known(self.room_items) or 0)
            products = room + self.points * self.image_stride
            with tir.loop(start, stop) as number:
                self._transform_image(number * self.chunk, image, scratch, room)
                is_finite = self._multiply(room, weight, products)
                failed[number] = ~is_finite
                with tir.if_(is_finite, likely=True):
                    self._transform_back(number * self.chunk, products, store)
                with tir.else_():
                    all_finite[0] = False

        cycles = product_cycles(self.count, [self.points, self.channels, self.filters], DTYPE)
        parallel_for(self.chunks, run_chunks, cycles)
        return all_finite[0]

    def _for_each(self, count: Value, channels: int, body: Callable[[Value], None]) -> None:
        def part(start: Value, stop: Value) -> None:
            with tir.loop(start, stop) as row:
                body(row)

        cycles = count * (self.points * channels // self.lanes * _TRANSFORM_CYCLES)
        parallel_for(count, part, 0 if self.stack_chunk else cycles)

    def _transform_image(self, first: Value, image: Strided, zeros: Pointer, room: Pointer) -> None:
        down, across = self.axes

        def transform(row: Value) -> None:
            # The last chunk is filled up with copies of the last square.
            batch, top, left = unravel(tir.minimum(first + row, self.count - 1), self.grid)
            pixels = tir.stack("int64", self.points)
            x = tir.ramp(left * self.side - across.before, 1, self.span)
            with tir.loop(0, self.span) as line:
                y = top * self.side - down.before + line
                is_inside = (y >= 0) & (y < down.size) & (x >= 0) & (x < across.size)
                offsets = offset_of([batch, 0, y, x], image.strides) * tir.item_size(DTYPE)
                addresses = tir.select(is_inside, image.data.address + offsets, zeros.address)
                pixels.store(line * self.span, addresses)
            target = room + row * self.channels
            image_transform(self.side)(pixels, self.channels, target, self.image_stride)

        self._for_each(self.chunk, self.channels, transform)

    def _multiply(self, room: Pointer, weight: Pointer, products: Pointer) -> Value:
        """Whether all the products are finite."""
        is_finite, matrix_items = tir.stack("bool", 1), self.channels * self.filters
        is_finite[0] = True

        def operands(point: Value) -> tuple[Matrix, Packed, MatrixStore]:
            def store(row: Value, column: Value, vector: Value, mask: Value | None) -> None:
                products.store(point * self.product_stride + row * self.filters + column, vector)
                with tir.if_(~tir.all_lanes(abs(vector) < _LARGEST), likely=False):
                    is_finite[0] = False

            image = Matrix(room + point * self.image_stride, self.channels, 1)
            return image, Packed(weight + (9 + point) * matrix_items), store

        matmul(self.points, self.chunk, self.filters, self.channels, DTYPE, operands)
        return is_finite[0]

    def _transform_back(self, first: Value, products: Pointer, store: WindowStore) -> None:
        side, filters = self.side, self.filters

        def transform(row: Value) -> None:
            batch, *corner = unravel(first + row, self.grid)
            top, left = (index * side for index in corner)
            results = tir.stack(DTYPE, side * side * filters)
            back_transform(side)(products + row * filters, self.product_stride, filters, results)
            with (
                tir.loop(0, tir.minimum(self.axes[0].positions - top, side)) as y,
                tir.loop(0, tir.minimum(self.axes[1].positions - left, side)) as x,
                tir.loop(0, filters, self.lanes) as channel,
            ):
                vector = results.load((y * side + x) * filters + channel, self.lanes)
                store(batch, [top + y, left + x], channel, vector, None)

        self._for_each(tir.minimum(self.chunk, self.count - first), filters, transform)
