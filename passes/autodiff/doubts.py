"""The reasons why a cotangent's zeros may stand for no gradient at all.

PyTorch sends nothing down a path that was not taken, where we send zeros. Those must stay zeros
where a derivative is infinite, which costs a test. So only a cotangent with doubts gets one.

A path is taken by all of a tensor or by none of it. So the first operation that gets a doubt about
one tests whether the whole cotangent is zero, and hands that flag on in its place.
"""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import NamedTuple, TypeAlias

from xdsl.ir import Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.passes.autodiff.contributions import Contribution, Piece, Product
from tensorscript.passes.autodiff.expressions import Expr, where


class Doubt(NamedTuple):
    """The gradient comes from one of `total` alternatives, of which at least one is taken."""

    choice: Hashable
    alternative: int
    total: int


Doubts: TypeAlias = frozenset[Doubt]
CERTAIN: Doubts = frozenset()
# A branch, a loop or a list may have added nothing.
OF_A_PATH: Doubts = frozenset([Doubt("path", 0, 2)])


def of_sum(first: Doubts, second: Doubts) -> Doubts:
    if not first or not second:
        return CERTAIN
    both = first | second
    seen = Counter(doubt.choice for doubt in both)
    return frozenset(doubt for doubt in both if seen[doubt.choice] < doubt.total)


def of_operand(op: Operation, position: int, doubts: Doubts, *, is_elementwise: bool) -> Doubts:
    """Those of an operand's contribution, given those of the result's cotangent."""
    if isinstance(op, ops.WhereOp):
        return doubts | {Doubt(op, position, 2)}
    mixing = ops.MatmulOp | ops.SlidingOp | ops.FourierOp | ops.CompositeOp
    if is_elementwise or not isinstance(op, mixing):
        return doubts
    # It mixes the elements that were chosen with the others.
    return frozenset(doubt for doubt in doubts if not isinstance(doubt.choice, ops.WhereOp))


def of_elements(doubts: Doubts) -> Doubts:
    return frozenset(doubt for doubt in doubts if isinstance(doubt.choice, ops.WhereOp))


def of_any_trip(doubts: Doubts) -> Doubts:
    """Those that hold on the other side of a loop's head, where the flags do not."""
    return doubts if doubts == of_elements(doubts) else of_elements(doubts) | OF_A_PATH


def has_any(x: Expr) -> Expr:
    """A bool tensor of rank 0: whether a tensor or a number is other than zeros."""
    x = x.full(x) if x.is_number else x
    return x.differs(0).reduce("max", range(x.rank))


def flagged(doubts: Doubts, cotangents: Sequence[Expr]) -> tuple[Doubts, Expr | None]:
    """The doubts with a flag for those about paths, and a bool tensor that is its negation."""
    about_paths, build = doubts - of_elements(doubts), cotangents[0].build
    if not about_paths:
        return doubts, None
    flags = [Expr(build, it.choice) for it in about_paths if isinstance(it.choice, SSAValue)]
    if len(flags) == 1 == len(about_paths):
        return doubts, ~flags[0]
    flag = reduce(or_, map(has_any, cotangents))
    return of_elements(doubts) | {Doubt(flag.value, 0, 2)}, ~flag


def cleared(part: Contribution, is_absent: Expr) -> Contribution:
    """The contribution, with zeros for the NaN that a cotangent has made which stands for none."""
    if isinstance(part, Piece):
        return replace(part, values=_finite(part.values, is_absent))
    if isinstance(part, Product):
        return Product(_finite(part.left, is_absent), _finite(part.right, is_absent))
    return _finite(part, is_absent)


def _finite(x: Expr, is_absent: Expr) -> Expr:
    # Other values stay, since a second derivative goes through them.
    is_lost = ~(abs(x) < math.inf)
    return where(is_lost & (is_absent.item() if x.is_number else is_absent), 0, x)
