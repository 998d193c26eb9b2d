"""The place where the evaluator emits operations: a tree of blocks that grows as paths fork."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Protocol

from xdsl.ir import Block, Operation, SSAValue

from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.ir import ops
from tensorscript.ir.attributes import Plain
from tensorscript.ir.builder import Builder, Operand

# Stamps values, objects and forks, so that a join can tell what was there before its fork.
_TICKS = itertools.count(1)
tick = _TICKS.__next__

MISSING: Any = object()


def skip_ticks(count: int) -> int:
    """Set this many ticks aside, and give the first."""
    first = tick()
    next(itertools.islice(_TICKS, count, count), None)
    return first


@dataclass(eq=False)
class Node:
    """A stretch of a path with no branch: its block, its heap writes and its cached values."""

    parent: "Node | None"
    block: Block = field(default_factory=Block)
    # Heap locations, each a pair of an owner and a key.
    writes: dict[Any, Any] = field(default_factory=dict)
    # Pure operations that are already emitted, and conditions known to hold.
    known: dict[Hashable, Any] = field(default_factory=dict)
    # An inner node has a condition and two children. A leaf is current, parked or dead.
    condition: SSAValue | None = None
    children: tuple["Node", ...] = ()
    forked_at: int = 0
    label: Any = None
    payload: Any = None
    dead: bool = False

    def chain(self) -> Iterator["Node"]:
        node: Node | None = self
        while node is not None:
            yield node
            node = node.parent

    def recall(self, key: Hashable) -> Any:
        node: Node | None = self
        while node is not None:
            if key in node.known:
                return node.known[key]
            node = node.parent
        return MISSING


@dataclass(frozen=True)
class Span:
    """Consecutive operations of one block, and the composite that they are to become."""

    function: str
    operands: Sequence[Operand]
    results: Sequence[SSAValue]
    first: Operation
    last: Operation


@dataclass(frozen=True)
class Call:
    """A call of PyTorch, with the parts of each of its tensors. `last` is its last operation.

    `kept` tells what PyTorch keeps for the gradient of one operand: see `core/calls/saving.py`.
    """

    kept: Callable[[int], Any]
    operands: Sequence[Sequence[SSAValue]]
    results: Sequence[Sequence[SSAValue]]
    last: Operation


class Host(Protocol):
    """The evaluator's interface to stand-ins."""

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Evaluate a call, with arguments and a result as library code sees them."""

    def check(self, condition: Any, failure: Raises) -> None:
        """Go on only where a staged condition holds."""


class Recorder(Protocol):
    """What is told all that one open call reads, so that the call can be repeated."""

    def recalled(self, key: Hashable) -> None: ...

    def read_heap(self, owner: Any, key: str) -> None: ...

    def spoil(self) -> None: ...


class Stage:
    """The state of emission: the builder, the current node, and notes for the finished graph."""

    def __init__(self, root: Block, host: Host) -> None:
        self.host = host
        self.builder = Builder(root)
        self._node = Node(None, root)
        # How often evaluation has relied on what its path knows.
        self.recalls = 0
        # What the finished graph is to be checked against: see `assumptions`.
        self.assumptions: list[Any] = []
        # The parts of complex tensors, which in Python are never contiguous.
        self.complex_parts: set[SSAValue] = set()
        # What stand-ins have told and asked of memory: see `memory_notes`.
        self.memory: Any = None
        # The operations that are to become composites: see `composites`.
        self.spans: list[Span] = []
        self.calls: list[Call] = []
        self.recorders: list[Recorder] = []

    if TYPE_CHECKING:
        node: Node
    else:
        # It is read too often for a getter in Python.
        node = property(attrgetter("_node"), lambda self, node: self._move_to(node))

    def _move_to(self, node: Node) -> None:
        self._node = node
        self.builder.block = node.block

    def recall(self, key: Hashable) -> Any:
        for recorder in self.recorders:
            recorder.recalled(key)
        found = self._node.recall(key)
        self.recalls += found is not MISSING
        return found

    def spoil_records(self) -> None:
        """Keep the open calls from being repeated: they depend on more than a recorder sees."""
        for recorder in self.recorders:
            recorder.spoil()

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        """`make()`, unless a block that dominates this one has made it under the same key."""
        found = self.recall(key)
        if found is MISSING:
            found = self._node.known[key] = make()
        return found

    def operand(self, value: Operand) -> SSAValue:
        if isinstance(value, SSAValue):
            return value
        made: SSAValue = self.once(("constant", repr(value)), lambda: self.builder.operand(value))
        return made

    def pure(self, cls: type[ops.ValueOp], *operands: Operand, **properties: Plain) -> SSAValue:
        """Emit an operation on numbers or sizes, or reuse an equal one that dominates it."""
        values = tuple(map(self.operand, operands))
        settings: dict[str, Any] = properties
        key = cls, values, *properties.values()
        made: SSAValue = self.once(key, lambda: self.builder.value(cls, *values, **settings))
        return made


CURRENT: ContextVar[Stage] = ContextVar("stage")


# The evaluator asks for it millions of times, so it is no function of ours.
stage: Callable[[], Stage] = CURRENT.get


def check(condition: Any, error: type[BaseException], template: str, *details: Any) -> None:
    """Raise `error` at run time unless the condition holds. Details are numbers or strings."""
    if condition is False:
        raise Raises(error, template, *details)
    if condition is not True:
        stage().host.check(condition, Raises(error, template, *details))
