"""Decides whether neighbouring trips of a loop of scalars can run as the lanes of a vector.

The loop may hold branches and other loops. Each element that it writes must move evenly with
its trip. It may carry only running extremes, such as the best so far, which seldom change. This
finds those elements, the address of each view, and the values that differ between lanes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import Block, Operation, SSAValue

from tensorscript.backends.cpu.scalar_loops import wavefronts
from tensorscript.backends.cpu.scalar_loops.overflows import usual_operations, usual_side
from tensorscript.backends.cpu.vectorize.costs import is_usually_one, usual_step
from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import INDEX_ARITHMETIC, FunctionLowering
from tensorscript.backends.native.plan.costs import function_cost, is_elementary
from tensorscript.backends.native.plan.expressions import ZERO, Axis, Expr, Index, Load
from tensorscript.backends.native.plan.tensors import Stored, Tensor, selected
from tensorscript.backends.native.rules import overlaps
from tensorscript.backends.native.rules.index_checks import counts_from_end
from tensorscript.ir import ops
from tensorscript.ir.analysis.origins import joins, traverse
from tensorscript.ir.dtypes import FLOATS
from tensorscript.ir.edit import structure
from tensorscript.ir.types import INT, ListType, NumberType, dims_of, dtype_of

CONVERSIONS = (ops.CastOp, ops.CopyOp, ops.FullOp, ops.ItemOp)

_COMPUTING = (*CONVERSIONS, ops.ElementwiseOp, ops.ConstantOp, ops.UndefinedOp, ops.OverflowsOp)
_OTHERS = (ops.SelectOp, ops.CheckOp, ops.WriteOp, ops.IfOp, ops.LoopOp, ops.YieldOp)
_CLAMPING = (ops.ModOp, ops.MaxOp, ops.MinOp, ops.WhereOp)
_LEAST_TRIPS = 4
_LEAST_RECORD_TRIPS = 96  # in fewer, a running extreme changes too often
_MOST_OPERATIONS = 400
_MOST_TERMS = 8
_USUAL_TRIPS = 8  # of an inner loop
_LONGEST_LANE = 1.5  # where lanes make different numbers of trips, over the average
_CHUNK_COST = 12
_LEAST_GAIN = 1.4


class Computed(Expr):
    """An int that is no polynomial of the others, and so is known only once it is computed."""

    def __init__(self, name: SSAValue, axes: list[Axis]) -> None:
        super().__init__("int64", axes)
        self.name, self.is_fixed = name, False


@dataclass(frozen=True, eq=False)
class Cell:
    """An element that each trip may write."""

    name: SSAValue
    place: Load
    step: Index


def plan_lanes(frame: FunctionLowering, loop: ops.LoopOp) -> "LanePlan | None":
    if not (structure.runs_every_trip(loop) and tir.current_target().has_masks):
        return None
    inside = [op for op in usual_operations(loop.body.block) if op not in frame.finished]
    if len(inside) > _MOST_OPERATIONS or not all(_is_scalar(frame, op) for op in inside):
        return None
    if not _joins_scalars(frame, loop):
        return None
    plan, trips = LanePlan(frame, loop, inside), ops.constant_number(loop.trips)
    if (trips is not None and trips < plan.least_trips) or not _carries_only_records(loop):
        return None
    return plan if plan.find_cells() and plan.repays() else None


def _carries_only_records(loop: ops.LoopOp) -> bool:
    """Whether each trip keeps a carried value, or replaces it with one that owes it nothing."""
    carried = loop.body.block.args[1:]
    for name, last in zip(carried, ops.yielded(loop.body)[1:], strict=True):
        options = _options(last, loop)
        if name not in options or any(_is_computed_from(v, name, loop) for v in options - {name}):
            return False
    return True


def _options(value: SSAValue, loop: ops.LoopOp) -> set[SSAValue]:
    """The values of which this one is a choice."""

    def choices(chosen: SSAValue) -> Sequence[SSAValue]:
        if not isinstance(op := chosen.owner, Operation) or not loop.is_ancestor(op):
            return ()
        if isinstance(op, ops.IfOp):
            return [source for source, name in joins(op) if name is chosen]
        is_choice = isinstance(op, (ops.WhereOp, ops.MaxOp, ops.MinOp, *CONVERSIONS))
        return op.operands[isinstance(op, ops.WhereOp) :] if is_choice else ()

    return {option for option in traverse([value], choices) if not choices(option)}


def _is_computed_from(value: SSAValue, name: SSAValue, loop: ops.LoopOp) -> bool:
    op = value.owner
    return isinstance(op, Operation) and any(name in _options(v, loop) for v in op.operands)


def _is_scalar(frame: FunctionLowering, op: Operation) -> bool:
    if not isinstance(op, (*_COMPUTING, *_OTHERS)):
        return False
    if isinstance(op, ops.SelectOp | ops.CheckOp):
        return True
    values = (*op.operands, *op.results)
    if any(dims_of(value) or isinstance(value.type, ListType) for value in values):
        return False
    return _joins_scalars(frame, op)


def _joins_scalars(frame: FunctionLowering, op: Operation) -> bool:
    is_element = frame.program.boundaries.is_element
    return all(isinstance(name.type, NumberType) or is_element(name) for _, name in joins(op))


class LanePlan:
    """The analysis of one loop for running in lanes: what it writes, and what varies by lane."""

    def __init__(self, frame: FunctionLowering, loop: ops.LoopOp, inside: list[Operation]) -> None:
        self.frame, self.loop, self._inside = frame, loop, inside
        self.axis = Axis(frame.index(loop.trips))
        self.cells: list[Cell] = []
        self.varying: set[SSAValue] = {loop.body.block.args[0]}
        self._own: set[SSAValue] = {value for op in inside for value in op.results}
        self._own.update(value for block in loop.walk_blocks() for value in block.args)
        self._positions: dict[SSAValue, Index] = {loop.body.block.args[0]: Index.of(self.axis)}
        self._views: dict[SSAValue, Tensor] = {}
        self._usual_steps: tuple[Index, ...] | None = None
        self.least_trips = _LEAST_RECORD_TRIPS if loop.results else _LEAST_TRIPS
        while self._spread_varying():
            pass
        has_singles = any(dtype_of(v) == "float32" for v in self.varying)
        self.lanes = max(tir.current_target().lanes("float32" if has_singles else "int64"), 8)

    def is_own(self, value: SSAValue) -> bool:
        return value in self._own

    def is_view(self, value: SSAValue) -> bool:
        """Whether it is read from its tensor at each use."""
        is_number = isinstance(value.type, NumberType)
        return not is_number and (value not in self._own or isinstance(value.owner, ops.SelectOp))

    def diverges(self, op: ops.IfOp | ops.LoopOp) -> bool:
        """Whether the lanes may go different ways."""
        if isinstance(op, ops.IfOp):
            return op.condition in self.varying and usual_side(op) is None
        return not self.varying.isdisjoint((op.trips, op.go, ops.yielded(op.body)[0]))

    def _spread_varying(self) -> bool:
        before = len(self.varying)
        for op in self._inside:
            if isinstance(op, ops.IfOp | ops.LoopOp):
                diverges = self.diverges(op)
                self.varying.update(name for v, name in joins(op) if diverges or v in self.varying)
            elif not self.varying.isdisjoint(op.operands):
                self.varying.update(op.results)
        return len(self.varying) > before

    def tensor(self, value: SSAValue) -> Tensor:
        if not isinstance(op := value.owner, ops.SelectOp) or value not in self._own:
            return self.frame.tensor(value)
        if value not in self._views:
            source, position = self.tensor(op.source), self.position(op.index)
            self._views[value] = selected(source, op.axis.data, position)
        return self._views[value]

    def position(self, value: SSAValue) -> Index:
        """An int or an int64 element, as a polynomial."""
        if value not in self._positions:
            found = self._polynomial(value)
            if found is None or len(found.terms) > _MOST_TERMS:
                found = Index.of(Computed(value, [self.axis] if value in self.varying else []))
            self._positions[value] = found
        return self._positions[value]

    def _polynomial(self, value: SSAValue) -> Index | None:
        op = value.owner
        if value not in self._own:
            return self.frame.index(value) if value.type == INT else None
        if isinstance(number := ops.constant_number(value), int):
            return Index.of(number)
        if self.is_taken_as_positive(op):
            assert isinstance(op, Operation)
            return self.position(op.operands[2])
        if not isinstance(op, Operation) or not all(map(self._is_steady_int, op.operands)):
            return None
        if type(op) in INDEX_ARITHMETIC:
            return INDEX_ARITHMETIC[type(op)](*map(self.position, op.operands))
        return self.position(op.operands[0]) if isinstance(op, CONVERSIONS) else None

    def _is_steady_int(self, value: SSAValue) -> bool:
        is_written = self.frame.program.aliases.is_written_inside
        return dtype_of(value) == "int64" and not (
            self.is_view(value) and is_written(value, self.loop)
        )

    def is_taken_as_positive(self, op: Operation | Block) -> bool:
        """Whether the lanes give up if this index is negative, so that a cell moves evenly."""
        if not (isinstance(op, ops.WhereOp) and counts_from_end(op)):
            return False
        users = [use.operation for use in op.result.uses]
        sources = [user.source for user in users if isinstance(user, ops.SelectOp)]
        is_written = self.frame.program.aliases.is_written_inside
        step = self.position(op.operands[2]).step(self.axis)
        return step is not None and step != 0 and any(is_written(v, self.loop) for v in sources)

    def is_mostly_dense(self, position: Index) -> bool:
        """Whether it grows by 1 with each trip, except where it wraps round or is clamped."""
        step = position.step(self.axis)
        moving = [atom for atom in position.children if self.axis in atom.axes]
        if step is not None or len(moving) != 1 or not isinstance(atom := moving[0], Computed):
            return step == 1
        factor = Index(
            {
                tuple(a for a in m if a is not atom): f
                for m, f in position.terms.items()
                if atom in m
            }
        )
        op = atom.name.owner
        if not (isinstance(op, _CLAMPING) and is_usually_one(factor) and self.is_own(atom.name)):
            return False
        return any(
            self._is_steady_int(v) and self.is_mostly_dense(self.position(v)) for v in op.operands
        )

    def wraps_round(self, op: ops.ModOp) -> bool:
        """Whether it is likely to be the remainder of an index that has just passed an end."""
        return self._is_steady_int(op.lhs) and self.is_mostly_dense(self.position(op.lhs))

    def cell_at(self, element: Expr) -> Cell | None:
        return next((c for c in self.cells if overlaps.is_same_element(element, c.place)), None)

    def find_cells(self) -> bool:
        """Find the elements that the trips write.

        False if a write does not move evenly, or a trip is known to need the one before.
        """
        for op in self._inside:
            if isinstance(op, ops.WriteOp) and not self._add_cell(op.target):
                return False
        for value in self._elements_used():
            if isinstance(element := self.tensor(value).at(()), Load):
                shifts = (wavefronts.shift_of(element, c.place, [c.step]) for c in self.cells)
                if any(shift and shift[0] < 0 for shift in shifts):
                    return False
        return bool(self.cells or self.loop.results)

    def root_of(self, view: SSAValue) -> SSAValue:
        """The tensor that the loop indexes to get this view."""
        while view in self._own and isinstance(view.owner, ops.SelectOp):
            view = view.owner.source
        return view

    def _add_cell(self, target: SSAValue) -> bool:
        if self.root_of(target) in self._own or not isinstance(
            tensor := self.tensor(target), Stored
        ):
            return False
        place = tensor.at(())
        atoms, step = (
            (*place.offset.children, *tensor.offset.children),
            place.offset.step(self.axis),
        )
        if any(isinstance(atom, Computed) and atom.name in self._own for atom in atoms):
            return False
        if step is None or step == ZERO or target not in self.varying:
            return False
        if self.cell_at(place) is None:
            self.cells.append(Cell(target, place, step))
        return True

    def _elements_used(self) -> list[SSAValue]:
        used = (v for op in self._inside if not isinstance(op, ops.CheckOp) for v in op.operands)
        return [
            value for value in dict.fromkeys(used) if self.is_view(value) and not dims_of(value)
        ]

    def usual_steps(self) -> tuple[Index, ...]:
        """The steps between lanes that are taken to be the usual ones."""
        if self._usual_steps is None:
            loads = (self.tensor(value).at(()) for value in self._elements_used())
            steps = dict.fromkeys(x.offset.step(self.axis) for x in loads if isinstance(x, Load))
            self._usual_steps = tuple(s for s in steps if s and usual_step(s) != s)
        return self._usual_steps

    def repays(self) -> bool:
        scalar, vector = 0.0, float(_CHUNK_COST)
        for op in self._inside:
            loops = [a for a in structure.ancestors(op) if isinstance(a, ops.LoopOp)]
            trips, (once, in_lanes) = _USUAL_TRIPS ** loops.index(self.loop), self._costs(op)
            uneven = sum(map(self.diverges, loops[: loops.index(self.loop)]))
            scalar += trips * once
            vector += trips * in_lanes * _LONGEST_LANE**uneven
        return scalar * self.lanes > _LEAST_GAIN * vector

    def _costs(self, op: Operation) -> tuple[float, float]:
        """Of an operation on one trip, and on all lanes."""
        if isinstance(op, (*CONVERSIONS, ops.ConstantOp, ops.UndefinedOp)):
            return 0, 0
        own = function_cost(type(op))
        if self.varying.isdisjoint((*op.operands, *op.results)):
            return own, own
        if isinstance(op, ops.SelectOp):
            return (0, 0) if dims_of(op.result) else (1, self._access_cost(op.result))
        if isinstance(op, ops.ModOp) and self.wraps_round(op):
            return own, 8
        if is_elementary(type(op)):
            result = op.results[0]
            if isinstance(result.type, NumberType) or dtype_of(result) not in FLOATS:
                return own, own * self.lanes  # the C library's, or an integer division
        return own, 2 * own

    def _access_cost(self, view: SSAValue) -> float:
        if not isinstance(element := self.tensor(view).at(()), Load):
            return 1
        step = element.offset.step(self.axis)
        if step is not None and usual_step(step).constant in (1, -1):
            return 2
        if self.is_mostly_dense(element.offset):
            return 6
        return self.lanes * (4 if step is None or self.cell_at(element) else 1.5)
