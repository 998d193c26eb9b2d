"""Lowers attention to one kernel, with the formula of its scores and an epilogue."""

from collections.abc import Sequence
from functools import partial

from tensorscript.backends.cpu.kernels.indices import ceil_div
from tensorscript.backends.cuda.launches import Launcher, count_of
from tensorscript.backends.cuda.printer import Printer
from tensorscript.backends.cuda.schedules.products import TILE
from tensorscript.backends.native.passes.attention import AttendOp
from tensorscript.backends.native.plan.expressions import ZERO, Axis, Const, Expr, Index, Reduce
from tensorscript.backends.native.plan.nests import Nest, Produced
from tensorscript.backends.native.plan.reductions import factors_of
from tensorscript.backends.native.plan.tensors import Formula, broadcast_at
from tensorscript.backends.native.rules.formulas import define


def attend(launcher: Launcher, op: AttendOp) -> None:
    frame = launcher.frame
    dtype, run = frame.stored(op.rhs).dtype, partial(_run, launcher, op)
    formula = Formula(dtype, frame.sizes_of(op), lambda index: Produced(dtype, index, run))
    define(frame, op.result, formula)


def _queries_and_keys(scores: Expr, rows: Sequence[Axis], key: Axis) -> tuple[Reduce, Expr, Expr]:
    """The product that the scores are built around. If there is none, an empty one stands in."""
    if (found := factors_of(scores)) and found[0].dtype == scores.dtype:
        queries, keys = sorted(found[1:], key=lambda factor: key in factor.axes)
        if key not in queries.axes and keys.axes.isdisjoint(rows):
            return found[0], queries, keys
    zero = Const(0, scores.dtype)
    return Reduce("add", [Axis(ZERO)], zero), zero, zero


def _run(launcher: Launcher, op: AttendOp, node: Produced, nest: Nest) -> None:
    frame, body = launcher.frame, Printer()
    *leading, down, across = map(Index.of, node.children)
    batch = [axis for position in leading for axis in position.axes]
    rows, columns, key = [*down.axes], [*across.axes], Axis(frame.dims(op.lhs)[-1])
    scores = broadcast_at(frame.tensor(op.lhs), (*leading, down, Index.of(key)))
    values = broadcast_at(frame.stored(op.rhs), (*leading, Index.of(key), across))
    dot, queries, keys = _queries_and_keys(scores, rows, key)
    arguments = [
        *map(body.count, (batch, rows, [key], dot.bound)),
        body.function([batch, rows, dot.bound], lambda: body.value(queries)),
        body.function([batch, [key], dot.bound], lambda: body.value(keys)),
        body.function([batch, rows, [key]], lambda: body.value(scores), [dot]),
        body.function([batch, [key], columns], lambda: body.value(values)),
        body.function([batch, rows, columns], lambda: body.store(nest.place, nest.value), [node]),
    ]
    settings = f"{node.dtype}, {count_of(columns).constant}, {str(op.is_safe is not None).lower()}"
    body.line(f"attend<{settings}>({', '.join(arguments)});")
    launcher.source.include("products")
    batches, height = (frame.evaluate(count_of(axes)) for axes in (batch, rows))
    launcher.kernel("attention", body, batches * ceil_div(height, TILE))
