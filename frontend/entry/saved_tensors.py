"""Finds where what PyTorch saves for a backward pass is freed or changed before that pass runs."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator

from xdsl.ir import Operation, SSAValue

from tensorscript.frontend.core.state.gradients import Requirement, gradients
from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.analysis.dependence import BILINEAR, holds_floats
from tensorscript.ir.analysis.gradient_flow import Paths
from tensorscript.ir.analysis.origins import traverse, viewed
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import error_at
from tensorscript.ir.ops.base import references

_STEPS = (ops.FloorOp, ops.CeilOp, ops.TruncOp, ops.RoundOp)
_SAVING_RESULTS = (ops.ExpOp, ops.Expm1Op, ops.SqrtOp, ops.TanOp, ops.TanhOp, ops.SigmoidOp)
_SAVING_OPERANDS = (ops.FloatUnaryOp, ops.AbsOp, ops.PowOp, ops.Atan2Op, ops.MaxOp, ops.MinOp)
_FREED = (
    "Trying to backward through the graph a second time. Specify retain_graph=True if you need "
    "to backward through the graph a second time."
)


def _saved_by(op: Operation, varied: Collection[SSAValue]) -> list[SSAValue]:
    """The tensors that PyTorch keeps for the gradient of those operands that are `varied`."""
    found: list[SSAValue] = []
    if isinstance(op, _SAVING_RESULTS):
        found = [*op.results]
    elif isinstance(op, _SAVING_OPERANDS) and not isinstance(op, _STEPS):
        found = [*op.operands]
    elif isinstance(op, (*BILINEAR, ops.DivOp)):
        left, right = op.operands[:2]
        found = [left] * (right in varied) + [right] * (left in varied or isinstance(op, ops.DivOp))
    return references(found)


def _loops_around(op: Operation) -> set[Operation]:
    return {it for it in structure.ancestors(op) if isinstance(it, ops.LoopOp)}


def refuse_writes_to_saved(paths: Paths, aliases: Callable[[], AliasDb]) -> None:
    """PyTorch does not notice a write through `.data`, and differentiates with the new elements."""
    hidden = gradients().unversioned
    writes = [op for op in paths.writes if not hidden.isdisjoint(viewed(op.operands[0]))]
    for request in paths.requests if writes else ():
        spans, roots = aliases().spans, aliases().roots
        earlier = [op for op in writes if spans[op] < spans[request]]
        between, inputs = paths.between([request]) if earlier else (set(), [])
        varied, readers = between.union(inputs), defaultdict(list)
        for op in (it.owner for it in between if isinstance(it.owner, Operation)):
            for root in (root for value in _saved_by(op, varied) for root in roots(value)):
                readers[root].append(op)
        for write in earlier:
            for root in roots(write.operands[0]):
                loops = _loops_around(write) - _loops_around(request)
                loops = {it for it in loops if not it.is_ancestor(root.owner)}
                if any(
                    spans[op] < spans[write] or loops & _loops_around(op) for op in readers[root]
                ):
                    raise error_at(
                        write,
                        "this write through `.data` changes a tensor that a later backward pass "
                        "needs, so PyTorch's gradient would not be that of the forward pass",
                        "Write to a `clone()`, or write after the backward pass.",
                    )


def check_freed_graphs(graph: Graph, aliases: Callable[[], AliasDb]) -> None:
    """Raise as PyTorch does, where a backward pass is certain to need what another has freed."""
    keeps = gradients().keeps_graph
    requests = [op for op in graph.entry.walk() if isinstance(op, ops.GradientOp) and op in keeps]
    freed: list[tuple[Operation, set[Operation]]] = []
    for request in requests:
        loop = request.parent_op()
        is_repeated = isinstance(loop, ops.LoopOp) and not keeps[request]
        if len(requests) == 1 and not is_repeated:
            return
        needed, build = set(_certainly_needed(request, aliases())), Builder.before(request)
        if any(
            needed & found and op.parent and op.parent.is_ancestor(request) for op, found in freed
        ):
            build.add(ops.CheckOp, False, error="RuntimeError", message=_FREED)
        elif (
            is_repeated and isinstance(loop, ops.LoopOp) and not all(map(loop.is_ancestor, needed))
        ):
            is_first = build.value(ops.EqOp, loop.body.block.args[0], 0)
            build.add(ops.CheckOp, is_first, error="RuntimeError", message=_FREED)
        if not keeps[request]:
            freed.append((request, needed))


def _certainly_needed(request: ops.GradientOp, aliases: AliasDb) -> Iterator[Operation]:
    """The operations that have saved tensors, and that the request goes through on every call."""
    notes, inputs, spans = gradients(), set(request.inputs()), aliases.spans
    # What was computed before a leaf came to require gradients has saved nothing.
    marks = (op for op, note in notes.notes.items() if isinstance(note, Requirement))
    times = (spans[op] for op in marks if op in spans and not inputs.isdisjoint(op.operands))
    start = max((it for it in times if it < spans[request]), default=(0, 0))
    users = defaultdict(list)

    def sources(value: SSAValue) -> list[SSAValue]:
        op = value.owner
        is_open = value not in inputs and holds_floats(value) and not notes.stops_at(value)
        if not is_open or not isinstance(op, ops.TensorOp | ops.ElementwiseOp | ops.ViewOp):
            return []
        found = [] if spans[op] < start or aliases.has_writers(value) else references(op.operands)
        for operand in found:
            users[operand].append(value)
        return found

    behind = set(traverse(request.outputs(), sources))
    varied = set(traverse(inputs & behind, users.__getitem__))
    for op in (it.owner for it in varied - inputs if isinstance(it.owner, Operation)):
        # A constant that a decomposition has made is not one that PyTorch saves.
        saved = _saved_by(op, varied)
        if any(it in varied or viewed(it)[-1].owner is aliases.graph.block for it in saved):
            yield op
