"""Finds the memory that a tag stands for, in the table that `backends/relax/tracking.py` adds."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

# The tag of a value that is undefined.
NO_TAG = -1
Ints = tuple[int, ...]


@dataclass(frozen=True)
class View:
    """Elements of the tensor whose tag is `root`. The offset and the strides are in bytes."""

    root: int
    root_shape: Ints
    shape: Ints
    strides: Ints
    offset: int = 0

    def with_axis(self, axis: int, *new: tuple[int, int], skipped: int = 0) -> "View":
        """These sizes and strides in the place of an axis, whose first elements are skipped."""
        axes = list(zip(self.shape, self.strides, strict=True))
        axes[axis : axis + 1] = new
        moved = skipped * self.strides[axis] if skipped else 0
        return self.with_axes(axes, moved)

    def with_axes(self, axes: Sequence[tuple[int, int]], moved: int = 0) -> "View":
        shape, strides = tuple(size for size, _ in axes), tuple(step for _, step in axes)
        return replace(self, shape=shape, strides=strides, offset=self.offset + moved)

    def of(self, root: NDArray[Any]) -> NDArray[Any]:
        start = as_strided(root, (2,), (self.offset,))[1:]
        return as_strided(start, self.shape, self.strides)


def _dense(root: int, shape: Ints, itemsize: int) -> View:
    strides = tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return View(root, shape, shape, strides)


def _axes(x: View) -> list[tuple[int, int]]:
    return list(zip(x.shape, x.strides, strict=True))


def _slice(x: View, axis: int, start: int, length: int, step: int) -> View:
    return x.with_axis(axis, (length, x.strides[axis] * step), skipped=start if length else 0)


def _window(x: View, axis: int, length: int, step: int) -> View:
    count = (x.shape[axis] - length) // step + 1
    starts = x.with_axis(axis, (count, x.strides[axis] * step))
    return x.with_axes([*_axes(starts), (length, x.strides[axis])])


def _expand(x: View, *sizes: int) -> View:
    pairs = zip(sizes, _axes(x), strict=True)
    return x.with_axes([(new, step if new == old else 0) for new, (old, step) in pairs])


_VIEWS: dict[str, Callable[..., View]] = {
    "select": lambda x, axis, index: x.with_axis(axis, skipped=index),
    "slice": _slice,
    "window": _window,
    "unsqueeze": lambda x, axis: x.with_axes([*_axes(x)[:axis], (1, 0), *_axes(x)[axis:]]),
    "transpose": lambda x, order: x.with_axes([_axes(x)[axis] for axis in order]),
    "expand": _expand,
    "diagonal": lambda x: x.with_axes([*_axes(x)[:-2], (x.shape[-1], sum(x.strides[-2:]))]),
}


def _model(x: Any, itemsize: int) -> NDArray[Any]:
    """An array with the same sizes and strides, to ask NumPy about. It has no elements to read."""
    return as_strided(np.empty(1, f"u{itemsize}"), x.shape, x.strides)


def is_contiguous(tensor: Any) -> bool:
    return _model(tensor, tensor.itemsize).flags.c_contiguous


def _viewed(x: View, name: str, numbers: Sequence[Any], itemsize: int) -> View | None:
    """None where the operation copies."""
    if name in _VIEWS:
        return _VIEWS[name](x, *numbers)
    model = _model(x, itemsize)
    if name == "contiguous":
        return x if model.flags.c_contiguous else None
    try:
        model = model.reshape(numbers, copy=False)
    except ValueError:
        return None
    return replace(x, shape=model.shape, strides=model.strides)


class Table:
    """The alias table of one call.

    `inputs` gives the input at a position, or its item at some indices.
    """

    def __init__(
        self, events: Sequence[dict[str, Any]], entries: Sequence[int], inputs: Callable[..., Any]
    ) -> None:
        self._events, self._entries, self._inputs = events, entries, inputs
        self._views: dict[int, View] = {}

    def _entry(self, tag: int) -> tuple[dict[str, Any], list[int]]:
        event = self._events[self._entries[tag]] if tag != NO_TAG else {}
        count = event.get("count", 0) + (1 + event["rank"] if "view" in event else 0)
        return event, [self._entries[tag + 1 + at] for at in range(count)]

    def input_at(self, tag: int) -> tuple[int, ...] | None:
        """The input's position and the item's indices, if the tag is one of the caller's."""
        event, indices = self._entry(tag)
        return (event["input"], *indices) if "input" in event else None

    def view_at(self, tag: int, itemsize: int) -> View | None:
        """The view that a tag stands for, or None if it is not a view's."""
        chain, at = [], tag
        while at not in self._views and "view" in (entry := self._entry(at))[0]:
            chain.append((at, *entry))
            at = entry[1][0]
        for at, event, (source, *numbers) in reversed(chain):
            shape, operands = tuple(numbers[: event["rank"]]), numbers[event["rank"] :]
            x = self._views.get(source) or self._whole(source, shape, itemsize)
            view = _viewed(x, event["view"], [*event["settings"], *operands], itemsize)
            copied = tuple(operands) if event["view"] == "reshape" else shape
            self._views[at] = view or _dense(at, copied, itemsize)
        return self._views.get(tag)

    def _whole(self, tag: int, shape: Ints, itemsize: int) -> View:
        given = self._inputs(*place) if (place := self.input_at(tag)) else None
        if given is None:
            return _dense(tag, shape, itemsize)
        return View(tag, shape, shape, given.strides)
