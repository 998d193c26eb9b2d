"""The files of the cache's two levels, which share one folder and one limit."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tensorscript.backends.runtime import cache_folder

BUILD, PROGRAM = ".tscache", ".reads.tscache"


def limit_bytes() -> float:
    """How much the entries may take. It is 0 if the cache is off."""
    share = 1 - cache_folder.KERNELS_SHARE
    return cache_folder.limit_bytes() * share if cache_folder.folder() else 0


def path_of(name: str) -> Path:
    if (folder := cache_folder.folder()) is None:
        raise FileNotFoundError("the cache has no folder")
    return folder / name


@contextmanager
def adding(name: str) -> Iterator[Path]:
    """The path at which to write an entry. Older ones make room for it afterwards."""
    path = path_of(name)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    yield path
    cache_folder.trim(path.parent, BUILD, limit_bytes())
