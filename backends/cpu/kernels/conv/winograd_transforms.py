"""The transforms of Winograd's convolution, for squares of 2x2 or 4x4 results and 3x3 filters."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.backends.native import tir
from tensorscript.backends.native.tir import Index, Pointer, Value

DTYPE = "float32"
# Where the polynomials are evaluated, besides infinity. These round less than 1 and 2 do.
_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
SIDES = tuple(_POINTS)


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
    others = [np.poly([q for q in points if q != p])[::-1] for p in points]
    image = np.array([*(np.append(row, 0) for row in others), np.poly(points)[::-1]])
    scales = np.array([np.polyval(row[::-1], p) for p, row in zip(points, others, strict=True)])
    filters = np.vstack([np.vander(points, 3, increasing=True) / scales[:, None], np.eye(3)[-1]])
    back = np.vstack([np.vander(points, side, increasing=True), np.eye(side)[-1]]).T
    return _Transforms(image, filters, back)


def transform_filters(weight: NDArray[Any], side: int, packed: NDArray[Any]) -> None:
    """Fill a packed [channels, filters] matrix for each point of a square.

    A panel at a time stays in the cache, and its products are too small for BLAS to start threads.
    """
    filters, width = _transforms(side).filters, packed.shape[-1]
    square = np.kron(filters, filters)
    with np.errstate(all="ignore"):
        for panel, start in enumerate(range(0, len(weight), width)):
            blocks = weight[start : start + width].reshape(width, -1, width, 9)
            taps = blocks.transpose(1, 3, 2, 0).astype("float64", order="C")
            points = square @ taps.reshape(-1, 9, width * width)
            packed[:, panel].reshape(len(square), -1, width * width)[:] = points.swapaxes(0, 1)


def _combined(factors: Sequence[float], vectors: Sequence[Value]) -> Value:
    terms = sorted(zip(factors, vectors, strict=True), key=lambda term: term[0] != 1)
    first, *rest = (vector * float(factor) for factor, vector in terms if factor)
    return sum(rest, first)


def _transform_square(
    matrix: NDArray[Any], load: Callable[[Index], Value], store: Callable[[Index, Value], None]
) -> None:
    """`matrix @ square @ matrix.T`, on a square of vectors that are numbered in C order."""
    (count, span), lanes = matrix.shape, tir.current_target().lanes(DTYPE)
    halfway = tir.stack(DTYPE, count * span * lanes)
    with tir.loop(0, span) as x:
        column = [load(y * span + x) for y in range(span)]
        for y, factors in enumerate(matrix):
            halfway.store((y * span + x) * lanes, _combined(factors, column))
    with tir.loop(0, count) as line:
        row = [halfway.load((line * span + i) * lanes, lanes) for i in range(span)]
        for i, factors in enumerate(matrix):
            store(line * count + i, _combined(factors, row))


def image_transform(side: int) -> tir.Function:
    """The input transform: from a table of pixel addresses to a row of channels for each point."""
    lanes = tir.current_target().lanes(DTYPE)

    def body(pixels: Pointer, channels: Value, target: Pointer, stride: Value) -> None:
        with tir.loop(0, channels, lanes) as channel:
            _transform_square(
                _transforms(side).image,
                lambda point: tir.pointer_at(pixels[point], DTYPE).load(channel, lanes),
                lambda point, vector: target.store(point * stride + channel, vector),
            )

    return tir.function(
        ("winograd_image", side), ["int64*", "int64", "float32*", "int64"], [], body
    )


def back_transform(side: int) -> tir.Function:
    """The output transform: from each point's row of products to the square's pixels, in order."""
    lanes = tir.current_target().lanes(DTYPE)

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
