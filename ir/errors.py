"""The errors that tensorscript raises itself. A program's own exceptions keep their types."""

import linecache
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class SourcePlace:
    """A position in the user's source. The line counts from 1 and the column from 0."""

    file: str
    line: int
    column: int = 0
    function: str = ""

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).rstrip()

    def __str__(self) -> str:
        inside = f", in {self.function}" if self.function else ""
        heading = f'  File "{self.file}", line {self.line}{inside}'
        shown = self.text.lstrip()
        if not shown:
            return heading
        # Python's columns count UTF-8 bytes.
        before = self.text.encode()[: self.column].decode(errors="ignore").lstrip()
        return f"{heading}\n    {shown}\n    {' ' * len(before)}^"


@dataclass(frozen=True)
class LibraryCall:
    """A call as the user wrote it, and the library's function and line that it led to."""

    text: str
    function: str
    line: int


class Error(Exception):
    """The base of every error of ours."""


class CompileError(Error):
    """A program that cannot be compiled. `chain` lists the calls, outermost first."""

    def __init__(self, reason: str, hint: str = "", chain: Sequence[SourcePlace] = ()) -> None:
        super().__init__(reason)
        self.reason = reason
        self.hint = hint
        self.chain = tuple(chain)
        # Set if the reason lies in a library's code.
        self.library_call: LibraryCall | None = None

    @property
    def file(self) -> str | None:
        return self.chain[-1].file if self.chain else None

    @property
    def line(self) -> int | None:
        return self.chain[-1].line if self.chain else None

    @property
    def source(self) -> str | None:
        return self.chain[-1].text if self.chain else None

    def __str__(self) -> str:
        reason, hints = self.reason, [self.hint]
        if call := self.library_call:
            reason = f"`{call.text}` cannot be compiled here: {reason}"
            # A hint that speaks of the library's own line would not help.
            hints = [
                f"That is in {call.function}, line {call.line}.",
                "" if "ts.ignore" in self.hint else self.hint,
                f"If your arguments are not the cause, move `{call.text}` out of the compiled "
                "function, or mark a function around it with `ts.ignore` to have the interpreter "
                "call Python.",
            ]
        return "\n".join([reason, *map(str, self.chain), *filter(None, hints)])


class ArgumentError(Error, TypeError):
    """An argument that does not fit the signature that was compiled."""


class LimitError(Error):
    """A running program went past what compiled code can represent.

    Python would have carried on, so the program's own handlers never see it.
    """


class OverflowLimitError(LimitError, OverflowError):
    """An integer that does not fit in 64 bits."""


class ValueLimitError(LimitError, ValueError):
    """A value for which compiled code has no result."""


class UnsupportedLimitError(LimitError, NotImplementedError):
    """A case that was not compiled, which only the data could reach."""


class RecursionLimitError(LimitError, RecursionError):
    """A recursion that is too deep for compiled code."""

    def __init__(self, message: str = "") -> None:
        super().__init__(message or "maximum recursion depth exceeded. Write it as a loop.")


class MemoryLimitError(LimitError, MemoryError):
    """An allocation that failed."""

    def __init__(self, message: str = "") -> None:
        super().__init__(message or "the program asked for more memory than there is")


_LIMITS: list[type[LimitError]] = [LimitError, *LimitError.__subclasses__()]
LIMIT_ERRORS = {cls.__name__: cls for cls in _LIMITS}


class ArchiveError(Error):
    """A file that is not an archive that this version can load."""
