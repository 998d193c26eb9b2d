"""Decides how a tensor is passed into a loop, out of a branch, or into a function.

A tensor of rank 0 whose memory nothing can observe crosses as its element. Any other
crosses as a descriptor, which leaves out the strides that are known to be dense.
"""

from xdsl.ir import Block, Operation, SSAValue

from tensorscript.backends.native.plan.arguments import (
    is_long,
    is_one_pass,
    is_order_unseen,
    is_read_in_place,
    is_read_interleaved,
    real_parts,
)
from tensorscript.backends.native.plan.fork_footprints import is_fork
from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.analysis.origins import joins
from tensorscript.ir.analysis.suspensions import is_stream, suspensions
from tensorscript.ir.graph import Graph
from tensorscript.ir.signature import specs
from tensorscript.ir.types import ListType, TensorType, dims_of


class Boundaries:
    """The analysis of how each tensor is passed across the graph's joins and calls."""

    def __init__(self, graph: Graph, aliases: AliasDb, *, shares_memory: bool) -> None:
        self._aliases = aliases
        # Whether the host can read tensors, and so may keep one of rank 0 in a register.
        self.shares_memory = shares_memory
        operations = list(graph.module.walk())
        lists = [value for value in graph.inputs if isinstance(value.type, ListType)]
        handed = map(
            aliases.contained_storages,
            [*graph.outputs, *aliases.shown, *filter(aliases.has_writers, lists)],
        )
        self._handed_back = frozenset().union(*handed)
        steady = self._steady_arguments(graph, operations)
        self._dense: dict[SSAValue, int] = {}
        is_reentrant = any(
            isinstance(op, ops.CallOp) and op.callee == graph.entry.sym_name for op in operations
        )
        forked = [op.function() for op in operations if isinstance(op, ops.CallOp) and is_fork(op)]
        for function in graph.functions.values():
            has_one_caller = function in forked or (function is graph.entry and not is_reentrant)
            for argument in function.body.block.args:
                is_copied = has_one_caller and (self.is_value(argument) or argument in steady)
                is_copied = is_copied and not is_read_in_place(argument)
                self._dense[argument] = len(dims_of(argument)) if is_copied else 0
        # A stream's caller may write these between two items, so they are then packed again.
        self.repacked = {it for it in steady if self._dense[it]}
        for packed in _contiguous_arguments(graph) if is_stream(graph) else ():
            self.repacked.discard(packed)
            self._dense[packed] = len(dims_of(packed))
        stays = shares_memory and not is_stream(graph)
        given = real_parts(it.spec for it in graph.schema.parameters) if stays else ()
        self.complex_parts: set[SSAValue] = {graph.inputs[at + n] for at in given for n in (0, 1)}
        # Those whose strides are made to be twice those of C order.
        self.interleaved = {
            v for v in self.complex_parts if self._dense[v] and is_read_interleaved(v)
        }
        # Those that are in C order, with their elements any one distance apart.
        is_brief = stays and is_one_pass(graph.entry, is_complex=bool(self.complex_parts))
        self.evenly_spaced = {v for v in graph.inputs if is_brief and self._dense[v] and is_long(v)}
        # Those that may be read in Fortran's order as if it were C's, if they all have it.
        grids = [v for v in graph.inputs if len(dims_of(v)) > 1 and is_long(v)]
        are_values = stays and bool(grids) and all(self._dense[v] for v in grids)
        self.orderless = grids if are_values and is_order_unseen(grids) else []
        self._dense.update(dict.fromkeys(self.interleaved | self.evenly_spaced, 0))
        while self._lower_densities(operations):
            pass

    def _steady_arguments(self, graph: Graph, operations: list[Operation]) -> set[SSAValue]:
        """The tensor arguments of a stream that only its caller writes, and that stay inside."""
        if not is_stream(graph):
            return set()
        aliases = self._aliases
        written = (op.operands[0] for op in operations if isinstance(op, ops.Op) and op.WRITES)
        items = (it for op in suspensions(graph) for it in op.arguments)
        unsteady = self._handed_back.union(
            *map(aliases.storages, written), *map(aliases.contained_storages, items)
        )
        tensors = (it for it in graph.inputs if isinstance(it.type, TensorType))
        return {it for it in tensors if unsteady.isdisjoint(aliases.storages(it))}

    def is_value(self, value: SSAValue) -> bool:
        """Whether a copy in any layout would serve as well: nothing writes it or hands it out."""
        if not isinstance(value.type, TensorType) or self._aliases.has_writers(value):
            return False
        if not self._aliases.escapes(value):
            return True
        return self._handed_back.isdisjoint(self._aliases.storages(value))

    def is_element(self, value: SSAValue) -> bool:
        """Whether a join's result, or a carried value, is passed in a register."""
        found = value.type
        if not isinstance(found, TensorType) or found.rank or self._aliases.has_writers(value):
            return False
        if not self.shares_memory:
            return False
        if found.kind == "scalar" or self.is_value(value):
            return True
        # The caller may see it, but no other memory through it.
        roots = self._aliases.roots(value)
        return all(isinstance(root.owner, Operation) and not dims_of(root) for root in roots)

    def grows(self, op: Operation) -> bool:
        """Whether it adds to a carried tensor, and may leave room to do so again in place."""
        if not (isinstance(op, ops.ConcatOp) and isinstance(block := op.parts[0].owner, Block)):
            return False
        *outer, size = dims_of(op.result)[: op.axis.data + 1]
        if not isinstance(block.parent_op(), ops.LoopOp) or isinstance(size, int):
            return False
        return all(dim == 1 for dim in outer) or self.is_value(op.result)

    def dense_axes(self, value: SSAValue) -> int:
        """How many of the last axes have the strides of C order, by the dialect's rules."""
        return self._dense.get(value, len(dims_of(value)))

    def _lower_densities(self, operations: list[Operation]) -> bool:
        """One round of a fixed point that starts from the hope that all is dense."""
        has_changed = False
        for op in operations:
            found = [(name, self.dense_axes(value)) for value, name in joins(op)]
            if not op.regions:
                found += [(result, self._density(op)) for result in op.results if dims_of(result)]
            if isinstance(op, ops.CallOp) and is_fork(op):
                pairs = zip(op.arguments, op.function().args, strict=True)
                found += [(name, 0) for v, name in pairs if self.dense_axes(v) < len(dims_of(v))]
            for value, dense in found:
                if dense < self.dense_axes(value):
                    self._dense[value] = dense
                    has_changed = True
        return has_changed

    def _density(self, op: Operation) -> int:
        result = op.results[0]
        if isinstance(op, ops.GetOp | ops.CallOp):
            return 0
        if isinstance(op, ops.ConcatOp) and self.grows(op):
            outer = dims_of(result)[: op.axis.data]
            return len(dims_of(result)) - len(outer) * any(dim != 1 for dim in outer)
        if not isinstance(op, ops.ViewOp | ops.ReshapeOp):
            return len(dims_of(result))
        dense, rank = self.dense_axes(op.source), len(dims_of(op.source))
        if isinstance(op, ops.ReshapeOp):
            return len(dims_of(result)) if dense == rank or self.is_value(result) else 0
        if isinstance(op, ops.UnsqueezeOp):
            return dense + int(dense >= rank - op.axis.data)
        if isinstance(op, ops.SelectOp | ops.SliceOp):
            keeps_axis = isinstance(op, ops.SliceOp) and ops.constant_number(op.step) == 1
            return min(dense, rank - 1 - int(op.axis.data) + keeps_axis)
        if isinstance(op, ops.TransposeOp):
            moved = [axis for axis, source in enumerate(op.order.data) if axis != source]
            return min(dense, rank - 1 - max(moved, default=-1))
        return 0


def _contiguous_arguments(graph: Graph) -> list[SSAValue]:
    """The plain tensors that the signature asks to be so. A complex one's parts still have gaps."""
    schema = graph.schema
    given = *(it.spec for it in schema.parameters), *schema.state.fields
    is_plain = [isinstance(spec, specs.Tensor) for spec in given for _ in spec.leaves]
    return [graph.inputs[at] for at in schema.contiguous if is_plain[at]]
