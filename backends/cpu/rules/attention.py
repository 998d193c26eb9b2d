"""Lowers attention, with the formula of its scores before the softmax and an epilogue after."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tensorscript.backends.cpu.kernels.attention import Head, attend
from tensorscript.backends.cpu.kernels.indices import unravel
from tensorscript.backends.cpu.launches import launch
from tensorscript.backends.cpu.nests import Epilogue
from tensorscript.backends.cpu.passes.narrow_products import MAY_ROUND
from tensorscript.backends.cpu.rules import matmuls
from tensorscript.backends.cpu.vectorize.scope import Scope
from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.host.processor import Rule
from tensorscript.backends.native.passes.attention import AttendOp
from tensorscript.backends.native.plan.expressions import Axis, Expr, Load, Reduce, product
from tensorscript.backends.native.plan.kernels import Parts
from tensorscript.backends.native.plan.nests import Nest
from tensorscript.backends.native.plan.reductions import sum_of_products
from tensorscript.backends.native.rules.attention import Attention, define_attention


def _attend(frame: FunctionLowering, op: AttendOp) -> None:
    may_round = MAY_ROUND in op.attributes and "avx512bf16" in tir.current_target().features
    define_attention(frame, op, partial(_run, frame, may_round))


def _factors(scores: Expr, row: Axis | None, key: Axis) -> tuple[Reduce, Load, Load] | None:
    """The product of queries and keys, if the scores are built around one."""
    if (found := sum_of_products(scores)) is None:
        return None
    node, *loads = found
    queries, keys = sorted(loads, key=lambda load: key in load.axes)
    if (
        key in queries.axes
        or key not in keys.axes
        or row in keys.axes
        or node.dtype != scores.dtype
    ):
        return None
    steps = [load.offset.step(axis) for load in loads for axis in (row, key, *node.bound) if axis]
    return (node, queries, keys) if all(s is not None and not s.axes for s in steps) else None


def _run(frame: FunctionLowering, may_round: bool, work: Attention, nest: Nest) -> None:
    node, batch, key, scores, values = work.node, work.batch, work.key, work.scores, work.values
    row, (column,), outer_axes = next(iter(work.rows), None), work.columns, [*batch, *work.rows]
    factors = _factors(scores, row, key)
    given = factors[0] if factors else Expr(node.dtype)
    before = Epilogue.of(frame, Nest((), nest.place, scores), given, [*outer_axes, key])
    after = Epilogue.of(frame, nest, node, [*outer_axes, column])

    def head(outer: Scope, number: tir.Value) -> Head:
        positions = unravel(number, [matmuls.size_in(outer, axis.extent) for axis in batch])
        scope = outer.inside(dict(zip(batch, positions, strict=True)))

        def through(method: Callable[..., Any], along: Axis) -> Callable[..., Any]:
            return lambda at, first, vector, mask: method(
                scope, {along: first} | ({row: at} if row else {}), along, vector, mask
            )

        matrices = None
        if factors:
            (inner,), queries, keys = factors[0].bound, *factors[1:]
            left, right = (
                matmuls.matrix_in(scope, queries, row, inner),
                matmuls.matrix_in(scope, keys, inner, key),
            )
            matrices = left, right, matmuls.size_in(scope, inner.extent)
        assert isinstance(values, Load)
        weighed = matmuls.matrix_in(scope, values, key, column)
        return Head(matrices, through(before.compute, key), weighed, through(after.store, column))

    def emit(scope: Scope) -> None:
        extents = (
            product(axis.extent for axis in batch),
            product(a.extent for a in work.rows),
            key.extent,
        )
        batches, rows, keys = (matmuls.size_in(scope, extent) for extent in extents)
        width, is_safe = column.extent.constant or 0, work.is_safe
        attend(
            batches,
            rows,
            keys,
            width,
            node.dtype,
            partial(head, scope),
            is_safe=is_safe,
            may_round=may_round,
        )

    operands = [values, *(factors[0].children if factors else ())]
    parts: Parts = {
        "batch": batch,
        "rows": work.rows,
        "keys": [key],
        "columns": [column],
        "operands": operands,
        "scores": [before.value],
        **after.parts,
    }
    launch(
        frame, "attend", parts, emit, " ".join(["safe"] * work.is_safe + ["bfloat16"] * may_round)
    )


RULES: dict[type, Rule] = {AttendOp: _attend}
