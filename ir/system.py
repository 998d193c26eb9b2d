"""What differs among operating systems, so that tensorscript can be imported on any of them."""

import ctypes
import os
from collections.abc import Callable

C_LIBRARY = ctypes.CDLL(None if os.name == "posix" else "msvcrt")


def at_fork(**handlers: Callable[[], object]) -> None:
    """`os.register_at_fork`, where there is a fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**handlers)
