"""Quantized linear layers and convolutions.

A product is taken of the stored integers, in int32. Zero points and scales are applied outside it,
so that a back end can give it to its dot-product instructions.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.core.state.gradients import detach
from tensorscript.frontend.lib.algorithms import arranging
from tensorscript.frontend.lib.algorithms.basics import spread, swap_axes
from tensorscript.frontend.lib.torch.binding.axes import batched, full, require, require_rank
from tensorscript.frontend.lib.torch.binding.definitions import (
    OPERATORS,
    define_only,
    define_quantized,
)
from tensorscript.frontend.lib.torch.binding.dtypes import convert, require_float
from tensorscript.frontend.lib.torch.binding.parameters import Integer, PerTensor, Real, Scale
from tensorscript.frontend.lib.torch.linalg.products import linear, mm
from tensorscript.frontend.lib.torch.nn import activations, convolution
from tensorscript.frontend.lib.torch.quantization import affine
from tensorscript.frontend.lib.torch.quantization.affine import single
from tensorscript.frontend.lib.torch.quantization.functions import FUSED, Finish
from tensorscript.frontend.lib.torch.quantization.packed import (
    Filters,
    PackedConv,
    PackedLinear,
    filters_of,
)
from tensorscript.frontend.lib.torch.quantization.tensors import quantize_dynamically
from tensorscript.frontend.lib.torch.tensor.quantized_type import Quantized
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.memory_notes import Order
from tensorscript.frontend.staging.tensors import Tensor

FAMILY = StandInFamily(order=Order.CHANNELS_LAST, may_be_probed=False)

_MOST_ONEDNN_GROUPS = 100
# A float32 holds the sum of so many products of bytes exactly.
_MOST_EXACT_TERMS = 512


def _wide(x: Any) -> Tensor:
    return convert(x, "int32")


def _linear_sums(x: Tensor, zero_point: Any, filters: Filters) -> Tensor:
    """The sums of products of both operands' steps."""
    require(x.ndim >= 2, "The dimension of input tensor should be larger than or equal to 2")
    sums: Tensor = prims.matmul(_wide(x), swap_axes(_wide(filters.weight)))
    sums = sums - _wide(zero_point) * _wide(filters.sums)
    if filters.zero_points is None:
        return sums
    totals = prims.reduce(_wide(x) - _wide(zero_point), "add", [-1], keep=True)
    return sums - totals * _wide(filters.zero_points)


def _reals(sums: Tensor, scale: Any, filters: Filters, after: int = 0) -> Tensor:
    """The layer's result. The channels' axis has this many `after` it."""
    found = single(sums) * spread(single(scale) * filters.scales, after=after)
    return found if filters.bias is None else found + spread(filters.bias, after=after)


def dynamic_linear(x: Tensor, filters: Filters, reduce_range: bool) -> Tensor:
    """A linear layer that quantizes its input for the range that it finds there."""
    require(x.dtype == "float32", f"expected scalar type Float but found {x.dtype}")
    x = detach(x)
    if filters.scales is None:
        return linear(x, single(filters.weight), filters.bias)
    reduce_range &= affine.engine() != "qnnpack"
    scale, zero_point = map(single, affine.dynamic_parameters(x, "uint8", reduce_range))
    integers = affine.shifted_first(x, scale, zero_point, "uint8")
    return _reals(_linear_sums(integers, zero_point, filters), scale, filters)


@define_only("_int_mm")
def _integer_product(input: Tensor, mat2: Tensor) -> Tensor:
    are_bytes = input.dtype in ("int8", "uint8") and mat2.dtype == "int8"
    require(are_bytes, "_int_mm takes two matrices of int8")
    return mm(_wide(input), _wide(mat2))


@define_only("_weight_int8pack_mm")
def _weight_only_product(input: Tensor, mat2: Tensor, scales: Tensor) -> Tensor:
    require(mat2.dtype == "int8", "_weight_int8pack_mm takes a weight of int8")
    product = mm(single(require_float(input)), swap_axes(single(mat2)))
    return prims.cast(product * affine.along(single(scales), product, 1), input.dtype)


def _define_dynamic_linear(suffix: str, finish: Callable[[Tensor], Tensor]) -> None:
    @define_quantized(
        f"quantized::linear{suffix}_dynamic", f"quantized::linear{suffix}_dynamic_fp16"
    )
    def apply(X: Tensor, W_prepack: PackedLinear, reduce_range: bool = False) -> Tensor:
        return finish(dynamic_linear(X, filters_of(W_prepack), reduce_range))


_define_dynamic_linear("", lambda x: x)
_define_dynamic_linear("_relu", activations.relu)


def _stored(x: Quantized) -> Tensor:
    require(x.integers.dtype != "int32", "expected an input of 8 bits")
    return x.integers


def _requantized(
    sums: Tensor, x: Quantized, filters: Filters, scale: Any, zero_point: Any, after: int = 0
) -> Quantized:
    """The layer's quantized result, in the steps that FBGEMM or QNNPACK takes."""
    unit = single(x.scale) * filters.scales
    if affine.engine() == "qnnpack":
        if filters.bias is not None:
            whole = prims.cast(affine.rounded(filters.bias * (1 / unit)), "int32")
            sums = _wide(sums) + spread(whole, after=after)
        steps = single(sums) * spread(unit * (1 / single(scale)), after=after)
    else:
        bias = None if filters.bias is None else spread(filters.bias / unit, after=after)
        found = single(sums) if bias is None else single(sums) + bias
        steps = found * spread(unit / single(scale), after=after)
    return affine.in_steps(steps, scale, zero_point, x.integers.dtype)


def _define_linear(suffix: str, finish: Finish) -> None:
    @define_quantized(f"quantized::linear{suffix}")
    def apply(
        X: PerTensor, W_prepack: PackedLinear, Y_scale_i: Scale, Y_zero_point_i: Integer
    ) -> Quantized:
        filters = filters_of(W_prepack)
        sums = _linear_sums(_stored(X), X.zero_point, filters)
        return finish(_requantized(sums, X, filters, Y_scale_i, Y_zero_point_i))


def _define_activated_linear(name: str) -> None:
    @define_quantized(f"quantized::linear_{name}")
    def apply(
        X: PerTensor, packed: PackedLinear, scale: Scale, zero_point: Integer, *options: Real
    ) -> Quantized:
        filters = filters_of(packed)
        found = _reals(_linear_sums(_stored(X), X.zero_point, filters), X.scale, filters)
        return affine.quantize(
            OPERATORS[name](found, *options), scale, zero_point, _stored(X).dtype
        )


def _correlated(
    zero_point: Any,
    sums: Tensor | None,
    x: Tensor,
    weight: Tensor,
    groups: int,
    strides: Sequence[int],
    dilations: Sequence[int],
    margins: Sequence[tuple[int, int]],
) -> Tensor:
    """The convolution of the input's steps with the weight's integers, whose `sums` are given.

    Its whole numbers may come as float32.
    """
    if weight.shape[1] == 1 and groups > 1 and math.prod(weight.shape[2:]) <= _MOST_EXACT_TERMS:
        # One channel is too little for a dot-product instruction, and floats need no padded copy.
        before, after = zip(*margins, strict=True)
        settings = {"strides": strides, "dilations": dilations, "before": before, "after": after}
        return prims.conv(single(x) - single(zero_point), single(weight), groups, **settings)
    if any(map(any, margins)):
        x = arranging.pad(x, margins, fill=convert(zero_point, x.dtype))
    none = [0] * len(margins)
    settings = {"strides": strides, "dilations": dilations, "before": none, "after": none}
    found = prims.conv(_wide(x), _wide(weight), groups, **settings)
    if sums is None:
        sums = prims.reduce(_wide(weight), "add", range(1, weight.ndim))
    return found - spread(_wide(zero_point) * sums, after=len(margins))


def _conv_sums(x: Tensor, zero_point: Any, packed: Any, weight: Tensor, sums: Any) -> Tensor:
    # A convolution along one axis is packed as one along two.
    axes = slice(2 - x.ndim, None)
    strides, dilations, margins = packed.stride()[axes], packed.dilation()[axes], packed.padding()
    if not packed.transpose():
        both = [(margin, margin) for margin in margins[axes]]
        return _correlated(zero_point, sums, x, weight, packed.groups(), strides, dilations, both)
    for axis, gap in enumerate(dilations, 2):
        weight = convolution.dilated(weight, axis, gap)
    pairs = zip(margins[axes], packed.output_padding()[axes], strict=True)
    ends = [(margin, margin - extra) for margin, extra in pairs]
    correlate = partial(_correlated, zero_point, None)
    return convolution.by_phases(x, weight, packed.groups(), strides, ends, correlate)


def _convolved(q: Quantized, packed: Any, filters: Filters, count: int) -> Tensor:
    """The sums of products of both operands' steps, for a convolution along `count` axes."""
    groups = packed.groups()
    weight = prims.select(filters.weight, 2, 0) if count == 1 else filters.weight
    require_rank(weight, count + 2)

    def compute(x: Tensor) -> Tensor:
        sums = _conv_sums(x, q.zero_point, packed, weight, filters.sums)
        if filters.zero_points is not None:
            channels = (weight.shape[0], 1) if packed.transpose() else (groups, weight.shape[1])
            ones = full([*channels, *weight.shape[2:]], 1, "int8")
            totals = _conv_sums(x, q.zero_point, packed, ones, None)
            totals = OPERATORS["repeat_interleave"](totals, sums.shape[1] // groups, 1)
            sums = _wide(sums) - _wide(totals) * spread(filters.zero_points, after=count)
        return sums

    found: Tensor = batched(_stored(q), count + 2, compute)
    return found


def _avoids_onednn(packed: Any, filters: Filters) -> bool:
    """The default engine gives most convolutions to oneDNN, which rounds in another order."""
    engine = affine.engine()
    suits_onednn = packed.groups() <= _MOST_ONEDNN_GROUPS and filters.zero_points is None
    return engine in ("fbgemm", "qnnpack") or (engine == "x86" and not suits_onednn)


def _convolution(q: Quantized, packed: Any, count: int, scale: Any, zero_point: Any) -> Quantized:
    filters = filters_of(packed)
    sums = _convolved(q, packed, filters, count)
    if _avoids_onednn(packed, filters):
        return _requantized(sums, q, filters, scale, zero_point, count)
    found = single(sums) * single(q.scale) * spread(filters.scales, after=count)
    found = found if filters.bias is None else found + spread(filters.bias, after=count)
    return Quantized(
        affine.shifted_first(found, scale, zero_point, _stored(q).dtype), scale, zero_point
    )


def _define_convolution(name: str, count: int, finish: Finish) -> None:
    @define_quantized(f"quantized::{name}")
    def apply(
        qx: PerTensor, packed_weight: PackedConv, output_scale: Scale, output_zero_point: Integer
    ) -> Quantized:
        return finish(_convolution(qx, packed_weight, count, output_scale, output_zero_point))

    @define_quantized(f"quantized::{name}")
    def with_settings(
        qx: PerTensor,
        weight: PackedConv,
        stride: Any,
        padding: Any,
        dilation: Any,
        groups: Any,
        output_scale: Scale,
        output_zero_point: Integer,
    ) -> Quantized:
        """An older form, which ignores its settings for the packed ones."""
        return apply(qx, weight, output_scale, output_zero_point)


def _define_dynamic_convolution(name: str, count: int) -> None:
    @define_quantized(f"quantized::{name}_dynamic")
    def apply(qx: Tensor, packed_weight: PackedConv, reduce_range: bool = False) -> Tensor:
        """It rounds its result to the input's scale."""
        q = quantize_dynamically(qx, torch.quint8, reduce_range)
        return affine.dequantize(_convolution(q, packed_weight, count, q.scale, q.zero_point))


def _define_residual_convolution(suffix: str, finish: Finish) -> None:
    @define_quantized(f"quantized::conv2d_add{suffix}")
    def apply(
        qx: PerTensor, qaccum: PerTensor, packed: PackedConv, scale: Scale, zero_point: Integer
    ) -> Quantized:
        filters = filters_of(packed)
        found = _reals(
            _convolved(qx, packed, filters, 2), qx.scale, filters, 2
        ) + affine.dequantize(qaccum)
        return finish(affine.quantize(found, scale, zero_point, qx.integers.dtype))


_define_activated_linear("leaky_relu")
_define_activated_linear("tanh")
for _suffix, _finish in FUSED.items():
    _define_linear(_suffix, _finish)
    _define_residual_convolution(_suffix, _finish)
for _count in (1, 2, 3):
    for _name in (f"conv{_count}d", f"conv_transpose{_count}d"):
        _define_convolution(_name, _count, FUSED[""])
        _define_dynamic_convolution(_name, _count)
    _define_convolution(f"conv{_count}d_relu", _count, FUSED["_relu"])
