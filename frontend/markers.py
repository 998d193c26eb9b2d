"""Counterparts of `torch.jit`'s markers and special forms. Each also works in plain Python."""

import types
import typing
from typing import Any, Literal, TypeVar

F = TypeVar("F")
Marker = Literal["ignore", "unused"]

_OURS = "__tensorscript_marker__"
# TorchScript describes each marker in a sentence that starts with its name.
_MARKERS: dict[str, Marker] = {"ignore": "ignore", "unused": "unused", "drop": "unused"}


def marker_of(function: Any) -> Marker | None:
    found = getattr(function, _OURS, None) or getattr(function, "_torchscript_modifier", "")
    return _MARKERS.get(str(found).strip("_").partition(" ")[0])


def is_our_mark(function: object) -> bool:
    return hasattr(function, _OURS)


def _marked(function: F, marker: Marker) -> F:
    setattr(function.fget if isinstance(function, property) else function, _OURS, marker)
    return function


def ignore(function: F) -> F:
    """Leave the function to Python. Only the interpreter can then run its callers."""
    return _marked(function, "ignore")


def unused(function: F) -> F:
    """Do not compile the function. A call to it raises, if it is reached."""
    return _marked(function, "unused")


def interface(cls: F) -> F:
    """Mark a class as an interface, and give it back.

    Calls are compiled for the actual object, so the mark only documents.
    """
    return cls


def is_scripting() -> bool:
    """True in compiled code, and False in Python."""
    return False


def annotate(annotation: Any, value: F) -> F:
    """Give `value` back. Types are inferred, so the annotation only documents it."""
    return value


def has_type(value: Any, annotation: Any) -> Any:
    """`isinstance` for annotations such as `list[int]`, which looks at the items too."""
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if isinstance(annotation, tuple):
        return any(has_type(value, member) for member in annotation)
    if origin is None:
        return isinstance(value, annotation)
    if origin is typing.Union or origin is types.UnionType:
        return has_type(value, members)
    if not isinstance(value, origin):
        return False
    if origin is tuple and members[-1] is not ...:
        pairs = zip(value, members, strict=False)
        return len(value) == len(members) and all(has_type(v, m) for v, m in pairs)
    if origin is dict:
        return all(has_type(k, members[0]) and has_type(v, members[1]) for k, v in value.items())
    return all(has_type(item, members[0]) for item in value)
