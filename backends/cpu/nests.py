"""Computes a formula into memory: inline if it is tiny, and otherwise as a shared kernel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tensorscript.backends.cpu.rules.transposes import match_transposition
from tensorscript.backends.cpu.vectorize import schedule, sharing
from tensorscript.backends.cpu.vectorize.costs import usual_size
from tensorscript.backends.cpu.vectorize.reductions import combiner
from tensorscript.backends.cpu.vectorize.scope import Lanes, Scope, Span
from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.plan.expressions import (
    Axis,
    Expr,
    Index,
    Load,
    Row,
    replace,
    walk,
)
from tensorscript.backends.native.plan.tensors import Stored, Tensor, broadcast_at, new_axes

# In cycles. A call costs more where it is repeated, and LLVM's time grows with what is inline.
_INLINE_IN_LOOP = 400
_INLINE_ELSEWHERE = 8


@dataclass(frozen=True)
class Nest:
    """Nested loops that, at each position, store `value` in `place` or combine it with `place`."""

    axes: Sequence[Axis]
    place: Load
    value: Expr
    # The axes along which one trip may touch another's place, so that the order matters.
    sequential: frozenset[Axis] = field(default_factory=frozenset)
    combine: str | None = None


class Produced(Expr):
    """An element that a kernel with loops of its own computes. `run` emits a nest around it."""

    def __init__(
        self, dtype: str, index: Sequence[Index], run: Callable[["Produced", Nest], None]
    ) -> None:
        super().__init__(dtype, index)
        self.run, self.is_fixed, self.has_loops = run, False, True


@dataclass(frozen=True)
class Epilogue:
    """The rest of a nest, for a kernel that computes one of its nodes in vectors."""

    place: Load
    value: Expr
    given: Expr

    @classmethod
    def of(
        cls, frame: FunctionLowering, nest: Nest, node: Expr, axes: Sequence[Axis]
    ) -> "Epilogue":
        """The epilogue that computes the rest of the nest from `node`.

        `axes` are in the kernel's order, with that of its vectors last.
        """
        given = Expr(node.dtype, axes)
        given.is_fixed, given.has_loops = False, True
        (value,) = replace([nest.value], {node: given})
        return cls(nest.place, save_repeated(frame, axes, axes[-1] if axes else None, value), given)

    @property
    def roots(self) -> list[Expr]:
        return [*self.place.children, self.value]

    def store(
        self,
        scope: Scope,
        positions: dict[Axis, tir.Index],
        along: Axis | None,
        vector: tir.Value,
        mask: tir.Value | None,
    ) -> None:
        """Apply the epilogue to a vector of the kernel's results, and store it.

        With no axis to lie along, the vector has one element.
        """
        lanes = Lanes(along, vector.lanes, mask) if along else None
        scope.inside(positions, lanes).store(
            self.place, self.compute(scope, positions, along, vector, mask)
        )

    def compute(
        self,
        scope: Scope,
        positions: dict[Axis, tir.Index],
        along: Axis | None,
        vector: tir.Value,
        mask: tir.Value | None,
    ) -> tir.Value:
        """Apply the epilogue to a vector of the kernel's results, without storing it."""
        lanes = Lanes(along, vector.lanes, mask) if along else None
        given = {self.given: vector if along else tir.extract(vector, 0)}
        value: tir.Value = scope.inside(positions, lanes, given).value(self.value)
        return value


def nest_for(target: Stored, source: Tensor) -> Nest:
    axes, index = new_axes(target.sizes)
    return Nest(axes, target.at(index), broadcast_at(source, index))


def fill(frame: FunctionLowering, target: Stored, source: Tensor) -> None:
    """Compute `source`, broadcast, into `target`. It must read none of the target's memory."""
    run_nest(frame, nest_for(target, source))


def copy_of(frame: FunctionLowering, source: Tensor) -> Stored:
    """A copy of the tensor in temporary memory."""
    copy = frame.allocate(source.dtype, source.sizes)
    fill(frame, copy, source)
    return copy


def compute_scalar(frame: FunctionLowering, node: Expr) -> tir.Value:
    """The value of an expression that has no axes, though it may have loops."""
    if node.has_loops:
        slot = frame.allocate(node.dtype, ()).at(())
        run_nest(frame, Nest((), slot, node))
        node = slot
    value: tir.Value = frame.evaluate(node)
    return value


def run_nest(frame: FunctionLowering, nest: Nest) -> None:
    if not (nest.axes or nest.value.has_loops or nest.place.has_loops):
        _store(frame.scope(), nest)
        return
    if any(axis.extent == 0 for axis in nest.axes):
        return
    for node in walk([nest.value], lambda node: node.has_loops):
        if isinstance(node, Produced):
            node.run(node, nest)
            return
    nest = with_merged_axes(nest)
    is_plain = not (nest.sequential or nest.combine)
    if is_plain and (copy := match_transposition(nest.axes, nest.place, nest.value)):
        launch(frame, [*nest.axes, *nest.place.children, nest.value], copy.emit, name="transpose")
        return
    free = [axis for axis in nest.axes if axis not in nest.sequential]
    vector, cost = schedule.choose_vector_axis(free, [nest.place, nest.value])
    axes = schedule.innermost(nest.axes, vector)
    with frame.temporaries():
        value = save_repeated(frame, axes, vector, nest.value)
        nest = Nest(axes, nest.place, value, nest.sequential, nest.combine)
        roots = [*axes, *nest.place.children, value]
        launch(frame, roots, lambda scope: _emit(scope, nest, vector, cost), cost)


def run_inline(frame: FunctionLowering, nest: Nest) -> None:
    """Emit a nest in place, and not as a kernel.

    This is for one short axis in a hot loop, where a call and the choice of threads would show.
    """
    vector, _ = schedule.choose_vector_axis(nest.axes, [nest.place, nest.value])
    _emit(frame.scope(), nest, vector, None)


def _emit(scope: Scope, nest: Nest, vector: Axis | None, cost: int | None) -> None:
    """The first axis is shared among threads, if the sizes turn out large enough."""
    axes, roots = nest.axes, [*nest.place.children, nest.value]
    plan = None
    if vector:
        plan = schedule.plan_vectors(vector, [nest.place, nest.value], accumulates=False)

    def part(span: Span | None) -> None:
        scope.inside({}).run(axes, roots, plan, lambda inner, _: _store(inner, nest), span)

    can_share = axes and axes[0] not in nest.sequential
    cycles = sharing.estimate_cycles(scope, [*axes, *roots], cost) if can_share and cost else None
    if cycles is None:
        part(None)
    else:
        scope.hoist(roots)
        unit = sharing.VECTOR_UNIT if axes[0] is vector else 1
        sharing.share_out(scope.value(axes[0].extent), unit, cycles, part)


def _store(scope: Scope, nest: Nest) -> None:
    value = scope.value(nest.value)
    if nest.combine:
        value = combiner(nest.combine)(*tir.unify(scope.load(nest.place), value))
    scope.store(nest.place, value)


def with_merged_axes(nest: Nest) -> Nest:
    """The nest with its axes merged, and in the target's memory order where any order will do."""
    axes, offset = list(nest.axes), nest.place.offset
    sequential = nest.sequential.union(axis for axis in axes if axis not in offset.axes)
    has_rows = any(isinstance(node, Row) for node in walk([nest.value], lambda n: n.has_loops))
    if not (sequential or has_rows):
        axes.sort(key=lambda axis: -usual_size(offset.step(axis) or Index.of(0)))
    axes, (place, value) = schedule.merge_axes(axes, [nest.place, nest.value], sequential)
    assert isinstance(place, Load)
    return Nest(axes, place, value, sequential, nest.combine)


def save_repeated(
    frame: FunctionLowering, axes: Sequence[Axis], vector: Axis | None, value: Expr
) -> Expr:
    """Compute into temporaries the parts that these loops would compute many times."""
    saved: dict[Expr, Expr] = {}
    for node, own_axes in schedule.repeated_nodes(axes, vector, value).items():
        temporary = frame.allocate(node.dtype, tuple(axis.extent for axis in own_axes))
        place = saved[node] = temporary.at(tuple(map(Index.of, own_axes)))
        run_nest(frame, Nest(own_axes, place, node))
    return replace([value], saved)[0] if saved else value


def launch(
    frame: FunctionLowering,
    roots: Sequence[Expr],
    emit: Callable[[Scope], None],
    cost: int | None = None,
    name: str = "loops",
) -> None:
    """Emit a kernel over these expressions. What needs no loop is computed first, outside it."""
    scope = frame.scope()
    scope.hoist(roots, loops=False)
    is_fixed = all(n.extent.constant is not None for n in walk(roots) if isinstance(n, Axis))
    limit = _INLINE_IN_LOOP if frame.loop_depth else _INLINE_ELSEWHERE
    if is_fixed and cost is not None and cost <= limit:
        emit(scope)
    else:
        tir.outline(name, lambda: emit(scope))
