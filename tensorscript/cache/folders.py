"""The files of the cache's two levels, which share one folder and one limit."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tensorscript.ir.errors import Error

BUILD, PROGRAM = ".tscache", ".reads.tscache"
_DEFAULT_MEGABYTES = "2048"
# A temporary file this old belongs to a process that was killed.
_ABANDONED_SECONDS = 3600


def limit_bytes() -> int:
    text = os.environ.get("TENSORSCRIPT_CACHE_MB") or _DEFAULT_MEGABYTES
    if not text.isdecimal():
        raise Error(f"TENSORSCRIPT_CACHE_MB must be a whole number, but is {text!r}")
    return int(text) << 20


def _folder() -> Path | None:
    if chosen := os.environ.get("TENSORSCRIPT_CACHE_DIR"):
        return Path(chosen)
    caches = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return caches / "tensorscript" if caches.is_absolute() else None


def is_on() -> bool:
    return limit_bytes() > 0 and _folder() is not None


def path_of(name: str) -> Path:
    if (folder := _folder()) is None:
        raise FileNotFoundError("the cache has no folder")
    return folder / name


@contextmanager
def adding(name: str) -> Iterator[Path]:
    """The path at which to write an entry. Older ones make room for it afterwards."""
    path = path_of(name)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    yield path
    _trim(path.parent, limit_bytes())


def _trim(folder: Path, limit: int) -> None:
    """Remove the entries that were used longest ago. Others may be doing the same."""
    entries = []
    for path in folder.glob(f"*{BUILD}"):
        with suppress(FileNotFoundError):
            status = path.stat()
            entries.append((status.st_mtime_ns, status.st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > limit:
            path.unlink(missing_ok=True)
    for path in folder.glob(f".*{BUILD}.*.tmp"):
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                path.unlink()
