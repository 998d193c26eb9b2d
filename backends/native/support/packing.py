"""Copies a tensor whose strides are known only at run time into C order.

One function for each item size serves every rank. It merges the axes that run as one, and shares
tiles among threads. A tile spans the last axis and the one that is nearest to contiguous, so a
transposed tensor is read a cache line at a time too.
"""

import functools
from collections.abc import Collection, Sequence

from tensorscript.backends.native import tir
from tensorscript.backends.native.support.blocks import WORDS, words_at
from tensorscript.backends.native.support.threads import parallel_for
from tensorscript.backends.native.tir import Pointer, Value
from tensorscript.backends.runtime import abi

# The words that describe an axis.
_SIZE, _STEP, _PACKED_STEP, _AXIS_WORDS = range(4)
_TILE_ITEMS = 4096
_MOST_STREAMS = 16  # rows that are written in turns
_LANES = 8


def pack(
    target: Pointer, source: Pointer, sizes: Sequence[Value], strides: Sequence[Value]
) -> None:
    axes = tir.stack("int64", _AXIS_WORDS * (len(sizes) + 2))
    for number, (size, stride) in enumerate(zip(sizes[::-1], strides[::-1], strict=True), 2):
        axis = _axis(axes, number)
        axis[_SIZE], axis[_STEP] = size, stride
    used_item_sizes().add(item_bytes := tir.item_size(source.dtype))
    _routine(item_bytes)(target, source, axes, len(sizes))


def used_item_sizes() -> set[int]:
    """Those for which the module has a routine so far."""
    found: set[int] = tir.current_module().memo.setdefault(used_item_sizes, set())
    return found


def export(item_sizes: Collection[int]) -> None:
    """Export the routines for items of these sizes, as `abi.PACK`."""

    def dispatch(address: Value) -> Value:
        tir.mark_cold()
        words, is_done = words_at(address), tir.Variable(0)
        for size in sorted(item_sizes):
            with tir.if_(words[0] == size):
                target, source = (tir.pointer_at(words[at], "uint8") for at in (1, 2))
                _routine(size)(target, source, words + 4, words[3])
                is_done.set(1)
        return is_done.get()

    tir.export(abi.PACK, 1, dispatch)


@functools.cache
def _routine(item_bytes: int) -> tir.Body:
    items = f"uint{8 * item_bytes}*"
    own = functools.wraps(_pack)(functools.partial(_pack))  # the library has one for each body
    return tir.routine([items, items, WORDS, "int64"])(own)


def _axis(axes: Pointer, number: tir.Index) -> Pointer:
    return axes + number * _AXIS_WORDS


def _merge_axes(axes: Pointer, rank: Value) -> tuple[Value, Value]:
    """Rewrite the axes, which start two places on, from place 0. Give their count and the items'.

    The innermost is first. Where too few are left, there are axes of size 1.
    """
    for word in range(2 * _AXIS_WORDS):
        axes[word] = 1
    last, items = tir.Variable(-1), tir.Variable(1)
    with tir.loop(2, rank + 2) as number:
        size, step = _axis(axes, number)[_SIZE], _axis(axes, number)[_STEP]
        inner = _axis(axes, tir.maximum(last.get(), 0))
        with tir.if_((last.get() >= 0) & (step == inner[_SIZE] * inner[_STEP])):
            inner[_SIZE] *= size
        with tir.else_(), tir.if_(size != 1):
            last.set(last.get() + 1)
            new = _axis(axes, last.get())
            new[_SIZE], new[_STEP], new[_PACKED_STEP] = size, step, items.get()
        items.set(items.get() * size)
    return tir.maximum(last.get() + 1, 2), items.get()


def _pack(target: Pointer, source: Pointer, axes: Pointer, rank: Value) -> None:
    tir.mark_cold()
    count, items = _merge_axes(axes, rank)
    with tir.if_(items == 0):
        tir.return_()
    across, down = _axis(axes, 0), _axis(axes, 1)
    with tir.loop(2, count) as number:
        other = _axis(axes, number)
        with tir.if_(abs(other[_STEP]) < tir.minimum(abs(down[_STEP]), abs(across[_STEP]))):
            for word in range(_AXIS_WORDS):
                down[word], other[word] = other[word], down[word]
    rows, columns = down[_SIZE], across[_SIZE]
    is_transposed = abs(down[_STEP]) < abs(across[_STEP])
    line = min(tir.CACHE_LINE // tir.item_size(source.dtype), _MOST_STREAMS)
    deepest = tir.select(is_transposed, tir.minimum(rows, line), 1)
    width = tir.minimum(columns, _TILE_ITEMS // deepest)
    height = _TILE_ITEMS // width
    wide, high = (columns + width - 1) // width, (rows + height - 1) // height

    def copy_tiles(start: Value, stop: Value) -> None:
        tir.mark_direct()
        with tir.loop(start, stop) as tile:
            band, column = tir.split_index(tile, wide)
            outer, row = tir.split_index(band, high)
            column, row, rest = column * width, row * height, tir.Variable(outer)
            read = tir.Variable(row * down[_STEP] + column * across[_STEP])
            written = tir.Variable(row * down[_PACKED_STEP] + column)
            with tir.loop(2, count) as number:
                axis = _axis(axes, number)
                further, position = tir.split_index(rest.get(), axis[_SIZE])
                rest.set(further)
                read.set(read.get() + position * axis[_STEP])
                written.set(written.get() + position * axis[_PACKED_STEP])
            sizes = tir.minimum(rows - row, height), tir.minimum(columns - column, width)
            steps = down[_PACKED_STEP], down[_STEP], across[_STEP]
            _copy_tile(target + written.get(), source + read.get(), sizes, steps)

    parallel_for(items // (rows * columns) * wide * high, copy_tiles, items)


def _copy_tile(
    target: Pointer, source: Pointer, sizes: tuple[Value, Value], steps: tuple[Value, Value, Value]
) -> None:
    (rows, columns), (packed_row, row_step, step) = sizes, steps
    lanes = tir.current_target().lanes(source.dtype)
    done = tir.Variable(0)
    with tir.if_(((step == 1) | (step == 2)) & (columns >= lanes)):
        with tir.loop(0, rows) as row, tir.loop(0, columns, lanes) as left:
            # The last vector of a row overlaps the one before.
            column = tir.minimum(left, columns - lanes)
            start = source + (row * row_step + column * step)
            vector = tir.Variable(start.load(0, lanes))
            with tir.if_(step == 2):
                evens = [lane + (lane >= lanes) for lane in range(0, 2 * lanes, 2)]
                vector.set(tir.shuffle(vector.get(), evens, start.load(lanes - 1, lanes)))
            target.store(row * packed_row + column, vector.get())
        done.set(columns)
    with tir.else_():
        done.set(columns & -_LANES)
        with tir.loop(0, done.get(), _LANES) as column, tir.loop(0, rows) as row:
            start = source + (row * row_step + column * step)
            items = tir.pack([start[lane * step] for lane in range(_LANES)])
            target.store(row * packed_row + column, items)
    with tir.loop(done.get(), columns) as column, tir.loop(0, rows) as row:
        target[row * packed_row + column] = source[row * row_step + column * step]
