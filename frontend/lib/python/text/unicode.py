"""What Unicode says of each code point, taken from the Python that compiles.

A property is stored as the runs of code points that have one value. ASCII has a direct table.
"""

import sys
import unicodedata
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscript.frontend.lib.python.primitives import at
from tensorscript.frontend.staging.numbers import assume
from tensorscript.frontend.staging.registry import from_source
from tensorscript.frontend.staging.stage import check
from tensorscript.ir.errors import ValueLimitError
from tensorscript.ir.signature.marshal import decode_text

ASCII = 128
UNCASED, LOWER, UPPER, TITLE = range(4)
_CAPITAL_SIGMA = 0x3A3
# A mapping's value is the distance to the new code point, or this plus the number of a string.
_EXPANDS = 2**22
_BLOCK, _PLANE = 4096, 65536


@cache
def _letters() -> str:
    return decode_text(np.arange(sys.maxunicode + 1, dtype=np.int32))


@cache
def _notable() -> NDArray[np.intp]:
    """Past the first plane, what is not printable has the properties of an unassigned code."""
    is_notable = np.fromiter(map(str.isprintable, _letters()), bool, len(_letters()))
    is_notable[:_PLANE] = True
    return np.flatnonzero(is_notable)


def _values(test: Callable[[str], int]) -> NDArray[np.int32]:
    values = np.full(len(_letters()), test(_letters()[-1]), np.int32)
    values[_notable()] = np.fromiter(map(test, decode_text(_notable().astype(np.int32))), np.int32)
    return values


@cache
def _changes(name: str) -> dict[int, str]:
    """What a method such as `lower` makes of each letter that it changes."""
    convert, found = getattr(str, name), {}
    for start in range(0, len(_letters()), _BLOCK):
        block = _letters()[start : start + _BLOCK]
        if block.lower() != block or block.upper() != block:
            found.update({ord(c): convert(c) for c in block if convert(c) != c})
    return found


def _expansions(name: str) -> tuple[str, ...]:
    return tuple(new for new in _changes(name).values() if len(new) > 1)


def _property(name: str) -> Any:
    if name == "case":
        lower, upper = _values(str.islower), _values(str.isupper)
        return lower * LOWER + upper * UPPER + (_values(str.istitle) - upper) * TITLE
    if name == "digit":
        return _values(lambda letter: unicodedata.decimal(letter, -1))
    if name == "continues_name":
        return _values(lambda letter: f"a{letter}".isidentifier())
    if name == "ends_line":
        return _values(lambda letter: letter.isspace() and letter.splitlines() == [""])
    if name.startswith("is"):
        return _values(getattr(str, name))
    values, long = np.zeros(len(_letters()), np.int32), _expansions(name)
    for code, new in _changes(name).items():
        values[code] = _EXPANDS + long.index(new) if len(new) > 1 else ord(new) - code
    return values


@cache
def _tables(name: str) -> tuple[tuple[int, ...], ...]:
    """The values for ASCII, the start of each run, and its value."""
    values = _property(name)
    starts = np.flatnonzero(np.diff(values, prepend=values[0] - 1))
    return tuple(tuple(table.tolist()) for table in (values[:ASCII], starts, values[starts]))


@from_source
def lookup(name: str, code: int) -> Any:
    """A property such as "isalpha", "case" or "digit", as an int."""
    direct, starts, values = _tables(name)
    if code < ASCII:
        return at(direct, code)
    low, high = 0, len(starts)
    while _run(high) - _run(low) > 1:
        middle = (_run(low) + _run(high)) >> 1
        below = at(starts, middle) <= code
        low, high = middle if below else low, high if below else middle
    return at(values, low)


def _run(number: Any) -> Any:
    return assume(number, 0, sys.maxunicode)


@from_source
def is_space(code: int) -> bool:
    return bool(lookup("isspace", code))


@from_source
def append_mapped(codes: list[int], name: str, code: int) -> None:
    """Append what "lower", "upper", "title" or "casefold" makes of one letter."""
    if name == "lower":
        message = "compiled code cannot lower a Greek capital sigma: use casefold()"
        check(code != _CAPITAL_SIGMA, ValueLimitError, message)
    change = lookup(name, code)
    if change < _EXPANDS:
        codes.append(code + change)
    else:
        for letter in at(_expansions(name), change - _EXPANDS):
            codes.append(ord(letter))
