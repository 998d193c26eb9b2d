"""Python's operators on ints where an operand or the result may not fit in 64 bits."""

import operator

from tensorscript.frontend.core.calls import stand_ins
from tensorscript.frontend.core.control import paths
from tensorscript.frontend.core.objects import operators
from tensorscript.frontend.core.state.session import invoke
from tensorscript.frontend.core.state.values import Value
from tensorscript.frontend.staging import limbs, wide
from tensorscript.frontend.staging.arithmetic import check_exponent, power_of_either_type
from tensorscript.frontend.staging.numbers import (
    ARITHMETIC,
    TOO_BIG,
    BoolLike,
    FloatLike,
    Int,
    IntLike,
    NumberLike,
    apply,
    assume,
    bounds,
    is_float,
    is_int,
    is_wide,
    number_of,
    operand,
    select,
    to_float,
    to_int,
)
from tensorscript.frontend.staging.stage import check, stage
from tensorscript.frontend.staging.wide import WORD, Formula, Long, bits_of, half_of, span
from tensorscript.ir import ops
from tensorscript.ir.dtypes import INT_MAX, INT_MIN
from tensorscript.ir.errors import OverflowLimitError

# A longer formula is cut, by a check that its operands fit.
_MOST_STEPS = 24
_HALF_WORD = 2**32
_BITWISE = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}


def postponed(name: str, left: Value, right: Value) -> IntLike | None:
    """A pending operation that a mask or a modulus will reduce. None unless on staged ints."""
    left, right = stand_ins.usable(left), stand_ins.usable(right)
    is_staged = isinstance(left, Int) or isinstance(right, Int)
    if name == "rshift" and (upper := _upper_part(left, right)) is not None:
        return upper
    if not (is_staged and is_int(left) and is_int(right) and name in wide.WRAPPING):
        return None
    return _formula(name, left, right)


def power_for_float(base: Value, exponent: Value) -> Value:
    """`base ** exponent` inside `float()`, where it may as well be an int or a float."""
    base, exponent = stand_ins.usable(base), stand_ins.usable(exponent)
    if is_int(base) and not is_wide(base) and isinstance(exponent, Int) and exponent.low < 0:
        return invoke(power_of_either_type, base, exponent)
    return operators.binary("pow", base, exponent)


def _upper_part(number: Value, count: Value) -> "_UpperPart | None":
    if not (isinstance(number, Formula) and isinstance(count, int) and count >= wide.LONG_SHIFT):
        return None
    return None if number.is_plain and number.only_adds else _UpperPart(number, count)


class _UpperPart(Formula):
    """A formula that is shifted right by a constant."""

    def __init__(self, number: Formula, count: int) -> None:
        super().__init__("rshift", number, count)

        def from_limbs() -> tuple[IntLike, BoolLike, BoolLike]:
            whole = limbs.limbs_of(number)
            is_bounded = wide.is_long(self.least) and wide.is_long(self.most)
            is_long = is_bounded or limbs.fits_in(whole, count + 64)
            return limbs.word_at(whole, count), whole[-1] < 0, is_long

        def from_word() -> tuple[IntLike, BoolLike, BoolLike]:
            return number.bits() >> count, number.bits() < 0, True

        self._is_long: BoolLike
        word, negative, self._is_long = (
            paths.branch(number.fits(), from_word, from_limbs) if number.is_plain else from_limbs()
        )
        self._low = wide.long_of(word, negative, max(self.least, -WORD), min(self.most, WORD - 1))

    def bits(self) -> IntLike:
        return bits_of(self._low)

    def fits(self) -> BoolLike:
        found: BoolLike = self._is_long & wide.fitting(self._low)
        return found

    def whole(self) -> IntLike:
        """It has 65 bits only if an operand has."""
        if self.is_plain:
            return self.narrowed()
        check(self._is_long, OverflowLimitError, TOO_BIG)
        return self._low


def _formula(name: str, left: IntLike, right: IntLike) -> IntLike | None:
    if name in ("lshift", "pow"):
        right = wide.narrowed(right)
        if name == "lshift":
            check(right >= 0, ValueError, "negative shift count")
        elif bounds(right)[1] < 0:
            return None
        else:
            check_exponent(right)
        if isinstance(right, int) and name == "lshift" and right <= 128:
            name, right = "mul", 1 << right
        elif isinstance(right, int) and name == "pow" and right == 2:
            name, right = "mul", left
    if sum(part.size for part in (left, right) if isinstance(part, Formula)) > _MOST_STEPS:
        left, right = wide.finished(left), wide.finished(right)
    least, most = wide.span_of(name, left, right)
    if not (is_wide(left) or is_wide(right)) and least >= INT_MIN and most <= INT_MAX:
        exact: IntLike = ARITHMETIC[name](left, right)
        return exact
    made = Formula(name, left, right)
    if least >= 0 and most < WORD and (most <= INT_MAX or not made.is_plain):
        return wide.long_of(made.bits(), False, least, most)
    if name in _BITWISE and wide.is_long(left) and wide.is_long(right):
        negative = _BITWISE[name](wide.is_negative(left), wide.is_negative(right))
        return wide.long_of(made.bits(), negative, least, most)
    return made


def _operate(name: str, left: NumberLike, right: NumberLike) -> NumberLike:
    """An operator of `ARITHMETIC`, with an operand that is wide."""
    on_ints = not (is_float(left) or is_float(right))
    found = _on_ints(name, to_int(left), to_int(right)) if on_ints else None
    return ARITHMETIC[name](left, right) if found is None else found


def _on_ints(name: str, left: IntLike, right: IntLike) -> NumberLike | None:
    if name in ("add", "sub") and all(map(_is_near_a_word, (left, right))):
        return _long_sum(name, left, right)
    if name in wide.WRAPPING:
        return wide.finished(_formula(name, left, right))
    if name == "mod":
        return _modulo(left, right)
    if name == "rshift" and (upper := _upper_part(left, right)) is not None:
        return upper.whole()
    left, right = wide.finished(left), wide.finished(right)
    if name in ("lt", "le", "eq", "ne") and (isinstance(left, Long) or isinstance(right, Long)):
        return _compare(name, left, right)
    is_fixed = isinstance(right, int) and right > 0
    if name == "floordiv" and isinstance(right, int) and is_fixed and right.bit_count() == 1:
        name, right = "rshift", right.bit_length() - 1
    if name == "truediv":
        return _true_divide(left, right)
    if not isinstance(left, Long):
        return left >> right if name == "rshift" and is_fixed and right <= INT_MAX else None
    if name == "rshift":
        return _shift_right(left, wide.narrowed(right))
    if name == "floordiv" and is_fixed and right <= INT_MAX:
        half = half_of(left)
        rest = half % right
        carry = to_int(rest + (left.word & 1) >= right - rest)
        return half // right * 2 + carry
    return None


def _true_divide(left: IntLike, right: IntLike) -> FloatLike | None:
    def is_short(number: IntLike) -> bool:
        """Whether it is a word, times a power of two that leaves the quotient a normal float."""
        if not (isinstance(number, int) and is_wide(number)):
            return not is_wide(number)
        return abs(number) < 2**900 and not is_wide(number // (number & -number))

    if is_short(left) and is_short(right):
        return None
    is_scaling = isinstance(right, int) and right.bit_count() == 1 and is_short(right)
    return to_float(left) / float(right) if is_scaling else limbs.true_divide(left, right)


def _is_near_a_word(number: IntLike) -> bool:
    return wide.is_long(number) or (isinstance(number, int) and abs(number) <= 2 * WORD)


def _long_sum(name: str, left: IntLike, right: IntLike) -> Long:
    """Floats give its sign and size, since wrapping is off by 2**64 and rounding by far less."""
    exact, rough = (
        Formula(name, left, right),
        getattr(operator, name)(to_float(left), to_float(right)),
    )
    negative = select(abs(rough) < 2.0**62, exact.bits() < 0, rough < 0.0)
    total = Long(exact.bits(), negative, max(exact.least, -WORD), min(exact.most, WORD - 1))
    check(abs(rough - total.rounded()) < 2.0**62, OverflowLimitError, TOO_BIG)
    return total


def _shift_right(number: Long, count: IntLike) -> IntLike:
    check(count >= 0, ValueError, "negative shift count")
    if isinstance(count, int):
        return half_of(number) >> (count - 1) if count else number
    shifted = apply(ops.ShiftRightOp, half_of(number), apply(ops.SubOp, count, 1))
    word = select(count == 0, number.word, shifted)
    return wide.long_of(word, number.negative, min(number.least, 0), max(number.most, 0))


def _compare(name: str, left: IntLike, right: IntLike) -> BoolLike:
    (low, high), (least, most) = span(left), span(right)
    if high < least or low > most:
        return bool(getattr(operator, name)(low, least))
    if name in ("eq", "ne"):
        differ = (bits_of(left) != bits_of(right)) | wide.is_negative(left) ^ wide.is_negative(
            right
        )
        return differ ^ (name == "eq")
    first, second = half_of(left), half_of(right)
    by_last_bit = getattr(operator, name)(bits_of(left) & 1, bits_of(right) & 1)
    ordered: BoolLike = (first < second) | (first == second) & by_last_bit
    return ordered


def _modulo(number: IntLike, modulus: IntLike) -> IntLike | None:
    modulus = wide.narrowed(modulus)
    if isinstance(modulus, int) and modulus > 0 and modulus.bit_count() == 1:
        return wide.finished(_formula("and", number, modulus - 1))
    plain = number if isinstance(number, Formula) and number.is_plain else None
    is_sum = plain is not None and plain.only_adds
    is_vast = isinstance(modulus, int) and abs(modulus) > INT_MAX // 4
    if is_wide(modulus) or not is_wide(number) or (is_sum and not is_vast):
        # A sum of residues seldom overflows, and a check keeps the loops that wrap an index quick.
        return None
    check(modulus != 0, ZeroDivisionError, "integer modulo by zero")

    def residue() -> IntLike:
        return _residue(number, assume(abs(modulus), 1))

    reduced = residue() if plain is None else paths.branch(plain.fits(), plain.bits, residue)
    found: IntLike = reduced % modulus
    return found


def _residue(number: IntLike, modulus: IntLike) -> IntLike:
    """`number % modulus`, for a positive modulus, with no step that leaves 64 bits."""
    if isinstance(number, Long):
        half = half_of(number) % modulus
        return _sum(_sum(half, half, modulus), (number.word & 1) % modulus, modulus)
    if not isinstance(number, Formula):
        if isinstance(modulus, int) or not is_wide(number):
            return number % modulus
        upper = _product(_residue(number >> 32, modulus), _HALF_WORD % modulus, modulus)
        return _sum(upper, number % _HALF_WORD % modulus, modulus)
    if isinstance(number, _UpperPart):
        return _residue(number.whole(), modulus)
    if number.name in _BITWISE:
        return number.narrowed() % modulus
    left = _residue(number.left, modulus)
    if number.name == "pow":
        return _power(left, number.right, modulus)
    if number.name == "lshift":
        return _product(left, _power(2, number.right, modulus), modulus)
    right = _residue(number.right, modulus)
    if number.name == "sub":
        return _lifted(apply(ops.SubOp, left, right), modulus)
    return (_sum if number.name == "add" else _product)(left, right, modulus)


def _power(base: IntLike, exponent: IntLike, modulus: IntLike) -> IntLike:
    return operators.as_index(invoke(pow, base, exponent, modulus))


def _lifted(number: IntLike, modulus: IntLike) -> IntLike:
    """The residue of a number that is smaller in size than the modulus."""
    found = select(number < 0, apply(ops.AddOp, number, modulus), number)
    return assume(found, 0, bounds(modulus)[1] - 1)


def _sum(first: IntLike, second: IntLike, modulus: IntLike) -> IntLike:
    return _lifted(apply(ops.AddOp, apply(ops.SubOp, first, modulus), second), modulus)


def _product(first: IntLike, second: IntLike, modulus: IntLike) -> IntLike:
    if max(map(abs, bounds(first))) * max(map(abs, bounds(second))) <= INT_MAX:
        return first * second % modulus
    if bounds(second)[1] <= _HALF_WORD:
        return _short_product(first, second, modulus)
    upper = _short_product(_short_product(first, second >> 32, modulus), _HALF_WORD, modulus)
    return _sum(upper, _short_product(first, second & (_HALF_WORD - 1), modulus), modulus)


def _short_product(residue: IntLike, factor: IntLike, modulus: IntLike) -> IntLike:
    """For a factor up to 2**32, floats give the nearest quotient, which leaves a small rest."""
    rough = to_float(residue) * to_float(factor) * (1.0 / to_float(assume(modulus, 1))) + 0.5
    quotient = number_of(stage().pure(ops.CastOp, operand(rough), dtype="int64"))
    rest = apply(ops.SubOp, apply(ops.MulOp, residue, factor), apply(ops.MulOp, quotient, modulus))
    return _lifted(rest, modulus)


def _select(condition: BoolLike, chosen: IntLike, otherwise: IntLike) -> IntLike:
    chosen, otherwise = wide.finished(chosen), wide.finished(otherwise)
    pairs = zip(wide.long_parts(chosen), wide.long_parts(otherwise), strict=True)
    word, negative = (select(condition, *pair) for pair in pairs)
    ends = *span(chosen), *span(otherwise)
    return wide.long_of(word, negative, min(ends), max(ends))


ARITHMETIC.update(wide=_operate, wide_select=_select)
