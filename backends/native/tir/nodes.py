"""The code that the builder has recorded, before it is printed for LLVM.

Recording first lets us drop unused values, find equal functions, and see which outer
values a closure needs.
"""

import enum
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensorscript.backends.native.tir.target import Target

POINTER = "pointer"
VOID = "void"

_ITEM_SIZES = {"bool": 1, "bfloat16": 2, POINTER: 8} | {
    f"{family}{8 * size}": size for family in ("int", "uint", "float") for size in (1, 2, 4, 8)
}


def item_size(dtype: str) -> int:
    return _ITEM_SIZES[dtype]


class Effect(enum.Enum):
    """What a node does to memory."""

    PURE = enum.auto()
    READS = enum.auto()
    WRITES = enum.auto()


@dataclass(frozen=True)
class Data:
    """Memory in the object file: constant bytes, or a variable with a symbol that starts as zeros.

    All the modules that are linked into one library share a variable that `is_linked`.
    """

    size: int
    content: bytes | None = None
    symbol: str = ""
    is_linked: bool = False


class Node:
    """A value or a statement. Constants are in no block."""

    __slots__ = ("block", "bodies", "detail", "dtype", "effect", "lanes", "op", "operands")

    def __init__(
        self,
        op: str,
        dtype: str = VOID,
        lanes: int = 1,
        operands: Sequence["Node"] = (),
        detail: Any = None,
        effect: Effect = Effect.PURE,
    ) -> None:
        self.op = op
        self.dtype = dtype
        self.lanes = lanes
        self.operands = operands
        self.detail = detail
        self.effect = effect
        self.block: Block | None = None
        self.bodies: tuple[Block, ...] = ()


class Block:
    """A sequence of nodes in one function: its body, or that of a branch or a loop."""

    __slots__ = ("cycles", "is_open", "nodes", "owner")

    def __init__(self, owner: "Definition") -> None:
        self.owner = owner
        self.nodes: list[Node] = []
        self.is_open = True
        self.cycles = 0  # the least work of the parallel loops that it starts


class Definition:
    """The code of one function. A closure has a `parent`, whose values it may use."""

    def __init__(self, symbol: str, parent: "Definition | None" = None) -> None:
        self.symbol = symbol
        self.parent = parent
        self.is_inline = self.is_exported = self.is_cold = False
        self.is_direct: bool = parent is not None and parent.is_direct
        self.has_loops = False
        self.body = Block(self)
        self.current = self.body
        self.params: list[Node] = []
        self.captures: dict[Node, Node] = {}
        self.result_types: Sequence[str] = ()
        self.result_slots: list[Node] = []
        self.loop_depth = 0
        self.stack_bytes = 0
        self.callees: dict[str, None] = {}  # with those whose addresses it takes
        # The parts of its parallel loops, which may be compiled with it. Each has it as `whole`.
        self.parts: list[Definition] = []
        self.whole: Definition | None = None
        self.own_nodes, self.cycles = 0.0, 0  # see costs.py
        self.printed: object = None

    def add_param(self, dtype: str, lanes: int = 1) -> Node:
        param = Node("param", dtype, lanes)
        param.block = self.body
        self.params.append(param)
        return param

    def reach(self, node: Node) -> Node:
        """The node as this function sees it: itself, or a parameter that captures it."""
        block = node.block
        if block is None:
            return node
        assert block.is_open, "a value is used outside the block that made it: use a Variable"
        if block.owner is self:
            return node
        assert self.parent is not None, "a value of another function is used: pass it"
        assert node.op != "variable", "a closure cannot use an outer Variable: read it first"
        if node not in self.captures:
            self.captures[node] = self.add_param(node.dtype, node.lanes)
        return self.captures[node]

    def structure(self) -> Hashable:
        """A key that is equal for functions with the same code."""
        numbers = {param: number for number, param in enumerate(self.params)}

        def name(node: Node) -> Hashable:
            # `repr` tells 0.0 from -0.0.
            return numbers[node] if node.block else (node.dtype, node.lanes, repr(node.detail))

        def walk(block: Block) -> Hashable:
            rows = []
            for node in block.nodes:
                numbers[node] = len(numbers)
                operands, bodies = tuple(map(name, node.operands)), tuple(map(walk, node.bodies))
                rows.append((node.op, node.dtype, node.lanes, node.detail, operands, bodies))
            return tuple(rows)

        return tuple((p.dtype, p.lanes) for p in self.params), walk(self.body)


class Module:
    """The functions of one object file. The builder adds to it inside `with module:`.

    `prefix` starts every symbol but those of entry points. The `options` are all that a routine
    may depend on besides the target. They must be set before the module has code.
    """

    def __init__(self, target: "Target", prefix: str = "ts") -> None:
        self.target = target
        self.prefix = prefix
        self.options: dict[Hashable, Any] = {}
        self.definitions: list[Definition] = []  # those that are finished
        self.functions: dict[str, Definition] = {}  # by symbol, from when they are begun
        self.on_defined: Callable[[Definition], None] | None = None
        self.memo: dict[Hashable, Any] = {}
        self.building: list[Definition] = []
        self.is_in_rare_code = False
        self._symbols = 0

    def __enter__(self) -> "Module":
        self._token = _MODULE.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _MODULE.reset(self._token)

    def stack_bytes(self, symbol: str) -> int:
        """The most stack that the arrays of a function and its callees take.

        A recursion counts once.
        """
        definitions = self.functions
        found: dict[str, int] = {}

        def visit(name: str) -> int:
            if name not in found and name in definitions:
                found[name] = 0
                deepest = max(map(visit, sorted(definitions[name].callees)), default=0)
                found[name] = definitions[name].stack_bytes + deepest
            return found.get(name, 0)

        return visit(symbol)

    def add(self, definitions: Sequence[Definition]) -> None:
        """Add finished functions."""
        self.definitions += definitions
        self.functions.update((definition.symbol, definition) for definition in definitions)
        if self.on_defined:
            for definition in definitions:
                self.on_defined(definition)

    def reached_from(self, roots: Iterable[Definition]) -> list[Definition]:
        """These functions and all that they use, in an order that depends only on their code."""
        found = list(roots)
        seen = {definition.symbol for definition in found}
        for definition in found:
            found += [self.functions[it] for it in definition.callees if it not in seen]
            seen.update(definition.callees)
        return found

    def new_symbol(self, name: str) -> str:
        self._symbols += 1
        plain = "".join(c if c.isascii() and c.isalnum() else "_" for c in name)
        return f"{self.prefix}_{plain}_{self._symbols}"

    @contextmanager
    def defining(self, definition: Definition) -> Iterator[None]:
        self.building.append(definition)
        try:
            yield
        finally:
            self.building.pop()
            definition.body.is_open = False


_MODULE: ContextVar[Module] = ContextVar("module")


def current_module() -> Module:
    return _MODULE.get()


def current_target() -> "Target":
    return _MODULE.get().target


def current_definition() -> Definition:
    return _MODULE.get().building[-1]


def emit(
    op: str,
    dtype: str = VOID,
    lanes: int = 1,
    operands: Sequence[Node] = (),
    detail: Hashable = None,
    effect: Effect = Effect.PURE,
) -> Node:
    """Add a node at the end of the block that is being built."""
    definition = _MODULE.get().building[-1]
    block = definition.current
    reached = [it if it.block is block else definition.reach(it) for it in operands]
    node = Node(op, dtype, lanes, reached, detail, effect)
    node.block = block
    block.nodes.append(node)
    return node


@contextmanager
def inside(statement: Node) -> Iterator[None]:
    """Build one more body of a statement."""
    definition = current_definition()
    outer, block = definition.current, Block(definition)
    statement.bodies += (block,)
    definition.current = block
    try:
        yield
    finally:
        block.is_open = False
        definition.current = outer
