"""Turns a write over the whole of a new tensor, as in `y += x`, into another new tensor.

With no writer left, the first tensor can fuse into the second and take any layout.
"""

from collections.abc import Callable

from xdsl.ir import Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import Graph
from tensorscript.ir.types import dims_of


def rename_whole_writes(
    graph: Graph, is_kept: Callable[[ops.WriteOp], bool] = lambda _: False
) -> None:
    positions = {op: position for position, op in enumerate(graph.module.walk())}
    # What this adds has no position, and lies before every write that is still to come.
    for write in [op for op in positions if isinstance(op, ops.WriteOp)]:
        target, now = write.target, positions[write]
        is_new = isinstance(target.owner, ops.ValueOp) and _makes_new_tensor(target.owner)
        if not is_new or target.owner.parent is not write.parent or is_kept(write):
            continue
        earlier = [use.operation for use in target.uses if positions.get(use.operation, 0) <= now]
        if all(_is_over_by(user, now, positions) for user in earlier):
            later = [use for use in target.uses if positions.get(use.operation, 0) > now]
            written = _written_value(write)
            for use in later:
                use.operation.operands[use.index] = written
            structure.erase(write)


def _makes_new_tensor(op: ops.ValueOp) -> bool:
    return op.ALIASING is ops.Aliasing.FRESH and not isinstance(op, ops.ListOp)


def _is_over_by(user: Operation, now: int, positions: dict[Operation, int]) -> bool:
    """Whether nothing can reach the tensor through this user after that position."""
    if positions.get(user, 0) > now:
        return False
    if isinstance(user, ops.ViewOp | ops.ViewOrCopyOp):
        return all(_is_over_by(use.operation, now, positions) for use in user.result.uses)
    is_reader = isinstance(user, ops.ValueOp) and _makes_new_tensor(user)
    return is_reader or isinstance(user, ops.WriteOp | ops.ScatterOp)


def _written_value(write: ops.WriteOp) -> SSAValue:
    build, source, wanted = Builder.before(write), write.source, dims_of(write.target)
    while len(dims_of(source)) < len(wanted):
        source = build.value(ops.UnsqueezeOp, source, axis=0)
    stretches = [dim == 1 and size != 1 for dim, size in zip(dims_of(source), wanted, strict=True)]
    if any(stretches):
        sizes = [
            build.size(write.target if is_stretched else source, axis)
            for axis, is_stretched in enumerate(stretches)
        ]
        source = build.value(ops.ExpandOp, source, *sizes)
    return build.add(ops.CopyOp, source, types=[write.target.type])[0]
