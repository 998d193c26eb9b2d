"""Exact arithmetic on floats, static or staged, from the dialect's few operations."""

import math
from typing import Any

from tensorscript.frontend.core.objects import attributes, operators
from tensorscript.frontend.core.state.values import type_name
from tensorscript.frontend.lib.python.primitives import definite
from tensorscript.frontend.staging.exact_floats import exact_product, exact_sum
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.numbers import (
    apply,
    is_number,
    max_int,
    min_int,
    number_of,
    operand,
    select,
    to_float,
)
from tensorscript.frontend.staging.registry import from_source
from tensorscript.frontend.staging.stage import check, stage
from tensorscript.ir import ops
from tensorscript.ir.errors import ValueLimitError

_EXACT_POWERS_OF_TEN = 22


@definite
def real(value: Any) -> Any:
    """The float that a function of `math` takes the value for."""
    if is_number(value):
        return to_float(value)
    for name in ("float", "index"):
        if attributes.special_method(value, f"__{name}__") is not None:
            return real(operators.call_special(value, name))
    raise Raises(TypeError, "must be real number, not {}", type_name(value))


def is_finite(x: Any) -> Any:
    return abs(x) < math.inf


def is_infinite(x: Any) -> Any:
    return abs(x) == math.inf


def truncated(x: Any) -> Any:
    """`int(x)` without its checks."""
    return number_of(stage().pure(ops.CastOp, operand(x), dtype="int64"))


def power_of_two(exponent: Any) -> Any:
    return apply(ops.PowOp, 2.0, to_float(exponent))


def scaled(x: Any, exponent: Any) -> Any:
    """`x * 2**exponent` with one rounding, even where the power itself is no float."""
    exponent = max_int(min_int(exponent, 2200), -2200)
    # A result that is subnormal must become so only in the last step.
    last = max_int(min_int(exponent, 1000), -1000)
    middle = (exponent - last) // 2
    return x * power_of_two(exponent - last - middle) * power_of_two(middle) * power_of_two(last)


def split_exponent(x: Any) -> tuple[Any, Any]:
    """`math.frexp`."""
    ordinary = is_finite(x) & (x != 0.0)
    logarithm = apply(ops.Log2Op, select(ordinary, abs(x), 0.5))
    guess = max_int(min_int(truncated(apply(ops.FloorOp, logarithm)), 1024), -1075) + 1
    size = abs(scaled(x, -guess))
    exponent = select(ordinary, guess + (size >= 1.0) - (size < 0.5), 0)
    return scaled(x, -exponent), exponent


def _quotient(a: Any, b: Any) -> Any:
    return apply(ops.DivOp, a, b)


@from_source
def norm(coordinates: list[Any]) -> Any:
    """The Euclidean length, with enough extra precision to round it correctly."""
    largest: Any = 0.0
    infinite: Any = False
    for x in coordinates:
        largest, infinite = select(abs(x) > largest, abs(x), largest), infinite | is_infinite(x)
    scale = select(largest > 2.0**400, 2.0**-600, select(largest < 2.0**-400, 2.0**600, 1.0))
    total: Any = 0.0
    lost: Any = 0.0
    for x in coordinates:
        square, square_error = exact_product(x * scale, x * scale)
        total, sum_error = exact_sum(total, square)
        lost = lost + (square_error + sum_error)
    root = math.sqrt(total)
    square, square_error = exact_product(root, root)
    correction = _quotient((total - square) + (lost - square_error), 2.0 * root)
    length = _quotient(select(root > 0.0, root + correction, root), scale)
    return select(infinite, math.inf, length)


def _nearest_whole(rough: Any, excess: Any) -> Any:
    """Round `rough + excess` to even, where `excess` is too small to matter except in a tie."""
    whole = apply(ops.RoundOp, rough)
    false_tie = (abs(rough - whole) == 0.5) & (excess != 0.0)
    return select(false_tie, rough + apply(ops.CopysignOp, 0.5, excess), whole)


def round_to_digits(x: Any, digits: Any) -> Any:
    """`round(x, digits)`."""
    message = f"compiled code rounds to at most {_EXACT_POWERS_OF_TEN} digits"
    check(abs(digits) <= _EXACT_POWERS_OF_TEN, ValueLimitError, message)
    unit = 10.0 ** to_float(abs(digits))

    def after_the_point() -> Any:
        rough, excess = exact_product(x, unit)
        return select(abs(rough) < 2.0**53, _quotient(_nearest_whole(rough, excess), unit), x)

    def before_the_point() -> Any:
        rough = _quotient(x, unit)
        back, lost = exact_product(rough, unit)
        return select(abs(rough) < 2.0**53, _nearest_whole(rough, (x - back) - lost) * unit, x)

    if isinstance(digits, int):
        rounded = after_the_point() if digits >= 0 else before_the_point()
    else:
        rounded = select(digits >= 0, after_the_point(), before_the_point())
    return apply(ops.CopysignOp, rounded, x)
