"""The folder of the caches on disk, and their bound."""

import os
import time
from contextlib import suppress
from pathlib import Path

from tensorscript.ir.errors import Error

_DEFAULT_MEGABYTES = "2048"
# Kernels take this part of the limit, and whole programs the rest.
KERNELS_SHARE = 1 / 16
# A temporary file this old belongs to a process that was killed.
_ABANDONED_SECONDS = 3600


def limit_bytes() -> int:
    text = os.environ.get("TENSORSCRIPT_CACHE_MB") or _DEFAULT_MEGABYTES
    if not text.isdecimal():
        raise Error(f"TENSORSCRIPT_CACHE_MB must be a whole number, but is {text!r}")
    return int(text) << 20


def folder() -> Path | None:
    if chosen := os.environ.get("TENSORSCRIPT_CACHE_DIR"):
        return Path(chosen)
    caches = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return caches / "tensorscript" if caches.is_absolute() else None


def trim(entries: Path, suffix: str, limit: float) -> None:
    """Remove a folder's entries that were used longest ago. Others may be doing the same."""
    found, abandoned = [], time.time() - _ABANDONED_SECONDS
    for entry in os.scandir(entries):
        with suppress(FileNotFoundError):
            if entry.name.endswith(suffix):
                status = entry.stat()
                found.append((status.st_mtime_ns, status.st_size, entry.path))
            elif suffix in entry.name and entry.stat().st_mtime < abandoned:
                os.unlink(entry.path)
    total = 0
    for _, size, path in sorted(found, reverse=True):
        total += size
        if total > limit:
            Path(path).unlink(missing_ok=True)
