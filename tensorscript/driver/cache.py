"""Keeps generated code on disk. A cache that cannot be read or written is only slower."""

import functools
import hashlib
import importlib.metadata
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from tensorscript.archive.contents import CALL, Build, Contents, MethodContents
from tensorscript.archive.reader import read_archive
from tensorscript.archive.safetensors import bytes_of
from tensorscript.archive.writer import write_archive
from tensorscript.backends.runtime.processor import present_features
from tensorscript.driver.fingerprints import compiler_fingerprint
from tensorscript.ir.errors import ArchiveError, Error
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.schema import Signature

_DEFAULT_MEGABYTES = "2048"
_SUFFIX = ".tscache"
_LIBRARIES = ("apache-tvm", "apache-tvm-ffi", "numpy", "xdsl")
# A temporary file this old belongs to a process that was killed.
_ABANDONED_SECONDS = 3600


def cached(
    inputs: Sequence[str], weights: Mapping[str, NDArray[Any]], generate: Callable[[], Build]
) -> Build:
    """What `generate` gives. It may depend only on the inputs, the weights and this machine."""
    limit, folder = _limit_bytes(), _folder()
    too_large = sum(values.nbytes for values in weights.values()) >= limit
    if too_large or folder is None or (compiler := compiler_fingerprint()) is None:
        return generate()
    path = folder / f"{_key([compiler, *_environment(), *inputs], weights)}{_SUFFIX}"
    with suppress(OSError, ArchiveError):
        (build,) = read_archive(path).methods[CALL].builds
        os.utime(path)
        return build
    build = generate()
    # Generating code imports more of the compiler, which may have been edited meanwhile.
    if compiler_fingerprint() is not None:
        with suppress(OSError):
            _store(build, path)
            _trim(folder, limit)
    return build


def _limit_bytes() -> int:
    text = os.environ.get("TENSORSCRIPT_CACHE_MB") or _DEFAULT_MEGABYTES
    if not text.isdecimal():
        raise Error(f"TENSORSCRIPT_CACHE_MB must be a whole number, but is {text!r}")
    return int(text) << 20


def _folder() -> Path | None:
    if chosen := os.environ.get("TENSORSCRIPT_CACHE_DIR"):
        return Path(chosen)
    caches = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return caches / "tensorscript" if caches.is_absolute() else None


@functools.cache
def _environment() -> list[str]:
    return [*map(importlib.metadata.version, _LIBRARIES), os.uname().sysname, *present_features()]


def _key(texts: Sequence[str], weights: Mapping[str, NDArray[Any]]) -> str:
    forms = [(key, values.dtype.name, values.shape) for key, values in weights.items()]
    strides = [values.strides for values in weights.values()]
    digest = hashlib.sha256(repr((texts, forms, strides)).encode())
    for values in weights.values():
        digest.update(bytes_of(values))
    return digest.hexdigest()


def _store(build: Build, path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    method = MethodContents(Signature(CALL, (), specs.NONE), "", {}, (build,))
    write_archive(Contents({CALL: method}, []), path)


def _trim(folder: Path, limit: int) -> None:
    """Remove the entries that were used longest ago. Others may be doing the same."""
    entries = []
    for path in folder.glob(f"*{_SUFFIX}"):
        with suppress(FileNotFoundError):
            status = path.stat()
            entries.append((status.st_mtime_ns, status.st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > limit:
            path.unlink(missing_ok=True)
    for path in folder.glob(f".*{_SUFFIX}.*.tmp"):
        if path.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
            path.unlink(missing_ok=True)
