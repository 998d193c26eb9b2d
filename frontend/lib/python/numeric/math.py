"""The `math` module, with its domain and range errors."""

import math
from collections.abc import Callable
from typing import Any

from tensorscript.frontend.core.objects import attributes, containers, operators
from tensorscript.frontend.lib.python.numeric import reals
from tensorscript.frontend.lib.python.numeric.reals import is_finite, is_infinite, real
from tensorscript.frontend.lib.python.primitives import Function, definite, folding
from tensorscript.frontend.staging.exact_floats import exact_sum
from tensorscript.frontend.staging.numbers import (
    TOO_BIG,
    apply,
    is_float,
    is_number,
    logical_not,
    max_int,
    select,
    to_int,
)
from tensorscript.frontend.staging.registry import from_source, implements, raw
from tensorscript.frontend.staging.stage import check
from tensorscript.ir import ops
from tensorscript.ir.errors import OverflowLimitError

FACTORIALS = tuple(math.factorial(n) for n in range(23))
_LARGEST_FACTORIAL = 20


def stands_for(original: Function) -> Callable[[Function], Function]:
    return lambda function: implements(original)(folding(original)(function))


def _on_reals(original: Function) -> Callable[[Function], Function]:
    """Stand in for a function whose positional arguments are all taken as floats."""

    def register(function: Function) -> Function:
        @raw
        def converting(*args: Any, **kwargs: Any) -> Any:
            return function(*map(real, args), **{k: real(v) for k, v in kwargs.items()})

        vars(converting)["__wrapped__"] = function
        stands_for(original)(converting)
        return function

    return register


def outside_domain(condition: Any) -> None:
    check(logical_not(condition), ValueError, "math domain error")


def in_range(result: Any, *arguments: Any) -> Any:
    """The result, after a range check: it may be infinite only if an argument is not finite."""
    excused = logical_not(is_infinite(result))
    for argument in arguments:
        excused = excused | logical_not(is_finite(argument))
    check(excused, OverflowError, "math range error")
    return result


def _nowhere(x: Any) -> bool:
    return False


# For each function: its operation, and where it is undefined.
_UNARY: dict[Function, tuple[type[ops.ValueOp], Callable[[Any], Any]]] = {
    math.sqrt: (ops.SqrtOp, lambda x: x < 0.0),
    math.exp: (ops.ExpOp, _nowhere),
    math.expm1: (ops.Expm1Op, _nowhere),
    math.log2: (ops.Log2Op, lambda x: x <= 0.0),
    math.log10: (ops.Log10Op, lambda x: x <= 0.0),
    math.log1p: (ops.Log1pOp, lambda x: x <= -1.0),
    math.sin: (ops.SinOp, is_infinite),
    math.cos: (ops.CosOp, is_infinite),
    math.tan: (ops.TanOp, is_infinite),
    math.asin: (ops.AsinOp, lambda x: abs(x) > 1.0),
    math.acos: (ops.AcosOp, lambda x: abs(x) > 1.0),
    math.atan: (ops.AtanOp, _nowhere),
    math.sinh: (ops.SinhOp, _nowhere),
    math.cosh: (ops.CoshOp, _nowhere),
    math.tanh: (ops.TanhOp, _nowhere),
    math.asinh: (ops.AsinhOp, _nowhere),
    math.acosh: (ops.AcoshOp, lambda x: x < 1.0),
    math.atanh: (ops.AtanhOp, lambda x: abs(x) >= 1.0),
    math.erf: (ops.ErfOp, _nowhere),
    math.erfc: (ops.ErfcOp, _nowhere),
    math.cbrt: (ops.CbrtOp, _nowhere),
    math.exp2: (ops.Exp2Op, _nowhere),
    math.fabs: (ops.AbsOp, _nowhere),
}
_OVERFLOWING = (math.exp, math.expm1, math.sinh, math.cosh, math.exp2)


def _register_unary(original: Function, cls: type[ops.ValueOp], undefined: Function) -> None:
    @_on_reals(original)
    def unary(x: Any, /) -> Any:
        outside_domain(undefined(x))
        result = apply(cls, x)
        return in_range(result, x) if original in _OVERFLOWING else result


def _register_rounding(original: Function, cls: type[ops.ValueOp]) -> None:
    @stands_for(original)
    @definite
    def to_whole(x: Any, /) -> Any:
        if is_number(x):
            return to_int(apply(cls, x) if is_float(x) else x)
        method = attributes.special_method(x, f"__{original.__name__}__")
        if method is None or operators.is_unmodelled(method):
            return to_whole(real(x))
        return operators.call_special(x, original.__name__)


for _original, (_cls, _undefined) in _UNARY.items():
    _register_unary(_original, _cls, _undefined)
_register_rounding(math.floor, ops.FloorOp)
_register_rounding(math.ceil, ops.CeilOp)
_register_rounding(math.trunc, ops.TruncOp)

_on_reals(math.isnan)(lambda x, /: x != x)
_on_reals(math.isinf)(is_infinite)
_on_reals(math.isfinite)(is_finite)
_on_reals(math.degrees)(lambda x, /: x * (180.0 / math.pi))
_on_reals(math.radians)(lambda x, /: x * (math.pi / 180.0))
_on_reals(math.atan2)(lambda y, x, /: apply(ops.Atan2Op, y, x))
_on_reals(math.copysign)(lambda x, y, /: apply(ops.CopysignOp, x, y))
_on_reals(math.frexp)(reals.split_exponent)
_on_reals(math.hypot)(lambda *coordinates: reals.norm(list(coordinates)))


@_on_reals(math.log)
def log(x: Any, base: Any = None, /) -> Any:
    outside_domain(x <= 0.0)
    natural = math.log(x) if isinstance(x, float) else apply(ops.LogOp, x)
    return natural if base is None else natural / log(base)


@_on_reals(math.pow)
def power(x: Any, y: Any, /) -> Any:
    undefined = ((x == 0.0) & (y < 0.0)) | ((x < 0.0) & (y % 1.0 != 0.0))
    outside_domain(undefined & is_finite(x) & is_finite(y))
    return in_range(apply(ops.PowOp, x, y), x, y)


@_on_reals(math.fmod)
def fmod(x: Any, y: Any, /) -> Any:
    outside_domain((is_infinite(x) | (y == 0.0)) & (x == x) & (y == y))
    return apply(ops.RemOp, x, y)


@_on_reals(math.remainder)
def remainder(x: Any, y: Any, /) -> Any:
    below = fmod(abs(x), abs(y))
    above = abs(y) - below
    is_odd = apply(ops.RemOp, abs(x), 2.0 * abs(y)) >= abs(y)
    nearest = select((above < below) | ((above == below) & is_odd), -above, below)
    return apply(ops.CopysignOp, 1.0, x) * nearest


@_on_reals(math.modf)
def modf(x: Any, /) -> Any:
    whole = apply(ops.TruncOp, x)
    return apply(ops.CopysignOp, select(is_infinite(x), 0.0, x - whole), x), whole


@_on_reals(math.ulp)
def ulp(x: Any, /) -> Any:
    exponent = select(x == 0.0, -1074, max_int(reals.split_exponent(x)[1] - 53, -1074))
    return select(is_finite(x), reals.power_of_two(exponent), abs(x))


@_on_reals(math.nextafter)
def next_after(x: Any, y: Any, /) -> Any:
    size = select(is_infinite(x), math.nextafter(math.inf, 0.0), abs(x))
    # Just below a power of two the floats are twice as close.
    smaller = select(is_infinite(x), size, size - ulp(size * (1 - 2.0**-53)))
    outwards = (x == 0.0) | ((y > x) == (x > 0.0))
    sign = select(x == 0.0, y, x)
    stepped = apply(ops.CopysignOp, select(outwards, size + ulp(size), smaller), sign)
    return select(x == y, y, select((x != x) | (y != y), math.nan, stepped))


@_on_reals(math.isclose)
def is_close(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    check(
        logical_not((rel_tol < 0.0) | (abs_tol < 0.0)),
        ValueError,
        "tolerances must be non-negative",
    )
    gap = abs(a - b)
    near = (gap <= abs(rel_tol * a)) | (gap <= abs(rel_tol * b)) | (gap <= abs_tol)
    return (a == b) | (near & is_finite(a) & is_finite(b))


@stands_for(math.ldexp)
@raw
def ldexp(x: Any, i: Any, /) -> Any:
    x = real(x)
    return in_range(reals.scaled(x, operators.as_index(i)), x)


@stands_for(math.dist)
@from_source
def distance(p: Any, q: Any, /) -> Any:
    first, second = tuple(p), tuple(q)
    message = "both points must have the same number of dimensions"
    check(len(first) == len(second), ValueError, message)
    return reals.norm([real(a) - real(b) for a, b in zip(first, second, strict=False)])


@raw
def whole(value: Any) -> Any:
    """`operator.index`."""
    return operators.as_index(value)


@stands_for(math.prod)
@from_source
def product(iterable: Any, /, *, start: Any = 1) -> Any:
    for item in iterable:
        start = start * item
    return start


@stands_for(math.gcd)
@from_source
def gcd(*integers: int) -> Any:
    a = 0
    for integer in integers:
        b = abs(whole(integer))
        while a:
            a, b = b % a, a
        a = b
    return a


@stands_for(math.lcm)
@from_source
def lcm(*integers: int) -> Any:
    multiple = 1
    for integer in integers:
        factor = abs(whole(integer))
        multiple = multiple // max(math.gcd(multiple, factor), 1) * factor
    return multiple


@stands_for(math.isqrt)
@from_source
def integer_root(n: Any, /) -> Any:
    n = whole(n)
    if n < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = int(math.sqrt(n))
    return root - (root * root > n)


@stands_for(math.factorial)
@raw
def factorial(n: Any, /) -> Any:
    n = whole(n)
    check(n >= 0, ValueError, "factorial() not defined for negative values")
    check(n <= _LARGEST_FACTORIAL, OverflowLimitError, TOO_BIG)
    return containers.pick(FACTORIALS[: _LARGEST_FACTORIAL + 1], n)


@raw
def _count(name: str, value: Any) -> Any:
    count = whole(value)
    check(count >= 0, ValueError, "{} must be a non-negative integer", name)
    return count


@stands_for(math.comb)
@from_source
def combinations(n: int, k: int, /) -> int:
    n, k = _count("n", n), _count("k", k)
    ways = int(k <= n)
    for taken in range(1, min(k, n - k) + 1):
        # Dividing first keeps each step within the result.
        common = math.gcd(ways, taken)
        ways = ways // common * ((n - taken + 1) // (taken // common))
    return ways


@stands_for(math.perm)
@from_source
def permutations(n: int, k: int | None = None, /) -> int:
    n = _count("n", n)
    k = n if k is None else _count("k", k)
    return math.prod(range(n, n - k, -1)) if k <= n else 0


@stands_for(math.fsum)
@from_source
def exact_total(iterable: Any, /) -> float:
    parts: list[float] = []
    special, infinite = 0.0, 0.0
    for item in iterable:
        x = real(item)
        if is_finite(x):
            add_part(parts, x)
        else:
            special += x
            infinite += x if is_infinite(x) else 0.0
    if infinite != infinite:
        raise ValueError("-inf + inf in fsum")
    return special if special != 0.0 else _rounded_sum(parts)


@from_source
def add_part(parts: list[float], x: float) -> None:
    """Add `x` to an exact sum, which is held as floats that do not overlap, smallest first."""
    kept = 0
    for position in range(len(parts)):
        x, lost = exact_sum(x, parts[position])
        if lost != 0.0:
            parts[kept] = lost
            kept += 1
    if not is_finite(x):
        raise OverflowError("intermediate overflow in fsum")
    del parts[kept:]
    if x != 0.0:
        parts.append(x)


@from_source
def _rounded_sum(parts: list[float]) -> float:
    total, lost = 0.0, 0.0
    while parts and lost == 0.0:
        total, lost = exact_sum(total, parts.pop())
    # What was lost may be exactly half a unit, and then the next part decides.
    if parts and (lost < 0.0) == (parts[-1] < 0.0):
        beyond = total + 2.0 * lost
        if beyond - total == 2.0 * lost:
            return beyond
    return total
