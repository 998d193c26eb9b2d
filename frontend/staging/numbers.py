"""Python numbers whose values come at run time.

An `Int` is a linear sum of SSA values with bounds, and is emitted only where it is used. So
size arithmetic cancels, and most overflow and range checks are never made.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias, TypeGuard

from xdsl.ir import SSAValue

from tensorscript.frontend.staging.exceptions import NeedsStatic, Raises
from tensorscript.frontend.staging.stage import MISSING, check, stage, tick
from tensorscript.ir import ops
from tensorscript.ir.builder import Operand
from tensorscript.ir.dtypes import INT_MAX, INT_MIN, SIZE_MAX, wrapped
from tensorscript.ir.errors import OverflowLimitError
from tensorscript.ir.types import BOOL, INT

_MOST_TERMS = 4
TOO_BIG = "the integer does not fit in 64 bits. Reduce it sooner with % or &, or use a float."


class Staged:
    """A value that comes at run time. `born` is when its last ingredient was made."""

    born: int

    def __bool__(self) -> bool:
        raise NeedsStatic

    def __index__(self) -> int:
        raise NeedsStatic

    def __hash__(self) -> int:
        return id(self)


def _operator(name: str, *, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if not isinstance(other, int | float | Number):
            return NotImplemented
        operands = (other, self) if reflected else (self, other)
        if self.IS_WIDE or is_wide(other):
            return ARITHMETIC["wide"](name, *operands)
        return ARITHMETIC[name](*operands)

    return method


# Filled by `arithmetic`, which builds on this module and which the package imports.
ARITHMETIC: dict[str, Callable[..., Any]] = {}


class Number(Staged):
    """A staged Python number. Its operators follow Python's rules, with its exceptions."""

    # Whether it is an int that may not fit in 64 bits. See `wide`.
    IS_WIDE: ClassVar[bool] = False

    @property
    def value(self) -> SSAValue:
        raise NotImplementedError

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("truediv"), _operator("truediv", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", reflected=True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", reflected=True)
    __lshift__, __rlshift__ = _operator("lshift"), _operator("lshift", reflected=True)
    __rshift__, __rrshift__ = _operator("rshift"), _operator("rshift", reflected=True)
    __and__ = __rand__ = _operator("and")
    __or__ = __ror__ = _operator("or")
    __xor__ = __rxor__ = _operator("xor")
    __lt__, __gt__ = _operator("lt"), _operator("lt", reflected=True)
    __le__, __ge__ = _operator("le"), _operator("le", reflected=True)
    __eq__, __ne__ = _operator("eq"), _operator("ne")
    __hash__ = Staged.__hash__

    def __neg__(self) -> Any:
        return ARITHMETIC["neg"](self)

    def __abs__(self) -> Any:
        return ARITHMETIC["abs"](self)


class _Single(Number):
    def __init__(self, value: SSAValue) -> None:
        self._value = value
        self.born = tick()

    @property
    def value(self) -> SSAValue:
        return self._value


class Float(_Single):
    """A staged Python float."""


class Bool(_Single):
    """A staged Python bool.

    `narrows` gives, for each outcome, the heap writes that record which option a union then holds.
    """

    def __init__(self, value: SSAValue) -> None:
        super().__init__(value)
        self.narrows: dict[bool, dict[Any, Any]] = {True: {}, False: {}}


@dataclass(frozen=True, eq=False)
class Atom:
    """An SSA int with known bounds: one variable of an `Int`'s linear sum."""

    value: SSAValue
    low: int
    high: int
    # For a loop's counter, the number of trips, which it is below.
    limit: "Int | None" = None
    born: int = field(default_factory=tick)


Terms: TypeAlias = tuple[tuple[Atom, int], ...]


class Int(Number):
    """A staged Python int: `offset` plus a linear sum of atoms, from `low` to `high`."""

    def __init__(self, terms: Terms, offset: int, low: int = INT_MIN, high: int = INT_MAX) -> None:
        self.terms, self.offset = terms, offset
        least, most = _sum_bounds(terms, offset)
        self.low, self.high = max(low, least), min(high, most)
        self.born = terms[-1][0].born

    @property
    def value(self) -> SSAValue:
        here = stage()
        # A sum that fits in 64 bits is right even if its parts wrap.
        total: Operand | None = None
        for atom, factor in sorted(self.terms, key=lambda term: term[1] < 0):
            subtract = total is not None and factor == -1
            plain = subtract or factor == 1
            term = atom.value if plain else here.pure(ops.MulOp, atom.value, wrapped(factor))
            combine = ops.SubOp if subtract else ops.AddOp
            total = term if total is None else here.pure(combine, total, term)
        assert isinstance(total, SSAValue)
        return here.pure(ops.AddOp, total, wrapped(self.offset)) if self.offset else total

    def rounded(self) -> "FloatLike":
        """The nearest float."""
        found: FloatLike = _cast(self, "float64")
        return found


IntLike: TypeAlias = int | Int
FloatLike: TypeAlias = float | Float
BoolLike: TypeAlias = bool | Bool
NumberLike: TypeAlias = bool | int | float | Number


def _sum_bounds(terms: Terms, offset: int) -> tuple[int, int]:
    low = high = offset
    for atom, factor in terms:
        least, most = (atom.low, atom.high) if factor > 0 else (atom.high, atom.low)
        low, high = low + least * factor, high + most * factor
    return low, high


def number_of(value: SSAValue, low: int = INT_MIN, high: int = INT_MAX) -> Any:
    """The staged number for an SSA value. The caller vouches for an int's bounds."""
    if (known := ops.constant_number(value)) is not None:
        return known
    if value.type == BOOL:
        decided = stage().recall(("holds", value))
        return stage().once(value, lambda: Bool(value)) if decided is MISSING else decided
    if value.type != INT:
        return stage().once(value, lambda: Float(value))
    low, high = max(low, INT_MIN), min(high, INT_MAX)
    if low == high:
        return low
    atom = stage().once(value, lambda: Atom(value, low, high))
    return assume(Int(((atom, 1),), 0), low, high)


def counter_of(value: SSAValue, trips: IntLike, most: int) -> IntLike:
    """The staged number for a loop's counter, which is below `trips` and at most `most`."""
    if isinstance(trips, Int) and most > 0:
        stage().node.known[value] = Atom(value, 0, most, trips)
    found: IntLike = number_of(value, 0, most)
    return found


def size_of(value: SSAValue) -> IntLike:
    found: IntLike = number_of(value, 0, SIZE_MAX)
    return found


def operand(number: NumberLike) -> SSAValue:
    if isinstance(number, Number):
        return number.value
    if isinstance(number, int) and not INT_MIN <= number <= INT_MAX:
        raise Raises(OverflowLimitError, TOO_BIG)
    return stage().operand(number)


def apply(
    cls: type[ops.ValueOp], *numbers: NumberLike, low: int = INT_MIN, high: int = INT_MAX
) -> Any:
    """Emit an elementwise operation, with no checks, on numbers of one type."""
    return number_of(stage().pure(cls, *map(operand, numbers)), low, high)


def is_number(value: object) -> TypeGuard[NumberLike]:
    return isinstance(value, int | float | Number)


def is_bool(value: object) -> bool:
    return isinstance(value, bool | Bool)


def is_int(value: object) -> TypeGuard[IntLike]:
    """Whether the value is a static or staged int, and not a bool."""
    return isinstance(value, int | Int) and not isinstance(value, bool)


def is_wide(value: object) -> bool:
    """Whether the value is an int that may not fit in 64 bits."""
    if isinstance(value, Number):
        return value.IS_WIDE
    return isinstance(value, int) and not INT_MIN <= value <= INT_MAX


def is_float(value: object) -> bool:
    return isinstance(value, float | Float)


def bounds(number: IntLike) -> tuple[int, int]:
    return (number.low, number.high) if isinstance(number, Int) else (number, number)


def assume(number: IntLike, low: int = INT_MIN, high: int = INT_MAX) -> IntLike:
    """The number, narrowed to bounds that a check has established."""
    if not isinstance(number, Int) or max(low, number.low) > min(high, number.high):
        # Bounds that exclude each other are on a path that is never taken.
        return number
    found = Int(number.terms, number.offset, max(low, number.low), min(high, number.high))
    if (found.low, found.high) != (number.low, number.high):
        # The bounds hold only from here on.
        found.born = tick()
    return found.low if found.low == found.high else found


def same_int(first: IntLike, second: IntLike) -> bool:
    """Whether two ints are certainly equal."""
    if not isinstance(first, Int) and not isinstance(second, Int):
        return first == second
    return first is second or difference_bounds(first, second) == (0, 0)


def _parts(number: IntLike) -> tuple[Terms, int]:
    return (number.terms, number.offset) if isinstance(number, Int) else ((), number)


def in_order(terms: list[tuple[Atom, int]]) -> Terms:
    """The terms as an `Int` has them, with the newest atom last."""
    return tuple(sorted(terms, key=lambda term: term[0].born) if len(terms) > 1 else terms)


def _linear(first: IntLike, scale: int, second: IntLike, other: int) -> tuple[Terms, int, int, int]:
    """The terms, offset and bounds of `first * scale + second * other`."""
    factors: dict[Atom, int] = {}
    offset = low = high = 0
    for number, multiple in (first, scale), (second, other):
        terms, constant = _parts(number)
        offset += constant * multiple
        least, most = bounds(number) if multiple > 0 else bounds(number)[::-1]
        low, high = low + least * multiple, high + most * multiple
        for atom, factor in terms:
            factors[atom] = factors.get(atom, 0) + factor * multiple
    terms = in_order([term for term in factors.items() if term[1]])
    least, most = _sum_bounds(terms, offset)
    return terms, offset, max(low, least), min(high, most)


def difference_bounds(first: IntLike, second: IntLike) -> tuple[int, int]:
    terms, offset, low, high = _linear(first, 1, second, -1)
    for atom, factor in reversed(terms):
        if atom.limit is not None:
            # With the counter at its greatest, the number of trips may cancel.
            slack, gap, _, _ = _linear(atom.limit, factor, Int(((atom, 1),), 1), -factor)
            extreme = _linear(Int(terms, offset), 1, Int(slack, gap), 1)[:2]
            least, most = _sum_bounds(*extreme)
            low, high = (low, min(high, most)) if factor > 0 else (max(low, least), high)
    return low, high


def overflows(operation: str, first: IntLike, second: IntLike) -> BoolLike:
    test = stage().pure(ops.OverflowsOp, operand(first), operand(second), operation=operation)
    found: BoolLike = number_of(test)
    return found


def _check_fits(operation: str, first: IntLike, second: IntLike, low: int, high: int) -> None:
    if low < INT_MIN or high > INT_MAX:
        check(logical_not(overflows(operation, first, second)), OverflowLimitError, TOO_BIG)


def _combined(operation: str, first: IntLike, second: IntLike, *form: Any) -> IntLike:
    terms, offset, low, high = _linear(*form)
    if low == high:
        return low
    _check_fits(operation, first, second, low, high)
    if not terms:
        return offset
    total = Int(terms, offset, max(low, INT_MIN), min(high, INT_MAX))
    total.born = max(number.born for number in (first, second) if isinstance(number, Int))
    found: IntLike = total if len(terms) <= _MOST_TERMS else number_of(total.value, low, high)
    return found


def add_ints(first: IntLike, second: IntLike) -> IntLike:
    return _combined("add", first, second, first, 1, second, 1)


def subtract_ints(first: IntLike, second: IntLike) -> IntLike:
    return _combined("sub", first, second, first, 1, second, -1)


def multiply_ints(first: IntLike, second: IntLike) -> IntLike:
    if isinstance(first, int):
        first, second = second, first
    if isinstance(second, int):
        return _combined("mul", first, second, first, second, 0, 0)
    assert isinstance(first, Int)
    corners = [a * b for a in bounds(first) for b in bounds(second)]
    _check_fits("mul", first, second, min(corners), max(corners))
    return _product(first, second, min(corners), max(corners))


def _product(first: Int, second: Int, low: int, high: int) -> IntLike:
    """Constant factors move out and the order is fixed, so that equal products are one."""
    scale, factors = 1, []
    for number in first, second:
        if len(number.terms) == 1 and not number.offset:
            ((atom, factor),) = number.terms
            scale, number = scale * factor, Int(((atom, 1),), 0)
        factors.append(number)
    left, right = sorted(factors, key=lambda number: number.terms[-1][0].born)
    corners = [a * b for a in bounds(left) for b in bounds(right)]
    terms, offset, _, _ = _linear(
        apply(ops.MulOp, left, right, low=min(corners), high=max(corners)), scale, 0, 0
    )
    return assume(Int(terms, offset), low, high) if terms else offset


def size_product(sizes: Any) -> IntLike:
    """The number of elements of an existing tensor with these sizes. It cannot overflow."""
    total: IntLike = 1
    for size in sizes:
        if isinstance(total, int) and isinstance(size, int):
            total *= size
        elif isinstance(total, Int) and isinstance(size, Int):
            total = _product(total, size, 0, SIZE_MAX)
        else:
            dynamic, fixed = (size, total) if isinstance(size, Int) else (total, size)
            assert isinstance(fixed, int)
            terms, offset, _, _ = _linear(dynamic, fixed, 0, 0)
            total = assume(Int(terms, offset), 0, SIZE_MAX) if terms else offset
    return total


def exact_quotient(number: IntLike, divisor: IntLike) -> IntLike | None:
    """`number / divisor` where the form of the sum shows that it is whole."""
    terms, offset = _parts(number)
    if isinstance(divisor, Int):
        scale = terms[0][1] // divisor.terms[0][1] if terms else 0
        return scale if _linear(number, 1, divisor, -scale)[2:] == (0, 0) else None
    if not terms or divisor <= 0 or any(part % divisor for part in (offset, *dict(terms).values())):
        return None
    low, high = bounds(number)
    quotient = Int(tuple((a, f // divisor) for a, f in terms), offset // divisor)
    return assume(quotient, low // divisor, high // divisor)


def logical_not(condition: BoolLike) -> BoolLike:
    if isinstance(condition, bool):
        return not condition
    owner = condition.value.owner
    opposite: BoolLike = (
        number_of(owner.source) if isinstance(owner, ops.NotOp) else apply(ops.NotOp, condition)
    )
    if isinstance(opposite, Bool) and any(condition.narrows.values()):
        opposite = Bool(opposite.value)
        opposite.narrows = {True: condition.narrows[False], False: condition.narrows[True]}
    return opposite


def _cast(number: Number, dtype: str, low: int = INT_MIN, high: int = INT_MAX) -> Any:
    return number_of(stage().pure(ops.CastOp, number.value, dtype=dtype), low, high)


def to_bool(number: NumberLike) -> BoolLike:
    if isinstance(number, Bool):
        found: BoolLike = number_of(number.value)
        return number if isinstance(found, Bool) else found
    nonzero: BoolLike = number != 0
    return nonzero


def to_float(number: NumberLike) -> FloatLike:
    if isinstance(number, Int | Bool):
        found: FloatLike = number.rounded() if isinstance(number, Int) else _cast(number, "float64")
        return found
    return number if isinstance(number, Float) else float(number)


def to_int(number: NumberLike) -> IntLike:
    """Python's `int()`."""
    found: IntLike
    if isinstance(number, Int):
        found = number
    elif isinstance(number, Bool):
        found = _cast(number, "int64", 0, 1)
    else:
        check(number == number, ValueError, "cannot convert float NaN to integer")
        check(abs(number) != math.inf, OverflowError, "cannot convert float infinity to integer")
        if not isinstance(number, Number):
            return int(number)
        fits = (number >= -(2.0**63)) & (number < 2.0**63)
        check(fits, OverflowLimitError, "the float does not fit in a 64-bit int. Keep it a float.")
        found = _cast(number, "int64")
    return found


def select(condition: BoolLike, chosen: Any, otherwise: Any) -> Any:
    """`chosen if condition else otherwise`, for two numbers of one type."""
    if isinstance(condition, bool):
        return chosen if condition else otherwise
    if not is_int(chosen):
        return apply(ops.WhereOp, condition, chosen, otherwise)
    if is_wide(chosen) or is_wide(otherwise):
        return ARITHMETIC["wide_select"](condition, chosen, otherwise)
    if same_int(chosen, otherwise):
        return chosen
    ends = *bounds(chosen), *bounds(otherwise)
    return apply(ops.WhereOp, condition, chosen, otherwise, low=min(ends), high=max(ends))


def _extreme(pick: Any, cls: type[ops.ValueOp], first: IntLike, second: IntLike) -> IntLike:
    if is_wide(first) or is_wide(second):
        chosen: IntLike = select(first >= second if pick is max else first <= second, first, second)
        return chosen
    low, high = difference_bounds(first, second)
    if low >= 0 or high <= 0:
        return first if (low >= 0) == (pick is max) else second
    (a, b), (c, d) = bounds(first), bounds(second)
    found: IntLike = apply(cls, first, second, low=pick(a, c), high=pick(b, d))
    return found


def max_int(first: IntLike, second: IntLike) -> IntLike:
    return _extreme(max, ops.MaxOp, first, second)


def min_int(first: IntLike, second: IntLike) -> IntLike:
    return _extreme(min, ops.MinOp, first, second)


def wrapping_sum(start: IntLike, count: IntLike, step: IntLike, low: int, high: int) -> IntLike:
    """`start + count * step`, which the caller knows to lie within the bounds."""
    if isinstance(step, int):
        terms, offset, _, _ = _linear(start, 1, count, step)
    elif isinstance(count, int):
        terms, offset, _, _ = _linear(start, 1, step, count)
    else:
        terms, offset, _, _ = _linear(start, 1, apply(ops.MulOp, count, step), 1)
    return assume(Int(terms, offset), low, high) if terms else offset
