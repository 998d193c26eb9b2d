"""The layout of a right-hand matrix: panels of columns, each one cache line wide.

A [depth, columns] matrix becomes [panels, depth, width], with zeros after the last column.
A kernel then reads each panel in order, and takes as many at once as its registers allow,
so the one layout serves every target. float32 weights that came from 16 bits, as many do, are
kept in 16 bits, and widened as they are loaded. That loses nothing.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.backends.cpu.kernels.indices import load_strided
from tensorscript.backends.cpu.kernels.operands import Matrix
from tensorscript.backends.native import tir
from tensorscript.backends.native.passes.halves import is_bfloat16_exact
from tensorscript.backends.native.tir import Index, Pointer, Value
from tensorscript.backends.native.tir.spare_memory import spare_zeros

Steps = list[list[Any]]  # for `backends.runtime.unpacking`

_LEAST_NARROWED_BYTES = 256 << 10  # a smaller matrix comes from the cache
_PIECE_ITEMS = 4 << 20  # a larger matrix is packed by several threads
_LOST_IN_FLOAT16 = (1 << 13) - 1


def panel_width(dtype: str) -> int:
    return tir.CACHE_LINE // tir.item_size(dtype)


class _Arena:
    """Memory for a module's packed weights, in slabs that grow.

    NumPy asks for huge pages for a large one, and weights stream faster from those.
    """

    def __init__(self) -> None:
        self._room, self._taken = np.empty(0, "uint8"), 0

    def take(self, size: int) -> NDArray[np.uint8]:
        if (spare := spare_zeros(size)) is not None:
            self._taken += size
            return spare
        if len(self._room) < size + tir.CACHE_LINE:
            self._room = np.zeros(max(size + tir.CACHE_LINE, self._taken), "uint8")
        start = -self._room.ctypes.data % tir.CACHE_LINE
        taken, self._room = self._room[start : start + size], self._room[start + size :]
        self._taken += size
        return taken


def aligned_zeros(shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    arena: _Arena = tir.current_module().memo.setdefault(_Arena, _Arena())
    return arena.take(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)


def narrowed(matrix: NDArray[Any]) -> NDArray[Any]:
    """The matrix in 16 bits, if it is large and no bit is lost, and otherwise as it is.

    The 16 bits are the upper halves of its items, in uint16, or else float16.
    """
    if matrix.dtype != "float32" or matrix.nbytes < _LEAST_NARROWED_BYTES:
        return matrix
    bits, target = matrix.view("uint32"), tir.current_target()
    if is_bfloat16_exact(matrix):
        return bits[..., None].view("uint16")[..., 1]  # every target is little-endian
    if ("f16c" in target.features or not target.is_x86) and not (
        bits[0, :64] & _LOST_IN_FLOAT16
    ).any():
        with np.errstate(over="ignore"):
            halves = matrix.astype("float16")
        if np.array_equal(halves, matrix):
            return halves
    return matrix


def pack_matrix(
    matrix: NDArray[Any],
    dtype: str | None = None,
    run: Callable[[Callable[[], None]], None] = operator.call,
) -> NDArray[Any]:
    """Pack the last two axes, for sums of this dtype. `run` gets the jobs that fill the result."""
    *batch, depth, columns = matrix.shape
    width = panel_width(dtype or matrix.dtype.name)
    whole, rest = divmod(columns, width)
    packed = aligned_zeros([*batch, whole + bool(rest), depth, width], matrix.dtype)
    panels = matrix[..., : whole * width].reshape(*batch, depth, whole, width)
    target, source = packed[..., :whole, :, :], panels.swapaxes(-3, -2)
    step = _PIECE_ITEMS // max(depth * width, 1) + 1
    for start in range(0, whole, step):
        piece = np.s_[..., start : start + step, :, :]
        run(partial(np.copyto, target[piece], source[piece]))
    if rest:
        packed[..., whole, :, :rest] = matrix[..., whole * width :]
    return packed


def unpacking_steps(depth: int, columns: int) -> Steps:
    return [["transpose", [1, 0, 2]], ["reshape", [depth, -1]], ["crop", [depth, columns]]]


def packed_offset(row: Index, column: Index, depth: Index, dtype: str) -> Value:
    """Where an item is in a packed matrix. The indices may be vectors."""
    width = panel_width(dtype)
    panel, place = tir.split_index(column, width)
    return (panel * depth + row) * width + place


def transposed(vectors: Sequence[Value]) -> list[Value]:
    """Transpose a square of vectors, whose side is a power of two, in registers."""
    side, half = len(vectors), len(vectors) // 2
    interleaved = [lane // 2 + lane % 2 * side for lane in range(side)]
    orders = interleaved, [lane + half for lane in interleaved]
    rows = list(vectors)
    for _ in range(side.bit_length() - 1):
        rows = [
            tir.shuffle(rows[i], order, rows[i + half]) for i in range(half) for order in orders
        ]
    return rows


def pack_panel(source: Matrix, depth: Index, columns: Index, panel: Pointer) -> None:
    """Fill one panel at run time. Columns past the last hold anything."""
    dtype = panel.dtype
    is_contiguous = tir.known(source.column_stride) == 1
    is_transposed = tir.known(source.row_stride) == 1 and tir.item_size(dtype) >= 4

    def body(start: Pointer, row_stride: Value, column_stride: Value, *rest: Any) -> None:
        if is_transposed and not is_contiguous:
            _pack_transposed(start, column_stride, *rest)
        else:
            _pack_rows(Matrix(start, row_stride, 1 if is_contiguous else column_stride), *rest)

    params = [panel.type, "int64", "int64", "int64", "int64", panel.type]
    shared = tir.function(("pack", dtype, is_contiguous, is_transposed), params, [], body)
    shared(source.data, source.row_stride, source.column_stride, depth, columns, panel)


def _pack_rows(source: Matrix, depth: Value, columns: Value, panel: Pointer) -> None:
    width = panel_width(panel.dtype)

    def copy(mask: Value | None) -> None:
        with tir.loop(0, depth) as row:
            start = source.data + row * source.row_stride
            panel.store(row * width, load_strided(start, source.column_stride, width, mask))

    with tir.if_(columns >= width):
        copy(None)
    with tir.else_():
        copy(tir.first_lanes(columns, width))


def _pack_transposed(
    start: Pointer, stride: Value, depth: Value, columns: Value, panel: Pointer
) -> None:
    width, lanes = panel_width(panel.dtype), tir.current_target().lanes(panel.dtype)
    with tir.loop(0, tir.minimum(columns, width), lanes) as first:
        starts = [start + tir.minimum(first + i, columns - 1) * stride for i in range(lanes)]
        whole = depth & -lanes
        with tir.loop(0, whole, lanes) as row:
            for i, vector in enumerate(transposed([s.load(row, lanes) for s in starts])):
                panel.store((row + i) * width + first, vector)
        offsets = tir.minimum(tir.ramp(first, 1, lanes), columns - 1) * stride
        with tir.loop(whole, depth) as row:
            panel.store(row * width + first, (start + row).gather(offsets))
