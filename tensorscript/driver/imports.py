"""Makes the compiler quicker to import, which takes longer than compiling a small program."""

import dataclasses
import functools
import gc
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_PACKAGES = ("xdsl.", "tensorscript.")
# A frozen class's last two only raise.
_RARE_METHODS = ("__repr__", "__setattr__", "__delattr__")
_MAKER = "_create_fn"
_first_import = threading.Lock()


@contextmanager
def importing_compiler() -> Iterator[None]:
    """A block that imports the compiler's modules, and makes few other objects."""
    count = len(sys.modules)
    with _late_methods():
        yield
    if len(sys.modules) > count and not gc.get_freeze_count():
        # This puts them with the oldest objects. Collections would walk them twice on the way.
        gc.freeze()
        gc.unfreeze()


@contextmanager
def _late_methods() -> Iterator[None]:
    """Have the rare methods of the compiler's dataclasses made on their first call.

    Before Python 3.13, `dataclasses` compiles each method by itself, and the compiler has 2,000.
    """
    if sys.version_info >= (3, 13) or not _first_import.acquire(blocking=False):
        yield
        return
    make = getattr(dataclasses, _MAKER)

    def make_late(name: str, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        made = functools.partial(make, name, *args, **kwargs)
        home = str((kwargs.get("globals") or {}).get("__name__"))
        return (
            _on_first_call(made, name)
            if name in _RARE_METHODS and home.startswith(_PACKAGES)
            else made()
        )

    setattr(dataclasses, _MAKER, make_late)
    try:
        yield
    finally:
        setattr(dataclasses, _MAKER, make)
        _first_import.release()


def _on_first_call(make: Callable[[], Callable[..., Any]], name: str) -> Callable[..., Any]:
    made: list[Callable[..., Any]] = []

    def method(*args: Any) -> Any:
        if not made:
            made.append(make())
        return made[0](*args)

    method.__name__ = name
    return method
