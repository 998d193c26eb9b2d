"""The two ways in which a command fails by the user's mistake."""

import os
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from tensorscript.ir.errors import Error, SourcePlace


class UsageError(Exception):
    """A command line that makes no sense. The exit status is 2."""


class InputError(Error):
    """A fault in the program or its input. The exit status is 1."""


def require_new_output(output: str | None, inputs: Iterable[str | os.PathLike[str]]) -> None:
    """Refuse to write a file that the command reads, under any of its names."""
    for path in inputs:
        with suppress(OSError, ValueError):  # one of the two is no file
            if output and os.path.samefile(output, path):
                raise InputError(f"the output {output} would replace the input {path}")


@contextmanager
def users_code(doing: str, file: str | None = None) -> Iterator[None]:
    """Report an exception of the user's code as a message, with its last line in `file`."""
    try:
        yield
    except (Error, BrokenPipeError):
        raise
    except Exception as error:
        described = "".join(traceback.format_exception_only(error)).strip()
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
        places = [SourcePlace(f.filename, f.lineno or 0, f.colno or 0, f.name) for f in frames]
        lines = [f"{doing} raised {described}", *map(str, places[-1:])]
        raise InputError("\n".join(lines)) from error
