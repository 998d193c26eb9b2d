"""`np.nditer`, which goes through arrays in the order of their memory unless it is told another."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from tensorscript.frontend.lib.algorithms import indexing
from tensorscript.frontend.lib.algorithms.arranging import reversed_axes
from tensorscript.frontend.lib.numpy.arguments import option
from tensorscript.frontend.lib.numpy.registration import writable
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.memory_notes import is_ordered, read_only
from tensorscript.frontend.staging.numbers import (
    logical_not,
    number_of,
    operand,
    select,
    size_product,
)
from tensorscript.frontend.staging.registry import call, implements
from tensorscript.frontend.staging.stage import check, stage
from tensorscript.frontend.staging.tensors import Tensor, broadcast_shapes
from tensorscript.ir import ops
from tensorscript.ir.analysis.origins import is_allocated, viewed
from tensorscript.ir.errors import ValueLimitError

_FLAGS = ("multi_index", "c_index", "f_index", "zerosize_ok", "refs_ok")
_MODES = ("readonly", "readwrite", "writeonly")
_UNKNOWN_ORDER = 'compiled code cannot follow the memory of these arrays. Pass `order="C"`.'


def _runs_forward(x: Tensor) -> Any:
    """Whether no stride is negative."""
    stage().spoil_records()
    *views, root = viewed(x.parts()[0].value)
    found: Any = True
    for view in views:
        if isinstance(view.owner, ops.SliceOp):
            found = found & (number_of(view.owner.operands[3]) > 0)
    for axis in range(0 if is_allocated(root) else Tensor(root).ndim):
        stride = stage().builder.value(
            ops.StrideOp, root, operand(1), axis=axis, decides_values=True
        )
        found = found & (number_of(stride) >= 0)
    return found


def _goes_by_columns(arrays: Sequence[Tensor]) -> Any:
    is_c: Any = True
    is_fortran: Any = True
    for x in arrays:
        check(_runs_forward(x), ValueLimitError, _UNKNOWN_ORDER)
        is_c, is_fortran = is_c & is_ordered(x), is_fortran & is_ordered(reversed_axes(x))
    check(is_c | is_fortran, ValueLimitError, _UNKNOWN_ORDER)
    return logical_not(is_c)


def _coordinates(number: Any, shape: Sequence[Any], by_columns: Any) -> tuple[Any, ...]:
    if not shape:
        return ()
    rows, columns = indexing.unravel(number, shape), indexing.unravel(number, shape[::-1])[::-1]
    return tuple(select(by_columns, *pair) for pair in zip(columns, rows, strict=True))


@implements(np.nditer)
def _make(op: Any, flags: Any = None, op_flags: Any = None, *, order: Any = "K") -> Any:
    arrays = [*map(writable, op if isinstance(op, list | tuple) else [op])]
    flags = tuple(option(flag, "a flag", _FLAGS) for flag in flags or ())
    if not op_flags or isinstance(op_flags[0], str):
        op_flags = [op_flags or ["readonly"]] * len(arrays)
    check(len(op_flags) == len(arrays), ValueError, "op_flags must match the number of operands")
    shape = broadcast_shapes([x.shape for x in arrays], ValueError)
    size = size_product(shape)
    if "zerosize_ok" not in flags:
        check(size > 0, ValueError, "Iteration of zero-sized operands is not enabled")
    views = []
    for x, modes in zip(arrays, op_flags, strict=True):
        is_read = {option(mode, "an operand's flag", _MODES) for mode in modes} == {"readonly"}
        check(is_read or x.numel() == size, ValueError, "an output operand cannot be broadcast")
        views.append(read_only(prims.expand(x, shape)) if is_read else prims.expand(x, shape))
    order = option(order, "order", ("K", "C", "F"))
    by_columns = _goes_by_columns(arrays) if order == "K" else order == "F"
    return call(_Iterator, tuple(arrays), tuple(views), flags, by_columns)


class _Iterator:
    """What a program sees of an `nditer`."""

    def __init__(self, operands: Any, views: Any, flags: tuple[str, ...], by_columns: bool) -> None:
        self.operands, self._views, self._flags, self._by_columns = (
            operands,
            views,
            flags,
            by_columns,
        )
        self.itersize, self.iterindex, self._has_started = views[0].size, 0, False

    @property
    def finished(self) -> bool:
        return bool(self.iterindex >= self.itersize)

    def _position(self) -> tuple[Any, ...]:
        if self.finished:
            raise ValueError("Iterator is past the end")
        return _coordinates(self.iterindex, self._views[0].shape, self._by_columns)

    @property
    def multi_index(self) -> tuple[Any, ...]:
        if "multi_index" not in self._flags:
            raise ValueError("Iterator is not tracking a multi-index")
        return self._position()

    @property
    def index(self) -> int:
        if "c_index" not in self._flags and "f_index" not in self._flags:
            raise ValueError("Iterator does not have an index")
        step, flat = -1 if "f_index" in self._flags else 1, 0
        for place, size in zip(self._position()[::step], self._views[0].shape[::step], strict=True):
            flat = flat * size + place
        return flat

    @property
    def value(self) -> Any:
        cells = tuple(x[(*self._position(), ...)] for x in self._views)
        return cells[0] if len(cells) == 1 else cells

    def __getitem__(self, number: int) -> Any:
        return self._views[number][(*self._position(), ...)]

    def __setitem__(self, number: int, value: Any) -> None:
        self[number][...] = value

    def iternext(self) -> bool:
        self.iterindex = min(self.iterindex + 1, self.itersize)
        return not self.finished

    def reset(self) -> None:
        self.iterindex, self._has_started = 0, False

    def __iter__(self) -> Iterator[Any]:
        for number in range(self.iterindex + self._has_started, self.itersize):
            self.iterindex, self._has_started = number, True
            yield self.value
        self.iterindex = self.itersize

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def close(self) -> None:
        pass
