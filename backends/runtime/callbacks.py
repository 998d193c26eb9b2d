"""The two services that native code gets from a Python caller: printing, and Ctrl-C."""

import ctypes
import functools
from collections.abc import Iterator

import numpy as np

from tensorscript.backends.runtime.memory import BYTES
from tensorscript.ir.objects import notices
from tensorscript.ir.system import C_LIBRARY

_Print = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int64, ctypes.c_int64)
_Interrupt = ctypes.CFUNCTYPE(ctypes.c_int32)
# A C function that gives 0, and needs no Python.
NEVER_INTERRUPT = ctypes.cast(getattr(C_LIBRARY, "sched_yield", 0), ctypes.c_void_p).value or 0


class Hooks:
    """C functions for one context. What they raise is kept in `errors`, and ends the call."""

    def __init__(self) -> None:
        self.errors: list[BaseException] = []
        watcher = _watch_signals(self.errors)
        next(watcher)
        self._functions = (
            _Print(functools.partial(_print, self.errors)),
            _Interrupt(watcher.__next__),
        )
        self.print_address, self.interrupt_address = (
            ctypes.cast(function, ctypes.c_void_p).value or 0 for function in self._functions
        )


def _print(errors: list[BaseException], address: int, count: int) -> int:
    try:
        notices.deliver(np.frombuffer(BYTES[address : address + 4 * count], np.int32))
    except BaseException as error:
        errors.append(error)
        return 1
    return 0


def _watch_signals(errors: list[BaseException]) -> Iterator[int]:
    """Python runs signal handlers as soon as any of its code starts, even before a `try`.

    A generator starts again where it stopped, which is inside one.
    """
    while True:
        try:
            yield len(errors)
        except GeneratorExit:
            raise
        except BaseException as error:
            errors.append(error)
