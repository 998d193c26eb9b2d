"""The built-in functions on numbers, and the methods of `int` and `float`."""

from typing import Any

from tensorscript.frontend.core.objects import attributes, operators
from tensorscript.frontend.core.state.session import invoke
from tensorscript.frontend.core.state.values import type_name
from tensorscript.frontend.lib.python.numeric import reals
from tensorscript.frontend.lib.python.primitives import definite, folding
from tensorscript.frontend.lib.python.text.basics import is_text
from tensorscript.frontend.lib.python.text.parsing import parse_float, parse_int
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.numbers import (
    apply,
    assume,
    is_float,
    is_number,
    select,
    to_float,
    to_int,
)
from tensorscript.frontend.staging.registry import attribute, from_source, implements, method, raw
from tensorscript.ir import ops


@implements(int)
@folding(int)
@definite
def make_int(value: Any = 0, /, base: Any = None) -> Any:
    if is_text(value):
        return invoke(parse_int, value, 10 if base is None else operators.as_index(base))
    if base is not None:
        raise Raises(TypeError, "int() can't convert non-string with explicit base")
    if is_number(value):
        return to_int(value)
    for name in ("int", "index"):
        if attributes.special_method(value, f"__{name}__") is not None:
            return operators.call_special(value, name)
    raise Raises(TypeError, "int() takes a string or a real number, not '{}'", type_name(value))


@implements(float)
@folding(float)
@definite
def make_float(value: Any = 0.0, /) -> Any:
    return invoke(parse_float, value) if is_text(value) else reals.real(value)


@implements(abs)
@raw
def absolute(value: Any, /) -> Any:
    return operators.unary("abs", value)


@implements(round)
@folding(round)
@definite
def rounded(number: Any, ndigits: Any = None) -> Any:
    if not is_number(number):
        return operators.call_special(number, "round", *([] if ndigits is None else [ndigits]))
    if ndigits is None:
        return to_int(apply(ops.RoundOp, number) if is_float(number) else number)
    digits = operators.as_index(ndigits)
    if is_float(number):
        return reals.round_to_digits(number, digits)
    if (digits >= 0) is True:
        return to_int(number)
    unit = 10 ** assume(select(digits < 0, -digits, 0), 0)
    quotient, rest = number // unit, number % unit
    return (quotient + (2 * rest + quotient % 2 > unit)) * unit


@implements(divmod)
@folding(divmod)
@definite
def quotient_and_remainder(a: Any, b: Any, /) -> Any:
    return (a // b, a % b) if is_number(a) and is_number(b) else operators.binary("divmod", a, b)


@implements(pow)
@folding(pow)
@from_source
def power(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return base**exp
    if not (isinstance(base, int) and isinstance(exp, int) and isinstance(mod, int)):
        raise TypeError("pow() 3rd argument not allowed unless all arguments are integers")
    if mod == 0:
        raise ValueError("pow() 3rd argument cannot be 0")
    modulus = abs(mod)
    factor = _inverse(base % modulus, modulus) if exp < 0 else base % modulus
    result, remaining = 1, abs(exp)
    while remaining:
        if remaining & 1:
            result = result * factor % modulus
        factor = factor * factor % modulus
        remaining >>= 1
    return result % mod


@from_source
def _inverse(value: int, modulus: int) -> int:
    a, b, x, y = value, modulus, 1, 0
    while b:
        a, b, x, y = b, a % b, y, x - a // b * y
    if a != 1:
        raise ValueError("base is not invertible for the given modulus")
    return x % modulus


@method((int, float), "conjugate")
@attribute((int, float), "real")
@attribute(int, "numerator")
def itself(number: Any) -> Any:
    return number if is_float(number) else to_int(number)


attribute(int, "imag")(lambda number: 0)
attribute(float, "imag")(lambda number: 0.0)
attribute(int, "denominator")(lambda number: 1)
method(int, "__int__", "__trunc__", "__index__")(to_int)
method(float, "__int__", "__trunc__")(lambda number: to_int(reals.real(number)))
method((int, float), "__float__")(to_float)
method(float, "is_integer")(lambda number: reals.real(number) % 1.0 == 0.0)


@method(int, "bit_length")
@from_source
def bit_length(number: int) -> int:
    rest, count = abs(number), 0
    while rest:
        rest, count = rest >> 1, count + 1
    return count


@method(int, "bit_count")
@from_source
def bit_count(number: int) -> int:
    rest, count = abs(number), 0
    while rest:
        rest, count = rest & (rest - 1), count + 1
    return count


@method((int, float), "as_integer_ratio")
@from_source
def as_integer_ratio(number: float) -> tuple[int, int]:
    denominator = 1
    while number != int(number):
        number, denominator = number * 2, denominator * 2
    return int(number), denominator
