"""Detectors' post-processing, and image operations."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from case import case
from torch import nn, rand, randn


def _boxes(n):
    corner = rand(n, 2) * 8
    return torch.cat([corner, corner + 2 + 3 * rand(n, 2)], 1)


def box_iou(a, b, eps=1e-7):
    (a1, a2), (b1, b2) = a.unsqueeze(1).chunk(2, 2), b.unsqueeze(0).chunk(2, 2)
    inter = (torch.min(a2, b2) - torch.max(a1, b1)).clamp_(0).prod(2)
    return inter / ((a2 - a1).prod(2) + (b2 - b1).prod(2) - inter + eps)


def _nms(boxes, scores, threshold):
    order = torch.argsort(scores, descending=True)
    suppressed = torch.zeros(len(order), dtype=torch.bool)
    overlaps = box_iou(boxes[order], boxes[order]).triu_(diagonal=1)
    for i in range(len(order)):
        if not suppressed[i]:
            suppressed |= overlaps[i] > threshold
    return order[~suppressed]


def _to_corners(x):
    y = x.clone() if isinstance(x, torch.Tensor) else np.copy(x)
    y[..., :2] = x[..., :2] - x[..., 2:] / 2
    y[..., 2:] = x[..., :2] + x[..., 2:] / 2
    return y


@case(
    lambda: [
        (rand(b, n, 8), c) for b, n, c in [(1, 6, 0.2), (2, 9, 0.3), (3, 4, 0.99), (1, 20, 0.1)]
    ]
)
def single_stage_post_processing(prediction, confidence):
    assert 0 <= confidence <= 1, f"Invalid threshold {confidence}"
    candidates = prediction[..., 4] > confidence
    output = [torch.zeros((0, 6), device=prediction.device)] * prediction.shape[0]
    for index, x in enumerate(prediction):
        x = x[candidates[index]]
        if not x.shape[0]:
            continue
        x[:, 5:] *= x[:, 4:5]
        conf, j = x[:, 5:].max(1, keepdim=True)
        x = torch.cat((_to_corners(x[:, :4]), conf, j.float()), 1)[conf.view(-1) > confidence]
        keep = _nms(x[:, :4] + x[:, 5:6] * 100, x[:, 4], 0.45)
        output[index] = x[keep[:5]]
    return output


@case(lambda: [(_boxes(n).numpy(), rand(n).numpy()) for n in (3, 6, 1, 9)])
def soft_suppression(boxes, scores, sigma=0.5):
    dets = np.concatenate((boxes, scores[:, None], np.arange(len(boxes))[:, None]), axis=1)
    for i in range(len(dets) - 1):
        best = i + np.argmax(dets[i:, 4])
        dets[[i, best]] = dets[[best, i]]
        rest = dets[i + 1 :]
        w = np.maximum(0.0, np.minimum(dets[i, 2], rest[:, 2]) - np.maximum(dets[i, 0], rest[:, 0]))
        h = np.maximum(0.0, np.minimum(dets[i, 3], rest[:, 3]) - np.maximum(dets[i, 1], rest[:, 1]))
        areas = np.prod(dets[i:, 2:4] - dets[i:, :2], axis=1)
        rest[:, 4] *= np.exp(-((w * h / (areas[0] + areas[1:] - w * h)) ** 2) / sigma)
    return dets[:, 5][dets[:, 4] > 0.2].astype(int)


@case(
    lambda: [
        ([randn(1, 2, h, w), randn(1, 2, h // 2, w // 2)],) for h, w in [(4, 4), (6, 8), (2, 10)]
    ]
)
class AnchorGenerator(nn.Module):
    sizes, ratios, strides = ((8, 16), (32,)), (0.5, 1.0, 2.0), (4, 8)

    def forward(self, features):
        anchors = []
        for feature, sizes, stride in zip(features, self.sizes, self.strides):
            tall = torch.sqrt(torch.as_tensor(self.ratios))
            scales = torch.as_tensor(sizes, dtype=feature.dtype)
            ws, hs = (scales[None] / tall[:, None]).view(-1), (tall[:, None] * scales).view(-1)
            base = (torch.stack([-ws, -hs, ws, hs], dim=1) / 2).round()
            ys, xs = (torch.arange(n, dtype=torch.int32) * stride for n in feature.shape[-2:])
            y, x = torch.meshgrid(ys, xs, indexing="ij")
            shifts = torch.stack((x, y, x, y), dim=-1).reshape(-1, 1, 4)
            anchors.append((shifts + base).flatten(0, 1))
        return torch.cat(anchors)


class Peaks(NamedTuple):
    scores: torch.Tensor
    classes: torch.Tensor
    points: torch.Tensor


@case(
    lambda: [
        (rand(1, 2, h, w), randn(1, 2, h, w), k) for h, w, k in [(5, 5, 2), (6, 7, 3), (8, 4, 1)]
    ]
)
def heat_map_peaks(heat, offset, k):
    batch, _, height, width = heat.size()
    heat = heat * (F.max_pool2d(heat, (3, 3), stride=1, padding=1) == heat).float()
    scores, flat = torch.topk(heat.view(batch, -1), k)
    cell = flat % (height * width)
    xy = torch.stack([cell % width, torch.div(cell, width, rounding_mode="floor")], 2)
    shift = offset.flatten(2).permute(0, 2, 1).gather(1, cell.unsqueeze(2).expand(-1, -1, 2))
    return Peaks(scores, (flat / (height * width)).int(), xy + shift)


@case(lambda: [(randn(1, 2, 12, 12), _boxes(n)) for n in (2, 3, 0, 1)])
def region_pooling(features, regions):
    pooled = []
    for x1, y1, x2, y2 in regions.long():
        crop = features[..., y1 : y2 + 1, x1 : x2 + 1]
        pooled.append(F.adaptive_max_pool2d(crop, (2, 2)))
    return torch.cat(pooled, 0) if pooled else features.new_empty((0, 2, 2, 2))


@case(
    lambda: [(np.random.rand(h, w) > 0.5,) for h, w in [(3, 4), (5, 5), (1, 7), (8, 3)]],
    reach="native",
)
def connected_components(mask):
    labels, sizes = np.zeros(mask.shape, np.int32), []
    for r, c in np.argwhere(mask):
        if labels[r, c]:
            continue
        sizes.append(0)
        queue = deque([(r, c)])
        labels[r, c] = len(sizes)
        while queue:
            y, x = queue.popleft()
            sizes[-1] += 1
            for dy, dx in [(0, 1), (1, 0), (0, -1), (-1, 0)]:
                ny, nx = y + dy, x + dx
                if (
                    0 <= ny < mask.shape[0]
                    and 0 <= nx < mask.shape[1]
                    and mask[ny, nx]
                    and not labels[ny, nx]
                ):
                    labels[ny, nx] = len(sizes)
                    queue.append((ny, nx))
    return labels, sizes


@case(lambda: [(np.random.randint(0, 256, s).astype(np.uint8),) for s in [(4, 5), (7, 3), (9, 9)]])
def otsu_and_equalisation(image):
    counts, edges = np.histogram(image.ravel(), bins=16, range=(0, 256))
    centres = (edges[:-1] + edges[1:]) / 2
    low, high = np.cumsum(counts), np.cumsum(counts[::-1])[::-1]
    with np.errstate(divide="ignore", invalid="ignore"):
        below = np.cumsum(counts * centres) / low
        above = (np.cumsum((counts * centres)[::-1]) / high[::-1])[::-1]
    threshold = centres[np.nanargmax(low[:-1] * high[1:] * (below[:-1] - above[1:]) ** 2)]
    equalised = np.interp(image.flatten(), centres, 255 * low / low[-1]).reshape(image.shape)
    return image > threshold, equalised


@case(lambda: [(rand(3, h, w),) for h, w in [(6, 9), (12, 5), (8, 8), (20, 3)]])
def letterbox(image, size=(8, 8), stride=4):
    _, h, w = image.shape
    ratio = min(size[0] / h, size[1] / w)
    new_h, new_w = int(round(h * ratio)), int(round(w * ratio))
    dh, dw = np.mod(size[0] - new_h, stride) / 2, np.mod(size[1] - new_w, stride) / 2
    if (h, w) != (new_h, new_w):
        image = F.interpolate(
            image[None], (new_h, new_w), mode="bilinear", align_corners=False
        ).squeeze(0)
    pads = [int(round(dw - 0.1)), int(round(dw + 0.1)), int(round(dh - 0.1)), int(round(dh + 0.1))]
    return F.pad(image, pads, value=114 / 255), ratio, (float(dw), float(dh))


@case(
    lambda: [(np.random.rand(n), np.random.rand(n) > 0.4, m) for n, m in [(4, 3), (7, 6), (1, 2)]]
)
def average_precision(confidence, correct, positives):
    order = np.argsort(-confidence)
    hits, misses = correct[order].cumsum(0), (1 - correct[order]).cumsum(0)
    recall = np.concatenate(([0.0], hits / (positives + 1e-16), [1.0]))
    precision = np.concatenate(([1.0], hits / (hits + misses), [0.0]))
    precision = np.flip(np.maximum.accumulate(np.flip(precision)))
    (i,) = np.where(recall[1:] != recall[:-1])
    return np.sum((recall[i + 1] - recall[i]) * precision[i + 1])


@case(lambda: [(randn(b, 1, h, 5), a) for b, h, a in [(1, 4, 10.0), (2, 6, -35.0), (1, 5, 90.0)]])
def rotate_and_find_edges(images, degrees):
    c, s = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    theta = images.new_tensor([[c, -s, 0], [s, c, 0]]).repeat(len(images), 1, 1)
    grid = F.affine_grid(theta, images.size(), align_corners=False)
    turned = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
    sobel = torch.tensor([[1, 0, -1], [2, 0, -2], [1, 0, -1]]).type_as(images)
    gradients = F.conv2d(turned, torch.stack([sobel, sobel.T]).unsqueeze(1), padding="same")
    return torch.hypot(*gradients.unbind(1))


@case(
    lambda: [(np.random.rand(h, w) > 0.5,) for h, w in [(3, 4), (5, 2), (1, 1), (6, 6)]],
    reach="native",
)
def run_length_encoding(mask):
    pixels = np.concatenate([[0], mask.T.flatten(), [0]])
    runs = np.where(pixels[1:] != pixels[:-1])[0] + 1
    runs[1::2] -= runs[::2]
    return {"size": list(mask.shape), "counts": " ".join(str(x) for x in runs)}


@case(lambda: [(randn(1, 2, h, w),) for h, w in [(6, 6), (7, 9), (4, 11)]])
class SlidingWindowSegmenter(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(
            nn.Conv2d(2, 8, 3, 2, 1), nn.InstanceNorm2d(8), nn.PReLU(), nn.PixelShuffle(2)
        )

    def forward(self, image):
        height, width = image.shape[2:]
        total, count = (
            image.new_zeros((1, 2, height, width)),
            image.new_zeros((1, 1, height, width)),
        )
        for top in range(0, height - 1, 3):
            for left in range(0, width - 1, 3):
                y, x = min(top, height - 4), min(left, width - 4)
                window = (..., slice(y, y + 4), slice(x, x + 4))
                total[window] += (
                    self.net(image[window]) + self.net(image[window].flip(-1)).flip(-1)
                ) / 2
                count[window] += 1
        assert (count == 0).sum() == 0
        return (total / count).argmax(dim=1).to(torch.uint8)
