"""The methods of `str` that classify or change each letter."""

from typing import Any

from tensorscript.frontend.lib.python.text.basics import code_at, from_codes
from tensorscript.frontend.lib.python.text.unicode import (
    ASCII,
    LOWER,
    TITLE,
    UNCASED,
    UPPER,
    append_mapped,
    lookup,
)
from tensorscript.frontend.staging.registry import from_source, method, pure


@from_source
def _all_have(name: str, text: str) -> bool:
    return all(lookup(name, ord(letter)) for letter in text)


def _register_test(name: str) -> None:
    method(str, name)(from_source(lambda text: len(text) > 0 and _all_have(name, text)))


def _register_mapping(name: str) -> None:
    @method(str, name)
    @from_source
    def converted(text: str) -> Any:
        codes: list[int] = []
        for letter in text:
            append_mapped(codes, name, ord(letter))
        return from_codes(codes)


for _name in ("isalpha", "isalnum", "isdecimal", "isdigit", "isnumeric", "isspace"):
    _register_test(_name)
for _name in ("lower", "upper", "casefold"):
    _register_mapping(_name)

method(str, "isprintable")(from_source(lambda text: _all_have("isprintable", text)))
method(str, "isascii")(from_source(lambda text: all(ord(letter) < ASCII for letter in text)))
pure(str.maketrans)


@from_source
def _has_only(wanted: int, text: str) -> bool:
    found = False
    for letter in text:
        case = lookup("case", ord(letter))
        if case not in (UNCASED, wanted):
            return False
        found |= case == wanted
    return found


method(str, "islower")(from_source(lambda text: _has_only(LOWER, text)))
method(str, "isupper")(from_source(lambda text: _has_only(UPPER, text)))


@method(str, "istitle")
@from_source
def is_title(text: str) -> bool:
    found = in_word = False
    for letter in text:
        case = lookup("case", ord(letter))
        if case != UNCASED and (case in (UPPER, TITLE)) == in_word:
            return False
        in_word = case != UNCASED
        found |= in_word
    return found


@method(str, "isidentifier")
@from_source
def is_identifier(text: str) -> bool:
    return bool(text and lookup("isidentifier", code_at(text, 0))) and _all_have(
        "continues_name", text
    )


@method(str, "capitalize")
@from_source
def capitalize(text: str) -> Any:
    codes: list[int] = []
    for position, letter in enumerate(text):
        if position:
            append_mapped(codes, "lower", ord(letter))
        else:
            append_mapped(codes, "title", ord(letter))
    return from_codes(codes)


@method(str, "title")
@from_source
def title(text: str) -> Any:
    codes: list[int] = []
    in_word = False
    for letter in text:
        if in_word:
            append_mapped(codes, "lower", ord(letter))
        else:
            append_mapped(codes, "title", ord(letter))
        in_word = lookup("case", ord(letter)) != UNCASED
    return from_codes(codes)


@method(str, "swapcase")
@from_source
def swap_case(text: str) -> Any:
    codes: list[int] = []
    for letter in text:
        case = lookup("case", ord(letter))
        if case == UPPER:
            append_mapped(codes, "lower", ord(letter))
        elif case == LOWER:
            append_mapped(codes, "upper", ord(letter))
        else:
            codes.append(ord(letter))
    return from_codes(codes)


@method(str, "translate")
@from_source
def translate(text: str, table: dict[int, Any], /) -> str:
    parts = []
    for letter in text:
        new = table.get(ord(letter), letter)
        if new is not None:
            parts.append(chr(new) if isinstance(new, int) else new)
    return "".join(parts)
