"""The loads and stores of the trips that run together as lanes.

Stores wait in registers until all the lanes are done. So the lanes can give up at any point,
and leave memory as it was. They do so if one would read what another has yet to store.
"""

from collections.abc import Callable

from xdsl.ir import SSAValue

from tensorscript.backends.cpu.launches import host_scope
from tensorscript.backends.cpu.scalar_loops.lane_plans import Cell, Computed, LanePlan
from tensorscript.backends.cpu.vectorize.costs import usual_step
from tensorscript.backends.cpu.vectorize.scope import Lanes, Scope
from tensorscript.backends.native import tir
from tensorscript.backends.native.plan.expressions import Expr, Index, Load, walk
from tensorscript.backends.native.plan.tensors import Stored, new_axes
from tensorscript.backends.native.rules import overlaps


def give_up_if(condition: tir.Value) -> None:
    if tir.known(condition) is not False:
        with tir.if_(tir.any_lane(condition), likely=False):
            tir.return_(False)


def _load_if_dense(pointer: tir.Pointer, offsets: tir.Value, active: tir.Value) -> tir.Value:
    """A gather, unless the offsets turn out to be consecutive."""
    first, lanes = tir.extract(offsets, 0), offsets.lanes
    found = tir.Variable(tir.constant(0, pointer.dtype, lanes))
    is_apart = tir.wrapping("sub", offsets, tir.ramp(0, 1, lanes)) != first
    with tir.if_(tir.any_lane(is_apart & active), likely=False):
        found.set(pointer.gather(offsets, active))
    with tir.else_():
        found.set(pointer.load(first, lanes, active))
    return found.get()


class LaneMemory:
    """The memory accesses of the `count` trips from `first` on. `computed` gives an int's value."""

    def __init__(
        self,
        plan: LanePlan,
        first: tir.Value,
        count: tir.Value,
        computed: Callable[[SSAValue], tir.Value],
    ) -> None:
        self.plan, self.first, self.count, self._computed = plan, first, count, computed
        self.present = tir.first_lanes(count, plan.lanes)
        self._values: dict[Cell, tir.Variable] = {}
        self._written: dict[Cell, tir.Variable] = {}
        self._ranges: dict[Cell, tuple[tir.Value, tir.Value]] = {}

    def open_cells(self) -> None:
        lanes = self.plan.lanes
        for cell in self.plan.cells:
            tensor, step = self.plan.tensor(cell.name), self._value(cell.step)
            assert isinstance(tensor, Stored)
            give_up_if((tir.as_value(tensor.owner) & 1 != 0) | (step == 0))
            size, start = tir.item_size(cell.place.dtype), self._start(cell.place).address
            end = start + (self.count - 1) * step * size
            low, high = tir.minimum(start, end), tir.maximum(start, end) + size
            for other in self._cells_near(cell.name):
                overlap = (low < self._ranges[other][1]) & (self._ranges[other][0] < high)
                give_up_if(overlap & ~self._is_in_step(cell.place, other, may_lead=False))
            self._ranges[cell] = low, high
            self._values[cell] = tir.Variable(tir.constant(0, cell.place.dtype, lanes))
            self._written[cell] = tir.Variable(tir.constant(False, "bool", lanes))

    def read(self, view: SSAValue, active: tir.Value) -> tir.Value:
        element = self.plan.tensor(view).at(())
        if not isinstance(element, Load):
            return self._value(element, active)
        if cell := self.plan.cell_at(element):
            stored = self._load(element, active)
            return tir.select(self._written[cell].get(), self._values[cell].get(), stored)
        for cell in self._cells_near(view):
            size, (low, high) = tir.item_size(element.dtype), self._ranges[cell]
            address = self._pointer(element).address + self._value(element.offset) * size
            is_safe = self._are_apart(view, cell) | self._is_in_step(element, cell, may_lead=True)
            with tir.if_(~is_safe):
                is_inside = (address > low - size) & (address < high)
                give_up_if(is_inside & active if is_inside.lanes > 1 else is_inside)
        return self._load(element, active)

    def write(self, view: SSAValue, value: tir.Value, active: tir.Value) -> None:
        cell = self.plan.cell_at(self.plan.tensor(view).at(()))
        assert cell is not None
        if active is not self.present:
            value = tir.select(active, value, self._values[cell].get())
        self._values[cell].set(value)
        self._written[cell].set(self._written[cell].get() | active)

    def store_cells(self) -> None:
        for cell in self.plan.cells:
            value, written = self._values[cell].get(), self._written[cell].get()
            self._scope(cell.place, written).store(cell.place, value)

    def require_usual_steps(self) -> None:
        for step in self.plan.usual_steps():
            give_up_if(self._value(step) != self._value(usual_step(step)))

    def _cells_near(self, view: SSAValue) -> list[Cell]:
        may_alias = self.plan.frame.program.aliases.may_alias
        return [cell for cell in self._ranges if may_alias(view, cell.name)]

    def _are_apart(self, view: SSAValue, cell: Cell) -> tir.Value:
        """Whether their whole tensors are."""
        tensors = (self.plan.tensor(self.plan.root_of(name)) for name in (view, cell.name))
        read, written = (tensor.at(new_axes(tensor.sizes)[1]) for tensor in tensors)
        assert isinstance(read, Load) and isinstance(written, Load)
        return overlaps.are_apart(self.plan.frame, written, [read])

    def _is_in_step(self, element: Load, cell: Cell, *, may_lead: bool) -> tir.Value:
        """Whether it moves as the cell does, and lies between its elements or ahead of them."""
        gap = overlaps.distance(element, cell.place)
        if gap is None or gap.axes:
            return tir.as_value(False)
        apart, step = self._value(gap), self._value(cell.step)
        leads = (apart > 0) == (step > 0) if may_lead else False
        return (apart != 0) & ((abs(apart) < abs(step)) | leads)

    def _scope(self, node: Expr, active: tir.Value | None = None) -> Scope:
        given: dict[Expr, tir.Value] = {
            atom: self._computed(atom.name) for atom in walk([node]) if isinstance(atom, Computed)
        }
        lanes = Lanes(self.plan.axis, self.plan.lanes, active, self.plan.usual_steps())
        return host_scope(self.plan.frame).inside({self.plan.axis: self.first}, lanes, given)

    def _value(self, node: Expr, active: tir.Value | None = None) -> tir.Value:
        found: tir.Value = self._scope(node, active).value(node)
        return found

    def _pointer(self, element: Load) -> tir.Pointer:
        pointer: tir.Pointer = self._scope(element.pointer).value(element.pointer)
        return pointer

    def _start(self, element: Load) -> tir.Pointer:
        """Of an element that moves evenly."""
        axis = self.plan.axis
        rest, step = element.offset.without(axis.axes), element.offset.step(axis) or Index.of(0)
        return self._pointer(element) + (self._value(rest) + self.first * self._value(step))

    def _load(self, element: Load, active: tir.Value) -> tir.Value:
        step = element.offset.step(self.plan.axis)
        if step is None and self.plan.is_mostly_dense(element.offset):
            return _load_if_dense(self._pointer(element), self._value(element.offset), active)
        if step is None or usual_step(step).constant in (0, 1, -1) or active is not self.present:
            return self._value(element, active)
        # Single loads are quicker than a gather. Absent lanes repeat the last.
        start, apart = self._start(element), self._value(step)
        lanes = (tir.minimum(lane, self.count - 1) for lane in range(self.plan.lanes))
        return tir.pack([start[lane * apart] for lane in lanes])
