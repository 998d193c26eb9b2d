"""Makes the compiler quicker to import, which takes longer than compiling a small program."""

import dataclasses
import functools
import gc
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType, MethodType
from typing import Any

_PACKAGES = ("xdsl.", "tensorscript.")
_METHOD_MAKER, _CLASS_MAKER = "_create_fn", "_process_class"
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
    """Have the methods of the compiler's dataclasses made on their first use.

    Before Python 3.13, `dataclasses` compiles each method by itself, and the compiler has 2,000.
    """
    if sys.version_info >= (3, 13) or not _first_import.acquire(blocking=False):
        yield
        return
    make, process = getattr(dataclasses, _METHOD_MAKER), getattr(dataclasses, _CLASS_MAKER)

    def make_late(name: str, *args: Any, **kwargs: Any) -> object:
        made = functools.partial(make, name, *args, **kwargs)
        home = str((kwargs.get("globals") or {}).get("__name__"))
        # A `__repr__` is wrapped, which needs a function.
        late = _on_first_call if name == "__repr__" else _LateMethod
        return late(made, name) if home.startswith(_PACKAGES) else made()

    def process_late(cls: type, *args: object) -> object:
        if cls.__module__.startswith(_PACKAGES):
            cls.__doc__ = cls.__doc__ or cls.__name__  # else it is made from `__init__`
        return process(cls, *args)

    setattr(dataclasses, _METHOD_MAKER, make_late)
    setattr(dataclasses, _CLASS_MAKER, process_late)
    try:
        yield
    finally:
        setattr(dataclasses, _METHOD_MAKER, make)
        setattr(dataclasses, _CLASS_MAKER, process)
        _first_import.release()


class _LateMethod:
    """A class's attribute, which puts the method in its own place when it is first read."""

    def __init__(self, make: Callable[[], FunctionType], name: str) -> None:
        self._make, self.__name__ = make, name

    def __get__(self, instance: object, owner: type) -> object:
        method = self._make()
        for cls in owner.__mro__:
            if vars(cls).get(self.__name__) is self:
                method.__qualname__ = f"{cls.__qualname__}.{self.__name__}"
                setattr(cls, self.__name__, method)
        return method if instance is None else MethodType(method, instance)


def _on_first_call(make: Callable[[], FunctionType], name: str) -> object:
    made: list[FunctionType] = []

    def method(instance: object) -> object:
        if not made:
            made.append(make())
        return made[0](instance)

    method.__name__ = name
    return method
