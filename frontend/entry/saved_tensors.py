"""Marks the calls whose saved tensors may be written or freed before a backward pass needs them.

`passes/autodiff/backward/saved_tensors.py` turns the marks into checks, which raise as PyTorch
does.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property

from xdsl.ir import Operation, SSAValue

from tensorscript.frontend.core.calls.saving import Kept, parts_at
from tensorscript.frontend.core.state.gradients import Mode, Requirement, gradients
from tensorscript.frontend.entry.tracked_results import may_be_recorded
from tensorscript.frontend.staging.stage import Call, stage
from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.analysis.dependence import holds_floats, is_list
from tensorscript.ir.analysis.gradient_flow import Paths, holds_torch_tensors
from tensorscript.ir.analysis.origins import is_allocated, viewed
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.edit.saved_tensors import AS_AUTOGRAD, FREES, KEEPS, Saved
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import error_at
from tensorscript.ir.signature.gradients.autograd import WEIGHTS, input_bit


def mark_saved_tensors(
    graph: Graph,
    aliases: Callable[[], AliasDb],
    paths: Callable[[], Paths],
    tracked_weights: Sequence[SSAValue],
) -> None:
    notes, schema = gradients(), graph.schema
    given = [it for it in graph.inputs if holds_torch_tensors(it, floating=True)]
    is_followed = bool(given or tracked_weights) and not schema.calls_python
    operations = list(graph.module.walk()) if notes.keeps_graph or is_followed else []
    requests = [op for op in operations if isinstance(op, ops.GradientOp)]
    requests = [op for op in requests if op in notes.keeps_graph]
    writes = [op for op in operations if isinstance(op, ops.WriteOp | ops.ScatterOp)]
    if not requests and not any(holds_torch_tensors(op.target) for op in writes):
        return
    search = _Search(graph, aliases(), paths, writes, [*given, *tracked_weights])
    marks = list(search.marks(requests, is_followed=is_followed))
    if is_followed and schema.written and may_be_recorded(graph):
        graph.schema = replace(schema, saved_writes=tuple(search.saved_inputs()))
    for call, mark in marks:
        build = Builder.before(call.last)
        build.anchor = call.last.next_op
        mark.insert(build)
    for request in requests if any(mark.is_inner for _, mark in marks) else ():
        request.attributes[AS_AUTOGRAD] = KEEPS if notes.keeps_graph[request] else FREES


def _seen_from(request: Operation, value: SSAValue) -> SSAValue:
    """The value, or else the memory that it is a view of, as the request can name it."""
    blocks = {op.parent for op in (request, *structure.ancestors(request))}
    if (found := next((it for it in viewed(value) if structure.home(it) in blocks), None)) is None:
        raise error_at(
            request,
            "a tensor that this gradient needs is made in a loop or a branch, and is written "
            "before the gradient is differentiated again",
            "Write to a `clone()` of it, or after the last backward pass.",
        )
    return found


def _loops_around(op: Operation) -> set[Operation]:
    return {it for it in structure.ancestors(op) if isinstance(it, ops.LoopOp)}


def _results(call: Call) -> list[SSAValue]:
    return [part for parts in call.results for part in parts if holds_floats(part)]


def _kept(call: Call, operand: int) -> Kept:
    found: Kept = call.kept(operand)
    return found


class _Search:
    """A backward pass is a request here, or else the graph's end, which stands for the caller's."""

    def __init__(
        self,
        graph: Graph,
        aliases: AliasDb,
        paths: Callable[[], Paths],
        writes: Sequence[ops.WriteOp | ops.ScatterOp],
        starts: Sequence[SSAValue],
    ) -> None:
        self._graph, self._aliases, self._paths, self._starts = graph, aliases, paths, starts
        self._end = structure.terminator(graph.block)
        self._roots = cache(aliases.roots)
        self._writes: dict[SSAValue, list[Operation]] = defaultdict(list)
        for op in writes:
            for root in self._roots(op.target):
                self._writes[root].append(op)
        unrecorded = gradients().emitted[Mode.OFF]
        self._calls = [it for it in stage().calls if self._is_there(it, unrecorded)]

    def _is_there(self, call: Call, unrecorded: Collection[Operation]) -> bool:
        if call.last not in self._aliases.spans or call.last in unrecorded:
            return False
        parts = (part for parts in (*call.operands, *call.results) for part in parts)
        return all(map(self._aliases.knows, parts)) and bool(_results(call))

    def marks(
        self, requests: Sequence[ops.GradientOp], *, is_followed: bool
    ) -> Iterator[tuple[Call, Saved]]:
        found: dict[tuple[int, bool, object], tuple[Call, Saved]] = {}
        self._calls += [
            self._as_call(it, requests) for it in requests if it in gradients().creating
        ]
        for end in [*requests, *[self._end] * is_followed]:
            freed = self._freed_before(end, requests)
            marks = [
                (call, Saved((), _results(call), None, end is not self._end)) for call in freed
            ]
            marks += [(it, mark) for it in self._calls for mark in self._written(it, end, freed)]
            for call, mark in marks:
                found[id(call), mark.is_inner, (mark.tensor, *mark.inputs)] = call, mark
        yield from found.values()

    def saved_inputs(self) -> Iterator[int]:
        """In turn: a written input that some call saves, and the sources for which it does."""
        graph, masks = self._graph, defaultdict[int, int](int)
        written = {graph.inputs[at]: at for at in graph.schema.written}
        bits = {it: input_bit(at) for at, it in enumerate(graph.inputs)}
        for call in self._calls:
            for position, parts in enumerate((*call.operands, *call.results)):
                roots = written.keys() & self._roots(parts[0])
                if not roots or self._passed(self._end).isdisjoint(_results(call)):
                    continue
                for at, operand in enumerate(call.operands):
                    if holds_floats(operand[0]) and position in _kept(call, at).tensors:
                        for start in self._paths().before(operand).intersection(self._starts):
                            for root in roots:
                                masks[written[root]] |= bits.get(start, WEIGHTS)
        yield from (it for pair in sorted(masks.items()) for it in pair)

    def _as_call(self, request: ops.GradientOp, requests: Sequence[ops.GradientOp]) -> Call:
        """A backward pass with `create_graph` saves its seeds, and again what it has unpacked."""
        saved = dict.fromkeys(it for it in request.seeds() if not is_list(it))
        later = [it for it in (*requests, self._end) if it is not request]
        for call in self._calls:
            for position, parts in enumerate((*call.operands, *call.results)):
                is_changed = any(self._is_written(parts, request, end) for end in later)
                if is_changed and self._has_unpacked(request, call, position):
                    saved |= dict.fromkeys(_seen_from(request, it) for it in parts)
        inputs = [it for it in request.inputs() if not is_list(it)]
        kept = Kept(False, frozenset(range(len(inputs), len(inputs) + len(saved))))
        by_operand = [kept] * len(inputs) + [Kept()] * len(saved)
        operands = [[it] for it in (*inputs, *saved)]
        return Call(by_operand.__getitem__, operands, [[it] for it in request.results], request)

    def _has_unpacked(self, request: ops.GradientOp, call: Call, position: int) -> bool:
        varied = self._paths().after(request.inputs())
        operands = (at for at, it in enumerate(call.operands) if not varied.isdisjoint(it))
        is_passed = bool(self._freed_results(call, request))
        return is_passed and any(position in _kept(call, at).tensors for at in operands)

    def _ends(self, end: Operation) -> tuple[Sequence[SSAValue], Sequence[SSAValue]]:
        """The inputs and the outputs of a backward pass."""
        if isinstance(end, ops.GradientOp):
            return end.inputs(), end.outputs()
        changed = (it for it in self._graph.inputs if self._aliases.has_writers(it))
        return self._starts, [*self._graph.outputs, *changed]

    @cached_property
    def _passed(self) -> Callable[[Operation], set[SSAValue]]:
        return cache(lambda end: self._paths().between(*self._ends(end)))

    def _is_tracked_apart(self, value: SSAValue, end: Operation) -> bool:
        """Whether it requires gradients through something that is no input of the request."""
        notes = gradients()
        marked = (op for op, it in notes.notes.items() if it == Requirement(True, False))
        weights = (it for it in self._starts if it.owner is not self._graph.block)
        tracked = {*(it for op in marked for it in op.operands), *weights, *notes.tracked_inputs}
        behind = self._paths().before([value]).difference(self._ends(end)[0])
        return not behind.isdisjoint(tracked)

    def _freed_before(self, end: Operation, requests: Sequence[ops.GradientOp]) -> list[Call]:
        """The calls nearest to a pass's outputs among those that another pass may have freed."""
        spans, keeps = self._aliases.spans, gradients().keeps_graph
        found: dict[SSAValue, Call] = {}
        for request in (it for it in requests if not keeps[it]):
            loops = _loops_around(request) & _loops_around(end)
            is_earlier = spans[request] < spans[end]
            for call in self._calls if is_earlier or loops else ():
                if is_earlier or loops - _loops_around(call.last):
                    found |= dict.fromkeys(self._freed_results(call, request), call)
        if not found:
            return []

        def is_saving(value: SSAValue) -> bool:
            call, varied = found[value], self._paths().after(self._ends(end)[0])
            operands = (at for at, it in enumerate(call.operands) if not varied.isdisjoint(it))
            return any(_kept(call, at).keeps_any for at in operands)

        passed = self._passed(end)
        nearest = self._paths().nearest(
            self._ends(end)[1], lambda it: it in found and it in passed and is_saving(it)
        )
        return list({id(found[it]): found[it] for it in nearest}.values())

    def _freed_results(self, call: Call, request: Operation) -> list[SSAValue]:
        if not self._may_precede(call.last, request):
            return []
        return [it for it in _results(call) if it in self._passed(request)]

    def _may_precede(self, op: Operation, end: Operation) -> bool:
        spans = self._aliases.spans
        return not self._graph.entry.is_ancestor(op) or spans[op] < spans[end]

    def _written(self, call: Call, end: Operation, freed: Sequence[Call]) -> Iterator[Saved]:
        everything = enumerate((*call.operands, *call.results))
        changed = [at for at, parts in everything if self._is_written(parts, call.last, end)]
        if not changed or not self._may_precede(call.last, end):
            return
        is_inner, results = end is not self._end, _results(call)
        for operand, parts in enumerate(call.operands):
            positions = _kept(call, operand).tensors if holds_floats(parts[0]) else frozenset()
            if positions.isdisjoint(changed) or not self._is_reached(results, end, freed):
                continue
            # PyTorch also unpacks what is saved for a gradient that the request is not about.
            inputs = () if is_inner and self._is_tracked_apart(parts[0], end) else parts
            for position in positions.intersection(changed):
                for tensor in parts_at(call, position):
                    yield Saved(inputs, results, tensor, is_inner)

    def _is_reached(
        self, results: Sequence[SSAValue], end: Operation, freed: Sequence[Call]
    ) -> bool:
        if self._passed(end).isdisjoint(results):
            return False
        # The caller's pass ends at the first call that is freed.
        stops = {it for call in freed for it in _results(call)} if end is self._end else set()
        behind = self._paths().before(self._ends(end)[1], stops) if stops else results
        return any(it in behind and it not in stops for it in results)

    def _is_written(self, parts: Sequence[SSAValue], op: Operation, end: Operation) -> bool:
        written = filter(self._aliases.has_writers, parts)
        writes = (it for x in written for root in self._roots(x) for it in self._writes[root])
        return any(self._may_come_between(write, op, end) for write in writes)

    def _may_come_between(self, write: Operation, op: Operation, end: Operation) -> bool:
        spans, entry = self._aliases.spans, self._graph.entry
        root, loops = viewed(write.operands[0])[-1], _loops_around(write)
        is_new = is_allocated(root) or isinstance(root.owner, ops.CompositeOp)
        is_new &= root not in gradients().detached
        if is_new and isinstance(root.owner, Operation):
            # It writes only what has been made since the last time.
            if spans[root.owner] > spans[op]:
                return False
            loops -= _loops_around(root.owner)
        elif not entry.is_ancestor(op) or not entry.is_ancestor(write):
            return True
        around_op, around_end = _loops_around(op), _loops_around(end)
        is_after = spans[write] > spans[op] or bool((loops & around_op) - around_end)
        is_before = self._may_precede(write, end) or bool((loops & around_end) - around_op)
        return is_after and is_before
