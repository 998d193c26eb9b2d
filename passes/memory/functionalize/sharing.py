"""Finds the memory that is written under one name and later read under another.

A tensor or list that leaves a branch, goes around a loop or enters a list gets a second name.
In functional form that name holds a copy, which is right until one of the two is written.
The other is then *stale*. Usually nothing reads it again, and the copy has cost nothing.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from xdsl.ir import Block, Operation, OpResult, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.edit.structure import home, terminator
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import ListType, NumberType
from tensorscript.passes.memory.functionalize.families import (
    Families,
    Layer,
    is_write,
    level_of,
    levels,
    stored_items,
    top,
)
from tensorscript.passes.memory.functionalize.views import Views, always_copies


@dataclass
class _Facts:
    """What may hold at one place. A layer that is its own alias may overlap itself."""

    aliases: dict[Layer, frozenset[Layer]] = field(default_factory=dict)
    stale: set[Layer] = field(default_factory=set)

    def copy(self) -> "_Facts":
        return _Facts(dict(self.aliases), set(self.stale))

    def aliases_of(self, layer: Layer) -> frozenset[Layer]:
        return self.aliases.get(layer, frozenset())

    def link(self, layer: Layer, others: Iterable[Layer]) -> None:
        new = frozenset(others) - self.aliases_of(layer)
        for other in new:
            self.aliases[other] = self.aliases_of(other) | {layer}
        if new:
            self.aliases[layer] = self.aliases_of(layer) | new

    def forget(self, layers: Iterable[Layer]) -> None:
        for layer in layers:
            self.stale.discard(layer)
            for other in self.aliases.pop(layer, frozenset()) - {layer}:
                self.aliases[other] -= {layer}
                if not self.aliases[other]:
                    del self.aliases[other]

    def leave(self, block: Block) -> None:
        """Forget what the block's operations define."""
        known = [*self.aliases, *self.stale]
        self.forget([(v, n) for v, n in known if isinstance(v, OpResult) and home(v) is block])

    def absorb(self, other: "_Facts") -> None:
        self.stale |= other.stale
        for layer, aliases in other.aliases.items():
            self.aliases[layer] = self.aliases_of(layer) | aliases


class Sharing:
    """The analysis of written memory with several names.

    `shared` has the families that need a heap.
    """

    def __init__(self, graph: Graph, families: Families) -> None:
        self._families = families
        self._views = Views()
        self._loop_heads: dict[Operation, _Facts] = {}
        self._targets: set[Layer] = set()
        self.shared: set[Layer] = set()
        self._share_by_rule(graph)
        in_calls = self._written_in_calls(graph)
        self.shared |= in_calls
        at_end = self._at_end = _Facts()
        for function in graph.functions.values() if families.written else ():
            block = function.body.block
            self._block(block, at_end if block is graph.block else _Facts())
        # The layers of the inputs whose own memory may be written.
        self.changed = {
            layer
            for value in graph.inputs
            for layer in self._layers(value)
            if layer in self._targets or layer in at_end.stale or families.of(layer) in in_calls
        }
        changed = {value for value, _ in self.changed}
        self.written_inputs = tuple(at for at, v in enumerate(graph.inputs) if v in changed)
        for position in self.written_inputs:
            self._read(self._layers(graph.inputs[position]), at_end)

    def _share_by_rule(self, graph: Graph) -> None:
        """Lists that are compared by identity, and those that would nest too deeply."""
        for op in graph.module.walk():
            if isinstance(op, ops.SameListOp):
                self.shared.add(self._families.of(top(op.lhs)))
            for _, item in stored_items(op):
                if isinstance(item.type, ListType) and not isinstance(item.type.item, NumberType):
                    self.shared.add(self._families.of(top(item)))

    def _written_in_calls(self, graph: Graph) -> set[Layer]:
        calls = [op for op in graph.module.walk() if isinstance(op, ops.CallOp)]
        crossing = [value for op in calls for value in (*op.operands, *op.results)]
        return {self._families.of(layer) for value in crossing for layer in self._layers(value)}

    def shared_at_end(self, values: Sequence[SSAValue]) -> set[Layer]:
        """The families whose memory two of these inputs may share when the entry returns."""
        layers = {layer for value in values for layer in self._layers(value)}
        shared = (one for one in layers if self._at_end.aliases_of(one) & layers - {one})
        return set(map(self._families.of, shared))

    def _layers(self, value: SSAValue) -> list[Layer]:
        """The layers of the value's owner that anything writes."""
        families = self._families
        written = [n for n in levels(value) if families.of((value, n)) in families.written]
        return [(self._views.owner(value), level) for level in written]

    def _block(self, block: Block, facts: _Facts) -> None:
        for op in block.ops:
            if isinstance(op, ops.IfOp):
                self._branch(op, facts)
            elif isinstance(op, ops.LoopOp):
                self._loop(op, facts)
            elif isinstance(op, ops.CompositeOp):
                self._block(op.body.block, facts)
                for result in ops.yielded(op.body):
                    self._read(self._layers(result), facts)
                facts.leave(op.body.block)
            elif not isinstance(op, ops.YieldOp | ops.ViewOp | ops.SizeOp):
                self._step(op, facts)

    def _step(self, op: Operation, facts: _Facts) -> None:
        if isinstance(op, ops.ViewOrCopyOp) and not always_copies(op):
            if self._views.parent(op.result) is None:
                self._bind([op.result], [op.source], facts)
            return
        if isinstance(op, ops.GetOp | ops.LengthOp | ops.ListWriteOp):
            self._read([top(op.operands[0])], facts)
        elif not isinstance(op, ops.ListOp):
            for operand in op.operands:
                self._read(self._layers(operand), facts)
        if isinstance(op, ops.GetOp):
            self._bind([op.result], [op.source], facts)
        for holder, item in stored_items(op):
            self._store(holder, item, facts)
        if is_write(op):
            target = top(self._views.owner(op.operands[0]))
            self._targets.add(target)
            facts.stale |= facts.aliases_of(target)

    def _read(self, layers: Iterable[Layer], facts: _Facts) -> None:
        self.shared.update(self._families.of(layer) for layer in layers if layer in facts.stale)

    def _store(self, holder: SSAValue, item: SSAValue, facts: _Facts) -> None:
        holders = {holder, *(value for value, _ in facts.aliases_of(top(holder)))}
        for source in self._layers(item):
            reached = facts.aliases_of(source) | {source}
            repeats = source in facts.aliases_of(source) or self._views.may_overlap_itself(item)
            layers = {(value, source[1]) for value in holders}
            for layer in layers:
                facts.link(layer, reached | (layers if repeats else layers - {layer}))
            if source in facts.stale:
                facts.stale |= layers

    def _bind(self, names: Sequence[SSAValue], values: Sequence[SSAValue], facts: _Facts) -> None:
        """Name each value, or its items, all at once. A name may be among the values."""
        sources: dict[Layer, Layer] = {}
        overlapping = set()
        for name, value in zip(names, values, strict=True):
            for source in self._layers(value):
                if source[1] <= level_of(name.type):
                    sources[name, source[1]] = source
                    if self._views.may_overlap_itself(value):
                        overlapping.add((name, source[1]))
        before = {layer: facts.aliases_of(source) for layer, source in sources.items()}
        stale = {layer for layer, source in sources.items() if source in facts.stale}
        facts.forget(sources)
        facts.stale |= stale
        for layer, source in sources.items():
            reached = before[layer] | {source}
            siblings = {other for other in sources if sources[other] in reached}
            if source not in before[layer] and layer not in overlapping:
                siblings.remove(layer)
            facts.link(layer, (reached - sources.keys()) | siblings)

    def _branch(self, op: ops.IfOp, facts: _Facts) -> None:
        other = facts.copy()
        for region, side in zip(op.regions, (facts, other), strict=True):
            self._block(region.block, side)
            self._bind(op.results, ops.yielded(region), side)
            side.leave(region.block)
        facts.absorb(other)

    def _loop(self, op: ops.LoopOp, facts: _Facts) -> None:
        body = op.body.block
        carried = body.args[1:]
        self._bind(carried, op.initial, facts)
        # Facts only grow, so starting from an outer trip's answer saves finding it again.
        facts.absorb(self._loop_heads.get(op, facts))
        while True:
            before, trip = facts.copy(), facts.copy()
            self._block(body, trip)
            self._bind(carried, terminator(body).operands[1:], trip)
            trip.leave(body)
            facts.absorb(trip)
            if facts == before:
                break
        self._loop_heads[op] = before
        self._bind(op.results, carried, facts)
        facts.forget([layer for value in carried for layer in self._layers(value)])
