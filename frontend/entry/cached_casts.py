"""Refuses the use of a weight whose 16-bit copy PyTorch would take from autocast's cache, stale.

PyTorch converts a leaf that requires gradients once for a whole outermost block. The evaluator
marks each conversion that may be such, and each place where the cache is emptied. This follows them
through the finished graph. `ir/signature/gradients/autocast.py` does the same from one call to the
next.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from xdsl.ir import Block, Operation, SSAValue

from tensorscript.frontend.core.state.autocast import CACHED, CLEARS, STARTS_BLOCK, Use
from tensorscript.frontend.core.state.gradients import Mode, Requirement, gradients
from tensorscript.frontend.core.state.session import session
from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.analysis.origins import viewed
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import error_at
from tensorscript.ir.signature.gradients.autocast import STALE, STALE_HINT, is_in_block

# The leaves that may be in the cache, each with whether it may have been written since.
Cache = set[tuple[SSAValue, bool]]
# A use, a write and a use again fit in so many trips of a loop or levels of a recursion.
_ROUNDS = 2


class _Flow:
    """Follows the cache through a graph, in which the operations with these marks empty it."""

    def __init__(self, aliases: AliasDb, casts: dict[Operation, list[SSAValue]], *marks: str):
        self._aliases, self._casts, self._marks = aliases, casts, marks
        self._calls: list[str] = []
        self._leaves_in: dict[SSAValue, set[SSAValue]] = defaultdict(set)
        for leaf in {it for leaves in casts.values() for it in leaves}:
            for root in aliases.roots(leaf):
                self._leaves_in[root].add(leaf)
        # Each conversion that may find an old value, and the leaf.
        self.stale: dict[tuple[Operation, SSAValue], None] = {}
        self._through(aliases.graph.block, set())

    def _through(self, block: Block, before: Cache) -> Cache:
        cache = set(before)
        for op in block.ops:
            if any(it in op.attributes for it in self._marks):
                cache.clear()
            elif op in self._casts:
                self.stale.update({(op, it): None for it in self._casts[op] if (it, True) in cache})
                cache.update((it, False) for it in self._casts[op])
            elif isinstance(op, ops.LoopOp):
                for _ in range(_ROUNDS):
                    cache |= self._through(op.body.block, cache)
            elif isinstance(op, ops.CallOp) and self._calls.count(op.callee.data) < _ROUNDS:
                self._calls.append(op.callee.data)
                cache = self._through(
                    self._aliases.graph.functions[self._calls[-1]].body.block, cache
                )
                self._calls.pop()
            elif op.regions:
                cache = set().union(*(self._through(it.block, cache) for it in op.regions))
            elif getattr(op, "WRITES", False):
                cache.update([(it, True) for it in self._written_by(op) if (it, False) in cache])
            # A leaf that a loop makes is a new one in each trip.
            cache.difference_update((it, flag) for it in op.results for flag in (False, True))
        return cache

    def _written_by(self, op: Operation) -> Iterator[SSAValue]:
        for root in self._aliases.roots(op.operands[0]):
            yield from self._leaves_in.get(root, ())


def _leaves_behind(source: SSAValue, aliases: AliasDb, own: set[SSAValue]) -> list[SSAValue]:
    """The leaves that it may be. Whether an argument is one is left open."""
    inputs = aliases.graph.block

    def may_be_leaf(value: SSAValue) -> bool:
        if value in own:
            return True
        if not (value.owner is inputs or isinstance(value.owner, ops.WeightOp)):
            return False
        tensor = session().outside.source_tensor(value)
        return value.owner is inputs if tensor is None else tensor.requires_grad and tensor.is_leaf

    if may_be_leaf(source):
        return [source]
    is_joined = isinstance(source.owner, Block | ops.IfOp | ops.LoopOp | ops.CallOp | ops.GetOp)
    return [*filter(may_be_leaf, aliases.roots(source))] if is_joined else []


def _is_cached(leaf: SSAValue, aliases: AliasDb, own: set[SSAValue]) -> bool:
    """Of an argument, this takes it that a write which autograd records shows it to be no leaf."""
    notes = gradients()
    if leaf in own or session().outside.source_tensor(leaf) is not None:
        return True
    writes = [it for it in aliases.writers(leaf) if leaf in aliases.roots(it.operands[0])]
    if notes.is_on_in_caller() and not any(
        it in notes.emitted[Mode.OFF] or not notes.detached.isdisjoint(viewed(it.operands[0]))
        for it in writes
    ):
        return False
    notes.asked_inputs.add(leaf)
    return leaf in notes.tracked_inputs


def _refuse_stale(
    aliases: AliasDb, casts: dict[Operation, list[SSAValue]], own: set[SSAValue]
) -> None:
    casts = {op: [*filter(aliases.has_writers, leaves)] for op, leaves in casts.items()}
    if not any(casts.values()):
        return
    stale = _Flow(aliases, casts, CLEARS).stale
    # The program's own blocks are the outermost only if its caller has none open.
    if stale and not session().outside.ask(is_in_block):
        stale = _Flow(aliases, casts, CLEARS, STARTS_BLOCK).stale
    for op, leaf in stale:
        if _is_cached(leaf, aliases, own):
            raise error_at(op, STALE.format("a weight"), STALE_HINT)


def _names(graph: Graph, leaves: set[SSAValue]) -> Iterator[str]:
    """Of the parameters, the state and the weights that hold these."""
    schema, inputs = graph.schema, iter(graph.inputs)
    named = [(it.name, it.spec) for it in schema.parameters]
    for name, spec in (*named, *zip(schema.state.keys, schema.state.fields, strict=True)):
        if not leaves.isdisjoint([next(inputs) for _ in spec.leaves]):
            yield name
    yield from (it.owner.key.data for it in leaves if isinstance(it.owner, ops.WeightOp))


def settle_autocast(graph: Graph, aliases: Callable[[], AliasDb], use: Use) -> None:
    """Check the marks and remove them, and put what each call must check into the signature."""
    graph.schema = replace(graph.schema, autocast_backward=tuple(sorted(use.backward_depends_on)))
    if not use.has_marks:
        return
    notes = gradients().notes.items()
    required = (op for op, note in notes if isinstance(note, Requirement) and note.is_required)
    own = {it for op in required for it in op.operands}
    marked = [
        op for op in graph.module.walk() if op.attributes.keys() & {CACHED, CLEARS, STARTS_BLOCK}
    ]
    casts = {
        op: _leaves_behind(op.operands[0], aliases(), own)
        for op in marked
        if CACHED in op.attributes
    }
    _refuse_stale(aliases(), casts, own)
    if session().outside.is_live:
        names = _names(graph, {it for leaves in casts.values() for it in leaves})
        clears = any(CLEARS in op.attributes for op in marked)
        graph.schema = replace(graph.schema, cached_casts=tuple(sorted(names)), clears_casts=clears)
    for op in marked:
        if op in casts:
            del op.attributes[CACHED]
        else:
            structure.erase(op)
