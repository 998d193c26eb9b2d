"""Reading and writing at positions that tensors give."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tvm import tirx

from tensorscript.backends.relax import formulas, kernels
from tensorscript.backends.relax.emitter import as_expr
from tensorscript.backends.relax.expansions import FILLS
from tensorscript.backends.relax.formulas import Expr
from tensorscript.backends.relax.kernels import Stmt, load, load_broadcast
from tensorscript.backends.relax.lowering import Lowering, lowers
from tensorscript.ir import ops
from tensorscript.ir.ops.base import broadcast_shape


def _chosen(indices: Sequence[Any], index: Sequence[Expr], sizes: Sequence[Expr]) -> list[Expr]:
    """Each index tensor's element, counted from the start."""
    found = [load_broadcast(tensor, index) for tensor in indices]
    return [tirx.Select(at < 0, at + size, at) for at, size in zip(found, sizes, strict=False)]


@lowers(ops.GatherOp)
def _gather(low: Lowering, op: ops.GatherOp) -> Expr:
    axis = op.axis.data

    def element(index: list[Expr], source: Any, *indices: Any) -> Expr:
        end = axis + max(len(tensor.shape) for tensor in indices)
        middle = _chosen(indices, index[axis:end], list(source.shape)[axis:])
        return load(source, [*index[:axis], *middle, *index[end:]])

    return kernels.compute(low.emit, "gather", low.shape(op), element, *low.operands(op))


@lowers(ops.ScatteredOp)
def _scattered(low: Lowering, op: ops.ScatteredOp) -> Expr:
    """Each point of the axes that are not indexed takes its values in order, so none races."""
    axis, count, combine = op.axis.data, len(op.indices), op.combine.data
    in_place = FILLS in op.attributes

    def lines(result: Any, source: Any, values: Any, *rest: Any) -> Any:
        indices, places, dims = rest[:count], list(rest[count:]), list(result.shape)
        indexed = dims[axis : axis + count]

        def statement(point: list[Expr]) -> Stmt:
            def at(middle: Sequence[Expr]) -> list[Expr]:
                return [*point[:axis], *middle, *point[axis:]]

            def copy(index: list[Expr]) -> Stmt:
                return tirx.BufferStore(result, load(source, at(index)), at(index))

            def store(index: list[Expr]) -> Stmt:
                target, value = (
                    at(_chosen(indices, index, indexed)),
                    load_broadcast(values, at(index)),
                )
                if combine != "set":
                    value = formulas.combined(combine, load(result, target), value)
                return tirx.BufferStore(result, value, target)

            stores = _each(places, store)
            return stores if in_place else tirx.SeqStmt([_each(indexed, copy), stores])

        return [*dims[:axis], *dims[axis + count :]], statement

    operands = [*low.operands(op), *map(as_expr, broadcast_shape(low, op.indices))]
    return kernels.by_lines(
        low.emit, "scatter", operands[0].ty, lines, *operands, in_place=in_place
    )


def _each(dims: Sequence[Expr], statement: Callable[[list[Expr]], Stmt]) -> Stmt:
    count = math.prod(dims, start=as_expr(1))
    return kernels.repeat(count, lambda position: statement(kernels.unravel(position, dims)))
