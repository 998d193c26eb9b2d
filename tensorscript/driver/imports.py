"""Makes the compiler quicker to import, which takes longer than compiling a small program."""

import dataclasses
import functools
import gc
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType, MethodType

_PACKAGES = ("xdsl.", "tensorscript.")
_DATACLASSES = vars(dataclasses)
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
    usual = _DATACLASSES["_process_class"]

    def process(cls: type, *args: object) -> object:
        if not cls.__module__.startswith(_PACKAGES):
            return usual(cls, *args)
        cls.__doc__ = cls.__doc__ or cls.__name__  # else it is made from `__init__`
        return _late_process(usual)(cls, *args)

    _DATACLASSES["_process_class"] = process
    try:
        yield
    finally:
        _DATACLASSES["_process_class"] = usual
        _first_import.release()


@functools.cache
def _late_process(usual: FunctionType) -> FunctionType:
    """A copy of the function that makes a dataclass, which calls late makers of methods."""
    init, text, compare, add_hash, frozen = (
        _DATACLASSES[name]
        for name in ("_init_fn", "_repr_fn", "_cmp_fn", "_hash_add", "_frozen_get_del_attr")
    )

    def refusal(number: int, *args: object) -> FunctionType:
        made: FunctionType = frozen(*args)[number]
        return made

    late_hash = functools.partial(_LateMethod, "__hash__", add_hash)
    makers = {
        "_init_fn": functools.partial(_LateMethod, "__init__", init),
        "_repr_fn": functools.partial(_LateMethod, "__repr__", text),
        "_cmp_fn": lambda name, *args, globals: _LateMethod(name, compare, name, *args, globals),
        "_hash_action": {
            key: late_hash if action is add_hash else action
            for key, action in _DATACLASSES["_hash_action"].items()
        },
        "_frozen_get_del_attr": lambda *args: (
            _LateMethod("__setattr__", refusal, 0, *args),
            _LateMethod("__delattr__", refusal, 1, *args),
        ),
    }
    return FunctionType(usual.__code__, _DATACLASSES | makers)


class _LateMethod:
    """A class's attribute, which puts the method in its own place when it is first read."""

    __slots__ = ("__name__", "_args", "_make")

    def __init__(self, name: str, make: Callable[..., FunctionType], *args: object) -> None:
        self.__name__, self._make, self._args = name, make, args

    def __get__(self, instance: object, owner: type) -> object:
        method = self._make(*self._args)
        for cls in owner.__mro__:
            if vars(cls).get(self.__name__) is self:
                method.__qualname__ = f"{cls.__qualname__}.{self.__name__}"
                setattr(cls, self.__name__, method)
        return method if instance is None else MethodType(method, instance)
