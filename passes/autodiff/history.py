"""The operations that have run before a request, and which of their operands are overwritten."""

from collections.abc import Iterable
from functools import cached_property

from xdsl.ir import Block, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.analysis.origins import is_allocated, viewed
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.edit.companions import after
from tensorscript.ir.graph import Graph
from tensorscript.ir.ops.base import references
from tensorscript.ir.types import TensorType, innermost_type


class History:
    """The operations from the first definition of some values up to `end`, in order.

    They may lie in the blocks around `end`. Each has run, and its results can be used at `end`.
    """

    def __init__(self, end: Operation, values: Iterable[SSAValue]) -> None:
        self.end = end
        self.operations: list[Operation] = []
        # The branches and loops that `end` is in, and that start after the first definition.
        self.entered: list[Operation] = []
        missing, op = set(values), end
        while missing:
            if op.prev_op is not None:
                self.operations.append(op := op.prev_op)
                missing.difference_update(op.results)
                continue
            assert op.parent is not None
            missing.difference_update(op.parent.args)
            if missing:
                parent = op.parent_op()
                assert parent is not None
                self.entered.append(op := parent)
        self.operations.reverse()
        self.start = op

    @cached_property
    def _earlier(self) -> set[Operation | Block]:
        """The owners of the values that exist at its start."""
        found: set[Operation | Block] = set()
        for op in self.start, *structure.ancestors(self.start):
            found.update(filter(None, [op.parent]))
            while op.prev_op is not None:
                found.add(op := op.prev_op)
        return found

    def after(self, value: SSAValue) -> Builder:
        """A builder for just after the value is defined, or for the start if that is later."""
        return Builder.before(self.start) if value.owner in self._earlier else after(value)

    def is_repeated(self) -> bool:
        """Whether `end` may run several times after one run of the first operations."""
        return any(isinstance(op, ops.LoopOp) for op in self.entered)


def loops_around(op: Operation) -> set[Operation]:
    return {parent for parent in structure.ancestors(op) if isinstance(parent, ops.LoopOp)}


def loops_around_value(value: SSAValue) -> set[Operation]:
    owner = value.owner
    return loops_around(structure.first_op(owner) if isinstance(owner, Block) else owner)


def function_of(op: Operation) -> Operation:
    return [op, *structure.ancestors(op)][-2]


class Overwrites:
    """Tells which memory changes between an operation and the backward pass, which is at `end`.

    Unlike the alias database, it takes the tensors that PyTorch passes to be apart. Where they are
    not, PyTorch refuses the backward pass.
    """

    def __init__(self, graph: Graph, end: Operation) -> None:
        self.aliases = AliasDb(graph)
        self._end = end
        # It finds the writers of calls when first asked, which must be before the graph changes.
        written = next(filter(self.aliases.has_writers, self.aliases.flow.nodes), None)
        if written is not None:
            self.aliases.writers(written)

    def is_overwritten(self, value: SSAValue, op: Operation) -> bool:
        """Whether what the value holds when `op` has run may have changed by then."""
        aliases = self.aliases
        if not references([value]) or not aliases.has_writers(value):
            return False
        if not aliases.knows(value) or op not in aliases.spans:
            return True
        return any(
            self._may_come_between(writer, op, value) and self._may_reach(writer, value)
            for writer in aliases.writers(value)
        )

    def is_constant(self, value: SSAValue) -> bool:
        """Whether nothing ever writes it."""
        aliases = self.aliases
        if not references([value]) or not aliases.has_writers(value):
            return True
        return aliases.knows(value) and not any(
            self._may_reach(writer, value) for writer in aliases.writers(value)
        )

    def _may_reach(self, writer: Operation, value: SSAValue) -> bool:
        aliases = self.aliases
        found = innermost_type(value.type)
        is_torch = isinstance(found, TensorType) and found.kind == "torch"
        if not (is_torch and isinstance(writer, ops.Op) and writer.WRITES):
            return True
        return not aliases.roots(writer.operands[0]).isdisjoint(aliases.roots(value))

    def _may_come_between(self, writer: Operation, op: Operation, value: SSAValue) -> bool:
        spans, end = self.aliases.spans, self._end
        root, loops = viewed(value)[-1], loops_around(writer)
        is_direct = (
            _is_new(root) and bool(writer.operands) and viewed(writer.operands[0])[-1] is root
        )
        if function_of(op) is not function_of(end):
            if not is_direct:
                return True
        elif function_of(writer) is not function_of(op):
            # The call stands for it.
            return False
        elif (loops & loops_around(end)) - loops_around(op):
            return True
        elif spans[writer][0] > spans[end][0]:
            return False
        if spans[writer][0] > spans[op][1]:
            return True
        # A later trip writes other memory, if each trip makes its own.
        later = (loops & loops_around(op)) - loops_around(end)
        return bool(later - loops_around_value(root) if is_direct else later)


def _is_new(value: SSAValue) -> bool:
    name = ops.composite_name(value.owner)
    return is_allocated(value) or (name is not None and not ops.COMPOSITES[name].is_transient)
