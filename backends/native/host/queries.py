"""Lowers queries about a tensor's memory, such as its strides, from its descriptor."""

from collections.abc import Sequence

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, SSAValue

from tensorscript.backends.native import tir
from tensorscript.backends.native.host.frame import FunctionLowering
from tensorscript.backends.native.host.processor import Rule
from tensorscript.backends.native.plan.expressions import Address
from tensorscript.backends.native.plan.tensors import Stored
from tensorscript.ir import ops
from tensorscript.ir.types import dims_of


def _is_read_only(owner: tir.Index) -> tir.Value:
    return tir.as_value(owner) & 1 != 0


def answer_ahead(frame: FunctionLowering, argument: SSAValue, words: Sequence[tir.Value]) -> None:
    """Answer the queries about an argument's memory from the words that the caller passed.

    This comes first, since a strided argument may be replaced by a copy.
    """
    for use in argument.uses:
        if isinstance(op := use.operation, ops.StrideOp) and use.index == 0:
            frame.values[op.result] = words[2 + len(dims_of(argument)) + op.axis.data]
        elif isinstance(op, ops.IsReadOnlyOp):
            frame.values[op.result] = _is_read_only(words[0])
        elif isinstance(op, ops.AddressOp):
            frame.values[op.result] = words[1]


def _query(frame: FunctionLowering, op: ops.MemoryQueryOp) -> None:
    if isinstance(block := op.source.owner, Block) and isinstance(block.parent_op(), FuncOp):
        return
    tensor = frame.tensor(op.source)
    if isinstance(op, ops.AddressOp):
        answer = tir.as_value(0)
        if isinstance(op.source.owner, ops.GetOp) and isinstance(tensor, Stored):
            answer = frame.evaluate(Address(tensor.base, tensor.offset)).address
    elif not isinstance(op, ops.StrideOp):
        answer = _is_read_only(tensor.owner) if isinstance(tensor, Stored) else tir.as_value(False)
    elif isinstance(tensor, Stored) and tensor.sizes[op.axis.data] != 1:
        answer = frame.evaluate(tensor.strides[op.axis.data])
    else:
        answer = frame.register(op.dense)
    frame.values[op.result] = answer


RULES: dict[type, Rule] = {ops.MemoryQueryOp: _query}
