"""Ends a module's worker threads before the module is unloaded."""

import weakref
from typing import Any

THREADS_VARIABLE = "TENSORSCRIPT_NUM_THREADS"
STOP_THREADS = "stop_threads"


def stop_threads_with(owner: object, module: Any) -> None:
    """Keep a module loaded until `owner` is gone, and then end its workers first.

    They run the module's code, and the object loader calls no destructors.
    """
    if module.implements_function(STOP_THREADS):
        weakref.finalize(owner, _stop, module)


def _stop(module: Any) -> None:
    module.get_function(STOP_THREADS)()
