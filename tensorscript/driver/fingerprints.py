"""Identifies the installed code, so that nothing made by other code is taken for its own."""

import hashlib
import time
from pathlib import Path
from types import ModuleType

from tensorscript import backends, frontend, ir, passes

_COMPILER_PACKAGES = ir, frontend, passes, backends
_IMPORTED_AT = time.time()


def _source_files(package: ModuleType) -> list[Path]:
    (folder,) = package.__path__
    return sorted(Path(folder).rglob("*.py"))


def _digest_of(files: list[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        digest.update(file.read_text(encoding="utf-8").encode() + b"\0")
    return digest.hexdigest()[:32]


def compiler_fingerprint() -> str | None:
    """A hash of the compiler's sources.

    It is None once they change under a running process, which then runs a mix of both.
    """
    files = [file for package in _COMPILER_PACKAGES for file in _source_files(package)]
    try:
        if any(file.stat().st_mtime > _IMPORTED_AT for file in files):
            return None
        return _digest_of(files)
    except OSError:
        return None
