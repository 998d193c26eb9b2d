"""Lowers constants, weights, undefined values, and queries about numbers and sizes."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from tensorscript.backends.native import tir
from tensorscript.backends.native.host import words
from tensorscript.backends.native.host.frame import FunctionLowering, element
from tensorscript.backends.native.host.processor import Rule
from tensorscript.backends.native.plan.expressions import Const, Expr, Index, Weight
from tensorscript.backends.native.plan.placement import Placement
from tensorscript.backends.native.plan.tensors import Stored, dense_strides
from tensorscript.backends.runtime import abi
from tensorscript.ir import ops
from tensorscript.ir.locations import error_at
from tensorscript.ir.types import TensorType, dtype_of


def _define_array(
    frame: FunctionLowering, op: ops.ValueOp, array: NDArray[Any], pointer: Callable[[], Expr]
) -> None:
    dtype, sizes = dtype_of(op.result), tuple(map(Index.of, array.shape))
    if frame.program.placements[op.result] is Placement.REGISTER:
        frame.values[op.result] = element(Const(array.item(), dtype))
    else:
        frame.values[op.result] = Stored(
            dtype, sizes, dense_strides(sizes), pointer(), abi.CONSTANT_OWNER, origin=op.result
        )


def _constant(frame: FunctionLowering, op: ops.ConstantOp) -> None:
    dtype = dtype_of(op.result)
    if (number := op.known_number()) is not None:
        frame.values[op.result] = tir.constant(number, dtype)
    else:
        array = op.array()
        _define_array(frame, op, array, lambda: frame.processor.constant(array, dtype))


def _weight(frame: FunctionLowering, op: ops.WeightOp) -> None:
    name = op.key.data
    if (array := frame.program.graph.weights.get(name)) is None:
        raise error_at(op, f"the graph has no weight {name!r}", "Pass it in weights=.")
    _define_array(frame, op, array, lambda: Weight(name, array))


def _undefined(frame: FunctionLowering, op: ops.UndefinedOp) -> None:
    if frame.program.placements[op.result] is Placement.REGISTER:
        frame.values[op.result] = element(Const(0, dtype_of(op.result)))
    else:
        zeros = [tir.as_value(0)] * words.word_count(op.result.type)
        if isinstance(op.result.type, TensorType):
            zeros[1] = frame.processor.spare_address(frame.context)
        words.receive(frame, op.result, zeros, owning=False)


def _size(frame: FunctionLowering, op: ops.SizeOp) -> None:
    frame.values[op.result] = frame.evaluate(frame.dims(op.source)[op.axis.data])


def _overflows(frame: FunctionLowering, op: ops.OverflowsOp) -> None:
    frame.values[op.result] = tir.overflows(op.operation.data, *map(frame.register, op.operands))


RULES: dict[type, Rule] = {
    ops.ConstantOp: _constant,
    ops.WeightOp: _weight,
    ops.UndefinedOp: _undefined,
    ops.SizeOp: _size,
    ops.OverflowsOp: _overflows,
}
