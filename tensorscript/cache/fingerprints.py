"""Hashes of the installed code and of weights, so that nothing made from others is taken."""

import functools
import hashlib
import os
import sys
import threading
import time
from collections.abc import Iterable
from importlib.machinery import PathFinder
from typing import Any

from numpy.typing import NDArray

from tensorscript.archive.safetensors import bytes_of
from tensorscript.backends.runtime.processor import present_features

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_IMPORTED_AT = time.time()
_LIBRARIES = ("tvm", "tvm_ffi", "numpy", "xdsl")
# These settings change no code.
_RUN_TIME_VARIABLES = ("_CACHE_DIR", "_CACHE_MB", "_NUM_THREADS")
_PIECE_BYTES = 16 << 20


def compiler_fingerprint() -> str | None:
    """A hash of our sources, our libraries, our environment variables and this machine.

    It is None once the sources change under a running process, which then runs a mix of both.
    """
    try:
        files = _source_files()
        if any(os.stat(file).st_mtime > _IMPORTED_AT for file in files):
            return None
        installed = _digest_of(files)
    except OSError:
        return None
    variables = sorted(
        (name, value)
        for name, value in os.environ.items()
        if name.startswith("TENSORSCRIPT_") and not name.endswith(_RUN_TIME_VARIABLES)
    )
    return hashlib.sha256(ascii((installed, variables)).encode()).hexdigest()


def _source_files() -> tuple[str, ...]:
    found = []
    for folder, inner, names in os.walk(_PACKAGE, followlinks=True):
        inner[:] = (name for name in inner if name != "__pycache__")
        found += [os.path.join(folder, name) for name in names if name.endswith(".py")]
    return tuple(sorted(found))


@functools.lru_cache(maxsize=1)
def _digest_of(sources: tuple[str, ...]) -> str:
    libraries = [file_stamp(_file_of(name)) for name in _LIBRARIES]
    machine = sys.version, sys.flags.optimize, sys.platform, present_features()
    digest = hashlib.sha256(repr((libraries, machine)).encode())
    for source in sources:
        with open(source, "rb", buffering=0) as file:
            digest.update(file.read() + b"\0")
    return digest.hexdigest()


def _file_of(package: str) -> str | None:
    """The package's first file, which is found without importing it."""
    spec = getattr(sys.modules.get(package), "__spec__", None) or PathFinder.find_spec(package)
    return spec.origin if spec else None


def file_stamp(path: object) -> tuple[int, int] | None:
    """The size and the time of a library's file. Installing any version writes it anew."""
    try:
        status = os.stat(path) if isinstance(path, str) else None
    except OSError:
        return None
    return (status.st_size, status.st_mtime_ns) if status else None


def elements_digest(arrays: Iterable[NDArray[Any]]) -> str:
    """A hash of the arrays' elements, and of none of their forms. Large ones use all cores."""
    pieces: list[NDArray[Any]] = []
    for array in arrays:
        array = array.T if array.flags.f_contiguous else array
        if array.flags.c_contiguous:
            array, step = array.reshape(-1), _PIECE_BYTES // array.itemsize
            pieces += [array[start : start + step] for start in range(0, array.size, step)]
        else:
            pieces.append(array)
    digests: dict[int, bytes] = {}
    waiting = enumerate(pieces)

    def work() -> None:
        for number, piece in waiting:
            digests[number] = hashlib.sha256(bytes_of(piece)).digest()

    count = min(sum(piece.nbytes for piece in pieces) // _PIECE_BYTES, os.cpu_count() or 1, 8)
    helpers = [threading.Thread(target=work) for _ in range(count - 1)]
    for helper in helpers:
        helper.start()
    work()
    for helper in helpers:
        helper.join()
    return hashlib.sha256(b"".join(digests[number] for number in range(len(pieces)))).hexdigest()
