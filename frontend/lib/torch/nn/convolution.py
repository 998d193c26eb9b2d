"""Convolutions and their transposes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.lib.algorithms import arranging
from tensorscript.frontend.lib.algorithms.basics import over_all, spread, swap_axes
from tensorscript.frontend.lib.torch.binding.axes import (
    batched,
    choice,
    per_axis,
    replaced,
    require,
    require_rank,
    sizes_equal,
    with_items,
    with_sizes,
)
from tensorscript.frontend.lib.torch.binding.definitions import define
from tensorscript.frontend.lib.torch.binding.dtypes import (
    bfloat16_in_float32,
    require_dtype,
    require_same_dtype,
)
from tensorscript.frontend.lib.torch.binding.parameters import Integer, PerAxis
from tensorscript.frontend.lib.torch.nn.sliding import are_static, window_settings, windows_of
from tensorscript.frontend.lib.torch.tensor.views import unflatten
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.dtypes import INEXACT, NUMERIC
from tensorscript.frontend.staging.numbers import logical_not, max_int, same_int, size_product
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.errors import UnsupportedLimitError

FAMILY = StandInFamily(may_be_probed=False, saves_operands=True)


def _with_bias(result: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return result
    return result + spread(with_sizes(bias, [result.shape[1]]), after=result.ndim - 2)


def _by_product(windows: Tensor, weight: Tensor, groups: Any) -> Tensor:
    count, (batch, channels, *rest) = weight.ndim - 2, windows.shape
    require(channels == weight.shape[1] * groups, "the weight does not take {} channels", channels)
    filters = prims.flatten(unflatten(weight, 0, [groups, -1]), 2)
    ordered = prims.permute(windows, [0, 1, *range(2 + count, windows.ndim), *range(2, 2 + count)])
    patches = prims.regroup(ordered, [batch, *filters.shape[::2], size_product(rest[:count])])
    return prims.regroup(prims.matmul(filters, patches), [batch, weight.shape[0], *rest[:count]])


def _correlated(
    x: Tensor,
    weight: Tensor,
    groups: Any,
    strides: Sequence[Any],
    dilations: Sequence[Any],
    margins: Sequence[tuple[Any, Any]],
) -> Tensor:
    before, after = zip(*margins, strict=True)
    if not are_static(before, after, strides, dilations, [groups]) or min(*before, *after) < 0:
        x, before, after = arranging.pad(x, margins), (0,) * len(margins), (0,) * len(margins)
    if not are_static(strides, dilations, [groups]):
        return _by_product(windows_of(x, weight.shape[2:], strides, dilations), weight, groups)
    return prims.conv(
        x, weight, groups, strides=strides, dilations=dilations, before=before, after=after
    )


def dilated(weight: Tensor, axis: int, gap: Any) -> Tensor:
    """With `gap - 1` zeros between neighbours."""
    if same_int(gap, 1):
        return weight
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


def by_phases(
    x: Tensor,
    weight: Tensor,
    groups: int,
    strides: list[int],
    ends: list[tuple[int, int]],
    correlate: Callable[..., Tensor] = _correlated,
) -> Tensor:
    """One plain convolution for each phase of the stride, so that no zeros are multiplied."""
    filters, ones = _phase_filters(weight, groups, strides), [1] * len(strides)
    tails = [width - 1 - cut for width, (_, cut) in zip(weight.shape[2:], ends, strict=True)]
    settings = zip(filters.shape[2:], tails, strides, strict=True)
    margins = [(taps - 1, max(tail // step, 0)) for taps, tail, step in settings]
    result = _interleaved(correlate(x, filters, groups, ones, ones, margins), strides)
    for axis, (step, (start, _), tail) in enumerate(zip(strides, ends, tails, strict=True), 2):
        length = (x.shape[axis] - 1) * step + tail + 1 - start
        require(length > 0, "the output size {} is too small", length)
        result = prims.narrow(result, axis, start, length)
    return prims.contiguous(result)


def _transposed(
    x: Tensor, weight: Tensor, groups: Any, strides: list[Any], ends: list[tuple[Any, Any]]
) -> Tensor:
    """`ends` says how much is cut from each end of each axis."""
    require(weight.shape[0] % groups == 0, "the channels must be divisible by the groups")
    if are_static(weight.shape, [groups], strides, *ends):
        return by_phases(x, weight, groups, strides, ends)
    for axis, step in enumerate(strides, 2):
        x = dilated(x, axis, step)
    swapped = swap_axes(unflatten(weight, 0, [groups, -1]), 1, 2)
    filters = arranging.flip(prims.flatten(swapped, 0, 1), range(2, weight.ndim))
    margins = [(w - 1 - a, w - 1 - b) for w, (a, b) in zip(weight.shape[2:], ends, strict=True)]
    return _correlated(x, filters, groups, [1] * len(ends), [1] * len(ends), margins)


@define("convolution")
@bfloat16_in_float32
def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: PerAxis,
    padding: PerAxis,
    dilation: PerAxis,
    transposed: bool,
    output_padding: PerAxis,
    groups: Integer,
) -> Tensor:
    require_rank(input, weight.ndim)
    require(weight.ndim > 2, "the weight needs at least 3 dimensions")
    (groups,) = window_settings(1, 1, [groups])
    no_channels = "a convolution of no input channels is not compiled"
    check(
        transposed or (input.shape[1] > 0) | (weight.shape[1] > 0),
        UnsupportedLimitError,
        no_channels,
    )
    require(with_items(weight).shape[0] > 0, "the weight must not be empty")
    for size in input.shape[2:]:
        require((size > 0) | (input.shape[0] == 0), "only the batch may have a size of 0")
    require_same_dtype(require_dtype(input, NUMERIC), weight, bias)
    count = weight.ndim - 2
    strides, dilations = window_settings(count, 1, stride), window_settings(count, 1, dilation)
    margins = window_settings(count, 0, padding)
    if not transposed:
        both = [(margin, margin) for margin in margins]
        return _with_bias(_correlated(input, weight, groups, strides, dilations, both), bias)
    extras = window_settings(count, 0, output_padding)
    has_gaps: Any = False
    for axis, (extra, step, gap) in enumerate(zip(extras, strides, dilations, strict=True), 2):
        require(extra < max_int(step, gap), "output padding must be below the stride or dilation")
        has_gaps = has_gaps | (gap != 1) | (weight.shape[axis] % step != 0)
        weight = dilated(weight, axis, gap)
    if has_gaps is not False and input.dtype in INEXACT:
        # The filters are filled with zeros, which would spread an infinity or a NaN further.
        is_finite = prims.item(over_all(input * 0, "add") == 0)
        not_finite = "this transposed convolution takes only finite values. Use torch.nan_to_num."
        check(logical_not(has_gaps) | is_finite, UnsupportedLimitError, not_finite)
    ends = [(margin, margin - extra) for margin, extra in zip(margins, extras, strict=True)]
    return _with_bias(_transposed(input, weight, groups, strides, ends), bias)


def _define_convolutions(count: int) -> None:
    @define(f"conv{count}d")
    def padded(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: PerAxis = (1,),
        padding: PerAxis = (0,),
        dilation: PerAxis = (1,),
        groups: Integer = 1,
    ) -> Any:
        settings = stride, padding, dilation, False, (0,), groups
        return batched(input, count + 2, lambda x: convolution(x, weight, bias, *settings))

    @define(f"conv{count}d")
    def with_named_padding(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: PerAxis = (1,),
        padding: str = "valid",
        dilation: PerAxis = (1,),
        groups: Integer = 1,
    ) -> Any:
        margins = [0] * count
        if choice("padding", padding, {"valid": False, "same": True}):
            require(sizes_equal(per_axis(stride, count), [1] * count), "'same' needs a stride of 1")
            require_rank(weight, count + 2)
            gaps = per_axis(dilation, count)
            totals = [(w - 1) * gap for w, gap in zip(weight.shape[2:], gaps, strict=True)]
            margins = [total // 2 for total in totals]
            if not all(same_int(total % 2, 0) for total in totals):
                input = arranging.pad(input, [(0, total % 2) for total in totals])
        return padded(input, weight, bias, stride, margins, dilation, groups)

    @define(f"conv_transpose{count}d")
    def transposed(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: PerAxis = (1,),
        padding: PerAxis = (0,),
        output_padding: PerAxis = (0,),
        groups: Integer = 1,
        dilation: PerAxis = (1,),
    ) -> Any:
        settings = stride, padding, dilation, True, output_padding, groups
        return batched(input, count + 2, lambda x: convolution(x, weight, bias, *settings))


for _count in (1, 2, 3):
    _define_convolutions(_count)
