"""Makes a graph report which memory each result aliases, which functional form forgets.

Each tensor or list that may be shared gets an int beside it, its *tag*, and a list of those gets
a list of tags. A tag is a position in one table of ints, where the program adds an entry as it
runs: the number of an event, and then that event's ints. `runtime/relax/aliases.py` reads it.

| Event | Its ints |
| --- | --- |
| new memory | |
| an input, or an item of one | the item's index in each list around it |
| a view | the source's tag, the source's sizes, and the operation's other operands |
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from xdsl.dialects.builtin import StringAttr
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tensorscript.backends.relax.preparation import save_on_failure, saved_count
from tensorscript.backends.runtime.relax.aliases import NO_TAG
from tensorscript.ir import ops
from tensorscript.ir.builder import Builder, Operand
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import ENTRY, Graph, leaf_spec
from tensorscript.ir.signature import specs
from tensorscript.ir.types import INT, ListType, dims_of
from tensorscript.passes.memory.functionalize import building
from tensorscript.passes.memory.functionalize.families import Families, Layer, level_of, levels, top

_NEW = 0
_VIEWS = ops.ViewOp, ops.ViewOrCopyOp
_HANDS_ON = ReturnOp, ops.YieldOp, ops.LoopOp, ops.CallOp, ops.ListOp, ops.ListWriteOp


def track_aliases(graph: Graph, written: Sequence[tuple[int, list[int]]]) -> dict[str, Any] | None:
    """Return the tags of the results, the table, and the tags in the `written` inputs too.

    A check that saves those inputs saves the last two as well. Gives what the runner needs to
    read them, or None, with the graph unchanged, if nothing that leaves can be shared.
    """
    changed = [(graph.inputs[at], min(depths)) for at, depths in written]
    items = [(v, level) for v, depth in changed for level in range(level_of(v.type) - depth)]
    leaving = [*(layer for value in graph.outputs for layer in _layers(value)), *items]
    if not _shared_families(graph, Families(graph), leaving):
        return None
    _call_a_copy_of_the_entry(graph)
    families = Families(graph)
    tracker = _Tracker(families, _shared_families(graph, families, leaving))
    results = [tracker.tracked([value]) for value in graph.outputs]
    kept = [[it for it in tracker.tracked([value]) if it in items] for value, _ in changed]
    for function in graph.functions.values():
        tracker.function(function.body.block, is_entry=function is graph.entry)
    saved = [tracker.tables[graph.block], *(tracker.tags[it] for each in kept for it in each)]
    for op in graph.entry.walk():
        if isinstance(op, ops.CheckOp) and saved_count(op):
            save_on_failure(op, saved)
    added = [*(tracker.tags[layer] for each in results for layer in each), *saved]
    structure.add_operands(structure.terminator(graph.block), added)
    extra = (leaf_spec(value.type) for value in added)
    graph.schema = replace(graph.schema, result=specs.Tuple((graph.schema.result, *extra)))
    for function in graph.functions.values():
        structure.update_function_type(function)
    return {"events": tracker.events, "results": _depths(results), "written": _depths(kept)}


def _layers(value: SSAValue) -> list[Layer]:
    return [(value, level) for level in levels(value)]


def _depths(groups: Sequence[Sequence[Layer]]) -> list[list[int]]:
    return [[level_of(value.type) - level for value, level in group] for group in groups]


def _shared_families(graph: Graph, families: Families, leaving: Sequence[Layer]) -> set[Layer]:
    """Those that leave in a list, or that cross the boundary under two names."""
    crossing: dict[Layer, set[Layer]] = defaultdict(set)
    for layer in (*leaving, *(layer for value in graph.inputs for layer in _layers(value))):
        crossing[families.of(layer)].add(layer)
    shared = (it for it in leaving if it != top(it[0]) or len(crossing[families.of(it)]) > 1)
    return set(map(families.of, shared))


def _call_a_copy_of_the_entry(graph: Graph) -> None:
    """A function that is called takes tags, and the entry takes none."""
    name = ENTRY + "_" * (1 + max(map(len, graph.functions)))
    if ENTRY in {op.callee.data for op in graph.module.walk() if isinstance(op, ops.CallOp)}:
        copy = graph.entry.clone()
        copy.sym_name = StringAttr(name)
        graph.module.body.block.add_op(copy)
        for op in graph.module.walk():
            if isinstance(op, ops.CallOp) and op.callee.data == ENTRY:
                op.callee = StringAttr(name)


def _tag_type(layer: Layer) -> Attribute:
    found: Attribute = INT
    for _ in range(level_of(layer[0].type) - layer[1]):
        found = ListType(found)
    return found


def _is_handed_on(value: SSAValue) -> bool:
    """If not, as when it is only read, it needs no tag."""
    users = (use.operation for use in value.uses)
    return any(
        _is_handed_on(user.result) if isinstance(user, _VIEWS) else isinstance(user, _HANDS_ON)
        for user in users
    )


class _Tracker:
    def __init__(self, families: Families, shared: Collection[Layer]) -> None:
        self._families, self._shared = families, shared
        self.events: list[dict[str, Any]] = [{}]
        self.tags: dict[Layer, SSAValue] = {}
        self.tables: dict[Block, SSAValue] = {}

    def tracked(self, values: Sequence[SSAValue]) -> list[Layer]:
        layers = (layer for value in values for layer in _layers(value))
        return [layer for layer in layers if self._families.of(layer) in self._shared]

    def function(self, block: Block, *, is_entry: bool) -> None:
        body, arguments = list(block.ops), block.args
        build = Builder.before(body[0])
        if is_entry:
            (self._table,) = build.add(ops.ListOp, types=[ListType(INT)])
            for value in arguments:
                self._label(build, value, {"input": value.index})
        else:
            self._add_arguments(block, arguments)
            self._table = block.insert_arg(ListType(INT), len(block.args))
        self.tables[block] = self._table
        for op in body[:-1] if is_entry else body:
            self._operation(op)

    def _add_arguments(self, block: Block, arguments: Sequence[SSAValue]) -> None:
        for layer in self.tracked(arguments):
            self.tags[layer] = block.insert_arg(_tag_type(layer), len(block.args))

    def _tags_of(self, values: Sequence[SSAValue]) -> list[SSAValue]:
        return [self.tags[layer] for layer in self.tracked(values)]

    def _operation(self, op: Operation) -> None:
        build = Builder.before(op.next_op or op)
        if isinstance(op, ops.IfOp | ops.LoopOp | ops.CallOp | ops.YieldOp | ReturnOp):
            self._forward(op)
        elif isinstance(op, ops.ListWriteOp):
            for layer in self._items(op.target):
                given = [self.tags.get((it, layer[1]), it) for it in op.operands[1:]]
                build.add(type(op), self.tags[layer], *given)
        elif isinstance(op, ops.GetOp):
            for layer in self.tracked(op.results):
                self.tags[layer] = build.value(ops.GetOp, self.tags[op.source, layer[1]], op.index)
        elif isinstance(op, ops.ListOp | ops.UndefinedOp):
            self._construct(build, op)
        elif isinstance(op, _VIEWS):
            self._view(build, op)
        else:
            for value in op.results:
                self._label(build, value)

    def _items(self, value: SSAValue) -> list[Layer]:
        return [layer for layer in self.tracked([value]) if layer != top(value)]

    def _forward(self, op: Operation) -> None:
        table = [self._table] * isinstance(op, ops.CallOp)
        structure.add_operands(op, [*self._tags_of(op.operands), *table])
        for region in op.regions:
            self._add_arguments(region.block, region.block.args)
            for inner in list(region.block.ops):
                self._operation(inner)
        for layer in self.tracked(op.results):
            self.tags[layer] = structure.add_result(op, _tag_type(layer))

    def _construct(self, build: Builder, op: ops.ListOp | ops.UndefinedOp) -> None:
        for layer in self.tracked(op.results):
            if layer != top(op.result):
                items = (self.tags[item, layer[1]] for item in op.operands)
                (self.tags[layer],) = build.add(ops.ListOp, *items, types=[_tag_type(layer)])
            else:
                is_list = isinstance(op, ops.ListOp)
                self.tags[layer] = self._entry(build, _NEW) if is_list else build.operand(NO_TAG)

    def _view(self, build: Builder, op: ops.ViewOp | ops.ViewOrCopyOp) -> None:
        if not self.tracked(op.results) or not _is_handed_on(op.result):
            return
        settings = [it.data for it in op.properties.values()]  # type: ignore[attr-defined]
        name, rank = op.name.removeprefix("ts."), len(dims_of(op.source))
        count = len(op.operands) - 1
        self.events.append({"view": name, "rank": rank, "count": count, "settings": settings})
        numbers = self.tags[top(op.source)], *building.sizes_of(build, op.source), *op.operands[1:]
        self.tags[top(op.result)] = self._entry(build, len(self.events) - 1, *numbers)

    def _label(self, build: Builder, value: SSAValue, event: dict[str, Any] | None = None) -> None:
        """Tag new memory, or an input, and whatever it holds."""
        if not isinstance(value.type, ListType) and not _is_handed_on(value):
            return
        for layer in self.tracked([value]):
            if event is not None:
                self.events.append({**event, "count": level_of(value.type) - layer[1]})
            number = _NEW if event is None else len(self.events) - 1
            self.tags[layer] = self._entries(build, layer, number)

    def _entries(self, build: Builder, layer: Layer, *numbers: Operand) -> SSAValue:
        value, level = layer
        if layer == top(value):
            return self._entry(build, *numbers)
        (tags,) = build.add(ops.ListOp, types=[_tag_type(layer)])
        with build.each_item(value) as (position, item):
            build.add(ops.AppendOp, tags, self._entries(build, (item, level), *numbers, position))
        return tags

    def _entry(self, build: Builder, *numbers: Operand) -> SSAValue:
        tag = build.value(ops.LengthOp, self._table)
        for number in numbers:
            build.add(ops.AppendOp, self._table, number)
        return tag
