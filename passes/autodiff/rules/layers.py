"""The rules of the softmaxes and of normalisation, whose decompositions would cost more."""

import math
from collections.abc import Sequence

from tensorscript.passes.autodiff.expressions import Expr, product, where
from tensorscript.passes.autodiff.rules.table import Contributions, Step, rule


@rule("softmax", "safe_softmax")
def _softmax(step: Step) -> Contributions:
    (y,) = step.results
    return [y * (step.g - (step.g * y).sum(step.axis))]


@rule("log_softmax")
def _log_softmax(step: Step) -> Contributions:
    return [step.g - step.results[0].apply("exp") * step.g.sum(step.axis)]


def _mean(x: Expr, axes: Sequence[int]) -> Expr:
    return x.sum(*axes) / product([x.size(axis) for axis in axes])


def _before_standardising(g: Expr, standard: Expr, scale: Expr, axes: Sequence[int]) -> Expr:
    return (g - _mean(g, axes) - standard * _mean(g * standard, axes)) * scale


@rule("standardise")
def _standardise(step: Step) -> Contributions:
    scale = step.operands[1]
    axes = [axis for axis, dim in enumerate(scale.dims) if dim == 1]
    return [_before_standardising(step.g, step.results[0], scale, axes)]


@rule("layer_norm")
def _layer_norm(step: Step) -> Contributions:
    (x, weight, *_), g = step.operands, step.g
    axes = range(step.axis % x.rank, x.rank)
    centred = x - _mean(x, axes)
    scale = 1 / (_mean(centred * centred, axes) + step.setting("epsilon")).apply("sqrt")
    standard, outer = centred * scale, range(axes.start)
    return step.each(
        lambda: _before_standardising(g * weight, standard, scale, axes),
        lambda: (g * standard).reduce("add", outer),
        lambda: g.reduce("add", outer),
    )


@rule("ctc_loss")
def _ctc_loss(step: Step) -> Contributions:
    """PyTorch's gradient has a term that the `log_softmax` before the loss cancels."""
    (likelihood, log_probs, lengths), g = step.operands, step.g
    is_counted = log_probs.positions(0) < lengths.spread(1)
    # It takes the difference of two infinities for what is impossible.
    is_defined = (abs(likelihood) < math.inf).spread(1) & (log_probs > -math.inf)
    term = where(is_defined | g.equals(0).spread(1), g.spread(1) * log_probs.apply("exp"), math.nan)
    return [-g, where(is_counted, term, 0)]
