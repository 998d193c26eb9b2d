"""Index arithmetic and loops that several schedules use."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from tensorscript.backends.native import tir
from tensorscript.backends.native.tir import Index, Pointer, Value


def ceil_div(size: Index, step: Index) -> Value:
    return tir.split_index(size + step - 1, step)[0]


def product(sizes: Sequence[Index]) -> Value:
    total = tir.as_value(1)
    for size in sizes:
        total = total * size
    return total


def offset_of(indices: Sequence[Index], strides: Sequence[Index]) -> Value:
    total = tir.as_value(0)
    for index, stride in zip(indices, strides, strict=True):
        total = total + index * stride
    return total


def dense_strides(sizes: Sequence[Index]) -> list[Value]:
    return [product(sizes[axis + 1 :]) for axis in range(len(sizes))]


def unravel(index: Index, sizes: Sequence[Index]) -> list[Value]:
    """The position along each axis of a flat index, in C order."""
    position, rest = [], tir.as_value(index)
    for size in reversed(sizes[1:]):
        rest, last = tir.split_index(rest, size)
        position.append(last)
    return [rest, *reversed(position)] if sizes else []


@contextmanager
def nest(sizes: Sequence[Index]) -> Iterator[list[Value]]:
    with ExitStack() as loops:
        yield [loops.enter_context(tir.loop(0, size)) for size in sizes]


def tail_mask(index: Index, size: Index, lanes: int) -> Value | None:
    """A mask of the lanes from `index` that are below `size`, or None if all are.

    `index` is a multiple of `lanes`.
    """
    return None if tir.known(size % lanes) == 0 else tir.first_lanes(size - index, lanes)


def load_strided(start: Pointer, stride: Index, lanes: int, mask: Value | None = None) -> Value:
    if tir.known(stride) == 1:
        return start.load(0, lanes, mask)
    return start.gather(tir.ramp(0, stride, lanes), mask)
