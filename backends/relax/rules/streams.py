"""Streams, events and devices, which a CUDA build leaves to its runner."""

from tvm import ir

from tensorscript.backends.relax.emitter import INT
from tensorscript.backends.relax.formulas import Expr
from tensorscript.backends.relax.lowering import Lowering, lowers
from tensorscript.backends.runtime.relax.streams import STREAM_HOOK
from tensorscript.ir import ops


@lowers(ops.StreamOp)
def _stream(low: Lowering, op: ops.StreamOp) -> list[Expr]:
    low.emit.effect(STREAM_HOOK, ir.StringImm(op.action.data), *low.operands(op))
    return []


@lowers(ops.DeviceOp)
def _device(low: Lowering, op: ops.DeviceOp) -> Expr:
    return low.emit.effect(STREAM_HOOK, ir.StringImm(op.question.data), result=INT)
