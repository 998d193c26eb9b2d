"""Gives loaded code the addresses of LAPACK's routines, from the `scipy-openblas64` package.

That copy of OpenBLAS is ours alone. It runs on its caller's thread unless the code asks for more,
so it leaves the cores to our pool, and NumPy's copy keeps its own settings.
"""

import ctypes
import functools
import importlib.util
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tensorscript.backends.runtime.loader import LoadedCode

# The function that code exports if it would call LAPACK. It takes the address of the table.
USE_LAPACK = "use_lapack"
# The table starts with the function that sets the number of threads. Then each of these has an
# entry for each prefix. Stored code relies on the order, so add only at the end.
NAMES = (
    *("gemm", "trsm", "trsv", "swap", "laswp", "getrf", "potrf", "geqrt", "larfb"),
    *("trtri", "lantr", "lacpy", "laset", "gelsd", "syevd", "gesdd", "geev"),
    *("sytrd", "stedc", "ormtr", "gebrd", "bdsdc", "ormbr", "geqr2", "larft"),
    *("laed1", "lauum"),
)
PREFIXES = "sdcz"
_FOR_COMPLEX = {"syevd": "heevd", "sytrd": "hetrd", "ormtr": "unmtr", "ormbr": "unmbr"}
_ONLY_REAL = ("bdsdc", "laed1")
# It starts no threads as it loads, and those that it starts later spin for about a millisecond.
_SETTINGS = {"OPENBLAS_NUM_THREADS": "1", "OPENBLAS_THREAD_TIMEOUT": "22"}


def entry_of(name: str, prefix: str) -> int:
    """The position of a routine in the table."""
    return 1 + NAMES.index(name) * len(PREFIXES) + PREFIXES.index(prefix)


def connect_lapack(code: LoadedCode) -> None:
    """Where the package is missing, the code keeps to the factorisations that it has."""
    if code.implements_function(USE_LAPACK) and (table := _table()) is not None:
        code.get_function(USE_LAPACK)(ctypes.addressof(table))


@functools.cache
def _table() -> "ctypes.Array[ctypes.c_void_p] | None":
    # Importing the package would show its symbols to NumPy, whose copy has the same ones.
    package = importlib.util.find_spec("scipy_openblas64")
    if package is None or package.origin is None:
        return None
    path, *_ = Path(package.origin).parent.glob("lib/libscipy_openblas64_*")
    with _environment(_SETTINGS):
        library = ctypes.CDLL(str(path))
    symbols = ["scipy_openblas_set_num_threads64_"]
    symbols += [_symbol(name, prefix) for name in NAMES for prefix in PREFIXES]
    addresses = [ctypes.cast(library[symbol], ctypes.c_void_p) for symbol in symbols]
    table = (ctypes.c_void_p * len(addresses))(*addresses)
    # Another thread may be making a table too, and a call may outlast the interpreter.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(table))
    return table


def _symbol(name: str, prefix: str) -> str:
    if prefix in "cz" and name in _ONLY_REAL:
        prefix = "sd"[prefix == "z"]
    return f"scipy_{prefix}{_FOR_COMPLEX.get(name, name) if prefix in 'cz' else name}_64_"


@contextmanager
def _environment(settings: dict[str, str]) -> Iterator[None]:
    """Show variables to C code alone: `os.environ` keeps what to restore."""
    for name, value in settings.items():
        os.putenv(name, value)
    try:
        yield
    finally:
        for name in settings:
            if name in os.environ:
                os.putenv(name, os.environ[name])
            else:
                os.unsetenv(name)
