"""Reads a table of constants at a staged position, from arrays that are part of the graph."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import SSAValue

from tensorscript.frontend.core.state.values import Text, Value, tuple_like
from tensorscript.frontend.staging.numbers import Int, IntLike, assume, is_wide, number_of
from tensorscript.frontend.staging.stage import stage
from tensorscript.frontend.staging.tensors import Tensor, emit
from tensorscript.ir import ops
from tensorscript.ir.signature.marshal import encode_text

T = TypeVar("T")

_PLAIN = (bool, float, str)


def is_table(values: Sequence[Value]) -> bool:
    """Whether they are numbers or strings of one type, or tuples that are alike in that way."""
    types = set(map(type, values))
    if len(types) != 1:
        return False
    (cls,) = types
    if rows := _only(tuple, values):
        return len(set(map(len, rows))) == 1 and all(map(is_table, zip(*rows, strict=True)))
    return not any(map(is_wide, values)) if cls is int else cls in _PLAIN


def _only(cls: type[T], values: Sequence[Value]) -> list[T]:
    return [value for value in values if isinstance(value, cls)]


def read(values: Sequence[Value], position: Int) -> Value:
    """`values[position]`, for a table and a position that is in range."""
    first = values[0]
    if isinstance(first, tuple):
        columns = zip(*_only(tuple, values), strict=True)
        return tuple_like(type(first), [read(column, position) for column in columns])
    if len(set(map(repr, values))) == 1:
        return first
    if isinstance(first, str):
        return _text(_only(str, values), position)
    if type(first) is int:
        return _int(_only(int, values), position)
    return number_of(element(np.array(values), position))


def element(table: NDArray[np.generic], position: Int) -> SSAValue:
    """The number at a staged position of a constant vector."""
    builder = stage().builder
    selected = builder.value(ops.SelectOp, builder.array(table), position.value, axis=0)
    return builder.value(ops.ItemOp, selected)


def _int(values: Sequence[int], position: Int) -> IntLike:
    low, high = min(values), max(values)
    if low == high:
        return low
    table = np.array(values, "int32" if max(-low, high) < 2**31 else "int64")
    found: IntLike = number_of(element(table, position), low, high)
    return found


def _text(values: Sequence[str], position: Int) -> Text:
    lengths = list(map(len, values))
    starts = np.cumsum([0, *lengths[:-1]]).tolist()
    length = _int(lengths, position)
    start = assume(position, 0, len(values)) * length if type(length) is int else None
    codes = Tensor(stage().builder.array(encode_text("".join(values))))
    start = _int(starts, position) if start is None else start
    return Text(emit(ops.SliceOp, codes, start, length, 1, axis=0))
