"""Reductions, scans and sorting."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from tvm import relax, te, tirx

from tensorscript.backends.relax import formulas, kernels
from tensorscript.backends.relax.emitter import INT, Emitter, as_expr, shape_of, symbols_for
from tensorscript.backends.relax.formulas import Expr, dtype_name
from tensorscript.backends.relax.kernels import ZERO, Stmt, load
from tensorscript.backends.relax.loops import emit_loop
from tensorscript.backends.relax.lowering import Lowering, loose_type, lowers
from tensorscript.backends.relax.rules.arithmetic import cast
from tensorscript.ir import ops
from tensorscript.ir.dtypes import FLOATS, INT_MAX
from tensorscript.ir.types import dims_of, dtype_of

# A running sum of more float32 than this loses too many digits.
LONGEST_SINGLE_SUM = 1024


def accumulator(dtype: str) -> str:
    """The dtype in which a reduction accumulates.

    Narrow elements are combined in 32 bits, which a GPU's threads can also exchange.
    """
    if dtype.endswith(("32", "64")):
        return dtype
    return "float32" if dtype in FLOATS else "int32"


def reduction(combine: str, value: Expr, axes: Sequence[Any], start: Expr) -> Expr:
    reducer = te.comm_reducer(lambda a, b: formulas.combined(combine, a, b), lambda dtype: start)
    return reducer(value, axis=list(axes))


def neutral(combine: str, dtype: str) -> Expr:
    """A reduction's identity for `dtype`, in its accumulator's dtype."""
    if dtype == "bool":
        return formulas.literal(combine == "min", "int32")
    if dtype == accumulator(dtype) or dtype in FLOATS:
        return formulas.identity(combine, accumulator(dtype))
    return formulas.literal(int(formulas.identity(combine, dtype)), "int32")


def finished(emit: Emitter, total: Expr, lengths: Sequence[Any], combine: str, dtype: str) -> Expr:
    """A reduction along axes of these lengths, as `dtype`. TVM leaves one of nothing unset."""
    doubtful = [emit.as_number(size) for size in lengths if not (isinstance(size, int) and size)]
    if not doubtful:
        return cast(emit, total, dtype)

    def element(index: list[Expr], source: Any, *sizes: Expr) -> Expr:
        found = formulas.convert(load(source, index), dtype)
        start = formulas.convert(neutral(combine, dtype), dtype)
        return tirx.Select(tirx.all(*(size > 0 for size in sizes)), found, start)

    return kernels.compute(emit, "unless_empty", shape_of(total), element, total, *doubtful)


@lowers(ops.ReduceOp)
def _reduce(low: Lowering, op: ops.ReduceOp) -> Expr:
    emit, axes, combine, dtype = low.emit, op.axes.data, op.combine.data, dtype_of(op.result)
    if not axes:
        return low[op.source]
    wide, lengths = accumulator(dtype), [low.dims(op.source)[axis] for axis in axes]
    if combine == "add" and dtype in FLOATS:
        count = math.prod(size if isinstance(size, int) else math.inf for size in lengths)
        source = cast(emit, low[op.source], wide if count <= LONGEST_SINGLE_SUM else "float64")
        return finished(emit, emit.bind(relax.op.sum(source, list(axes))), lengths, "add", dtype)

    def element(index: list[Expr], source: Any) -> Expr:
        along = [te.reduce_axis((ZERO, source.shape[axis]), "k") for axis in axes]
        for axis, counter in zip(axes, along, strict=True):
            index.insert(axis, counter.var)
        value = formulas.convert(load(source, index), wide)
        return reduction(combine, value, along, neutral(combine, dtype))

    total = kernels.compute(emit, f"reduce_{combine}", low.shape(op), element, low[op.source])
    return finished(emit, total, lengths, combine, dtype)


@lowers(ops.ScanOp)
def _scan(low: Lowering, op: ops.ScanOp) -> Expr:
    axis, dtype = op.axis.data, dtype_of(op.result)

    def lines(result: Any, source: Any) -> Any:
        dims = list(result.shape)

        def step(point: list[Expr], at: Expr) -> Stmt:
            here, before = ([*point[:axis], i, *point[axis:]] for i in (at, at - 1))
            value = load(source, here)
            total = formulas.combined(op.combine.data, load(result, before), value)
            first, later = (tirx.BufferStore(result, it, here) for it in (value, total))
            return tirx.IfThenElse(tirx.EQ(at, ZERO), first, later)

        def statement(point: list[Expr]) -> Stmt:
            return kernels.repeat(dims[axis], partial(step, point))

        return [*dims[:axis], *dims[axis + 1 :]], statement

    source = cast(low.emit, low[op.source], accumulator(dtype))
    return cast(low.emit, kernels.by_lines(low.emit, "scan", source.ty, lines, source), dtype)


@lowers(ops.ArgSortOp)
def _arg_sort(low: Lowering, op: ops.ArgSortOp) -> Expr:
    """A merge sort, with one kernel for each doubling of the sorted runs."""
    emit, promised = low.emit, dims_of(op.source)
    keys = cast(emit, low[op.source], accumulator(dtype_of(op.source)))
    keys_type = relax.TensorType(None, dtype_name(keys), ndim=len(promised))

    def trip(depth: Expr, outside: Expr, index: Expr, carried: list[Expr]) -> list[Any]:
        order, width = carried
        dims = symbols_for(promised)
        order = emit.with_shape(order, dims)
        values = emit.with_shape(emit.field(outside, 0, keys_type), dims)
        merged = _merge_runs(emit, values, order, width, descending=op.descending.data)
        doubled = emit.number(ops.AddOp, "int64", width, width)
        return [emit.number(ops.LtOp, "bool", doubled, dims[-1]), merged, doubled]

    start = kernels.compute(emit, "positions", shape_of(keys), lambda index: index[-1])
    order, _ = emit_loop(
        emit,
        trip,
        trips=INT_MAX,
        go=True,
        initial=[start, 1],
        types=[loose_type(op.result.type), INT],
        environment=[keys],
        depth=low.depth,
    )
    order = emit.with_shape(order, shape_of(keys))
    return kernels.compute(emit, "first", low.shape(op), lambda at, x: load(x, at), order)


def _is_less(lhs: Expr, rhs: Expr) -> Expr:
    if dtype_name(lhs) not in FLOATS:
        return tirx.LT(lhs, rhs)
    return tirx.Or(tirx.LT(lhs, rhs), tirx.And(tirx.isnan(rhs), tirx.Not(tirx.isnan(lhs))))


def _merge_runs(emit: Emitter, keys: Expr, order: Expr, width: Expr, *, descending: bool) -> Expr:
    """Each element finds its new place by a binary search in the run beside its own."""

    def lines(result: Any, keys: Any, order: Any, width: Expr) -> Any:
        def statement(point: list[Expr]) -> Stmt:
            *row, at = point
            length, mine = result.shape[-1], load(order, point)

            def precedes(other: Expr) -> Expr:
                pair = [load(keys, [*row, position]) for position in (other, mine)]
                first, second = reversed(pair) if descending else pair
                wins = tirx.Select(_is_less(second, first), as_expr(False), other < mine)
                return tirx.Or(_is_less(first, second), wins)

            run = tirx.truncdiv(at, width)
            beside = tirx.min(tirx.bitwise_xor(run, as_expr(1)) * width, length)
            bounds = tirx.decl_buffer((2,), "int64", "bounds", scope="local")
            low, high = load(bounds, [0]), load(bounds, [1])
            middle = tirx.shift_right(low + high, as_expr(1))
            halve = tirx.IfThenElse(
                precedes(load(order, [*row, middle])),
                tirx.BufferStore(bounds, middle + 1, [0]),
                tirx.BufferStore(bounds, middle, [1]),
            )
            place = at - tirx.bitwise_and(run, as_expr(1)) * width + low - beside
            steps = [
                tirx.AllocBuffer(bounds),
                tirx.BufferStore(bounds, beside, [0]),
                tirx.BufferStore(bounds, tirx.min(beside + width, length), [1]),
                tirx.While(low < high, halve),
                tirx.BufferStore(result, mine, [*row, place]),
            ]
            return tirx.SeqStmt(steps)

        return list(result.shape), statement

    return kernels.by_lines(emit, "merge_runs", order.ty, lines, keys, order, width)
