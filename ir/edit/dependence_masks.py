"""Computes at run time which sources reach a value, where that is not the same on every call."""

from collections.abc import Sequence
from typing import TypeAlias

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.dependence import Reach, Setting, StaticWalk, Walk, holds_floats
from tensorscript.ir.analysis.points_to import Flow
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import INT, ListType

Mask: TypeAlias = int | SSAValue
# So many sources fit in one int.
_MOST_BITS = 62


class _RunTimeWalk(Walk[Mask]):
    """Adds an int beside each value, through branches and loops, for a few of the sources' bits.

    Most of them are constants, or are never read, and the passes remove those.
    """

    def __init__(self, known: StaticWalk, bits: Sequence[int]) -> None:
        self._known, self._bits = known, bits
        is_passed = bool(self.packed(known.passed))
        super().__init__(known.setting, 0, follows_calls=known.follows_calls and is_passed)
        # For a plain list, the list of its items' masks.
        self._twins: dict[SSAValue, SSAValue] = {}

    def function(self, function: FuncOp, *, is_entry: bool) -> None:
        """A recursive one gets a mask with each argument, and returns one with each result."""
        block, self.memory = function.body.block, {}
        if is_entry or not self.follows_calls:
            self.block(block, [0] * len(block.args))
            return
        given = [holds_floats(it) and block.insert_arg(INT, len(block.args)) for it in block.args]
        self.block(block, [it or 0 for it in given])
        end = structure.terminator(block)
        for value in list(filter(holds_floats, end.operands)):
            _yield_too(block, self.read(value, end))
        structure.update_function_type(function)

    def call(self, op: ops.CallOp, masks: Sequence[Mask]) -> list[Mask]:
        given = [mask for mask, it in zip(masks, op.operands, strict=True) if holds_floats(it)]
        structure.add_operands(op, list(map(Builder.before(op).operand, given)))
        return [structure.add_result(op, INT) if holds_floats(it) else 0 for it in list(op.results)]

    def change_items(self, op: Operation, items: SSAValue, masks: Sequence[Mask]) -> None:
        if not self.packed(self._known.items.get(items, Reach()).maybe):
            return
        build = Builder.before(op)
        if isinstance(op, ops.ListOp):
            (self._twins[items],) = build.add(ops.ListOp, *masks, types=[ListType(INT)])
        else:
            positions = (it for it in op.operands[1:] if not holds_floats(it))
            operands = [self._twins[items], *positions, *map(build.operand, masks)]
            build.insert(op.clone()).operands = operands

    def item(self, op: ops.GetOp, items: SSAValue) -> Mask:
        if items not in self._twins:
            return 0
        return Builder.before(op).value(ops.GetOp, self._twins[items], op.operands[1])

    def packed(self, mask: int) -> int:
        return sum(1 << at for at, bit in enumerate(self._bits) if mask & bit)

    def has_any(self, probe: Operation, bits: int) -> SSAValue:
        """A bool before the probe: whether one of these sources has reached it."""
        build = Builder.before(probe)
        found = build.value(ops.AndOp, self.probed[probe], 1 << self._bits.index(bits))
        return build.value(ops.NeOp, found, 0)

    def union(self, first: Mask, second: Mask, at: Operation) -> Mask:
        if isinstance(first, int) and isinstance(second, int):
            return first | second
        if first is second or 0 in (first, second):
            return second if first == 0 else first
        return Builder.before(at).value(ops.OrOp, first, second)

    def started(self, mask: Mask, added: int, removed: int, at: Operation) -> Mask:
        return self.union(mask, self.packed(added), at)

    def computed(self, op: Operation, masks: Sequence[Mask]) -> Mask:
        # A derivative drops some of its operands' sources.
        found = self.union_of(masks, op)
        if not isinstance(op, ops.RequestOp) or not op.results:
            return found
        kept = self.packed(self._known.own(op.results[0]).maybe)
        return Builder.before(op).value(ops.AndOp, found, kept)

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
        owners = [it for it, reach in self._known.after_loops[op].items() if varies(reach)]
        starts = zip(list(op.initial), chosen, strict=True)
        arguments = [carried(self.own(value)) if is_chosen else 0 for value, is_chosen in starts]
        self.memory = {owner: carried(self.memory.get(owner, 0)) for owner in owners}
        yielded = self.block(body, [0, *arguments])[1:]
        results = [result(it) if chosen[at] else 0 for at, it in enumerate(yielded)]
        self.memory = {owner: result(self.memory[owner]) for owner in owners}
        return results


def _yield_too(block: Block, mask: Mask) -> None:
    end = structure.terminator(block)
    structure.add_operands(end, [Builder.before(end).operand(mask)])


def computed_flags(
    graph: Graph, known: StaticWalk, wanted: Sequence[tuple[Operation, int]]
) -> list[SSAValue]:
    """For each probe and mask, a bool before the probe: whether one of those sources reaches it."""
    masks = list(dict.fromkeys(mask for _, mask in wanted))
    found: dict[tuple[Operation, int], SSAValue] = {}
    for start in range(0, len(masks), _MOST_BITS):
        walk = _RunTimeWalk(known, chosen := masks[start : start + _MOST_BITS])
        for function in graph.functions.values():
            walk.function(function, is_entry=function is graph.entry)
        found |= {pair: walk.has_any(*pair) for pair in wanted if pair[1] in chosen}
    return [found[pair] for pair in wanted]


def add_dependence_outputs(graph: Graph, inputs: Sequence[int], outputs: Sequence[int]) -> None:
    """Add a bool result for each of these inputs: whether any of these outputs depends on it.

    The positions of the outputs go on among the inputs. The signature is not changed.
    """
    values, end = (*graph.outputs, *graph.inputs), structure.terminator(graph.block)
    build = Builder.before(end)
    probe = build.insert(ops.UndefinedOp.of([], [INT]))
    setting = Setting(Flow(graph.functions), probes={probe: [values[at] for at in outputs]})
    setting.sources = {graph.inputs[position]: 2 << at for at, position in enumerate(inputs)}
    known = StaticWalk(setting, graph)
    reach, bits = known.probed[probe], list(setting.sources.values())
    varying = [bit for bit in bits if reach.maybe & ~reach.always & bit]
    flags = computed_flags(graph, known, [(probe, bit) for bit in varying])
    computed = dict(zip(varying, flags, strict=True))
    found = [computed.get(bit) or build.operand(bool(reach.always & bit)) for bit in bits]
    structure.add_operands(end, found)
    structure.erase(probe)
    structure.update_function_type(graph.entry)
