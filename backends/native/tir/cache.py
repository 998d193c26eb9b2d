"""Keeps the machine code of units, in the process and on disk.

The key is all that LLVM gets, so an entry is never stale. A cache that cannot be read or written
is only slower.
"""

import functools
import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from tensorscript.backends.native.tir import llvm
from tensorscript.backends.native.tir.target import Target
from tensorscript.backends.runtime import cache_folder

FOLDER_VARIABLE = "TENSORSCRIPT_KERNEL_CACHE_DIR"
_SUFFIX = ".tskernel"
_OWN_FOLDER_BYTES = 256 << 20
_GENERATION_BYTES = 16 << 20
# Each has an even part of the limit, so that adding an entry never lists them all.
_SUBFOLDERS = 32
# A subfolder is trimmed about once for each such part of its room that is written.
_TRIMMING_STEP = 1 / 16
_CHECKSUM_BYTES = 16
# What is done to the text belongs to the key. It is read now, as the running code was.
_PIPELINE = Path(llvm.__file__).read_bytes()


class _Memory:
    """Entries in two generations. When the newer is full, the older is dropped."""

    def __init__(self) -> None:
        self._newer: dict[str, bytes] = {}
        self._older: dict[str, bytes] = {}
        self._bytes = 0

    def get(self, key: str) -> bytes | None:
        if (code := self._newer.get(key)) is None and (code := self._older.get(key)) is not None:
            self.put(key, code)
        return code

    def put(self, key: str, code: bytes) -> None:
        if self._bytes > _GENERATION_BYTES:
            self._older, self._newer, self._bytes = self._newer, {}, 0
        self._newer[key] = code
        self._bytes += len(code)


_MEMORY = _Memory()


@functools.cache
def _compiler_identity() -> bytes:
    library = llvm.compiler_path().stat()
    return hashlib.sha256(_PIPELINE + f"{library.st_size} {library.st_mtime_ns}".encode()).digest()


def key_of(source: llvm.Source, target: Target) -> str:
    settings = repr((target.triple, target.cpu, source.entries, source.is_quick))
    return hashlib.sha256(_compiler_identity() + (settings + source.text).encode()).hexdigest()


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()[:_CHECKSUM_BYTES]


class Cache:
    """The cache, with the settings that hold when this is made. Threads may share it."""

    def __init__(self) -> None:
        self._limit = cache_folder.limit_bytes() * cache_folder.KERNELS_SHARE
        self._folder: Path | None = None
        if chosen := os.environ.get(FOLDER_VARIABLE):
            self._folder, self._limit = Path(chosen), self._limit or _OWN_FOLDER_BYTES
        elif self._limit and (folder := cache_folder.folder()):
            self._folder = folder / "kernels"

    def _path(self, key: str) -> Path | None:
        subfolder = f"{int(key[:2], 16) % _SUBFOLDERS:02}"
        return self._folder and self._folder / subfolder / f"{key}{_SUFFIX}"

    def get(self, key: str) -> bytes | None:
        if (code := _MEMORY.get(key)) is not None or (path := self._path(key)) is None:
            return code
        try:
            entry = path.read_bytes()
        except OSError:
            return None
        if entry[:_CHECKSUM_BYTES] != _checksum(key, code := entry[_CHECKSUM_BYTES:]):
            return None
        with suppress(OSError):
            os.utime(path)
        _MEMORY.put(key, code)
        return code

    def put(self, key: str, code: bytes) -> None:
        _MEMORY.put(key, code)
        if path := self._path(key):
            checksum, room = _checksum(key, code), self._limit / _SUBFOLDERS
            with suppress(OSError):
                _write(path, checksum + code)
                if int.from_bytes(checksum[:4]) / (1 << 32) < len(code) / (room * _TRIMMING_STEP):
                    cache_folder.trim(path.parent, _SUFFIX, room * (1 - 2 * _TRIMMING_STEP))


def _write(path: Path, entry: bytes) -> None:
    if not path.parent.is_dir():
        # Whoever can write here can have code run.
        for folder in reversed(path.parents[:3]):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    handle, temporary = tempfile.mkstemp(".tmp", f".{path.name}.", path.parent)
    try:
        with open(handle, "wb") as file:
            file.write(entry)
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise
