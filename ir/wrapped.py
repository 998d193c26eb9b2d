"""The containers that compiled code holds as objects: a plain list or dict, with settings."""

import operator
from collections import defaultdict, deque
from typing import Any

# A deque's items begin at `_start`, so that taking one from the left moves none.
ITEMS, START, ENTRIES = "_items", "_start", "_entries"
CLASSES = (deque, defaultdict)


def fields_of(container: Any) -> dict[str, Any]:
    """The first field is a copy of the contents."""
    if isinstance(container, deque):
        return {ITEMS: list(container), START: 0, "maxlen": container.maxlen}
    return {ENTRIES: dict(container), "default_factory": container.default_factory}


def make(fields: dict[str, Any]) -> Any:
    if ITEMS in fields:
        return deque(fields[ITEMS][fields[START] :], fields["maxlen"])
    return defaultdict(fields["default_factory"], fields[ENTRIES])


def members(container: Any) -> list[Any]:
    return list(container) if isinstance(container, deque) else [*container, *container.values()]


def refill(container: Any, fields: dict[str, Any]) -> None:
    """Give the container these contents. One that has them is not touched."""
    made = make(fields)
    if isinstance(container, defaultdict):
        container.default_factory = made.default_factory
    old, new = members(container), members(made)
    if len(old) != len(new) or not all(map(operator.is_, old, new)):
        container.clear()
        (container.extend if isinstance(container, deque) else container.update)(made)
