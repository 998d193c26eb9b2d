"""Marks of what PyTorch keeps for a backward pass, which raises if that has changed or gone."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Block, Operation, SSAValue

from tensorscript.ir import ops
from tensorscript.ir.builder import Builder

# The attribute of a request that checks the marks. It is `KEEPS` or `FREES`.
AS_AUTOGRAD = "as_autograd"
KEEPS, FREES = StringAttr("keeps"), StringAttr("frees")


@dataclass(frozen=True)
class Saved:
    """The composite `saved`, which follows one call of PyTorch.

    Attributes:
        inputs: the operands of the call, of which one must have a gradient, if there are any.
        outputs: its results, of which one must get a cotangent.
        tensor: what must not be written before then. With None, no earlier backward pass must have
            freed what the call keeps.
        is_inner: whether it is for the program's own requests, and not for its caller's.
    """

    inputs: Sequence[SSAValue]
    outputs: Sequence[SSAValue]
    tensor: SSAValue | None
    is_inner: bool

    @classmethod
    def of(cls, op: Operation) -> "Saved | None":
        if not isinstance(op, ops.CompositeOp) or ops.composite_name(op) != "saved":
            return None
        settings, tensors = op.settings(), op.tensors()
        first, second = int(settings["inputs"]), int(settings["inputs"] + settings["outputs"])
        tensor = next(iter(tensors[second:]), None)
        return cls(tensors[:first], tensors[first:second], tensor, bool(settings["is_inner"]))

    def insert(self, build: Builder) -> None:
        tensors = [*self.inputs, *self.outputs, *filter(None, [self.tensor])]
        settings = map(build.operand, (len(self.inputs), len(self.outputs), self.is_inner))
        self.restore([*tensors, *settings], build)

    @staticmethod
    def restore(operands: Sequence[SSAValue], build: Builder) -> None:
        """Add the mark that has these operands."""
        with build.inside(Block()) as body:
            build.add(ops.YieldOp)
        build.add(ops.CompositeOp, *operands, blocks=[body], function="saved")
