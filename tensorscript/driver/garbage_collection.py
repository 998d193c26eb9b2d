"""Keeps Python's cycle collector from slowing a compile.

Graphs are many small objects that live to its end, and each full collection walks them all.
"""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tensorscript.locks import new_lock

_YOUNG_OBJECTS = 100_000
_first_compile = threading.Lock()


@contextmanager
def rare_collections() -> Iterator[None]:
    """Run the cycle collector rarely during a compile.

    A fork waits for the compile, since it holds locks of Python's and of LLVM's.
    """
    with new_lock(), _raised_threshold():
        yield


@contextmanager
def _raised_threshold() -> Iterator[None]:
    """The setting is the whole process's, so only one of several compiles changes it."""
    if not _first_compile.acquire(blocking=False):
        yield
        return
    young, *older = gc.get_threshold()
    try:
        gc.set_threshold(young and max(young, _YOUNG_OBJECTS), *older)
        yield
    finally:
        gc.set_threshold(young, *older)
        _first_compile.release()
