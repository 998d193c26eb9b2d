"""Alias analysis: which values may share memory, and which operations may write or read it."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from xdsl.ir import Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.points_to import Flow, Given, Node, Storage, reachable
from tensorscript.ir.graph import Graph
from tensorscript.ir.ops.base import references
from tensorscript.ir.text.labels import quoted, value_names

__all__ = ["AliasDb", "Storage", "Storages"]

Storages = frozenset[Storage]
_NOTHING: Storages = frozenset()
_CALLS = ops.CallOp, ops.CallOutOp


class AliasDb:
    """The alias analysis of one graph. Make a new one after a change to aliases or writes.

    Two views of one storage may alias even where their elements are apart. The entry's
    arguments may overlap each other. A view that is made later counts as its operand, and
    `has_writers`, `escapes` and `may_alias` are true of any other later tensor or list.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._functions = graph.functions
        self.flow = Flow(self._functions)
        self._storages: dict[Node, Storages] = {}
        self._written_by: dict[Operation, Storages] = {}
        self._writes: list[Operation] = []
        # What errors report, and the tensors whose addresses are taken.
        self.shown: list[SSAValue] = []
        # Operations are numbered in order of appearance; one with regions spans its contents.
        self.spans: dict[Operation, tuple[int, int]] = {}
        self._number(self._functions.values(), 0)
        self.written = self.flow.storages_of(n for op in self._writes for n in self._targets(op))
        self._written_nodes = self.flow.pointing_into(self.written)
        handed = map(self.flow.nodes.get, [*graph.outputs, *self.shown])
        seen = [*filter(None, handed), *self.flow.held, *self._outside_origins()]
        self.escaped = self.flow.storages_of(self.flow.with_contents(seen))
        self._escaped_nodes = self.flow.pointing_into(self.escaped)

    def _number(self, operations: Iterable[Operation], position: int) -> int:
        for op in operations:
            start = position = position + 1
            for region in op.regions:
                position = self._number(region.block.ops, position)
            self.spans[op] = start, position
            if isinstance(op, ops.Op):
                if op.WRITES or isinstance(op, _CALLS):
                    self._writes.append(op)
                elif isinstance(op, ops.CheckOp):
                    self.shown += op.details
                elif isinstance(op, ops.ElementAddressOp):
                    self.shown.append(op.source)
        return position

    def _outside_origins(self) -> list[Node]:
        flow = self.flow
        return [node for node, storage in flow.origins.items() if storage in flow.outside]

    def _targets(self, op: Operation) -> list[Node]:
        """What the operation itself writes, apart from its regions and callees."""
        if isinstance(op, ops.CallOutOp):
            return [*self.flow.held, *self._outside_origins()]
        writes = isinstance(op, ops.Op) and op.WRITES
        return [self._known_node(op.operands[0])] if writes else []

    def _node(self, value: SSAValue) -> SSAValue | None:
        """None for a number, and for a value that is newer than this snapshot."""
        while value not in self.flow.nodes and isinstance(value.owner, ops.ViewOp):
            value = value.owner.operands[0]
        return self.flow.nodes.get(value)

    def _known_node(self, value: SSAValue) -> SSAValue:
        node = self._node(value)
        if node is None:
            raise ValueError("the value is newer than the alias database: make a new database")
        return node

    def knows(self, value: SSAValue) -> bool:
        """Whether the analysis covers the value. It lacks only tensors and lists that are newer."""
        return self._node(value) is not None or not references([value])

    def storages(self, value: SSAValue) -> Storages:
        """The storages that it may point into. Values may alias exactly when they share one."""
        if not references([value]):
            return _NOTHING
        node = self._known_node(value)
        if node not in self._storages:
            self._storages[node] = self.flow.storages_of([node])
        return self._storages[node]

    def contained_storages(self, value: SSAValue) -> Storages:
        """The value's storages and, for a list, those of its items at any depth."""
        if self._node(value) not in self.flow.lists:
            return self.storages(value)
        return self.flow.storages_of(self.flow.with_contents([self._known_node(value)]))

    def roots(self, value: SSAValue) -> frozenset[SSAValue]:
        """The allocating results, arguments, weights and constants that it may point into.

        An item that came in an argument's list has that argument as its root.
        """
        if not references([value]):
            return frozenset()
        behind = reachable([self._known_node(value)], self.flow.sources)
        origins = (node for node in behind if node in self.flow.origins)
        found = (node.value if isinstance(node, Given) else node for node in origins)
        return frozenset(node for node in found if isinstance(node, SSAValue))

    def may_alias(self, first: SSAValue, second: SSAValue) -> bool:
        if not (self.knows(first) and self.knows(second)):
            return len(references([first, second])) == 2
        return not self.storages(first).isdisjoint(self.storages(second))

    def may_contain_alias(self, first: SSAValue, second: SSAValue) -> bool:
        """Whether they, or any items that they hold at any depth, may alias."""
        if not (self.knows(first) and self.knows(second)):
            return self.may_alias(first, second)
        return not self.contained_storages(first).isdisjoint(self.contained_storages(second))

    def has_writers(self, value: SSAValue) -> bool:
        """Whether any operation may write its memory. A list's items are not its memory."""
        return self._is_among(value, self._written_nodes)

    def escapes(self, value: SSAValue) -> bool:
        """Whether the caller or a Python callback may see its memory, as they see an argument's."""
        return self._is_among(value, self._escaped_nodes)

    def _is_among(self, value: SSAValue, nodes: set[Node]) -> bool:
        node = self._node(value)
        return bool(references([value])) if node is None else node in nodes

    def is_from_outside(self, value: SSAValue) -> bool:
        """Whether it may point into memory that the caller or a Python callback gave."""
        return not self.flow.outside.isdisjoint(self.storages(value))

    def written_by(self, op: Operation) -> Storages:
        """What the operation may write, with its regions and the functions that it calls."""
        if op not in self._written_by:
            if op.regions or isinstance(op, ops.CallOp):
                targets = [node for inner in self.run_by(op) for node in self._targets(inner)]
                self._written_by[op] = self.flow.storages_of(targets)
            elif isinstance(op, ops.Op) and op.WRITES:
                return self.storages(op.operands[0])
            else:
                return self.flow.storages_of(self._targets(op))
        return self._written_by[op]

    def read_by(self, op: Operation) -> Storages:
        """The memory whose contents the operation, its regions and its callees may look at."""
        nodes: set[Node] = set()
        for inner in self.run_by(op):
            if isinstance(inner, ops.CallOp) or not isinstance(inner, ops.Op):
                continue
            read: list[Node] = [self._known_node(value) for value in inner.read_operands()]
            if isinstance(inner, ops.CallOutOp):
                read += self._targets(inner)
            shallow = isinstance(inner, ops.GetOp | ops.LengthOp)
            nodes.update(read if shallow else self.flow.with_contents(read))
        return self.flow.storages_of(nodes)

    def run_by(self, op: Operation) -> list[Operation]:
        """The operation itself, and all those of its regions and of the functions that it calls."""
        found, called = list(op.walk()), set()
        for inner in found:
            if isinstance(inner, ops.CallOp) and inner.callee.data not in called:
                called.add(inner.callee.data)
                found += self._functions[inner.callee.data].walk()
        return found

    @cached_property
    def _writers(self) -> dict[Storage, list[Operation]]:
        """In order of appearance. A call counts as a writer of what its callee writes."""
        found: dict[Storage, list[Operation]] = defaultdict(list)
        for op in self._writes:
            for storage in self.written_by(op):
                found[storage].append(op)
        return found

    def writers(self, value: SSAValue) -> list[Operation]:
        """The writes, scatters, list changes and calls that may change it, in order."""
        found = {op for storage in self.storages(value) for op in self._writers.get(storage, ())}
        return sorted(found, key=self.spans.__getitem__)

    def is_written_inside(self, value: SSAValue, op: Operation) -> bool:
        """Whether the operation or anything in its regions may write the value's memory."""
        start, end = self.spans[op]
        return self._is_written_in(value, start - 1, end)

    def is_written_between(self, value: SSAValue, first: Operation, last: Operation) -> bool:
        """Whether it may be written after `first` has run and before `last` then starts.

        `first` comes earlier in the same function. Later trips of a loop around only one of
        them count; those of a loop around both do not.
        """
        if not self.has_writers(value):
            return False
        if first not in self.spans or last not in self.spans:
            return True
        after, through = self.spans[first][1], self.spans[last][0] - 1
        if loop := self._outermost_loop(first, without=last):
            after = self.spans[loop][0]
        if loop := self._outermost_loop(last, without=first):
            through = self.spans[loop][1]
        return self._is_written_in(value, after, through)

    def is_written_after(self, value: SSAValue, op: Operation) -> bool:
        """Whether it may be written at any time after the operation has run."""
        if not self.has_writers(value):
            return False
        if op not in self.spans or not self.graph.entry.is_ancestor(op) or self._is_reentrant:
            return True
        loop = self._outermost_loop(op, without=None)
        after = self.spans[loop][0] if loop else self.spans[op][1]
        return self._is_written_in(value, after, self.spans[self.graph.entry][1])

    @cached_property
    def _is_reentrant(self) -> bool:
        entry = self.graph.entry.sym_name
        return any(isinstance(op, ops.CallOp) and op.callee == entry for op in self._writes)

    def _outermost_loop(self, op: Operation, without: Operation | None) -> Operation | None:
        found, parent = None, op.parent_op()
        position = self.spans[without][0] if without else -1
        while parent in self.spans:
            assert parent is not None
            start, end = self.spans[parent]
            if start <= position <= end:
                break
            found = parent if isinstance(parent, ops.LoopOp) else found
            parent = parent.parent_op()
        return found

    def _is_written_in(self, value: SSAValue, after: int, through: int) -> bool:
        if not self.knows(value):
            return True
        if not self.has_writers(value):
            return False
        for storage in self.storages(value):
            writers = self._writers.get(storage, [])
            index = bisect_right(writers, after, key=lambda op: self.spans[op][0])
            if index < len(writers) and self.spans[writers[index]][0] <= through:
                return True
        return False

    def _findings(self) -> list[tuple[str, list[str], list[str]]]:
        """For each tensor and list: its name, its storages' names, and what happens to them."""
        names = value_names(self.graph.module)
        return [
            (
                names[value],
                sorted(s if isinstance(s, str) else names[s] for s in self.storages(value)),
                ["written"] * self.has_writers(value) + ["escapes"] * self.escapes(value),
            )
            for value in names
            if value in self.flow.nodes
        ]

    def __str__(self) -> str:
        """One line for each tensor and list."""
        return "\n".join(
            "; ".join([f"{name} -> {', '.join(storages) or 'nothing'}", *notes])
            for name, storages, notes in self._findings()
        )

    def to_dot(self) -> str:
        """The analysis as a Graphviz graph from values to storages. What may be written is red."""
        lines = ["digraph {", "  rankdir=LR;"]
        for name, storages, notes in self._findings():
            colour = "red" if "written" in notes else "black"
            lines.append(f"  {quoted(name)} [label={quoted(name, *notes)}, color={colour}];")
            for storage in storages:
                memory = quoted(f"memory: {storage}")
                lines.append(f"  {memory} [shape=box]; {quoted(name)} -> {memory};")
        return "\n".join([*lines, "}\n"])
