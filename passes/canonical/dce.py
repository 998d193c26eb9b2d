"""Dead code elimination: removes all that no result, exception or outside effect depends on.

Liveness spreads from those, so a value that only feeds itself around a loop is dead, and so
is a write to memory that nothing live reads.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb, Storage
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import ENTRY, Graph
from tensorscript.ir.types import ListType
from tensorscript.passes.base import GraphPass


@dataclass(frozen=True)
class DeadCode(GraphPass):
    """The pass that removes dead code."""

    name = "ts-dce"

    def run(self, graph: Graph) -> None:
        remove_dead_code(graph)


def remove_dead_code(graph: Graph) -> bool:
    changed = _remove_uncalled(graph)
    live = _Liveness(graph)
    for function in graph.functions.values():
        changed |= _sweep(function.body.block, live)
    used = {op.key.data for op in live.operations if isinstance(op, ops.WeightOp)}
    for key in graph.weights.keys() - used:
        del graph.weights[key]
    return changed


def _remove_uncalled(graph: Graph) -> bool:
    functions = graph.functions
    if len(functions) == 1:
        return False
    called = [functions.pop(ENTRY)]
    for function in called:
        for op in function.walk():
            if isinstance(op, ops.CallOp) and op.callee.data in functions:
                called.append(functions.pop(op.callee.data))
    for function in functions.values():
        structure.erase(function)
    return bool(functions)


class _Liveness:
    def __init__(self, graph: Graph) -> None:
        self.operations: set[Operation] = set()
        self.values: set[SSAValue] = set()
        self._pending: list[Operation | SSAValue] = []
        self._waiting: dict[Storage, list[Operation]] = defaultdict(list)
        writes: list[Operation] = []
        for function in graph.functions.values():
            self._pending.append(structure.terminator(function.body.block))
            self._find_effects(function.body.block, writes)
        self._aliases = AliasDb(graph) if writes else None
        for write in writes:
            assert self._aliases is not None
            if self._aliases.escapes(write.operands[0]):
                self._pending.append(write)
            else:
                for storage in self._aliases.written_by(write):
                    self._waiting[storage].append(write)
        while self._pending:
            found = self._pending.pop()
            if isinstance(found, SSAValue):
                self._mark_value(found)
            elif found not in self.operations:
                self._mark_operation(found)

    def _find_effects(self, block: Block, writes: list[Operation]) -> None:
        for op in block.ops:
            for region in op.regions:
                self._find_effects(region.block, writes)
            if not isinstance(op, ops.Op):
                self._pending.append(op)
            elif op.WRITES and not op.ORDERED:
                writes.append(op)
            elif op.ORDERED or (isinstance(op, ops.LoopOp) and not op.is_counted()):
                self._pending.append(op)
            elif not op.results and ops.composite_name(op) == "saved":
                self._pending.append(op)  # A backward pass may yet check it.

    def _mark_operation(self, op: Operation) -> None:
        self.operations.add(op)
        parent = op.parent_op()
        if parent is not None and not isinstance(parent, FuncOp):
            self._pending.append(parent)
        if isinstance(op, ops.LoopOp):
            self._pending += [op.trips, op.go, ops.yielded(op.body)[0]]
            return
        self._pending += op.operands
        if isinstance(op, ops.CustomGradientOp):
            self._pending += [*op.results, *ops.yielded(op.backward)]
        elif isinstance(op, ops.CompositeOp):
            self._pending += op.results
            # Its derivative may read what nothing else does.
            if self._waiting and self._aliases and ops.is_transient(op):
                for value in *op.operands, *op.results:
                    for storage in self._aliases.storages(value):
                        self._pending += self._waiting.pop(storage, ())
        if self._waiting and self._aliases and isinstance(op, ops.Op) and not op.regions:
            read = op.read_operands()
            if any(isinstance(v.type, ListType) or self._aliases.has_writers(v) for v in read):
                for storage in self._aliases.read_by(op):
                    self._pending += self._waiting.pop(storage, ())

    def _mark_value(self, value: SSAValue) -> None:
        if value in self.values:
            return
        self.values.add(value)
        op: Operation | None
        if isinstance(value, OpResult):
            op, slot = value.op, value.index
            self._pending.append(op)
        else:
            assert isinstance(value, BlockArgument)
            op, slot = value.block.parent_op(), value.index - 1
        if isinstance(op, ops.LoopOp) and slot >= 0:
            self._pending += [op.results[slot], op.initial[slot], ops.yielded(op.body)[slot + 1]]
        elif isinstance(op, ops.RegionOp) and isinstance(value, OpResult):
            self._pending += [ops.yielded(region)[slot] for region in op.regions]


def _sweep(block: Block, live: _Liveness) -> bool:
    changed = False
    for op in reversed(structure.body_of(block)):
        if op not in live.operations:
            structure.erase(op)
            changed = True
        elif op.regions:
            kept = [result.index for result in op.results if result in live.values]
            changed |= len(kept) < len(op.results)
            for region in op.regions:
                changed |= _sweep(region.block, live)
            if len(kept) < len(op.results):
                _keep_slots(op, kept)
    return changed


def _keep_slots(op: Operation, kept: Sequence[int]) -> None:
    # A loop's yield and its body's arguments start with one more entry.
    extra = int(isinstance(op, ops.LoopOp))
    for region in op.regions:
        end = structure.terminator(region.block)
        end.operands = [*end.operands[:extra], *(end.operands[extra + slot] for slot in kept)]
    if isinstance(op, ops.LoopOp):
        op.operands = [op.trips, op.go, *(op.initial[slot] for slot in kept)]
        for slot in sorted(set(range(len(op.results))) - set(kept), reverse=True):
            op.body.block.erase_arg(op.body.block.args[slot + 1])
    structure.set_results(op, [op.results[slot] for slot in kept])
