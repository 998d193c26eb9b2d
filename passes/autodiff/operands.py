"""Lays out once, before a loop, the matrices by which each of its trips multiplies."""

from xdsl.ir import Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit.boundary import may_be_absent
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import dims_of
from tensorscript.passes.rewriter import is_contiguous

# In elements. A larger matrix comes from memory on each trip, whatever its order.
_LARGEST = 1 << 20


def lay_out_operands(graph: Graph) -> None:
    """A weight that is being trained cannot be packed when compiling, as a constant is."""
    products = [op for op in graph.module.walk() if isinstance(op, ops.MatmulOp)]
    products = [
        op for op in products if isinstance(op.parent_op(), ops.LoopOp) and _is_small(op.rhs)
    ]
    if not products:
        return
    aliases, made = AliasDb(graph), dict[tuple[SSAValue, bool, Operation], SSAValue]()
    present = set(graph.inputs) - set(may_be_absent(graph))
    for op in products:
        matrix, loop = op.rhs, op.parent_op()
        assert loop is not None
        is_turned = False
        while isinstance(view := matrix.owner, ops.TransposeOp):
            matrix, is_turned = view.source, is_turned ^ bool(view.order.data[0])
        is_fixed = not loop.is_ancestor(matrix.owner) and not aliases.is_written_inside(
            matrix, loop
        )
        is_there = matrix in present or isinstance(matrix.owner, ops.TensorOp)
        if not (is_fixed and is_there) or (is_contiguous(matrix) and not is_turned):
            continue
        if (key := (matrix, is_turned, loop)) not in made:
            build = Builder.before(loop)
            turned = build.value(ops.TransposeOp, matrix, order=(1, 0)) if is_turned else matrix
            made[key] = build.value(ops.ContiguousOp, turned)
        op.operands[1] = made[key]


def _is_small(matrix: SSAValue) -> bool:
    dims = [dim for dim in dims_of(matrix) if isinstance(dim, int) and dim > 1]
    return len(dims) == len(dims_of(matrix)) == 2 and dims[0] * dims[1] <= _LARGEST
