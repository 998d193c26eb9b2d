"""Asserts that pieces of text appear in a graph or a string, in order."""

import re
from dataclasses import dataclass
from typing import Self

from tensorscript.ir.errors import Error

_DIRECTIVE = re.compile(
    r"CHECK(?:-(?P<kind>NOT|SAME|NEXT|DAG)|-COUNT-(?P<exactly>EXACTLY-)?(?P<count>\d+))?:(?P<text>.*)"
)


class FileCheckError(Error, AssertionError):
    """A check that failed, with the place in the text."""


@dataclass(frozen=True)
class _Check:
    kind: str
    text: str

    def __str__(self) -> str:
        return f"{self.kind}({self.text!r})"


class FileCheck:
    """Asserts that pieces of text appear in order, as LLVM's FileCheck does.

    Each check looks for plain text after the previous match, and gives this object back.
    """

    def __init__(self) -> None:
        self._checks: list[_Check] = []

    def _add(self, kind: str, text: str) -> Self:
        if not text:
            raise FileCheckError(f"{kind} needs some text")
        self._checks.append(_Check(kind, text))
        return self

    def check(self, text: str) -> Self:
        return self._add("check", text)

    def check_not(self, text: str) -> Self:
        """Require the text to be absent between the previous match and the next, or the end."""
        return self._add("check_not", text)

    def check_same(self, text: str) -> Self:
        """Require the text on the line of the previous match."""
        return self._add("check_same", text)

    def check_next(self, text: str) -> Self:
        """Require the text on the line after the previous match."""
        return self._add("check_next", text)

    def check_dag(self, text: str) -> Self:
        """Require the text, in any order with neighbouring checks of this kind.

        Each matches at a place of its own.
        """
        return self._add("check_dag", text)

    def check_count(self, text: str, count: int, exactly: bool = False) -> Self:
        """Require the text `count` times. With `exactly`, no more often before the next match."""
        for _ in range(count):
            self.check(text)
        return self.check_not(text) if exactly else self

    def checks_from(self, text: str) -> Self:
        """Add the checks that are written in a text.

        They are `CHECK:`, `CHECK-NOT:`, `CHECK-SAME:`, `CHECK-NEXT:`, `CHECK-DAG:`,
        `CHECK-COUNT-2:` and `CHECK-COUNT-EXACTLY-2:`, each followed by the rest of its line.
        """
        for written in re.finditer(r"\bCHECK[-A-Z0-9]*:.*", text):
            found = _DIRECTIVE.fullmatch(written[0])
            if found is None:
                raise FileCheckError(f"there is no such check as {written[0]!r}")
            wanted = found["text"].strip()
            if found["count"]:
                self.check_count(wanted, int(found["count"]), bool(found["exactly"]))
            else:
                self._add(f"check_{found['kind'].lower()}" if found["kind"] else "check", wanted)
        return self

    def run(self, subject: object) -> None:
        """Raise `FileCheckError` unless `str(subject)` passes."""
        if not self._checks:
            raise FileCheckError("there are no checks to run")
        text, end = str(subject), 0
        absent: list[_Check] = []
        for group in self._groups():
            if group[0].kind == "check_not":
                absent += group
                continue
            spans = _match(group, text, end)
            _require_absent(absent, text, end, min(start for start, _ in spans))
            absent, end = [], max(stop for _, stop in spans)
        _require_absent(absent, text, end, len(text))

    def _groups(self) -> list[list[_Check]]:
        groups: list[list[_Check]] = []
        for check in self._checks:
            if groups and check.kind == groups[-1][0].kind == "check_dag":
                groups[-1].append(check)
            else:
                groups.append([check])
        return groups


def _line_end(text: str, offset: int) -> int:
    end = text.find("\n", offset)
    return len(text) if end < 0 else end


def _match(group: list[_Check], text: str, start: int) -> list[tuple[int, int]]:
    if group[0].kind == "check_next":
        start = min(_line_end(text, start) + 1, len(text))
    stop = _line_end(text, start) if group[0].kind in ("check_same", "check_next") else len(text)
    spans: list[tuple[int, int]] = []
    # The longest goes first, so that a shorter one does not take a part of its only match.
    for check in sorted(group, key=lambda check: -len(check.text)):
        found = (m.span() for m in re.compile(re.escape(check.text)).finditer(text, start, stop))
        free = (s for s in found if all(s[1] <= a or b <= s[0] for a, b in spans))
        if (span := next(free, None)) is None:
            raise _failure(f"{check} found nothing from here on", text, start, 1)
        spans.append(span)
    return spans


def _require_absent(checks: list[_Check], text: str, start: int, stop: int) -> None:
    for check in checks:
        if (found := text.find(check.text, start, stop)) >= 0:
            raise _failure(f"{check} found it", text, found, len(check.text))


def _failure(reason: str, text: str, offset: int, width: int) -> FileCheckError:
    row, column = text.count("\n", 0, offset), offset - text.rfind("\n", 0, offset) - 1
    lines = text.split("\n")
    marker = " " * column + "^" * width
    shown = [*lines[max(row - 2, 0) : row + 1], marker, *lines[row + 1 : row + 4]]
    return FileCheckError("\n".join([f"{reason}, at line {row + 1}, column {column + 1}:", *shown]))
