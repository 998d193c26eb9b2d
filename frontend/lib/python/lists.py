"""Lists and tuples. One of fixed length is operated on when compiling, and stays virtual."""

import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorscript.frontend.core.calls import stand_ins
from tensorscript.frontend.core.control import iteration, unions
from tensorscript.frontend.core.objects import containers, operators, sequences
from tensorscript.frontend.core.state.session import invoke
from tensorscript.frontend.core.state.values import (
    ListObject,
    expect,
    is_static,
    python_type,
    tuple_like,
)
from tensorscript.frontend.lib.python.iterators import same_or_equal
from tensorscript.frontend.lib.python.primitives import at, definite, fixed_items, put, truncate
from tensorscript.frontend.staging.arithmetic import slice_span, wrap_index
from tensorscript.frontend.staging.numbers import max_int, min_int, same_int, select
from tensorscript.frontend.staging.registry import from_source, implements, method, raw
from tensorscript.frontend.staging.sizes import Size
from tensorscript.frontend.staging.stage import check
from tensorscript.ir.dtypes import SIZE_MAX

SEQUENCES = (list, tuple)
# A longer repetition is made by a loop.
_MOST_REPEATED = 128


@implements(list)
@raw
def make_list(iterable: Any = (), /) -> Any:
    return iteration.collect(iterable)


@method(list, "__init__")
@from_source
def initialise_list(items: Any, iterable: Any = (), /) -> None:
    list.clear(items)
    list.extend(items, iterable)


@implements(tuple)
@raw
def make_tuple(iterable: Any = (), /) -> Any:
    if isinstance(iterable, tuple):
        return tuple(iterable)
    made = iteration.collect(iterable, tuple)
    items = containers.content(made)
    return items if isinstance(items, tuple) else made


@implements(tuple.__new__)
@raw
def new_tuple(cls: type, iterable: Any = (), /) -> Any:
    """`tuple.__new__`, on which the methods of a named tuple are built."""
    return tuple_like(cls, iteration.static_items(iterable))


def _like(model: Any, items: Any) -> Any:
    """A new list or tuple as the one that `model` gives for slices, sums and products."""
    if issubclass(python_type(model), list):
        return containers.new_list(items) if isinstance(items, tuple) else items
    found = make_tuple(items)
    return Size(found) if isinstance(model, Size) and isinstance(found, tuple) else found


def _edit(items: ListObject, change: Callable[..., Any], *args: Any) -> None:
    """Apply a method of Python's own to the items of a virtual list."""
    edited = list(expect(tuple, containers.content(items)))
    stand_ins.run_now(change, [edited, *args], {})
    if len(edited) != containers.length(items):
        containers.truncate(items, 0)
    containers.set_content(items, tuple(edited))


def position_in(items: Any, index: Any, what: str = "index") -> Any:
    message = f"{python_type(items).__name__} {what} out of range"
    return wrap_index(operators.as_index(index), sequences.length(items), message)


def with_int_slice(span: slice, use: Callable[[slice], Any]) -> Any:
    """`use(span)`, once each of the slice's parts is an int or None."""
    if (union := unions.first_union(span)) is not None:
        return unions.split(union, lambda _: with_int_slice(span, use))
    parts = map(stand_ins.usable, (span.start, span.stop, span.step))
    return use(slice(*(None if part is None else operators.as_index(part) for part in parts)))


method(SEQUENCES, "__len__")(raw(lambda items: sequences.length(items)))
method(SEQUENCES, "__iter__")(raw(lambda items: iteration.iterator_of(items)))
method(list, "append")(raw(lambda items, value, /: containers.append(items, value)))
method(list, "clear")(raw(lambda items: containers.truncate(items, 0)))
method(list, "copy")(raw(lambda items: iteration.collect(items)))


@method(SEQUENCES, "__getitem__")
@definite
def get_item(items: Any, key: Any) -> Any:
    def sliced(span: slice) -> Any:
        check(span.step != 0, ValueError, "slice step cannot be zero")
        if (known := fixed_items(items)) is not None and is_static(span):
            return _like(items, known[span])
        return _like(items, invoke(_picked, items, *slice_span(span, sequences.length(items))))

    if isinstance(key, slice):
        return with_int_slice(key, sliced)
    return sequences.item_at(items, position_in(items, key))


@from_source
def _picked(items: Any, start: int, count: int, step: int) -> list[Any]:
    return [at(items, start + i * step) for i in range(count)]


@method(list, "__setitem__")
@raw
def set_item(items: ListObject, key: Any, value: Any) -> None:
    def assign_slice(span: slice) -> None:
        new = iteration.collect(value)
        known = fixed_items(new)
        if known is not None and fixed_items(items) is not None and is_static(span):
            _edit(items, operator.setitem, span, known)
        else:
            invoke(_assign_span, items, new, *slice_span(span, containers.length(items)))

    def assign(option: Any) -> None:
        if isinstance(option, slice):
            with_int_slice(option, assign_slice)
        else:
            containers.set_item(items, position_in(items, option, "assignment index"), value)

    unions.split(key, assign)


@from_source
def _assign_span(items: list[Any], new: list[Any], start: int, count: int, step: int) -> None:
    if len(new) == count:
        for i in range(count):
            put(items, start + i * step, at(new, i))
    elif step != 1:
        raise ValueError("the sequence and the extended slice have different sizes")
    else:
        new.extend(items[start + count :])
        truncate(items, start)
        items.extend(new)


@method(list, "__delitem__")
@definite
def delete_item(items: ListObject, key: Any) -> None:
    def delete_slice(span: slice) -> None:
        if fixed_items(items) is not None and is_static(span):
            _edit(items, operator.delitem, span)
            return
        start, count, step = slice_span(span, containers.length(items))
        if span.stop is None and span.step is None:
            containers.truncate(items, start)
        else:
            lowest = select(step > 0, start, start + (count - 1) * step)
            invoke(_delete_span, items, lowest, count, abs(step))

    if isinstance(key, slice):
        with_int_slice(key, delete_slice)
    else:
        remove_at(items, position_in(items, key, "assignment index"))


@from_source
def _delete_span(items: list[Any], start: int, count: int, step: int) -> None:
    kept = len(items) - count
    for target in range(start if count else kept, kept):
        skipped = count if step == 1 else min((target - start) // (step - 1) + 1, count)
        put(items, target, at(items, target + skipped))
    truncate(items, kept)


@raw
def remove_at(items: ListObject, position: Any) -> None:
    if fixed_items(items) is not None and isinstance(position, int):
        _edit(items, operator.delitem, position)
    else:
        invoke(_delete_span, items, position, 1, 1)


@method(list, "pop")
@raw
def pop(items: ListObject, index: Any = -1, /) -> Any:
    count, index = containers.length(items), operators.as_index(index)
    check(count > 0, IndexError, "pop from empty list")
    is_last = same_int(index, -1)
    position = count - 1 if is_last else wrap_index(index, count, "pop index out of range")
    value = sequences.item_at(items, position)
    (truncate if is_last else remove_at)(items, position)
    return value


def clamped(index: Any, count: Any) -> Any:
    """A possibly negative index as a position from 0 to `count`."""
    index = max_int(min_int(operators.as_index(index), count), -count)
    return select(index < 0, index + count, index)


@method(list, "insert")
@raw
def insert(items: ListObject, index: Any, value: Any, /) -> None:
    position = clamped(index, containers.length(items))
    if fixed_items(items) is not None and isinstance(position, int):
        _edit(items, list.insert, position, value)
    else:
        invoke(_insert_at, items, position, value)


@from_source
def _insert_at(items: list[Any], position: int, value: Any) -> None:
    items.append(value)
    for target in range(len(items) - 1, position, -1):
        put(items, target, at(items, target - 1))
    put(items, position, value)


@method(list, "extend")
@raw
def extend(items: ListObject, more: Any, /) -> None:
    # Only a list that was made here is certainly not the one that grows.
    may_be_itself = more is items or (
        isinstance(more, ListObject) and (more.is_copy or items.is_copy)
    )
    if may_be_itself and fixed_items(more) is None:
        invoke(_append_first, items, more, containers.length(more))
    else:
        source = fixed_items(more) if may_be_itself else more
        iteration.iterate(source, lambda item: containers.append(items, item))


@from_source
def _append_first(items: list[Any], source: list[Any], count: int) -> None:
    for position in range(count):
        items.append(at(source, position))


@method(list, "__iadd__")
@raw
def extend_in_place(items: ListObject, more: Any) -> ListObject:
    extend(items, more)
    return items


@method(SEQUENCES, "__add__")
@raw
def concatenate(first: Any, second: Any) -> Any:
    if not issubclass(python_type(second), list if issubclass(python_type(first), list) else tuple):
        return NotImplemented
    known = fixed_items(first), fixed_items(second)
    if known[0] is not None and known[1] is not None:
        return _like(second if isinstance(second, Size) else first, known[0] + known[1])
    joined = iteration.collect(first)
    extend(joined, second)
    return _like(first, joined)


def is_count(value: Any) -> bool:
    """Whether a sequence times the value is a repetition. An array has a product of its own."""
    return hasattr(python_type(value), "__index__") and python_type(value) is not np.ndarray


@method(SEQUENCES, "__mul__", "__rmul__")
@raw
def repeat(items: Any, times: Any) -> Any:
    if not is_count(times):
        return NotImplemented
    count, known = operators.as_index(times), fixed_items(items)
    if isinstance(count, int) and known is not None and len(known) * count <= _MOST_REPEATED:
        return _like(items, known * count)
    fits = count <= SIZE_MAX // max_int(sequences.length(items), 1)
    check(fits, MemoryError, "the repeated list is too large to allocate")
    return _like(items, invoke(_repeated, items, count))


@from_source
def _repeated(items: Any, count: int) -> list[Any]:
    return [item for _ in range(count) for item in items]


@method(list, "__imul__")
@from_source
def repeat_in_place(items: list[Any], times: int) -> list[Any]:
    items[:] = items * times
    return items


@method(list, "reverse")
@raw
def reverse(items: ListObject) -> None:
    if fixed_items(items) is not None:
        _edit(items, list.reverse)
    else:
        invoke(_swap_ends, items)


@from_source
def _swap_ends(items: list[Any]) -> None:
    last = len(items) - 1
    for position in range(len(items) // 2):
        front = at(items, position)
        put(items, position, at(items, last - position))
        put(items, last - position, front)


@from_source
def _find(items: Any, value: Any, start: int, stop: int) -> int:
    for position in range(start, stop):
        if same_or_equal(at(items, position), value):
            return position
    return -1


@from_source
def _find_among(items: tuple[Any, ...], value: Any) -> int:
    for position, item in enumerate(items):
        if same_or_equal(item, value):
            return position
    return -1


def _position(items: Any, value: Any, start: Any, stop: Any) -> Any:
    count, known = sequences.length(items), fixed_items(items)
    start, stop = clamped(start, count), clamped(stop, count)
    if known is not None and is_static((start, stop)):
        found = operators.as_index(invoke(_find_among, known[start:stop], value))
        return select(found < 0, -1, found + start)
    return invoke(_find, items, value, start, stop)


@method(SEQUENCES, "index")
@raw
def index(items: Any, value: Any, start: Any = 0, stop: Any = SIZE_MAX, /) -> Any:
    position = _position(items, value, start, stop)
    if issubclass(python_type(items), list) and sys.version_info < (3, 14):
        check(position >= 0, ValueError, "{!r} is not in list", value)
    kind = "list" if issubclass(python_type(items), list) else "tuple"
    check(position >= 0, ValueError, "{}.index(x): x not in {}", kind, kind)
    return position


@method(list, "remove")
@raw
def remove(items: ListObject, value: Any, /) -> None:
    position = _position(items, value, 0, SIZE_MAX)
    check(position >= 0, ValueError, "list.remove(x): x not in list")
    remove_at(items, position)


@method(SEQUENCES, "count")
@from_source
def count_of(items: Any, value: Any, /) -> int:
    return sum(same_or_equal(item, value) for item in items)
