"""Functions of floats that ONNX lacks, or that ONNX Runtime has with too few digits."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from xdsl.ir import SSAValue

from tensorscript.export.onnx.lowering import Lowering, Rules
from tensorscript.export.onnx.nodes import Value
from tensorscript.export.onnx.rules.arithmetic import copysign, plain, sign_bit
from tensorscript.export.onnx.rules.gamma_zeros import hurwitz_zeta, zero_columns
from tensorscript.ir import ops
from tensorscript.ir.ops import c_math
from tensorscript.ir.types import dims_of

RULES = Rules()
Function = Callable[[Value], Value]
# These add up to pi. The first two are so short that multiples of them, this far, are exact.
_PARTS_OF_PI = 3.1415926534682512, 1.2154201012607932e-10, 4.044532497591901e-21
_MOST_REDUCED = 2**20


def _exp(x: Value) -> Value:
    return x.apply("Exp")


def _log(x: Value) -> Value:
    return x.apply("Log")


def _sqrt(x: Value) -> Value:
    return x.apply("Sqrt")


def _polynomial(x: Value, coefficients: Sequence[float | Value]) -> Value:
    """The constant term is first."""
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _log1p(x: Value) -> Value:
    """The rounding of 1 + x cancels in the ratio."""
    rounded = 1 + x
    is_exact = rounded.equals(1) | rounded.equals(math.inf)
    return x * is_exact.where(1, _log(rounded) / (rounded - 1))


def _expm1(x: Value) -> Value:
    rounded = _exp(x)
    near_zero = x * rounded.equals(1).where(1, (rounded - 1) / _log(rounded))
    return (abs(x) > 1).where(rounded - 1, near_zero)


def _logarithm(base: float) -> Function:
    """It is exact on whole powers of the base."""

    def compute(x: Value) -> Value:
        nearly = _log(x) / math.log(base)
        whole = nearly.apply("Round")
        # A subnormal number can equal a power's rounding and yet be far from that power.
        is_near = abs(nearly - whole) <= abs(whole) * (4 * float(np.finfo(x.dtype).eps))
        return (is_near & x.like(base).apply("Pow", whole).equals(x)).where(whole, nearly)

    return compute


def _sine_series(x: Value) -> Value:
    """For sizes up to pi / 2. It has an ulp or two less error than the operator."""
    square, terms = x * x, [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 12)]
    return x + x * square * _polynomial(square, terms)


def _wave(op_type: str, phase: float, sine: Function = lambda x: x.apply("Sin")) -> Function:
    """sin(x + phase * pi), from the nearest zero. There the operator loses digits and signs."""

    def compute(x: Value) -> Value:
        count, rest = (x / math.pi + phase).apply("Round"), x
        for part in _PARTS_OF_PI:
            rest = rest - (count - phase) * part
        sign = 1 - 2 * count + 4 * (count / 2).apply("Floor")
        is_reduced = (abs(x) > 1) & (abs(x) < _MOST_REDUCED)
        return is_reduced.where(sign * sine(rest), x.apply(op_type))

    return compute


def _tan(x: Value) -> Value:
    """The errors of the two waves add up, so each must be small."""
    size, cosine = abs(x), _wave("Cos", 0.5, _sine_series)(x)
    sine = (size <= 1).where(copysign(_sine_series(size), x), _wave("Sin", 0, _sine_series)(x))
    return sine / cosine


def _atan(x: Value) -> Value:
    if x.dtype != "float64":
        return x.apply("Atan")
    # The tangent of the single-precision answer's error, which is so small that it is the error.
    slope = abs(x).minimum(1e30)
    guess = slope.cast("float32").apply("Atan").cast("float64")
    sine, cosine = _sine_series(guess), guess.apply("Cos")
    return copysign(guess + (slope * cosine - sine) / (cosine + slope * sine), x)


def _atan2(y: Value, x: Value) -> Value:
    # 0 / 0 and inf / inf have limits of their own.
    slope = abs(y).equals(abs(x)).where((abs(y) > 0).cast(y.dtype), abs(y / x))
    angle = _atan(slope)
    return copysign(sign_bit(x).where(math.pi - angle, angle), y)


def _cosine_of_arc(x: Value) -> Value:
    return _sqrt((1 - x) * (1 + x))


def _half_exp(x: Value) -> Value:
    """exp(|x|) / 2, also where only the half is finite."""
    is_huge = abs(x) > 700
    return _exp(is_huge.where(abs(x) - 64, abs(x))) * is_huge.where(x.like(math.exp(64) / 2), 0.5)


def _sinh(x: Value) -> Value:
    return (abs(x) > 40).where(copysign(_half_exp(x), x), (_expm1(x) - _expm1(-x)) / 2)


def _tanh(x: Value) -> Value:
    """Below 1, Lambert's continued fraction."""
    square, tail = x * x, x.like(21)
    for odd in range(19, 1, -2):
        tail = odd + square / tail
    far = copysign(1 - 2 / (_exp(2 * abs(x)) + 1), x)
    return (abs(x) >= 1).where(far, x / (1 + square / tail))


def _asinh(x: Value) -> Value:
    size = abs(x)
    moderate = _log1p(size + size * size / (1 + _sqrt(1 + size * size)))
    return copysign((size > 1e8).where(_log(size) + math.log(2), moderate), x)


def _acosh(x: Value) -> Value:
    moderate = _log1p(x - 1 + _sqrt(x - 1) * _sqrt(x + 1))
    return (x > 1e8).where(_log(x) + math.log(2), moderate)


def _erf_near_zero(x: Value) -> Value:
    """The Taylor series, for sizes below a half."""
    terms = [(-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(13)]
    return x * _polynomial(x * x, terms) * (2 / math.sqrt(math.pi))


def _erfc_of_size(x: Value) -> Value:
    """The trapezoid rule on its integral over exp(-t*t) / (t*t + x*x), with that pole's term."""
    step, size = 0.5, abs(x).minimum(30)
    # The smallest terms come first, and the sum has no factor left to round.
    points = (np.arange(13, -1, -1) * step) ** 2
    weights = np.exp(-points) * np.where(points == 0, 1, 2) * (step / math.pi)
    column = size.unsqueeze(-1)
    terms = 1 / (column + x.build.constant(points) / column)
    total = terms.apply("MatMul", x.build.constant(weights))
    pole = (size < math.pi / step).where(2 / (_exp(size * (2 * math.pi / step)) - 1), 0)
    # The square of a single is exact, where the rounding of a double's would grow in the power.
    head = size.cast("float32").cast("float64")
    most, rest = total * _exp(-head * head), (head - size) * (head + size)
    return most + (most * rest * _polynomial(rest, [1, 1 / 2, 1 / 6]) - pole)


def _erf(x: Value) -> Value:
    return (abs(x) >= 0.5).where(copysign(1 - _erfc_of_size(x), x), _erf_near_zero(x))


def _erfc(x: Value) -> Value:
    tail = _erfc_of_size(x)
    return (abs(x) >= 0.5).where((x < 0).where(2 - tail, tail), 1 - _erf_near_zero(x))


def _lgamma_below_ten(x: Value) -> Value:
    """The Taylor series at 2, after whole steps to there. It keeps its digits at the zeros."""
    terms = [(-1) ** n * hurwitz_zeta(n, 2) / n for n in range(2, 38)]
    whole = (x < 1.25).where(x.apply("Round"), x.apply("Round").maximum(2))
    rest, skipped = x - whole, x.like(1)
    for step in range(2, 10):
        skipped = skipped * (whole > step).where(rest + step, 1)
    steps = (whole < 2).where(-_log((whole < 1).where(x * (1 + x), x)), _log(skipped))
    return rest * _polynomial(rest, [0.42278433509846713, *terms]) + steps


def _lgamma_of_positive(x: Value) -> Value:
    """From 10 on, Stirling's series."""
    terms = [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156]
    series = _polynomial(1 / (x * x), terms) / x
    stirling = (x - 0.5) * (_log(x) - 1) + (math.log(2 * math.pi) - 1) / 2 + series
    return (x < 10).where(_lgamma_below_ten(x), stirling)


def _lgamma(x: Value) -> Value:
    of_size = _lgamma_of_positive(abs(x))
    sine = abs(((x - x.apply("Round")) * math.pi).apply("Sin"))
    reflected = math.log(math.pi) - _log(sine) - _log(abs(x)) - of_size
    return abs(x).equals(math.inf).where(math.inf, (x < 0).where(reflected, of_size))


def _lgamma_of_double(x: Value) -> Value:
    """Near a negative zero, the reflection formula is taken as a difference from that zero."""
    columns, nearest = zero_columns(), x.apply("Round")
    is_near = (x < -2) & (x > float(columns[0, -1]) - 0.5)
    place = -2 * nearest - (x > nearest).where(x.like(5), 4)
    row = (is_near & (x < -2.6)).where(place, 0).cast("int64")
    pole, high, low, sine, cotangent, *series = (
        x.build.constant(it, x.dtype).apply("Gather", row) for it in columns
    )
    step = x - pole - high - low

    def sine_of(half_turns: Value) -> Value:
        return (half_turns * math.pi).apply("Sin")

    half = sine_of(step / 2)
    growth = sine_of(step) * cotangent - 2 * half * half
    of_sines = (abs(growth) < 0.5).where(_log1p(growth), _log(abs(sine_of(x - nearest) / sine)))
    return is_near.where(-of_sines - step * _polynomial(step, series), _lgamma(x))


def _in_double(function: Function) -> Function:
    return lambda x: function(x.cast("float64")).cast(x.dtype)


def _trunc(x: Value) -> Value:
    return (x > 0).where(x.apply("Floor"), x.apply("Ceil"))


def _cbrt(x: Value) -> Value:
    rough = copysign(abs(x).apply("Pow", x.like(1 / 3)), x)
    better = rough + (x / (rough * rough) - rough) / 3
    return ((abs(x) > 0) & (abs(x) < math.inf)).where(better, x)


def _hypot(x: Value, y: Value) -> Value:
    is_wide = abs(x) > abs(y)
    large, small = is_wide.where(abs(x), abs(y)), is_wide.where(abs(y), abs(x))
    ratio = small / large
    length = large.equals(0).where(small, large * _sqrt(1 + ratio * ratio))
    return (abs(x).equals(math.inf) | abs(y).equals(math.inf)).where(math.inf, length)


_SPELLED_OUT: dict[type[ops.Op], Function] = {
    c_math.CbrtOp: _in_double(_cbrt),
    c_math.Exp2Op: lambda x: x.like(2).apply("Pow", x),
    ops.AcosOp: _in_double(lambda x: _atan2(_cosine_of_arc(x), x)),
    ops.Expm1Op: _in_double(_expm1),
    ops.Log1pOp: _log1p,
    ops.Log2Op: _logarithm(2),
    ops.Log10Op: _logarithm(10),
    ops.ErfcOp: _in_double(_erfc),
    ops.LgammaOp: _in_double(_lgamma),
    ops.TruncOp: _trunc,
}
_FOR_DOUBLES: dict[type[ops.Op], Function] = {
    ops.SinOp: _wave("Sin", 0),
    ops.CosOp: _wave("Cos", 0.5),
    ops.TanOp: _tan,
    ops.AsinOp: lambda x: _atan2(x, _cosine_of_arc(x)),
    ops.AtanOp: _atan,
    ops.SinhOp: _sinh,
    ops.CoshOp: lambda x: _half_exp(x) + _exp(-abs(x)) / 2,
    ops.TanhOp: _tanh,
    ops.AsinhOp: _asinh,
    ops.AcoshOp: _acosh,
    ops.AtanhOp: lambda x: (_log1p(x) - _log1p(-x)) / 2,
    ops.ErfOp: _erf,
    ops.LgammaOp: _lgamma_of_double,
}


@RULES.of(ops.FloatUnaryOp)
def _function(low: Lowering, op: ops.FloatUnaryOp, x: Value) -> Value:
    if x.dtype == "float64" and type(op) in _FOR_DOUBLES:
        return _FOR_DOUBLES[type(op)](x)
    if type(op) in _SPELLED_OUT:
        return _SPELLED_OUT[type(op)](x)
    return x.apply(op.name.removeprefix("ts.").title())


def _is_one_of_many_gates(x: SSAValue) -> bool:
    """Whether it is a slice of a tensor of which at least half goes into such sigmoids."""
    if not isinstance(part := x.owner, ops.SliceOp):
        return False
    axis, users = part.axis.data, [use.operation for use in part.source.uses]
    lengths = [
        dims_of(user.result)[axis]
        for user in users
        if isinstance(user, ops.SliceOp) and user.axis.data == axis
        if any(isinstance(use.operation, ops.SigmoidOp) for use in user.result.uses)
    ]
    size, known = dims_of(part.source)[axis], [it for it in lengths if isinstance(it, int)]
    return isinstance(size, int) and len(known) > 1 and 2 * sum(known) >= size


@RULES.of(ops.SigmoidOp)
def _sigmoid(low: Lowering, op: ops.SigmoidOp, x: Value) -> Value:
    """ONNX Runtime's own has only absolute accuracy, and gives 0 for -20."""
    if (inputs := x.made_by("Slice")) and _is_one_of_many_gates(op.source):
        # The gates of a recurrent cell then share these nodes.
        denominator = (1 + _exp(-inputs[0].cast("float32"))).apply("Slice", *inputs[1:])
    else:
        denominator = 1 + _exp(-x.cast("float32"))
    return (1 / denominator).cast(x.dtype)


@RULES.of(ops.MulOp)
def _multiply(low: Lowering, op: ops.MulOp, a: Value, b: Value) -> Value:
    """A gate divides by its sigmoid's denominator, which saves a node."""
    for gate, x, value in ((a, b, op.lhs), (b, a, op.rhs)):
        if isinstance(value.owner, ops.SigmoidOp) and (denominator := gate.made_by("Reciprocal")):
            return x / denominator[0]
    return a * b


RULES[ops.Atan2Op] = plain(_atan2)
RULES[c_math.HypotOp] = plain(_hypot)
