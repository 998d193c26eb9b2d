"""Lowers rounded weights and products of 8-bit integers to ONNX's quantized operators."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import SSAValue

from tensorscript.export.onnx.lowering import Inexpressible, Lowering, Rules
from tensorscript.export.onnx.nodes import Value
from tensorscript.export.onnx.options import BLOCKED_OPSET
from tensorscript.ir import ops
from tensorscript.ir.dtypes import numpy_dtype
from tensorscript.ir.types import dims_of, dtype_of

RULES = Rules()
LINEAR_OPERATORS = {"quantize_linear": "QuantizeLinear", "dequantize_linear": "DequantizeLinear"}


def linear_quantization(op: ops.CompositeOp, x: Value, scale: Value, zero_point: Value) -> Value:
    name, rank = op.function.data, len(dims_of(op.operand("scale")))
    axis: dict[str, Any] = {"axis": len(dims_of(op.results[0])) - rank} if rank else {}
    parameters = (it.reshape([-1]) if rank > 1 else it for it in (scale, zero_point))
    return x.apply(LINEAR_OPERATORS[name], *parameters, dtype=dtype_of(op.results[0]), **axis)


def _signed(codes: NDArray[Any], op: ops.DequantizeOp) -> NDArray[np.int8]:
    """One item for each code, less the zero point and without the padding."""
    if op.bits.data == 4:
        codes = np.stack([codes & 15, codes >> 4], -1).reshape(*codes.shape[:-1], -1)
    centred: NDArray[np.uint8] = codes[..., : op.length.data] - np.uint8(1 << op.bits.data - 1)
    return centred.view("int8")


def _operands(low: Lowering, op: ops.DequantizeOp, *, swapped: bool = False) -> list[Value]:
    """The codes and the scales as `DequantizeLinear` takes them, or else their transposes."""
    low.need_opset(BLOCKED_OPSET, "a weight with a scale for each block")
    keys = [it.owner.key.data for it in op.operands if isinstance(it.owner, ops.WeightOp)]
    if len(keys) != 2 or not low.graph.weights.keys() >= set(keys):
        raise Inexpressible("ONNX takes only codes and scales that are weights")
    codes, scales = (low.graph.weights[key] for key in keys)
    codes = _signed(codes, op)
    if low.options.weights_as_inputs:  # A runtime is fed only NumPy's own dtypes.
        scales = scales.astype("float32")
    elif op.bits.data == 4:
        codes = codes.astype(numpy_dtype("int4"))
    pairs = zip(keys, (codes, scales), strict=True)
    suffix = "transposed" if swapped else "blocks"
    return [low.derived(f"{key}.{suffix}", it.T if swapped else it) for key, it in pairs]


def _blocks(codes: Value, scales: Value, axis: int) -> Value:
    settings: dict[str, Any] = {"axis": axis, "block_size": ops.GROUP, "dtype": "float32"}
    return codes.apply("DequantizeLinear", scales.cast("float32"), **settings)


@RULES.of(ops.DequantizeOp)
def _dequantize(low: Lowering, op: ops.DequantizeOp, codes: Value, *scales: Value) -> Value:
    if not scales:
        return codes.cast("float32")
    whole, factors = _operands(low, op)
    with low.build.outermost():
        return _blocks(whole, factors, len(dims_of(op.result)) - 1)


def rounded_rows(low: Lowering, op: ops.GatherOp) -> Value | None:
    """Rows of a rounded table, of which only those are decoded."""
    table = op.source.owner
    is_of_rows = (op.axis.data, len(op.indices)) == (0, 1) and len(dims_of(op.source)) > 1
    if not (isinstance(table, ops.DequantizeOp) and table.bits.data == 8 and is_of_rows):
        return None
    index = low.values[op.indices[0]]
    codes, scales = (it.apply("Gather", index, axis=0) for it in _operands(low, table))
    return _blocks(codes, scales, len(dims_of(op.result)) - 1)


def rounded_matrix(low: Lowering, op: ops.MatmulOp) -> Value | None:
    """A right operand whose blocks lie along its columns. Runtimes fuse that into the product."""
    value, rank = op.rhs, len(dims_of(op.rhs))
    axes = [rank - 2, rank - 1]
    while isinstance(view := value.owner, ops.TransposeOp | ops.UnsqueezeOp):
        if isinstance(view, ops.TransposeOp):
            axes = [view.order.data[axis] for axis in axes]
        elif view.axis.data in axes:
            return None
        else:
            axes = [axis - (axis > view.axis.data) for axis in axes]
        value = view.source
    weight = value.owner
    if not isinstance(weight, ops.DequantizeOp) or weight.bits.data == 16:
        return None
    if axes != [1, 0] or len(dims_of(value)) != 2 or rank > len(dims_of(op.lhs)):
        return None
    # ONNX Runtime fails to load a loop or a branch that holds both nodes but not the weight.
    with low.build.outermost():
        if value.has_one_use():
            codes, scales = _operands(low, weight, swapped=True)
        else:
            codes, scales = (it.transpose([1, 0]) for it in _operands(low, weight))
        return _blocks(codes, scales, 0)


def _unsigned(low: Lowering, value: SSAValue) -> tuple[Value, Value] | None:
    """An int32 that was converted from 8 bits, as a uint8 and its zero point.

    ONNX Runtime's products of other dtypes are slow, or saturate on processors without VNNI.
    """
    shown = value
    while isinstance(shown.owner, ops.ViewOp | ops.ViewOrCopyOp):
        shown = shown.owner.operands[0]
    cast = shown.owner
    if not isinstance(cast, ops.CastOp) or dtype_of(cast.source) not in ("int8", "uint8"):
        return None
    found, zero_point = low.values[value], 128 if dtype_of(cast.source) == "int8" else 0
    if zero_point:
        found += zero_point
    elif shown is value:
        found = low.values[cast.source]
    return found.cast("uint8"), low.build.constant(zero_point, "uint8")


def integer_product(low: Lowering, op: ops.MatmulOp | ops.ConvOp, **settings: Any) -> Value | None:
    """The int32 product or convolution of two operands of 8 bits."""
    if dtype_of(op.result) != "int32":
        return None
    first, second = (_unsigned(low, it) for it in op.operands)
    if first is None or second is None:
        return None
    operands = first[0], second[0], first[1], second[1]
    if isinstance(op, ops.ConvOp):
        return low.build.op("ConvInteger", *operands, dtype="int32", **settings)
    if len(dims_of(op.lhs)) >= len(dims := dims_of(op.rhs)) > 2 and set(dims[:-2]) == {1}:
        operands = first[0], second[0].apply("Squeeze", [*range(len(dims) - 2)]), *operands[2:]
    return low.build.op("MatMulInteger", *operands, dtype="int32")
