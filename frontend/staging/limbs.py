"""Ints of any fixed size as tuples of 30-bit limbs, for what needs the bits beyond the low word.

The lowest limb is first. Only the last may be negative, or larger.
"""

import math
from fractions import Fraction
from itertools import zip_longest
from typing import Any, TypeAlias

from tensorscript.frontend.staging import wide
from tensorscript.frontend.staging.exact_floats import exact_product
from tensorscript.frontend.staging.numbers import (
    BoolLike,
    IntLike,
    apply,
    assume,
    select,
    to_float,
    to_int,
)
from tensorscript.frontend.staging.registry import from_source
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.wide import Formula, Long, bits_of, span
from tensorscript.ir import ops

Limbs: TypeAlias = tuple[Any, ...]

_BITS = 30
_MASK = 2**_BITS - 1
# Below this size, no step of the quick division overflows or underflows.
_MOST_QUICK = 2**800
_LEAST_EXPONENT = -1076  # two bits below the least float


def limbs_of(number: Any) -> Limbs:
    if isinstance(number, Formula) and number.name in ("add", "sub", "mul"):
        left, right = limbs_of(number.left), limbs_of(number.right)
        if number.name == "mul":
            return _product(left, right)
        return _sum(left, right, 1 if number.name == "add" else -1)
    number = wide.finished(number)
    found, (least, most) = [], span(number)
    while max(-least, most) > _MASK:
        found.append(bits_of(number) & _MASK)
        least, most = least >> _BITS, most >> _BITS
        number = assume(number >> _BITS, least, most)
    return (*found, number)


def _carried(columns: list[Any]) -> Limbs:
    found, carry = [], 0
    for column in columns[:-1]:
        total = column + carry
        found.append(total & _MASK)
        carry = total >> _BITS
    return (*found, columns[-1] + carry)


def _sum(first: Limbs, second: Limbs, factor: Any) -> Limbs:
    return _carried([a + b * factor for a, b in zip_longest(first, second, fillvalue=0)])


def _product(first: Limbs, second: Limbs) -> Limbs:
    total: Limbs = (0,) * (len(first) + len(second))
    for position, limb in enumerate(first):
        total = _sum(total, (0,) * position + second, limb)
    return total


def word_at(limbs: Limbs, start: int) -> IntLike:
    """The 64 bits from this one up, as a signed int."""
    first = min(start // _BITS, len(limbs) - 1)
    word: IntLike = limbs[first] >> (start - first * _BITS)
    for position in range(first + 1, len(limbs)):
        if (count := position * _BITS - start) < 64:
            word = word | apply(ops.ShiftLeftOp, limbs[position], count)
    return word


def fits_in(limbs: Limbs, count: int) -> BoolLike:
    """Whether the int fits in `count` bits and a sign."""
    sign, found = limbs[-1] >> 63, True
    for start in range(count, max(len(limbs) * _BITS, count) + 64, 64):
        found = found & (word_at(limbs, start) == sign)
    return found


def true_divide(a: Any, b: Any) -> Any:
    """`a / b`, rounded once, for constants of any size and staged ints of up to 65 bits."""
    check(b != 0, ZeroDivisionError, "division by zero")
    top, bottom = (_sum((0,), limbs_of(x), 1 - 2 * to_int(wide.is_negative(x))) for x in (a, b))
    if any(isinstance(x, int) and abs(x) > _MOST_QUICK for x in (a, b)):
        # The quotient's leading zeros need no trips.
        zeros = min(max(span(b)[0].bit_length() - 65, 0), -_LEAST_EXPONENT)
        size = _long_division(_product(top, limbs_of(1 << zeros)), bottom, -zeros)
    else:
        size = _quotient(top, bottom, *_bracket(*_two_floats(a), *_two_floats(b)))
    return select(wide.is_negative(a) ^ wide.is_negative(b), -size, size)


def _two_floats(number: int | Long) -> tuple[Any, Any]:
    """The nearest float, and the nearest to what that leaves."""
    if isinstance(number, int):
        return float(number), float(number - Fraction(float(number)))
    upper, lower = to_float(number >> 32) * 2.0**32, to_float(bits_of(number) & 2**32 - 1)
    near = upper + lower
    return near, upper - near + lower


def _bracket(a: Any, a_rest: Any, b: Any, b_rest: Any) -> tuple[Any, Any]:
    """Two floats between which the size of the rounded quotient lies. They seldom differ."""
    rough = a / b
    product, error = exact_product(rough, b)
    correction, doubt = (a - product - error + a_rest - rough * b_rest) / b, rough * 2.0**-90
    return abs(rough + (correction - doubt)), abs(rough + (correction + doubt))


@from_source
def _quotient(top: Limbs, bottom: Limbs, least: float, most: float) -> float:
    return least if least == most else _long_division(top, bottom, 0)


@from_source
def _long_division(top: Limbs, bottom: Limbs, exponent: int) -> float:
    """`top / bottom * 2**exponent`, bit by bit."""
    rest, divisor = _padded(top, bottom), _padded(bottom, top)
    bits = 0
    while _sum(rest, divisor, -1)[-1] >= 0:
        divisor, exponent = _sum(divisor, divisor, 1), exponent + 1
    while bits < 2**54 and exponent > _LEAST_EXPONENT:
        rest = _sum(rest, rest, 1)
        bit = int(_sum(rest, divisor, -1)[-1] >= 0)
        rest, bits, exponent = _sum(rest, divisor, -bit), 2 * bits + bit, exponent - 1
    rounds_up = (bits & 2 != 0) & ((bits & 5 != 0) | (sum(rest) != 0))
    return math.ldexp(float((bits >> 2) + rounds_up), exponent + 2)


def _padded(limbs: Limbs, other: Limbs) -> Limbs:
    return limbs + (0,) * (len(other) - len(limbs))
