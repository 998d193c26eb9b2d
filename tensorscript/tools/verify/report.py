"""What `verify` found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from textwrap import indent
from typing import Literal

from tensorscript.ir.errors import SourcePlace

Status = Literal["ok", "MISMATCH", "refused", "skipped"]
_HEADINGS = ("back end", "example", "status", "absolute error", "relative error")
_MOST_RESULTS, _MOST_LAYERS = 8, 5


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
    # With a `precision`, the overall error of each result and changed argument, by its name.
    errors: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class LayerError:
    """The overall error that rounding one layer alone causes, and its share of all layers'."""

    name: str
    error: float
    share: float


@dataclass(frozen=True)
class Report:
    """What `ts.verify` gives: a row for each example and back end. It is true if `ok` is."""

    rows: Sequence[Row]
    note: str = ""
    # With a `precision`, the layers that it rounds, from the most costly on.
    layers: Sequence[LayerError] = ()

    @property
    def ok(self) -> bool:
        """Whether every back end that could be tried took the program, and agrees."""
        return all(row.status in ("ok", "skipped") for row in self.rows)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        tables = _table([_HEADINGS, *map(_cells, self.rows)]), _results(self.rows)
        notes = _layers(self.layers), self.note, *map(_explanation, self.rows)
        return "\n\n".join(filter(None, [*tables, *notes]))


def _table(cells: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells)


def _results(rows: Sequence[Row]) -> str:
    """Each back end's results with the largest errors, in any example."""
    cells = []
    for backend in dict.fromkeys(row.backend for row in rows):
        errors = (pair for row in rows if row.backend == backend for pair in row.errors.items())
        largest = dict(sorted(errors, key=lambda pair: pair[1]))
        worst = sorted(largest, key=largest.__getitem__, reverse=True)[:_MOST_RESULTS]
        cells += [(backend, name, f"{largest[name]:.2g}") for name in worst]
    return _table([("back end", "value", "overall error"), *cells]) if cells else ""


def _layers(layers: Sequence[LayerError]) -> str:
    shown = [layer for layer in layers[:_MOST_LAYERS] if layer.error]
    if not shown:
        return ""
    cells = [(it.name, f"{it.error:.2g}", f"{it.share:.0%}") for it in shown]
    table = _table([("layer", "error alone", "share"), *cells])
    return f"{table}\n\nTo leave the first as it is, pass keep_float32=[{shown[0].name!r}]."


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
