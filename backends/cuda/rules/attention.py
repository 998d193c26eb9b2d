"""Lowers attention to one kernel, with the formula of its scores and an epilogue."""

from collections.abc import Sequence
from functools import partial

from tensorscript.backends.cpu.kernels.indices import ceil_div
from tensorscript.backends.cuda.launches import Launcher, count_of
from tensorscript.backends.cuda.printer import Printer
from tensorscript.backends.cuda.schedules.products import TILE
from tensorscript.backends.native.passes.attention import AttendOp
from tensorscript.backends.native.plan.expressions import ZERO, Axis, Const, Expr, Reduce
from tensorscript.backends.native.plan.nests import Nest
from tensorscript.backends.native.plan.reductions import factors_of
from tensorscript.backends.native.rules.attention import Attention, define_attention


def attend(launcher: Launcher, op: AttendOp) -> None:
    define_attention(launcher.frame, op, partial(_run, launcher))


def _queries_and_keys(scores: Expr, rows: Sequence[Axis], key: Axis) -> tuple[Reduce, Expr, Expr]:
    """The product that the scores are built around. If there is none, an empty one stands in."""
    if (found := factors_of(scores)) and found[0].dtype == scores.dtype:
        queries, keys = sorted(found[1:], key=lambda factor: key in factor.axes)
        if key not in queries.axes and keys.axes.isdisjoint(rows):
            return found[0], queries, keys
    zero = Const(0, scores.dtype)
    return Reduce("add", [Axis(ZERO)], zero), zero, zero


def _run(launcher: Launcher, work: Attention, nest: Nest) -> None:
    frame, body, node = launcher.frame, Printer(), work.node
    batch, rows, columns, key = work.batch, work.rows, work.columns, work.key
    scores, values = work.scores, work.values
    dot, queries, keys = _queries_and_keys(scores, rows, key)
    arguments = [
        *map(body.count, (batch, rows, [key], dot.bound)),
        body.function([batch, rows, dot.bound], lambda: body.value(queries)),
        body.function([batch, [key], dot.bound], lambda: body.value(keys)),
        body.function([batch, rows, [key]], lambda: body.value(scores), [dot]),
        body.function([batch, [key], columns], lambda: body.value(values)),
        body.function([batch, rows, columns], lambda: body.store(nest.place, nest.value), [node]),
    ]
    settings = f"{node.dtype}, {count_of(columns).constant}, {str(work.is_safe).lower()}"
    body.line(f"attend<{settings}>({', '.join(arguments)});")
    launcher.source.include("products")
    batches, height = (frame.evaluate(count_of(axes)) for axes in (batch, rows))
    launcher.kernel("attention", body, batches * ceil_div(height, TILE))
