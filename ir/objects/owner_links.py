"""Weak references from a part of an object back to that object, as in PyTorch Geometric's `Data`.

A spec has no cycles, so such a reference crosses a graph's boundary as its owner's class alone.
"""

import weakref
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from tensorscript.ir.signature.class_refs import ClassRef


class OwnerLink(NamedTuple):
    """What stands for such a reference. `owner` is the path of the class."""

    owner: str


OWNER_LINK = ClassRef.of(OwnerLink)


# One object for each class, so that a field can be seen not to have changed.
_link = cache(OwnerLink)


def _link_to(cls: type) -> OwnerLink:
    return _link(ClassRef.of(cls).path)


def _parts(owner: object) -> Iterator[Any]:
    """What its attributes hold, directly or in a dict or a list."""
    for held in getattr(owner, "__dict__", {}).values():
        yield held
        yield from held.values() if type(held) is dict else held if type(held) is list else ()


def with_links(part: object, fields: dict[str, Any]) -> dict[str, Any]:
    """An object's fields, with a link in the place of each weak reference to its owner."""
    for name, value in fields.items():
        if type(value) is weakref.ref and any(it is part for it in _parts(value())):
            fields[name] = _link_to(type(value()))
    return fields


def tie_parts(owner: object) -> None:
    """Turn the links in the parts of a new object into weak references to it."""
    for part in _parts(owner):
        for name, value in vars(part).items() if type(part).__dictoffset__ else ():
            if type(value) is OwnerLink and value == _link_to(type(owner)):
                vars(part)[name] = weakref.ref(owner)
