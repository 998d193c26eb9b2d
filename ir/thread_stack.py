"""The running thread's stacks: what is left of C's, and room on Python's for a deep recursion."""

import ctypes
import platform
import sys
import threading
from collections.abc import Callable
from typing import TypeVar

from tensorscript.ir.system import C_LIBRARY

T = TypeVar("T")

# Which word of a `ucontext_t` is the stack pointer.
_POINTER_WORD = {"x86_64": 20, "aarch64": 54}.get(platform.machine())
_CONTEXT_WORDS, _ATTRIBUTE_WORDS = 1024, 16
_ROOMY_WORDS = 1 << 17


class _Stack(threading.local):
    def __init__(self) -> None:
        self.context = (ctypes.c_uint64 * _CONTEXT_WORDS)()
        self.bottom, self.size = ctypes.c_size_t(), ctypes.c_size_t()
        if sys.platform != "linux" or not hasattr(C_LIBRARY, "getcontext"):
            return
        # This keeps the interpreter's lock, which a busy thread would hand back only after 5 ms.
        self.get_context = ctypes.PyDLL(None).getcontext
        attributes = (ctypes.c_uint64 * _ATTRIBUTE_WORDS)()
        if not C_LIBRARY.pthread_getattr_np(ctypes.c_ulong(threading.get_ident()), attributes):
            C_LIBRARY.pthread_attr_getstack(
                attributes, *map(ctypes.byref, (self.bottom, self.size))
            )
            C_LIBRARY.pthread_attr_destroy(attributes)


_STACK = _Stack()


def bytes_left() -> int | None:
    """The bytes left on this thread's C stack, or None if unknown, as on a coroutine's stack."""
    if _POINTER_WORD is None or not _STACK.size.value:
        return None
    _STACK.get_context(_STACK.context)
    left: int = _STACK.context[_POINTER_WORD] - _STACK.bottom.value
    return left if 0 <= left <= _STACK.size.value else None


def with_room(function: Callable[[], T]) -> T:
    """Call a function that recurses deeply and often.

    Python maps 16 KB more for frames whenever calls fill a chunk, and unmaps it as they return.
    This function's frame is so large that it gets a chunk of twice its size, which is not touched.
    """
    return function()


with_room.__code__ = with_room.__code__.replace(co_stacksize=_ROOMY_WORDS)
