"""Python ints that may not fit in 64 bits, as hashes and random generators make them.

A `Long` has 65 bits, so it holds any signed or unsigned word, and passes through joins. A
`Formula` is arithmetic that waits for the `&` or `%` that brings it back into range. Both are
an `Int` too: code that knows nothing of them gets the number after a check that it fits.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

from xdsl.ir import SSAValue

from tensorscript.frontend.staging.arithmetic import power_fits, shift_fits
from tensorscript.frontend.staging.numbers import (
    ARITHMETIC,
    TOO_BIG,
    Atom,
    BoolLike,
    FloatLike,
    Int,
    IntLike,
    apply,
    assume,
    bounds,
    is_wide,
    logical_not,
    operand,
    overflows,
    select,
    to_float,
)
from tensorscript.frontend.staging.stage import check, stage, tick
from tensorscript.ir import ops
from tensorscript.ir.dtypes import INT_MAX, INT_MIN, wrapped
from tensorscript.ir.errors import OverflowLimitError

T = TypeVar("T")

WORD = 2**64
# A right shift by this much takes the upper part of a product. A shorter one scales it.
LONG_SHIFT = 32
# The bound of a shift or a power by a staged number.
_VAST = 2**4096
_RING: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
}
# The low 64 bits of these operations depend on no others of their operands.
WRAPPING: dict[str, type[ops.ValueOp]] = {
    "add": ops.AddOp,
    "sub": ops.SubOp,
    "mul": ops.MulOp,
    "and": ops.AndOp,
    "or": ops.OrOp,
    "xor": ops.XorOp,
    "lshift": ops.ShiftLeftOp,
    "pow": ops.PowOp,
}


class Wide(Int):
    """A staged int that may not fit in 64 bits, and lies from `least` to `most`.

    The attributes of an `Int` are those of `narrowed()`, which checks that it fits.
    """

    IS_WIDE = True

    def __init__(self, least: int, most: int) -> None:
        self.least, self.most, self.born = least, most, tick()

    def bits(self) -> IntLike:
        """The low 64 bits, as a signed int."""
        raise NotImplementedError

    def fits(self) -> BoolLike:
        raise NotImplementedError

    def _checked(self) -> IntLike:
        check(self.fits(), OverflowLimitError, TOO_BIG)
        return assume(self.bits(), self.least, self.most)

    def narrowed(self) -> IntLike:
        found: IntLike = stage().once(self, self._checked)
        return found

    def __getattr__(self, name: str) -> Any:
        if name not in ("terms", "offset", "low", "high"):
            raise AttributeError(name)
        found = self.narrowed()
        if not isinstance(found, Int):
            found = Int(((Atom(operand(found), found, found), 1),), 0)
        return getattr(found, name)

    @property
    def value(self) -> SSAValue:
        return operand(self.narrowed())


class Long(Wide):
    """An int from -2**64 up to 2**64."""

    def __init__(
        self, word: IntLike, negative: BoolLike, least: int = -WORD, most: int = WORD - 1
    ) -> None:
        super().__init__(max(least, 0) if negative is False else least, most)
        self.word, self.negative = word, negative

    def bits(self) -> IntLike:
        return self.word

    def fits(self) -> BoolLike:
        found: BoolLike = (self.word >= 0) ^ self.negative
        return found

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return self if self.negative is False else select(self.negative, 0 - self, self)

    def rounded(self) -> FloatLike:
        # The bit that halving drops still decides a tie.
        halved = to_float(half_of(self) | (self.word & 1)) * 2.0
        found: FloatLike = select(self.fits(), to_float(self.word), halved)
        return found


def long_of(word: IntLike, negative: BoolLike, least: int = -WORD, most: int = WORD - 1) -> IntLike:
    """The int with this low word and sign, in its simplest form."""
    if isinstance(word, int) and isinstance(negative, bool):
        return word % WORD - negative * WORD
    if least >= INT_MIN and most <= INT_MAX:
        return assume(word, least, most)
    return Long(word, negative, least, most)


def is_long(number: IntLike) -> bool:
    """Whether the int has at most 65 bits, and is not a pending `Formula`."""
    if isinstance(number, int):
        return -WORD <= number < WORD
    return not isinstance(number, Formula)


def span(number: IntLike) -> tuple[int, int]:
    return (number.least, number.most) if isinstance(number, Wide) else bounds(number)


def bits_of(number: IntLike) -> IntLike:
    if isinstance(number, int):
        return wrapped(number)
    return number.bits() if isinstance(number, Wide) else number


def fitting(number: IntLike) -> BoolLike:
    return number.fits() if isinstance(number, Wide) else not is_wide(number)


def narrowed(number: Any) -> Any:
    return number.narrowed() if isinstance(number, Wide) else number


def finished(value: T) -> T | IntLike:
    """The value, with a pending `Formula` computed and checked to fit in 64 bits."""
    return value.narrowed() if isinstance(value, Formula) else value


def is_negative(number: IntLike) -> BoolLike:
    found: BoolLike = number.negative if isinstance(number, Long) else narrowed(number) < 0
    return found


def half_of(number: IntLike) -> IntLike:
    """`number >> 1` for one of 65 bits, which always fits."""
    if not isinstance(number, Long):
        return number >> 1
    half = (number.word >> 1) & INT_MAX | select(number.negative, INT_MIN, 0)
    return assume(half, number.least >> 1, number.most >> 1)


def long_parts(number: IntLike) -> tuple[IntLike, BoolLike]:
    """The int's leaves under `specs.LONG`: its low word, and whether it is negative."""
    number = finished(number)
    check(is_long(number), OverflowLimitError, TOO_BIG)
    return bits_of(number), is_negative(number)


def span_of(name: str, left: IntLike, right: IntLike) -> tuple[int, int]:
    """The bounds of an operation's result."""
    first, second = span(left), span(right)
    if name in _RING:
        corners = [_RING[name](a, b) for a in first for b in second]
        return min(corners), max(corners)
    if name == "rshift":
        return first[0] >> second[0], first[1] >> second[0]
    if name in ("lshift", "pow"):
        reach, count = max(map(abs, first)), second[1]
        top = _VAST if count > 64 else reach << count if name == "lshift" else reach**count
        return 0 if first[0] >= 0 else -top, max(top, 1)
    masks = [most for least, most in (first, second) if least >= 0]
    if name == "and" and masks:
        return 0, min(masks)
    top = 1 << max((end if end >= 0 else ~end).bit_length() for end in (*first, *second))
    return 0 if len(masks) == 2 else -top, top - 1


class Formula(Wide):
    """A pending operation of `WRAPPING` on ints, whose result may not fit in 64 bits.

    The count of a shift or a power is not negative, and fits.
    """

    def __init__(self, name: str, left: IntLike, right: IntLike) -> None:
        super().__init__(*span_of(name, left, right))
        self.name, self.left, self.right = name, left, right
        self._location = stage().builder.location
        inner = [part for part in (left, right) if isinstance(part, Formula)]
        self.size: int = 1 + sum(part.size for part in inner)
        # Whether it starts from numbers that fit, and whether it only adds them.
        self.is_plain: bool = all(
            part.is_plain if isinstance(part, Formula) else not is_wide(part)
            for part in (left, right)
        )
        self.only_adds: bool = name in ("add", "sub") and all(part.only_adds for part in inner)

    def bits(self) -> IntLike:
        found: IntLike = apply(WRAPPING[self.name], bits_of(self.left), bits_of(self.right))
        return found

    def fits(self) -> BoolLike:
        """Whether `bits` is the number. It may be false too where only a step does not fit."""
        left, right = self.left, self.right
        a, b, found = bits_of(left), bits_of(right), fitting(left) & fitting(right)
        if self.name == "and":
            found = found | fitting(left) & (a >= 0) | fitting(right) & (b >= 0)
        elif self.name in _RING:
            found = found & logical_not(overflows(self.name, a, b))
        elif self.name in ("lshift", "pow"):
            found = found & (shift_fits if self.name == "lshift" else power_fits)(a, b)
        return found

    def _checked(self) -> IntLike:
        builder = stage().builder
        here, builder.location = builder.location, self._location
        try:
            if not self.is_plain or self.name in ("and", "rshift"):
                return super()._checked()
            found: IntLike = ARITHMETIC[self.name](narrowed(self.left), narrowed(self.right))
            return found
        finally:
            builder.location = here
