"""Lowers the layers of neural networks to the operators that ONNX's runtimes and readers know."""

import math
import string
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from xdsl.ir import Operation, SSAValue

from tensorscript.export.onnx.lowering import Lowering, Rules
from tensorscript.export.onnx.nodes import Type, Value
from tensorscript.export.onnx.rules import quantized
from tensorscript.export.onnx.rules.control import custom_node
from tensorscript.export.onnx.rules.reductions import (
    accumulator,
    along,
    from_zero,
    most_elements,
    reduced,
)
from tensorscript.export.onnx.rules.views import windows
from tensorscript.ir import ops
from tensorscript.ir.types import dims_of, dtype_of
from tensorscript.passes.legalize.summation import is_summed_in_blocks

RULES = Rules()
# The only dtypes for which ONNX Runtime has most of these operators.
_SINGLE = ("float32", "float16")
_BYTES = ("int8", "uint8")
# Up to this length, ONNX Runtime's product with a vector is as accurate as the libraries'.
_MOST_IN_BLOCK = 4096


def _may_be_too_long(low: Lowering, op: ops.MatmulOp) -> bool:
    length = min(most_elements(low, op.lhs, [-1]), most_elements(low, op.rhs, [-2]))
    return length > _MOST_IN_BLOCK and is_summed_in_blocks(op)


def _gemm(low: Lowering, op: ops.MatmulOp, *bias: Value) -> Value | None:
    """It reads a transposed matrix in place, as a linear layer's weight is."""
    if len(dims_of(op.result)) != 2 or not dtype_of(op.result).startswith("float"):
        return None
    if _may_be_too_long(low, op) or quantized.rounded_matrix(low, op):
        return None
    factors, flags = [], {}
    for operand, flag in zip(op.operands, ("transA", "transB"), strict=True):
        if isinstance(swap := operand.owner, ops.TransposeOp) and swap.order.data == (1, 0):
            operand, flags[flag] = swap.source, 1
        factors.append(low.values[operand])
    settings: dict[str, Any] = flags
    return low.build.op("Gemm", *factors, *bias, **settings) if flags or bias else None


def _unfused(x: Value) -> Value:
    """ONNX Runtime may crash as it fuses a transpose of the batch into a float16 product."""
    order = x.node.attributes["perm"] if x.node and x.made_by("Transpose") else []
    return x.rounded() if len(order) > 2 and order[0] else x


@RULES.of(ops.MatmulOp)
def _matmul(low: Lowering, op: ops.MatmulOp, a: Value, b: Value) -> Value:
    if not a.is_float:
        narrow = quantized.integer_product(low, op)
        return narrow or a.cast("int64").apply("MatMul", b.cast("int64")).cast(a.dtype)
    if matrix := quantized.rounded_matrix(low, op):
        return a.apply("MatMul", matrix)
    a, b = _unfused(a), _unfused(b)
    if not _may_be_too_long(low, op):
        return _gemm(low, op) or a.apply("MatMul", b)

    def product(dtype: str) -> list[Value]:
        return [a.cast(dtype).apply("MatMul", b.cast(dtype)).cast(a.dtype)]

    if dims_of(op.result)[-2:] == (1, 1):
        return product("float64")[0]
    is_long = a.size(len(dims_of(op.lhs)) - 1) > _MOST_IN_BLOCK
    sides = partial(product, "float64"), partial(product, a.dtype)
    return low.build.branch(is_long, *sides, types=[Type(a.dtype)])[0]


def _vector_behind(value: SSAValue) -> SSAValue:
    while len(dims_of(value)) != 1 and isinstance(value.owner, ops.UnsqueezeOp | ops.ReshapeOp):
        value = value.owner.source
    return value


def takes_its_bias(product: Operation) -> bool:
    """Whether it is a layer's product, which one operator computes with its bias."""
    users = [use.operation for use in product.results[0].uses]
    adds = [it for it in users if isinstance(it, ops.AddOp)]
    if len(users) > 1 or not adds or len(dims_of(_vector_behind(adds[0].rhs))) != 1:
        return False
    return isinstance(product, ops.ConvOp) or len(dims_of(product.operands[1])) == 2


def _batched_with_bias(low: Lowering, product: SSAValue, bias: SSAValue) -> Value | None:
    """In float16 a batch of rows takes a `Gemm` too, which rounds only once."""
    op, dims = product.owner, dims_of(product)
    if not isinstance(op, ops.MatmulOp) or dtype_of(product) != "float16" or len(dims) < 3:
        return None
    is_plain = len(dims_of(op.rhs)) == 2 and dims[-1] is not None and dims_of(bias) == dims[-1:]
    if not (is_plain and product.has_one_use()) or product in low.repeated.enforcers:
        return None
    x, weight = low.values[op.lhs], low.values[op.rhs]
    rows = low.build.op("Gemm", x.apply("Flatten", axis=-1), weight, low.values[bias])
    return rows.reshape(low.build.concat([x.shape(end=-1), weight.shape(start=1)], 0))


def _with_bias(low: Lowering, product: SSAValue, bias: SSAValue) -> Value | None:
    op, vector, dims = product.owner, _vector_behind(bias), dims_of(product)
    if not isinstance(op, ops.MatmulOp | ops.ConvOp) or not product.has_one_use():
        return None
    per_channel = (1, dims[1], *[1] * (len(dims) - 2))
    if dims[1] is None or dims_of(vector) != (dims[1],):
        return None
    if dims_of(bias) not in (per_channel, per_channel[1:]) or product in low.repeated.enforcers:
        return None
    if isinstance(op, ops.MatmulOp):
        return _gemm(low, op, low.values[vector])
    operands = [low.values[operand] for operand in (*op.operands, vector)]
    return _conv(low, op, *operands) if dtype_of(product) in _SINGLE else None


def _must_stay(op: ops.AddOp, *terms: Value) -> bool:
    """ONNX Runtime leaves a `Sum` alone.

    It drops an `Add` of 0, which should change -0.0. It fuses one into a layer norm whose mean is
    less accurate.
    """
    users = (use.operation for use in op.result.uses)
    adds_zero = any(x.array is not None and not x.array.any() for x in terms)
    return adds_zero or "layer_norm" in map(ops.composite_name, users)


@RULES.of(ops.AddOp)
def _add(low: Lowering, op: ops.AddOp, a: Value, b: Value) -> Value:
    fused = _with_bias(low, op.lhs, op.rhs) or _with_bias(low, op.rhs, op.lhs)
    fused = fused or _batched_with_bias(low, op.lhs, op.rhs)
    return fused or a.apply("Sum" if a.is_float and _must_stay(op, a, b) else "Add", b)


def _mean(low: Lowering, total: SSAValue, count: float) -> Value | None:
    kept = []
    while isinstance(total.owner, ops.UnsqueezeOp):
        kept.append(total.owner.axis.data)
        total = total.owner.source
    op = total.owner
    if not isinstance(op, ops.ReduceOp | ops.PoolOp) or op.combine.data != "add":
        return None
    x = low.values[op.source]
    if isinstance(op, ops.PoolOp):
        is_mean = not kept and math.prod(op.window.data) == count and _has_operator(low, op)
        return _average_pool(op, x) if is_mean else None
    axes = op.axes.data
    sizes = math.prod(low.sizes.dims(op.source)[axis] for axis in axes)
    if not axes or not count or sizes != count or tuple(kept[::-1]) not in ((), axes):
        return None
    wide, square = accumulator(low, op.source, axes), op.source.owner
    if wide == x.dtype and isinstance(square, ops.MulOp) and square.lhs is square.rhs:
        # In this spelling, runtimes recognise a root-mean-square norm.
        squares = low.values[square.lhs].apply("Pow", x.like(2))
        return along("ReduceMean", squares, axes, keep=bool(kept))
    return from_zero(along("ReduceMean", x.cast(wide), axes, keep=bool(kept)).cast(x.dtype), x)


@RULES.of(ops.DivOp)
def _divide(low: Lowering, op: ops.DivOp, a: Value, b: Value) -> Value:
    mean = _mean(low, op.lhs, b.number) if b.array is not None and not b.array.ndim else None
    return mean or a / b


def _settings(op: ops.SlidingOp) -> dict[str, Any]:
    settings = {"strides": op.strides.data, "pads": op.before.data + op.after.data}
    return settings | ({"dilations": op.dilations.data} if max(op.dilations.data) > 1 else {})


def _all_windows(op: ops.SlidingOp, x: Value, widths: Sequence[Value], padding: Value) -> Value:
    """[batch, channels, positions, width, positions, width, ...]."""
    pads = [0, 0, *op.before.data, 0, 0, *op.after.data]
    x = x.apply("Pad", pads, padding) if any(pads) else x
    for at, width in enumerate(widths):
        x = windows(x, 2 + 2 * at, width, op.strides.data[at], op.dilations.data[at])
    return x


@RULES.of(ops.ConvOp)
def _conv(low: Lowering, op: ops.ConvOp, x: Value, weight: Value, *bias: Value) -> Value:
    groups, window = op.groups.data, dims_of(op.weight)[2:]
    if x.dtype in _SINGLE:
        shape = {"kernel_shape": window} if all(isinstance(dim, int) for dim in window) else {}
        return x.apply("Conv", weight, *bias, group=groups, **shape, **_settings(op))
    if narrow := quantized.integer_product(low, op, group=groups, **_settings(op)):
        return narrow
    build, count, dtype = low.build, len(window), x.dtype
    if not x.is_float:
        x, weight = x.cast("int64"), weight.cast("int64")

    def grouped(tensor: Value, axis: int) -> Value:
        split = build.vector(groups, tensor.size(axis) / groups)
        parts = [tensor.shape(end=axis), split, tensor.shape(start=axis + 1)]
        return tensor.reshape(build.concat(parts, 0))

    patches = _all_windows(op, x, [weight.size(2 + at) for at in range(count)], x.like(0))
    places, offsets = string.ascii_uppercase[:count], string.ascii_lowercase[-count:]
    interleaved = "".join(map(str.__add__, places, offsets))
    equation = f"bgc{interleaved},gfc{offsets}->bgf{places}"
    sums = grouped(patches, 1).apply("Einsum", grouped(weight, 0), equation=equation)
    merged = build.concat([x.shape(end=1), weight.shape(end=1), sums.shape(start=3)], 0)
    return sums.reshape(merged).cast(dtype)


def _has_operator(low: Lowering, op: ops.PoolOp) -> bool:
    """`AveragePool` has dilations from opset 19, and no window may lie in the padding alone."""
    window = op.window.data
    pads = zip(op.before.data + op.after.data, window * 2, strict=True)
    return (
        dtype_of(op.source) in (*_SINGLE, *(_BYTES if op.combine.data == "max" else ()))
        and len(window) <= 3
        and all(pad < width for pad, width in pads)
        and (max(op.dilations.data) == 1 or low.options.opset >= 19)
    )


def _average_pool(op: ops.PoolOp, x: Value) -> Value:
    return x.apply("AveragePool", kernel_shape=op.window.data, count_include_pad=1, **_settings(op))


def _max_pool(op: ops.PoolOp, x: Value) -> Value:
    """`MaxPool` may skip a NaN, and may give the least finite float in place of -inf."""

    def pooled(values: Value) -> Value:
        return values.apply("MaxPool", kernel_shape=op.window.data, **_settings(op))

    peaks = pooled(x)
    if not x.is_float:
        return peaks
    if ops.composite_name(op.source.owner) != "relu":
        peaks = (pooled((x > -math.inf).cast(x.dtype)) < 1).where(-math.inf, peaks)
        x = x.apply("Relu")
    # With nothing negative in it, an average is NaN exactly if its window has one.
    return peaks.maximum(_average_pool(op, x).minimum(-math.inf))


@RULES.of(ops.PoolOp)
def _pool(low: Lowering, op: ops.PoolOp, x: Value) -> Value:
    window, combine = op.window.data, op.combine.data
    if _has_operator(low, op):
        return _average_pool(op, x) * math.prod(window) if combine == "add" else _max_pool(op, x)
    wide = x if x.is_float else x.cast("int64")
    lowest = -math.inf if x.is_float else 0 if x.dtype == "bool" else int(np.iinfo(x.dtype).min)
    widths = [low.build.constant(width, "int64") for width in window]
    patches = _all_windows(op, wide, widths, wide.like(lowest if combine == "max" else 0))
    return reduced(patches, range(3, 2 + 2 * len(window), 2), combine).cast(x.dtype)


def _gelu(approximation: str) -> Callable[..., Value | None]:
    def build(x: Value) -> Value | None:
        available = x.build.opset >= 20 and x.dtype in _SINGLE
        return x.apply("Gelu", approximate=approximation) if available else None

    return build


def _log_softmax(x: Value, axis: int) -> Value | None:
    """In doubles, ONNX Runtime gives finite numbers for the rest of a row that has a NaN."""
    return x.apply("LogSoftmax", axis=axis) if x.dtype in _SINGLE else None


def _safe_softmax(x: Value, axis: int) -> Value | None:
    """Raises a row of -inf to 0, then scales it by 0. NaNs stay, and `Where` would be slower."""
    if x.dtype == "float16":
        return None
    is_alive = along("ReduceMax", x, [axis], keep=True) > -math.inf
    raised = x.apply("Max", is_alive.where(-math.inf, 0, x.dtype))
    return raised.apply("Softmax", axis=axis) * is_alive.cast(x.dtype)


def _norm(operator: str) -> Callable[..., Value | None]:
    def build(x: Value, *parameters: Value, **settings: Any) -> Value | None:
        fits = x.dtype in _SINGLE and {found.dtype for found in parameters} == {x.dtype}
        return x.apply(operator, *parameters, **settings) if fits else None

    return build


# Each takes the tensors, and the settings by name.
# It gives None where the operator would not do, and the decomposition is then used.
_COMPOSITES: dict[str, Callable[..., Value | None]] = {
    "relu": lambda x: x.apply("Relu") if x.is_float else None,
    "gelu": _gelu("none"),
    "gelu_tanh": _gelu("tanh"),
    "softmax": lambda x, axis: x.apply("Softmax", axis=axis),
    "log_softmax": _log_softmax,
    "safe_softmax": _safe_softmax,
    "layer_norm": _norm("LayerNormalization"),
    "batch_norm": _norm("BatchNormalization"),
}


@RULES.of(ops.CompositeOp)
def _composite(low: Lowering, op: ops.CompositeOp, *inputs: Value) -> Sequence[Value]:
    name = op.function.data
    if name in low.options.operators:
        return custom_node(low, op, name, inputs)
    if name == "safe_softmax" and "softmax" in low.options.operators:
        return low.block(op.body.block)
    if ops.composite_name(op) in quantized.LINEAR_OPERATORS:
        return [quantized.linear_quantization(op, *inputs)]
    found = None
    if ops.composite_name(op) in _COMPOSITES and not _may_have_empty_rows(op):
        found = _COMPOSITES[name](*inputs[: len(op.tensors())], **op.settings())
    return [found] if found else low.block(op.body.block)


def _may_have_empty_rows(op: ops.CompositeOp) -> bool:
    """`LayerNormalization` fails on those."""
    sizes = dims_of(op.operand("weight")) if op.function.data == "layer_norm" else ()
    return not all(size and isinstance(size, int) for size in sizes)
