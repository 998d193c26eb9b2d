"""The methods of `str` that look for a part of it, cut it up or pad it."""

from typing import Any

from tensorscript.frontend.core.objects import operators, sequences
from tensorscript.frontend.lib.python.lists import clamped
from tensorscript.frontend.lib.python.primitives import definite
from tensorscript.frontend.lib.python.text.basics import code_at, piece, position, require_text
from tensorscript.frontend.lib.python.text.unicode import is_space, lookup
from tensorscript.frontend.staging.numbers import select
from tensorscript.frontend.staging.registry import from_source, method
from tensorscript.frontend.staging.stage import check


@definite
def _window(text: Any, start: Any, end: Any) -> tuple[Any, Any]:
    """The part to search. A start beyond the end stays beyond it, where not even "" is found."""
    count = sequences.length(text)
    start = 0 if start is None else operators.as_index(start)
    low = select(start > count, count + 1, clamped(start, count))
    return low, count if end is None else clamped(end, count)


@from_source
def _is_at(text: str, part: str, start: int) -> bool:
    """Whether `part`, which fits there, is at that position."""
    for offset in range(len(part)):
        if code_at(text, position(start) + offset) != code_at(part, offset):
            return False
    return True


@from_source
def _first(text: str, part: str, low: int, high: int) -> Any:
    for start in range(position(low), position(high) - len(part) + 1):
        if _is_at(text, part, start):
            return start
    return -1


@from_source
def _last(text: str, part: str, low: int, high: int) -> Any:
    for start in range(position(high) - len(part), position(low) - 1, -1):
        if _is_at(text, part, start):
            return start
    return -1


def _register_search(prefix: str, search: Any) -> None:
    @method(str, f"{prefix}find")
    @from_source
    def find(text: str, sub: str, start: Any = None, end: Any = None, /) -> Any:
        return position(search(text, require_text(sub), *_window(text, start, end)))

    @method(str, f"{prefix}index")
    @from_source
    def index(text: str, sub: str, start: Any = None, end: Any = None, /) -> Any:
        found = find(text, sub, start, end)
        check(found >= 0, ValueError, "substring not found")
        return found


_register_search("", _first)
_register_search("r", _last)
method(str, "__contains__")(from_source(lambda text, part: text.find(part) >= 0))


@method(str, "count")
@from_source
def count_of(text: str, sub: str, start: Any = None, end: Any = None, /) -> int:
    low, high = _window(text, start, end)
    count = 0
    while (found := _first(text, require_text(sub), low, high)) >= 0:
        count, low = count + 1, position(found) + max(len(sub), 1)
    return count


def _register_end_test(name: str) -> None:
    @method(str, name)
    @from_source
    def has_at_end(text: str, parts: Any, start: Any = None, end: Any = None, /) -> bool:
        low, high = _window(text, start, end)
        for part in parts if isinstance(parts, tuple) else (parts,):
            where = low if name == "startswith" else high - len(require_text(part))
            if len(require_text(part)) <= high - low and _is_at(text, part, where):
                return True
        return False


_register_end_test("startswith")
_register_end_test("endswith")


@method(str, "removeprefix")
@from_source
def remove_prefix(text: str, prefix: str, /) -> Any:
    return piece(text, len(prefix) * text.startswith(prefix), len(text))


@method(str, "removesuffix")
@from_source
def remove_suffix(text: str, suffix: str, /) -> Any:
    return piece(text, 0, len(text) - len(suffix) * text.endswith(suffix))


@from_source
def _is_stripped(text: str, at: int, letters: str | None) -> bool:
    if letters is None:
        return is_space(code_at(text, at))
    return any(ord(letter) == code_at(text, at) for letter in require_text(letters))


@method(str, "lstrip")
@from_source
def strip_left(text: str, chars: str | None = None, /) -> Any:
    for start in range(len(text)):
        if not _is_stripped(text, start, chars):
            break
    else:
        start = len(text)
    return piece(text, start, len(text))


@method(str, "rstrip")
@from_source
def strip_right(text: str, chars: str | None = None, /) -> Any:
    for stop in range(len(text), 0, -1):
        if not _is_stripped(text, stop - 1, chars):
            break
    else:
        stop = 0
    return piece(text, 0, stop)


method(str, "strip")(from_source(lambda text, chars=None, /: text.lstrip(chars).rstrip(chars)))


@from_source
def _words(text: str, most: int) -> list[str]:
    words: list[str] = []
    start = -1
    for at in range(len(text)):
        if is_space(code_at(text, at)):
            if start >= 0:
                words.append(piece(text, start, at))
            start = -1
        elif start < 0:
            start = at
            if len(words) == most:
                break
    if start >= 0:
        words.append(piece(text, start, len(text)))
    return words


@from_source
def _separator(sep: str) -> str:
    check(len(require_text(sep)) > 0, ValueError, "empty separator")
    return sep


@method(str, "split")
@from_source
def split(text: str, sep: str | None = None, maxsplit: int = -1) -> list[str]:
    if sep is None:
        return _words(text, maxsplit)
    parts: list[str] = []
    sep, start = _separator(sep), 0
    while len(parts) != maxsplit:
        found = _first(text, sep, start, len(text))
        if found < 0:
            break
        parts.append(piece(text, start, found))
        start = position(found) + len(sep)
    parts.append(piece(text, start, len(text)))
    return parts


@method(str, "rsplit")
@from_source
def split_from_right(text: str, sep: str | None = None, maxsplit: int = -1) -> list[str]:
    backwards = split(text[::-1], None if sep is None else sep[::-1], maxsplit)
    return [part[::-1] for part in reversed(backwards)]


@method(str, "splitlines")
@from_source
def split_lines(text: str, keepends: bool = False) -> list[str]:
    lines: list[str] = []
    start = 0
    for at in range(len(text)):
        if at >= start and lookup("ends_line", code_at(text, at)):
            after = at + 1 + (text[at : at + 2] == "\r\n")
            lines.append(piece(text, start, after if keepends else at))
            start = after
    if start < len(text):
        lines.append(piece(text, start, len(text)))
    return lines


@from_source
def _around(text: str, start: int, stop: int) -> tuple[str, str, str]:
    return piece(text, 0, start), piece(text, start, stop), piece(text, stop, len(text))


@method(str, "partition")
@from_source
def partition(text: str, sep: str, /) -> tuple[str, str, str]:
    found = text.find(_separator(sep))
    start, stop = (found, found + len(sep)) if found >= 0 else (len(text), len(text))
    return _around(text, start, stop)


@method(str, "rpartition")
@from_source
def partition_from_right(text: str, sep: str, /) -> tuple[str, str, str]:
    found = text.rfind(_separator(sep))
    start, stop = (found, found + len(sep)) if found >= 0 else (0, 0)
    return _around(text, start, stop)


@method(str, "replace")
@from_source
def replace(text: str, old: str, new: str, count: int = -1, /) -> str:
    if require_text(old):
        return require_text(new).join(split(text, old, count))  # type: ignore[no-any-return]
    cuts = len(text) + 1 if count < 0 else min(count, len(text) + 1)
    return "".join([new + text[at : at + 1] for at in range(cuts)]) + text[cuts:]


@from_source
def padded(text: str, fill: str, before: int, after: int) -> str:
    message = "The fill character must be exactly one character long"
    check(len(require_text(fill)) == 1, TypeError, message)
    return fill * before + text + fill * after


method(str, "ljust")(from_source(lambda text, n, fill=" ", /: padded(text, fill, 0, n - len(text))))
method(str, "rjust")(from_source(lambda text, n, fill=" ", /: padded(text, fill, n - len(text), 0)))


@method(str, "center")
@from_source
def center(text: str, width: int, fillchar: str = " ", /) -> str:
    spare = max(width - len(text), 0)
    before = spare // 2 + (spare & width & 1)
    return padded(text, fillchar, before, spare - before)


@method(str, "zfill")
@from_source
def zero_fill(text: str, width: int, /) -> str:
    signed = int(text.startswith(("+", "-")))
    return text[:signed] + "0" * (width - len(text)) + text[signed:]


@method(str, "expandtabs")
@from_source
def expand_tabs(text: str, tabsize: int = 8) -> str:
    parts, column = [], 0
    for letter in text:
        part = letter
        if letter == "\t":
            part = " " * (tabsize - column % tabsize if tabsize > 0 else 0)
        column = 0 if letter in ("\n", "\r") else column + len(part)
        parts.append(part)
    return "".join(parts)
