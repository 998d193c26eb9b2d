"""Keeps forked calls from racing with each other, or with their caller.

Each fork *claims* the memory that it shares with its caller. An operation that may conflict
with some fork, by the graph's aliases, has claims too. Before it runs, the forks whose claims
overlap its own by address are finished. So each result is what it would be in sequence.
"""

import enum
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from xdsl.ir import Block, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb, Storage, Storages
from tensorscript.ir.analysis.points_to import Node, reachable
from tensorscript.ir.edit import structure
from tensorscript.ir.ops.base import references
from tensorscript.ir.types import ListType

# The attribute of a `ts.call` that was a `ts.fork`.
FORKED = "cpu.forked"


class Space(enum.IntEnum):
    """A kind of memory. Claims in different spaces never overlap."""

    TENSORS = 0
    LISTS = 1
    RESULTS = 2  # the lists that forks fill


@dataclass(frozen=True)
class Claim:
    """Memory that a fork or another operation reads or writes."""

    space: Space
    value: SSAValue | None  # None for the whole space, which stands for the items of a list
    writes: bool


def is_fork(op: Operation) -> bool:
    return FORKED in op.attributes


def free_values(op: Operation) -> list[SSAValue]:
    """What the operation and its regions use from before it."""
    blocks = {block for region in op.regions for inner in region.walk() for block in [inner.parent]}
    used = dict.fromkeys(value for inner in op.walk() for value in inner.operands)
    return [value for value in used if structure.home(value) not in blocks]


def _items(aliases: AliasDb, value: SSAValue) -> set[Node]:
    node = aliases.flow.nodes[value]
    return aliases.flow.with_contents([node]) - {node}


def written_through(
    aliases: AliasDb, call: ops.CallOp
) -> Iterator[tuple[SSAValue, SSAValue, bool]]:
    """The arguments through which the callee may write.

    Each comes with the target, and whether that is an item. This follows the values, since a
    recursion makes its own memory where its caller did.
    """
    flow = aliases.flow
    writes = (op for op in aliases.run_by(call) if isinstance(op, ops.Op) and op.WRITES)
    targets = {flow.nodes[op.operands[0]] for op in writes}
    for argument, parameter in zip(call.arguments, call.function().args, strict=True):
        if targets and references([parameter]):
            for start, is_item in ({parameter}, False), (_items(aliases, parameter), True):
                reached = reachable(start, flow.targets)
                yield from ((argument, target, is_item) for target in targets if target in reached)


class Claims:
    """The claims of a graph's forks, and of the operations that may conflict with them.

    `before` has each operation's claims, if it has any. A fork keeps its own while it runs.
    """

    def __init__(self, aliases: AliasDb) -> None:
        self._aliases = aliases
        self.forks = [op for op in aliases.spans if isinstance(op, ops.CallOp) and is_fork(op)]
        self.before: dict[Operation, list[Claim]] = {}
        self._results = _union(aliases.storages(v) for op in self.forks for v in op.results)
        self._shared = _union(
            aliases.contained_storages(value) for op in self.forks for value in op.arguments
        )
        self._changing = self._results
        for fork in self.forks:
            self.before[fork] = self._of_fork(fork)
        for function in aliases.graph.functions.values() if self.forks else ():
            if self._may_fork(function):
                self._visit(function.body.block)
        waits = (op for op, claims in self.before.items() if claims and not is_fork(op))
        self._waits = sorted(aliases.spans[op][0] for op in waits)

    def waits_between(self, first: Operation, last: Operation) -> bool:
        """Whether work that moved from `first` to `last` might no longer overlap with a fork."""
        return self._waits_in(self._aliases.spans[first][0], self._aliases.spans[last][0])

    def waits_inside(self, op: Operation) -> bool:
        return self._waits_in(*self._aliases.spans[op])

    def _waits_in(self, after: int, through: int) -> bool:
        return bisect_right(self._waits, after) != bisect_right(self._waits, through)

    @cached_property
    def _lists(self) -> Storages:
        return _union(self._aliases.flow.lists.values())

    def _space(self, storage: Storage) -> Space:
        if storage in self._results:
            return Space.RESULTS
        return Space.LISTS if storage in self._lists else Space.TENSORS

    def _of_fork(self, fork: ops.CallOp) -> list[Claim]:
        claims = []
        for argument, _, is_item in written_through(self._aliases, fork):
            claims.append(Claim(Space.TENSORS, None if is_item else argument, writes=True))
            self._changing |= self._aliases.contained_storages(argument) - self._lists
        read = self._aliases.written | self._results
        return list(dict.fromkeys([*claims, *self._on(fork.arguments, read, writes=False)]))

    def _on(self, values: Iterable[SSAValue], memory: Storages, *, writes: bool) -> list[Claim]:
        """Claims on as much of this memory as the values lead to."""
        claims = []
        for value in references(values) if memory else ():
            parts: list[tuple[SSAValue | None, Storages]] = [(value, self._aliases.storages(value))]
            if isinstance(value.type, ListType):
                parts.append((None, self._aliases.flow.storages_of(_items(self._aliases, value))))
            for holder, storages in parts:
                spaces = sorted({self._space(storage) for storage in storages & memory})
                claims += [Claim(space, holder, writes) for space in spaces]
        return claims

    def _may_fork(self, op: Operation) -> bool:
        return any(map(is_fork, self._aliases.run_by(op)))

    def _visit(self, block: Block) -> None:
        """A loop that neither forks nor waits makes its claims once, before its first trip."""
        aliases = self._aliases
        for op in block.ops:
            read = aliases.read_by(op)
            if self._may_fork(op) or (op.regions and read & self._results):
                for region in op.regions:
                    self._visit(region.block)
                continue
            written, read = aliases.written_by(op) & self._shared, read & self._changing
            values = free_values(op) if written or read else []
            claims = self._on(values, written, writes=True) + self._on(values, read, writes=False)
            if claims:
                self.before[op] = list(dict.fromkeys(claims))


def _union(groups: Iterable[Iterable[Storage]]) -> Storages:
    return frozenset(storage for group in groups for storage in group)
