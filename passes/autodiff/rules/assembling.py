"""The rules of the operations that copy, join and pick elements."""

import math

from tensorscript.ir import ops
from tensorscript.passes.autodiff.contributions import Piece
from tensorscript.passes.autodiff.expressions import Expr, Size, where
from tensorscript.passes.autodiff.rules.table import Contributions, Step, rule


@rule(ops.CopyOp)
def _copy(step: Step) -> Contributions:
    return [step.g]


@rule(ops.FullOp)
def _full(step: Step) -> Contributions:
    return [step.g.summed_to(()).item()]


@rule(ops.ItemOp)
def _item(step: Step) -> Contributions:
    return [step.operands[0].full(step.g)]


@rule(ops.ConcatOp)
def _concat(step: Step) -> Contributions:
    found: list[Expr | None] = []
    start: Size = 0
    for part, is_wanted in zip(step.operands, step.wanted, strict=True):
        length = part.size(step.axis)
        found.append(step.g.narrow(step.axis, start, length) if is_wanted else None)
        start += length
    return found


@rule(ops.GatherOp)
def _gather(step: Step) -> Contributions:
    return [Piece(step.g, indices=tuple(step.operands[1:]), axis=step.axis)]


class _Scatter:
    """The operands of a scatter that gives a new tensor, with the values at their full shape."""

    def __init__(self, step: Step) -> None:
        self.target, self.given, *self.indices, _ = step.operands
        self.axis, self.result = step.axis, step.results[0]
        self.values = self.given.stretched(self.picked(self.result))

    def picked(self, x: Expr) -> Expr:
        return x.gather(self.indices, self.axis)

    def combined(self, start: Expr, values: Expr, combine: str) -> Expr:
        total = start.copy()
        total.scatter(values, self.indices, self.axis, combine)
        return total


@rule("scatter_max", "scatter_min")
def _scatter_extreme(step: Step) -> Contributions:
    """Ties share the gradient."""
    it, dtype = _Scatter(step), step.g.dtype
    stays = it.target.equals(it.result).cast(dtype)
    wins = it.values.equals(it.picked(it.result)).cast(dtype)
    share = step.g / it.combined(stays, wins, "add")
    return [stays * share, (wins * it.picked(share)).summed_to(it.given.dims)]


@rule("scatter_max_anew", "scatter_min_anew")
def _scatter_extreme_anew(step: Step) -> Contributions:
    """PyTorch sets a share aside for a tie with what the target held, and then drops it."""
    it = _Scatter(step)
    # What the target keeps is a tie with itself, unless it is NaN.
    kept = where(it.result.differs(it.result), it.result, step.g)
    return [it.combined(kept, step.g.full(0), "set"), _scatter_extreme(step)[1]]


@rule("scatter_mul")
def _scatter_product(step: Step) -> Contributions:
    it = _Scatter(step)
    is_zero, ones = it.values.equals(0), it.target.full(1, it.target.shape)
    factors = where(is_zero, 1, it.values)
    zeros = it.picked(it.combined(it.target.zeros(), is_zero.cast(ones.dtype), "add"))
    others = it.picked(step.g * it.combined(it.target, factors, "mul"))
    alone = where(zeros.equals(1), others, it.picked(step.g * it.result))
    by_values = where(is_zero, alone, it.picked(step.g * it.result) / factors)
    by_target = step.g * it.combined(ones, it.values, "mul")
    # PyTorch divides the product by what the target held.
    by_target = where(abs(it.target) < math.inf, by_target, math.nan)
    return [by_target, by_values.summed_to(it.given.dims)]


@rule("embedding")
def _embedding(step: Step) -> Contributions:
    (weight, indices, padding, _), g = step.operands, step.g
    if step.setting("scale_grad_by_freq"):
        counts = indices.full(0, [weight.size(0)])
        counts.scatter(1, [indices], 0, "add")
        g /= counts.gather([indices], 0).cast(g.dtype).spread(1)
    return [Piece(where(indices.equals(padding).spread(1), 0, g), indices=(indices,))]
