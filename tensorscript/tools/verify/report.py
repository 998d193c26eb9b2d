"""What `verify` found."""

from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import indent
from typing import Literal

from tensorscript.ir.errors import SourcePlace

Status = Literal["ok", "MISMATCH", "refused", "skipped"]
_HEADINGS = ("back end", "example", "status", "absolute error", "relative error")


@dataclass(frozen=True)
class Row:
    """The result of one example on one back end.

    A back end that ran nothing has a single row, with no example.
    """

    backend: str
    example: int | None
    status: Status
    absolute_error: float | None = None
    relative_error: float | None = None
    reason: str = ""
    # For a back end's first mismatch, the first source line whose value differs.
    place: SourcePlace | None = None


@dataclass(frozen=True)
class Report:
    """What `ts.verify` gives: a row for each example and back end. It is true if `ok` is."""

    rows: Sequence[Row]
    note: str = ""

    @property
    def ok(self) -> bool:
        """Whether every back end that could be tried took the program, and agrees."""
        return all(row.status in ("ok", "skipped") for row in self.rows)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        cells = [_HEADINGS, *map(_cells, self.rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        table = "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells)
        return "\n\n".join(filter(None, [table, self.note, *map(_explanation, self.rows)]))


def _cells(row: Row) -> tuple[str, ...]:
    errors = ("" if it is None else f"{it:.2g}" for it in (row.absolute_error, row.relative_error))
    return row.backend, "" if row.example is None else str(row.example), row.status, *errors


def _explanation(row: Row) -> str:
    if not row.reason:
        return ""
    example = "" if row.example is None else f", example {row.example}"
    first, _, rest = row.reason.partition("\n")
    lines = [f"{row.backend}{example}: {first}", indent(rest, "  ")]
    if place := row.place:
        lines.append(f'  The first value that differs is in "{place.file}", line {place.line}:')
        lines.append(indent(place.text.strip(), "    "))
    return "\n".join(filter(None, lines))
