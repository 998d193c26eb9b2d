"""Operators that stay as single calls, because an exported model has a node for each."""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tensorscript.frontend import markers

_NAMES: ContextVar[frozenset[str]] = ContextVar("opaque", default=frozenset())


@contextmanager
def opaque_operators(names: Iterable[str]) -> Iterator[None]:
    token = _NAMES.set(frozenset(names))
    try:
        yield
    finally:
        _NAMES.reset(token)


def is_opaque(name: str) -> bool:
    return name in _NAMES.get()


def opaque_if_asked(name: str, kernel: Callable[..., object]) -> Callable[..., object]:
    """What to compile for an operator: its kernel, or a call of it that stays in Python."""
    if not is_opaque(name):
        return kernel

    @functools.wraps(kernel)
    def stand_in(*args: object, **kwargs: object) -> object:
        return kernel(*args, **kwargs)

    stand_in.__qualname__ = name
    marked: Callable[..., object] = markers.ignore(stand_in)
    return marked
