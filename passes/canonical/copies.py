"""Drops copies that nothing could tell from their originals."""

from xdsl.ir import Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.analysis.origins import is_allocated
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import ListType, TensorType, dtype_of
from tensorscript.passes.rewriter import Rewriter, knows_as_much


def drop_needless_copies(graph: Graph) -> bool:
    copies = [op for op in graph.module.walk() if _is_copy(op)]
    rewriter = Rewriter(graph)
    # These come first, since they change who writes what, and the alias database comes after.
    for op in copies:
        if _is_last_owner(op):
            rewriter.replace(op, [op.operands[0]])
    for op in copies:
        if op.parent is not None and _is_unnoticed(op, rewriter.aliases):
            rewriter.replace(op, [op.operands[0]])
    return rewriter.finish()


def _is_copy(op: Operation) -> bool:
    if not isinstance(op, ops.CopyOp | ops.CastOp | ops.ConcatOp) or len(op.operands) != 1:
        return False
    source, result = op.operands[0], op.results[0]
    if not isinstance(result.type, TensorType) or dtype_of(source) != dtype_of(result):
        return False
    in_composite = isinstance(op.parent_op(), ops.CompositeOp)
    return knows_as_much(source.type, result.type) and not in_composite


def _is_fresh(value: SSAValue) -> bool:
    return is_allocated(value) and not isinstance(value.owner, ops.GlobalGeneratorOp)


def _is_last_owner(op: Operation) -> bool:
    """Whether the original is new memory that was made only to be copied."""
    source = op.operands[0]
    return _is_fresh(source) and source.has_one_use() and source.owner.parent is op.parent


def _is_unnoticed(op: Operation, aliases: AliasDb) -> bool:
    source, result = op.operands[0], op.results[0]
    if aliases.has_writers(result) or aliases.escapes(result):
        return False
    if not aliases.is_written_after(source, op):
        return True
    # The original changes later, so each user must have finished with it by then.
    return all(
        isinstance(user := use.operation, ops.ValueOp)
        and user.ALIASING is ops.Aliasing.FRESH
        and not isinstance(user.result.type, ListType)
        and not aliases.is_written_between(source, op, user)
        for use in result.uses
    )
