"""Opens an archive for the commands that read it but do not run it."""

from collections.abc import Mapping
from typing import TypeVar

from tensorscript.archive.contents import CALL
from tensorscript.cli.failures import InputError
from tensorscript.runtime.compiled import Compiled
from tensorscript.runtime.loader import read

_Method = TypeVar("_Method")


def inspected(path: str, *, is_trusted: bool = False) -> Compiled:
    """Open an archive for reading only. Unlike `ts.load`, this links and compiles nothing."""
    return Compiled(read(path, is_trusted=is_trusted), arrays_for_tensors=True)


def method_named(methods: Mapping[str, _Method], name: str | None) -> _Method:
    """The method of this name. With no name: the only method, or else the call."""
    chosen = name or (next(iter(methods)) if len(methods) == 1 else CALL)
    if chosen not in methods:
        raise InputError(f"there is no method {chosen!r}: give --method {' or '.join(methods)}")
    return methods[chosen]
