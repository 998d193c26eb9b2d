"""Writes numbers and strings as a format specification says."""

import math
import sys
from typing import Any, NamedTuple

from tensorscript.frontend.core.state.values import Text
from tensorscript.frontend.lib.python.text.basics import code_at, from_codes, piece, position
from tensorscript.frontend.lib.python.text.parsing import nearest_float
from tensorscript.frontend.lib.python.text.searching import padded
from tensorscript.frontend.staging.numbers import apply, assume, is_wide, select
from tensorscript.frontend.staging.registry import from_source
from tensorscript.frontend.staging.tensors import emit
from tensorscript.frontend.staging.wide import narrowed
from tensorscript.ir import ops

_MOST_BITS = 64
_BASES = {"": 10, "d": 10, "b": 2, "o": 8, "x": 16, "X": 16}
# Any float is told apart by 17 digits, and no normal one has two forms of 15 or fewer.
_MOST_DIGITS, _SAFE_DIGITS = 17, 15


class Spec(NamedTuple):
    """The parts of a format specification. Only `width` and `precision` may be staged."""

    fill: str = " "
    align: str = ">"
    sign: str = ""
    no_negative_zero: bool = False
    alternate: bool = False
    width: Any = None
    grouping: str = ""
    precision: Any = None
    kind: str = ""


@from_source
def aligned(spec: Spec, head: str, body: str) -> str:
    """Pad `head + body` to the width.

    `head` is a sign and prefix, which "=" puts before the padding.
    """
    if spec.width is None:
        return head + body
    spare: int = max(spec.width - len(head) - len(body), 0)
    if spec.align == "=":
        return head + spec.fill * spare + body
    before = {"<": 0, ">": spare, "^": spare // 2}[spec.align]
    return padded(head + body, spec.fill, before, spare - before)


@from_source
def _sign(spec: Spec, negative: bool) -> Any:
    if spec.sign in ("+", " "):
        return piece(spec.sign + "-", int(negative), int(negative) + 1)
    return piece("-", 0, int(negative))


@from_source
def _grouped(spec: Spec, digits: str, size: int, others: int) -> Any:
    """Separate the groups. Padding with zeros, beside `others` letters, is grouped too."""
    width = spec.width - others if spec.width and (spec.fill, spec.align) == ("0", "=") else 0
    codes: list[int] = []
    count = 0
    while count < len(digits) or len(codes) < width:
        if count and count % size == 0:
            codes.append(ord(spec.grouping))
        codes.append(code_at(digits, len(digits) - 1 - count) if count < len(digits) else ord("0"))
        count += 1
    return from_codes(codes)[::-1]


def _last_digit(not_positive: Any, base: int) -> Any:
    if isinstance(not_positive, int):
        return -not_positive % base
    return -apply(ops.RemOp, not_positive, base, low=1 - base, high=0)


@from_source
def digits_of(number: int, base: int = 10, ten: str = "a") -> Any:
    """The digits of the number's magnitude, which is computed negated since it may be 2**63."""
    if is_wide(number):
        upper, last = narrowed(abs(number) // base), digits_of(abs(number) % base, base, ten)
        return digits_of(upper, base, ten) + last if upper else last
    rest, codes = select(number > 0, 0 - max(number, 0), number), []
    # With a bound, the loop is known to end, and goes where nothing reads the text.
    for _ in range(_MOST_BITS):
        digit = _last_digit(rest, base)
        codes.append(digit + select(digit < 10, ord("0"), ord(ten) - 10))
        rest = (assume(rest, high=0) + digit) // base
        if rest == 0:
            break
    return from_codes(codes)[::-1]


@from_source
def int_text(number: int, spec: Spec) -> str:
    if spec.kind == "c":
        return aligned(spec, "", chr(number))
    base = _BASES[spec.kind]
    digits = digits_of(number, base, "A" if spec.kind == "X" else "a")
    if spec.precision is not None:
        digits = digits.rjust(spec.precision, "0")
    head = _sign(spec, number < 0) + ("0" + spec.kind if spec.alternate and base != 10 else "")
    if spec.grouping:
        digits = _grouped(spec, digits, 3 if base == 10 else 4, len(head))
    return aligned(spec, head, digits)


def _printed(size: Any, precision: Any, style: str) -> Any:
    return Text(emit(ops.FormatFloatOp, size, precision, style=style))


@from_source
def _shortest(size: float) -> Any:
    """The fewest digits, but for zeros at their end, that give back this float, as by "%e"."""
    count = _SAFE_DIGITS if size >= sys.float_info.min else 1
    while True:
        text = _printed(size, count - 1, "e")
        parsed = nearest_float(text)
        if parsed < size and count == _MOST_DIGITS - 1 and text[count] != "9":
            # Above a power of two the gaps are wider, so the farther neighbour may do.
            text = text[:count] + chr(code_at(text, count) + 1) + text[count + 1 :]
            parsed = nearest_float(text)
        if parsed == size:
            return text
        count += 1


@from_source
def _laid_out(scientific: str, most_whole: int, point_zero: bool) -> Any:
    """Python's choice between 1e+16 and 1000.0, for what "%e" has written."""
    mark = len(scientific) - 4 - (scientific[-4] != "e")
    exponent = 0
    for at in range(mark + 2, len(scientific)):
        exponent = 10 * position(exponent) + code_at(scientific, at) - ord("0")
    whole = 1 + select(scientific[mark + 1] == "-", -position(exponent), position(exponent))
    digits = scientific[:1] + scientific[2:mark].rstrip("0")
    if not -4 < whole <= most_whole:
        return digits[:1] + "." * (len(digits) > 1) + digits[1:] + scientific[mark:]
    point = max(whole, 1)
    digits = ("0" * (1 - whole) + digits).ljust(point + point_zero, "0")
    return digits[:point] + "." * (len(digits) > point) + digits[point:]


@from_source
def _finite_text(size: float, spec: Spec, point_zero: bool) -> Any:
    style = spec.kind.lower().replace("%", "f")
    if style:
        return _printed(size, 6 if spec.precision is None else spec.precision, style)
    if spec.precision is None:
        return _laid_out(_shortest(size), _MOST_DIGITS - 1, point_zero)
    count = max(spec.precision, 1)
    return _laid_out(_printed(size, count - 1, "e"), count - point_zero, point_zero)


@from_source
def float_text(number: float, spec: Spec, point_zero: bool = True) -> str:
    """Format a float. Without `point_zero`, a whole number has no ".0", as in a complex number."""
    size = abs(number) * 100 if spec.kind == "%" else abs(number)
    negative = (math.copysign(1.0, number) < 0.0) & (number == number)
    is_finite = size < math.inf
    body = _finite_text(size, spec, point_zero) if is_finite else "infnan"[3 * (size != size) :][:3]
    if spec.no_negative_zero and is_finite:
        negative &= nearest_float(body) != 0.0
    if spec.kind.isupper():
        body = from_codes([ord(c) - 32 * (ord(c) >= ord("a")) for c in body])
    head, body = _sign(spec, negative), body + "%" * (spec.kind == "%")
    if spec.grouping and is_finite:
        rest = body.lstrip("0123456789")
        body = _grouped(spec, body[: len(body) - len(rest)], 3, len(head) + len(rest)) + rest
    return aligned(spec, head, body)
