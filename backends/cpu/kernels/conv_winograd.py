"""Winograd's convolution, for constant 3x3 filters with many channels.

A square of 4x4 results takes 36 multiplications for each channel instead of 144, and one
of 2x2 takes 16 instead of 36. There are three passes: transform each square of the image,
multiply by the transformed filters in one batched matrix product, and transform back.

The transforms would spread an infinity or a NaN over a whole square. So the products are
checked, and if one is not finite the direct schedule runs instead, from its own filters.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyfromroots, polyval
from numpy.typing import NDArray

from tensorscript.backends.cpu import tir
from tensorscript.backends.cpu.kernels.conv_direct import Direct
from tensorscript.backends.cpu.kernels.indices import ceil_div, offset_of, product, unravel
from tensorscript.backends.cpu.kernels.matmul import matmul
from tensorscript.backends.cpu.kernels.operands import (
    Matrix,
    MatrixStore,
    Packed,
    Strided,
    WindowStore,
)
from tensorscript.backends.cpu.kernels.packing import Steps, aligned_zeros, pack_matrix, panel_width
from tensorscript.backends.cpu.kernels.padding import padded_copy, padded_items
from tensorscript.backends.cpu.kernels.threads import parallel_for
from tensorscript.backends.cpu.kernels.windows import Axis, axes_of
from tensorscript.backends.cpu.tir import Index, Pointer, Value
from tensorscript.ir import ops
from tensorscript.ir.types import dims_of, dtype_of

_DTYPE = "float32"
_LINE = panel_width(_DTYPE)
# Where the polynomials are evaluated, besides infinity. These round less than 1 and 2 do.
_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
_MIN_CHANNELS = 32
_USUAL_SIZE = 32  # of an image whose type does not say
_LOAD_ROWS = 8  # reading filters from memory takes as long as using them for so many rows
_MAX_COST_SHARE = 0.8
_LARGEST = 1e36  # a product that cannot overflow on the way back
_TRANSFORM_CYCLES = 3


@dataclass(frozen=True)
class _Transforms:
    """In one dimension, the results are `back @ ((filters @ weight) * (image @ items))`."""

    image: NDArray[Any]
    filters: NDArray[Any]
    back: NDArray[Any]


@functools.cache
def _transforms(side: int) -> _Transforms:
    """The Toom-Cook construction."""
    points = _POINTS[side]
    others = [polyfromroots([q for q in points if q != p]) for p in points]
    image = np.array([*(np.append(row, 0) for row in others), polyfromroots(points)])
    scales = np.array([polyval(p, row) for p, row in zip(points, others, strict=True)])
    filters = np.vstack([np.vander(points, 3, increasing=True) / scales[:, None], np.eye(3)[-1]])
    back = np.vstack([np.vander(points, side, increasing=True), np.eye(side)[-1]]).T
    return _Transforms(image, filters, back)


def _best_side(op: ops.ConvOp) -> int | None:
    batches, _, *space = (dim if isinstance(dim, int) else None for dim in dims_of(op.result))
    height, width = (_USUAL_SIZE if size is None else size for size in space)

    def cost(side: int, products: int) -> int:
        return products * ((batches or 1) * -(-height // side) * -(-width // side) + _LOAD_ROWS)

    side = min(_POINTS, key=lambda side: cost(side, (side + 2) ** 2))
    return side if cost(side, (side + 2) ** 2) < _MAX_COST_SHARE * cost(1, 9) else None


class Winograd:
    def __init__(self, op: ops.ConvOp) -> None:
        self.op, self.direct = op, Direct(op)

    def fits(self, is_constant: bool) -> bool:
        op, dims = self.op, dims_of(self.op.weight)
        is_plain = {op.groups.data, *op.strides.data, *op.dilations.data} == {1}
        if not (is_constant and is_plain and dims[2:] == (3, 3) and dtype_of(op.source) == _DTYPE):
            return False
        is_wide = all(
            isinstance(n, int) and n >= _MIN_CHANNELS and n % _LINE == 0 for n in dims[:2]
        )
        return is_wide and _best_side(op) is not None

    def pack(self, weight: NDArray[Any]) -> tuple[NDArray[Any], Steps | None]:
        """The direct schedule's filters, and then a packed matrix for each point of a square."""
        plain, steps = self.direct.pack(weight)
        filters = _transforms(_best_side(self.op) or 0).filters
        taps = weight.transpose(2, 3, 1, 0).reshape(9, -1)
        with np.errstate(all="ignore"):
            matrices = (np.kron(filters, filters) @ taps).astype(_DTYPE)
        both = aligned_zeros([plain.size + matrices.size], plain.dtype)
        both[: plain.size] = plain.ravel()
        both[plain.size :] = pack_matrix(matrices.reshape(-1, *weight.shape[1::-1])).ravel()
        return both, [["crop", [plain.size]], ["reshape", list(plain.shape)], *(steps or [])]

    def scratch_bytes(self, source: Strided, weight: Packed | Strided) -> Index:
        own = _Passes(self.op, source).scratch_items * tir.item_size(_DTYPE)
        return tir.maximum(own, self.direct.scratch_bytes(source, weight))

    def emit(
        self, source: Strided, weight: Packed | Strided, scratch: Pointer, store: WindowStore
    ) -> None:
        passes, room = _Passes(self.op, source), scratch.cast(_DTYPE)
        passes.transform_image(room)
        with tir.if_(passes.multiply(room, weight.data), likely=True):
            passes.transform_back(room, store)
        with tir.else_():
            self.direct.emit(source, weight, scratch, store)


class _Passes:
    """Scratch holds a pixel of zeros, then each point's matrix before and after the product."""

    def __init__(self, op: ops.ConvOp, source: Strided) -> None:
        self.source, self.axes = source, axes_of(op, source, (3, 3))
        self.filters, self.channels = (int(dim or 0) for dim in dims_of(op.weight)[:2])
        self.side = _best_side(op) or 0
        self.span = self.side + 2
        self.grid = [source.sizes[0], *(ceil_div(a.positions, self.side) for a in self.axes)]
        self.squares, self.points = product(self.grid), self.span**2
        # The extra line keeps the points of one square out of each other's cache sets.
        self.image_stride = self.squares * self.channels + _LINE
        self.product_stride = self.squares * self.filters + _LINE
        self.products_start = self.channels + self.points * self.image_stride
        self.copy_start = self.products_start + self.points * self.product_stride
        self.needs_copy = tir.known(source.strides[1]) != 1
        self.unpadded = [Axis(axis.size, 1, 1, 1, 0, 0) for axis in self.axes]
        copy_items = padded_items(source, self.unpadded) if self.needs_copy else 0
        self.scratch_items = self.copy_start + copy_items
        self.lanes = tir.current_target().lanes(_DTYPE)

    def _for_each_square(self, channels: int, body: Callable[[Value, list[Value]], None]) -> None:
        def part(start: Value, stop: Value) -> None:
            with tir.loop(start, stop) as square:
                body(square, unravel(square, self.grid))

        cycles = self.squares * (self.points * channels // self.lanes * _TRANSFORM_CYCLES)
        parallel_for(self.squares, part, cycles)

    def transform_image(self, room: Pointer) -> None:
        image, span = self.source, self.span
        if self.needs_copy:
            image = padded_copy(image, self.unpadded, room + self.copy_start)
        tir.zero_bytes(room, self.channels * tir.item_size(_DTYPE))
        down, across = self.axes

        def transform(square: Value, place: list[Value]) -> None:
            batch, top, left = place
            pixels, x = (
                tir.stack("int64", self.points),
                tir.ramp(left * self.side - across.before, 1, span),
            )
            with tir.loop(0, span) as row:
                y = top * self.side - down.before + row
                is_inside = (y >= 0) & (y < down.size) & (x >= 0) & (x < across.size)
                offsets = offset_of([batch, 0, y, x], image.strides) * tir.item_size(_DTYPE)
                pixels.store(
                    row * span, tir.select(is_inside, image.data.address + offsets, room.address)
                )
            target = room + (self.channels + square * self.channels)
            _image_transform(self.side)(pixels, self.channels, target, self.image_stride)

        self._for_each_square(self.channels, transform)

    def multiply(self, room: Pointer, weight: Pointer) -> Value:
        """Whether all the products are finite."""
        is_finite, matrix_items = tir.stack("bool", 1), self.channels * self.filters
        is_finite[0] = True

        def operands(point: Value) -> tuple[Matrix, Packed, MatrixStore]:
            products = room + (self.products_start + point * self.product_stride)

            def store(row: Value, column: Value, vector: Value, mask: Value | None) -> None:
                products.store(row * self.filters + column, vector)
                with tir.if_(~tir.all_lanes(abs(vector) < _LARGEST), likely=False):
                    is_finite[0] = False

            image = Matrix(room + (self.channels + point * self.image_stride), self.channels, 1)
            return image, Packed(weight + (9 + point) * matrix_items), store

        matmul(self.points, self.squares, self.filters, self.channels, _DTYPE, operands)
        return is_finite[0]

    def transform_back(self, room: Pointer, store: WindowStore) -> None:
        side, filters = self.side, self.filters

        def transform(square: Value, place: list[Value]) -> None:
            batch, top, left = place[0], place[1] * side, place[2] * side
            results = tir.stack(_DTYPE, side * side * filters)
            products = room + (self.products_start + square * filters)
            _back_transform(side)(products, self.product_stride, filters, results)
            with (
                tir.loop(0, tir.minimum(self.axes[0].positions - top, side)) as y,
                tir.loop(0, tir.minimum(self.axes[1].positions - left, side)) as x,
                tir.loop(0, filters, self.lanes) as channel,
            ):
                vector = results.load((y * side + x) * filters + channel, self.lanes)
                store(batch, [top + y, left + x], channel, vector, None)

        self._for_each_square(filters, transform)


def _combined(factors: Sequence[float], vectors: Sequence[Value]) -> Value:
    terms = sorted(zip(factors, vectors, strict=True), key=lambda term: term[0] != 1)
    first, *rest = (vector * float(factor) for factor, vector in terms if factor)
    return sum(rest, first)


def _transform_square(
    matrix: NDArray[Any], load: Callable[[Index], Value], store: Callable[[Index, Value], None]
) -> None:
    """`matrix @ square @ matrix.T`, on a square of vectors that are numbered in C order."""
    (count, span), lanes = matrix.shape, tir.current_target().lanes(_DTYPE)
    halfway = tir.stack(_DTYPE, count * span * lanes)
    with tir.loop(0, span) as x:
        column = [load(y * span + x) for y in range(span)]
        for y, factors in enumerate(matrix):
            halfway.store((y * span + x) * lanes, _combined(factors, column))
    with tir.loop(0, count) as line:
        row = [halfway.load((line * span + i) * lanes, lanes) for i in range(span)]
        for i, factors in enumerate(matrix):
            store(line * count + i, _combined(factors, row))


def _image_transform(side: int) -> tir.Function:
    lanes = tir.current_target().lanes(_DTYPE)

    def body(pixels: Pointer, channels: Value, target: Pointer, stride: Value) -> None:
        with tir.loop(0, channels, lanes) as channel:
            _transform_square(
                _transforms(side).image,
                lambda point: tir.pointer_at(pixels[point], _DTYPE).load(channel, lanes),
                lambda point, vector: target.store(point * stride + channel, vector),
            )

    return tir.function(
        ("winograd_image", side), ["int64*", "int64", "float32*", "int64"], [], body
    )


def _back_transform(side: int) -> tir.Function:
    lanes = tir.current_target().lanes(_DTYPE)

    def body(products: Pointer, stride: Value, filters: Value, results: Pointer) -> None:
        with tir.loop(0, filters, lanes) as channel:
            _transform_square(
                _transforms(side).back,
                lambda point: products.load(point * stride + channel, lanes),
                lambda pixel, vector: results.store(pixel * filters + channel, vector),
            )

    return tir.function(
        ("winograd_back", side), ["float32*", "int64", "int64", "float32*"], [], body
    )
