"""Which of a graph's inputs PyTorch would send each result's gradient to, and which it writes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from xdsl.ir import Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.analysis.aliases import AliasDb
from tensorscript.ir.analysis.origins import is_allocated, joins, viewed
from tensorscript.ir.graph import Graph
from tensorscript.ir.signature.autograd import WEIGHTS, input_bit
from tensorscript.ir.signature.schema import Signature
from tensorscript.ir.types import BOOL, ListType, TensorType, innermost_type

_COUNTING = (ops.SizeOp, ops.LengthOp, ops.ArgReduceOp, ops.ArgSortOp, ops.NonzeroOp)


def is_differentiable(value: SSAValue) -> bool:
    """Whether a gradient can flow through the value.

    It cannot through flags, sizes and positions. Other integers may be a float's bits.
    """
    found = innermost_type(value.type)
    is_flag = found == BOOL or (isinstance(found, TensorType) and found.dtype == "bool")
    return not is_flag and not isinstance(value.owner, _COUNTING)


def _holds_tensors(value: SSAValue, *, floating: bool = False) -> bool:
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
    positions = {value: at for at, value in enumerate(graph.inputs) if _holds_tensors(value)}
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
        return graph.schema
    edges: dict[SSAValue, list[SSAValue]] = defaultdict(list)
    written: set[SSAValue] = set()
    writes: list[Operation] = []
    # What each write brings to the inputs, apart from what they held.
    stores: list[tuple[SSAValue, frozenset[SSAValue]]] = []
    for op in graph.module.walk():
        if isinstance(op, ops.WriteOp | ops.ScatterOp | ops.ListWriteOp):
            roots, is_list = aliases().roots(op.operands[0]), isinstance(op, ops.ListWriteOp)
            if not is_list:
                writes.append(op)
                written.update(
                    () if _is_detached(op.operands[0], unversioned.__contains__) else roots
                )
            if is_list or not (op in unrecorded or _is_detached(op.operands[0], stops_at)):
                stores += [(operand, roots) for operand in op.operands[1:]]
        for source, target in passed_on(op):
            if is_differentiable(target) and not stops_at(target):
                edges[source].append(target)
    for operand, roots in stores:
        edges[operand] += roots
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
            if op in unrecorded or op in uncertain or not reached[target] & input_bit(position):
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
    return replace(
        graph.schema,
        written=tuple(at for value, at in positions.items() if value in written),
        recorded_writes=tuple(at for value, at in positions.items() if value in recorded),
        watched_writes=tuple(at for value, at in positions.items() if value in perhaps),
        calls_python=bool(from_python),
        may_return_views=any(
            _holds_tensors(it) and it not in positions and not _is_new(viewed(it)[-1])
            for it in graph.outputs
        ),
        gradient_sources=() if is_usual else (*results, *given),
    )


def _may_require_grad(value: SSAValue) -> bool:
    return _holds_tensors(value, floating=True)


def _is_new(value: SSAValue) -> bool:
    is_tensor = is_allocated(value) and not isinstance(value.type, ListType)
    return is_tensor or isinstance(value.owner, ops.CompositeOp)


def _is_detached(value: SSAValue, stops_at: Callable[[SSAValue], bool]) -> bool:
    """Whether it is a view of what `detach` gave."""
    return any(map(stops_at, viewed(value)[:-1]))


def passed_on(op: Operation) -> Iterator[tuple[SSAValue, SSAValue]]:
    """Each value that the operation computes from or forwards, with the value that it gives."""
    if isinstance(op, ops.RegionOp):
        yield from joins(op)
    elif isinstance(op, ops.CallOp):
        block = op.function().body.block
        assert block.last_op is not None
        yield from zip(op.arguments, block.args, strict=True)
        yield from zip(block.last_op.operands, op.results, strict=True)
    else:
        yield from ((operand, result) for operand in op.operands for result in op.results)


def _masks(
    origins: dict[int, list[SSAValue]], edges: dict[SSAValue, list[SSAValue]]
) -> dict[SSAValue, int]:
    """For each value, the sum of the bits whose origins reach it."""
    masks: dict[SSAValue, int] = defaultdict(int)
    for bit, start in origins.items():
        pending = list(start)
        while pending:
            if not masks[value := pending.pop()] & bit:
                masks[value] |= bit
                pending += edges.get(value, ())
    return masks
