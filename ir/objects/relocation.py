"""Carries views over from one array to another that has the same elements elsewhere."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def owner_of(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _long_axes(array: Array) -> list[int]:
    """The axes that have more than one element, the innermost first."""
    axes = (axis for axis, size in enumerate(array.shape) if size > 1)
    return sorted(axes, key=lambda axis: abs(array.strides[axis]))


def aligned_like(array: Array) -> Array:
    """An aligned copy with gaps where the array has them, so that the same reshapes are views."""
    steps, step, reach = [0] * array.ndim, 1, array.itemsize
    for rank, axis in enumerate(_long_axes(array)):
        steps[axis] = step if array.strides[axis] == reach else step + 1 if rank else 2
        step, reach = steps[axis] * array.shape[axis], array.strides[axis] * array.shape[axis]
    strides = [it * array.itemsize for it in steps]
    made: Array = np.ndarray(array.shape, array.dtype, np.empty(step, array.dtype), 0, strides)
    made[...] = array
    return made


def relocated(view: Array, source: Array, target: Array) -> Array | None:
    """The view that has the elements of `target` which `view` has of `source`, if there is one."""
    axes, first = _long_axes(source)[::-1], view.ctypes.data - source.ctypes.data

    def offset(index: Sequence[int]) -> int:
        rest, found = first + sum(map(int.__mul__, index, view.strides)), 0
        for axis in axes:
            at, rest = divmod(rest, source.strides[axis])
            if not 0 <= at < source.shape[axis]:
                raise LookupError
            found += at * target.strides[axis]
        if rest:
            raise LookupError
        return found

    def along(axis: int, at: int) -> int:
        return offset([at * (it == axis) for it in range(view.ndim)]) - start

    if view.itemsize != source.itemsize or any(source.strides[it] <= 0 for it in axes):
        return None
    ends = [size - 1 for size in view.shape]
    try:
        start = offset([0] * view.ndim)
        strides = [along(axis, min(end, 1)) for axis, end in enumerate(ends)]
        reaches = [along(axis, end) for axis, end in enumerate(ends)]
        is_even = reaches == [*map(int.__mul__, strides, ends)]
        if not (is_even and offset(ends) == start + sum(reaches)):
            return None
        owner = owner_of(target)
        start += target.ctypes.data - owner.ctypes.data
        made: Array = np.ndarray(view.shape, view.dtype, owner, start, strides)
    except (LookupError, ValueError):
        return None
    made.flags.writeable &= view.flags.writeable
    return made
