"""Common subexpression elimination, unless a write or the caller could tell the difference."""

from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.ir import Block, Operation

from tensorscript.ir import ops
from tensorscript.ir.graph import Graph
from tensorscript.ir.ops.base import references
from tensorscript.ir.ops.derivatives import AGAIN
from tensorscript.ir.types import ListType, TensorType
from tensorscript.passes.base import GraphPass
from tensorscript.passes.rewriter import Rewriter, is_contiguous, knows_as_much

Table = dict[Hashable, ops.Op]


@dataclass(frozen=True)
class CommonSubexpressions(GraphPass):
    """The pass that eliminates common subexpressions."""

    name = "ts-cse"

    def run(self, graph: Graph) -> None:
        merge_common_subexpressions(graph)


def merge_common_subexpressions(graph: Graph) -> bool:
    rewriter = Rewriter(graph)
    merger = _Merger(rewriter, _barriers(graph))
    for function in graph.functions.values():
        merger.block(function.body.block, {})
    return rewriter.finish()


def _barriers(graph: Graph) -> set[Operation]:
    """The stream operations, and all that hold one."""
    found = graph.find_all(ops.StreamOp.name)
    for op in found:
        found += filter(None, [op.parent_op()])
    return set(found)


def _key(op: Operation) -> Hashable | None:
    if isinstance(op, ops.CompositeOp):
        name = ops.composite_name(op)
        return (name, *op.operands) if name and not ops.is_transient(op) else None
    if not isinstance(op, ops.ValueOp) or op.ORDERED or isinstance(op, ops.ConcatListOp):
        return None
    found = op.result.type
    if isinstance(found, ListType) and op.ALIASING is ops.Aliasing.FRESH:
        return None
    commutes = isinstance(op, ops.ElementwiseOp) and op.COMMUTATIVE
    operands = frozenset(op.operands) if commutes else tuple(op.operands)
    declared = isinstance(op, ops.DeclaredOp) or not isinstance(found, TensorType)
    outline = (found.kind, found.dtype) if isinstance(found, TensorType) and not declared else found
    properties = frozenset(op.properties.items()) if op.properties else None
    marks = AGAIN in op.attributes, ops.UNFILLED in op.attributes
    return type(op), operands, outline, properties, marks


class _Merger:
    def __init__(self, rewriter: Rewriter, barriers: set[Operation]) -> None:
        self._rewriter = rewriter
        # Since the alias database was made, these have taken over a result that escapes.
        self._escaping: set[Operation] = set()
        # Work is merged only within a stretch that has no stream operation.
        self._barriers, self._stretch = barriers, 0

    def block(self, block: Block, table: Table) -> None:
        shadowed: list[tuple[Hashable, ops.Op | None]] = []
        for op in block.ops:
            if op in self._barriers:
                self._stretch += 1
            for region in op.regions:
                # A back end may replace a composite's body, so nothing should lean on it.
                self.block(region.block, {} if isinstance(op, ops.CompositeOp) else table)
            if (key := _key(op)) is None:
                continue
            assert isinstance(op, ops.Op)
            if self._stretch and not isinstance(op, ops.DeclaredOp):
                key = key, self._stretch
            earlier = table.get(key)
            if earlier is not None and self._claim(earlier, op):
                self._rewriter.replace(op, earlier.results)
            else:
                shadowed.append((key, earlier))
                table[key] = op
        for key, earlier in reversed(shadowed):
            if earlier is None:
                del table[key]
            else:
                table[key] = earlier

    def _claim(self, earlier: ops.Op, later: ops.Op) -> bool:
        """Whether `earlier` can do the work of `later`, which it is then taken to do."""
        kept, dropped = earlier.results[0], later.results[0]
        if not knows_as_much(kept.type, dropped.type):
            return False
        if isinstance(later, ops.ViewOrCopyOp) and is_contiguous(later.source):
            return True
        composite = isinstance(later, ops.CompositeOp)
        for read in references(later.operands) if composite else later.read_operands():
            if self._rewriter.aliases.is_written_between(read, earlier, later):
                return False
        shares = (ops.Aliasing.VIEW, ops.Aliasing.ITEM, ops.Aliasing.CONSTANT)
        if later.ALIASING in shares or not isinstance(dropped.type, TensorType):
            return True
        aliases = self._rewriter.aliases
        if aliases.has_writers(kept) or aliases.has_writers(dropped):
            return False
        if not aliases.escapes(dropped):
            return True
        if aliases.escapes(kept) or earlier in self._escaping or earlier.parent is not later.parent:
            return False
        self._escaping.add(earlier)
        return True
