"""The loop nest that gives a formula memory, which is what most kernels are made from."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from tensorscript.backends.native.plan.costs import usual_size
from tensorscript.backends.native.plan.expressions import (
    ZERO,
    Axis,
    Expr,
    Index,
    Load,
    Row,
    replace,
    walk,
)
from tensorscript.backends.native.plan.kernels import Parts
from tensorscript.backends.native.plan.tensors import Stored, Tensor, broadcast_at, new_axes


@dataclass(frozen=True)
class Nest:
    """Nested loops that, at each position, store `value` in `place` or combine it with `place`."""

    axes: Sequence[Axis]
    place: Load
    value: Expr
    # The axes along which one trip may touch another's place, so that the order matters.
    sequential: frozenset[Axis] = field(default_factory=frozenset)
    combine: str | None = None

    @property
    def parts(self) -> Parts:
        in_order = [axis for axis in self.axes if axis in self.sequential]
        place = self.place.children
        return {"over": self.axes, "in order": in_order, "store at": place, "value": [self.value]}


class Produced(Expr):
    """An element that a kernel with loops of its own computes. `run` emits a nest around it."""

    def __init__(
        self, dtype: str, index: Sequence[Index], run: Callable[["Produced", Nest], None]
    ) -> None:
        super().__init__(dtype, index)
        self.run, self.is_fixed, self.has_loops = run, False, True


def nest_for(target: Stored, source: Tensor) -> Nest:
    axes, index = new_axes(target.sizes)
    return Nest(axes, target.at(index), broadcast_at(source, index))


def with_merged_axes(nest: Nest) -> Nest:
    """The nest with its axes merged, and in the target's memory order where any order will do."""
    axes, offset = list(nest.axes), nest.place.offset
    sequential = nest.sequential.union(axis for axis in axes if axis not in offset.axes)
    has_rows = any(isinstance(node, Row) for node in walk([nest.value], lambda n: n.has_loops))
    if not (sequential or has_rows):
        axes.sort(key=lambda axis: -usual_size(offset.step(axis) or Index.of(0)))
    axes, (place, value) = merge_axes(axes, [nest.place, nest.value], sequential)
    assert isinstance(place, Load)
    return Nest(axes, place, value, sequential, nest.combine)


def merge_axes(
    axes: Sequence[Axis], roots: Sequence[Expr], apart: Collection[Axis] = ()
) -> tuple[list[Axis], list[Expr]]:
    """Join each pair of neighbours that every position runs through as if it were one axis."""
    axes, roots = list(axes), list(roots)
    for position in reversed(range(len(axes) - 1)):
        outer, inner = axes[position : position + 2]
        if outer not in apart and inner not in apart and _run_as_one(outer, inner, roots):
            merged = Axis(outer.extent * inner.extent)
            roots = replace(roots, {outer: ZERO, inner: Index.of(merged)})
            axes[position : position + 2] = [merged]
    return axes, roots


def _run_as_one(outer: Axis, inner: Axis, roots: Sequence[Expr]) -> bool:
    for node in moved_by(roots, (outer, inner)):
        if isinstance(node, Index) and (outer in node.children or inner in node.children):
            direct = Index({m: f for m, f in node.terms.items() if outer in m or inner in m})
            long, short = direct.step(outer), direct.step(inner)
            if short is None or outer in short.axes or long != short * inner.extent:
                return False
    return True


def moved_by(roots: Sequence[Expr], axes: Collection[Axis]) -> list[Expr]:
    """The nodes that depend on any of these axes."""

    def moves(node: Expr) -> bool:
        return not node.axes.isdisjoint(axes)

    return list(filter(moves, walk(roots, moves)))
