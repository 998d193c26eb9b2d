"""The decorators that tell the compiler how to treat a function: ours, and TorchScript's."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar

F = TypeVar("F")
Marker = Literal["ignore", "unused", "export"]

_OURS = "__tensorscript_marker__"


def marker_of(function: Any) -> Marker | None:
    # TorchScript describes each marker in a sentence that starts with its name.
    found = getattr(function, _OURS, None) or getattr(function, "_torchscript_modifier", "")
    word = str(found).strip("_").partition(" ")[0]
    markers: dict[str, Marker] = {
        "ignore": "ignore",
        "unused": "unused",
        "drop": "unused",
        "export": "export",
    }
    return markers.get(word)


def _marking(marker: Marker) -> Callable[[F], F]:
    def mark(function: F) -> F:
        setattr(function.fget if isinstance(function, property) else function, _OURS, marker)
        return function

    return mark


def ignore(function: F) -> F:
    """Leave the function to Python. Only the interpreter can then run its callers."""
    return _marking("ignore")(function)


def unused(function: F) -> F:
    """Do not compile the function. A call to it raises, if it is reached."""
    return _marking("unused")(function)


def export(function: F) -> F:
    """Offer this method on a scripted module, beside `forward`."""
    return _marking("export")(function)


def is_scripting() -> bool:
    """True in compiled code, and False in Python."""
    return False


def annotate(annotation: Any, value: F) -> F:
    """The value. Types are inferred, so the annotation only documents it."""
    return value
