"""Convolutions and their transposes."""

import math
from collections.abc import Sequence
from typing import Any

from tensorscript.frontend.arrays import arranging
from tensorscript.frontend.arrays.basics import spread
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.frontend.torch_ops.axes import (
    batched,
    choice,
    per_axis,
    replaced,
    require,
    require_rank,
    with_sizes,
)
from tensorscript.frontend.torch_ops.definitions import define
from tensorscript.frontend.torch_ops.dtypes import require_dtype, require_same_dtype
from tensorscript.frontend.torch_ops.parameters import Dims
from tensorscript.ir.dtypes import NUMERIC


def window_settings(count: int, least: int, setting: Sequence[int]) -> list[int]:
    values = per_axis(setting, count)
    require(min(values) >= least, f"the window's settings must be at least {least}")
    return values


def _with_bias(result: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return result
    return result + spread(with_sizes(bias, [result.shape[1]]), after=result.ndim - 2)


def _dilated(weight: Tensor, axis: int, gap: int) -> Tensor:
    width = weight.shape[axis]
    spaced = prims.full(
        replaced(weight.shape, axis, (width - 1) * gap + 1), 0, weight.dtype, "torch"
    )
    prims.write(prims.narrow(spaced, axis, 0, width, gap), weight)
    return spaced


def _phase_filters(weight: Tensor, groups: int, strides: Sequence[int]) -> Tensor:
    """[channels, filters, *window] as a filter for each place within a stride of the output."""
    channels, filters, *window = map(int, weight.shape)
    taps = [math.ceil(width / step) for width, step in zip(window, strides, strict=True)]
    missing = [(0, -width % step) for width, step in zip(window, strides, strict=True)]
    pairs = [size for pair in zip(taps, strides, strict=True) for size in pair]
    parts = prims.regroup(
        arranging.pad(weight, missing), [groups, channels // groups, filters, *pairs]
    )
    tap_axes, phase_axes = range(3, parts.ndim, 2), range(4, parts.ndim, 2)
    ordered = prims.permute(arranging.flip(parts, tap_axes), [0, 2, *phase_axes, 1, *tap_axes])
    count = groups * filters * math.prod(strides)
    return prims.regroup(prims.copy(ordered), [count, channels // groups, *taps])


def _interleaved(phases: Tensor, strides: Sequence[int]) -> Tensor:
    batch, channels, *space = phases.shape
    count, filters = len(space), channels // math.prod(strides)
    parts = prims.regroup(phases, [batch, filters, *strides, *space])
    order = [axis + offset for axis in range(2, 2 + count) for offset in (count, 0)]
    sizes = [size * step for size, step in zip(space, strides, strict=True)]
    return prims.regroup(prims.permute(parts, [0, 1, *order]), [batch, filters, *sizes])


def _transposed(
    x: Tensor,
    weight: Tensor,
    groups: int,
    strides: list[int],
    margins: list[int],
    extras: list[int],
    dilations: list[int],
) -> Tensor:
    """One plain convolution for each phase of the stride, so that no zeros are multiplied."""
    require(weight.shape[0] % groups == 0, "the channels must be divisible by the groups")
    for axis, (extra, step, gap) in enumerate(zip(extras, strides, dilations, strict=True), 2):
        require(extra < max(step, gap), "output padding must be smaller than stride or dilation")
        weight = weight if gap == 1 else _dilated(weight, axis, gap)
    filters = _phase_filters(weight, groups, strides)
    before = [taps - 1 for taps in filters.shape[2:]]
    tails = [w - 1 - m + e for w, m, e in zip(weight.shape[2:], margins, extras, strict=True)]
    after = [max(tail // step, 0) for tail, step in zip(tails, strides, strict=True)]
    ones = [1] * len(strides)
    phases = prims.conv(
        x, filters, groups, strides=ones, dilations=ones, before=before, after=after
    )
    result = _interleaved(phases, strides)
    for axis, (step, margin, tail) in enumerate(zip(strides, margins, tails, strict=True), 2):
        length = (x.shape[axis] - 1) * step + tail + 1 - margin
        require(length > 0, "the output size {} is too small", length)
        result = prims.narrow(result, axis, margin, length)
    return prims.contiguous(result)


@define("convolution")
def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Dims,
    padding: Dims,
    dilation: Dims,
    transposed: bool,
    output_padding: Dims,
    groups: int,
) -> Tensor:
    require_rank(input, weight.ndim)
    require(weight.ndim > 2 and groups > 0, "the weight needs 3 dimensions, and groups at least 1")
    require_same_dtype(require_dtype(input, NUMERIC), weight, bias)
    count = weight.ndim - 2
    strides, dilations = window_settings(count, 1, stride), window_settings(count, 1, dilation)
    margins = window_settings(count, 0, padding)
    if transposed:
        extras = window_settings(count, 0, output_padding)
        result = _transposed(input, weight, groups, strides, margins, extras, dilations)
    else:
        result = prims.conv(
            input,
            weight,
            groups,
            strides=strides,
            dilations=dilations,
            before=margins,
            after=margins,
        )
    return _with_bias(result, bias)


def _define_convolutions(count: int) -> None:
    @define(f"conv{count}d")
    def padded(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Dims = (1,),
        padding: Dims = (0,),
        dilation: Dims = (1,),
        groups: int = 1,
    ) -> Any:
        settings = stride, padding, dilation, False, (0,), groups
        return batched(input, count + 2, lambda x: convolution(x, weight, bias, *settings))

    @define(f"conv{count}d")
    def with_named_padding(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Dims = (1,),
        padding: str = "valid",
        dilation: Dims = (1,),
        groups: int = 1,
    ) -> Any:
        margins = [0] * count
        if choice("padding", padding, {"valid": False, "same": True}):
            require(set(stride) == {1}, "padding='same' is not supported for strided convolutions")
            require_rank(weight, count + 2)
            gaps = per_axis(dilation, count)
            totals = [(int(w) - 1) * gap for w, gap in zip(weight.shape[2:], gaps, strict=True)]
            margins = [total // 2 for total in totals]
            if any(total % 2 for total in totals):
                input = arranging.pad(input, [(0, total % 2) for total in totals])
        return padded(input, weight, bias, stride, margins, dilation, groups)

    @define(f"conv_transpose{count}d")
    def transposed(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Dims = (1,),
        padding: Dims = (0,),
        output_padding: Dims = (0,),
        groups: int = 1,
        dilation: Dims = (1,),
    ) -> Any:
        settings = stride, padding, dilation, True, output_padding, groups
        return batched(input, count + 2, lambda x: convolution(x, weight, bias, *settings))


for _count in (1, 2, 3):
    _define_convolutions(_count)
