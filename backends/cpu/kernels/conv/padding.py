"""Copies an image into scratch memory, with its padding around it."""

import math
from collections.abc import Sequence

from tensorscript.backends.cpu.kernels.conv.windows import Axis
from tensorscript.backends.cpu.kernels.indices import (
    dense_strides,
    offset_of,
    product,
    unravel,
)
from tensorscript.backends.cpu.kernels.operands import Matrix, Strided
from tensorscript.backends.cpu.kernels.transposes import copy_block
from tensorscript.backends.native import tir
from tensorscript.backends.native.support.threads import parallel_for
from tensorscript.backends.native.tir import Index, Pointer, Value


def padded_items(source: Strided, axes: Sequence[Axis]) -> Value:
    return product([*source.sizes[:2], *(axis.padded for axis in axes)])


def padded_copy(source: Strided, axes: Sequence[Axis], target: Pointer) -> Strided:
    """Copy the image to `target`, with the channels last and zeros for padding."""
    batches, channels = source.sizes[:2]
    *outer, last = axes
    space = [axis.padded for axis in axes]
    line_sizes, line_items = [batches, *space[:-1]], last.padded * channels
    size = tir.item_size(target.dtype)

    def copy_lines(start: Value, stop: Value) -> None:
        with tir.loop(start, stop) as number:
            line = target + number * line_items
            batch, *place = unravel(number, line_sizes)
            place, is_inside = _unpadded(place, outer)
            with tir.if_(is_inside):
                inner = line + last.before * channels
                tir.zero_bytes(line, last.before * channels * size)
                first = source.data + offset_of([batch, 0, *place, 0], source.strides)
                _copy_line(first, source, inner)
                tir.zero_bytes(inner + last.size * channels, last.after * channels * size)
            with tir.else_():
                tir.zero_bytes(line, line_items * size)

    cycles = padded_items(source, axes) // (4 if tir.known(source.strides[1]) == 1 else 1)
    parallel_for(product(line_sizes), copy_lines, cycles)
    batch_stride, *strides, _ = dense_strides([batches, *space, channels])
    return Strided(target, [batches, channels, *space], [batch_stride, 1, *strides])


def padded_planes(
    source: Strided, axes: Sequence[Axis], padding: tir.Operand, target: Pointer
) -> Strided:
    """Copy the image to `target`, with this padding and the axes in their own order."""
    *outer, last = axes
    sizes = [*source.sizes[:2], *(axis.padded for axis in axes)]
    lanes, step = tir.current_target().lanes(target.dtype), source.strides[-1]
    # Where the channels are last, those of one line are copied together, while it is in cache.
    order = [0, *range(2, len(sizes) - 1), 1] if tir.known(step) != 1 else range(len(sizes) - 1)

    def pad(start: Pointer, count: Index) -> None:
        with tir.loop(0, count, lanes) as i:
            start.store(i, padding, tir.first_lanes(count - i, lanes))

    def copy_lines(start: Value, stop: Value) -> None:
        with tir.loop(start, stop) as number:
            found = dict(zip(order, unravel(number, [sizes[axis] for axis in order]), strict=True))
            index = [found[axis] for axis in sorted(found)]
            line = target + offset_of([*index, 0], dense_strides(sizes))
            place, is_inside = _unpadded(index[2:], outer)
            with tir.if_(is_inside):
                first = source.data + offset_of([*index[:2], *place, 0], source.strides)
                pad(line, last.before)
                _copy_run(first, step, line + last.before, last.size)
                pad(line + (last.before + last.size), last.after)
            with tir.else_():
                pad(line, last.padded)

    parallel_for(
        product(sizes[:-1]), copy_lines, product(sizes) // (4 if tir.known(step) == 1 else 1)
    )
    return Strided(target, sizes, dense_strides(sizes))


def _unpadded(place: Sequence[Value], axes: Sequence[Axis]) -> tuple[list[Value], Value]:
    """A position in the image itself, and whether it is inside."""
    moved = [index - axis.before for index, axis in zip(place, axes, strict=True)]
    is_inside = tir.as_value(True)
    for index, axis in zip(moved, axes, strict=True):
        is_inside = is_inside & (index >= 0) & (index < axis.size)
    return moved, is_inside


def _copy_run(start: Pointer, step: Index, target: Pointer, count: Index) -> None:
    lanes = tir.current_target().lanes(target.dtype)

    def copy(first: Index, stop: Index, lanes: int) -> None:
        with tir.loop(first, stop, lanes) as i:
            target.store(i, start.load(i * step, lanes).cast(target.dtype))

    whole = count & -lanes if tir.known(step) == 1 else 0
    copy(0, whole, lanes)
    copy(whole, count, 1)


def _copy_line(first: Pointer, source: Strided, target: Pointer) -> None:
    channels, length = source.sizes[1], source.sizes[-1]
    channel_stride, step = source.strides[1], source.strides[-1]
    is_transposed = tir.known(channel_stride) != 1 and tir.known(channels) != 1
    has_squares = (tir.known(channels) or math.inf) >= tir.current_target().lanes(target.dtype)
    if is_transposed and has_squares and first.dtype == target.dtype:
        copy_block(
            Matrix(first, step, channel_stride), Matrix(target, channels, 1), length, channels
        )
    elif is_transposed:
        with tir.loop(0, channels) as channel, tir.loop(0, length) as x:
            item = first[channel * channel_stride + x * step]
            target[x * channels + channel] = item.cast(target.dtype)
    elif tir.known(tir.as_value(step) == channels):
        _copy_run(first, 1, target, length * channels)
    else:
        with tir.loop(0, length) as x:
            _copy_run(first + x * step, 1, target + x * channels, channels)
