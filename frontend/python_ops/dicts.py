"""Dicts with static keys."""

from typing import Any

from tensorscript.frontend.core import containers
from tensorscript.frontend.core.values import DictObject, is_static
from tensorscript.frontend.staging.registry import method, raw
from tensorscript.frontend.staging.signals import NeedsStatic, Raises


def _entries(table: DictObject, key: Any = None) -> dict[Any, Any]:
    found = containers.content(table)
    if not isinstance(found, dict) or not is_static(key):
        raise NeedsStatic("the key")
    return found


@method(dict, "__getitem__")
@raw
def get_item(table: DictObject, key: Any) -> Any:
    if key not in _entries(table, key):
        raise Raises(KeyError, "{}", key)
    return _entries(table)[key]


@method(dict, "__setitem__")
@raw
def set_item(table: DictObject, key: Any, value: Any) -> None:
    containers.set_content(table, {**_entries(table, key), key: value})


@method(dict, "update")
@raw
def update(table: DictObject, other: DictObject) -> None:
    containers.set_content(table, {**_entries(table), **_entries(other)})


method(dict, "__len__")(raw(lambda table: len(_entries(table))))
method(dict, "__iter__", "keys")(raw(lambda table: tuple(_entries(table))))
method(dict, "values")(raw(lambda table: tuple(_entries(table).values())))
method(dict, "items")(raw(lambda table: tuple(_entries(table).items())))
