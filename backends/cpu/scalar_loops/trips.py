"""Reads one or two nested loops of scalars as one expression, with their trips as axes.

The reading assumes that no check fails. It notes each as a condition that holds on every trip
if it holds on the first and the last, which native code can test before the loop. It passes over
what the loops carry, on which no write or check may depend.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from xdsl.ir import Block, Operation, SSAValue

from tensorscript.backends.cpu.launches import host_scope
from tensorscript.backends.cpu.scalar_loops.decided import decided
from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import INDEX_ARITHMETIC, FunctionLowering, element
from tensorscript.backends.native.plan.costs import is_elementary
from tensorscript.backends.native.plan.expressions import (
    ZERO,
    Apply,
    Axis,
    Const,
    Expr,
    Index,
    Known,
    Load,
    cast,
    replace,
    walk,
)
from tensorscript.backends.native.plan.tensors import Stored, Tensor, selected
from tensorscript.backends.native.rules import overlaps
from tensorscript.backends.runtime import abi
from tensorscript.ir import ops
from tensorscript.ir.dtypes import FLOATS
from tensorscript.ir.edit import structure
from tensorscript.ir.edit.structure import runs_every_trip
from tensorscript.ir.types import INT, ListType, NumberType, TensorType, dims_of, dtype_of

_LEAST_TRIPS = 8
_MOST_VALUES = 200
_SHORT = 8  # sums of the axes with factors up to this stay small
_SMALL = 1 << 31  # no sum or product of two such numbers overflows
_ON_CARRIED = (
    ops.ElementwiseOp,
    ops.FullOp,
    ops.ItemOp,
    ops.CopyOp,
    ops.ConstantOp,
    ops.UndefinedOp,
    ops.IfOp,
    ops.YieldOp,
)


class _Unfit(Exception):
    """The loop does something that a nest cannot."""


@dataclass(frozen=True)
class Write:
    """A store that each trip makes."""

    target: SSAValue
    place: Load
    value: Expr


def _write_at(place: Expr, writes: list[Write]) -> Write | None:
    return next((w for w in writes if overlaps.is_same_element(place, w.place)), None)


@dataclass
class Trips:
    """The body of a loop of scalars as expressions: its writes, and the assumptions behind them."""

    frame: FunctionLowering
    # For each loop, its first trip that is read, or None to read only trip 0.
    firsts: Sequence[int | None] = (0, 0)
    depth: int = 0
    axes: list[Axis] = field(default_factory=list)
    numbers: dict[SSAValue, Expr] = field(default_factory=dict)
    tensors: dict[SSAValue, Tensor] = field(default_factory=dict)
    # Each holds on every trip if it holds on the first and the last.
    assumptions: list[Expr] = field(default_factory=list)
    small: dict[Index, None] = field(default_factory=dict)
    writes: list[Write] = field(default_factory=list)
    reads: list[Expr] = field(default_factory=list)
    read_back: list[Expr] = field(default_factory=list)  # after they were written
    carried: set[SSAValue] = field(default_factory=set)

    def tensor(self, value: SSAValue) -> Tensor:
        return self.tensors.get(value) or self.frame.tensor(value)

    def scalar(self, value: SSAValue) -> Expr:
        """A number, or the element of a tensor of rank 0 as it is now."""
        if value in self.numbers:
            return self.numbers[value]
        if isinstance(value.type, NumberType):
            return self.frame.index(value) if value.type == INT else self.frame.expr(value)
        if not isinstance(value.type, TensorType) or dims_of(value):
            raise _Unfit
        found = self.tensor(value).at(())
        if write := _write_at(found, self.writes):
            self.read_back.append(found)
            return write.value
        if isinstance(found, Load):
            self.reads.append(found)
        return found

    def define(self, name: SSAValue, value: Expr) -> None:
        if isinstance(name.type, NumberType):
            self.numbers[name] = value
        else:
            self.tensors[name] = element(value)

    def read_loop(self, loop: ops.LoopOp) -> None:
        if any(dims_of(result) or isinstance(result.type, ListType) for result in loop.results):
            raise _Unfit
        if not runs_every_trip(loop) or self.depth == len(self.firsts):
            raise _Unfit
        trips = self._linear(loop.trips)
        if trips.axes or (trips.constant is not None and trips.constant < _LEAST_TRIPS):
            raise _Unfit
        first, self.depth, trip = self.firsts[self.depth], self.depth + 1, ZERO
        if first is not None:
            self.axes.append(Axis(trips - first))
            trip = Index.of(self.axes[-1]) + first
        self.numbers[loop.body.block.args[0]] = trip
        self.carried.update(loop.results, loop.body.block.args[1:])
        self._read(loop.body.block)
        self._pass_over(structure.terminator(loop.body.block))

    def _pass_over(self, op: Operation) -> None:
        """An operation on what is carried. It may read only the elements that are known here."""
        for inner in op.walk():
            if not isinstance(inner, _ON_CARRIED) or any(map(dims_of, inner.operands)):
                raise _Unfit
            self.carried.update(inner.results)
        for inner in op.walk():
            for operand in inner.operands:
                if operand not in self.carried:
                    self.scalar(operand)

    def _read(self, block: Block, *, is_guarded: bool = False) -> None:
        for op in structure.body_of(block):
            if len(self.numbers) + len(self.tensors) > _MOST_VALUES:
                raise _Unfit
            if isinstance(op, ops.LoopOp):
                if self.writes or is_guarded or op.trips in self.carried:
                    raise _Unfit
                self.read_loop(op)
                for later in structure.body_of(block)[block.get_operation_index(op) + 1 :]:
                    self._pass_over(later)
                return
            if any(v in self.carried for inner in op.walk() for v in inner.operands):
                self._pass_over(op)
            elif isinstance(op, ops.SelectOp):
                self._select(op, is_guarded=is_guarded)
            elif isinstance(op, ops.CheckOp):
                self._assume(self.scalar(op.condition))
            elif isinstance(op, ops.WriteOp):
                self._write(op)
            elif isinstance(op, ops.IfOp):
                self._branch(op, is_guarded=is_guarded)
            elif len(op.results) == 1 and not dims_of(op.results[0]):
                self.define(op.results[0], self._value(op))
            else:
                raise _Unfit

    def _value(self, op: Operation) -> Expr:
        if isinstance(op, ops.ConstantOp) and (number := op.known_number()) is not None:
            known = Const(number, dtype_of(op.result))
            return Index.of(known) if op.result.type == INT else known
        if isinstance(op, ops.UndefinedOp) and not isinstance(op.result.type, ListType):
            return Const(0, dtype_of(op.result))
        if isinstance(op, ops.CastOp | ops.CopyOp | ops.FullOp | ops.ItemOp):
            return cast(self.scalar(op.operands[0]), dtype_of(op.result))
        if isinstance(op, ops.OverflowsOp):
            self.small.update((self._linear(operand), None) for operand in op.operands)
            return Const(False, "bool")
        if isinstance(op, ops.ElementwiseOp):
            return self._elementwise(op)
        raise _Unfit

    def _elementwise(self, op: ops.ElementwiseOp) -> Expr:
        operands, dtype = [self.scalar(operand) for operand in op.operands], dtype_of(op.result)
        first, *others = operands
        if isinstance(op.result.type, NumberType) and dtype in FLOATS and is_elementary(type(op)):
            raise _Unfit  # Python's floats get the C library's exact results
        if type(op) in INDEX_ARITHMETIC and all(map(self._is_linear, operands)):
            found = INDEX_ARITHMETIC[type(op)](*map(Index.of, operands))
            if self._is_linear(found):
                self.small[found] = None
                return found
        if (known := decided(type(op), operands)) is not None:
            return known
        if isinstance(op, ops.WhereOp) and self._asks_if_negative(first):
            # It counts an index from the end, which the usual loop does not.
            self.assumptions.append(Apply(ops.NotOp, [first]))
            return others[-1]
        return Apply(type(op), operands, dtype)

    def _asks_if_negative(self, test: Expr) -> bool:
        if not (isinstance(test, Apply) and test.function is ops.LtOp):
            return False
        return self._is_linear(test.children[0]) and test.children[1] == ZERO

    def _is_linear(self, node: Expr) -> bool:
        if not isinstance(node, Index) or any(isinstance(part, Load) for part in walk([node])):
            return False
        return all((step := node.step(axis)) is not None and not step.axes for axis in self.axes)

    def _linear(self, number: SSAValue) -> Index:
        if not self._is_linear(found := self.scalar(number)):
            raise _Unfit
        return Index.of(found)

    def _assume(self, condition: Expr) -> None:
        function = condition.function if isinstance(condition, Apply) else None
        if function is ops.AndOp:
            for part in condition.children:
                self._assume(part)
            return
        is_comparison = function in (ops.LtOp, ops.LeOp)
        is_order = is_comparison and all(map(self._is_linear, condition.children))
        if not is_order and any(isinstance(node, Load | Axis) for node in walk([condition])):
            raise _Unfit
        self.assumptions.append(condition)

    def _select(self, op: ops.SelectOp, *, is_guarded: bool) -> None:
        source, axis, position = self.tensor(op.source), op.axis.data, self._linear(op.index)
        if is_guarded:
            # A vector reads it whichever way the branch goes.
            self._assume(Apply(ops.LeOp, [ZERO, position]))
            self._assume(Apply(ops.LtOp, [position, source.sizes[axis]]))
        self.tensors[op.result] = selected(source, axis, position)
        if is_guarded and isinstance(source, Stored):
            self.assumptions.append(Known(tir.as_value(source.owner) != abi.UNDEFINED_OWNER))

    def _write(self, op: ops.WriteOp) -> None:
        target = self.tensor(op.target)
        if not isinstance(target, Stored) or target.sizes:
            raise _Unfit
        place, value = target.at(()), self.scalar(op.source)
        self.assumptions.append(Known(tir.as_value(target.owner) & 1 == 0))
        self._set(Write(op.target, place, value))

    def _set(self, write: Write) -> None:
        earlier = _write_at(write.place, self.writes)
        # A second run, for what is carried, would see only the last value.
        if self.carried and any(overlaps.is_same_element(p, write.place) for p in self.read_back):
            raise _Unfit
        self.writes = [*(other for other in self.writes if other is not earlier), write]

    def _branch(self, op: ops.IfOp, *, is_guarded: bool) -> None:
        condition, before, outcomes, yields = self.scalar(op.condition), self.writes, [], []
        if isinstance(condition, Const):
            taken = op.regions[not condition.value]
            self._read(taken.block, is_guarded=is_guarded)
            self._define_results(op, [self.scalar(value) for value in ops.yielded(taken)])
            return
        for region in op.regions:
            self.writes = before
            self._read(region.block, is_guarded=True)
            outcomes.append(self.writes)
            yields.append([self.scalar(value) for value in ops.yielded(region)])
        self.writes = self._merged(condition, outcomes)
        choices = [Apply(ops.WhereOp, [condition, *sides]) for sides in zip(*yields, strict=True)]
        self._define_results(op, choices)

    def _define_results(self, op: ops.IfOp, values: Sequence[Expr]) -> None:
        for result, value in zip(op.results, values, strict=True):
            is_number = isinstance(result.type, NumberType)
            if not (is_number or self.frame.program.boundaries.is_element(result)):
                raise _Unfit
            self.define(result, value)

    def _merged(self, condition: Expr, outcomes: list[list[Write]]) -> list[Write]:
        """The writes after a branch. A side that leaves an element alone writes its old value."""
        merged: list[Write] = []
        for write in itertools.chain(*outcomes):
            if _write_at(write.place, merged) is None:
                found = [_write_at(write.place, side) for side in outcomes]
                if None in found:
                    self.reads.append(write.place)
                first, second = (side.value if side else write.place for side in found)
                value = first if first is second else Apply(ops.WhereOp, [condition, first, second])
                merged.append(Write(write.target, write.place, value))
        return merged

    def holds(self) -> tir.Value:
        """Emit the test of the assumptions."""
        scope, conditions = host_scope(self.frame), list(self.assumptions)
        for number in self.small:
            is_short = all(abs(factor) <= _SHORT for factor in number.terms.values())
            if not (is_short and set(number.children) <= set(self.axes)):
                for part in (number, *(number.step(axis) or ZERO for axis in self.axes)):
                    conditions.append(Apply(ops.LtOp, [Index.of(-_SMALL), part]))
                    conditions.append(Apply(ops.LtOp, [part, Index.of(_SMALL)]))
        found = tir.as_value(True)
        for axis in self.axes:
            trips = scope.value(axis.extent)
            found &= (trips >= _LEAST_TRIPS) & (trips < _SMALL // (4 * _SHORT))
        for corner in itertools.product(*((ZERO, axis.extent - 1) for axis in self.axes)):
            for condition in replace(conditions, dict(zip(self.axes, corner, strict=True))):
                found &= scope.value(condition)
        return found


def read_trips(
    frame: FunctionLowering, loop: ops.LoopOp, firsts: Sequence[int | None] = (0, 0)
) -> Trips | None:
    """The loop as `Trips`, or None unless all that it does is write a few elements on each trip."""
    trips = Trips(frame, firsts)
    try:
        trips.read_loop(loop)
    except _Unfit:
        return None
    return trips if trips.writes else None
