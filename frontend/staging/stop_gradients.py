"""Marks where PyTorch stops gradients in a finished graph, with `stop_gradient` composites."""

from collections.abc import Callable, Collection, Iterator, Sequence

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Block, Operation, Region, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.types import TensorType

# They pass on an operand as it is, so what they give stops no gradient.
_FORWARDING = (ops.YieldOp, ops.LoopOp, ops.CallOp, ops.ListOp, ops.ListWriteOp)
# Gives the same memory as a value, under a name that gradients do not simply pass.
Barrier = Callable[[SSAValue, Builder], SSAValue]


def stopped(value: SSAValue, build: Builder) -> SSAValue:
    with build.inside(Block()) as body:
        build.add(ops.YieldOp, value)
    (result,) = build.add(
        ops.CompositeOp, value, types=[value.type], blocks=[body], function="stop_gradient"
    )
    return result


def refusing(
    reason: str, hint: str, inputs: Sequence[SSAValue], outputs: Sequence[SSAValue], build: Builder
) -> Sequence[SSAValue]:
    """The outputs, under names that depend on the inputs and that cannot be differentiated."""
    with build.inside(Block()) as body:
        build.add(ops.YieldOp, *outputs)
    types = [value.type for value in outputs]
    op = ops.CompositeOp.of(inputs, types, [Region(body)], function="custom_gradient")
    op.attributes |= {"reason": StringAttr(reason), "hint": StringAttr(hint)}
    return build.insert(op).results


def stop_detached(markers: Collection[SSAValue]) -> None:
    """Replace the views that stood for `detach` while the program was evaluated."""
    for marker in markers:
        if isinstance(select := marker.owner, ops.SelectOp) and select.parent is not None:
            unsqueeze = select.source.owner
            assert isinstance(unsqueeze, ops.UnsqueezeOp)
            if unsqueeze.source.type != marker.type:
                # The views also turn an array into a tensor, and so stay.
                unsqueeze.operands[0] = stopped(unsqueeze.source, Builder.before(unsqueeze))
                continue
            marker.replace_all_uses_with(stopped(unsqueeze.source, Builder.before(select)))
            structure.erase(select)
            if not unsqueeze.result.uses:
                structure.erase(unsqueeze)


def stop_numbers(module: Operation) -> None:
    """A Python number that is read from one of PyTorch's tensors has no gradient."""
    for op in list(outside_composites(module)):
        if isinstance(op, ops.ItemOp | ops.ToListOp) and _may_have_gradient(op.operands[0]):
            op.operands[0] = stopped(op.operands[0], Builder.before(op))


def stop_unrecorded(
    module: Operation, unrecorded: Collection[Operation], barrier: Barrier = stopped
) -> None:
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
            isinstance(op, _FORWARDING) or not is_unrecorded(op)
            for op in users
            if not isinstance(op, ops.SizeOp) and not isinstance(op.parent_op(), ops.CompositeOp)
        )

    chosen = list(filter(is_unrecorded, outside_composites(module))) if unrecorded else []
    left = [it for op in chosen if _computes(op) for it in op.results if _may_have_gradient(it)]
    for value in list(filter(leaves, left)):
        op = value.owner
        assert isinstance(op, Operation)
        uses, build = list(value.uses), Builder.before(op)
        build.anchor = op.next_op
        result = barrier(value, build)
        for use in uses:
            use.operation.operands[use.index] = result
    # Nothing reads the name that an unrecorded write goes through.
    operand = 0 if barrier is stopped else 1
    for op in chosen:
        if isinstance(op, ops.WriteOp | ops.ScatterOp) and _may_have_gradient(op.operands[0]):
            op.operands[operand] = barrier(op.operands[operand], Builder.before(op))


def outside_composites(parent: Operation) -> Iterator[Operation]:
    for op in (op for region in parent.regions for op in region.ops):
        yield op
        if op.regions and not isinstance(op, ops.CompositeOp):
            yield from outside_composites(op)


def _computes(op: Operation) -> bool:
    if isinstance(op, ops.ValueOp):
        return op.ALIASING not in (ops.Aliasing.ITEM, ops.Aliasing.CONSTANT)
    return isinstance(op, ops.CompositeOp | ops.PythonCallOp | ops.DerivativeOp)


def _may_have_gradient(value: SSAValue) -> bool:
    found = value.type
    return isinstance(found, TensorType) and found.kind == "torch" and "float" in found.dtype
