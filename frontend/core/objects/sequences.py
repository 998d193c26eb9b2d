"""Sequences that a counted loop can run over: each has a length and an item at each position."""

import collections.abc
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias, TypeGuard

from tensorscript.frontend.core.joins.leaves import codes_of
from tensorscript.frontend.core.objects import containers
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import (
    CONTENT,
    Bundle,
    HeapObject,
    Instance,
    ListObject,
    Range,
    Text,
    Union,
    Value,
)
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.arithmetic import range_length
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.numbers import (
    IntLike,
    assume,
    bounds,
    is_number,
    min_int,
    wrapping_sum,
)
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, emit
from tensorscript.ir import ops

# A longer container of plain numbers or tensors is looped over, and not unrolled.
_MOST_UNROLLED_ITEMS = 16
# Known bools are mostly a model's settings, one for each layer.
_MOST_UNROLLED_FLAGS = 128


@dataclass(frozen=True, eq=False)
class Zipped(Bundle):
    """`zip` of sequences, as a sequence."""

    sequences: tuple["Indexable", ...]


@dataclass(frozen=True, eq=False)
class Enumerated(Bundle):
    """`enumerate` of a sequence, as a sequence."""

    sequence: "Indexable"
    start: IntLike


@dataclass(frozen=True, eq=False)
class Reversed(Bundle):
    """`reversed` of a sequence of `count` items, as a sequence."""

    sequence: "Indexable"
    count: IntLike


@dataclass(frozen=True, eq=False)
class Counted(Bundle):
    """The items of a container that is no list. `length` raises once its size has changed."""

    def container(self) -> Value:
        raise NotImplementedError

    def length(self) -> IntLike:
        raise NotImplementedError

    def item_at(self, position: IntLike) -> Value:
        raise NotImplementedError


Indexable: TypeAlias = (
    tuple[Value, ...]
    | str
    | range
    | Text
    | Range
    | Tensor
    | ListObject
    | Zipped
    | Enumerated
    | Reversed
    | Counted
)


class SequenceIterator(collections.abc.Iterator[Value]):
    """The class of an `Instance` with a `sequence` and a `position` in it."""

    def __next__(self) -> Value:
        raise NotImplementedError


def new_iterator(sequence: Indexable | Union) -> Instance:
    return Instance(SequenceIterator, session().site(), {"sequence": sequence, "position": 0})


def is_sequence(value: Value) -> TypeGuard[Indexable]:
    plain = tuple, str, range, Text, Range, Tensor, ListObject
    return isinstance(value, (*plain, Zipped, Enumerated, Reversed, Counted))


def length(sequence: Indexable) -> IntLike:
    match sequence:
        case ListObject():
            return containers.length(sequence)
        case Tensor() if not sequence.ndim:
            raise Raises(TypeError, "a tensor of rank 0 has no items")
        case Tensor():
            count: IntLike = sequence.shape[0]
            return count
        case Text():
            return length(sequence.codes)
        case Range():
            steps: IntLike = range_length(sequence.start, sequence.stop, sequence.step)
            return steps
        case Zipped():
            return reduce(min_int, map(length, sequence.sequences)) if sequence.sequences else 0
        case Enumerated():
            return length(sequence.sequence)
        case Reversed():
            return sequence.count
        case Counted():
            return sequence.length()
    return len(sequence)


def item_at(sequence: Indexable, position: IntLike) -> Value:
    """The item at a position that is in range."""
    match sequence:
        case ListObject():
            return containers.get_item(sequence, position)
        case Tensor():
            row = emit(ops.SelectOp, sequence, position, axis=0)
            return row if row.ndim or row.kind == "torch" else prims.copy(row).as_kind("scalar")
        case str() if isinstance(position, int):
            return sequence[position]
        case Text() | str():
            return Text(emit(ops.SliceOp, codes_of(sequence), position, 1, 1, axis=0))
        case Range() | range():
            return _range_item(sequence, position)
        case Zipped():
            return tuple(item_at(part, position) for part in sequence.sequences)
        case Enumerated():
            return sequence.start + position, item_at(sequence.sequence, position)
        case Reversed():
            return item_at(sequence.sequence, _from_the_end(sequence, position))
        case Counted():
            return sequence.item_at(position)
    return containers.pick(sequence, position)


def _from_the_end(sequence: Reversed, position: IntLike) -> IntLike:
    index = assume(sequence.count - 1 - position, 0)
    if isinstance(sequence.sequence, ListObject | Counted):
        check(index < length(sequence.sequence), RuntimeError, "the list shrank while reversed")
    return index


def _range_item(numbers: Range | range, position: IntLike) -> IntLike:
    """It lies between the ends, so computing it cannot overflow."""
    ends = *bounds(numbers.start), *bounds(numbers.stop)
    forward, backward = (numbers.step > 0) is True, (numbers.step < 0) is True
    low = bounds(numbers.start)[0] if forward else min(ends) + backward
    high = bounds(numbers.start)[1] if backward else max(ends) - forward
    return wrapping_sum(numbers.start, position, numbers.step, low, high)


def parts(sequence: Indexable) -> list[Value]:
    """The plain sequences that this one runs through."""
    if isinstance(sequence, Counted):
        return [sequence.container()]
    if isinstance(sequence, Zipped):
        return [part for member in sequence.sequences for part in parts(member)]
    return parts(sequence.sequence) if isinstance(sequence, Enumerated | Reversed) else [sequence]


def wants_unrolling(sequence: Indexable) -> bool:
    """Whether some part is a container whose items are known one by one."""

    def is_static_container(part: Value) -> bool:
        items = heap.read(part, CONTENT) if isinstance(part, HeapObject) else part
        if isinstance(items, dict):
            items = (*items, *items.values())
        if not isinstance(items, tuple | str):
            return False
        if len(items) <= _MOST_UNROLLED_FLAGS and all(type(item) is bool for item in items):
            return True
        is_table = isinstance(items, str) or all(is_number(i) for i in items)
        return len(items) <= _MOST_UNROLLED_ITEMS or not is_table

    return any(map(is_static_container, parts(sequence)))
