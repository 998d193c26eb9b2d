"""The entries of a dict or set, by position, in its virtual and in its run-time form.

A virtual table has static keys. Reading it, even with a staged key, leaves it virtual.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tensorscript.frontend.core.calls import stand_ins
from tensorscript.frontend.core.control import unions
from tensorscript.frontend.core.joins import identity
from tensorscript.frontend.core.joins.value_specs import Describer
from tensorscript.frontend.core.objects import containers
from tensorscript.frontend.core.objects.containers import Unroll
from tensorscript.frontend.core.objects.set_order import SetEntries
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.session import invoke, session
from tensorscript.frontend.core.state.values import (
    CONTENT,
    Boxed,
    DictObject,
    HeapObject,
    Instance,
    ListObject,
    RunTimeDict,
    Union,
    is_static,
)
from tensorscript.frontend.lib.python.dicts import hash_index, set_layouts, tombstones
from tensorscript.frontend.lib.python.dicts.hash_index import FREE
from tensorscript.frontend.lib.python.dicts.hashing import require_hashable
from tensorscript.frontend.lib.python.iterators import same_or_equal
from tensorscript.frontend.lib.python.primitives import FEW, at, choose, definite, is_constant
from tensorscript.frontend.lib.python.text.basics import ingredients
from tensorscript.frontend.staging.exceptions import Restart
from tensorscript.frontend.staging.numbers import Int, assume, is_int, same_int, select
from tensorscript.frontend.staging.registry import from_source, raw
from tensorscript.ir.dtypes import SIZE_MAX
from tensorscript.ir.errors import CompileError
from tensorscript.ir.objects import set_layout, wrapped_containers
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.class_refs import TUPLE

# A loop of no more trips is unrolled if that makes a key static.
_MOST_UNROLLED_KEYS = 64
_MOST_SCANNED_KEYS = 32


def table_of(container: Any) -> DictObject:
    """The table of a dict or set. A `defaultdict`, or a subclass of `dict`, holds one."""
    container = stand_ins.usable(container)
    if isinstance(container, Instance):
        container = containers.get_field(container, wrapped_containers.ENTRIES)
    if not isinstance(container, DictObject):
        raise CompileError("this kind of dict is not supported here", "Copy its items to a `dict`.")
    return container


def _content(container: Any) -> dict[Any, Any] | RunTimeDict:
    found: dict[Any, Any] | RunTimeDict = containers.content(table_of(container))
    return found


@contextmanager
def _columns(table: RunTimeDict) -> Iterator[tuple[ListObject, ...]]:
    """The index, keys, values and tombstones as lists. No loop of the program runs over those."""
    before = len(session().loops.resized)
    try:
        yield tuple(map(containers.list_of, (table.index, table.keys, table.values, table.holes)))
    finally:
        del session().loops.resized[before:]


def _may_have_holes(table: RunTimeDict) -> bool:
    return session().speculation.makes_holes and table.spec.cls.name not in ("set", "frozenset")


def _changing(container: Any, *coming: tuple[Any, Any]) -> RunTimeDict:
    identity.note_write(table_of(container), CONTENT, by_value=False)
    return containers.run_time_table(table_of(container), *coming)


def _replace(container: Any, entries: dict[Any, Any]) -> None:
    containers.set_content(table_of(container), entries)


def _resizing(container: Any) -> None:
    session().loops.resized.append(table_of(container))


@raw
def empty(cls: type) -> DictObject:
    return containers.new_dict({}, cls)


@definite
def size(container: Any) -> Any:
    found = _content(container)
    count = last_position(container) + 1
    if isinstance(found, dict) or not _may_have_holes(found):
        return count
    return assume(count - invoke(tombstones.count, containers.list_of(found.holes)), 0, SIZE_MAX)


def _prefer_static(key: Any) -> None:
    for part in key if isinstance(key, tuple) else ingredients(key):
        if isinstance(part, Int):
            for counter, _ in part.terms:
                if counter in session().loops.unrollable and counter.high < _MOST_UNROLLED_KEYS:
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
    with _columns(found) as (index, keys, _, gaps):
        if _can_scan(table_of(container), found, key):
            position = invoke(_scan, keys, key)
        else:
            holes = gaps if _may_have_holes(found) else ()
            position = invoke(hash_index.find, index, keys, holes, key)
    assert is_int(position)
    return assume(position, FREE, SIZE_MAX)


def _is_repeated() -> bool:
    return bool(session().loops.lessons or session().recursion.building)


def _count_key(table: DictObject) -> None:
    found, counts = containers.content(table), session().loops.most_keys
    if isinstance(found, dict):
        counts[table.origin] = len(found)
    if _is_repeated():
        counts.pop(table.origin, None)
    elif table.origin in counts:
        counts[table.origin] += 1


def _can_scan(table: DictObject, found: RunTimeDict, key: Any) -> bool:
    """Whether the keys are few, and none can tell that it is compared without being hashed."""
    count = session().loops.most_keys.get(table.origin)
    if count is None or count > _MOST_SCANNED_KEYS or _is_repeated():
        return False
    # A removal relies on the index that the look-up before it has brought up to date.
    if set_layouts.is_set(table) or _may_have_holes(found):
        return False
    return all(map(_is_plain, specs.walk(specs.Tuple((found.spec.key, Describer().describe(key))))))


def _is_plain(part: specs.Spec) -> bool:
    if isinstance(part, specs.Constant):
        return type(part.value) in (*specs.LITERALS, type)
    if isinstance(part, specs.Tuple):
        return part.cls == TUPLE
    return isinstance(part, specs.Number | specs.Text | specs.Union)


@from_source
def _scan(keys: Any, key: Any) -> Any:
    """A look-up in a tenth of the operations that the index takes."""
    for position in range(len(keys)):
        if same_or_equal(at(keys, position), key):
            return position
    return FREE


def _find_static_key(entries: dict[Any, Any], key: Any) -> Any:
    if (known := stand_ins.concrete_arguments([key], {})) is not None:
        # A look-up shows no order, so it goes around the methods of `arguments._WatchedEntries`.
        positions = dict(zip(dict.keys(entries), range(len(entries)), strict=True))
        return positions.get(known[0][0], FREE)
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
        assert is_int(position)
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
def note_order(container: Any) -> None:
    """Note that the program sees the order of the entries, which `value_at` alone does not note."""
    if isinstance(found := _content(container), dict):
        iter(found)


@definite
def value_at(container: Any, position: Any) -> Any:
    found = _content(container)
    if isinstance(found, RunTimeDict):
        return containers.load(found.values, position)
    return stand_ins.usable(containers.pick(tuple(dict.values(found)), assume(position, 0)))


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
        entries = {**found, key: value}
        _replace(container, _with_layout_of(found, entries))
        return
    _count_key(table_of(container))
    with _columns(_changing(container, (key, value))) as (_, keys, values, _):
        containers.append(keys, key)
        containers.append(values, value)


def _with_layout_of(old: dict[Any, Any], new: dict[Any, Any]) -> dict[Any, Any]:
    return SetEntries(new, old.layout) if isinstance(old, SetEntries) and old.is_ordered else new


def _resolved(key: Any) -> Any:
    return tuple(map(_resolved, key)) if type(key) is tuple else heap.resolve(key)


@definite
def remove_entry(container: Any, position: Any) -> None:
    if set_layouts.is_set(container):
        set_layouts.apply(set_layout.remove, container, position)
    found = _content(container)
    _resizing(container)
    if isinstance(found, dict) and isinstance(position, int):
        pairs = list(found.items())
        if isinstance(found, SetEntries) and found.is_ordered:
            pairs[position], position = pairs[-1], -1
        del pairs[position]
        _replace(container, _with_layout_of(found, dict(pairs)))
        return
    is_dict, speculation = issubclass(table_of(container).cls, dict), session().speculation
    if is_dict and not speculation.makes_holes:
        speculation.makes_holes = True
        raise Restart(None)
    with _columns(_changing(container)) as (index, keys, values, gaps):
        if is_dict:
            invoke(tombstones.remove, index, keys, values, gaps, position)
        else:
            invoke(hash_index.replace_by_last, index, keys, position)
            containers.truncate(values, containers.length(keys))


@definite
def remove_last(container: Any) -> None:
    found = _content(container)
    if isinstance(found, dict) or _may_have_holes(found):
        remove_entry(container, last_position(container))
        return
    _resizing(container)
    with _columns(_changing(container)) as (index, keys, values, _):
        invoke(hash_index.drop_last, index, keys)
        containers.truncate(values, containers.length(keys))


@definite
def last_position(container: Any) -> Any:
    found = _content(container)
    return (len(found) if isinstance(found, dict) else found.keys.length()) - 1


@definite
def nth_position(container: Any, number: Any) -> Any:
    """Where the entry is that a loop over a dict comes to after `number` others."""
    found = _content(container)
    if isinstance(found, dict) or not _may_have_holes(found):
        return number
    with _columns(found) as columns:
        if same_int(number, 0):
            return invoke(tombstones.first_entry, columns[-1])
        invoke(tombstones.close, *columns)
    return number


def close_holes_in(value: Any, seen: set[HeapObject]) -> None:
    """Drop the tombstones of each dict in a value: an exported model gives only keys and values."""
    value = heap.resolve(value)
    if isinstance(value, Union):
        unions.split(value, lambda option: close_holes_in(option, set(seen)))
    elif isinstance(value, Boxed):
        close_holes_in(containers.load(value.box, 0), seen)
    elif isinstance(value, RunTimeDict) and _may_have_holes(value):
        with _columns(value) as columns:
            invoke(tombstones.close, *columns)
    elif isinstance(value, HeapObject) and value not in seen:
        seen.add(value)
        close_holes_in(tuple(heap.read(value, key) for key in value.initial), seen)
    elif isinstance(value, tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            close_holes_in(item, seen)


@definite
def clear(container: Any) -> None:
    _resizing(container)
    keeps_layout = set_layouts.is_set(container) and set_layouts.follows_order(container)
    if keeps_layout:
        set_layouts.apply(set_layout.clear, container)
    if isinstance(found := _content(container), dict):
        _replace(container, _with_layout_of(found, {}))
        return
    with _columns(_changing(container)) as columns:
        for column in columns[:-1] if keeps_layout else columns:
            containers.truncate(column, 0)


@definite
def copy_into(target: Any, source: Any) -> Any:
    """Give an empty dict the entries of another."""
    found = _content(source)
    if isinstance(found, dict) and same_int(size(target), 0):
        _replace(target, dict(found))
    else:
        invoke(_add_entries, target, source)
    return target


@from_source
def _add_entries(target: Any, source: Any) -> None:
    for number in range(size(source)):
        position = nth_position(source, number)
        add_entry(target, key_at(source, position), value_at(source, position))
