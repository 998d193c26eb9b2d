"""Reads a table of constants at a staged position, from arrays that are part of the graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorscript.frontend.core.state.values import Text, tuple_like
from tensorscript.frontend.staging.numbers import Int, assume, number_of
from tensorscript.frontend.staging.stage import stage
from tensorscript.frontend.staging.tensors import Tensor, emit
from tensorscript.ir import ops
from tensorscript.ir.dtypes import INT_MAX, INT_MIN
from tensorscript.ir.signature.marshal import encode_text

_PLAIN = (bool, float, str)


def is_table(values: Sequence[Any]) -> bool:
    """Whether they are numbers or strings of one type, or tuples that are alike in that way."""
    types = set(map(type, values))
    if len(types) != 1:
        return False
    (cls,) = types
    if issubclass(cls, tuple):
        return len(set(map(len, values))) == 1 and all(map(is_table, zip(*values, strict=True)))
    return min(values) >= INT_MIN and max(values) <= INT_MAX if cls is int else cls in _PLAIN


def read(values: Sequence[Any], position: Any) -> Any:
    """`values[position]`, for a table and a position that is in range."""
    first = values[0]
    if isinstance(first, tuple):
        columns = zip(*values, strict=True)
        return tuple_like(type(first), [read(column, position) for column in columns])
    if len(set(map(repr, values))) == 1:
        return first
    return _text(values, position) if isinstance(first, str) else _number(values, position)


def _number(values: Sequence[Any], position: Int) -> Any:
    builder, table = stage().builder, np.array(values)
    is_int = type(values[0]) is int
    if is_int and np.abs(table.astype("float64")).max() < 2**31:
        table = table.astype("int32")
    element = builder.value(ops.SelectOp, builder.array(table), position.value, axis=0)
    found = builder.value(ops.ItemOp, element)
    return number_of(found, min(values), max(values)) if is_int else number_of(found)


def _text(values: Sequence[str], position: Any) -> Text:
    lengths = list(map(len, values))
    starts = np.cumsum([0, *lengths[:-1]]).tolist()
    length = read(lengths, position)
    start = assume(position, 0, len(values)) * length if type(length) is int else None
    codes = Tensor(stage().builder.array(encode_text("".join(values))))
    start = read(starts, position) if start is None else start
    return Text(emit(ops.SliceOp, codes, start, length, 1, axis=0))
