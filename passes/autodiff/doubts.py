"""The reasons why a cotangent's zeros may stand for no gradient at all.

PyTorch sends nothing down a path that was not taken, where we send zeros. Those must stay zeros
where a derivative is infinite, which costs a test. So only a cotangent with doubts gets one.
"""

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple, TypeAlias

from xdsl.ir import Operation

from tensorscript.ir import ops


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
