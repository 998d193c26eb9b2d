"""Joins reductions that read the same memory, such as a minimum and a maximum, into one pass."""

from xdsl.dialects.func import ReturnOp
from xdsl.ir import Operation, SSAValue

from tensorscript.backends.cpu.vectorize.strided import MOST_APART
from tensorscript.backends.native.passes.joint_reductions import DTYPES, reduce_jointly
from tensorscript.backends.native.plan.arguments import is_long, real_parts
from tensorscript.ir import ops
from tensorscript.ir.analysis.origins import traverse
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import dims_of, dtype_of

_FARTHEST = 48  # operations between the first and the last


def join_sibling_reductions(graph: Graph) -> None:
    """Only outside loops, whose own analyses know a plain reduction better."""
    calls = (op for op in graph.module.walk() if isinstance(op, ops.CallOp))
    left = [op for op in graph.block.ops if isinstance(op, ops.ReduceOp) and _has_own_pass(op)]
    if len(left) < 2 or any(call.function() is graph.entry for call in calls):
        return
    places = real_parts(it.spec for it in graph.schema.parameters)
    pairs = (graph.inputs[at : at + 2] for at in places)
    reals = {imag: real for real, imag in pairs if real.type == imag.type}
    reads = {op: {reals.get(it, it) for it in traverse([op.source], _read_alike)} for op in left}
    for first in left:
        if first in reads:
            group, waiting = _siblings(first, reads)
            for op in group:
                del reads[op]
            if len(group) > 1:
                _join(group, waiting)


def _has_own_pass(op: ops.ReduceOp) -> bool:
    """Whether it is long, and no other kernel would compute it a row at a time."""
    if not (op.axes.data and dtype_of(op.source) in DTYPES and is_long(op.source)):
        return False
    if not dims_of(op.result):
        return True
    length = dims_of(op.source)[op.axes.data[-1]]
    return not (isinstance(length, int) and length <= MOST_APART) and _only_leaves(op.result)


def _only_leaves(value: SSAValue) -> bool:
    return all(
        isinstance(user, ReturnOp | ops.ConcatOp | ops.SizeOp)
        or (isinstance(user, ops.UnsqueezeOp) and _only_leaves(user.result))
        for user in (use.operation for use in value.uses)
    )


def _read_alike(value: SSAValue) -> list[SSAValue]:
    """The operands that have its shape, and give each of its elements one of theirs."""
    if not isinstance(op := value.owner, ops.ElementwiseOp):
        return []
    ones = [dim == 1 for dim in dims_of(value)]
    return [it for it in op.operands if [dim == 1 for dim in dims_of(it)] == ones]


def _siblings(
    first: ops.ReduceOp, reads: dict[ops.ReduceOp, set[SSAValue]]
) -> tuple[list[ops.ReduceOp], list[Operation]]:
    """The reductions to do where the last of them is, and their users that must wait until then."""

    def is_sibling(op: ops.ReduceOp) -> bool:
        is_alike = op.axes == first.axes and dtype_of(op.source) == dtype_of(first.source)
        return is_alike and not reads[first].isdisjoint(reads.get(op, ()))

    group, users, count = [first], list[Operation](), 0
    late, op = {first.result}, first.next_op
    for _ in range(_FARTHEST):
        if not isinstance(op, ops.ValueOp | ops.CheckOp) or len(group) == MOST_APART:
            break
        if isinstance(op, ops.ValueOp) and (op.ORDERED or op.WRITES):
            break
        if not late.isdisjoint(op.operands):
            if isinstance(op, ops.CheckOp):
                break
            users.append(op)
            late.update(op.results)
        elif isinstance(op, ops.ReduceOp) and is_sibling(op):
            group.append(op)
            late.add(op.result)
            count = len(users)
        op = op.next_op
    return group, users[:count]


def _join(group: list[ops.ReduceOp], waiting: list[Operation]) -> None:
    build = Builder.before(group[-1])
    sources, combines = [op.source for op in group], [op.combine.data for op in group]
    views = reduce_jointly(build, sources, group[0].axes.data, combines)
    for op, view in zip(group, views, strict=True):
        op.result.replace_all_uses_with(build.add(ops.CopyOp, view, types=[op.result.type])[0])
    structure.move_before(waiting, group[-1])
    for op in group:
        structure.erase(op)
