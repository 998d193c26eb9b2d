"""Finds the float parameters for which an int, or an `np.float64`, gives the same result.

Such a number is followed through the graph. It must end up in values that are floats of one type
whichever it was, and never be returned, kept or printed as it came.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from xdsl.ir import Operation, SSAValue

from tensorscript.frontend.entry.exact_ints import exact_range
from tensorscript.ir import ops
from tensorscript.ir.analysis.gradient_flow import passed_on
from tensorscript.ir.analysis.origins import traverse
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import FLOAT, INT, ListType, NumberType, TensorType, dtype_of

_ROUNDING = (ops.FloorOp, ops.CeilOp, ops.TruncOp, ops.RoundOp)
_CHOOSING = (ops.MinOp, ops.MaxOp, ops.WhereOp)
# An int's is exact at any size, where a float's has been rounded.
_REMAINDERS = (ops.FloorDivOp, ops.ModOp, ops.RemOp)
_FORWARDING = (ops.YieldOp, ops.LoopOp, ops.CallOp)


def _is_float(value: SSAValue) -> bool:
    return isinstance(value.type, NumberType | TensorType) and "float" in dtype_of(value)


def _makes_floats(op: Operation) -> bool:
    is_function = isinstance(op, ops.FloatUnaryOp) and not isinstance(op, _ROUNDING)
    return is_function or isinstance(op, ops.DivOp | ops.Atan2Op | ops.CopysignOp)


class FloatUses:
    """An analysis of how a graph uses its float arguments."""

    def __init__(self, graph: Graph) -> None:
        self._operations = list(graph.module.walk())
        # Where a loop, a branch or a call hands each value on to.
        self._joins: dict[SSAValue, list[SSAValue]] = defaultdict(list)
        for op in self._operations:
            if isinstance(op, ops.RegionOp | ops.CallOp):
                for source, target in passed_on(op):
                    self._joins[source].append(target)
        self._maybe_int = self._find_maybe_ints([it for it in graph.inputs if it.type == FLOAT])

    def _find_maybe_ints(self, arguments: list[SSAValue]) -> set[SSAValue]:
        """The floats of the graph that Python might have as ints, if the arguments were."""
        pending = [*arguments]
        for op in self._operations:
            pending += [it for it in op.results if _is_float(it) and self._starts_as_int(op)]
        found: set[SSAValue] = set()
        while pending:
            if (value := pending.pop()) not in found:
                found.add(value)
                pending += self._joins.get(value, ())
                for op in (use.operation for use in value.uses):
                    if isinstance(op, ops.ValueOp) and _is_float(op.result):
                        pending += [op.result] if self._keeps_ints(op, found) else []
        return found

    def _starts_as_int(self, op: Operation) -> bool:
        if isinstance(op, ops.ConstantOp):
            values = op.array() if (number := op.known_number()) is None else np.array(number)
            return bool((values == values.round()).all())
        if isinstance(op, ops.CastOp | ops.FullOp):
            return not _is_float(op.operands[0])
        return isinstance(op, ops.GetOp | ops.FromListOp) and op.operands[0].type == ListType(FLOAT)

    def _keeps_ints(self, op: ops.ValueOp, ints: set[SSAValue]) -> bool:
        if isinstance(op, _CHOOSING) and op.result.type == FLOAT:
            return True
        return not _makes_floats(op) and all(it in ints for it in op.operands if _is_float(it))

    def takes_int(self, argument: SSAValue) -> bool:
        is_absorbed = self._is_absorbed(argument, as_int=True) and not self._may_count(argument)
        return is_absorbed and self.int_range([argument]) is not None

    def int_range(self, arguments: Sequence[SSAValue]) -> tuple[int, int] | None:
        """The least and the greatest int that these may be, for floats to compute as ints do."""
        derived = self._derived(arguments, self._maybe_int.__contains__)
        # Python divides two ints exactly, even one that a float would round.
        users = (use.operation for it in derived if it.type == FLOAT for use in it.uses)
        derived |= {
            other
            for op in users
            if isinstance(op, ops.DivOp)
            for other in op.operands
            if other in self._maybe_int and not isinstance(other.owner, ops.ConstantOp)
        }
        return exact_range(arguments, derived, self._joins)

    def may_fail_on(self, argument: SSAValue) -> bool:
        """Whether Python may raise for arithmetic on it, where NumPy gives inf or NaN."""
        derived = self._derived([argument], lambda it: it.type == FLOAT)
        failing = (ops.DivOp, ops.PowOp, *_REMAINDERS)
        return any(isinstance(it.owner, failing) for it in derived)

    def _derived(
        self, arguments: Sequence[SSAValue], keeps: Callable[[SSAValue], bool]
    ) -> set[SSAValue]:
        """The arguments, and what is computed from them by way of values that it `keeps`."""

        def following(value: SSAValue) -> list[SSAValue]:
            users = (it.operation for it in value.uses)
            results = (op.result for op in users if isinstance(op, ops.ValueOp))
            return [*self._joins.get(value, ()), *filter(keeps, results)]

        return set(traverse(arguments, following))

    def takes_float64(self, argument: SSAValue) -> bool:
        return self._is_absorbed(argument, as_int=False)

    def _may_count(self, argument: SSAValue) -> bool:
        """Whether it may give a size, as in `arange`, whose dtype then follows its type."""
        seen = self._derived(
            [argument],
            lambda it: isinstance(it.owner, ops.ElementwiseOp) and it.type in (FLOAT, INT),
        )
        return any(isinstance(use.operation, ops.IotaOp) for it in seen for use in it.uses)

    def _is_absorbed(self, argument: SSAValue, *, as_int: bool) -> bool:
        pending, seen = [argument], set()
        while pending:
            if (value := pending.pop()) in seen:
                continue
            seen.add(value)
            pending += self._joins.get(value, ())
            for use in value.uses:
                affected = self._affected(value, use.operation, use.index, as_int=as_int)
                if affected is None:
                    return False
                pending += affected
        return True

    def _affected(
        self, value: SSAValue, op: Operation, index: int, *, as_int: bool
    ) -> Iterable[SSAValue] | None:
        """The results whose type depends on the value's, or None if more than a type does."""
        if isinstance(op, (*_FORWARDING, ops.CompositeOp, ops.IfOp)):
            return ()
        if isinstance(op, ops.CheckOp):
            return None if index else ()
        if isinstance(op, ops.WriteOp | ops.ScatterOp):
            return () if index and _is_float(op.operands[0]) else None
        if isinstance(op, ops.FullOp):
            found = op.result.type
            assert isinstance(found, TensorType)
            is_same = found.kind == "torch" or found.dtype == "float64"
            return (op.result,) if as_int else () if is_same else None
        if isinstance(op, ops.ExpandOp):
            return (op.result,)
        if not isinstance(op, ops.ElementwiseOp):
            return None
        if not as_int:
            is_converted = isinstance(op, ops.CastOp) and op.result.type == INT
            return () if is_converted else (op.result,)
        if op.result in self._maybe_int:
            return None if isinstance(op, _REMAINDERS) else (op.result,)
        if isinstance(value.type, NumberType) or _makes_floats(op):
            return ()
        # As a tensor, it must meet one that is surely of floats, and take that one's dtype.
        others = [it for it in op.operands if _is_float(it) and it not in self._maybe_int]
        is_number = isinstance(value.type, TensorType) and not value.type.rank
        return () if others and is_number else None
