"""The rules of the softmaxes and of normalisation, whose decompositions would cost more."""

from tensorscript.passes.autodiff.expressions import Expr, product, where
from tensorscript.passes.autodiff.rules.table import Contributions, Step, rule


@rule("softmax", "safe_softmax")
def _softmax(step: Step) -> Contributions:
    (y,) = step.results
    return [y * (step.g - (step.g * y).sum(step.axis))]


@rule("log_softmax")
def _log_softmax(step: Step) -> Contributions:
    return [step.g - step.results[0].apply("exp") * step.g.sum(step.axis)]


@rule("layer_norm")
def _layer_norm(step: Step) -> Contributions:
    (x, weight, *_), g = step.operands, step.g
    axes = range(step.axis % x.rank, x.rank)
    count = product([x.size(axis) for axis in axes])

    def mean(values: Expr) -> Expr:
        return values.sum(*axes) / count

    centred = x - mean(x)
    scale = 1 / (mean(centred * centred) + step.setting("epsilon")).apply("sqrt")
    standard = centred * scale

    def by_x() -> Expr:
        weighted = g * weight
        return (weighted - mean(weighted) - standard * mean(weighted * standard)) * scale

    outer = range(axes.start)
    return step.each(
        by_x, lambda: (g * standard).reduce("add", outer), lambda: g.reduce("add", outer)
    )


@rule("ctc_loss")
def _ctc_loss(step: Step) -> Contributions:
    """PyTorch's gradient has a term that the `log_softmax` before the loss cancels."""
    (_, log_probs, lengths), g = step.operands, step.g
    is_counted = log_probs.positions(0) < lengths.spread(1)
    return [-g, where(is_counted, g.spread(1) * log_probs.apply("exp"), 0)]
