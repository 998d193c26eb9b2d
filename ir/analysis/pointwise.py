"""Finds whether a graph treats all elements of its tensors alike, wherever they stand."""

from xdsl.ir import Block, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import ListType, TensorType, dims_of

_REPEATING = (ops.ExpandOp, ops.UnsqueezeOp, ops.ReshapeOp, ops.ElementwiseOp)


def is_pointwise(graph: Graph) -> bool:
    """Whether each element of a result comes from the same element of each input, and no other.

    That is for inputs of one shape, with no axis so short that it could be broadcast.
    """
    if any(isinstance(it.type, ListType) for it in (*graph.inputs, *graph.outputs)):
        return False
    given = [*filter(_has_axes, graph.inputs)]
    varying = set(given)
    if not (given and _follow(graph.block, varying, len(dims_of(given[0])))):
        return False
    return all(it in varying and it not in given for it in graph.outputs if _has_axes(it))


def _has_axes(value: SSAValue) -> bool:
    return isinstance(value.type, TensorType) and value.type.rank > 0


def _is_uniform(value: SSAValue, rank: int) -> bool:
    """Whether it is one number, however often repeated."""
    if not _has_axes(value):
        return True
    op, dims = value.owner, dims_of(value)
    if len(dims) > rank:
        return False
    if all(dim == 1 for dim in dims):
        return True
    return isinstance(op, (*_REPEATING, ops.FullOp)) and all(
        _is_uniform(it, rank) for it in op.operands
    )


def _follow(block: Block, varying: set[SSAValue], rank: int) -> bool:
    """Add the values that the block computes from these. False unless it is element by element."""
    for op in structure.body_of(block):
        if isinstance(op, ops.CompositeOp):
            if not _follow(op.body.block, varying, rank):
                return False
            pairs = zip(ops.yielded(op.body), op.results, strict=True)
            varying.update([result for value, result in pairs if value in varying])
        elif op.regions or not isinstance(op, ops.Op) or op.WRITES:
            return False
        elif not (varying.isdisjoint(op.operands) or isinstance(op, ops.SizeOp)):
            is_pointwise = isinstance(op, ops.ElementwiseOp | ops.CopyOp | ops.ExpandOp)
            if not (
                is_pointwise and all(it in varying or _is_uniform(it, rank) for it in op.operands)
            ):
                return False
            varying.update(op.results)
    return True
