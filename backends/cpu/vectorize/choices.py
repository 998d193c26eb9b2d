"""Finds the costly sides of a `where`, which a vector skips if none of its lanes wants them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tensorscript.backends.native.plan.costs import function_cost
from tensorscript.backends.native.plan.expressions import Apply, Axis, Expr
from tensorscript.backends.native.plan.nests import moved_by
from tensorscript.ir import ops

_LEAST_COST = 11  # cycles, which is about what a wrongly predicted branch costs
_OVERLAP = 0.6  # of a cycle, since several simple steps run at once


@dataclass(frozen=True)
class CostlySide:
    """Operand 1 or 2 of a `where`. `inputs` are the nodes that it shares with other code."""

    operand: int
    inputs: tuple[Expr, ...]


def costly_sides(roots: Sequence[Expr], axis: Axis) -> dict[Expr, list[CostlySide]]:
    """For each `where` that has any."""
    nodes = moved_by(roots, [axis])
    choices = [node for node in nodes if isinstance(node, Apply) and node.function is ops.WhereOp]
    if not choices:
        return {}
    uses = Counter([*roots, *(child for node in nodes for child in node.children)])

    def side(choice: Expr, operand: int) -> CostlySide | None:
        reached, pending, cost = Counter[Expr](), [choice.children[operand]], 0.0
        while pending:
            reached[node := pending.pop()] += 1
            if isinstance(node, Apply) and axis in node.axes and reached[node] == uses[node]:
                del reached[node]
                cost += function_cost(node.function) - _OVERLAP
                pending += [child for child in node.children if axis in child.axes]
        return CostlySide(operand, tuple(reached)) if cost >= _LEAST_COST else None

    sides = {it: [*filter(None, (side(it, 1), side(it, 2)))] for it in choices}
    return {choice: found for choice, found in sides.items() if found}
