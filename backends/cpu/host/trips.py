"""Reads one or two nested loops of scalars as one expression, with their trips as axes.

The reading assumes that no check fails. It notes each as a condition that holds on every trip
if it holds on the first and the last, which native code can test before the loop.
"""

import itertools
from dataclasses import dataclass, field

from xdsl.ir import Block, Operation, SSAValue

from tensorscript.backends.cpu import tir
from tensorscript.backends.cpu.fusion.costs import is_elementary
from tensorscript.backends.cpu.fusion.expressions import (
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
from tensorscript.backends.cpu.fusion.tensors import Stored, Tensor
from tensorscript.backends.cpu.host import overlaps
from tensorscript.backends.cpu.host.frame import INDEX_ARITHMETIC, Frame, element
from tensorscript.backends.runtime import abi
from tensorscript.ir import ops, structure
from tensorscript.ir.dtypes import FLOATS
from tensorscript.ir.types import INT, NumberType, dims_of, dtype_of

_LEAST_TRIPS = 8
_MOST_AXES = 2
_MOST_VALUES = 150
_SHORT = 8  # sums of the axes with factors up to this stay small
_SMALL = 1 << 31  # no sum or product of two such numbers overflows


class _Unfit(Exception):
    """The loop does something that a nest cannot."""


@dataclass
class Write:
    target: SSAValue
    place: Load
    value: Expr


@dataclass
class Trips:
    frame: Frame
    axes: list[Axis] = field(default_factory=list)
    numbers: dict[SSAValue, Expr] = field(default_factory=dict)
    tensors: dict[SSAValue, Tensor] = field(default_factory=dict)
    # Each holds on every trip if it holds on the first and the last.
    assumptions: list[Expr] = field(default_factory=list)
    small: dict[Index, None] = field(default_factory=dict)
    write: Write | None = None

    def tensor(self, value: SSAValue) -> Tensor:
        return self.tensors.get(value) or self.frame.tensor(value)

    def scalar(self, value: SSAValue) -> Expr:
        """A number, or the element of a tensor of rank 0 as it is now."""
        if value in self.numbers:
            return self.numbers[value]
        if isinstance(value.type, NumberType):
            return self.frame.index(value) if value.type == INT else self.frame.expr(value)
        if dims_of(value):
            raise _Unfit
        found = self.tensor(value).at(())
        is_written = self.write and overlaps.is_same_element(found, self.write.place)
        return self.write.value if self.write and is_written else found

    def define(self, name: SSAValue, value: Expr) -> None:
        if isinstance(name.type, NumberType):
            self.numbers[name] = value
        else:
            self.tensors[name] = element(value)

    def read_loop(self, loop: ops.LoopOp) -> None:
        always = all(ops.constant_number(go) is True for go in (loop.go, ops.yielded(loop.body)[0]))
        if loop.results or not (always and loop.is_counted()) or len(self.axes) == _MOST_AXES:
            raise _Unfit
        trips = self._linear(loop.trips)
        if trips.axes or (trips.constant is not None and trips.constant < _LEAST_TRIPS):
            raise _Unfit
        self.axes.append(Axis(trips))
        self.numbers[loop.body.block.args[0]] = Index.of(self.axes[-1])
        self._read(loop.body.block)

    def _read(self, block: Block, guard: Expr | None = None) -> None:
        for op in structure.body_of(block):
            if len(self.numbers) + len(self.tensors) > _MOST_VALUES:
                raise _Unfit
            if isinstance(op, ops.SelectOp):
                self._select(op, is_guarded=guard is not None)
            elif isinstance(op, ops.CheckOp):
                self._assume(self.scalar(op.condition))
            elif isinstance(op, ops.WriteOp):
                self._write(op, guard)
            elif isinstance(op, ops.IfOp):
                self._branch(op, guard)
            elif isinstance(op, ops.LoopOp):
                if self.write or guard or op.next_op is not block.last_op:
                    raise _Unfit
                self.read_loop(op)
            elif len(op.results) == 1 and not dims_of(op.results[0]):
                self.define(op.results[0], self._value(op))
            else:
                raise _Unfit

    def _value(self, op: Operation) -> Expr:
        if isinstance(op, ops.ConstantOp) and (number := op.known_number()) is not None:
            known = Const(number, dtype_of(op.result))
            return Index.of(known) if op.result.type == INT else known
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
        self.tensors[op.result] = source.viewed(
            (*source.sizes[:axis], *source.sizes[axis + 1 :]),
            lambda index: (*index[:axis], position, *index[axis:]),
        )
        if is_guarded and isinstance(source, Stored):
            self.assumptions.append(Known(tir.as_value(source.owner) != abi.UNDEFINED_OWNER))

    def _write(self, op: ops.WriteOp, guard: Expr | None) -> None:
        target = self.tensor(op.target)
        if not isinstance(target, Stored) or target.sizes:
            raise _Unfit
        place, value = target.at(()), self.scalar(op.source)
        if self.write and not overlaps.is_same_element(place, self.write.place):
            raise _Unfit
        if guard is not None:
            value = Apply(ops.WhereOp, [guard, value, self.scalar(op.target)])
        self.assumptions.append(Known(tir.as_value(target.owner) & 1 == 0))
        self.write = Write(op.target, place, value)

    def _branch(self, op: ops.IfOp, guard: Expr | None) -> None:
        condition = self.scalar(op.condition)
        tests = condition, Apply(ops.NotOp, [condition])
        for region, test in zip(op.regions, tests, strict=True):
            self._read(region.block, test if guard is None else Apply(ops.AndOp, [guard, test]))
        for result, *sides in zip(op.results, *map(ops.yielded, op.regions), strict=True):
            is_number = isinstance(result.type, NumberType)
            if not (is_number or self.frame.program.boundaries.is_element(result)):
                raise _Unfit
            self.define(result, Apply(ops.WhereOp, [condition, *map(self.scalar, sides)]))

    def holds(self) -> tir.Value:
        """Test the assumptions."""
        scope, conditions = self.frame.scope(), list(self.assumptions)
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


def read_trips(frame: Frame, loop: ops.LoopOp) -> Trips | None:
    """None unless all that the loop does is to write one element on each trip."""
    trips = Trips(frame)
    try:
        trips.read_loop(loop)
    except _Unfit:
        return None
    return trips if trips.write else None
