"""Lowers the layers of neural networks to the operators that TVM's passes and tuners know."""

from collections.abc import Callable
from typing import Any

from tvm import relax, te, tirx

from tensorscript.backends.relax import formulas, kernels
from tensorscript.backends.relax.formulas import Expr
from tensorscript.backends.relax.lowering import Lowering, lowers, refusal
from tensorscript.backends.relax.rules.arithmetic import broadcastable, cast
from tensorscript.backends.relax.rules.reductions import (
    LONGEST_SINGLE_SUM,
    accumulator,
    finished,
    neutral,
    reduction,
)
from tensorscript.ir import ops
from tensorscript.ir.dtypes import FLOATS
from tensorscript.ir.types import dims_of, dtype_of
from tensorscript.passes.legalize.summation import is_summed_in_blocks

_CONVOLUTIONS = {1: relax.op.nn.conv1d, 2: relax.op.nn.conv2d, 3: relax.op.nn.conv3d}


@lowers(ops.MatmulOp)
def _matmul(low: Lowering, op: ops.MatmulOp) -> Expr:
    emit, dtype = low.emit, dtype_of(op.result)
    *batch, rows, columns = low.shape(op)
    sizes = low.dims(op.lhs)[-1], low.dims(op.rhs)[-2]
    inner = next((size for size in sizes if isinstance(size, int)), sizes[0])
    lhs = broadcastable(emit, low[op.lhs], [*batch, rows, inner])
    rhs = broadcastable(emit, low[op.rhs], [*batch, inner, columns])
    is_long = not isinstance(inner, int) or inner > LONGEST_SINGLE_SUM
    wide = "float64" if is_long and is_summed_in_blocks(op) else accumulator(dtype)
    product = emit.bind(relax.op.matmul(lhs, rhs, wide))
    return finished(emit, product, [inner], "add", dtype)


@lowers(ops.ConvOp)
def _conv(low: Lowering, op: ops.ConvOp) -> Expr:
    emit, dtype, groups = low.emit, dtype_of(op.result), op.groups.data
    filters, channels, *window = low.dims(op.weight)
    if len(window) not in _CONVOLUTIONS:
        raise refusal(op, "a convolution over more than three axes")
    if groups > 1 and not (isinstance(filters, int) and isinstance(channels, int)):
        raise refusal(op, "a grouped convolution whose number of channels varies")
    batch, _, *space = low.dims(op.source)
    source = emit.with_shape(low[op.source], [batch, channels * groups, *space])
    result = _CONVOLUTIONS[len(window)](
        source,
        low[op.weight],
        strides=op.strides.data,
        padding=op.before.data + op.after.data,
        dilation=op.dilations.data,
        groups=groups,
        out_dtype=accumulator(dtype),
    )
    return finished(emit, emit.bind(result), [channels], "add", dtype)


@lowers(ops.PoolOp)
def _pool(low: Lowering, op: ops.PoolOp) -> Expr:
    """Relax's own pooling skips NaN."""
    combine, dtype = op.combine.data, dtype_of(op.result)
    start = neutral(combine, dtype)

    def element(index: list[Expr], source: Any) -> Expr:
        offsets = [te.reduce_axis((0, width), "k") for width in op.window.data]
        settings = zip(op.strides.data, op.dilations.data, op.before.data, strict=True)
        places = [
            at * stride + offset.var.astype("int64") * dilation - before
            for at, offset, (stride, dilation, before) in zip(
                index[2:], offsets, settings, strict=True
            )
        ]
        spans = zip(places, list(source.shape)[2:], strict=True)
        inside = tirx.all(*(tirx.all(at >= 0, at < size) for at, size in spans))
        value = formulas.convert(kernels.load(source, [*index[:2], *places]), accumulator(dtype))
        return reduction(combine, tirx.if_then_else(inside, value, start), offsets, start)

    pooled = kernels.compute(low.emit, f"pool_{combine}", low.shape(op), element, low[op.source])
    return cast(low.emit, pooled, dtype)


def _layer_norm(x: Expr, weight: Expr, bias: Expr, axis: int, epsilon: float) -> Expr:
    return relax.op.nn.layer_norm(
        x, weight, bias, list(range(axis % x.ty.ndim, x.ty.ndim)), epsilon
    )


# The others are decomposed: Relax's `relu`, for one, turns NaN into 0.
_COMPOSITES: dict[str, Callable[..., Expr]] = {
    "gelu": relax.op.nn.gelu,
    "gelu_tanh": relax.op.nn.gelu_tanh,
    "softmax": relax.op.nn.softmax,
    "log_softmax": relax.op.nn.log_softmax,
    "layer_norm": _layer_norm,
}


def _fits_operator(op: ops.CompositeOp) -> bool:
    tensors = op.tensors()
    dtypes = {dtype_of(value) for value in (*tensors, *op.results)}
    if len(dtypes) != 1 or not dtypes <= FLOATS or not all(map(dims_of, tensors)):
        return False
    if op.function.data != "layer_norm":
        return True
    x, weight, bias = map(dims_of, tensors)
    is_fixed = all(isinstance(size, int) for size in weight)
    return is_fixed and x[-len(weight) :] == weight == bias and dtypes != {"float64"}


@lowers(ops.CompositeOp)
def _composite(low: Lowering, op: ops.CompositeOp) -> Any:
    if ops.composite_name(op) not in _COMPOSITES or not _fits_operator(op):
        return low.block(op.body.block)
    emit, dtype = low.emit, dtype_of(op.results[0])
    tensors = [cast(emit, low[value], accumulator(dtype)) for value in op.tensors()]
    return cast(emit, emit.bind(_COMPOSITES[op.function.data](*tensors, **op.settings())), dtype)
