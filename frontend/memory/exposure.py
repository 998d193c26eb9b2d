"""Whether a program can tell a view from a copy: it writes one side and then reads the other."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from xdsl.ir import Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.analysis.points_to import Held, Node, reachable
from tensorscript.ir.edit.structure import ancestors


class Exposure:
    """An analysis of whether a program can tell if an operation gives a view or a copy."""

    def __init__(self, aliases: AliasDb) -> None:
        self._aliases, self._flow = aliases, aliases.flow

    @cached_property
    def _values(self) -> dict[Node, list[SSAValue]]:
        """Each node's own value, and the views of it."""
        found: dict[Node, list[SSAValue]] = defaultdict(list)
        for value, node in self._flow.nodes.items():
            found[node].append(value)
        return found

    def shows(self, op: ops.ViewOrCopyOp, origins: Iterable[SSAValue]) -> bool:
        """Whether it matters if the result shares the memory of any of these tensors."""
        roots: list[Node] = [self._flow.nodes[value] for value in origins]
        through = reachable([op.result], self._flow.targets)
        around = reachable(roots, self._flow.targets, avoiding=[op.result])
        both = through | around
        if any(isinstance(node, Held) for node in both):
            return True
        return any(
            self._may_follow(op, write, roots, both)
            and self._is_read_after(write, read, roots, both)
            for written, read in ((through, around), (around, through))
            for write in self._users(written, writing=True)
        )

    def _is_read_after(
        self, write: Operation, nodes: set[Node], roots: Sequence[Node], both: set[Node]
    ) -> bool:
        if not all(isinstance(node, SSAValue) for node in nodes):
            return True  # It is in a list, which anything may read.
        reads = self._users(nodes, writing=False)
        return any(self._may_follow(write, read, roots, both) for read in reads)

    def _users(self, nodes: Iterable[Node], *, writing: bool) -> Iterator[Operation]:
        for value in (value for node in nodes for value in self._values.get(node, ())):
            for use in value.uses:
                user = use.operation
                writes = isinstance(user, ops.Op) and user.WRITES and use.index == 0
                if (
                    writes
                    if writing
                    else not isinstance(user, ops.Op) or (user.READS and not writes)
                ):
                    yield user

    def _may_follow(
        self, first: Operation, second: Operation, roots: Sequence[Node], nodes: set[Node]
    ) -> bool:
        """Whether `second` may run after `first`, while the roots' memory is still the same."""
        entry, spans = self._aliases.graph.entry, self._aliases.spans
        if not (entry.is_ancestor(first) and entry.is_ancestor(second)):
            return True
        if spans[second][0] > spans[first][0]:
            return True
        for loop in ancestors(first):
            if isinstance(loop, ops.LoopOp) and loop.is_ancestor(second):
                anew = all(isinstance(r, SSAValue) and loop.is_ancestor(r.owner) for r in roots)
                if not anew or not nodes.isdisjoint(loop.body.block.args):
                    return True
        return False
