"""Examples: the calls from which a program's parameters get their types."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tensorscript.ir.errors import ArgumentError

R = TypeVar("R")


@dataclass(frozen=True)
class Example:
    """The arguments of one call."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def passed_to(self, function: Callable[..., R]) -> R:
        return function(*self.args, **self.kwargs)


# As users give them: a tuple is passed by position, and a mapping by keyword.
Examples = Sequence[tuple[Any, ...] | Mapping[str, Any] | Example]


def example(*args: Any, **kwargs: Any) -> Example:
    """An example with both positional and keyword arguments, as in `ts.example(x, scale=2.0)`.

    With only one kind, a tuple or a dict will do.
    """
    return Example(args, kwargs)


def calls_of(examples: object) -> list[Example]:
    """One or more examples that a user gave, each in the same form."""
    if not isinstance(examples, list | tuple) or not examples:
        raise _malformed()
    return [_call_of(it) for it in examples]


def _call_of(given: object) -> Example:
    if isinstance(given, Example):
        return given
    if isinstance(given, tuple):
        return Example(given, {})
    if isinstance(given, Mapping) and all(isinstance(key, str) for key in given):
        return Example((), dict(given))
    raise _malformed()


def _malformed() -> ArgumentError:
    return ArgumentError(
        "examples must be a list of one or more argument tuples, dicts of keyword arguments or "
        "`ts.example(...)`, such as [(x, 3), (y, 5)] or [{'x': x, 'scale': 3}]"
    )
