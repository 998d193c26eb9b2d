"""Finds programs whose result would depend on strides that the graph does not keep.

Every fresh tensor of a graph is in C order, while in PyTorch and NumPy many results take the
order of their operands' strides. That order decides whether a later `reshape` or `contiguous`
gives a view or a copy. It shows only if one of the two is then written and the other read.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from xdsl.dialects.func import ReturnOp
from xdsl.ir import BlockArgument, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.aliases import AliasDb
from tensorscript.ir.flow import Given, Held, Node, reachable
from tensorscript.ir.graph import Graph
from tensorscript.ir.locations import error_at
from tensorscript.ir.structure import ancestors
from tensorscript.ir.types import dims_of

_FOLLOW_OPERANDS = (ops.ElementwiseOp, ops.ConcatOp, ops.ReduceOp, ops.ScanOp, ops.SlidingOp)
_HAND_ON = (ops.YieldOp, ReturnOp, ops.LoopOp, ops.CallOp, ops.ListOp, ops.ListWriteOp)


def check_layouts(graph: Graph) -> frozenset[int]:
    """The positions of the entry's arguments that must be C-contiguous for Python's result.

    At a list's position, that is asked of its tensors. Where the program's own transposes
    decide the result, this raises `CompileError`. Call it before any pass.
    """
    candidates = [op for op in graph.module.walk() if isinstance(op, ops.ViewOrCopyOp)]
    if not candidates:
        return frozenset()
    layouts = _Layouts(graph)
    return frozenset(position for op in candidates for position in layouts.demands(op))


def _long_axes(value: SSAValue) -> list[int]:
    return [axis for axis, dim in enumerate(dims_of(value)) if dim != 1]


def _follows_operands(node: Node) -> bool:
    is_result = isinstance(node, SSAValue) and isinstance(node.owner, _FOLLOW_OPERANDS)
    return is_result and isinstance(node, SSAValue) and len(_long_axes(node)) > 1


def _is_transposed_view(value: SSAValue) -> bool:
    """Whether the views that lead to it may leave its axes out of their order in memory."""
    axes = _long_axes(value)
    while len(axes) > 1 and isinstance(op := value.owner, ops.ViewOp):
        if isinstance(op, ops.TransposeOp):
            axes = [op.order.data[axis] for axis in axes]
        elif isinstance(op, ops.SelectOp):
            axes = [axis + (axis >= op.axis.data) for axis in axes]
        elif isinstance(op, ops.UnsqueezeOp):
            axes = [axis - (axis > op.axis.data) for axis in axes if axis != op.axis.data]
        elif isinstance(op, ops.WindowOp):
            return True
        value = op.source
    return axes != sorted(axes)


class _Layouts:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._aliases = AliasDb(graph)
        self._flow = self._aliases.flow

    @cached_property
    def _values(self) -> dict[Node, list[SSAValue]]:
        """Each node's own value, and the views of it."""
        found: dict[Node, list[SSAValue]] = defaultdict(list)
        for value, node in self._flow.nodes.items():
            found[node].append(value)
        return found

    @cached_property
    def _made_contiguous(self) -> set[Node]:
        return {v for v in self._flow.nodes if isinstance(v.owner, ops.ContiguousOp)}

    def _behind(self, value: SSAValue) -> set[Node]:
        node = self._flow.nodes[value]
        if node in self._made_contiguous:
            return set()
        return reachable([node], self._flow.sources, self._made_contiguous)

    def demands(self, op: ops.ViewOrCopyOp) -> Iterator[int]:
        if not self._aliases.has_writers(op.result):
            return
        if isinstance(op, ops.ReshapeOp) and len(_long_axes(op.source)) < 2:
            return
        roots = [node for node in self._behind(op.source) if _follows_operands(node)]
        if not roots or not self._shows(op, roots):
            return
        for cause in self._causes(roots):
            if cause is None:
                raise error_at(
                    op,
                    "whether this gives a view or a copy depends on the strides that a transposed "
                    "tensor passed on, and a later write would show the difference",
                    "Make the tensor contiguous where it is computed, or copy it here, with "
                    "`.contiguous()` and `.clone()`, or `np.ascontiguousarray` and `.copy()`.",
                )
            yield cause

    def _causes(self, roots: list[Node]) -> Iterator[int | None]:
        """The arguments whose order these results may take, and None for a transpose's."""
        seen = set(roots)
        for root in roots:
            assert isinstance(root, SSAValue) and isinstance(root.owner, Operation)
            for operand in root.owner.operands:
                if len(_long_axes(operand)) < 2:
                    continue
                if _is_transposed_view(operand):
                    yield None
                for node in self._behind(operand):
                    if node is not self._flow.nodes[operand] and self._hands_on_transposed(node):
                        yield None
                    yield from self._given_order(node)
                    if node not in seen and _follows_operands(node):
                        seen.add(node)
                        roots.append(node)

    def _hands_on_transposed(self, node: Node) -> bool:
        return any(
            _is_transposed_view(value)
            and any(isinstance(u.operation, _HAND_ON) for u in value.uses)
            for value in self._values.get(node, ())
        )

    def _given_order(self, node: Node) -> Iterator[int | None]:
        value = node.value if isinstance(node, Given) else node
        if isinstance(value, BlockArgument) and value.block is self._graph.block:
            yield value.index
        elif isinstance(value, SSAValue) and isinstance(value.owner, ops.WeightOp):
            weight = self._graph.weights.get(value.owner.key.data)
            if weight is not None and weight.flags.f_contiguous and not weight.flags.c_contiguous:
                yield None

    def _shows(self, op: ops.ViewOrCopyOp, roots: list[Node]) -> bool:
        through = reachable([op.result], self._flow.targets)
        around = reachable(roots, self._flow.targets, avoiding=[op.result])
        both = through | around
        if any(isinstance(node, Held) for node in both):
            return True
        return any(
            self._may_follow(op, write, roots, both)
            and self._is_read_after(write, read, roots, both)
            for written, read in ((through, around), (around, through))
            for write in self._users(written, writing=True)
        )

    def _is_read_after(
        self, write: Operation, nodes: set[Node], roots: list[Node], both: set[Node]
    ) -> bool:
        if not all(isinstance(node, SSAValue) for node in nodes):
            return True  # It is in a list, which anything may read.
        reads = self._users(nodes, writing=False)
        return any(self._may_follow(write, read, roots, both) for read in reads)

    def _users(self, nodes: Iterable[Node], *, writing: bool) -> Iterator[Operation]:
        for value in (value for node in nodes for value in self._values.get(node, ())):
            for use in value.uses:
                user = use.operation
                writes = isinstance(user, ops.Op) and user.WRITES and use.index == 0
                if (
                    writes
                    if writing
                    else not isinstance(user, ops.Op) or (user.READS and not writes)
                ):
                    yield user

    def _may_follow(
        self, first: Operation, second: Operation, roots: list[Node], nodes: set[Node]
    ) -> bool:
        """Whether `second` may run after `first`, while the roots' memory is still the same."""
        entry, spans = self._graph.entry, self._aliases.spans
        if not (entry.is_ancestor(first) and entry.is_ancestor(second)):
            return True
        if spans[second][0] > spans[first][0]:
            return True
        for loop in ancestors(first):
            if isinstance(loop, ops.LoopOp) and loop.is_ancestor(second):
                anew = all(isinstance(r, SSAValue) and loop.is_ancestor(r.owner) for r in roots)
                if not anew or not nodes.isdisjoint(loop.body.block.args):
                    return True
        return False
