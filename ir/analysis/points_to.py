"""Points-to analysis: where each tensor and list may have come from. `AliasDb` is built on it.

An edge says that whatever one node points at, another may too. Edges have a direction, so
two tensors that meet in a branch or a list do not become aliases of each other. Only lists
are solved ahead, since they add edges. Tensors are looked up on demand.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.origins import joins
from tensorscript.ir.graph import ENTRY
from tensorscript.ir.ops.base import references
from tensorscript.ir.types import ListType, TensorType

# Memory that no other storage overlaps: all that one result ever allocates, or a named pool.
Storage = SSAValue | str
OUTSIDE_TENSORS = "the caller's tensors"


@dataclass(frozen=True)
class Contents:
    """A node for the items of the lists in a storage."""

    storage: Storage


@dataclass(frozen=True)
class Given:
    """A node for the items, this many lists deep, that a value from outside came with."""

    value: SSAValue
    depth: int


@dataclass(frozen=True)
class Held:
    """A node for the values of one pool's type that Python callbacks have been given."""

    pool: str


Node = SSAValue | Contents | Given | Held
Edges = Mapping[Node, Sequence[Node]]


def _outline(found: Attribute) -> str:
    if isinstance(found, ListType):
        return f"list[{_outline(found.item)}]"
    return f"{found.dtype}[{found.rank}d]" if isinstance(found, TensorType) else found.name


def outside_pool(found: Attribute) -> str:
    """The name of the pool of outside values that a value of this type may alias.

    Tensors from outside may overlap whatever their dtypes; lists only if of one type.
    """
    return OUTSIDE_TENSORS if isinstance(found, TensorType) else f"the caller's {_outline(found)}"


def reachable(start: Iterable[Node], edges: Edges, avoiding: Container[Node] = ()) -> set[Node]:
    found = set(start)
    pending = list(found)
    while pending:
        for neighbour in edges.get(pending.pop(), ()):
            if neighbour not in found and neighbour not in avoiding:
                found.add(neighbour)
                pending.append(neighbour)
    return found


class Flow:
    """The points-to graph of a module's functions."""

    def __init__(self, functions: Mapping[str, FuncOp]) -> None:
        self.sources: dict[Node, list[Node]] = defaultdict(list)
        self.targets: dict[Node, list[Node]] = defaultdict(list)
        self.origins: dict[Node, Storage] = {}
        self.outside: set[Storage] = set()
        self.held: set[Held] = set()
        # A view shares its operand's node. Every tensor and list has an entry.
        self.nodes: dict[SSAValue, SSAValue] = {}
        self.lists: dict[Node, set[Storage]] = defaultdict(set)
        self._functions = functions
        self._edges: set[tuple[Node, Node]] = set()
        self._loads: dict[Node, list[Node]] = defaultdict(list)
        self._stores: dict[Node, list[Node]] = defaultdict(list)
        self._unsolved: list[tuple[Node, Storage]] = []
        self._calls: list[ops.CallOp] = []
        for function in functions.values():
            self._add_function(function)
        for call in self._calls:
            self._add_call(call)
        self._solve_lists()

    def _add_function(self, function: FuncOp) -> None:
        for argument in references(function.body.block.args):
            self.nodes[argument] = argument
            if function.sym_name.data == ENTRY:
                self._from_outside(argument)
        self._add_all(function.body.block.ops)

    def _add_all(self, operations: Iterable[Operation]) -> None:
        for op in operations:
            if isinstance(op, ops.ValueOp):
                if isinstance(op.result.type, (TensorType, ListType)):
                    self._add_value(op)
                continue
            results = references(op.results)
            for result in results:
                self.nodes[result] = result
            if op.regions:
                self._add_regions(op)
            elif isinstance(op, ops.SetOp | ops.AppendOp):
                self._store(op.target, op.item)
            elif isinstance(op, ops.CallOp):
                self._calls.append(op)
            elif isinstance(op, ops.CallOutOp):
                self._add_python_call(op)
            elif isinstance(op, ops.RequestOp):
                for result in results:
                    self._originate(result, result, result.type)
            elif isinstance(op, ops.DerivativeOp):
                self._forward(zip(op.outputs(), op.results, strict=False))

    def _add_value(self, op: ops.ValueOp) -> None:
        result = self.nodes[op.result] = op.result
        if op.ALIASING is ops.Aliasing.VIEW:
            self.nodes[result] = self.nodes[op.operands[0]]
        elif op.ALIASING is ops.Aliasing.ITEM:
            self._loads[self.nodes[op.operands[0]]].append(result)
        elif isinstance(op, ops.WeightOp):
            self._originate(result, f"weight {op.key.data}", result.type)
        elif not isinstance(op, ops.UndefinedOp):
            self._originate(result, result, result.type)
            if op.ALIASING is ops.Aliasing.VIEW_OR_COPY:
                self._link(self.nodes[op.operands[0]], result)
            elif isinstance(op, ops.ListOp):
                for item in op.items:
                    self._store(result, item)
            elif isinstance(op, ops.ChangedListOp):
                self._loads[self.nodes[op.source]].append(Contents(result))
                self._store(result, op.operands[-1])

    def _add_regions(self, op: Operation) -> None:
        for region in op.regions:
            self.nodes.update((argument, argument) for argument in references(region.block.args))
            self._add_all(region.block.ops)
        self._forward(joins(op))

    def _add_call(self, call: ops.CallOp) -> None:
        block = self._functions[call.callee.data].body.block
        assert block.last_op is not None
        self._forward(zip(call.arguments, block.args, strict=True))
        self._forward(zip(block.last_op.operands, call.results, strict=True))

    def _add_python_call(self, op: ops.CallOutOp) -> None:
        for argument in references(op.arguments):
            self._link(self.nodes[argument], self._held(argument.type))
        for result in references(op.results):
            self._from_outside(result)
            self._link(self._held(result.type), result)

    def _held(self, found: Attribute) -> Held:
        """Python may keep what it is given, and move items between the lists that it has."""
        node = Held(outside_pool(found))
        if node not in self.held:
            self.held.add(node)
            self.outside.add(node.pool)
            self._originate(node, node.pool, found)
            if isinstance(found, ListType) and isinstance(found.item, TensorType | ListType):
                items = self._held(found.item)
                self._loads[node].append(items)
                self._stores[node].append(items)
        return node

    def _from_outside(self, value: SSAValue) -> None:
        node: Node = value
        found, depth = value.type, 0
        while isinstance(found, TensorType | ListType):
            pool = outside_pool(found)
            self.outside.add(pool)
            self._originate(node, pool, found)
            if isinstance(found, TensorType):
                return
            found, depth = found.item, depth + 1
            node = Given(value, depth)
            self._link(node, Contents(pool))

    def _originate(self, node: Node, storage: Storage, found: Attribute) -> None:
        self.origins[node] = storage
        if isinstance(found, ListType):
            self._unsolved.append((node, storage))

    def _store(self, items: SSAValue, item: SSAValue) -> None:
        if item in self.nodes:
            self._stores[self.nodes[items]].append(self.nodes[item])

    def _forward(self, pairs: Iterable[tuple[SSAValue, SSAValue]]) -> None:
        for source, target in pairs:
            if source in self.nodes:
                self._link(self.nodes[source], target)

    def _link(self, source: Node, target: Node) -> None:
        if (source, target) not in self._edges:
            self._edges.add((source, target))
            self.sources[target].append(source)
            self.targets[source].append(target)
            self._unsolved += [(target, storage) for storage in self.lists.get(source, ())]

    def _solve_lists(self) -> None:
        while self._unsolved:
            node, storage = self._unsolved.pop()
            if storage in self.lists[node]:
                continue
            self.lists[node].add(storage)
            self._unsolved += [(target, storage) for target in self.targets.get(node, ())]
            for loaded in self._loads.get(node, ()):
                self._link(Contents(storage), loaded)
            for stored in self._stores.get(node, ()):
                self._link(stored, Contents(storage))

    def with_contents(self, start: Iterable[Node]) -> set[Node]:
        """These nodes, and the items of those that are lists, at any depth."""
        found = set(start)
        pending = list(found)
        while pending:
            inner = {Contents(storage) for storage in self.lists.get(pending.pop(), ())} - found
            found |= inner
            pending += inner
        return found

    def storages_of(self, start: Iterable[Node]) -> frozenset[Storage]:
        behind = reachable(start, self.sources)
        return frozenset(self.origins[node] for node in behind if node in self.origins)

    def pointing_into(self, storages: frozenset[Storage]) -> set[Node]:
        start = (node for node, storage in self.origins.items() if storage in storages)
        return reachable(start, self.targets)
