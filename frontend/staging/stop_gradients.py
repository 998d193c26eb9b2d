"""Marks where PyTorch stops gradients in a finished graph, with `stop_gradient` composites."""

from collections.abc import Collection, Iterator

from xdsl.ir import Block, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.types import TensorType

_VIEWS = (ops.ViewOp, ops.ViewOrCopyOp)
# They pass on an operand as it is, so what they give stops no gradient.
_FORWARDING = (ops.YieldOp, ops.LoopOp, ops.CallOp, ops.ListOp, ops.ListWriteOp)


def stop_detached(markers: Collection[SSAValue]) -> None:
    """Replace the views that stood for `detach` while the program was evaluated."""
    for marker in markers:
        if isinstance(select := marker.owner, ops.SelectOp) and select.parent is not None:
            unsqueeze = select.source.owner
            assert isinstance(unsqueeze, ops.UnsqueezeOp)
            marker.replace_all_uses_with(_stopped(unsqueeze.source, Builder.before(select)))
            structure.erase(select)
            if not unsqueeze.result.uses:
                structure.erase(unsqueeze)


def stop_unrecorded(module: Operation, unrecorded: Collection[Operation]) -> None:
    """Stop the gradients of what leaves a `no_grad` block, and of the writes in one.

    `unrecorded` are the operations that were emitted with gradients off.
    """

    def is_unrecorded(op: Operation) -> bool:
        if isinstance(op, ops.CompositeOp):
            return any(inner in unrecorded for inner in op.body.ops)
        return op in unrecorded

    def leaves(value: SSAValue) -> bool:
        users = (use.operation for use in value.uses)
        return any(
            leaves(op.results[0])
            if isinstance(op, _VIEWS)
            else isinstance(op, _FORWARDING) or not is_unrecorded(op)
            for op in users
            if not isinstance(op, ops.SizeOp) and not isinstance(op.parent_op(), ops.CompositeOp)
        )

    for op in list(filter(is_unrecorded, _outside_composites(module))) if unrecorded else ():
        if isinstance(op, ops.WriteOp | ops.ScatterOp) and _may_have_gradient(op.operands[0]):
            op.operands[0] = _stopped(op.operands[0], Builder.before(op))
        for value in filter(_may_have_gradient, op.results if _computes(op) else ()):
            if leaves(value):
                uses, build = list(value.uses), Builder.before(op)
                build.anchor = op.next_op
                stopped = _stopped(value, build)
                for use in uses:
                    use.operation.operands[use.index] = stopped


def _outside_composites(parent: Operation) -> Iterator[Operation]:
    for op in (op for region in parent.regions for op in region.ops):
        yield op
        if not isinstance(op, ops.CompositeOp):
            yield from _outside_composites(op)


def _computes(op: Operation) -> bool:
    is_fresh = isinstance(op, ops.ValueOp) and op.ALIASING is ops.Aliasing.FRESH
    return is_fresh or isinstance(op, ops.CompositeOp | ops.PythonCallOp)


def _may_have_gradient(value: SSAValue) -> bool:
    found = value.type
    return isinstance(found, TensorType) and found.kind == "torch" and "float" in found.dtype


def _stopped(value: SSAValue, build: Builder) -> SSAValue:
    with build.inside(Block()) as body:
        build.add(ops.YieldOp, value)
    (stopped,) = build.add(
        ops.CompositeOp, value, types=[value.type], blocks=[body], function="stop_gradient"
    )
    return stopped
