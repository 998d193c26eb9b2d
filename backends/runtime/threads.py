"""Gives all the loaded programs one pool of threads."""

import ctypes
import weakref

from tensorscript.backends.runtime.abi import JOIN_POOL, LEAVE_POOL, WORD, Pool
from tensorscript.backends.runtime.loader import LoadedCode
from tensorscript.ir.system import at_fork

THREADS_VARIABLE = "TENSORSCRIPT_NUM_THREADS"
_CACHE_LINE = 64


def _forever(held: object) -> None:
    """The workers outlive the interpreter, so not even its exit may free this."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(held))


_MEMORY = ctypes.create_string_buffer(Pool.WORDS * WORD + _CACHE_LINE)
_forever(_MEMORY)
_POOL = (ctypes.c_int64 * Pool.WORDS).from_buffer(_MEMORY, -ctypes.addressof(_MEMORY) % _CACHE_LINE)


def _free_in_child() -> None:
    """The thread whose loop has the pool stayed in the parent."""
    _POOL[Pool.IS_TAKEN] = 0


at_fork(after_in_child=_free_in_child)


def join_pool(owner: object, code: LoadedCode) -> None:
    """Have loaded code use the process's pool, for as long as `owner` lives."""
    address = ctypes.addressof(_POOL)
    if code.implements_function(JOIN_POOL) and code.get_function(JOIN_POOL)(address):
        _forever(code)  # the workers run its code
    if code.implements_function(LEAVE_POOL):
        weakref.finalize(owner, _leave, code).atexit = False


def _leave(code: LoadedCode) -> None:
    code.get_function(LEAVE_POOL)()
