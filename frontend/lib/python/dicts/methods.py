"""Dicts, and the subclasses that `collections` has. `Counter` is compiled from its own source."""

import collections
from collections import Counter, OrderedDict, defaultdict
from typing import Any

from tensorscript.frontend.core.control import unions
from tensorscript.frontend.core.joins.slots import MOST_STRING_TAGS
from tensorscript.frontend.core.objects import attributes, containers
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.session import invoke, session
from tensorscript.frontend.core.state.values import (
    DictObject,
    Instance,
    Union,
    is_static,
    python_type,
)
from tensorscript.frontend.lib.python.aggregates import ABSENT
from tensorscript.frontend.lib.python.dicts import tables
from tensorscript.frontend.lib.python.dicts.tables import add_entry, find, key_at, value_at
from tensorscript.frontend.lib.python.iterators import same_or_equal
from tensorscript.frontend.staging.registry import from_source, implements, method, raw
from tensorscript.frontend.staging.stage import MISSING
from tensorscript.ir.objects import wrapped_containers


def _register_class(cls: type) -> None:
    @implements(cls)
    @raw
    def make(*args: Any, **entries: Any) -> Any:
        made = tables.empty(cls)
        invoke(attributes.get_attribute(made, "__init__"), *args, **entries)
        return made


for _cls in (dict, OrderedDict, Counter):
    _register_class(_cls)


@implements(defaultdict)
@raw
def make_defaultdict(factory: Any = None, /, *args: Any, **entries: Any) -> Instance:
    fields = {
        wrapped_containers.ENTRIES: invoke(dict, *args, **entries),
        "default_factory": factory,
    }
    return Instance(defaultdict, (session().site(), defaultdict), fields)


@raw
def _empty_like(table: Any) -> Any:
    if python_type(table) is defaultdict:
        return make_defaultdict(containers.get_field(table, "default_factory"))
    if wrapped_containers.is_dict_subclass(cls := python_type(table)):
        return invoke(cls) if issubclass(cls, OrderedDict) else tables.empty(dict)
    return tables.empty(cls)


method(dict, "__len__")(tables.size)
method(dict, "clear")(tables.clear)
method(dict, "__contains__")(raw(lambda table, key, /: find(table, key) >= 0))
method(dict, "copy")(raw(lambda table: tables.copy_into(_empty_like(table), table)))


@from_source
def position_of(table: Any, key: Any) -> Any:
    """The key's position, as `find` gives it, but a missing key raises KeyError."""
    position = find(table, key)
    if not position >= 0:
        raise KeyError(key)
    return position


@method(dict, "__getitem__")
@raw
def get_item(table: Any, key: Any, /) -> Any:
    if _chooses_a_name(table, key):
        return unions.split(key, lambda option: get_item(table, option))
    if attributes.class_member(python_type(table), "__missing__") is MISSING:
        return value_at(table, invoke(position_of, table, key))
    return invoke(_get_or_make, table, key)


def _chooses_a_name(table: Any, key: Any) -> bool:
    """Whether one of a few static keys selects a string, which a branch on the key keeps static."""
    options = heap.live_options(key).values() if isinstance(key, Union) else ()
    if not 0 < len(options) <= MOST_STRING_TAGS or not all(map(is_static, options)):
        return False
    entries = containers.content(table) if isinstance(table, DictObject) else None
    return isinstance(entries, dict) and all(type(it) is str for it in dict.values(entries))


@from_source
def _get_or_make(table: Any, key: Any) -> Any:
    position = find(table, key)
    return value_at(table, position) if position >= 0 else table.__missing__(key)


@method(defaultdict, "__missing__")
@from_source
def make_default(table: Any, key: Any, /) -> Any:
    if table.default_factory is None:
        raise KeyError(key)
    value = table.default_factory()
    if table.default_factory in (int, float, list, set, dict):
        add_entry(table, key, value)
    else:
        # The factory may have changed the table.
        table[key] = value
    return value


@method(dict, "get")
@from_source
def get(table: Any, key: Any, default: Any = None, /) -> Any:
    position = find(table, key)
    return value_at(table, position) if position >= 0 else default


@method(dict, "__setitem__")
@from_source
def set_item(table: Any, key: Any, value: Any, /) -> None:
    position = find(table, key)
    if position >= 0:
        tables.put_value(table, position, value)
    else:
        add_entry(table, key, value)


@method(dict, "setdefault")
@from_source
def set_default(table: Any, key: Any, default: Any = None, /) -> Any:
    position = find(table, key)
    if position >= 0:
        return value_at(table, position)
    add_entry(table, key, default)
    return default


@method(dict, "__delitem__")
@from_source
def delete_item(table: Any, key: Any, /) -> None:
    tables.remove_entry(table, position_of(table, key))


@method(dict, "pop")
@from_source
def pop(table: Any, key: Any, default: Any = ABSENT, /) -> Any:
    position = find(table, key)
    if not position >= 0:
        if default is ABSENT:
            raise KeyError(key)
        return default
    value = value_at(table, position)
    tables.remove_entry(table, position)
    return value


@method(dict, "popitem")
@from_source
def pop_last(table: Any) -> tuple[Any, Any]:
    if not table:
        raise KeyError("popitem(): dictionary is empty")
    last = tables.last_position(table)
    pair = key_at(table, last), value_at(table, last)
    tables.remove_last(table)
    return pair


@method(OrderedDict, "popitem")
@from_source
def pop_end(table: Any, last: bool = True) -> Any:
    if last or not table:
        return pop_last(table)
    first = tables.nth_position(table, 0)
    pair = key_at(table, first), value_at(table, first)
    tables.remove_entry(table, first)
    return pair


@method(OrderedDict, "move_to_end")
@from_source
def move_to_end(table: Any, key: Any, last: bool = True) -> None:
    position = position_of(table, key)
    pair = key_at(table, position), value_at(table, position)
    tables.remove_entry(table, position)
    others = [] if last else list(table.items())
    if not last:
        table.clear()
    add_entry(table, *pair)
    for other, value in others:
        add_entry(table, other, value)


@method(dict, "update", "__init__")
@from_source
def update(table: Any, other: Any = (), /, **named: Any) -> None:
    # Only an `OrderedDict` goes through a subclass's own `__setitem__`.
    store = type(table).__setitem__ if isinstance(table, OrderedDict) else set_item
    if _is_plain(other) and _is_plain(table) and _is_certainly_empty(table):
        tables.copy_into(table, other)
    elif _is_plain(other):
        for key, value in other.items():
            store(table, key, value)
    elif isinstance(other, dict) and _iterates_as_a_dict(other):
        for key, value in dict.items(other):
            store(table, key, value)
    elif hasattr(other, "keys"):
        for key in other.keys():  # noqa: SIM118 - Python calls this method
            store(table, key, other[key])
    else:
        for key, value in other:
            store(table, key, value)
    for name, value in named.items():
        store(table, name, value)


@raw
def _is_plain(table: Any) -> Any:
    def test(option: Any) -> bool:
        cls = python_type(option)
        return issubclass(cls, dict) and not wrapped_containers.is_dict_subclass(cls)

    return unions.ask(table, test)


@raw
def _iterates_as_a_dict(table: Any) -> Any:
    return unions.ask(table, lambda option: python_type(option).__iter__ is dict.__iter__)  # type: ignore[attr-defined]


@raw
def _is_certainly_empty(table: Any) -> bool:
    return (tables.size(table) == 0) is True


@method((dict, OrderedDict), "fromkeys")
@from_source
def from_keys(cls: Any, keys: Any, value: Any = None, /) -> Any:
    table = cls()
    for key in keys:
        table[key] = value
    return table


@method(dict, "__ior__")
@from_source
def merge_in_place(table: Any, other: Any) -> Any:
    table.update(other)
    return table


@method(dict, "__or__")
@from_source
def merged(table: Any, other: Any) -> Any:
    if not isinstance(other, dict):
        return NotImplemented
    result = dict(table) if isinstance(table, Counter) else table.copy()
    result.update(other)
    return result


@method((OrderedDict, defaultdict), "__ror__")
@from_source
def merged_into(table: Any, other: Any) -> Any:
    if not isinstance(other, dict):
        return NotImplemented
    result = _empty_like(table)
    result.update(other)
    result.update(table)
    return result


@method(dict, "__eq__")
@from_source
def equal(table: Any, other: Any) -> Any:
    if not isinstance(other, dict):
        return NotImplemented
    if len(table) != len(other):
        return False
    if isinstance(table, OrderedDict) and isinstance(other, OrderedDict):
        return list(table.items()) == list(other.items())
    for key, value in table.items():
        position = find(other, key)
        if position < 0 or not same_or_equal(value, value_at(other, position)):
            return False
    return True


@implements(vars(collections)["_count_elements"])
@from_source
def count_elements(counts: Any, iterable: Any) -> None:
    for item in iterable:
        position = find(counts, item)
        if position >= 0:
            tables.put_value(counts, position, value_at(counts, position) + 1)
        else:
            add_entry(counts, item, 1)
