"""Constants, weights, and operations that make tensors or take numbers out of them."""

import math

from onnx import numpy_helper

from tensorscript.export.onnx.lowering import Inexpressible, Lowering, Rules, tensor_type_for
from tensorscript.export.onnx.nodes import Nodes, Type, Value, element_type, held_dtype
from tensorscript.ir import ops
from tensorscript.ir.dtypes import INTEGERS
from tensorscript.ir.types import dtype_of

RULES = Rules()
_MOST_INLINE = 64


def converted(x: Value, dtype: str) -> Value:
    """Convert as `ts.cast` does: floats reach a narrow integer through int64."""
    if (x.dtype, dtype) == ("float64", "float16") and x.array is None:
        return _nearest_half(x)
    return (x.cast("int64") if x.is_float and dtype in INTEGERS else x).cast(dtype)


def _nearest_half(x: Value) -> Value:
    """ONNX Runtime goes through float32, and rounds twice. So the one rounding is done here."""
    size = abs(x).maximum(2.0**-14).minimum(2.0**16)
    # Near a power of two, the spacing on either side of it gives the same result.
    exponent = (size.apply("Log") / math.log(2)).apply("Floor")
    spacing = x.like(2).apply("Pow", exponent - 10)
    return ((x / spacing).apply("Round") * spacing).cast("float16")


def filled(scalar: Value, shape: Value) -> Value:
    if scalar.array is None or scalar.dtype == "bfloat16":
        return scalar.apply("Expand", shape)
    build = scalar.build
    if shape.array is not None and 0 <= math.prod(sizes := shape.array.tolist()) <= _MOST_INLINE:
        return build.constant(scalar.array.repeat(math.prod(sizes)).reshape(sizes))
    element = numpy_helper.from_array(scalar.array.reshape(1))
    return build.node("ConstantOfShape", [shape], [Type(scalar.dtype)], value=element).outputs[0]


def zeros(build: Nodes, found: Type) -> Value:
    """A placeholder of this type, for where any value will do."""
    if found.sequence:
        held = element_type(held_dtype(found.dtype))
        return build.node("SequenceEmpty", [], [found], dtype=held).outputs[0]
    sizes = [dim if isinstance(dim, int) else 1 for dim in found.dims or ()]
    return filled(build.constant(0, found.dtype), build.vector(*sizes))


@RULES.of(ops.ConstantOp)
def _constant(low: Lowering, op: ops.ConstantOp) -> Value:
    number = op.known_number()
    return low.build.constant(op.array() if number is None else number, dtype_of(op.result))


@RULES.of(ops.WeightOp)
def _weight(low: Lowering, op: ops.WeightOp) -> Value:
    return low.weights.setdefault(op.key.data, Value(low.build, tensor_type_for(op.result.type)))


@RULES.of(ops.FullOp)
def _full(low: Lowering, op: ops.FullOp, number: Value, *sizes: Value) -> Value:
    scalar = converted(number, dtype_of(op.result))
    return filled(scalar, low.build.vector(*sizes)) if sizes else scalar


@RULES.of(ops.IotaOp)
def _iota(low: Lowering, op: ops.IotaOp, length: Value) -> Value:
    return low.build.iota(length)


@RULES.of(ops.CopyOp, ops.ContiguousOp, ops.CastOp, ops.ItemOp)
def _same_elements(low: Lowering, op: ops.ValueOp, x: Value) -> Value:
    return converted(x, dtype_of(op.result))


@RULES.of(ops.BitcastOp)
def _bitcast(low: Lowering, op: ops.BitcastOp, x: Value) -> Value:
    low.need_opset(26, "a view of a float's bits")
    dtype = dtype_of(op.result)
    return low.build.node("BitCast", [x], [Type(dtype)], to=element_type(dtype)).outputs[0]


@RULES.of(ops.ConcatOp)
def _concat(low: Lowering, op: ops.ConcatOp, *parts: Value) -> Value:
    return low.build.concat(parts, op.axis.data)


@RULES.of(ops.SizeOp)
def _size(low: Lowering, op: ops.SizeOp, x: Value) -> Value:
    return x.size(op.axis.data)


@RULES.of(ops.RandomOp)
def _random(low: Lowering, op: ops.RandomOp, *sizes: Value) -> Value:
    model = filled(low.build.constant(0, dtype_of(op.result)), low.build.vector(*sizes))
    op_type = f"Random{op.distribution.data.title()}Like"
    return low.build.node(op_type, [model], [model.type]).outputs[0]


@RULES.of(ops.SeedOp)
def _seed(low: Lowering, op: ops.SeedOp, seed: Value) -> Value:
    raise Inexpressible(
        "an ONNX model cannot seed its random numbers", "Set the seed in the runtime instead."
    )


@RULES.of(ops.FormatFloatOp, ops.ParseFloatOp)
def _float_text(low: Lowering, op: ops.ValueOp, *operands: Value) -> Value:
    raise Inexpressible("ONNX cannot convert between floats and their exact text")
