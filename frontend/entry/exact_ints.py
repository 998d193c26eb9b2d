"""Finds the ints whose arithmetic floats do exactly: nothing passes 2**53, and no zero is -0.0."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from xdsl.ir import SSAValue

from tensorscript.ir import ops
from tensorscript.ir.types import INT

# The least and the greatest value.
Range = tuple[float, float]

_EXACT = 2**53
_ANY: Range = (-math.inf, math.inf)
# No size, and no loop's count, gets past this.
_COUNT: Range = (0, 2**40)
_CANDIDATES = [(max(low, -(2**n)), 2**n) for low in (-_EXACT, 0, 1) for n in (53, 26, 12, 6)]
_UNCHANGING = (ops.CastOp, ops.FloorOp, ops.CeilOp, ops.TruncOp, ops.RoundOp)


def exact_range(
    arguments: Sequence[SSAValue],
    derived: Collection[SSAValue],
    joins: Mapping[SSAValue, Sequence[SSAValue]],
) -> tuple[int, int] | None:
    """A range for the arguments, in which the `derived` values are the same as ints and floats."""
    sources = defaultdict(list)
    for source, targets in joins.items():
        for target in targets:
            sources[target].append(source)
    for candidate in _CANDIDATES:
        ranges = _Ranges(dict.fromkeys(arguments, candidate), sources)
        if all(max(map(abs, ranges.of(value))) <= _EXACT for value in derived):
            return candidate
    return None


class _Ranges:
    def __init__(
        self, known: dict[SSAValue, Range], sources: Mapping[SSAValue, Sequence[SSAValue]]
    ) -> None:
        self._known, self._sources = known, sources

    def of(self, value: SSAValue) -> Range:
        if value not in self._known:
            self._known[value] = _ANY  # for a value that a loop computes from itself
            self._known[value] = self._find(value)
        return self._known[value]

    def _hull(self, values: Sequence[SSAValue]) -> Range:
        ends = [end for value in values for end in self.of(value)]
        return min(ends), max(ends)

    def _find(self, value: SSAValue) -> Range:
        op = value.owner
        if value in self._sources:
            return self._hull(self._sources[value])
        if isinstance(op, ops.ConstantOp) and (number := op.known_number()) is not None:
            return (number, number) if math.isfinite(number) else _ANY
        if isinstance(op, ops.SizeOp | ops.LengthOp):
            return _COUNT
        if not isinstance(op, ops.Op):
            is_counter = value.type == INT and isinstance(op.parent_op(), ops.LoopOp)
            return _COUNT if is_counter else _ANY
        if isinstance(op, (*_UNCHANGING, ops.FullOp, ops.ExpandOp)):
            return self.of(op.operands[0])
        if isinstance(op, ops.MinOp | ops.MaxOp | ops.WhereOp):
            return self._hull(op.operands[-2:])
        if not isinstance(op, ops.ElementwiseOp):
            return _ANY
        operands = [self.of(it) for it in op.operands]
        is_exact = all(abs(end) <= _EXACT for it in operands for end in it)
        return _computed(op, operands) if is_exact else _ANY


def _computed(op: ops.ElementwiseOp, operands: Sequence[Range]) -> Range:
    first, last = operands[0], operands[-1]
    if isinstance(op, ops.AddOp):
        return first[0] + last[0], first[1] + last[1]
    if isinstance(op, ops.SubOp):
        return first[0] - last[1], first[1] - last[0]
    if isinstance(op, ops.AbsOp):
        return 0, max(map(abs, first))
    if isinstance(op, ops.NegOp):
        return _product(first, (-1, -1))
    if isinstance(op, ops.MulOp):
        return _product(first, last)
    if isinstance(op, ops.PowOp) and 0 <= last[0] <= last[1] <= 16:
        most = max(1, *map(abs, first)) ** last[1]
        return (-most if first[0] < 0 else int(first[0] > 0)), most
    return _ANY


def _product(first: Range, second: Range) -> Range:
    if any(a[0] <= 0 <= a[1] and b[0] < 0 for a, b in ((first, second), (second, first))):
        return _ANY  # it may be -0.0
    ends = [a * b for a, b in itertools.product(first, second)]
    return min(ends), max(ends)
