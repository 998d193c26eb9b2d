"""The partial derivatives of the elementwise operations, which serve both modes.

At kinks, ties and NaN they are PyTorch's.
"""

import math
from collections.abc import Callable, Sequence

from xdsl.ir import Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.types import type_of_tensor
from tensorscript.passes.autodiff.expressions import Expr, where
from tensorscript.passes.autodiff.marks import NumberVariableOp
from tensorscript.passes.autodiff.rules.table import RULES, Contributions, Key, Step, key_of

# Given `g`, the result and the operands, it multiplies `g` by one partial derivative.
Partial = Callable[..., Expr]

_LN2, _LN10 = math.log(2), math.log(10)
_GAUSS = 2 / math.sqrt(math.pi)
# The Bernoulli numbers of the digamma function's series, each over its index.
_DIGAMMA = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)
_DIGAMMA_SHIFT = 10


def _same(g: Expr, *_: Expr) -> Expr:
    return g


def _negated(g: Expr, *_: Expr) -> Expr:
    return -g


def _sign(x: Expr) -> Expr:
    return (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)


def _digamma(x: Expr) -> Expr:
    """By the asymptotic series, after a reflection and a shift into its range."""
    wide = x.cast("float64")
    is_low = wide < 0.5
    start = where(is_low, 1 - wide, wide)
    z = start + _DIGAMMA_SHIFT
    inverse = 1 / (z * z)
    series = inverse * _DIGAMMA[-1]
    for coefficient in reversed(_DIGAMMA[:-1]):
        series = (series + coefficient) * inverse
    found = z.apply("log") - 0.5 / z - series
    for step in range(_DIGAMMA_SHIFT):
        found -= 1 / (start + step)
    turn = where(is_low, wide - wide.apply("trunc"), 0.5)
    reflected = found - math.pi / (turn * math.pi).apply("tan")
    is_pole = (wide < 0) & turn.equals(0)
    # As a sum, it keeps its infinite slope at a pole.
    return where(is_low, reflected + where(is_pole, wide.full(math.nan), 0), found).cast(x.dtype)


def _gelu(g: Expr, y: Expr, x: Expr) -> Expr:
    density = (x * x * -0.5).apply("exp") * (1 / math.sqrt(2 * math.pi))
    return g * ((1 + (x * math.sqrt(0.5)).apply("erf")) * 0.5 + x * density)


def _tanh_gelu(g: Expr, y: Expr, x: Expr) -> Expr:
    scale, square = math.sqrt(2 / math.pi), x * x
    t = ((x + square * x * 0.044715) * scale).apply("tanh")
    return g * (0.5 * (1 + t) + 0.5 * x * (1 - t * t) * (square * (3 * 0.044715) + 1) * scale)


def _unless_beaten(g: Expr, is_beaten: Expr, a: Expr, b: Expr) -> Expr:
    return where(is_beaten, 0, where(a.equals(b), g * 0.5, g))


def _mish(g: Expr, y: Expr, x: Expr) -> Expr:
    t = where(x > 30, x, x.apply("exp").apply("log1p")).apply("tanh")
    return g * (t + x * x.apply("sigmoid") * (1 - t * t))


def _share(a: Expr, b: Expr) -> Expr:
    """`exp(a) / (exp(a) + exp(b))`, which is a half for two equal infinities."""
    return where(a.equals(b) & abs(a).equals(math.inf), 0, a - b).apply("sigmoid")


def _norm_power(g: Expr, y: Expr, x: Expr, exponent: Expr) -> Expr:
    is_zero = x.equals(0)
    if ops.constant_number(exponent.value) == 0.5:
        return where(is_zero, 0, g / (y * 2))
    return g * where(is_zero, 0, x.apply("pow", exponent - 1) * exponent)


PARTIALS: dict[Key, Sequence[Partial | None]] = {
    NumberVariableOp: [_same],
    ops.NegOp: [_negated],
    ops.AbsOp: [lambda g, y, x: g * _sign(x)],
    ops.CastOp: [_same],
    ops.AddOp: [_same, _same],
    ops.SubOp: [_same, _negated],
    ops.MulOp: [lambda g, y, a, b: g * b, lambda g, y, a, b: g * a],
    ops.DivOp: [lambda g, y, a, b: g / b, lambda g, y, a, b: -g * (y / b)],
    ops.ModOp: [_same, lambda g, y, a, b: -g * (a // b)],
    ops.RemOp: [_same, lambda g, y, a, b: -g * (a / b).apply("trunc")],
    ops.PowOp: [
        lambda g, y, a, b: where(b.equals(0), 0, g * (b * a.apply("pow", b - 1))),
        lambda g, y, a, b: g * where(a.equals(0) & (b >= 0), 0, y * a.apply("log")),
    ],
    ops.Atan2Op: [
        lambda g, y, a, b: g * b * _inverse_or_zero(a * a + b * b),
        lambda g, y, a, b: -g * a * _inverse_or_zero(a * a + b * b),
    ],
    ops.HypotOp: [lambda g, y, a, b: g * (a / y), lambda g, y, a, b: g * (b / y)],
    ops.CopysignOp: [lambda g, y, a, b: g * where(a.equals(0), 0, y / a), None],
    ops.MaxOp: [
        lambda g, y, a, b: _unless_beaten(g, a < b, a, b),
        lambda g, y, a, b: _unless_beaten(g, a > b, a, b),
    ],
    ops.MinOp: [
        lambda g, y, a, b: _unless_beaten(g, a > b, a, b),
        lambda g, y, a, b: _unless_beaten(g, a < b, a, b),
    ],
    ops.WhereOp: [
        None,
        lambda g, y, c, a, b: where(c, g, 0),
        lambda g, y, c, a, b: where(c, 0, g),
    ],
    ops.ExpOp: [lambda g, y, x: g * y],
    ops.Exp2Op: [lambda g, y, x: g * y * _LN2],
    ops.Expm1Op: [lambda g, y, x: g * (y + 1)],
    ops.LogOp: [lambda g, y, x: g / x],
    ops.Log2Op: [lambda g, y, x: g / (x * _LN2)],
    ops.Log10Op: [lambda g, y, x: g / (x * _LN10)],
    ops.Log1pOp: [lambda g, y, x: g / (x + 1)],
    ops.SqrtOp: [lambda g, y, x: g / (y * 2)],
    ops.CbrtOp: [lambda g, y, x: g / (y * y * 3)],
    ops.SinOp: [lambda g, y, x: g * x.apply("cos")],
    ops.CosOp: [lambda g, y, x: g * -x.apply("sin")],
    ops.TanOp: [lambda g, y, x: g * (1 + y * y)],
    ops.AsinOp: [lambda g, y, x: g / (1 - x * x).apply("sqrt")],
    ops.AcosOp: [lambda g, y, x: -g / (1 - x * x).apply("sqrt")],
    ops.AtanOp: [lambda g, y, x: g / (x * x + 1)],
    ops.SinhOp: [lambda g, y, x: g * x.apply("cosh")],
    ops.CoshOp: [lambda g, y, x: g * x.apply("sinh")],
    ops.TanhOp: [lambda g, y, x: g * (1 - y * y)],
    ops.AsinhOp: [lambda g, y, x: g / (x * x + 1).apply("sqrt")],
    ops.AcoshOp: [lambda g, y, x: g / (x * x - 1).apply("sqrt")],
    ops.AtanhOp: [lambda g, y, x: g / (1 - x * x)],
    ops.ErfOp: [lambda g, y, x: g * ((-(x * x)).apply("exp") * _GAUSS)],
    ops.ErfcOp: [lambda g, y, x: g * ((-(x * x)).apply("exp") * -_GAUSS)],
    ops.LgammaOp: [lambda g, y, x: g * _digamma(x)],
    ops.SigmoidOp: [lambda g, y, x: g * (1 - y) * y],
    "relu": [lambda g, y, x: where(y <= 0, 0, g)],
    "gelu": [_gelu],
    "gelu_tanh": [_tanh_gelu],
    "clamp_min": [
        lambda g, y, x, low: where(x >= low, g, 0),
        lambda g, y, x, low: where(x < low, g, 0),
    ],
    "clamp_max": [
        lambda g, y, x, high: where(x <= high, g, 0),
        lambda g, y, x, high: where(x > high, g, 0),
    ],
    "clamp": [
        lambda g, y, x, low, high: where((x >= low) & (x <= high), g, 0),
        lambda g, y, x, low, high: where((x < low) & (low < high), g, 0),
        lambda g, y, x, low, high: where((x > high) | (high < low), g, 0),
    ],
    "hardtanh": [lambda g, y, x, low, high: where((x <= low) | (x >= high), 0, g)],
    "softplus": [lambda g, y, x, threshold: where(x > threshold, g, g * x.apply("sigmoid"))],
    "mish": [_mish],
    "log_sigmoid": [lambda g, y, x: g * (-x).apply("sigmoid")],
    "logaddexp": [lambda g, y, a, b: g * _share(a, b), lambda g, y, a, b: g * _share(b, a)],
    "magnitude": [
        lambda g, y, a, b: g * where(y.equals(0), 0, a / y),
        lambda g, y, a, b: g * where(y.equals(0), 0, b / y),
    ],
    "xlogy": [
        lambda g, z, x, y: where((x.equals(0) | g.equals(0)) & (y <= 0), 0, g * y.apply("log")),
        lambda g, z, x, y: g * x / y,
    ],
    "xlog1py": [
        lambda g, z, x, y: where((x.equals(0) | g.equals(0)) & (y <= -1), 0, g * y.apply("log1p")),
        lambda g, z, x, y: g * x / (y + 1),
    ],
    "binary_cross_entropy": [
        lambda g, y, x, target: g * (x - target) / ((1 - x) * x).apply("max", 1e-12),
        lambda g, y, x, target: -g * (x / (1 - x)).apply("log"),
    ],
    "norm_power": [_norm_power],
    "segment_tie": [lambda g, y, x, count: where(g > 0, g / count, g)],
    "with_slope": [None, lambda g, y, value, x, slope: g * slope],
}
PARTIALS |= {"where": PARTIALS[ops.WhereOp], "hypot": PARTIALS[ops.HypotOp]}
# They give 0 for a `g` of 0, whatever the operands are.
_BOUNDED = {
    *(ops.NegOp, ops.AbsOp, ops.CastOp, ops.AddOp, ops.SubOp, ops.MaxOp, ops.MinOp, ops.WhereOp),
    *(NumberVariableOp, ops.CopyOp, ops.FullOp, ops.ItemOp, ops.ConcatOp, ops.GatherOp),
    *("stop_gradient", "embedding", "extreme_at"),
    *("relu", "clamp_min", "clamp_max", "clamp", "hardtanh", "where"),
}


def _inverse_or_zero(x: Expr) -> Expr:
    return where(x.equals(0), 0, 1 / x)


def is_elementwise(op: Operation) -> bool:
    return key_of(op) in PARTIALS


def _times_partial(step: Step, position: int, g: Expr) -> Expr | None:
    key = key_of(step.op)
    partial = PARTIALS[key][position]
    if partial is None:
        return None
    if key is ops.CastOp:
        return g
    g, y, operands = g.widened(), step.results[0].widened(), [it.widened() for it in step.operands]
    found = partial(g, y, *operands)
    if step.is_certain or is_bounded(step.op, position):
        return found
    return where(g.equals(0) & found.differs(found), 0, found)


def is_bounded(op: Operation, position: int) -> bool:
    """Whether an operand's contribution is 0 for a cotangent of 0, whatever the operands are."""
    if isinstance(op, ops.MulOp) or (isinstance(op, ops.DivOp) and not position):
        return _is_plain_factor(op.operands[1 - position])
    is_sum = isinstance(op, ops.ReduceOp | ops.ScanOp | ops.PoolOp) and op.combine.data == "add"
    return is_sum or key_of(op) in _BOUNDED


def _is_plain_factor(x: SSAValue) -> bool:
    op = x.owner
    number = ops.constant_number(op.value if isinstance(op, ops.FullOp) else x)
    return number is not None and math.isfinite(number) and number != 0


def _pull_back(step: Step) -> Contributions:
    found: list[Expr | None] = []
    for position, operand in enumerate(step.op.operands[: len(PARTIALS[key_of(step.op)])]):
        like = Expr(step.g.build, operand)
        part = _times_partial(step, position, step.g) if step.wanted[position] else None
        found.append(None if part is None else part.summed_to(like.dims).cast(like.dtype))
    return found


def push_forward(step: Step, tangents: Sequence[Expr | None]) -> Expr | None:
    """A new tensor or a number: the tangent of the result."""
    given = enumerate(tangents[: len(PARTIALS[key_of(step.op)])])
    parts = (_times_partial(step, at, tangent) for at, tangent in given if tangent is not None)
    terms, result = [part for part in parts if part is not None], step.results[0]
    if not terms:
        return None
    total = sum(terms[1:], terms[0]).cast(result.dtype).stretched(result)
    if result.is_number:
        return total
    kind = type_of_tensor(result.value).kind
    return Expr(total.build, total.build.value(ops.CopyOp, total.value, kind=kind))


RULES.update(dict.fromkeys(PARTIALS, _pull_back))
