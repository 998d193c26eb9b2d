"""The operators that torchvision writes in C++. They are known by name, so it is never imported."""

import math

import torch

from tensorscript.frontend.core.calls.families import StandInFamily
from tensorscript.frontend.lib.torch.binding.axes import require, require_rank
from tensorscript.frontend.lib.torch.binding.definitions import define_only
from tensorscript.frontend.lib.torch.binding.dtypes import require_same_dtype
from tensorscript.frontend.lib.torch.binding.parameters import Integer, Real
from tensorscript.frontend.staging.memory_notes import Order
from tensorscript.frontend.staging.registry import from_source
from tensorscript.frontend.staging.tensors import Tensor

FAMILY = StandInFamily(order=Order.C, may_be_probed=False, saves_operands=True)


@from_source
def _suppressed(boxes: torch.Tensor, scores: torch.Tensor, threshold: float) -> torch.Tensor:
    order = scores.sort(descending=True, stable=True).indices
    left, top, right, bottom = boxes.detach()[order].t().contiguous().unbind()
    areas = (right - left) * (bottom - top)
    is_kept = torch.ones(len(order), dtype=torch.bool)
    for i in range(len(order)):
        if is_kept[i]:
            width = right[i + 1 :].minimum(right[i]) - left[i + 1 :].maximum(left[i])
            height = bottom[i + 1 :].minimum(bottom[i]) - top[i + 1 :].maximum(top[i])
            shared = width.clamp(min=0) * height.clamp(min=0)
            overlap = shared / (areas[i] + areas[i + 1 :] - shared)
            is_kept[i + 1 :] &= ~(overlap.double() > threshold)
    return order[is_kept]


@define_only("torchvision::nms")
def nms(dets: Tensor, scores: Tensor, iou_threshold: Real) -> object:
    require_rank(dets, 2)
    require_rank(scores, 1)
    require(dets.shape[1] == 4, "boxes should have 4 elements in dimension 1")
    require(dets.shape[0] == scores.shape[0], "there must be one score for each box")
    require_same_dtype(dets, scores)
    return _suppressed(dets, scores, iou_threshold)  # type: ignore[arg-type]


@from_source
def _samples(
    start: torch.Tensor, stop: torch.Tensor, bins: int, ratio: int, size: int, aligned: bool
) -> tuple[tuple[torch.Tensor, torch.Tensor], tuple[torch.Tensor, torch.Tensor], int]:
    """Along one axis of a region: each sample's two pixels, their weights, and a bin's samples."""
    step = (stop - start if aligned else (stop - start).clamp(min=1)) / bins
    count = ratio if ratio > 0 else max(math.ceil(step.item()), 0)
    within = (torch.arange(count, dtype=step.dtype) + 0.5) * step / count
    places = (start + torch.arange(bins, dtype=step.dtype)[:, None] * step + within).reshape(-1)
    is_inside = (places >= -1) & (places <= size)
    places = torch.where(is_inside, places, 0).clamp(0, size - 1)
    low = places.long()
    fraction = places - low
    weights = (1 - fraction) * is_inside, fraction * is_inside
    return (low, (low + 1).clamp(max=size - 1)), weights, count


@from_source
def _aligned(
    images: torch.Tensor,
    rois: torch.Tensor,
    scale: float,
    height: int,
    width: int,
    ratio: int,
    aligned: bool,
) -> torch.Tensor:
    channels = images.shape[1]
    corners = rois.detach()[:, 1:] * scale - 0.5 * aligned
    result = images.new_zeros(len(rois), channels, height, width)
    for index in range(len(rois)):
        left, top, right, bottom = corners[index, :4].unbind()
        rows, down, tall = _samples(top, bottom, height, ratio, images.shape[2], aligned)
        columns, across, wide = _samples(left, right, width, ratio, images.shape[3], aligned)
        image = images[int(rois[index, 0])]
        terms = [
            image[:, rows[i][:, None], columns[j]] * (down[i][:, None] * across[j])
            for i, j in ((0, 0), (0, 1), (1, 0), (1, 1))
        ]
        values = (terms[0] + terms[1] + terms[2] + terms[3]).reshape(
            channels, height, tall, width, wide
        )
        result[index] = values.sum((2, 4)) / max(tall * wide, 1)
    return result


@define_only("torchvision::roi_align")
def roi_align(
    input: Tensor,
    rois: Tensor,
    spatial_scale: Real,
    pooled_height: Integer,
    pooled_width: Integer,
    sampling_ratio: Integer,
    aligned: bool,
) -> object:
    require_rank(input, 4)
    require_rank(rois, 2)
    require(rois.shape[1] == 5, "rois must have shape as Tensor[K, 5]")
    require_same_dtype(input, rois)
    settings = spatial_scale, pooled_height, pooled_width, sampling_ratio, aligned
    return _aligned(input, rois, *settings)  # type: ignore[arg-type]


@from_source
def _bilinear(planes: torch.Tensor, y: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """Each group's planes at that group's points, with zeros around them."""
    batch, groups, channels, height, width = planes.shape
    pixels, top, left = planes.flatten(3), y.floor(), x.floor()

    def corner(row: torch.Tensor, column: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        is_inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        index = torch.where(is_inside, row.long() * width + column.long(), 0)
        found = pixels.gather(3, index[:, :, None].expand(batch, groups, channels, y.shape[2]))
        return torch.where(is_inside[:, :, None], found * weight[:, :, None], 0)

    down, across = y - top, x - left
    return (
        corner(top, left, (1 - down) * (1 - across))
        + corner(top, left + 1, (1 - down) * across)
        + corner(top + 1, left, down * (1 - across))
        + corner(top + 1, left + 1, down * across)
    )


@from_source
def _deformed(
    images: torch.Tensor,
    weight: torch.Tensor,
    offset: torch.Tensor,
    mask: torch.Tensor | None,
    bias: torch.Tensor,
    along: tuple[tuple[int, int, int], ...],
    groups: int,
    offset_groups: int,
) -> torch.Tensor:
    (batch, channels), (outputs, inputs, tall, wide) = images.shape[:2], weight.shape
    height, width = offset.shape[2:]
    shifts = offset.reshape(batch, offset_groups, tall, wide, 2, height, width)

    def taps(size: int, count: int, settings: tuple[int, int, int]) -> torch.Tensor:
        stride, padding, dilation = settings
        return torch.arange(size)[:, None] * dilation + torch.arange(count) * stride - padding

    y = taps(tall, height, along[0])[:, None, :, None] + shifts[:, :, :, :, 0]
    x = taps(wide, width, along[1])[None, :, None, :] + shifts[:, :, :, :, 1]
    planes = torch.unflatten(images, 1, (offset_groups, channels // offset_groups))
    columns = _bilinear(planes, y.flatten(2), x.flatten(2))
    if mask is not None:
        columns = columns * mask.reshape(batch, offset_groups, 1, tall * wide * height * width)
    columns = columns.reshape(batch, groups, inputs * tall * wide, height * width)
    result = weight.reshape(groups, outputs // groups, inputs * tall * wide) @ columns
    return result.reshape(batch, outputs, height, width) + bias[:, None, None]


@define_only("torchvision::deform_conv2d")
def deform_conv2d(
    input: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor,
    bias: Tensor,
    stride_h: Integer,
    stride_w: Integer,
    pad_h: Integer,
    pad_w: Integer,
    dilation_h: Integer,
    dilation_w: Integer,
    groups: Integer,
    offset_groups: Integer,
    use_mask: bool,
) -> object:
    for operand in (input, weight, offset, *[mask] * use_mask):
        require_rank(operand, 4)
        require_same_dtype(input, operand)
    along = (stride_h, pad_h, dilation_h), (stride_w, pad_w, dilation_w)
    for axis, (stride, padding, dilation) in enumerate(along, 2):
        require((stride > 0) & (padding >= 0) & (dilation > 0), "a setting is out of range")
        room = input.shape[axis] + 2 * padding - dilation * (weight.shape[axis] - 1) - 1
        for operand in (offset, *[mask] * use_mask):
            require(operand.shape[axis] == room // stride + 1, "the offsets do not fit the output")
    require(input.shape[1] == groups * weight.shape[1], "the weight does not fit the input")
    given = input, weight, offset, mask if use_mask else None, bias
    return _deformed(*given, along, groups, offset_groups)  # type: ignore[arg-type]
