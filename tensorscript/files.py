"""Writes files whole or not at all, and never over what the user cannot make again."""

import errno
import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

FilePath = str | os.PathLike[str]

_SOURCE_SUFFIXES = (".py", ".ipynb")


def require_replaceable(path: FilePath, is_ours: Callable[[IO[bytes]], bool]) -> None:
    """Refuse a file whose name the user did not choose, unless an earlier run wrote it."""
    if not os.path.isfile(path) or not os.path.getsize(path):
        return
    with open(path, "rb") as file:
        if not is_ours(file):
            reason = "tensorscript did not write this file. Move it, or choose another name."
            raise FileExistsError(errno.EEXIST, reason, os.fspath(path))


@contextmanager
def replacing(path: FilePath) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path` if the block ends without an error."""
    with replacing_all([path]) as (file,):
        yield file


@contextmanager
def replacing_all(paths: Sequence[FilePath]) -> Iterator[list[IO[bytes]]]:
    """A new file for each path. No file is replaced until all the new ones are on the disk."""
    finals = list(map(_destination, paths))
    temporaries = [it.with_name(f".{it.name[:100]}.{secrets.token_hex(4)}.tmp") for it in finals]
    try:
        with ExitStack() as stack:
            files: list[IO[bytes]] = [stack.enter_context(open(it, "xb")) for it in temporaries]
            yield files
            for file in files:
                file.flush()
                os.fsync(file.fileno())
        for temporary, final in zip(temporaries, finals, strict=True):
            with suppress(FileNotFoundError):
                shutil.copymode(final, temporary)
            temporary.replace(final)
    except OSError as error:
        for temporary, path in zip(temporaries, paths, strict=True):
            if error.filename == os.fspath(temporary):
                error.filename = os.fspath(path)
        raise
    finally:
        for temporary in temporaries:
            with suppress(OSError):
                temporary.unlink()


def _destination(path: FilePath) -> Path:
    """The file that a path leads to, through any links."""
    final, name = Path(path).resolve(), os.fspath(path)
    if not final.exists():
        return final
    if not final.is_file():
        raise FileExistsError(f"{name} exists, and is not a regular file")
    if final.suffix.lower() in _SOURCE_SUFFIXES:
        raise FileExistsError(errno.EEXIST, "this is Python source. Choose another name.", name)
    # A rename would not heed the file's own permissions.
    if not os.access(final, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), name)
    return final
