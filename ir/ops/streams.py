"""CUDA's streams, events and devices. With no GPU, work runs in the order of the program."""

from typing import ClassVar

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute, Operation
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, var_operand_def

from tensorscript.ir.ops.base import EffectOp, FixedTypeOp, require
from tensorscript.ir.types import INT, IntType

_OPERANDS = {
    "set_stream": ("stream", "priority"),
    "wait_stream": ("stream", "other"),
    "synchronize_stream": ("stream",),
    "record_event": ("stream", "event"),
    "wait_event": ("stream", "event"),
    "synchronize_event": ("event",),
    "synchronize": (),
}


@irdl_op_definition
class StreamOp(EffectOp):
    """Order the device's work. No pass moves or merges tensor operations across it.

    Streams and events are numbers that the program chooses. Stream 0 is the one that the call
    starts on, and any other number names a stream or an event from its first use.
    """

    name = "ts.stream"
    ORDERED: ClassVar[bool] = True
    numbers = var_operand_def(IntType)
    action = prop_def(StringAttr)

    def verify_(self) -> None:
        require(self.action.data in _OPERANDS, f"the action is one of {', '.join(_OPERANDS)}")
        wanted = _OPERANDS[self.action.data]
        require(len(self.numbers) == len(wanted), f"expected the operands ({', '.join(wanted)})")


@irdl_op_definition
class DeviceOp(FixedTypeOp):
    """CUDA's `current_device` or `device_count`. Outside a CUDA build it is `otherwise`."""

    name = "ts.device"
    ORDERED: ClassVar[bool] = True
    otherwise = operand_def(IntType)
    question = prop_def(StringAttr)

    def result_type(self) -> Attribute:
        return INT

    def verify_operands(self) -> None:
        require(self.question.data in ("current_device", "device_count"), "unknown question")


def is_barrier(op: Operation) -> bool:
    """Whether it orders streams, in its regions too."""
    return any(isinstance(inner, StreamOp) for inner in op.walk())
