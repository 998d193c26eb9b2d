"""Gives a call's new results the order in memory that they have in their library."""

import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.ir.objects.relocation import relocated
from tensorscript.ir.signature import order_rules
from tensorscript.ir.signature.gradients.recording import overlapping
from tensorscript.ir.signature.marshal.values import arrays_in, is_torch_tensor
from tensorscript.ir.signature.order_rules import (
    INPUT,
    POINTWISE,
    RESULT,
    Axes,
    Layout,
    Rule,
    axes_of,
    layout_of,
)
from tensorscript.ir.signature.torch_arrays import GpuArray, memory_of

Run = Callable[[list[Any]], Sequence[Any]]
# Copies an array into C order more quickly than NumPy, or gives None.
Packer = Callable[[NDArray[Any]], NDArray[Any] | None]
# The positions of some inputs, each with the layouts of its tensors.
_Given = tuple[tuple[int, tuple[Layout, ...]], ...]
# By a result's position, the orders that it may have.
_Wanted = dict[int, list[Axes]]
# The position, the shape and the strides of some inputs.
_Measured = tuple[tuple[int, tuple[int, ...], tuple[int, ...]], ...]
_MOST_REMEMBERED = 256
_LEAST_IN_STRIPS, _CONFLICTING_STRIDE = 1 << 19, 2048  # bytes
_STRIP = 16
# Up to so many elements, a copy takes less time than the general path.
_MOST_COPIED = 2**14


class ResultOrders:
    """A signature's table of order rules, ready for calls. A malformed one raises ValueError."""

    def __init__(self, table: Sequence[str], input_count: int, result_count: int) -> None:
        self._rules = rules = [*map(Rule.parse, table)]
        limits = {INPUT: input_count, RESULT: result_count}
        for kind, rows, numbers in rules:
            is_known = kind in (*order_rules.KINDS, *limits, order_rules.EITHER, POINTWISE)
            is_placed = kind not in limits or (numbers and 0 <= numbers[0] < limits[kind])
            if not (is_known and is_placed and all(0 <= row < len(rules) for row in rows)):
                raise ValueError("a rule for the order of a result is malformed")
        # The positions of those whose order matters.
        self.inputs = [it.numbers[0] for it in rules if it.kind == INPUT]
        self._is_pointwise = Rule(POINTWISE) in rules
        self._by_layouts: dict[_Given, _Wanted] = {}
        self._by_strides: dict[_Measured, _Wanted] = {}
        self._usual = self._wanted(())
        self._is_usually_c = all(map(_is_sorted, (a for it in self._usual.values() for a in it)))
        # Whether operands compete for a result's order, so that an axis of size 1 may change it.
        self.heeds_sizes = not self._is_usually_c and any(
            it.kind in ("torch", "numpy") and len(it.rows) > 1 for it in rules
        )

    def _wanted(self, given: _Given) -> _Wanted:
        if (wanted := self._by_layouts.get(given)) is None:
            try:
                found = order_rules.layouts_of(self._rules, dict(given))
            except (IndexError, TypeError, ValueError):
                return {}  # The table does not fit: it is a stranger's, or its graph was edited.
            rows = (it for it in zip(self._rules, found, strict=True) if it[0].kind == RESULT)
            wanted = {rule.numbers[0]: sorted(set(map(axes_of, it))) for rule, it in rows}
            _remember(self._by_layouts, given, wanted)
        return wanted

    def _wanted_for(self, inputs: _Measured) -> _Wanted:
        if (found := self._by_strides.get(inputs)) is None:
            given = tuple((at, (layout_of(shape, strides),)) for at, shape, strides in inputs)
            _remember(self._by_strides, inputs, found := self._wanted(given))
        return found

    def are_usual(self, inputs: _Measured) -> bool:
        """Whether these inputs give the results the orders that contiguous ones would."""
        return self._wanted_for(inputs) == self._usual

    def are_best_copied(self, inputs: _Measured) -> bool:
        """Whether to copy the results of these inputs, where the general path might relabel."""
        return (
            not self._is_pointwise
            or math.prod(inputs[0][1]) <= _MOST_COPIED
            or self.are_usual(inputs)
        )

    def reordered(self, result: Any, inputs: _Measured, packer: Packer | None) -> Any:
        """A fast path's result, which is a tensor or a flat tuple that shares no memory."""
        items = [*result] if type(result) is tuple else [result]
        for at, orders in self._wanted_for(inputs).items():
            is_tensor = is_torch_tensor(items[at])
            array = items[at].numpy(force=True) if is_tensor else items[at]
            if _is_misordered(array, orders):
                copy = _copy(array, orders[0], packer)
                items[at] = sys.modules["torch"].from_numpy(copy) if is_tensor else copy
        return tuple(items) if type(result) is tuple else items[0]

    def around(
        self, run: Run, leaves: list[Any], weights: Sequence[Any], packer: Packer | None = None
    ) -> Run:
        """What runs the call of these inputs, and copies each result that has another order."""
        held = [(at, [*arrays_in([leaves[at]])]) for at in self.inputs]
        unusual = [(at, it) for at, it in held if not all(map(self._is_plain, it))]
        if not unusual and self._is_usually_c:
            return run
        given = tuple(
            (at, (*dict.fromkeys(layout_of(x.shape, x.strides) for x in it),)) for at, it in unusual
        )
        return partial(_in_order, run, self._wanted(given), packer, [*arrays_in(leaves), *weights])

    def _is_plain(self, array: NDArray[Any]) -> bool:
        return array.flags.c_contiguous and not (self.heeds_sizes and 1 in array.shape)

    def relabelling(self, run: Run) -> Run:
        """A pointwise graph can take memory in any one order as if that were C's, with no copy."""
        return partial(_relabelled, run) if self._is_pointwise else run


def _remember(table: dict[Any, Any], key: object, value: object) -> None:
    if len(table) >= _MOST_REMEMBERED:
        table.clear()
    table[key] = value


def _is_sorted(axes: Sequence[int]) -> bool:
    return [*axes] == sorted(axes)


def _inverse(axes: Axes) -> list[int]:
    return sorted(range(len(axes)), key=axes.__getitem__)


def _relabelled(run: Run, leaves: list[Any]) -> Sequence[Any]:
    arrays = [it for it in leaves if getattr(it, "ndim", 0)]
    if not arrays or (first := arrays[0]).flags.c_contiguous or min(shape := first.shape) < 2:
        return run(leaves)
    axes = axes_of(layout_of(shape, first.strides))
    if not all(
        type(it) is np.ndarray and it.shape == shape and it.transpose(axes).flags.c_contiguous
        for it in arrays
    ):
        return run(leaves)
    results = run(
        [it.transpose(axes).reshape(shape) if getattr(it, "ndim", 0) else it for it in leaves]
    )
    stored, back = [shape[axis] for axis in axes], _inverse(axes)
    found = {id(it): it.reshape(stored).transpose(back) for it in results if getattr(it, "ndim", 0)}
    return [found.get(id(it), it) for it in results]


def _in_order(
    run: Run,
    wanted: _Wanted,
    packer: Packer | None,
    given: Sequence[NDArray[Any]],
    leaves: list[Any],
) -> Sequence[Any]:
    results = run(leaves)
    moved = {
        id(array): (array, orders[0])
        for at, orders in wanted.items()
        for array in arrays_in([results[at]])
        if _is_misordered(array, orders)
    }
    if not moved:
        return results
    # A copy takes its views along. It must not part from the caller's memory.
    arrays = [*{id(it): it for it in arrays_in([*results, *leaves])}.values()]
    shared, copies = [arrays[at] for at in overlapping(arrays)], dict[int, Any]()
    for key, (array, axes) in sorted(moved.items(), key=lambda it: -it[1][0].size):
        views = [it for it in shared if it is not array and np.shares_memory(it, array)]
        is_own = not any(np.may_share_memory(array, it) for it in given)
        if is_own and key not in copies and not (views and isinstance(array, GpuArray)):
            copy = _copy(array, axes, packer)
            carried = {id(it): relocated(it, array, copy) for it in views}
            if all(it is not None for it in carried.values()):
                copies |= {key: copy, **carried}
    _replace(found := [*results], copies)
    _replace([it for it in leaves if isinstance(it, list)], copies)
    return found


def _is_misordered(array: Any, orders: Sequence[Axes]) -> bool:
    is_array = isinstance(array, np.ndarray)
    return is_array and bool(orders) and not any(_is_ordered(array, axes) for axes in orders)


def _is_ordered(array: NDArray[Any], axes: Axes) -> bool:
    """An array that repeats its elements counts as ordered, since a copy of it would not."""
    if len(axes) != array.ndim:
        return True
    steps = [abs(array.strides[axis]) for axis in axes if array.shape[axis] > 1]
    span = sum(
        abs(step) * (size - 1) for step, size in zip(array.strides, array.shape, strict=True)
    )
    return not array.size or span < array.nbytes - array.itemsize or _is_sorted(steps[::-1])


def _copy(array: NDArray[Any], axes: Axes, packer: Packer | None) -> NDArray[Any]:
    if not isinstance(array, GpuArray):
        return _in_c_order(array.transpose(axes), packer).transpose(_inverse(axes))
    if (torch := sys.modules.get("torch")) is None or not torch.cuda.is_initialized():
        return array
    return memory_of(array.to_tensor().permute(axes).contiguous().permute(_inverse(axes)))


def _in_c_order(array: NDArray[Any], packer: Packer | None) -> NDArray[Any]:
    """A copy. Items that lie a large power of two apart evict each other, so few go at a time."""
    if packer and (packed := packer(array)) is not None:
        return packed
    if array.nbytes < _LEAST_IN_STRIPS or array.strides[-1] % _CONFLICTING_STRIDE:
        return array.copy()
    copy = np.empty_like(array, order="C")
    for start in range(0, array.shape[-1], _STRIP):
        copy[..., start : start + _STRIP] = array[..., start : start + _STRIP]
    return copy


def _replace(leaves: list[Any], copies: dict[int, NDArray[Any]]) -> None:
    for at, leaf in enumerate(leaves):
        if isinstance(leaf, list):
            _replace(leaf, copies)
        elif id(leaf) in copies:
            leaves[at] = copies[id(leaf)]
