"""What each operation needs of its operands, as checks before it."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from xdsl.ir import Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder, loop_body
from tensorscript.ir.dtypes import SIZE_MAX
from tensorscript.ir.locations import error_at
from tensorscript.ir.ops.base import broadcast_shape
from tensorscript.ir.ops.indexing import indexed_shape
from tensorscript.ir.types import INT, NumberType, dims_of
from tensorscript.passes.hardening import routines
from tensorscript.passes.hardening.numbers import Emitter, Number, Term, equal
from tensorscript.passes.legalize.rules import Rules
from tensorscript.passes.sizes.requirements import equal_sizes, fitting_sizes

_ARITHMETIC: dict[type, str] = {ops.AddOp: "add", ops.SubOp: "sub", ops.MulOp: "mul"}
_MOST_DIGITS = 1 << 30


class Checker(Emitter):
    """Emits each operation's checks, by running its shape rule on run-time sizes.

    No tensor has more than `SIZE_MAX` elements.
    """

    def __init__(self, build: Builder) -> None:
        super().__init__(build)
        self.shapes: dict[SSAValue, Sequence[Term]] = {}
        self._name = ""

    def dims(self, tensor: SSAValue) -> Sequence[Term]:
        return self.shapes.get(tensor, ())

    def number(self, value: SSAValue) -> Term:
        if isinstance(constant := ops.constant_number(value), int):
            return constant
        if isinstance(value.owner, ops.SizeOp):
            return self.dims(value.owner.source)[value.owner.axis.data]
        # A back end reasons about sizes and positions as polynomials, which do not wrap.
        pending = [value]
        while pending:
            op = pending.pop().owner
            name = _ARITHMETIC.get(type(op))
            if name and isinstance(op, ops.BinaryOp) and self.is_new("is exact", op.result):
                self.size(self.fits(name, op.lhs, op.rhs))
                pending += op.operands
        return Number(self, value)

    def from_data(self) -> None:
        return None

    def measured(self, tensor: SSAValue) -> list[Term]:
        """The run-time sizes of a tensor whose type can be trusted."""
        return [
            dim if isinstance(dim, int) else self.value(ops.SizeOp, tensor, axis=axis)
            for axis, dim in enumerate(dims_of(tensor))
        ]

    def length(self, items: SSAValue) -> Number:
        return Number(self, self.build.value(ops.LengthOp, items))

    def size(self, *conditions: Term) -> None:
        for condition in conditions:
            self.require(condition, "ValueError", f"the sizes do not fit in {self._name}")

    def index(self, *conditions: Term) -> None:
        for condition in conditions:
            self.require(condition, "IndexError", f"an index is out of bounds in {self._name}")

    def volume(self, shape: Sequence[Term]) -> None:
        """Check that no size is negative, and that their product is not too large.

        In the product, a size of 0 counts as 1.
        """
        self.size(*(size >= 0 for size in shape))
        varying = [size for size in shape if isinstance(size, Number)]
        most = SIZE_MAX // math.prod(max(size, 1) for size in shape if isinstance(size, int))
        self.size(most >= 1, *(size <= most for size in varying))
        if len(varying) > 1:
            # Floats cannot wrap, and are exact up to the bound.
            first, *rest = (self.value(ops.CastOp, self.value(ops.MaxOp, s, 1)) for s in varying)
            self.size(self.value(ops.LeOp, math.prod(rest, start=first), float(most)))

    def check(self, op: Operation) -> Sequence[Term | None]:
        """Emit the operation's checks, and give its result's sizes: None where the data decides."""
        self._name = op.name
        if all(isinstance(t, NumberType) for t in (*op.operand_types, *op.result_types)):
            return ()
        rule = RULES.find(op)
        if rule is None:
            raise error_at(op, f"{op.name} cannot be checked, so untrusted IR may not hold it")
        rule(self, op)
        if not isinstance(op, ops.ReshapeOp):
            self.size(*(equal(*pair) for pair in _pairs(equal_sizes(op, self))))
        shape: Sequence[Any] = op.shape(self) if isinstance(op, ops.ValueOp) else ()
        known = Counter(size for size in shape if size not in (None, 1))
        if known and not any(known <= Counter(self.dims(operand)) for operand in op.operands):
            self.volume(list(known.elements()))
        return shape


def _pairs(pairs: Any) -> list[tuple[Term, Term]]:
    """The size analysis's rules hand on whatever kind of size they are given."""
    return list(pairs)


def _select(checker: Checker, op: ops.SelectOp) -> None:
    index = checker.number(op.index)
    checker.index(index >= 0, index < checker.dims(op.source)[op.axis.data])


def _slice(checker: Checker, op: ops.SliceOp) -> None:
    start, length, step = map(checker.number, op.operands[1:])
    size = checker.dims(op.source)[op.axis.data]
    checker.index(start >= -1, start <= size, length >= 0, length <= size)
    if step == 1:
        checker.index((length <= 0) | ((start >= 0) & (start + length <= size)))
        return
    span = (length - 1) * step
    fits = checker.fits("mul", length - 1, step) & (span >= 0 - start) & (span < size - start)
    checker.index((step < 0) | (step > 0), (length <= 0) | (fits & (start >= 0) & (start < size)))


def _window(checker: Checker, op: ops.WindowOp) -> None:
    length, step = checker.number(op.length), checker.number(op.step)
    checker.size(length >= 0, length <= checker.dims(op.source)[op.axis.data], step >= 1)
    if isinstance(step, int) and step < 1:
        raise error_at(op, "the step of a window must be positive")


def _expand(checker: Checker, op: ops.ExpandOp) -> None:
    for old, new in zip(checker.dims(op.source), op.shape(checker), strict=True):
        if old not in (1, new):
            checker.size(equal(old, new) | equal(old, 1))


def _reshape(checker: Checker, op: ops.ReshapeOp) -> None:
    shape = op.shape(checker)
    checker.volume(shape)
    checker.size(equal(math.prod(shape), math.prod(checker.dims(op.source))))


def _concat(checker: Checker, op: ops.ConcatOp) -> None:
    total: Term = 0
    for part in op.parts:
        total += checker.dims(part)[op.axis.data]
        checker.size(total <= SIZE_MAX)


def _indices(checker: Checker, op: ops.GatherOp | ops.ScatterOp) -> None:
    source, axis = op.operands[0], op.axis.data
    pairs = fitting_sizes(op.indices, broadcast_shape(checker, op.indices), checker)
    checker.size(*(equal(*pair) for pair in _pairs(pairs)))
    for indices, size in zip(op.indices, checker.dims(source)[axis:], strict=False):
        bounds = map(checker.operand, (0 - size, size))
        checker.index(Number(checker, checker.build.value(ops.InRangeOp, indices, *bounds)))


def _scatter(checker: Checker, op: ops.ScatterOp) -> None:
    _indices(checker, op)
    shape = indexed_shape(checker, op.target, op.indices, op.axis.data)
    checker.volume(shape)
    pairs = _pairs(fitting_sizes([op.values], shape, checker))
    checker.size(len(dims_of(op.values)) <= len(shape), *(equal(*pair) for pair in pairs))


def _sliding(checker: Checker, op: ops.SlidingOp, window: Sequence[Term]) -> None:
    settings = op.strides.data, op.dilations.data, op.before.data, op.after.data
    if max(map(max, settings)) > SIZE_MAX:
        raise error_at(op, "a window's setting is too large")
    batch, channels, *space = checker.dims(op.source)
    padded = [size + (a + b) for size, a, b in zip(space, *settings[2:], strict=True)]
    checker.volume([batch, channels, *padded])
    for size, width, dilation in zip(padded, window, op.dilations.data, strict=True):
        checker.size(width >= 1, width - 1 <= (size - 1) // dilation)


def _conv(checker: Checker, op: ops.ConvOp) -> None:
    filters, channels, *window = checker.dims(op.weight)
    groups = op.groups.data
    checker.volume([channels, groups])
    checker.size(equal(filters // groups * groups, filters))
    _sliding(checker, op, window)


def _arg_sort(checker: Checker, op: ops.ArgSortOp) -> None:
    checker.size(checker.number(op.count) <= checker.dims(op.source)[-1])


def _arg_reduce(checker: Checker, op: ops.ArgReduceOp) -> None:
    checker.size(checker.dims(op.source)[op.axis.data] >= 1)


def _item(checker: Checker, op: ops.GetOp | ops.SetOp) -> None:
    index = checker.number(op.index)
    checker.index(index >= 0, index < checker.length(op.operands[0]))


def _truncate(checker: Checker, op: ops.TruncateOp) -> None:
    length = checker.number(op.length)
    checker.index(length >= 0, length <= checker.length(op.target))


def _concat_list(checker: Checker, op: ops.ConcatListOp) -> None:
    build, count, axis = checker.build, checker.length(op.source), op.axis.data
    checker.size(count >= 1)
    shape = checker.measured(build.value(ops.GetOp, op.source, 0))
    body = loop_body([INT])
    with build.inside(body), checker.scope():
        sizes = checker.measured(build.value(ops.GetOp, op.source, body.args[0]))
        extent: Term = 1
        if not op.stack.data:
            extent, _ = sizes.pop(axis), shape.pop(axis)
        total = Number(checker, body.args[1]) + extent
        checker.size(total <= SIZE_MAX, *map(equal, sizes, shape))
        build.add(ops.YieldOp, True, total.value)
    (joined,) = build.add(ops.LoopOp, count.value, True, 0, types=[INT], blocks=[body])
    checker.volume([Number(checker, joined), *shape])


def _format_float(checker: Checker, op: ops.FormatFloatOp) -> None:
    precision = checker.number(op.precision)
    checker.size(precision >= 0, precision <= _MOST_DIGITS)


def _seed(checker: Checker, op: ops.SeedGeneratorOp) -> None:
    if op.family.data != "generator":
        checker.size(*(size >= 1 for key in op.keys for size in checker.dims(key)))


def _sample(checker: Checker, op: ops.DrawSampleOp) -> None:
    checker.size(checker.number(op.count) <= checker.number(op.population))


# Their operands' sizes must be equal as `equal_sizes` says, and their results not too large.
_NEED_NO_MORE = (
    *(ops.ElementwiseOp, ops.DeclaredOp, ops.FullOp, ops.IotaOp, ops.CopyOp, ops.ContiguousOp),
    *(ops.SizeOp, ops.ItemOp, ops.MemoryQueryOp, ops.InRangeOp, ops.NonzeroOp, ops.WriteOp),
    ops.DequantizeOp,
    *(ops.UnsqueezeOp, ops.TransposeOp, ops.DiagonalOp, ops.MatmulOp, ops.ReduceOp, ops.ScanOp),
    *(ops.ListOp, ops.LengthOp, ops.SameListOp, ops.AppendOp, ops.FromListOp, ops.ToListOp),
    *(ops.IdentityOp, ops.CheckOp, ops.PrintOp, ops.ParseFloatOp, ops.RandomOp),
    *(ops.DrawingOp, ops.GlobalGeneratorOp),
)
RULES: Rules[Callable[[Checker, Any], None]] = Rules()
RULES |= routines.RULES
RULES |= {
    **dict.fromkeys(_NEED_NO_MORE, lambda checker, op: None),
    ops.SelectOp: _select,
    ops.SliceOp: _slice,
    ops.WindowOp: _window,
    ops.ExpandOp: _expand,
    ops.ReshapeOp: _reshape,
    ops.ConcatOp: _concat,
    ops.GatherOp: _indices,
    ops.ScatterOp: _scatter,
    ops.ConvOp: _conv,
    ops.PoolOp: lambda checker, op: _sliding(checker, op, op.window.data),
    ops.ArgSortOp: _arg_sort,
    ops.ArgReduceOp: _arg_reduce,
    ops.GetOp: _item,
    ops.SetOp: _item,
    ops.TruncateOp: _truncate,
    ops.ConcatListOp: _concat_list,
    ops.FormatFloatOp: _format_float,
    ops.SeedGeneratorOp: _seed,
    ops.DrawSampleOp: _sample,
}
