"""Runs neighbouring trips of a loop of scalars together, as the lanes of vectors.

Each lane does its trip's arithmetic in the order written, so sums keep their rounding. Where
lanes part, at a branch or in an inner loop, a mask says which are active. At a check that
fails, a change in a running extreme, or any other doubt, the lanes give up, and those trips run as
they are written.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial

from xdsl.ir import Block, Operation, SSAValue

from tensorscript.backends.cpu.scalar_loops.lane_memory import LaneMemory, give_up_if
from tensorscript.backends.cpu.scalar_loops.lane_plans import CONVERSIONS, LanePlan
from tensorscript.backends.cpu.scalar_loops.overflows import usual_side
from tensorscript.backends.native import tir
from tensorscript.backends.native.math import elementwise
from tensorscript.backends.native.math.approximation import unless
from tensorscript.backends.native.support import limits
from tensorscript.ir import ops
from tensorscript.ir.dtypes import FLOATS
from tensorscript.ir.edit import structure
from tensorscript.ir.types import NumberType, dtype_of

_BUDGET = 1 << 24  # trips of all the loops, between two interrupt polls
_TRIPS_FOR_FUEL = 1 << 12
_LONGEST_PAUSE = 1 << 16  # trips as written, before the lanes try again
_SAFE_PRODUCT = 2.0**62


def run_in_lanes(
    plan: LanePlan,
    carried: Sequence[tir.Variable],
    as_written: Callable[[tir.Value, tir.Value], None],
    first: tir.Index,
    count: tir.Value,
) -> None:
    """Emit so many trips from a first one on, in lanes. `as_written` does the same without."""
    frame, trips = plan.frame, first + count
    progress = tir.stack("int64", 2)  # the next trip, and what is left of the budget
    done, pause = tir.Variable(first), tir.Variable(plan.lanes)
    with tir.forever():
        start = progress[0] = done.get()
        with tir.if_((trips >= plan.least_trips) & (start < trips), likely=True):
            progress[1], records = _BUDGET, [variable.get() for variable in carried]
            body = partial(_chunks, plan, records, progress, trips)
            chunks, captured = tir.closure("lanes", (), ["bool"], body)
            chunks(*captured)
            limits.burn_fuel(frame.context, (_BUDGET - progress[1]) // _TRIPS_FOR_FUEL + 1)
        reached = progress[0]
        tir.break_if(reached >= trips)
        longer = tir.minimum(2 * pause.get(), _LONGEST_PAUSE)
        count = tir.select(reached > start, plan.lanes, pause.get())
        pause.set(tir.select(reached > start, plan.lanes, longer))
        count = tir.minimum(tir.select(trips < plan.least_trips, trips, count), trips - reached)
        as_written(reached, count)
        done.set(reached + count)


def _chunks(
    plan: LanePlan, records: list[tir.Value], progress: tir.Pointer, trips: tir.Value
) -> bool:
    budget = tir.Variable(_BUDGET)
    with tir.loop(progress[0], trips, plan.lanes) as first:
        count = tir.minimum(trips - first, plan.lanes)
        _Chunk(plan, first, count, budget, progress).run(records)
        progress[0], progress[1] = first + count, budget.get()
    return True


def _bits(value: tir.Value) -> tir.Value:
    is_float = value.dtype in FLOATS
    return value.bitcast(f"int{8 * tir.item_size(value.dtype)}") if is_float else value


class _Chunk:
    """One vector of trips. A value that is the same in all its lanes stays a scalar."""

    def __init__(
        self,
        plan: LanePlan,
        first: tir.Value,
        count: tir.Value,
        budget: tir.Variable,
        progress: tir.Pointer,
    ) -> None:
        self.plan, self.budget, self.progress = plan, budget, progress
        self.memory = LaneMemory(plan, first, count, self.value)
        self.active = self.memory.present
        self.values: dict[SSAValue, tir.Value] = {
            plan.loop.body.block.args[0]: tir.ramp(first, 1, plan.lanes)
        }

    def run(self, records: list[tir.Value]) -> None:
        self.values.update(zip(self.plan.loop.body.block.args[1:], records, strict=True))
        self._spend(1)
        self.memory.require_usual_steps()
        self.memory.open_cells()
        for old, new in zip(records, self._block(self.plan.loop.body.block)[1:], strict=True):
            self._doubt(_bits(old) != _bits(new))
        self.memory.store_cells()

    def value(self, name: SSAValue) -> tir.Value:
        if self.plan.is_view(name):
            return self.memory.read(name, self.active)
        return self.values[name] if self.plan.is_own(name) else self.plan.frame.register(name)

    def _spend(self, trips: tir.Index) -> None:
        self.budget.set(self.budget.get() - trips)
        with tir.if_(self.budget.get() <= 0, likely=False):
            self.progress[1] = 0
            tir.return_(False)

    def _doubt(self, condition: tir.Value) -> None:
        give_up_if(condition & self.active if condition.lanes > 1 else condition)

    @contextmanager
    def _only(self, active: tir.Value) -> Iterator[None]:
        outer, self.active = self.active, active
        yield
        self.active = outer

    def _block(self, block: Block) -> list[tir.Value]:
        for op in structure.body_of(block):
            if op in self.plan.frame.finished:
                continue
            if isinstance(op, ops.CheckOp):
                self._doubt(~self.value(op.condition))
            elif isinstance(op, ops.WriteOp):
                self.memory.write(op.target, self.value(op.source), self.active)
            elif isinstance(op, ops.IfOp):
                self._branch(op)
            elif isinstance(op, ops.LoopOp):
                self._loop(op)
            elif not isinstance(op, ops.SelectOp):
                self.values[op.results[0]] = self._compute(op)
        return [self.value(name) for name in structure.terminator(block).operands]

    def _compute(self, op: Operation) -> tir.Value:
        dtype = dtype_of(op.results[0])
        if isinstance(op, ops.ConstantOp):
            number = op.known_number()
            return tir.constant(op.array().item() if number is None else number, dtype)
        if isinstance(op, ops.UndefinedOp):
            return tir.constant(0, dtype)
        operands = [self.value(operand) for operand in op.operands]
        if isinstance(op, CONVERSIONS):
            return elementwise.convert(operands[0], dtype)
        if isinstance(op, ops.OverflowsOp):
            return self._overflows(op.operation.data, *operands)
        if self.plan.is_taken_as_positive(op):
            self._doubt(operands[0])
            return operands[2]
        if isinstance(op, ops.ModOp) and self.plan.wraps_round(op):
            return self._wrapped(*tir.unify(*operands))
        assert isinstance(op, ops.ElementwiseOp)
        is_exact = isinstance(op.result.type, NumberType) or isinstance(op, ops.MulOp)
        return elementwise.apply(type(op), operands, dtype, exact=is_exact)

    def _wrapped(self, index: tir.Value, size: tir.Value) -> tir.Value:
        """`index % size`, with no division if the index is within one size of its range."""
        below, above = (tir.wrapping(sign, index, size) for sign in ("add", "sub"))
        near = tir.select(index < 0, below, tir.select(index < size, index, above))
        is_far = ((near < 0) | (near >= size)) & self.active
        return unless(is_far, near, lambda: index % size)

    def _overflows(self, operation: str, lhs: tir.Value, rhs: tir.Value) -> tir.Value:
        if lhs.lanes == rhs.lanes == 1:
            return tir.overflows(operation, lhs, rhs)
        if operation == "mul":
            self._doubt(abs(lhs.cast("float64") * rhs.cast("float64")) > _SAFE_PRODUCT)
            return tir.as_value(False)
        result = tir.wrapping(operation, lhs, rhs)
        return (lhs ^ result) & (rhs ^ (result if operation == "add" else lhs)) < 0

    def _variable(self, name: SSAValue) -> tir.Variable:
        lanes = self.plan.lanes if name in self.plan.varying else 1
        return tir.Variable(tir.constant(0, dtype_of(name), lanes))

    def _branch(self, op: ops.IfOp) -> None:
        condition, diverges = self.value(op.condition), self.plan.diverges(op)
        if (usual := usual_side(op)) is not None:
            self._doubt(~condition if usual is op.then else condition)
            self.values.update(zip(op.results, self._block(usual.block), strict=True))
            return
        results = [self._variable(result) for result in op.results]
        for region, test in zip(op.regions, (condition, ~condition), strict=True):
            active = self.active & test if diverges else self.active
            # A scalar load or check is right only if some lane takes this way.
            kinds = ops.SelectOp | ops.CheckOp | ops.LoopOp | ops.OverflowsOp
            is_guarded = not diverges or any(isinstance(inner, kinds) for inner in region.walk())
            is_taken = tir.any_lane(active if diverges else test)
            with tir.if_(is_taken) if is_guarded else nullcontext(), self._only(active):
                for result, value in zip(results, self._block(region.block), strict=True):
                    result.set(tir.select(test, value, result.get()) if diverges else value)
        self.values.update(zip(op.results, (result.get() for result in results), strict=True))

    def _loop(self, op: ops.LoopOp) -> None:
        trip, *names = op.body.block.args
        trips, diverges = self.value(op.trips), self.plan.diverges(op)
        carried = [self._variable(name) for name in names]
        for variable, initial in zip(carried, op.initial, strict=True):
            variable.set(self.value(initial))
        go = tir.Variable(self.active & self.value(op.go) if diverges else self.value(op.go))
        counter, most = tir.Variable(0), self.budget.get()
        most = tir.minimum(trips, most) if trips.lanes == 1 else most
        with tir.forever():
            here = self.values[trip] = counter.get()
            going = go.get() & (here < trips) if trips.lanes > 1 else go.get()
            tir.break_if(here >= most)
            tir.break_if(~tir.any_lane(going))
            self.values.update(zip(names, (variable.get() for variable in carried), strict=True))
            with self._only(going if diverges else self.active):
                again, *yielded = self._block(op.body.block)
            for variable, value in zip(carried, yielded, strict=True):
                variable.set(tir.select(going, value, variable.get()) if diverges else value)
            go.set(going & again if diverges else again)
            counter.set(here + 1)
        self._spend(counter.get())
        self.values.update(zip(op.results, (variable.get() for variable in carried), strict=True))
