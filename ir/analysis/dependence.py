"""Which sources each value depends on, as PyTorch's autograd would have recorded it.

It decides `requires_grad`, and whether a gradient is None. Each source has a bit, and a walk takes
masks of those through the graph. A write makes all of its target's memory depend on what it stores,
as in PyTorch. The items of a *plain* list, which is never confused with another, are followed one
by one. Any other list counts as one value, as does a recursion that takes lists or writes tensors
that it is given.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, reduce
from typing import Generic, NamedTuple, TypeVar

from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.origins import is_allocated, traverse, viewed
from tensorscript.ir.analysis.points_to import Flow, Given, Node, reachable
from tensorscript.ir.graph import ENTRY, Graph
from tensorscript.ir.types import FLOAT, ListType, TensorType, innermost_type

M = TypeVar("M")

# Their derivatives are constants.
_LINEAR = (
    *(ops.AddOp, ops.SubOp, ops.NegOp, ops.CastOp, ops.CopyOp, ops.WhereOp, ops.ConcatOp),
    *(ops.GatherOp, ops.ViewOrCopyOp, ops.ListOp, ops.GetOp, ops.ConcatListOp),
)
BILINEAR = (ops.MulOp, ops.MatmulOp, ops.ConvOp)
_LIST_USES = (
    *(ops.GetOp, ops.SetOp, ops.AppendOp, ops.TruncateOp),
    *(ops.LengthOp, ops.ConcatListOp, ops.FromListOp),
)
_HANDING_ON = (ops.LoopOp, ops.YieldOp, ReturnOp)
# The bit of a recursive function's arguments. A source has a higher one.
PASSED = 1


def holds_floats(value: SSAValue) -> bool:
    found = innermost_type(value.type)
    return "float" in found.dtype if isinstance(found, TensorType) else found == FLOAT


def is_stopped(value: Node) -> bool:
    return isinstance(value, SSAValue) and ops.composite_name(value.owner) == "stop_gradient"


def has_plain_calls(graph: Graph) -> bool:
    """Whether floats pass between its functions only as arguments and results that are no lists."""
    for op in graph.module.walk() if len(graph.functions) > 1 else ():
        if isinstance(op, ops.CallOp):
            passed = filter(holds_floats, [*op.operands, *op.results])
            if op.callee.data == ENTRY or any(isinstance(it.type, ListType) for it in passed):
                return False
        elif isinstance(op, ops.WriteOp | ops.ScatterOp) and not graph.entry.is_ancestor(op):
            is_own = is_allocated(viewed(op.target)[-1])
            if holds_floats(op.target) and not is_own:
                return False
    return True


@dataclass
class Setting:
    """What a walk is about.

    Attributes:
        sources: the bits that start at a value.
        absorbed: the bits that end at a value.
        probes: the operations at which to note the mask of some values.
        is_recorded: whether an operation passes masks on.
    """

    flow: Flow
    sources: dict[SSAValue, int] = field(default_factory=dict)
    absorbed: dict[SSAValue, int] = field(default_factory=dict)
    probes: dict[Operation, Sequence[SSAValue]] = field(default_factory=dict)
    is_recorded: Callable[[Operation], bool] = lambda op: True

    def __post_init__(self) -> None:
        self.plain_list = cache(self._plain_list)
        self._is_plain = cache(self._is_plain_list)
        self.owners = cache(self._owners)
        self.read_owners = cache(self._read_owners)

    def _behind(self, nodes: Iterable[Node]) -> list[Node]:
        """The result of a `stop_gradient` owns its memory, as far as autograd knows."""
        flow = self.flow
        found = traverse(nodes, lambda it: () if is_stopped(it) else flow.sources.get(it, ()))
        owners = (it for it in found if it in flow.origins or is_stopped(it))
        return [it.value if isinstance(it, Given) else it for it in owners]

    def _owners(self, value: SSAValue) -> list[Node]:
        """What made the memory that a write to the value may change."""
        return self._behind([self.flow.nodes[value]] if value in self.flow.nodes else [])

    def _read_owners(self, value: SSAValue) -> list[Node]:
        if isinstance(value.type, ListType) and value in self.flow.nodes:
            return self._behind(self.flow.with_contents([self.flow.nodes[value]]))
        return self.owners(value)

    def _plain_list(self, name: SSAValue) -> SSAValue | None:
        """The first name of the list, if that is plain."""
        first, *others = self.flow.lists.get(name) or [None]
        return (
            first if isinstance(first, SSAValue) and not others and self._is_plain(first) else None
        )

    def _is_plain_list(self, first: SSAValue) -> bool:
        made, flow = first.owner, self.flow
        is_flat = isinstance(first.type, ListType) and not isinstance(first.type.item, ListType)
        if not (is_flat and isinstance(made, ops.ListOp) and holds_floats(first)):
            return False
        names = [it for it in reachable([first], flow.targets) if isinstance(it, SSAValue)]
        users = [use.operation for name in names for use in name.uses]
        return (
            any(isinstance(op, ops.GetOp) for op in users)
            and all(isinstance(op, (*_LIST_USES, *_HANDING_ON)) for op in users)
            and all(made.parent is not None and made.parent.is_ancestor(op) for op in users)
            and all(flow.lists[name] == {first} for name in names)
            and self.has_one_instance(first)
        )

    def has_one_instance(self, owner: SSAValue) -> bool:
        """Whether nothing can hold what an earlier trip of a loop has made under this name."""
        start: list[Node] = [owner]
        for node in traverse(start, lambda it: self.flow.targets.get(it, ())):
            if not isinstance(node, SSAValue):
                return False
            if isinstance(node.owner, Block) and node.owner.is_ancestor(owner.owner):
                return False
        return True


class Walk(Generic[M]):
    """Takes masks through the operations in order. A subclass says what a mask is."""

    def __init__(self, setting: Setting, nothing: M, *, follows_calls: bool) -> None:
        self.setting, self.nothing, self.follows_calls = setting, nothing, follows_calls
        self.values: dict[SSAValue, M] = {}
        # What writes have brought to the memory of each owner.
        self.memory: dict[Node, M] = {}
        self.probed: dict[Operation, M] = {}

    def union(self, first: M, second: M, at: Operation) -> M:
        raise NotImplementedError

    def started(self, mask: M, added: int, removed: int, at: Operation) -> M:
        raise NotImplementedError

    def computed(self, op: Operation, masks: Sequence[M]) -> M:
        """The mask of an operation's results, from those of its operands."""
        return self.union_of(masks, op)

    def branch(self, op: ops.IfOp) -> list[M]:
        raise NotImplementedError

    def loop(self, op: ops.LoopOp) -> list[M]:
        raise NotImplementedError

    def call(self, op: ops.CallOp, masks: Sequence[M]) -> list[M]:
        """The masks of the results, if the walk `follows_calls`."""
        raise NotImplementedError

    def change_items(self, op: Operation, items: SSAValue, masks: Sequence[M]) -> None:
        """Follow the making or a change of a plain list, which stores these masks."""
        raise NotImplementedError

    def item(self, op: ops.GetOp, items: SSAValue) -> M:
        raise NotImplementedError

    def union_of(self, masks: Iterable[M], at: Operation) -> M:
        return reduce(lambda first, second: self.union(first, second, at), masks, self.nothing)

    def own(self, value: SSAValue) -> M:
        return self.values.get(value, self.nothing)

    def read(self, value: SSAValue, at: Operation) -> M:
        if not self.memory or not holds_floats(value):
            return self.own(value)
        owners = self.setting.read_owners(value)
        written = [self.memory[it] for it in owners if it in self.memory]
        return self.union_of([self.own(value), *written], at)

    def define(self, values: Sequence[SSAValue], masks: Sequence[M], before: Operation) -> None:
        sources, absorbed = self.setting.sources, self.setting.absorbed
        for value, mask in zip(values, masks, strict=True):
            if holds_floats(value):
                bits = sources.get(value, 0), absorbed.get(value, 0)
                self.values[value] = self.started(mask, *bits, before) if any(bits) else mask
                if value in self.memory and self.setting.has_one_instance(value):
                    self.memory[value] = self.nothing

    def block(self, block: Block, arguments: Sequence[M]) -> list[M]:
        """Walk a block, and give the masks of what it yields."""
        *body, end = block.ops
        self.define(block.args[: len(arguments)], arguments, body[0] if body else end)
        for op, following in zip(body, [*body[1:], end], strict=False):
            results = list(op.results)
            self.define(results, self._results_of(op) or [self.nothing] * len(results), following)
        return [self.own(value) for value in end.operands]

    def _note_items(self, op: ops.ListOp | ops.ListWriteOp) -> None:
        name = op.result if isinstance(op, ops.ListOp) else op.operands[0]
        if items := self.setting.plain_list(name):
            stored = (it for it in op.operands if it is not name and holds_floats(it))
            self.change_items(op, items, [self.read(it, op) for it in stored])

    def _results_of(self, op: Operation) -> list[M] | None:
        if isinstance(op, ops.ListOp | ops.ListWriteOp):
            self._note_items(op)
        if op in self.setting.probes:
            self.probed[op] = self._read_all(self.setting.probes[op], op)
        elif isinstance(op, ops.IfOp):
            return self.branch(op)
        elif isinstance(op, ops.LoopOp):
            return self.loop(op)
        elif isinstance(op, ops.ForkOp):
            return self.block(op.body.block, [])
        elif isinstance(op, ops.ViewOp):
            return [self.own(op.source)]
        elif isinstance(op, ops.ListWriteOp) or getattr(op, "WRITES", False):
            if isinstance(op, ops.ListWriteOp) or self.setting.is_recorded(op):
                self._store(op.operands[0], self._read_all(op.operands[1:], op), op)
        elif isinstance(op, ops.CustomGradientOp):
            memory = dict(self.memory)
            self.block(op.backward.block, [])
            self.memory = memory
            return self._computed(op, op.inputs())
        elif isinstance(op, ops.GetOp) and (items := self.setting.plain_list(op.source)):
            return [
                self.started(self.item(op, items), self.setting.sources.get(op.source, 0), 0, op)
            ]
        elif isinstance(op, ops.CallOp) and self.follows_calls:
            return self.call(op, [self.read(value, op) for value in op.operands])
        elif isinstance(op, ops.CallOp):
            mask = self.computed(op, [self.read(value, op) for value in op.operands])
            for argument in op.arguments:
                if isinstance(argument.type, ListType):
                    self._store(argument, mask, op)
            return [mask] * len(op.results)
        elif any(map(holds_floats, op.results)) and not is_stopped(op.results[0]):
            return self._computed(op, op.operands)
        return None

    def _computed(self, op: Operation, operands: Sequence[SSAValue]) -> list[M] | None:
        if not isinstance(op, ops.ListOp | ops.GetOp) and not self.setting.is_recorded(op):
            return None
        return [self.computed(op, [self.read(value, op) for value in operands])] * len(op.results)

    def _read_all(self, values: Sequence[SSAValue], at: Operation) -> M:
        return self.union_of([self.read(value, at) for value in values], at)

    def _store(self, target: SSAValue, mask: M, at: Operation) -> None:
        for owner in self.setting.owners(target) if mask != self.nothing else ():
            self.memory[owner] = self.union(self.memory.get(owner, self.nothing), mask, at)


class Reach(NamedTuple):
    """The sources that reach a value on every call and on some, and those that its slope has."""

    always: int = 0
    maybe: int = 0
    curved: int = 0

    def either(self, other: "Reach") -> "Reach":
        maybe, curved = self.maybe | other.maybe, self.curved | other.curved
        return Reach(self.always & other.always, maybe, curved)


class StaticWalk(Walk[Reach]):
    """Finds what is known when compiling."""

    def __init__(self, setting: Setting, graph: Graph) -> None:
        super().__init__(setting, Reach(), follows_calls=has_plain_calls(graph))
        # For each plain list, what may be said of any of its items.
        self.items: dict[SSAValue, Reach] = {}
        # For each loop, all that the memory may hold after it.
        self.after_loops: dict[Operation, Mapping[Node, Reach]] = {}
        # All that calls have been given.
        self.passed = 0
        self.block(graph.block, [self.nothing] * len(graph.inputs))
        given = Reach(0, self.passed | PASSED, self.passed) if self.passed else self.nothing
        for function in graph.functions.values():
            if function is not graph.entry:
                self.block(function.body.block, [given] * len(function.body.block.args))

    def call(self, op: ops.CallOp, masks: Sequence[Reach]) -> list[Reach]:
        return [self.computed(op, masks)._replace(always=0)] * len(op.results)

    def change_items(self, op: Operation, items: SSAValue, masks: Sequence[Reach]) -> None:
        for mask in masks:
            self.items[items] = mask.either(self.items.get(items, mask))

    def item(self, op: ops.GetOp, items: SSAValue) -> Reach:
        return self.items.get(items, self.nothing)

    def union(self, first: Reach, second: Reach, at: Operation) -> Reach:
        if not first.maybe or not second.maybe:
            return first if first.maybe else second
        return Reach(*(a | b for a, b in zip(first, second, strict=True)))

    def started(self, mask: Reach, added: int, removed: int, at: Operation) -> Reach:
        always, maybe, curved = (bits & ~removed for bits in mask)
        return Reach(always | added, maybe | added, curved)

    def computed(self, op: Operation, masks: Sequence[Reach]) -> Reach:
        if isinstance(op, ops.RequestOp):
            # A derivative depends only on what changes the slope, and on the seeds.
            whole = self.union_of(masks[: op.count.data], op)
            slope = Reach(whole.always & whole.curved, whole.curved, whole.curved)
            return self.union_of([slope, *masks[len(masks) - len(op.seeds()) :]], op)
        whole = self.union_of(masks, op)
        if isinstance(op, ops.CallOp):
            self.passed |= whole.maybe
        return whole if _is_linear(op, masks) else whole._replace(curved=whole.maybe)

    def branch(self, op: ops.IfOp) -> list[Reach]:
        before = dict(self.memory)
        chosen, memory = self.block(op.then.block, []), self.memory
        self.memory = before
        otherwise = self.block(op.otherwise.block, [])
        if _always_raises(op.otherwise.block):
            self.memory = memory
            return chosen
        if _always_raises(op.then.block):
            return otherwise
        self.memory = self._either(memory, self.memory)
        # An undefined value is on a path where nothing reads it.
        yields = zip(ops.yielded(op.then), ops.yielded(op.otherwise), strict=True)
        return [
            b if _is_undefined(x) else a if _is_undefined(y) else a.either(b)
            for (x, y), a, b in zip(yields, chosen, otherwise, strict=True)
        ]

    def loop(self, op: ops.LoopOp) -> list[Reach]:
        carried, entry = [self.own(value) for value in op.initial], self.memory
        while True:
            self.memory, items = dict(entry), dict(self.items)
            yielded = self.block(op.body.block, [self.nothing, *carried])[1:]
            joined = [a.either(b) for a, b in zip(carried, yielded, strict=True)]
            memory = self._either(entry, self.memory)
            if (joined, memory, items) == (carried, entry, self.items):
                break
            carried, entry = joined, memory
        self.after_loops[op] = memory
        trips, go = map(ops.constant_number, (op.trips, op.go))
        if trips and trips > 0 and go:
            return yielded
        self.memory = dict(memory)
        return carried

    def _either(self, first: dict[Node, Reach], second: dict[Node, Reach]) -> dict[Node, Reach]:
        nothing = self.nothing
        return {it: first.get(it, nothing).either(second.get(it, nothing)) for it in first | second}


def _is_linear(op: Operation, masks: Sequence[Reach]) -> bool:
    if isinstance(op, ops.ReduceOp | ops.ScanOp | ops.PoolOp):
        return op.combine.data == "add"
    if isinstance(op, BILINEAR):
        return not all(mask.maybe for mask in masks)
    return isinstance(op, _LINEAR) or (isinstance(op, ops.DivOp) and not masks[1].maybe)


def _is_undefined(value: SSAValue) -> bool:
    return isinstance(value.owner, ops.UndefinedOp)


def _always_raises(block: Block) -> bool:
    checks = (op for op in block.ops if isinstance(op, ops.CheckOp))
    return any(ops.constant_number(op.condition) is False for op in checks)
