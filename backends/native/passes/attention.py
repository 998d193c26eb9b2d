"""Finds `softmax(scores) @ values`, whose kernel never holds all the scores at once."""

from collections.abc import Sequence
from typing import cast

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def

from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.ops.base import Size, Sizes, TensorOp
from tensorscript.ir.types import TensorType, dims_of, dtype_of
from tensorscript.passes.legalize.inline import inline_composites, inline_regions
from tensorscript.passes.softmax import Softmax, find_softmax

_WIDTHS = range(8, 257)
_FEWEST_KEYS = 16


@irdl_op_definition
class AttendOp(TensorOp):
    """Attention: `ts.matmul` of the softmax of `lhs`. Only the native back ends have it."""

    name = "native.attend"
    lhs = operand_def(TensorType)
    rhs = operand_def(TensorType)
    # Whether a row that is all minus infinity has weights of 0, and not NaN.
    is_safe = opt_prop_def(UnitAttr)

    def shape(self, sizes: Sizes) -> Sequence[Size]:
        return ops.MatmulOp.shape(cast(ops.MatmulOp, self), sizes)


def inline_all_but_attention(graph: Graph) -> None:
    """Inline the composites, apart from each softmax that `fuse_attention` is likely to take."""
    kept = {op for _, found in _matches(graph) if _varies(found.source) for op in found.operations}
    inline_regions(graph, lambda op: isinstance(op, ops.CompositeOp) and op not in kept)


def fuse_attention(graph: Graph, fewest_queries: int = 0) -> None:
    """Make a `native.attend` of each softmax and product, and inline the other composites."""
    matches = _matches(graph)
    aliases = AliasDb(graph) if matches else None
    for op, found in matches:
        assert aliases is not None
        read = found.source, *(link.results[0] for link in found.operations)
        queries = dims_of(op.lhs)[-2]
        is_large = not isinstance(queries, int) or queries >= fewest_queries
        if is_large and not any(map(aliases.has_writers, read)):
            fused = AttendOp.create(operands=[found.source, op.rhs], result_types=op.result_types)
            fused.is_safe = UnitAttr() if found.is_safe else None
            op.result.replace_all_uses_with(Builder.before(op).insert(fused).result)
            for link in (op, *found.operations):
                structure.erase(link)
    inline_composites(graph)


def _matches(graph: Graph) -> list[tuple[ops.MatmulOp, Softmax]]:
    products = (op for op in graph.module.walk() if isinstance(op, ops.MatmulOp) and _fits(op))
    return [(op, found) for op in products if (found := _softmax_before(op))]


def _fits(op: ops.MatmulOp) -> bool:
    *_, keys, width = dims_of(op.rhs)
    values = op.rhs
    while isinstance(values.owner, ops.ViewOp):
        values = values.owner.source
    if isinstance(values.owner, ops.WeightOp) or (isinstance(keys, int) and keys < _FEWEST_KEYS):
        return False
    return width in _WIDTHS and dtype_of(op.result) in ("float32", "float64")


def _softmax_before(op: ops.MatmulOp) -> Softmax | None:
    """The softmax that is its left operand, with any copies of that, if nothing else uses it."""
    weights, copies = op.lhs, list[Operation]()
    while isinstance(copy := weights.owner, ops.CopyOp | ops.CastOp):
        if dtype_of(copy.source) != dtype_of(weights):
            return None
        copies.append(copy)
        weights = copy.source
    found = find_softmax(weights)
    if (
        found is None
        or op.rhs is op.lhs
        or any(it.parent is not op.parent for it in found.operations)
    ):
        return None
    chain = [*copies, *found.operations]
    users = {use.operation for link in chain for use in link.results[0].uses}
    return found._replace(operations=chain) if users <= {op, *chain} else None


def _varies(value: SSAValue) -> bool:
    """Whether it depends on more than constants. If not, it is better computed when compiling."""
    pending, seen = [value], set[SSAValue]()
    while pending:
        if not isinstance(op := pending.pop().owner, ops.ValueOp):
            return True
        pending += set(op.operands) - seen
        seen.update(op.operands)
    return False
