"""Copies an image into scratch memory, with its channels last and zeros around it."""

from collections.abc import Sequence

from tensorscript.backends.cpu import tir
from tensorscript.backends.cpu.kernels.indices import (
    dense_strides,
    offset_of,
    product,
    tail_mask,
    unravel,
)
from tensorscript.backends.cpu.kernels.operands import Strided
from tensorscript.backends.cpu.kernels.threads import parallel_for
from tensorscript.backends.cpu.kernels.windows import Axis
from tensorscript.backends.cpu.tir import Index, Pointer, Value


def padded_items(source: Strided, axes: Sequence[Axis]) -> Value:
    return product([*source.sizes[:2], *(axis.padded for axis in axes)])


def padded_copy(source: Strided, axes: Sequence[Axis], target: Pointer) -> Strided:
    batches, channels = source.sizes[:2]
    *outer, last = axes
    space = [axis.padded for axis in axes]
    line_sizes, line_items = [batches, *space[:-1]], last.padded * channels
    size = tir.item_size(target.dtype)

    def copy_lines(start: Value, stop: Value) -> None:
        with tir.loop(start, stop) as number:
            line = target + number * line_items
            batch, *place = unravel(number, line_sizes)
            place = [index - axis.before for index, axis in zip(place, outer, strict=True)]
            is_inside = tir.as_value(True)
            for index, axis in zip(place, outer, strict=True):
                is_inside = is_inside & (index >= 0) & (index < axis.size)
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


def _copy_line(first: Pointer, source: Strided, target: Pointer) -> None:
    channels, length = source.sizes[1], source.sizes[-1]
    channel_stride, step = source.strides[1], source.strides[-1]

    def copy_run(start: Pointer, to: Pointer, count: Index) -> None:
        lanes = tir.current_target().lanes(to.dtype)
        with tir.loop(0, count, lanes) as i:
            mask = tail_mask(i, count, lanes)
            to.store(i, start.load(i, lanes, mask).cast(to.dtype), mask)

    if tir.known(channel_stride) != 1 and tir.known(channels) != 1:
        with tir.loop(0, channels) as channel, tir.loop(0, length) as x:
            item = first[channel * channel_stride + x * step]
            target[x * channels + channel] = item.cast(target.dtype)
    elif tir.known(tir.as_value(step) == channels):
        copy_run(first, target, length * channels)
    else:
        with tir.loop(0, length) as x:
            copy_run(first + x * step, target + x * channels, channels)
