"""Computes a formula into memory: inline if it is tiny, and otherwise as a shared kernel."""

from collections.abc import Sequence
from dataclasses import dataclass

from tensorscript.backends.cpu.launches import host_scope, launch
from tensorscript.backends.cpu.rules.transposes import match_transposition
from tensorscript.backends.cpu.vectorize import schedule, sharing, strided
from tensorscript.backends.cpu.vectorize.costs import node_cost
from tensorscript.backends.cpu.vectorize.reductions import combiner
from tensorscript.backends.cpu.vectorize.scope import Lanes, Scope, Span
from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.host.nests import run_nest
from tensorscript.backends.native.plan.columns import Columns, JointReduce
from tensorscript.backends.native.plan.expressions import (
    Axis,
    Expr,
    Index,
    Load,
    replace,
)
from tensorscript.backends.native.plan.kernels import Parts
from tensorscript.backends.native.plan.nests import Nest, moved_by, with_merged_axes

_MOST_COLUMN_COST = 8  # cycles, of the code that each column repeats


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
    def parts(self) -> Parts:
        return {"store at": self.place.children, "value": [self.value]}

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


def emit_nest(frame: FunctionLowering, nest: Nest) -> None:
    if not (nest.axes or nest.value.has_loops or nest.place.has_loops):
        _store(host_scope(frame), nest)
        return
    nest = with_merged_axes(nest)
    is_plain = not (nest.sequential or nest.combine)
    if is_plain and (copy := match_transposition(nest.axes, nest.place, nest.value)):
        launch(frame, "transpose", nest.parts, copy.emit)
        return
    free = [axis for axis in nest.axes if axis not in nest.sequential]
    vector, cost = schedule.choose_vector_axis(free, [nest.place, nest.value])
    if is_plain and vector and (columns := _as_columns(nest, vector)):
        nest = columns
    axes = schedule.innermost(nest.axes, vector)
    with frame.temporaries():
        value = save_repeated(frame, axes, vector, nest.value)
        nest = Nest(axes, nest.place, value, nest.sequential, nest.combine)
        settings = f"{'vectors' if vector else 'scalars'} {nest.combine or ''}"
        launch(frame, "loops", nest.parts, lambda at: _emit(at, nest, vector, cost), settings, cost)


def _as_columns(nest: Nest, vector: Axis) -> Nest | None:
    """The nest without a short last axis, if the vectors run across that and the body is small.

    It then stores whole vectors in one pass, and not every few elements in each of several.
    """
    *axes, last = nest.axes
    count, place, value = last.extent.constant or 0, nest.place, nest.value
    if not 1 < count <= strided.MOST_APART or value.has_loops or isinstance(value, Columns):
        return None
    if place.offset.step(last) != 1 or place.offset.step(vector) != count:
        return None
    if not value.axes.issuperset(axes):
        return None  # the columns would be taken out of a loop
    if sum(node_cost(node, None, 1) for node in moved_by([value], [last])) > _MOST_COLUMN_COST:
        return None
    columns = [replace([value], {last: Index.of(number)})[0] for number in range(count)]
    return Nest(axes, Load(place.pointer, place.offset.without(last.axes)), Columns(columns))


def run_inline(frame: FunctionLowering, nest: Nest) -> None:
    """Emit a nest in place, and not as a kernel.

    This is for one short axis in a hot loop, where a call and the choice of threads would show.
    """
    vector, _ = schedule.choose_vector_axis(nest.axes, [nest.place, nest.value])
    _emit(host_scope(frame), nest, vector, None)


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
        unit = plan.pieces[0].lanes if plan and axes[0] is vector else 1
        sharing.share_out(scope.value(axes[0].extent), unit, cycles, part)


def _store(scope: Scope, nest: Nest) -> None:
    if isinstance(nest.value, Columns | JointReduce):
        scope.store_columns(nest.place, scope.value(nest.value))
        return
    value = scope.value(nest.value)
    if nest.combine:
        value = combiner(nest.combine)(*tir.unify(scope.load(nest.place), value))
    scope.store(nest.place, value)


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
