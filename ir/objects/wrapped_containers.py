"""The containers that compiled code holds as objects: a plain list or dict, with attributes."""

import operator
from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any

from tensorscript.ir.objects import typed_containers

# A deque's items begin at `_start`, so that taking one from the left moves none.
ITEMS, START, ENTRIES = "_items", "_start", "_entries"
CLASSES = (deque, defaultdict)
_HEAP_TYPE = 1 << 9  # Py_TPFLAGS_HEAPTYPE
_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE, which classes written in C have


def is_written_in_python(cls: type) -> bool:
    return (
        cls is object
        or cls.__module__ == "typing"
        or cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
    )


def is_dict_subclass(cls: type | None) -> bool:
    """Whether it adds only attributes and Python methods to `dict` or `OrderedDict`."""
    if cls is None or not issubclass(cls, dict) or cls in (dict, OrderedDict, Counter):
        return False
    return all(base in (dict, OrderedDict) or is_written_in_python(base) for base in cls.__mro__)


def is_list_subclass(cls: type) -> bool:
    """Whether it only adds methods to `list`. Compiled code cannot give such a list attributes."""
    bases = (base for base in cls.__mro__ if base is not list)
    return cls is not list and issubclass(cls, list) and all(map(is_written_in_python, bases))


def is_wrapped(cls: type | None) -> bool:
    return cls in CLASSES or is_dict_subclass(cls) or typed_containers.is_typed(cls)


def _base_of(container: Any) -> Any:
    """The class whose methods reach a subclass's entries, whatever the subclass overrides."""
    return OrderedDict if isinstance(container, OrderedDict) else dict


def fields_of(container: Any) -> dict[str, Any]:
    """The fields of the object that holds a container. The first is a copy of the contents."""
    if typed_containers.is_typed(type(container)):
        return typed_containers.fields_of(container)
    if isinstance(container, deque):
        return {ITEMS: list(container), START: 0, "maxlen": container.maxlen}
    if isinstance(container, defaultdict):
        return {ENTRIES: dict(container), "default_factory": container.default_factory}
    entries = {
        key: dict.__getitem__(container, key) for key in _base_of(container).__iter__(container)
    }
    return {ENTRIES: entries, **getattr(container, "__dict__", {})}


def make(fields: dict[str, Any], cls: Any = None) -> Any:
    if typed_containers.is_typed(cls):
        return typed_containers.make(cls, fields)
    if is_dict_subclass(cls):
        made = dict.__new__(cls)
        refill(made, fields)
        return made
    if ITEMS in fields:
        return deque(fields[ITEMS][fields[START] :], fields["maxlen"])
    return defaultdict(fields["default_factory"], fields[ENTRIES])


def members(container: Any) -> list[Any]:
    return list(container) if isinstance(container, deque) else [*container, *container.values()]


def refill(container: Any, fields: dict[str, Any]) -> None:
    """Give the container these contents. One that has them is not touched."""
    if typed_containers.is_typed(type(container)):
        typed_containers.refill(container, fields)
        return
    if is_dict_subclass(type(container)):
        _refill_subclass(container, fields)
        return
    made = make(fields)
    if isinstance(container, defaultdict):
        container.default_factory = made.default_factory
    old, new = members(container), members(made)
    if len(old) != len(new) or not all(map(operator.is_, old, new)):
        container.clear()
        (container.extend if isinstance(container, deque) else container.update)(made)


def _refill_subclass(container: Any, fields: dict[str, Any]) -> None:
    base = _base_of(container)
    old, new = members(fields_of(container)[ENTRIES]), members(fields[ENTRIES])
    if len(old) != len(new) or not all(map(operator.is_, old, new)):
        base.clear(container)
        for key, value in fields[ENTRIES].items():
            base.__setitem__(container, key, value)
    for name, value in fields.items():
        if name != ENTRIES:
            vars(container)[name] = value
