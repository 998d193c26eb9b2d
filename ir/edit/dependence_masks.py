"""Computes at run time which sources reach a value, where that is not the same on every call."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.dependence import (
    Reach,
    Setting,
    StaticWalk,
    Walk,
    holds_floats,
    is_list,
    is_stopped,
)
from tensorscript.ir.analysis.points_to import Flow
from tensorscript.ir.builder import Builder, Operand
from tensorscript.ir.edit import structure
from tensorscript.ir.edit.companions import Companions, Registers, StorageNumbers
from tensorscript.ir.graph import Graph
from tensorscript.ir.ops.lists import item_type
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.gradients.reached import BITS
from tensorscript.ir.types import INT, ListType

Mask: TypeAlias = int | SSAValue


class _ItemMasks(Companions):
    """For each itemised list, the masks that its items had when they were stored."""

    def __init__(self, graph: Graph, first: Callable[[SSAValue, Builder], Operand]) -> None:
        super().__init__(graph)
        self._first = first
        self.masks: dict[Operation, Mapping[int, Mask]] = {}

    def start(self, value: SSAValue, build: Builder) -> Operand:
        return self._first(value, build)

    def stored(self, op: Operation, position: int) -> Operand:
        return self.masks.get(op, {}).get(position, 0)


class _RunTimeWalk(Walk[Mask]):
    """Adds an int beside each value, through branches and loops, for a few of the sources' bits.

    Most of them are constants, or are never read, and the passes remove those. Memory that names
    alone cannot tell apart has its mask in a register.
    """

    def __init__(self, graph: Graph, known: StaticWalk, bits: Sequence[int]) -> None:
        super().__init__(known.setting, 0)
        self._graph, self._known, self._bits = graph, known, bits
        self._follows_calls = bool(self.packed(known.passed))
        self._items = _ItemMasks(graph, self.first_item)
        self._storages = StorageNumbers(graph, is_stopped)
        written = (it for it, mask in known.ever_written.items() if self.packed(mask))
        self._in_registers = set(filter(self.setting.is_confused, written))

    def run(self) -> None:
        """Walk the entry last, so that `read` then gives the masks at its end."""
        entry = self._graph.entry
        for function in sorted(self._graph.functions.values(), key=lambda it: it is entry):
            self._function(function)

    def finish(self) -> None:
        """Complete the graph, when all masks have been read."""
        self._items.finish()
        self._storages.finish()

    def _function(self, function: FuncOp) -> None:
        """A recursive one gets a mask with each argument, and returns one with each result."""
        block, self.memory = function.body.block, {}
        if function is self._graph.entry or not self._follows_calls:
            self.block(block, [0] * len(block.args))
            return
        given = [holds_floats(it) and block.insert_arg(INT, len(block.args)) for it in block.args]
        masks = self.block(block, [it or 0 for it in given])
        for mask, value in zip(masks, list(structure.terminator(block).operands), strict=True):
            if holds_floats(value):
                _yield_too(block, mask)
        structure.update_function_type(function)

    def call(self, op: ops.CallOp) -> list[Mask]:
        if not self._follows_calls or op.function() is self._graph.entry:
            return [self.union_of([self.read(it, op) for it in op.operands], op)] * len(op.results)
        given = [self.handed(it, op) for it in op.operands if holds_floats(it)]
        structure.add_operands(op, list(map(Builder.before(op).operand, given)))
        return [structure.add_result(op, INT) if holds_floats(it) else 0 for it in list(op.results)]

    def first_item(self, items: SSAValue, build: Builder) -> Operand:
        """The mask of an item that a list has from the start."""
        is_given = self.setting.is_given(items)
        return self.packed(self.setting.sources.get(items, 0)) if is_given else 0

    def change_items(self, op: Operation, masks: Mapping[int, Mask]) -> None:
        self._items.masks[op] = masks

    def item(self, op: ops.GetOp) -> Mask:
        if not self.packed(self._known.item(op).maybe):
            return 0
        build = Builder.before(op)
        return build.value(ops.GetOp, self._items.of(op.source, build), op.index)

    def all_items(self, items: SSAValue, at: Operation) -> Mask:
        if not self.packed(self._known.all_items(items, at).maybe):
            return 0
        return self._of_each(self._items.of(items, Builder.before(at)), at, lambda it, _: it)

    def each_item(self, items: SSAValue, at: Operation) -> SSAValue:
        """A list like this itemised one, of the whole mask of each item."""
        build = Builder.before(at)

        def masks_of(items: SSAValue, stored: SSAValue) -> SSAValue:
            (made,) = build.add(ops.ListOp, types=[stored.type])
            with build.each_item(stored) as (position, mask):
                item = build.value(ops.GetOp, items, position)
                if is_list(item):
                    mask = masks_of(item, mask)
                end = build.insert(ops.AppendOp.of([made, mask]))
                if not is_list(item):
                    end.operands[1] = Builder.before(end).operand(self.union(mask, whole, end))
            return made

        whole = self.union(self.own(items), self.written(items, at), at)
        return masks_of(items, self._items.of(items, build))

    def _of_each(
        self, numbers: SSAValue, at: Operation, mask_of: Callable[[SSAValue, Builder], SSAValue]
    ) -> Mask:
        """The union of the masks for an int, or for all the ints in a list."""
        build = Builder.before(at)
        if not is_list(numbers):
            return mask_of(numbers, build)
        body = Block(arg_types=[INT, INT])
        with build.inside(body):
            item = build.value(ops.GetOp, numbers, body.args[0])
            end = build.insert(ops.YieldOp.of([build.operand(True)]))
        length = build.value(ops.LengthOp, numbers)
        (found,) = build.add(ops.LoopOp, length, True, 0, types=[INT], blocks=[body])
        _yield_too(body, self.union(body.args[1], self._of_each(item, end, mask_of), end))
        return found

    def written(self, value: SSAValue, at: Operation) -> Mask:
        owners = self.setting.read_owners(value) if self.memory or self._in_registers else ()
        masks = [self.memory[it] for it in owners if it in self.memory]
        if not self._in_registers.isdisjoint(owners):
            numbers, get = (
                self._storages.of(value, Builder.before(at)),
                self._storages.registers.get,
            )
            masks.append(self._of_each(numbers, at, lambda it, build: get(build, it)))
        return self.union_of(masks, at)

    def write(self, target: SSAValue, mask: Mask, at: Operation) -> None:
        owners = self.setting.owners(target)
        if is_list(target) or self._in_registers.isdisjoint(owners):
            for owner in owners:
                self.memory[owner] = self.union(self.memory.get(owner, 0), mask, at)
            return
        build, registers = Builder.before(at), self._storages.registers
        number = self._storages.of(target, build)
        registers.set(build, number, self.union(registers.get(build, number), mask, at))

    def only(self, mask: Mask, bits: int, at: Operation) -> Mask:
        kept = self.packed(bits)
        if isinstance(mask, int) or not kept:
            return mask & kept if isinstance(mask, int) else 0
        return Builder.before(at).value(ops.AndOp, mask, kept)

    def packed(self, mask: int) -> int:
        return sum(1 << at for at, bit in enumerate(self._bits) if mask & bit)

    def has_any(self, probe: Operation, bits: int) -> SSAValue:
        """A bool before the probe: whether one of these sources has reached it."""
        build = Builder.before(probe)
        found = build.value(ops.AndOp, self.probed[probe], 1 << self._bits.index(bits))
        return build.value(ops.NeOp, found, 0)

    def union(self, first: Mask, second: Mask, at: Operation) -> Mask:
        if first is second or 0 in (first, second):
            return second if first == 0 else first
        return self.joined(first, second, Builder.before(at))

    def joined(self, first: Mask, second: Mask, build: Builder) -> Mask:
        if isinstance(first, int) and isinstance(second, int):
            return first | second
        return build.value(ops.OrOp, first, second)

    def started(self, mask: Mask, added: int, removed: int, at: Operation) -> Mask:
        return self.union(mask, self.packed(added), at)

    def computed(self, op: Operation, masks: Sequence[Mask]) -> Mask:
        # A derivative drops some of its operands' sources.
        found = self.union_of(masks, op)
        if not isinstance(op, ops.RequestOp) or not op.results:
            return found
        return self.only(found, self._known.own(op.results[0]).maybe, op)

    def branch(self, op: ops.IfOp) -> list[Mask]:
        blocks, before = [region.block for region in op.regions], dict(self.memory)
        count = len(op.results)
        chosen, memory = self.block(blocks[0], []), self.memory
        self.memory = before
        otherwise = self.block(blocks[1], [])

        def joined(*masks: Mask) -> Mask:
            if masks[0] == masks[1]:
                return masks[0]
            for block, mask in zip(blocks, masks, strict=True):
                _yield_too(block, mask)
            return structure.add_result(op, INT)

        owners = memory | self.memory
        self.memory = {it: joined(memory.get(it, 0), self.memory.get(it, 0)) for it in owners}
        return [joined(chosen[at], otherwise[at]) for at in range(count)]

    def loop(self, op: ops.LoopOp) -> list[Mask]:
        body = op.body.block

        def varies(reach: Reach) -> bool:
            return bool(self.packed(reach.maybe))

        def carried(initial: Mask) -> Mask:
            structure.add_operands(op, [Builder.before(op).operand(initial)])
            return body.insert_arg(INT, len(body.args))

        def result(yielded: Mask) -> Mask:
            _yield_too(body, yielded)
            return structure.add_result(op, INT)

        ends = list(zip(body.args[1:], ops.yielded(op.body)[1:], strict=True))
        chosen = [any(varies(self._known.own(value)) for value in pair) for pair in ends]
        written = self._known.after_loops.get(op, {}).items()
        owners = [it for it, reach in written if varies(reach) and it not in self._in_registers]
        starts = zip(list(op.initial), chosen, strict=True)
        arguments = [carried(self.handed(it, op)) if is_chosen else 0 for it, is_chosen in starts]
        self.memory = {owner: carried(self.memory.get(owner, 0)) for owner in owners}
        yielded = self.block(body, [0, *arguments])[1:]
        results = [result(it) if chosen[at] else 0 for at, it in enumerate(yielded)]
        self.memory = {owner: result(self.memory[owner]) for owner in owners}
        return results


class _NodeWalk(_RunTimeWalk):
    """For sources that are the items of lists, which may be too many for the bits of an int.

    A mask is the place of a pair in `parents`: see `ir/signature/gradients/reached.py`.
    """

    def __init__(self, graph: Graph, known: StaticWalk, lists: Mapping[SSAValue, int]) -> None:
        super().__init__(graph, known, [known.setting.sources[it] for it in lists])
        self._lists, self.parents = lists, Registers(graph)

    def finish(self) -> None:
        super().finish()
        self.parents.finish()

    def first_item(self, items: SSAValue, build: Builder) -> Operand:
        return self._node(-1 - self._lists[items], 0, build) if items in self._lists else 0

    def joined(self, first: Mask, second: Mask, build: Builder) -> Mask:
        return self._node(first, second, build)

    def started(self, mask: Mask, added: int, removed: int, at: Operation) -> Mask:
        return mask

    def _node(self, first: Mask, second: Mask, build: Builder) -> SSAValue:
        number = self.parents.new(build, first)
        self.parents.new(build, second)
        return number


def _yield_too(block: Block, mask: Mask) -> None:
    end = structure.terminator(block)
    structure.add_operands(end, [Builder.before(end).operand(mask)])


def computed_flags(
    graph: Graph, known: StaticWalk, wanted: Sequence[tuple[Operation, int]]
) -> list[SSAValue]:
    """For each probe and mask, a bool before the probe: whether one of those sources reaches it."""
    masks = list(dict.fromkeys(mask for _, mask in wanted))
    found: dict[tuple[Operation, int], SSAValue] = {}
    for start in range(0, len(masks), BITS):
        walk = _RunTimeWalk(graph, known, chosen := masks[start : start + BITS])
        walk.run()
        found |= {pair: walk.has_any(*pair) for pair in wanted if pair[1] in chosen}
        walk.finish()
    return [found[pair] for pair in wanted]


def add_item_flags(graph: Graph, known: StaticWalk, probes: Sequence[Operation], bits: int) -> None:
    """Say of each item of a list whether one of these sources has reached it.

    A probe stands at the graph's end. Its operands are that list, and the list that gets the bools.
    """

    def append(masks: SSAValue, flags: SSAValue, build: Builder) -> None:
        if not is_list(masks):
            build.add(ops.AppendOp, flags, build.value(ops.NeOp, masks, 0))
            return
        with build.each_item(masks) as (_, item):
            append(item, flags, build)

    walk = _RunTimeWalk(graph, known, [bits])
    walk.run()
    for op in probes:
        append(walk.each_item(op.operands[0], op), op.operands[1], Builder.before(op))
    walk.finish()


def whether_varied(
    graph: Graph, probes: dict[Operation, Sequence[SSAValue]], inputs: Sequence[SSAValue]
) -> dict[Operation, SSAValue]:
    """A bool before each probe: whether one of its values depends on the inputs at that time.

    A probe for which that always holds is left out.
    """
    if not probes:
        return {}
    setting = Setting(Flow(graph.functions), dict.fromkeys(inputs, 2), probes=probes)
    known = StaticWalk(setting, graph)
    wanted = [(op, 2) for op in probes if not known.probed[op].always & 2]
    return dict(zip((op for op, _ in wanted), computed_flags(graph, known, wanted), strict=True))


def cells_of(graph: Graph) -> set[SSAValue]:
    """The inputs that are lists of one tensor, which is an entry of state."""
    fields = graph.schema.state.fields
    are_cells = [isinstance(field, specs.Cell) for field in fields for _ in field.leaves]
    pairs = zip(reversed(graph.inputs), reversed(are_cells), strict=False)
    return {it for it, is_cell in pairs if is_cell and not isinstance(item_type(it), ListType)}


def add_dependence_outputs(graph: Graph, inputs: Sequence[int], outputs: Sequence[int]) -> bool:
    """Add the results that say which of these inputs each of these outputs depends on.

    `ir/signature/gradients/reached.py` reads them. The positions of the outputs go on among the
    inputs. The signature is not changed. It tells whether the outputs' derivatives may depend on
    the inputs.
    """
    values, end = (*graph.outputs, *graph.inputs), structure.terminator(graph.block)
    ends, starts = [values[at] for at in outputs], [graph.inputs[at] for at in inputs]
    setting = Setting(Flow(graph.functions), itemised=set(ends))
    setting.sources = {value: 2 << at for at, value in enumerate(starts)}
    known, bits = StaticWalk(setting, graph), list(setting.sources.values())
    is_curved = any(known.read(value, end).curved for value in ends)
    build, found = Builder.before(end), list[SSAValue]()

    def add_masks(walk: _RunTimeWalk) -> None:
        walk.run()
        for value in ends:
            mask = walk.each_item(value, end) if is_list(value) else walk.read(value, end)
            found.append(build.operand(mask))
        # The masks follow each change that finishing makes.
        structure.add_operands(end, found)
        found.clear()
        walk.finish()

    for start in range(0, len(bits), BITS):
        add_masks(_RunTimeWalk(graph, known, bits[start : start + BITS]))
    cells = cells_of(graph)
    lists = {it: at for at, it in enumerate(starts) if setting.is_itemised(it) and it not in cells}
    if lists:
        walk = _NodeWalk(graph, known, lists)
        found.append(walk.parents.at(build))
        add_masks(walk)
    else:
        structure.add_operands(end, [build.operand(0) for _ in range(1 + len(ends))])
    structure.update_function_type(graph.entry)
    return is_curved
