"""Rewrites, in the graph, the operations that Relax has no single kernel for."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, SSAValue

from tensorscript.backends.interpreter.elementwise import convert
from tensorscript.ir import ops
from tensorscript.ir.builder import Builder, Operand, loop_body
from tensorscript.ir.dtypes import INT_MAX, INTEGERS
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import NumberType, dims_of, dtype_of, type_of_tensor

# Marks a `ts.scattered` whose source nothing else uses, so that it needs no copy.
FILLS = "relax.fills"

# Each gives the value that takes the place of the result, or None to leave the operation.
Expansions = dict[type[Operation], Callable[[Builder, Any], SSAValue | None]]


def expand_operations(graph: Graph) -> None:
    _apply(graph, _EXPANSIONS)
    _apply(graph, {ops.FullOp: _constant_scalar})


def _apply(graph: Graph, expansions: Expansions) -> None:
    for op in list(graph.module.walk()):
        expansion = expansions.get(type(op))
        if expansion is not None and (new := expansion(Builder.before(op), op)) is not None:
            op.results[0].replace_all_uses_with(new)
            structure.erase(op)


def _loop(
    build: Builder, trips: Operand, initial: Sequence[Operand], trip: Callable[..., Sequence[Any]]
) -> Sequence[SSAValue]:
    """`trip(index, *carried)` gives whether to go on, and the new carried values."""
    values = [*map(build.operand, initial)]
    types = [value.type for value in values]
    with build.inside(loop_body(types)) as body:
        build.add(ops.YieldOp, *trip(*body.args))
    return build.add(ops.LoopOp, trips, True, *values, types=types, blocks=[body])


def _scalar(build: Builder, number: Operand, dtype: str = "int64") -> SSAValue:
    return build.value(ops.FullOp, number, dtype=dtype, kind="array")


def _fill(build: Builder, target: SSAValue, values: SSAValue, at: SSAValue, axis: int) -> SSAValue:
    filled = build.value(ops.ScatteredOp, target, values, at, axis=axis, combine="set")
    assert isinstance(filled.owner, Operation)
    filled.owner.attributes[FILLS] = UnitAttr()
    return filled


def _all(build: Builder, mask: SSAValue) -> SSAValue:
    axes = tuple(range(len(dims_of(mask))))
    return build.value(ops.ItemOp, build.value(ops.ReduceOp, mask, axes=axes, combine="min"))


def _constant_scalar(build: Builder, op: ops.FullOp) -> SSAValue | None:
    """A constant needs no kernel."""
    number = ops.constant_number(op.value)
    if number is None or op.sizes:
        return None
    with np.errstate(all="ignore"):
        return build.array(convert(number, dtype_of(op.result)))


def _in_range(build: Builder, op: ops.InRangeOp) -> SSAValue:
    above = build.value(ops.LeOp, _scalar(build, op.low), op.indices)
    below = build.value(ops.LtOp, op.indices, _scalar(build, op.high))
    return _all(build, build.value(ops.AndOp, above, below))


def _nonzero(build: Builder, op: ops.NonzeroOp) -> SSAValue:
    """The true positions go to their ranks, and the others to one spare place at the end."""
    ones = build.value(ops.CastOp, op.mask, dtype="int64")
    total = build.value(ops.ReduceOp, ones, axes=(0,), combine="add")
    count = build.value(ops.ItemOp, total)
    ranks = build.value(ops.SubOp, build.value(ops.ScanOp, ones, axis=0, combine="add"), ones)
    places = build.value(ops.WhereOp, op.mask, ranks, total)
    room = build.value(ops.FullOp, 0, build.value(ops.AddOp, count, 1), dtype="int64", kind="array")
    positions = build.value(ops.IotaOp, build.size(op.mask, 0), dtype="int64", kind="array")
    return build.value(ops.SliceOp, _fill(build, room, positions, places, 0), 0, count, 1, axis=0)


def _arg_reduce(build: Builder, op: ops.ArgReduceOp) -> SSAValue:
    x, axis = op.source, op.axis.data
    best = build.value(ops.ReduceOp, x, axes=(axis,), combine=op.combine.data)
    hits = build.value(ops.EqOp, x, build.value(ops.UnsqueezeOp, best, axis=axis))
    if dtype_of(x).startswith("float"):
        hits = build.value(ops.OrOp, hits, build.value(ops.NeOp, x, x))
    positions = build.value(ops.IotaOp, build.size(x, axis), dtype="int64", kind="array")
    for later in range(1, len(dims_of(x)) - axis):
        positions = build.value(ops.UnsqueezeOp, positions, axis=later)
    candidates = build.value(ops.WhereOp, hits, positions, _scalar(build, INT_MAX))
    return build.value(ops.ReduceOp, candidates, axes=(axis,), combine="min")


def _integer_power(build: Builder, op: ops.PowOp) -> SSAValue | None:
    """By squaring, until no exponent has a bit left."""
    dtype, on_numbers = dtype_of(op.result), isinstance(op.result.type, NumberType)
    if dtype not in INTEGERS:
        return None
    zero, one = (build.operand(n) if on_numbers else _scalar(build, n, dtype) for n in (0, 1))

    def trip(index: SSAValue, result: SSAValue, square: SSAValue, bits: SSAValue) -> list[Any]:
        is_odd = build.value(ops.EqOp, build.value(ops.AndOp, bits, one), one)
        result = build.value(ops.WhereOp, is_odd, build.value(ops.MulOp, result, square), result)
        bits = build.value(ops.ShiftRightOp, bits, one)
        spent = build.value(ops.EqOp, bits, zero)
        go = build.value(ops.NotOp, spent if on_numbers else _all(build, spent))
        return [go, result, build.value(ops.MulOp, square, square), bits]

    ones = build.value(ops.WhereOp, build.value(ops.EqOp, op.lhs, op.rhs), one, one)
    return _loop(build, 64, [ones, op.lhs, build.value(ops.MaxOp, op.rhs, zero)], trip)[0]


def _from_list(build: Builder, op: ops.FromListOp) -> SSAValue:
    dtype, length = dtype_of(op.result), build.value(ops.LengthOp, op.source)

    def trip(index: SSAValue, vector: SSAValue) -> list[Any]:
        item = _scalar(build, build.value(ops.GetOp, op.source, index), dtype)
        return [True, _fill(build, vector, item, _scalar(build, index), 0)]

    room = build.value(ops.FullOp, 0, length, dtype=dtype, kind="array")
    return _loop(build, length, [room], trip)[0]


def _to_list(build: Builder, op: ops.ToListOp) -> SSAValue:
    def trip(index: SSAValue, items: SSAValue) -> list[Any]:
        item = build.value(ops.ItemOp, build.value(ops.SelectOp, op.source, index, axis=0))
        return [True, build.value(ops.AppendedOp, items, item)]

    empty = build.add(ops.ListOp, types=[op.result.type])
    return _loop(build, build.size(op.source, 0), empty, trip)[0]


def _concat_list(build: Builder, op: ops.ConcatListOp) -> SSAValue:
    axis, length = op.axis.data, build.value(ops.LengthOp, op.source)

    def part(index: Operand) -> SSAValue:
        item = build.value(ops.GetOp, op.source, index)
        return build.value(ops.UnsqueezeOp, item, axis=axis) if op.stack.data else item

    def measure(index: SSAValue, total: SSAValue) -> list[Any]:
        return [True, build.value(ops.AddOp, total, build.size(part(index), axis))]

    def place(index: SSAValue, joined: SSAValue, start: SSAValue) -> list[Any]:
        item = part(index)
        size = build.size(item, axis)
        steps = build.value(ops.IotaOp, size, dtype="int64", kind="array")
        places = build.value(ops.AddOp, steps, _scalar(build, start))
        return [True, _fill(build, joined, item, places, axis), build.value(ops.AddOp, start, size)]

    first = part(0)
    sizes = [build.size(first, at) for at in range(type_of_tensor(first).rank)]
    sizes[axis] = length if op.stack.data else _loop(build, length, [0], measure)[0]
    room = build.value(ops.FullOp, 0, *sizes, dtype=dtype_of(first), kind="array")
    return _loop(build, length, [room, 0], place)[0]


def _dequantize(build: Builder, op: ops.DequantizeOp) -> SSAValue:
    if op.scales is None:
        return build.value(ops.CastOp, op.codes, dtype="float32")
    *leading, groups = (int(dim or 0) for dim in dims_of(op.scales))
    codes, last = op.codes, len(leading) + 1
    if op.bits.data == 4:
        pairs = build.value(ops.UnsqueezeOp, codes, axis=last)
        halves = build.value(ops.ShiftRightOp, pairs, build.array(np.array([0, 4], "uint8")))
        codes = build.value(ops.AndOp, halves, _scalar(build, 15, "uint8"))
    grouped = build.value(ops.ReshapeOp, codes, *leading, groups, ops.GROUP)
    items, scales = (build.value(ops.CastOp, it, dtype="float32") for it in (grouped, op.scales))
    items = build.value(ops.SubOp, items, _scalar(build, 2 ** (op.bits.data - 1), "float32"))
    items = build.value(ops.MulOp, items, build.value(ops.UnsqueezeOp, scales, axis=last))
    rows = build.value(ops.ReshapeOp, items, *leading, groups * ops.GROUP)
    return build.value(ops.SliceOp, rows, 0, op.length.data, 1, axis=last - 1)


_EXPANSIONS: Expansions = {
    ops.DequantizeOp: _dequantize,
    ops.InRangeOp: _in_range,
    ops.NonzeroOp: _nonzero,
    ops.ArgReduceOp: _arg_reduce,
    ops.PowOp: _integer_power,
    ops.FromListOp: _from_list,
    ops.ToListOp: _to_list,
    ops.ConcatListOp: _concat_list,
}
