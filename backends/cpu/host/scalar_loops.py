"""Runs a loop that fills a tensor one element at a time as a vector loop.

The body is read once with the trip number as an axis. Before the loop, native code tests
what that reading assumed: that the checks hold on the first trip and the last, and so on all,
and that no trip reads what another writes. If not, the loop runs as it was written.
"""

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
from tensorscript.backends.cpu.host.nests import Nest
from tensorscript.backends.runtime import abi
from tensorscript.ir import ops, structure
from tensorscript.ir.dtypes import FLOATS
from tensorscript.ir.types import INT, NumberType, dims_of, dtype_of

_LEAST_TRIPS = 8
_MOST_OPERATIONS = 150
_SMALL = 1 << 31  # no sum or product of two such numbers overflows


class _Unfit(Exception):
    """The loop does something that a nest cannot."""


@dataclass
class _Write:
    target: SSAValue
    place: Load
    value: Expr


@dataclass
class _Trip:
    frame: Frame
    axis: Axis
    numbers: dict[SSAValue, Expr] = field(default_factory=dict)
    tensors: dict[SSAValue, Tensor] = field(default_factory=dict)
    # Each holds on every trip if it holds on the first and the last.
    assumptions: list[Expr] = field(default_factory=list)
    small: dict[Index, None] = field(default_factory=dict)
    write: _Write | None = None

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

    def read(self, block: Block, guard: Expr | None = None) -> None:
        for op in structure.body_of(block):
            if isinstance(op, ops.SelectOp):
                self._select(op, is_guarded=guard is not None)
            elif isinstance(op, ops.CheckOp):
                self._assume(self.scalar(op.condition))
            elif isinstance(op, ops.WriteOp):
                self._write(op, guard)
            elif isinstance(op, ops.IfOp):
                self._branch(op, guard)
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
        step = node.step(self.axis) if isinstance(node, Index) else None
        return step is not None and not any(isinstance(n, Load) for n in walk([node]))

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
        is_order = function in (ops.LtOp, ops.LeOp) and all(
            map(self._is_linear, condition.children)
        )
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
        self.write = _Write(op.target, place, value)

    def _branch(self, op: ops.IfOp, guard: Expr | None) -> None:
        condition = self.scalar(op.condition)
        for region, test in zip(
            op.regions, (condition, Apply(ops.NotOp, [condition])), strict=True
        ):
            self.read(region.block, test if guard is None else Apply(ops.AndOp, [guard, test]))
        for result, *sides in zip(op.results, *map(ops.yielded, op.regions), strict=True):
            if not isinstance(
                result.type, NumberType
            ) and not self.frame.program.boundaries.is_element(result):
                raise _Unfit
            self.define(result, Apply(ops.WhereOp, [condition, *map(self.scalar, sides)]))

    def holds(self) -> tir.Value:
        """Test the assumptions."""
        scope, conditions = self.frame.scope(), list(self.assumptions)
        for number in self.small:
            if (
                any(atom is not self.axis for atom in number.children)
                or max(map(abs, number.terms.values()), default=0) > _LEAST_TRIPS
            ):
                for part in (number, number.step(self.axis) or ZERO):
                    conditions += [
                        Apply(ops.LtOp, [Index.of(-_SMALL), part]),
                        Apply(ops.LtOp, [part, Index.of(_SMALL)]),
                    ]
        found = tir.as_value(True)
        for end in (ZERO, self.axis.extent - 1):
            for condition in replace(conditions, {self.axis: end}):
                found &= scope.value(condition)
        return found


def _is_candidate(loop: ops.LoopOp) -> bool:
    trips = ops.constant_number(loop.trips)
    if loop.results or not loop.is_counted() or (trips is not None and trips < _LEAST_TRIPS):
        return False
    always = all(ops.constant_number(go) is True for go in (loop.go, ops.yielded(loop.body)[0]))
    return always and len(list(loop.walk())) <= _MOST_OPERATIONS


def as_nest(frame: Frame, loop: ops.LoopOp) -> tuple[tir.Value, Nest] | None:
    """A nest, and the test of whether it does in this run what the loop does."""
    if not _is_candidate(loop):
        return None
    trip = _Trip(frame, Axis(frame.index(loop.trips)))
    trip.numbers[loop.body.block.args[0]] = Index.of(trip.axis)
    try:
        trip.read(loop.body.block)
    except _Unfit:
        return None
    if trip.write is None or (step := trip.write.place.offset.step(trip.axis)) in (None, ZERO):
        return None
    place, value = trip.write.place, trip.write.value
    reads = overlaps.reads_of(frame, trip.write.target, [value])
    reads = [load for load in reads if not overlaps.is_same_element(load, place)]
    if any(overlaps.distance(load, place) is not None for load in reads):
        return None
    trips = frame.register(loop.trips)
    fits = (trips >= _LEAST_TRIPS) & (trips < _SMALL // (2 * _LEAST_TRIPS)) & trip.holds()
    fits &= (frame.evaluate(step) != 0) & overlaps.are_apart(frame, place, reads)
    return fits, Nest([trip.axis], place, value)
