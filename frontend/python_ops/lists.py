"""Lists and tuples."""

from typing import Any

from tensorscript.frontend.core import containers, iteration, library, operators, sequences, unions
from tensorscript.frontend.core.session import invoke
from tensorscript.frontend.core.values import ListObject, is_static, python_type, tuple_like
from tensorscript.frontend.staging.arithmetic import slice_span, wrap_index
from tensorscript.frontend.staging.registry import compiled, implements, method, raw
from tensorscript.frontend.staging.sizes import Size
from tensorscript.frontend.staging.stage import check

SEQUENCES = (list, tuple)


@implements(list)
@raw
def make_list(iterable: Any = (), /) -> Any:
    return iteration.collect(iterable)


@implements(tuple)
@raw
def make_tuple(iterable: Any = (), /) -> Any:
    if isinstance(iterable, tuple):
        return tuple(iterable)
    made = iteration.collect(iterable, tuple)
    items = containers.content(made)
    return items if isinstance(items, tuple) else made


method(SEQUENCES, "__len__")(raw(lambda items: sequences.length(items)))
method(list, "append")(raw(lambda items, value: containers.append(items, value)))


def position_in(items: Any, index: Any, what: str = "index") -> Any:
    message = f"{python_type(items).__name__} {what} out of range"
    return wrap_index(operators.as_index(index), sequences.length(items), message)


def int_slice(span: slice) -> slice:
    parts = span.start, span.stop, span.step
    return slice(*(None if part is None else operators.as_index(part) for part in parts))


@compiled
def _picked(items: Any, start: int, count: int, step: int) -> list[Any]:
    return [items[start + i * step] for i in range(count)]


@method(SEQUENCES, "__getitem__")
@raw
def get_item(items: Any, key: Any) -> Any:
    if (union := unions.first_union(key)) is not None:
        return unions.split(
            union,
            lambda _: get_item(
                items, library.to_library(key) if unions.first_union(key) is None else key
            ),
        )
    if not isinstance(key, slice):
        return sequences.item_at(items, position_in(items, key))
    span = int_slice(library.to_library(key))
    known = containers.content(items) if isinstance(items, ListObject) else items
    if isinstance(known, tuple) and is_static(span):
        check(span.step != 0, ValueError, "slice step cannot be zero")
        if isinstance(items, ListObject):
            return containers.new_list(known[span], items.cls)
        return Size(known[span]) if isinstance(items, Size) else known[span]
    found = invoke(_picked, items, *slice_span(span, sequences.length(items)))
    return found if python_type(items) is list else make_tuple(found)


@method(list, "__setitem__")
@raw
def set_item(items: ListObject, key: Any, value: Any) -> None:
    containers.set_item(items, position_in(items, key, "assignment index"), value)


@method(list, "extend")
@raw
def extend(items: ListObject, more: Any) -> None:
    source = iteration.collect(more) if more is items else more
    iteration.iterate(source, lambda item: containers.append(items, item))


@method(list, "__iadd__")
@raw
def extend_in_place(items: ListObject, more: Any) -> ListObject:
    extend(items, more)
    return items


@method(SEQUENCES, "__add__")
@raw
def concatenate(first: Any, second: Any) -> Any:
    family = list if python_type(first) is list else tuple
    if not issubclass(python_type(second), family):
        return NotImplemented
    if isinstance(first, tuple) and isinstance(second, tuple):
        return tuple_like(Size if isinstance(first, Size) else tuple, (*first, *second))
    joined = iteration.collect(first)
    extend(joined, second)
    return joined if family is list else make_tuple(joined)
