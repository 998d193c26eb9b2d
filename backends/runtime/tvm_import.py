"""Imports TVM's packages, and undoes what they change in the process."""

import ctypes
import importlib
import signal
import sys

_SIGACTION_BYTES = 256  # more than any system's `struct sigaction`


def import_tvm(package: str = "tvm") -> None:
    """Import a package of TVM's, and restore `sys.excepthook` and the handler of SIGSEGV.

    TVM replaces both, and `faulthandler` may own the second.
    """
    if package in sys.modules:
        return
    sigaction, action = ctypes.CDLL(None).sigaction, ctypes.create_string_buffer(_SIGACTION_BYTES)
    hook = sys.excepthook
    sigaction(signal.SIGSEGV, None, action)
    try:
        importlib.import_module(package)
    finally:
        sys.excepthook = hook
        sigaction(signal.SIGSEGV, action, None)
