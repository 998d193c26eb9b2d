"""Chooses the loops of a nest: which axes merge, which runs in vectors, and how wide."""

from collections.abc import Sequence
from dataclasses import dataclass

from tensorscript.backends.cpu.vectorize import strided
from tensorscript.backends.cpu.vectorize.costs import (
    costly_nodes,
    node_cost,
    total_cost,
    usual_step,
)
from tensorscript.backends.native import tir
from tensorscript.backends.native.plan.costs import is_elementary, usual_extent
from tensorscript.backends.native.plan.expressions import (
    Address,
    Apply,
    Axis,
    Expr,
    Index,
    Load,
    LongSum,
    Loop,
    Row,
    walk,
)
from tensorscript.backends.native.plan.nests import moved_by
from tensorscript.ir import ops
from tensorscript.ir.dtypes import FLOATS

_LIGHT_BODY = 12  # cycles; a heavier body is not worth a second copy, or wider vectors
_MOST_LANES = 64
_STRIDED_LANES = 8
_REPEATS_WORTH_SAVING = 4
_WORK_WORTH_SAVING = 4


def lanes_for(roots: Sequence[Expr]) -> int:
    """The number of lanes for these expressions.

    Floats set the width where there are any, and wider integers take several registers.
    """
    dtypes = {node.dtype for node in walk(roots) if node.axes and isinstance(node, Load | Apply)}
    floats = [max(tir.item_size(dtype), 4) for dtype in dtypes & FLOATS]
    size = min(floats) if floats else max(map(tir.item_size, dtypes), default=8)
    return tir.current_target().vector_bytes // max(size, 2)


def _candidates(axes: Sequence[Axis], roots: Sequence[Expr]) -> list[Axis | None]:
    rows = [node for node in walk(roots, lambda node: node.has_loops) if isinstance(node, Row)]
    return [*(axis for axis in reversed(axes) if not any(axis in row.axes for row in rows)), None]


def own_vector_axis(loop: Loop) -> Axis | None:
    """The cheapest of a loop's own axes to run in vectors, if any, where it gives a scalar."""
    lanes, nodes = lanes_for([loop]), costly_nodes([loop])
    choices = _candidates(loop.bound, [loop.body])
    return min(choices, key=lambda axis: total_cost(nodes, [axis] if axis else [], lanes))


def choose_vector_axis(axes: Sequence[Axis], roots: Sequence[Expr]) -> tuple[Axis | None, int]:
    """The best of these axes, if any is better than none, and the cost of the whole nest."""
    lanes, nodes = lanes_for(roots), costly_nodes(roots)
    loops = [node for node in nodes if isinstance(node, Loop)]
    own = {loop: own_vector_axis(loop) for loop in loops}
    costs = {}
    for axis in _candidates(axes, roots):
        vectors = [axis, *(own[loop] for loop in loops if axis not in loop.axes)]
        costs[axis] = total_cost(nodes, list(filter(None, vectors)), lanes)
    best = min(costs, key=costs.__getitem__)
    return best, costs[best]


def innermost(axes: Sequence[Axis], vector: Axis | None) -> list[Axis]:
    return sorted(axes, key=lambda axis: axis is vector)


def repeated_nodes(axes: Sequence[Axis], vector: Axis | None, root: Expr) -> dict[Expr, list[Axis]]:
    """The costly nodes that an outer loop would compute again and again, with their axes."""
    found: dict[Expr, list[Axis]] = {}
    seen: set[Expr] = set()
    lanes = lanes_for([root])
    pending = [(root, list(axes), vector)]
    while pending:
        node, loops, along = pending.pop()
        if node in seen or not (node.axes or node.has_loops):
            continue
        seen.add(node)
        while loops and loops[-1] not in node.axes:
            loops = loops[:-1]
        along = along if along in node.axes else None
        repeating = [axis for axis in loops if axis not in node.axes]
        repeats = sum(map(usual_extent, repeating))
        if repeats >= _REPEATS_WORTH_SAVING and not isinstance(node, Index | Axis | Row | Address):
            work = sum(
                node_cost(n, along if along in n.axes else None, lanes)
                for n in moved_by([node], loops[-1:])
            )
            # A few vectors are done at once, and beside them some scalar steps cost nothing.
            is_one_trip = repeats <= _MOST_LANES and repeating == [vector]
            least = _LIGHT_BODY if is_one_trip else _WORK_WORTH_SAVING
            if work >= least or isinstance(node, Loop):
                found[node] = innermost([axis for axis in loops if axis in node.axes], along)
                continue
        if isinstance(node, Loop):
            along = along or own_vector_axis(node)
            loops = [*loops, *innermost(node.bound, along)]
        pending += [(child, loops, along) for child in node.children]
    return found


@dataclass(frozen=True)
class Piece:
    """One of the loops that cover an axis in turn. Each goes as far as it can."""

    lanes: int
    is_masked: bool = False
    is_strided: bool = False  # it takes any steps through memory, as a scalar piece does


@dataclass(frozen=True)
class VectorPlan:
    """The loops that cover a vectorised axis."""

    pieces: tuple[Piece, ...]
    # Steps through memory that the vector pieces take as usual. If not, a scalar piece does all.
    usual_steps: tuple[Index, ...] = ()


SCALAR_PLAN = VectorPlan((Piece(1),))


def _repays_pairs(axis: Axis, nodes: Sequence[Expr], vector_bytes: int) -> bool:
    """Two vectors at once, since one math function waiting for another leaves units idle."""
    target = tir.current_target()
    functions = [n.function for n in nodes if isinstance(n, Apply) and is_elementary(n.function)]
    has_room = target.registers >= 32 and vector_bytes == target.vector_bytes
    is_long = usual_extent(axis) >= _MOST_LANES
    return has_room and is_long and len(functions) > 1 and ops.PowOp not in functions


def _in_registers(count: int, lanes: int, can_mask: bool) -> list[Piece]:
    """LLVM takes apart a vector that a loop carries, unless it fits in 1, 2 or 4 registers."""
    whole = 1 << count.bit_length() - 1
    if count <= lanes or count == whole:
        return [Piece(count)]
    if can_mask:
        return [Piece(2 * whole, is_masked=True)]
    return [Piece(whole), *_in_registers(count - whole, lanes, can_mask)]


def plan_vectors(axis: Axis, roots: Sequence[Expr], *, accumulates: bool) -> VectorPlan:
    """Choose the loops that cover an axis, and their widths.

    A light body that accumulates takes several registers at once, to hide their latency.
    """
    target, lanes, nodes = tir.current_target(), lanes_for(roots), moved_by(roots, [axis])
    loads = [node for node in nodes if isinstance(node, Load)]
    steps = dict.fromkeys(load.offset.step(axis) for load in loads)
    usual_steps = tuple(step for step in steps if step and usual_step(step) != step)
    is_light = sum(node_cost(node, axis, lanes) for node in nodes) <= _LIGHT_BODY
    has_loops = any(isinstance(node, Loop) for node in nodes)
    accumulates = accumulates or has_loops
    seldom = {node.body for node in nodes if isinstance(node, LongSum)}
    computed = (node for node in nodes if isinstance(node, Load | Apply) and node not in seldom)
    widest = max((tir.item_size(node.dtype) for node in computed), default=8)
    wide = max(lanes, min(4 * target.vector_bytes // widest, _MOST_LANES)) if is_light else lanes
    if _repays_pairs(axis, nodes, lanes * widest):
        lanes = wide = 2 * lanes
    extent = axis.extent.constant
    known = [usual_step(step).constant for step in steps if step]
    has_shuffles = any(step != 1 and strided.is_short(step) for step in known)
    has_cheap_masks = "avx512bw" in target.features
    if extent is not None:
        main = extent if extent <= wide else wide if accumulates else lanes
        pieces = [Piece(count) for count in (main, extent % max(main, 1)) if count]
        if accumulates and pieces:
            can_mask = has_loops and has_cheap_masks and set(known) <= {0, 1}
            pieces[-1:] = _in_registers(pieces[-1].lanes, target.vector_bytes // widest, can_mask)
    else:
        has_narrow = any(tir.item_size(load.dtype) < 4 for load in loads)
        if not (has_cheap_masks or (target.has_masks and not has_narrow)):
            pieces = [Piece(lanes), Piece(1)]
        elif has_cheap_masks and not is_light and not has_shuffles:
            pieces = [Piece(lanes, is_masked=True)]
        else:
            pieces = [Piece(wide if accumulates else lanes), Piece(lanes, is_masked=True)]
    if usual_steps:
        # In a scalar loop, each term of a sum would wait for the one before.
        is_chain = accumulates and is_light and not has_loops and roots[-1].dtype in FLOATS
        strided_pieces = [Piece(_STRIDED_LANES, is_strided=True)] * is_chain
        pieces = [*(piece for piece in pieces if piece != Piece(1)), *strided_pieces, Piece(1)]
    return VectorPlan(tuple(pieces), usual_steps)
