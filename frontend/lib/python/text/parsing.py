"""`int` and `float` of a string."""

import math
from typing import Any

from tensorscript.frontend.core.joins.leaves import codes_of
from tensorscript.frontend.lib.python.text.basics import code_at, from_codes, piece
from tensorscript.frontend.lib.python.text.unicode import ASCII, lookup
from tensorscript.frontend.staging.numbers import number_of, select
from tensorscript.frontend.staging.registry import from_source
from tensorscript.frontend.staging.stage import check, stage
from tensorscript.ir import ops

_NO_DIGIT = 36
_PREFIXES = (("0x", 16), ("0o", 8), ("0b", 2))


@from_source
def _plain(text: str) -> tuple[bool, str]:
    """Whether it is negative, and the rest without spaces, in lower case with ASCII digits."""
    codes = []
    for letter in text.strip():
        code = ord(letter)
        if code >= ASCII and (digit := lookup("digit", code)) >= 0:
            code = ord("0") + digit
        codes.append(code | 32 if ord("A") <= code <= ord("Z") else code)
    plain = from_codes(codes)
    negative = plain[:1] == "-"
    return negative, piece(plain, int(negative | (plain[:1] == "+")), len(plain))


def _is_decimal(code: Any) -> Any:
    return (code >= ord("0")) & (code <= ord("9"))


def _digit(code: Any) -> Any:
    is_letter = (code >= ord("a")) & (code <= ord("z"))
    as_letter = select(is_letter, code - ord("a") + 10, _NO_DIGIT)
    return select(_is_decimal(code), code - ord("0"), as_letter)


@from_source
def parse_int(text: str, base: int) -> int:
    check((base == 0) | (2 <= base <= 36), ValueError, "int() base must be >= 2 and <= 36, or 0")
    negative, digits = _plain(text)
    after_digit, radix = False, base
    for prefix, named in _PREFIXES:
        if radix in (0, named) and not after_digit and digits[:2] == prefix:
            digits, radix, after_digit = digits[2:], named, True
    # A decimal literal may start with 0 only if it is 0.
    limit = (1 if digits[:1] == "0" else 10) if radix == 0 else radix
    valid, total = len(digits) > 0, 0
    for letter in digits:
        if letter == "_":
            valid, after_digit = valid & after_digit, False
        else:
            digit = _digit(ord(letter))
            valid, after_digit = valid & (digit < limit), True
            # Negative ints reach further.
            total = total * limit - digit if valid else 0
    check(
        valid & after_digit, ValueError, "invalid literal for int() with base {}: {!r}", base, text
    )
    return total if negative else -total


def nearest_float(digits: Any) -> Any:
    return number_of(stage().builder.value(ops.ParseFloatOp, codes_of(digits).value))


@from_source
def parse_float(text: str) -> float:
    negative, rest = _plain(text)
    if rest in ("inf", "infinity"):
        size = math.inf
    elif rest == "nan":
        size = math.nan
    else:
        size = nearest_float(_decimal_number(rest, text))
    return -size if negative else size


@from_source
def _decimal_number(text: str, original: str) -> Any:
    """The text without its underscores, or ValueError."""
    codes = []
    valid, has_digits, has_point, has_exponent, previous = True, False, False, False, 0
    for at in range(len(text)):
        code = code_at(text, at)
        if _is_decimal(code):
            has_digits = True
        elif code == ord("_") or previous == ord("_"):
            valid &= _is_decimal(previous)
        elif code == ord("."):
            valid, has_point = valid & (not has_point), True
        elif code == ord("e"):
            valid &= has_digits & (not has_exponent)
            has_digits, has_point, has_exponent = False, True, True
        else:
            valid &= (code in (ord("+"), ord("-"))) & (previous == ord("e"))
        if code != ord("_"):
            codes.append(code)
        previous = code
    valid &= has_digits & (previous != ord("_"))
    check(valid, ValueError, "could not convert string to float: {!r}", original)
    return from_codes(codes)
