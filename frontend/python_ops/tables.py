"""The entries of a dict or set, by position, in its virtual and in its run-time form.

A virtual table has static keys. Reading it, even with a staged key, leaves it virtual.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tensorscript.frontend.core import containers, heap, identity, library, unions
from tensorscript.frontend.core.containers import Unroll
from tensorscript.frontend.core.session import invoke, session
from tensorscript.frontend.core.values import (
    CONTENT,
    DictObject,
    Instance,
    ListObject,
    RunTimeDict,
    Union,
    is_static,
)
from tensorscript.frontend.python_ops import hash_index, lists
from tensorscript.frontend.python_ops.hash_index import FREE
from tensorscript.frontend.python_ops.hashing import require_hashable
from tensorscript.frontend.python_ops.iterators import same_or_equal
from tensorscript.frontend.python_ops.primitives import FEW, choose, definite, is_constant
from tensorscript.frontend.python_ops.text.basics import ingredients
from tensorscript.frontend.staging.numbers import Int, assume, same_int, select
from tensorscript.frontend.staging.registry import compiled, raw
from tensorscript.ir import wrapped
from tensorscript.ir.dtypes import SIZE_MAX

# A loop of no more trips is unrolled if that makes a key static.
_MOST_UNROLLED_KEYS = 64


def table_of(container: Any) -> DictObject:
    """A `defaultdict` is an object that holds a table."""
    container = library.usable(container)
    if isinstance(container, Instance):
        container = containers.get_field(container, wrapped.ENTRIES)
    assert isinstance(container, DictObject)
    return container


def _content(container: Any) -> dict[Any, Any] | RunTimeDict:
    found: dict[Any, Any] | RunTimeDict = containers.content(table_of(container))
    return found


@contextmanager
def _columns(table: RunTimeDict) -> Iterator[tuple[ListObject, ...]]:
    """The index, keys and values as lists. No loop of the program runs over those."""
    before = len(session().resized)
    try:
        yield tuple(map(containers.list_of, (table.index, table.keys, table.values)))
    finally:
        del session().resized[before:]


def _changing(container: Any, *coming: tuple[Any, Any]) -> RunTimeDict:
    identity.note_write(table_of(container), CONTENT, by_value=False)
    return containers.run_time_table(table_of(container), *coming)


def _replace(container: Any, entries: dict[Any, Any]) -> None:
    containers.set_content(table_of(container), entries)


def _resizing(container: Any) -> None:
    session().resized.append(table_of(container))


@raw
def empty(cls: type) -> DictObject:
    return containers.new_dict({}, cls)


@definite
def size(container: Any) -> Any:
    found = _content(container)
    return len(found) if isinstance(found, dict) else found.keys.length()


def _prefer_static(key: Any) -> None:
    for part in key if isinstance(key, tuple) else ingredients(key):
        if isinstance(part, Int):
            for counter, _ in part.terms:
                if counter in session().unrollable and counter.high < _MOST_UNROLLED_KEYS:
                    raise Unroll(counter)
        elif isinstance(key, tuple):
            _prefer_static(part)


@raw
def find(container: Any, key: Any) -> Any:
    """The position of the key, or -1."""
    if isinstance(container, Union):
        return unions.split(container, lambda option: find(option, key))
    require_hashable(key)
    found = _content(container)
    if isinstance(found, dict):
        return _find_static_key(found, key)
    with _columns(found) as (index, keys, _):
        return assume(invoke(hash_index.find, index, keys, key), FREE, SIZE_MAX)


def _find_static_key(entries: dict[Any, Any], key: Any) -> Any:
    if (known := library.concrete_arguments([key], {})) is not None:
        return dict(zip(entries, range(len(entries)), strict=True)).get(known[0][0], FREE)
    position: Any = FREE
    if isinstance(key, Union):
        options = heap.live_options(key)
        if not all(map(is_static, options.values())):
            return unions.split(key, lambda option: _find_static_key(entries, option))
        for number, (tag, option) in enumerate(options.items()):
            own = _find_static_key(entries, option)
            position = select(key.tag == tag, own, position) if number else own
        return position
    _prefer_static(key)
    keys = _keys(entries)
    if len(keys) > FEW and all(map(is_constant, entries)):
        position = invoke(hash_index.probe, hash_index.constant_index(keys), keys, key)
        return assume(position, FREE, len(keys) - 1)
    for number, candidate in enumerate(keys):
        position = select(same_or_equal(candidate, key), number, position)
    return position


def _keys(entries: dict[Any, Any]) -> tuple[Any, ...]:
    return tuple(map(session().outside.lift, entries))


@definite
def key_at(container: Any, position: Any) -> Any:
    found = _content(container)
    if isinstance(found, RunTimeDict):
        return containers.load(found.keys, position)
    if isinstance(position, int):
        return session().outside.lift(list(found)[position])
    return containers.pick(_keys(found), position)


@definite
def value_at(container: Any, position: Any) -> Any:
    found = _content(container)
    if isinstance(found, RunTimeDict):
        return containers.load(found.values, position)
    return library.usable(containers.pick(tuple(found.values()), assume(position, 0)))


@raw
def put_value(container: Any, position: Any, value: Any) -> None:
    found = _content(container)
    if isinstance(found, dict) and (isinstance(position, int) or len(found) <= FEW):
        pairs = enumerate(found.items())
        _replace(container, {k: choose(position == i, value, old) for i, (k, old) in pairs})
    else:
        containers.store(_changing(container).values, position, value)


@raw
def add_entry(container: Any, key: Any, value: Any) -> None:
    """Append a key that is not there."""
    found = _content(container)
    _resizing(container)
    key = _resolved(key)
    if isinstance(found, dict) and is_static(key):
        _replace(container, {**found, key: value})
        return
    with _columns(_changing(container, (key, value))) as (_, keys, values):
        containers.append(keys, key)
        containers.append(values, value)


def _resolved(key: Any) -> Any:
    return tuple(map(_resolved, key)) if type(key) is tuple else heap.resolve(key)


@definite
def remove_entry(container: Any, position: Any) -> None:
    found = _content(container)
    _resizing(container)
    if isinstance(found, dict) and isinstance(position, int):
        _replace(container, dict(pair for i, pair in enumerate(found.items()) if i != position))
        return
    with _columns(_changing(container)) as (index, keys, values):
        if issubclass(table_of(container).cls, dict):
            invoke(_remove_in_order, index, keys, values, position)
        else:
            invoke(hash_index.replace_by_last, index, keys, position)
            containers.truncate(values, containers.length(keys))


@compiled
def _remove_in_order(index: list[int], keys: list[Any], values: list[Any], position: int) -> None:
    if position == len(keys) - 1:
        hash_index.drop_last(index, keys)
    else:
        lists.remove_at(keys, position)
        index.clear()
    lists.remove_at(values, position)


@definite
def remove_last(container: Any) -> None:
    found = _content(container)
    if isinstance(found, dict):
        remove_entry(container, len(found) - 1)
        return
    _resizing(container)
    with _columns(_changing(container)) as (index, keys, values):
        invoke(hash_index.drop_last, index, keys)
        containers.truncate(values, containers.length(keys))


@definite
def clear(container: Any) -> None:
    _resizing(container)
    if isinstance(_content(container), dict):
        _replace(container, {})
        return
    with _columns(_changing(container)) as columns:
        for column in columns:
            containers.truncate(column, 0)


@definite
def copy_into(target: Any, source: Any) -> Any:
    """Give an empty table the entries of another."""
    found = _content(source)
    if isinstance(found, dict) and same_int(size(target), 0):
        _replace(target, dict(found))
    else:
        invoke(_add_entries, target, source)
    return target


@compiled
def _add_entries(target: Any, source: Any) -> None:
    for position in range(size(source)):
        add_entry(target, key_at(source, position), value_at(source, position))
