"""Functions of two or three elements: arithmetic, comparisons and choices."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.lib.algorithms import divisors
from tensorscript.frontend.lib.algorithms.basics import all_true, maximum, minimum, real_part
from tensorscript.frontend.lib.torch.binding.axes import choice, full, require
from tensorscript.frontend.lib.torch.binding.definitions import (
    define,
    define_exact,
    define_method,
    define_pointwise,
)
from tensorscript.frontend.lib.torch.binding.dtypes import (
    convert,
    in_float32,
    promote,
    promote_to_float,
    representable,
    require_dtype,
    require_inexact,
    require_same_dtype,
    result_type,
)
from tensorscript.frontend.lib.torch.binding.parameters import Operand, Real, Scalar
from tensorscript.frontend.lib.torch.math import unary
from tensorscript.frontend.staging import kinks, prims
from tensorscript.frontend.staging.dtypes import FLOATS, INEXACT, NUMERIC
from tensorscript.frontend.staging.memory_notes import Order
from tensorscript.frontend.staging.numbers import Float, is_float, is_int
from tensorscript.frontend.staging.tensors import Tensor, elementwise, is_complex
from tensorscript.ir import ops
from tensorscript.ir.dtypes import INTEGERS

FAMILY = StandInFamily(order=Order.ELEMENTWISE)

Binary = Callable[[Any, Any], Tensor]


def is_exactly(number: Any, value: float) -> bool:
    """Whether a number is static and has this value."""
    return isinstance(number, int | float) and number == value


def scaled(x: Tensor, factor: Any) -> Tensor:
    """`x` times an `alpha`, which must suit its dtype."""
    require(is_complex(x) or not is_complex(factor), "alpha must not be complex for reals")
    require(x.dtype in INEXACT or not is_float(factor), "alpha must not be a float for integers")
    return x if is_exactly(factor, 1) else mul(x, convert(factor, x.dtype))


@define_pointwise("add")
def add(input: Operand, other: Operand, *, alpha: Scalar = 1) -> Tensor:
    a, b = promote(input, other)
    return a | scaled(b, alpha) if a.dtype == "bool" else a + scaled(b, alpha)


@define_pointwise("sub", "subtract")
def sub(input: Operand, other: Operand, *, alpha: Scalar = 1) -> Tensor:
    has_bool = "bool" in (result_type(input), result_type(other))
    require(not has_bool, "subtraction with a bool tensor is not supported: use ^ or ~")
    a, b = promote(input, other)
    return a - scaled(b, alpha)


@define_pointwise("rsub")
def rsub(input: Tensor, other: Operand, alpha: Scalar = 1) -> Tensor:
    return sub(other, input, alpha=alpha)


@define_pointwise("mul", "multiply")
def mul(input: Operand, other: Operand) -> Tensor:
    a, b = promote(input, other)
    return a & b if a.dtype == "bool" else a * b


@define_pointwise("true_divide")
def true_divide(input: Operand, other: Operand) -> Tensor:
    a, b = promote_to_float(input, other)
    return a / b


def _division_operands(input: Any, other: Any) -> tuple[Tensor, Tensor]:
    a, b = promote(input, other)
    if require_dtype(a, NUMERIC).dtype in INTEGERS:
        nonzero = all_true(b != 0) if isinstance(other, Tensor) else other != 0
        require(nonzero if nonzero is True else nonzero | (a.numel() == 0), "ZeroDivisionError")
    return a, b


@define_pointwise("floor_divide")
def floor_divide(input: Operand, other: Operand) -> Tensor:
    return elementwise(ops.FloorDivOp, *_division_operands(input, other))


def _truncating_divide(input: Any, other: Any) -> Tensor:
    a, b = _division_operands(input, other)
    if a.dtype in FLOATS:
        return unary.trunc(a / b)
    return (a - elementwise(ops.RemOp, a, b)) // b


@define_exact("div", "divide")
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    modes = {None: true_divide, "floor": floor_divide, "trunc": _truncating_divide}
    divide: Binary = choice("rounding_mode", rounding_mode, modes)
    # PyTorch rounds a 16-bit quotient before it truncates, unless the divisor is one number.
    is_one_number = not isinstance(other, Tensor) or (other.numel() == 1) is True
    return (in_float32(divide) if is_one_number else divide)(input, other)


@define_exact("remainder")
def remainder(input: Operand, other: Operand) -> Tensor:
    return elementwise(ops.ModOp, *_division_operands(input, other))


@define_exact("fmod")
def fmod(input: Tensor, other: Operand) -> Tensor:
    return elementwise(ops.RemOp, *_division_operands(input, other))


# PyTorch's kernels have the same special cases.
_FIXED_POWERS: dict[float, unary.Unary] = {
    0: lambda x: full(x.shape, 1, x.dtype),
    1: prims.clone,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: unary.sqrt,
    -0.5: unary.rsqrt,
    -1: unary.reciprocal,
    -2: lambda x: 1 / (x * x),
}


@define_pointwise("pow")
def power(input: Operand, exponent: Operand) -> Tensor:
    dtype = result_type(input, exponent)
    base = convert(input, dtype)
    if dtype in INTEGERS and is_int(exponent):
        require(exponent >= 0, "Integers to negative integer powers are not allowed.")
    if isinstance(exponent, int | float) and exponent in _FIXED_POWERS:
        return _FIXED_POWERS[exponent](base)
    count = convert(exponent, dtype)
    result = elementwise(ops.PowOp, require_dtype(base, NUMERIC), count)
    if dtype in FLOATS and isinstance(exponent, Float):
        # A root differs from `pow` at -inf and -0.0.
        root = unary.sqrt(base)
        return prims.where(abs(count) == 0.5, prims.where(count == 0.5, root, 1 / root), result)
    if dtype in INEXACT or not isinstance(exponent, Tensor):
        return result
    reciprocal = prims.where(abs(base) == 1, prims.where(count % 2 == 0, 1, base), 0)
    return prims.where(count < 0, reciprocal, result)


@define("float_power")
def float_power(input: Operand, exponent: Operand) -> Tensor:
    dtype = "complex128" if is_complex(input) or is_complex(exponent) else "float64"
    return power(convert(input, dtype), convert(exponent, dtype))


def _promoting(compute: Binary, *names: str) -> Binary:
    def apply(input: Operand, other: Operand) -> Tensor:
        return compute(*promote(input, other))

    return define_exact(*names)(apply)


def _on_floats(compute: Binary, *names: str) -> Binary:
    def apply(input: Operand, other: Operand) -> Tensor:
        return compute(*promote_to_float(input, other))

    return define_pointwise(*names)(apply)


def _primitive(cls: type[ops.ElementwiseOp]) -> Binary:
    return lambda a, b: elementwise(
        cls, require_dtype(a, FLOATS if cls.ACCEPTS <= FLOATS else cls.ACCEPTS), b
    )


def _logical(combine: Binary, name: str) -> None:
    @define_exact(name)
    def apply(input: Tensor, other: Tensor) -> Tensor:
        return combine(unary.truth(input), unary.truth(other))


eq = _promoting(operator.eq, "eq")
ne = _promoting(operator.ne, "ne", "not_equal")
lt = _promoting(operator.lt, "lt", "less")
le = _promoting(operator.le, "le", "less_equal")
gt = _promoting(operator.gt, "gt", "greater")
ge = _promoting(operator.ge, "ge", "greater_equal")
_promoting(_primitive(ops.AndOp), "bitwise_and")
_promoting(_primitive(ops.OrOp), "bitwise_or")
_promoting(_primitive(ops.XorOp), "bitwise_xor")
_promoting(_primitive(ops.ShiftLeftOp), "bitwise_left_shift")
_promoting(_primitive(ops.ShiftRightOp), "bitwise_right_shift")
_promoting(divisors.gcd, "gcd")
_promoting(divisors.lcm, "lcm")
_logical(operator.and_, "logical_and")
_logical(operator.or_, "logical_or")
_logical(operator.xor, "logical_xor")


def _extreme(pick: Binary, *names: str) -> Binary:
    def apply(input: Tensor, other: Tensor) -> Tensor:
        return pick(*promote(input, other))

    return define_exact(*names)(apply)


def _ignoring_nan(pick: Binary) -> Binary:
    return lambda a, b: prims.where(b != b, a, prims.where(a != a, b, pick(a, b)))


larger = _extreme(maximum, "maximum", "max")
smaller = _extreme(minimum, "minimum", "min")
_extreme(_ignoring_nan(kinks.at_least), "fmax")
_extreme(_ignoring_nan(kinks.at_most), "fmin")


def _hypot(a: Tensor, b: Tensor) -> Tensor:
    large, small = maximum(abs(a), abs(b)), minimum(abs(a), abs(b))
    ratio = prims.where(large == 0, 0.0, small / large)
    infinite = unary.isinf(a) | unary.isinf(b)
    return prims.where(infinite, math.inf, large * unary.sqrt(1 + ratio * ratio))


def _log_add_exp(a: Tensor, b: Tensor, log_base: float = 1.0) -> Tensor:
    if is_complex(a):
        is_first = real_part(a) >= real_part(b)
        large, small = prims.where(is_first, a, b), prims.where(is_first, b, a)
        return large + unary.log1p(unary.exp(prims.where(a == b, 0.0, small - large)))
    # Two equal infinities have no difference.
    gap = prims.where(a == b, 0.0, -abs(a - b))
    if log_base == 1:
        return maximum(a, b) + unary.log1p(unary.exp(gap))
    return maximum(a, b) + unary.log1p(unary.exp(gap * log_base)) / log_base


def _undefined_between_infinities(function: Binary) -> Binary:
    def apply(a: Tensor, b: Tensor) -> Tensor:
        result, gap = function(a, b), a - b
        if "float" not in result.dtype:
            return result
        return kinks.with_slope(result, result, prims.where(gap == gap, 1.0, gap))

    return apply


def _times_log(name: str, log: unary.Unary) -> Binary:
    return partial(
        kinks.pointwise, name, lambda x, y: prims.where((x == 0) & (y == y), 0.0, x * log(y))
    )


atan2 = _on_floats(_primitive(ops.Atan2Op), "atan2", "arctan2")
copysign = _on_floats(_primitive(ops.CopysignOp), "copysign")
hypot = _on_floats(partial(kinks.pointwise, "hypot", _hypot), "hypot")
# Its gradient is shared between two equal infinities, so that a sum of many stays defined.
logaddexp = partial(kinks.pointwise, "logaddexp", _log_add_exp)
_on_floats(_undefined_between_infinities(logaddexp), "logaddexp")
xlogy = _on_floats(_times_log("xlogy", unary.log), "xlogy", "special_xlogy")
_on_floats(_times_log("xlog1py", unary.log1p), "special_xlog1py")
_on_floats(_undefined_between_infinities(partial(_log_add_exp, log_base=math.log(2))), "logaddexp2")
_on_floats(lambda a, b: a * unary.exp2(b), "ldexp")


@define_exact("heaviside")
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    require_same_dtype(input, values)
    return prims.where(input == 0, values, prims.cast(input > 0, input.dtype))


@define_exact("clamp", "clip")
def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    ends = [end for end in (min, max) if end is not None]
    require(bool(ends), "at least one of 'min' or 'max' must not be None")
    dtype = result_type(input, *ends)
    if dtype not in FLOATS:
        ends = [end if isinstance(end, Tensor) else representable(end, dtype) for end in ends]
    x, first, *rest = (convert(it, dtype) for it in (input, *ends))
    if rest:
        return kinks.between(x, first, *rest)
    return kinks.at_most(x, first) if min is None else kinks.at_least(x, first)


@define_exact("clamp_min")
def clamp_min(input: Tensor, min: Operand) -> Tensor:
    return clamp(input, min=min)


@define_exact("clamp_max")
def clamp_max(input: Tensor, max: Operand) -> Tensor:
    return clamp(input, max=max)


@define_method("where")
def where_method(input: Tensor, condition: Tensor, other: Operand) -> Tensor:
    return where(condition, input, other)


@define("where")
def where(condition: Tensor, input: Operand, other: Operand) -> Tensor:
    require(condition.dtype in ("bool", "uint8"), "the condition must be a bool tensor")
    return kinks.chosen(unary.truth(condition), *promote(input, other))


def fill_value(value: Any, dtype: str) -> Tensor:
    """A number or a 0-d tensor, as what fills a tensor of this dtype."""
    if isinstance(value, Tensor):
        require(not value.ndim, "the value must be a number or a 0-d tensor")
        return prims.coerce(value, dtype)
    return convert(representable(value, dtype), dtype)


@define_exact("masked_fill")
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    require(mask.dtype == "bool", "masked_fill only supports bool masks")
    return kinks.chosen(mask, fill_value(value, input.dtype), input)


@define_pointwise("lerp")
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    require_same_dtype(require_inexact(input), end)
    share, gap = convert(weight, input.dtype), end - input
    return prims.where(abs(share) < 0.5, input + share * gap, end - gap * (1 - share))


@define_pointwise("addcmul")
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Scalar = 1) -> Tensor:
    base, a, b = promote(input, tensor1, tensor2)
    return require_dtype(base, NUMERIC) + (a if is_exactly(value, 1) else a * value) * b


@define_pointwise("addcdiv")
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Scalar = 1) -> Tensor:
    require(result_type(tensor1, tensor2) in INEXACT, "addcdiv does not divide integers")
    base, a, b = promote(input, tensor1, tensor2)
    return base + scaled(a, value) / b


@define("isclose")
def isclose(
    input: Tensor, other: Tensor, rtol: Real = 1e-5, atol: Real = 1e-8, equal_nan: bool = False
) -> Tensor:
    require_same_dtype(input, other)
    require((rtol >= 0) & (atol >= 0), "the tolerances must not be negative")
    a, b = promote_to_float(input, other)
    error = abs(a - b)
    close: Tensor = (input == other) | (unary.isfinite(error) & (error <= abs(b * rtol) + atol))
    return close | (unary.isnan(a) & unary.isnan(b)) if equal_nan else close


@define("allclose")
def allclose(
    input: Tensor, other: Tensor, rtol: Real = 1e-5, atol: Real = 1e-8, equal_nan: bool = False
) -> Any:
    return all_true(isclose(input, other, rtol, atol, equal_nan))
