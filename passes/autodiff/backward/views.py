"""Takes a contribution to the gradient of a view back to the view's operand."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from xdsl.ir import Operation

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import dims_of
from tensorscript.passes.autodiff.contributions import Contribution, Piece, Product, dense
from tensorscript.passes.autodiff.expressions import Expr, concat, either
from tensorscript.passes.sizes import analyze_sizes


class Views:
    """The transposes of the views among some operations. Make it before the graph changes."""

    def __init__(self, graph: Graph, operations: Iterable[Operation], build: Builder) -> None:
        self._build = build
        # For each expand, the axes that it stretches only if their size turns out to be 1.
        self._open: dict[Operation, list[int]] = {
            op: [at for at, dim in enumerate(dims_of(op.source)) if not isinstance(dim, int)]
            for op in operations
            if isinstance(op, ops.ExpandOp)
        }
        if any(self._open.values()):
            sizes = analyze_sizes(graph)
            for op, axes in self._open.items():
                old, new = sizes.dims(op.operands[0]), sizes.dims(op.results[0])
                axes[:] = [at for at in axes if not old or old[at] != new[at]]

    def pulled(self, op: Operation, part: Contribution, *, is_plain: bool) -> Contribution:
        """`is_plain` says that it is a view in which no two elements share their memory."""
        if isinstance(part, Product) and isinstance(op, ops.TransposeOp) and op.order.data[0]:
            return Product(part.right, part.left)
        if isinstance(part, Piece) and is_plain:
            return replace(part, views=(op, *part.views))
        build = self._build
        g, source = dense(part, Expr(build, op.results[0])), Expr(build, op.operands[0])
        if isinstance(op, ops.SelectOp) and source.dims[op.axis.data] == 1:
            return g.unsqueeze(op.axis.data)
        if isinstance(op, ops.SelectOp | ops.SliceOp | ops.DiagonalOp):
            return Piece(g, (op,))
        if isinstance(op, ops.UnsqueezeOp):
            return g.select(op.axis.data, 0)
        if isinstance(op, ops.TransposeOp):
            return _permuted(g, [op.order.data.index(axis) for axis in range(g.rank)])
        if isinstance(op, ops.ReshapeOp):
            return g.reshape(source.shape)
        if isinstance(op, ops.WindowOp):
            axis = op.axis.data
            places = g.iota(g.size(axis)).spread(1) * Expr(build, op.step) + g.iota(g.size(-1))
            return Piece(g.move(-1, axis + 1), indices=(places,), axis=axis)
        if isinstance(op, ops.ExpandOp):
            g = g.summed_to(source.dims)
            for axis in self._open[op]:
                is_same = Expr(build, op.sizes[axis]).equals(source.size(axis))
                g = either(is_same, partial(lambda it: it, g), partial(g.sum, axis))
        return g


def _permuted(g: Expr, order: list[int]) -> Expr:
    """The transposed tensor. The parts of a concatenation go straight to their places."""
    op = g.value.owner
    if not isinstance(op, ops.ConcatOp) or g.value.uses or order[-1] != g.rank - 1:
        return g.permute(order)
    return concat([Expr(g.build, it).permute(order) for it in op.parts], order.index(op.axis.data))
