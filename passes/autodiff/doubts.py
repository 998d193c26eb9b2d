"""The reasons why a cotangent's zeros may stand for no gradient at all.

PyTorch sends nothing down a path that was not taken, where we send zeros. Those must stay zeros
where a derivative is infinite, which costs a test. So only a cotangent with doubts gets one.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_

from xdsl.ir import Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.passes.autodiff.contributions import Contribution, Piece, Product
from tensorscript.passes.autodiff.expressions import Expr, where


@dataclass(frozen=True)
class Doubts:
    """What may have kept a gradient from a value.

    Attributes:
        flags: bools of the backward pass. If there are any and none holds, there is no gradient.
        sides: each `ts.where` and operand position that it has come through, element by element.
    """

    flags: tuple[SSAValue, ...] = ()
    sides: frozenset[tuple[Operation, int]] = frozenset()

    def is_present(self, build: Builder) -> Expr:
        """A bool: whether there is a gradient."""
        return reduce(or_, (Expr(build, it) for it in self.flags or [build.operand(True)]))


CERTAIN = Doubts()


def unless(flag: Expr) -> Doubts:
    """Those of a gradient that is there only if a bool holds."""
    return Doubts((flag.value,))


def absent(build: Builder) -> Doubts:
    return Doubts((build.operand(False),))


def of_sum(first: Doubts, second: Doubts) -> Doubts:
    if CERTAIN in (first, second):
        return CERTAIN
    both = first.sides | second.sides
    seen = Counter(op for op, _ in both)
    flags = dict.fromkeys(first.flags + second.flags if first.flags and second.flags else ())
    return Doubts(tuple(flags), frozenset(side for side in both if seen[side[0]] < 2))


def of_operand(op: Operation, position: int, doubts: Doubts, *, is_elementwise: bool) -> Doubts:
    """Those of an operand's contribution, given those of the result's cotangent."""
    if isinstance(op, ops.WhereOp):
        return replace(doubts, sides=doubts.sides | {(op, position)})
    mixing = ops.MatmulOp | ops.SlidingOp | ops.FourierOp | ops.CompositeOp
    # Such an operation mixes the elements that were chosen with the others.
    return Doubts(doubts.flags) if isinstance(op, mixing) and not is_elementwise else doubts


def cleared(part: Contribution, is_absent: Expr) -> Contribution:
    """The contribution, with zeros for the NaN that a cotangent has made which stands for none."""
    if isinstance(part, Piece):
        return replace(part, values=finite(part.values, is_absent))
    if isinstance(part, Product):
        return Product(finite(part.left, is_absent), finite(part.right, is_absent))
    return finite(part, is_absent)


def finite(x: Expr, is_absent: Expr) -> Expr:
    # Other values stay, since a second derivative goes through them.
    return where(is_absent, where(abs(x) < math.inf, x, 0), x)
