"""Rough counts of cycles, which choose between ways to compute one result."""

import math
from collections.abc import Collection, Iterable

from tensorscript.backends.cpu.vectorize import strided
from tensorscript.backends.native.plan.costs import function_cost, usual_extent, usual_size
from tensorscript.backends.native.plan.expressions import (
    Apply,
    Axis,
    Expr,
    Index,
    Known,
    Load,
    Loop,
    walk,
)

_ACROSS_LANES = 12


def is_usually_one(step: Index | None) -> bool:
    return step is not None and usual_step(step) == 1


def usual_step(step: Index) -> Index:
    """The step as a constant, with the strides' usual values, if that makes loads cheap."""
    values = {atom: atom.usual if isinstance(atom, Known) else 0 for atom in step.children}
    if not all(values.values()):
        return step
    usual = sum(n * math.prod(map(values.__getitem__, atoms)) for atoms, n in step.terms.items())
    return Index.of(usual) if strided.is_short(usual) else step


def node_cost(node: Expr, vector: Axis | None, lanes: int) -> int:
    """The cycles of one node, once. It is a vector of `lanes` along `vector`, if there is one."""
    if isinstance(node, Apply):
        return function_cost(node.function)
    if not isinstance(node, Load):
        return 0
    step = node.offset.step(vector) if vector else None
    if vector is None or step == 0 or is_usually_one(step):
        return 1
    if step is not None and strided.is_short(usual_step(step).constant):
        return 1 + usual_size(step)
    return 2 * min(lanes, usual_extent(vector)) + 2


def costly_nodes(roots: Iterable[Expr]) -> list[Expr]:
    """The nodes that count towards a total."""
    nodes = walk(roots, lambda node: bool(node.axes) or node.has_loops)
    return [node for node in nodes if isinstance(node, (Apply, Load, Loop))]


def total_cost(nodes: Iterable[Expr], vectors: Collection[Axis], lanes: int) -> int:
    """The cycles of all trips, where the axes in `vectors` run in vectors."""

    def trips(axes: frozenset[Axis]) -> int:
        count = 1
        for axis in axes:
            count *= -(-usual_extent(axis) // lanes) if axis in vectors else usual_extent(axis)
        return count

    cost = 0
    for node in nodes:
        if isinstance(node, Loop):
            is_across = any(axis in vectors for axis in node.bound)
            cost += trips(node.axes.union(node.bound))
            cost += is_across * _ACROSS_LANES * trips(node.axes)
        else:
            vector = next((axis for axis in vectors if axis in node.axes), None)
            cost += trips(node.axes) * node_cost(node, vector, lanes)
    return cost
