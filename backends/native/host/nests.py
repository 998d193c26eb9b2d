"""Computes formulas into memory, on the processor that holds the tensors."""

from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.plan.expressions import Expr, walk
from tensorscript.backends.native.plan.nests import Nest, Produced, nest_for
from tensorscript.backends.native.plan.tensors import Stored, Tensor


def run_nest(frame: FunctionLowering, nest: Nest) -> None:
    if any(axis.extent == 0 for axis in nest.axes):
        return
    for node in walk([nest.value], lambda node: node.has_loops):
        if isinstance(node, Produced):
            node.run(node, nest)
            return
    frame.processor.run_nest(frame, nest)


def compute_scalar(frame: FunctionLowering, node: Expr) -> tir.Value:
    """The value of an expression that has no axes, though it may have loops."""
    return frame.processor.compute_scalar(frame, node)


def fill(frame: FunctionLowering, target: Stored, source: Tensor) -> None:
    """Compute `source`, broadcast, into `target`. It must read none of the target's memory."""
    run_nest(frame, nest_for(target, source))


def copy_of(frame: FunctionLowering, source: Tensor) -> Stored:
    """A copy of the tensor in temporary memory."""
    copy = frame.allocate(source.dtype, source.sizes)
    fill(frame, copy, source)
    return copy
