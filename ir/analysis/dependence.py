"""Which sources each value depends on, as PyTorch's autograd would have recorded it.

It decides `requires_grad`, and whether a gradient is None. Each source has a bit, and a walk takes
masks of those through the graph. A write makes all of its target's memory depend on what it stores,
as in PyTorch. A list that is only filled and then joined counts as one value. The items of any
other are followed one by one.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, reduce
from typing import Generic, NamedTuple, TypeVar

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.origins import traverse, viewed
from tensorscript.ir.analysis.points_to import Flow, Given, Node, reachable
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import ENTRY, Graph
from tensorscript.ir.types import FLOAT, ListType, TensorType, innermost_type

M = TypeVar("M")

# Their derivatives are constants.
_LINEAR = (
    *(ops.AddOp, ops.SubOp, ops.NegOp, ops.CastOp, ops.CopyOp, ops.WhereOp, ops.ConcatOp),
    *(ops.GatherOp, ops.ViewOrCopyOp, ops.ListOp, ops.GetOp, ops.ConcatListOp),
    ops.FourierOp,
)
BILINEAR = (ops.MulOp, ops.MatmulOp, ops.ConvOp)
_BY_ITEM = (ops.GetOp, ops.SetOp, ops.TruncateOp, ops.CallOp, ops.ListOp)
# The attribute of the zeros that stand for a None from a `backward` method.
NO_GRADIENT = "no_gradient"
# The bit of a recursive function's arguments. A source has a higher one.
PASSED = 1


def holds_floats(value: SSAValue) -> bool:
    found = innermost_type(value.type)
    return "float" in found.dtype if isinstance(found, TensorType) else found == FLOAT


def is_stopped(value: Node) -> bool:
    return isinstance(value, SSAValue) and ops.composite_name(value.owner) == "stop_gradient"


def is_list(value: SSAValue) -> bool:
    return isinstance(value.type, ListType)


@dataclass
class Setting:
    """What a walk is about.

    Attributes:
        sources: the bits that start at a value.
        absorbed: the bits that end at a value.
        probes: the operations at which to note the mask of some values.
        is_recorded: whether an operation passes masks on.
        tracking: the bits that stand for `requires_grad`, and not for where a gradient goes.
        itemised: lists whose items are to be followed, however they are used.
    """

    flow: Flow
    sources: dict[SSAValue, int] = field(default_factory=dict)
    absorbed: dict[SSAValue, int] = field(default_factory=dict)
    probes: dict[Operation, Sequence[SSAValue]] = field(default_factory=dict)
    is_recorded: Callable[[Operation], bool] = lambda op: True
    tracking: int = 0
    itemised: Collection[SSAValue] = ()

    def __post_init__(self) -> None:
        self.owners = cache(self._owners)
        self.read_owners = cache(self._read_owners)
        self.is_single = cache(self._is_single)
        self.is_confused = cache(self._is_confused)

    def _behind(self, nodes: Iterable[Node]) -> list[SSAValue]:
        """The result of a `stop_gradient` owns its memory, as far as autograd knows."""
        flow = self.flow
        found = traverse(nodes, lambda it: () if is_stopped(it) else flow.sources.get(it, ()))
        origins = (it for it in found if it in flow.origins or is_stopped(it))
        owners = (it.value if isinstance(it, Given) else it for it in origins)
        values = dict.fromkeys(it for it in owners if isinstance(it, SSAValue))
        return [it for it in values if not isinstance(it.owner, ops.ViewOrCopyOp)]

    def _owners(self, value: SSAValue) -> list[SSAValue]:
        """What made the memory that a write to the value may change."""
        return self._behind([self.flow.nodes[value]] if value in self.flow.nodes else [])

    def _read_owners(self, value: SSAValue) -> list[SSAValue]:
        if is_list(value) and value in self.flow.nodes:
            return self._behind(self.flow.with_contents([self.flow.nodes[value]]))
        return self.owners(value)

    def is_itemised(self, items: SSAValue) -> bool:
        """Whether it is a list whose items are followed one by one."""
        return is_list(items) and not self._itemised.isdisjoint(self.owners(items))

    def is_given(self, items: SSAValue) -> bool:
        """Whether it is an argument of the entry. Each item of such a list has its source."""
        return isinstance(items.owner, Block) and items in self.flow.origins

    @cached_property
    def _itemised(self) -> set[SSAValue]:
        names = [it for it in self.flow.nodes if is_list(it) and holds_floats(it)]
        return {owner for it in names if self._needs_items(it) for owner in self.owners(it)}

    def _needs_items(self, name: SSAValue) -> bool:
        owners, found = self.owners(name), name.type
        assert isinstance(found, ListType)
        if len(owners) != 1 or not self.is_single(owners[0]) or name in self.itemised:
            return True
        return isinstance(found.item, ListType) or any(
            isinstance(use.operation, _BY_ITEM)
            or (isinstance(use.operation, ops.AppendOp) and use.index > 0)
            for use in name.uses
        )

    def is_certain(self, value: SSAValue, owner: SSAValue) -> bool:
        """Whether the value has the memory that this owner of it has made last."""
        if viewed(value)[-1] is owner:
            return True
        is_only = len(self.owners(value)) == 1 and is_list(value) == is_list(owner)
        return is_only and self.is_single(owner)

    def _is_confused(self, owner: SSAValue) -> bool:
        """Whether only a run-time test can tell which tensors have this one's memory."""
        if is_list(owner):
            return self.is_itemised(owner)
        for node in reachable([owner], self.flow.targets):
            if not isinstance(node, SSAValue):
                return True
            owners = self.owners(node)
            if owner in owners and not (self.is_certain(node, owner) and _are_near(node, owner)):
                return True
        return False

    def _is_single(self, owner: SSAValue) -> bool:
        """Whether no two tensors or lists that it has made are ever in use together."""
        first = owner.owner if isinstance(owner.owner, Operation) else None
        around = list(structure.ancestors(first)) if first else []
        is_repeated = any(isinstance(op, ops.LoopOp) for op in around) or any(
            isinstance(op, FuncOp) and op.sym_name.data != ENTRY for op in around
        )
        return not is_repeated or self.has_one_instance(owner)

    def has_one_instance(self, owner: SSAValue) -> bool:
        """Whether nothing can hold what an earlier trip of a loop has made under this name."""
        start: list[Node] = [owner]
        for node in traverse(start, lambda it: self.flow.targets.get(it, ())):
            if not isinstance(node, SSAValue):
                return False
            if isinstance(node.owner, Block) and node.owner.is_ancestor(owner.owner):
                return False
            if isinstance(node.owner, ops.CallOp):
                return False
        return True


def _are_near(first: SSAValue, second: SSAValue) -> bool:
    """Whether they are in one function."""

    def function_of(value: SSAValue) -> Operation:
        op = value.owner.parent_op()
        assert op is not None
        return [op, *structure.ancestors(op)][-2]

    return function_of(first) is function_of(second)


class Walk(Generic[M]):
    """Takes masks through the operations in order. A subclass says what a mask is."""

    def __init__(self, setting: Setting, nothing: M) -> None:
        self.setting, self.nothing = setting, nothing
        self.values: dict[SSAValue, M] = {}
        # What writes have brought to the memory of each owner.
        self.memory: dict[SSAValue, M] = {}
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

    def call(self, op: ops.CallOp) -> list[M]:
        raise NotImplementedError

    def change_items(self, op: Operation, masks: Mapping[int, M]) -> None:
        """Follow the making or a change of an itemised list, by the positions of what it stores."""
        raise NotImplementedError

    def item(self, op: ops.GetOp) -> M:
        raise NotImplementedError

    def all_items(self, items: SSAValue, at: Operation) -> M:
        """The mask of all that an itemised list holds."""
        raise NotImplementedError

    def written(self, value: SSAValue, at: Operation) -> M:
        """What writes have brought to the value's memory."""
        raise NotImplementedError

    def write(self, target: SSAValue, mask: M, at: Operation) -> None:
        raise NotImplementedError

    def only(self, mask: M, bits: int, at: Operation) -> M:
        raise NotImplementedError

    def union_of(self, masks: Iterable[M], at: Operation) -> M:
        return reduce(lambda first, second: self.union(first, second, at), masks, self.nothing)

    def own(self, value: SSAValue) -> M:
        return self.values.get(value, self.nothing)

    def read(self, value: SSAValue, at: Operation) -> M:
        if not holds_floats(value):
            return self.nothing
        is_itemised = self.setting.is_itemised(value)
        found = self.all_items(value, at) if is_itemised else self.nothing
        return self.union_of([self.own(value), found, self.written(value, at)], at)

    def handed(self, value: SSAValue, at: Operation) -> M:
        """The mask that goes with the value to another name."""
        return self.own(value) if is_list(value) else self.read(value, at)

    def define(self, values: Sequence[SSAValue], masks: Sequence[M], before: Operation) -> None:
        sources, absorbed = self.setting.sources, self.setting.absorbed
        for value, mask in zip(values, masks, strict=True):
            if holds_floats(value):
                is_given = self.setting.is_itemised(value) and self.setting.is_given(value)
                bits = 0 if is_given else sources.get(value, 0), absorbed.get(value, 0)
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
        return [self.handed(value, end) for value in end.operands]

    def _results_of(self, op: Operation) -> list[M] | None:
        setting = self.setting
        if op in setting.probes:
            self.probed[op] = self._read_all(setting.probes[op], op)
        elif isinstance(op, ops.IfOp):
            return self.branch(op)
        elif isinstance(op, ops.LoopOp):
            return self.loop(op)
        elif isinstance(op, ops.ForkOp):
            return self.block(op.body.block, [])
        elif isinstance(op, ops.CallOp):
            return self.call(op)
        elif isinstance(op, ops.ViewOp):
            return [self.own(op.source)]
        elif isinstance(op, ops.ListOp | ops.ListWriteOp) and setting.is_itemised(list_of(op)):
            stored = [(at, it) for at, it in enumerate(op.operands) if not is_list(it)]
            self.change_items(op, {at: self.read(it, op) for at, it in stored if holds_floats(it)})
        elif isinstance(op, ops.ListWriteOp) or getattr(op, "WRITES", False):
            is_passed = isinstance(op, ops.ListWriteOp) or setting.is_recorded(op)
            if is_passed and (mask := self._read_all(op.operands[1:], op)) != self.nothing:
                self.write(op.operands[0], mask, op)
        elif isinstance(op, ops.CustomGradientOp):
            return self._custom(op)
        elif isinstance(op, ops.GetOp) and setting.is_itemised(op.source):
            item = self.nothing if is_list(op.result) else self.item(op)
            return [self.union(self.own(op.source), item, op)]
        elif any(map(holds_floats, op.results)) and not is_stopped(op.results[0]):
            return self._computed(op, op.operands)
        return None

    def _custom(self, op: ops.CustomGradientOp) -> list[M] | None:
        memory = dict(self.memory)
        self.block(op.backward.block, [])
        self.memory = memory
        if not self.setting.is_recorded(op):
            return None
        masks = [self.read(value, op) for value in op.inputs()]
        for at, gradient in enumerate(ops.yielded(op.backward)):
            if NO_GRADIENT in getattr(gradient.owner, "attributes", ()):
                masks[at] = self.only(masks[at], self.setting.tracking, op)
        return [self.computed(op, masks)] * len(op.results)

    def _computed(self, op: Operation, operands: Sequence[SSAValue]) -> list[M] | None:
        if not isinstance(op, ops.ListOp | ops.GetOp) and not self.setting.is_recorded(op):
            return None
        return [self.computed(op, [self.read(value, op) for value in operands])] * len(op.results)

    def _read_all(self, values: Sequence[SSAValue], at: Operation) -> M:
        return self.union_of([self.read(value, at) for value in values], at)


def list_of(op: ops.ListOp | ops.ListWriteOp) -> SSAValue:
    return op.result if isinstance(op, ops.ListOp) else op.target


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
        super().__init__(setting, Reach())
        # For the owner of each itemised list, what may be said of any of its items.
        self.items: dict[SSAValue, Reach] = {
            it: Reach(bits, bits) for it in graph.inputs if (bits := setting.sources.get(it, 0))
        }
        # For each loop, all that the memory may hold after it.
        self.after_loops: dict[Operation, Mapping[SSAValue, Reach]] = {}
        # For each owner, all that is ever written to it.
        self.ever_written: dict[SSAValue, int] = {}
        # All that calls have been given.
        self.passed = 0
        self._inner = [it for it in graph.functions.values() if it is not graph.entry]
        self.block(graph.block, [self.nothing] * len(graph.inputs))
        given = Reach(0, self.passed | PASSED, self.passed) if self.passed else self.nothing
        for function in self._inner:
            self.block(function.body.block, [given] * len(function.body.block.args))

    def call(self, op: ops.CallOp) -> list[Reach]:
        """Any of the arguments may reach each result, and all that the callees change."""
        masks = [self.read(value, op) for value in op.operands]
        mask = self.computed(op, masks)._replace(always=0)
        for value in self._changed_by_calls if mask.maybe else ():
            if self.setting.is_itemised(value):
                self._add_item(value, mask)
            else:
                self.write(value, mask, op)
        return [self.nothing if is_list(it) else mask for it in op.results]

    @cached_property
    def _changed_by_calls(self) -> list[SSAValue]:
        inner = [op for function in self._inner for op in function.walk()]
        lists = [list_of(op) for op in inner if isinstance(op, ops.ListOp | ops.ListWriteOp)]
        targets = [op.target for op in inner if isinstance(op, ops.WriteOp | ops.ScatterOp)]
        return list(filter(holds_floats, [*lists, *targets]))

    def change_items(self, op: Operation, masks: Mapping[int, Reach]) -> None:
        assert isinstance(op, ops.ListOp | ops.ListWriteOp)
        for mask in masks.values():
            self._add_item(list_of(op), mask)

    def _add_item(self, items: SSAValue, mask: Reach) -> None:
        for owner in self.setting.owners(items):
            self.items[owner] = mask.either(self._items_of(owner) or mask)

    def _items_of(self, owner: SSAValue) -> Reach | None:
        """None for a list that is empty so far."""
        return self.items.get(owner, None if isinstance(owner.owner, ops.ListOp) else self.nothing)

    def item(self, op: ops.GetOp) -> Reach:
        found = list(filter(None, map(self._items_of, self.setting.owners(op.source))))
        return reduce(Reach.either, found) if found else self.nothing

    def any_item(self, items: SSAValue) -> Reach:
        """What may be said of each item of an itemised list, at any depth."""
        owners = filter(is_list, self.setting.read_owners(items))
        found = list(filter(None, map(self._items_of, owners)))
        return reduce(Reach.either, found) if found else self.nothing

    def all_items(self, items: SSAValue, at: Operation) -> Reach:
        mask = self.any_item(items)
        # Only a list that has items can be joined.
        return mask if isinstance(at, ops.ConcatListOp) else mask._replace(always=0)

    def written(self, value: SSAValue, at: Operation) -> Reach:
        found, setting = self.nothing, self.setting
        for owner in setting.read_owners(value) if self.memory else ():
            if (mask := self.memory.get(owner)) is not None:
                is_certain = setting.is_certain(value, owner)
                found = self.union(found, mask if is_certain else mask._replace(always=0), at)
        return found

    def write(self, target: SSAValue, mask: Reach, at: Operation) -> None:
        for owner in self.setting.owners(target):
            stored = mask if self.setting.is_certain(target, owner) else mask._replace(always=0)
            self.memory[owner] = self.union(self.memory.get(owner, self.nothing), stored, at)
            self.ever_written[owner] = self.ever_written.get(owner, 0) | mask.maybe

    def only(self, mask: Reach, bits: int, at: Operation) -> Reach:
        return Reach(*(it & bits for it in mask))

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
        carried, entry = [self.handed(value, op) for value in op.initial], self.memory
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
        rows = zip(op.initial, yielded, carried, strict=True)
        return [last if _is_undefined(first) else any_one for first, last, any_one in rows]

    def _either(
        self, first: dict[SSAValue, Reach], second: dict[SSAValue, Reach]
    ) -> dict[SSAValue, Reach]:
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
