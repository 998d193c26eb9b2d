"""Which of a graph's inputs PyTorch would send each result's gradient to, and which it writes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import takewhile

from xdsl.ir import Block, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.analysis.dependence import holds_floats
from tensorscript.ir.analysis.origins import is_allocated, joins, traverse, viewed
from tensorscript.ir.analysis.suspensions import suspensions
from tensorscript.ir.graph import Graph
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.gradients.autograd import WEIGHTS, input_bit
from tensorscript.ir.signature.schema import OVERLAPS, Signature
from tensorscript.ir.types import BOOL, ListType, TensorType, innermost_type

Edges = dict[SSAValue, list[SSAValue]]
_TRAITS = {
    "draws": ops.GlobalGeneratorOp,
    "prints": ops.PrintOp,
    "takes gradients": ops.GradientOp,
}
_HANDING = (Block, ops.IfOp, ops.LoopOp, ops.ForkOp, ops.CallOp, ops.GetOp)
_COUNTING = (ops.SizeOp, ops.LengthOp, ops.ArgReduceOp, ops.ArgSortOp, ops.NonzeroOp)


def is_differentiable(value: SSAValue) -> bool:
    """Whether a gradient can flow through the value.

    It cannot through flags, sizes and positions. Other integers may be a float's bits.
    """
    found = innermost_type(value.type)
    is_flag = found == BOOL or (isinstance(found, TensorType) and found.dtype == "bool")
    return not is_flag and not isinstance(value.owner, _COUNTING)


def holds_torch_tensors(value: SSAValue, *, floating: bool = False) -> bool:
    found = innermost_type(value.type)
    is_torch = isinstance(found, TensorType) and found.kind == "torch"
    return is_torch and (not floating or "float" in getattr(found, "dtype", ""))


def with_gradient_flow(
    graph: Graph,
    aliases: Callable[[], AliasDb],
    tracked_weights: Collection[SSAValue],
    stops_at: Callable[[SSAValue], bool],
    unrecorded: Collection[Operation],
    uncertain: Collection[Operation],
    unversioned: Collection[SSAValue],
) -> Signature:
    """The graph's signature, with its fields about autograd filled in.

    Args:
        aliases: gives the graph's database, which is made only for a graph that writes.
        stops_at: whether a value is detached from its operands.
        unrecorded: the operations that run with gradients off.
        uncertain: those that may.
        unversioned: the views whose writes move no version counter.
    """
    positions = {value: at for at, value in enumerate(graph.inputs) if holds_torch_tensors(value)}
    calls = (op for op in graph.module.walk() if isinstance(op, ops.PythonCallOp))
    # Python may compute these from parameters that the graph does not read.
    from_python = [
        result
        for op in (calls if graph.callbacks else ())
        for result in op.results
        if _may_require_grad(result) and not stops_at(result)
    ]
    tracked_weights = [*tracked_weights, *from_python]
    if not positions and not tracked_weights:
        return replace(graph.schema, is_differentiable=True)
    edges, writes, stores = _flow(graph, aliases, stops_at, unrecorded)
    changed = {root for op in writes for root in aliases().roots(op.operands[0])}
    versioned = (op for op in writes if not _is_detached(op.operands[0], unversioned.__contains__))
    written = {root for op in versioned for root in aliases().roots(op.operands[0])}
    origins: dict[int, list[SSAValue]] = {
        input_bit(it.index): [it] for it in graph.block.args if _may_require_grad(it)
    }
    reached = _masks({**origins, WEIGHTS: list(tracked_weights)}, edges)
    # The inputs that are written while autograd records, on each call or on some, and otherwise.
    recorded: set[SSAValue] = set()
    perhaps: set[SSAValue] = set()
    quietly: set[SSAValue] = set()
    for op in writes:
        target, roots = op.operands[0], aliases().roots(op.operands[0])
        for position, root in enumerate(graph.inputs):
            if root not in roots:
                continue
            is_quiet = op in unrecorded or op in uncertain or _is_detached(target, stops_at)
            if is_quiet or not reached[target] & input_bit(position):
                quietly.add(root)
            elif op.parent is graph.block and viewed(target)[-1] is root:
                recorded.add(root)
            else:
                perhaps.add(root)
    perhaps -= quietly | recorded
    brought: dict[SSAValue, int] = defaultdict(int)
    for operand, roots in stores:
        for root in roots:
            brought[root] |= reached[operand]
    everything = sum(origins) | (WEIGHTS if tracked_weights else 0)
    results = [reached[it] if _may_require_grad(it) else 0 for it in graph.outputs]
    given = [brought[it] if _may_require_grad(it) else 0 for it in graph.inputs]
    is_usual = not any(given) and all(
        mask == everything or not _may_require_grad(it)
        for mask, it in zip(results, graph.outputs, strict=True)
    )
    operations = list(graph.module.walk())
    used, view_bases = set(map(type, operations)), tuple(_view_bases(graph, stops_at, uncertain))
    is_custom = ops.CustomGradientOp in used or any(map(_refuses_gradients, operations))
    return replace(
        graph.schema,
        result=_with_item_sources(graph, reached),
        written=tuple(at for value, at in positions.items() if value in written),
        recorded_writes=tuple(at for value, at in positions.items() if value in recorded),
        watched_writes=tuple(at for value, at in positions.items() if value in perhaps),
        unversioned_writes=tuple(at for it, at in positions.items() if it in changed - written),
        calls_python=bool(from_python),
        is_differentiable=True,
        custom_results=tuple(
            at for at, it in enumerate(graph.outputs) if is_custom and it not in positions
        ),
        traits=(
            *graph.schema.traits,
            *(name for name, kinds in _TRAITS.items() if any(issubclass(it, kinds) for it in used)),
            *[OVERLAPS] * (bool(graph.schema.state.keys) and _results_may_overlap(graph, aliases)),
        ),
        may_return_views=any(
            holds_torch_tensors(it) and it not in positions and not _is_new(viewed(it)[-1])
            for it in graph.outputs
        ),
        view_bases=view_bases,
        inner_results=tuple(_inner_results(graph, edges, view_bases[::2])),
        gradient_sources=() if is_usual else (*results, *given),
    )


def _with_item_sources(graph: Graph, reached: dict[SSAValue, int]) -> specs.Spec:
    """The result's spec, which for a stream has the masks of its items."""
    if not isinstance(stream := graph.schema.result, specs.Stream):
        return stream
    masks = [0] * len(stream.item.leaves)
    for op in suspensions(graph):
        for at, value in enumerate(op.arguments[1:]):
            masks[at] |= reached[value] if _may_require_grad(value) else 0
    return replace(stream, gradient_sources=tuple(masks))


def _flow(
    graph: Graph,
    aliases: Callable[[], AliasDb],
    stops_at: Callable[[SSAValue], bool],
    unrecorded: Collection[Operation],
) -> tuple[Edges, list[Operation], list[tuple[SSAValue, frozenset[SSAValue]]]]:
    """Where each value flows, the writes to tensors, and what each store brings to which roots."""
    edges: Edges = defaultdict(list)
    writes: list[Operation] = []
    stores = []
    for op in graph.module.walk():
        if isinstance(op, ops.WriteOp | ops.ScatterOp | ops.ListWriteOp):
            target, is_list = op.operands[0], isinstance(op, ops.ListWriteOp)
            if not is_list:
                writes.append(op)
            if is_list or op not in unrecorded:
                # What `detach` gave is a tensor of its own, to which a write can bring a gradient.
                detached = frozenset([it for it in viewed(target) if stops_at(it)][:1])
                roots = detached or aliases().roots(target)
                stores += [(operand, roots) for operand in op.operands[1:]]
        for source, target in passed_on(op):
            if is_differentiable(target) and not stops_at(target):
                edges[source].append(target)
    for operand, roots in stores:
        edges[operand] += roots
    return edges, writes, stores


class Paths:
    """What may lie between the inputs and the outputs of the derivatives that a graph asks for."""

    def __init__(
        self,
        graph: Graph,
        aliases: Callable[[], AliasDb],
        stops_at: Callable[[SSAValue], bool],
        unrecorded: Collection[Operation],
    ) -> None:
        self._edges, self.writes, self._stores = _flow(graph, aliases, stops_at, unrecorded)
        self._sources: Edges = defaultdict(list)
        for source, targets in self._edges.items():
            for target in targets:
                self._sources[target].append(source)
        self._inputs = graph.inputs
        self.requests = [op for op in graph.module.walk() if isinstance(op, ops.RequestOp)]
        self._after = cache(self._following)

    def _following(self, inputs: tuple[SSAValue, ...]) -> set[SSAValue]:
        edges = self._edges
        # Each function has its own operation for a weight.
        keys = {it.owner.key for it in inputs if isinstance(it.owner, ops.WeightOp)}
        named = [it for it in edges if isinstance(it.owner, ops.WeightOp) and it.owner.key in keys]
        return set(traverse([*inputs, *named], edges.__getitem__))

    def after(self, inputs: Iterable[SSAValue]) -> set[SSAValue]:
        """These values, and those that may depend on them."""
        return self._after(tuple(inputs))

    def before(self, outputs: Iterable[SSAValue], stops: Container[SSAValue] = ()) -> set[SSAValue]:
        """These values, and those that they may depend on, as far back as the stops."""
        return set(traverse(outputs, lambda it: () if it in stops else self._sources[it]))

    def nearest(
        self, outputs: Iterable[SSAValue], is_wanted: Callable[[SSAValue], bool]
    ) -> list[SSAValue]:
        """The first wanted value on each way back from the outputs."""
        found = traverse(outputs, lambda it: () if is_wanted(it) else self._sources[it])
        return list(filter(is_wanted, found))

    def between(self, inputs: Sequence[SSAValue], outputs: Iterable[SSAValue]) -> set[SSAValue]:
        """The values on the paths from the inputs to the outputs. An input must be written."""
        following = [it for value in self.after(inputs) for it in self._edges[value]]
        return self.before(outputs).intersection(following)

    def _request_inputs(self) -> list[SSAValue]:
        return [value for op in self.requests for value in op.inputs()]

    def operations(self) -> set[Operation]:
        inputs = self._request_inputs()
        between = self.between(inputs, (value for op in self.requests for value in op.outputs()))
        found = {value.owner for value in between if isinstance(value.owner, Operation)}
        between.update(inputs)
        return found | {op for op in self.writes if op.operands[1] in between}

    def written_inputs(self) -> tuple[int, ...]:
        """The graph's inputs with a write that a derivative may have to follow into another."""
        given = [it for it in self._inputs if holds_floats(it)]
        stored = {op.operands[1] for op in self.writes}
        stores = [it for it in self._stores if it[0] in stored and not it[1].isdisjoint(given)]
        if not stores or (len(given) < 2 and not isinstance(given[0].type, ListType)):
            return ()
        after = self.after(inputs := self._request_inputs())
        is_given = not set(inputs).isdisjoint(given)
        written = {root for it, roots in stores if is_given or it in after for root in roots}
        return tuple(self._inputs.index(it) for it in given if it in written)


def _results_may_overlap(graph: Graph, aliases: Callable[[], AliasDb]) -> bool:
    results = set(filter(_may_require_grad, graph.outputs))
    if len(results) < 2 or all(map(_is_new, results)):
        return False
    roots = [root for it in results for root in aliases().roots(it)]
    return len(set(roots)) < len(roots)


def _inner_results(graph: Graph, edges: Edges, views: Container[int]) -> Iterator[int]:
    """The results from which another result, or another item of their own list, may be computed."""
    ends = {it for at, it in enumerate(graph.outputs) if _may_require_grad(it) and at not in views}
    if len(ends) < 2 and not any(isinstance(it.type, ListType) for it in ends):
        return
    sources: Edges = defaultdict(list)
    for source, targets in edges.items():
        for target in targets:
            sources[target].append(source)

    def earlier_names(value: SSAValue) -> list[SSAValue]:
        is_handed = isinstance(value.owner, _HANDING) or isinstance(value.type, ListType)
        return list(filter(_may_require_grad, sources[value])) if is_handed else []

    for position, value in enumerate(graph.outputs):
        names = set(traverse([value], earlier_names)) if value in ends else set()
        uses = [it for name in names for it in edges.get(name, ()) if it not in names]
        others = ends if isinstance(value.type, ListType) else ends - {value}
        if not others.isdisjoint(traverse(uses, lambda it: edges.get(it, ()))):
            yield position


def _view_bases(
    graph: Graph, stops_at: Callable[[SSAValue], bool], uncertain: Collection[Operation]
) -> Iterator[int]:
    """Each result that is a plain view of an input or of another result, and then that one."""
    values = [*graph.outputs, *graph.inputs]
    places = {value: at for at, value in enumerate(values)}
    for position, result in enumerate(graph.outputs):
        chain = viewed(result) if _may_require_grad(result) else []
        plain = takewhile(lambda it: not stops_at(it) and it.owner not in uncertain, chain)
        bases = chain[1 : len(list(plain)) + 1]
        if bases and bases[-1] in places:
            yield from (position, places[bases[-1]])


def _may_require_grad(value: SSAValue) -> bool:
    return holds_torch_tensors(value, floating=True)


def _refuses_gradients(op: Operation) -> bool:
    return isinstance(op, ops.CompositeOp) and op.function.data == "custom_gradient"


def _is_new(value: SSAValue) -> bool:
    is_tensor = is_allocated(value) and not isinstance(value.type, ListType)
    return is_tensor or isinstance(value.owner, ops.CompositeOp)


def _is_detached(value: SSAValue, stops_at: Callable[[SSAValue], bool]) -> bool:
    """Whether it is a view of what `detach` gave."""
    return any(map(stops_at, viewed(value)[:-1]))


def passed_on(op: Operation) -> Iterator[tuple[SSAValue, SSAValue]]:
    """Each value that the operation computes from or forwards, with the value that it gives."""
    if isinstance(op, ops.RegionOp) and not _refuses_gradients(op):
        yield from joins(op)
    elif isinstance(op, ops.CallOp):
        block = op.function().body.block
        assert block.last_op is not None
        yield from zip(op.arguments, block.args, strict=True)
        yield from zip(block.last_op.operands, op.results, strict=True)
    else:
        yield from ((operand, result) for operand in op.operands for result in op.results)


def _masks(origins: dict[int, list[SSAValue]], edges: Edges) -> dict[SSAValue, int]:
    """For each value, the sum of the bits whose origins reach it."""
    masks: dict[SSAValue, int] = defaultdict(int)
    for bit, start in origins.items():
        pending = list(start)
        while pending:
            if not masks[value := pending.pop()] & bit:
                masks[value] |= bit
                pending += edges.get(value, ())
    return masks
