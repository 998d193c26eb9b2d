"""Detectors' heads, point clouds, rendering and image analysis."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from case import case
from torch import nn


@case(lambda: [(torch.rand(1, 3, h, w),) for h, w in [(16, 16), (24, 32), (8, 40)]], "native")
class AnchorFreeHead(nn.Module):
    strides = (4, 8)

    def __init__(self):
        super().__init__()
        self.heads = nn.ModuleList([nn.Conv2d(3, 4 * 4 + 3, s, s) for s in self.strides])
        self.register_buffer("bins", torch.arange(4, dtype=torch.float))

    def forward(self, image):
        maps = [head(image) for head in self.heads]
        points, scales = [], []
        for level, stride in zip(maps, self.strides):
            h, w = level.shape[2:]
            ys, xs = torch.meshgrid(torch.arange(h) + 0.5, torch.arange(w) + 0.5, indexing="ij")
            points.append(torch.stack((xs, ys), -1).view(-1, 2))
            scales.append(torch.full((h * w, 1), stride, dtype=image.dtype))
        sides, classes = torch.cat([m.flatten(2) for m in maps], 2)[0].T.split((16, 3), 1)
        near, far = (sides.unflatten(1, (4, 4)).softmax(2) @ self.bins).chunk(2, 1)
        centres = torch.cat(points)
        boxes = torch.cat((centres - near, centres + far), 1) * torch.cat(scales)
        boxes[..., [0, 2]] = boxes[..., [0, 2]].clamp(0, image.shape[3])
        boxes[..., 1::2].clamp_(min=0, max=image.shape[2])
        row, label = (classes.sigmoid() > 0.52).nonzero(as_tuple=True)
        return torch.cat((boxes[row], classes[row, label, None], label[:, None].float()), 1)


@dataclass
class Cluster:
    box: np.ndarray
    weight: float
    members: int = 1


def _overlap(a, b):
    width, height = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0)
    shared = width * height
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def _boxes(count):
    corners = np.random.rand(count, 2) * 3
    return np.hstack([corners, corners + 2 + np.random.rand(count, 2)]), np.random.rand(count)


@case(lambda: [_boxes(n) for n in (5, 9, 1, 20)], reach="native")
def weighted_box_fusion(boxes, scores):
    clusters = []
    for k in scores.argsort()[::-1]:
        overlaps = [_overlap(cluster.box, boxes[k]) for cluster in clusters]
        if not overlaps or max(overlaps) < 0.4:
            clusters.append(Cluster(boxes[k].copy(), float(scores[k])))
            continue
        best = int(np.argmax(overlaps))
        old = clusters[best]
        weight = old.weight + float(scores[k])
        box = (old.box * old.weight + boxes[k] * scores[k]) / weight
        clusters[best] = replace(old, box=box, weight=weight, members=old.members + 1)
    return np.array([c.box for c in clusters]), [c.weight / c.members for c in clusters]


@case(
    lambda: [(torch.randn(q, 4), torch.randn(q, h, h) * 3) for q, h in [(5, 4), (8, 6), (1, 3)]],
    reach="native",
)
def panoptic_merge(logits, masks):
    scores, labels = logits.softmax(-1).max(-1)
    keep = labels.ne(3) & (scores > 0.3)
    scores, labels = scores[keep], labels[keep]
    masks = F.interpolate(masks[None], scale_factor=2, mode="bilinear")[0][keep].sigmoid()
    canvas = torch.zeros(masks.shape[-2:], dtype=torch.int32)
    segments, stuff = [], {}
    if masks.shape[0] == 0:
        return canvas, segments
    winner = (scores.view(-1, 1, 1) * masks).argmax(0)
    for k in range(labels.shape[0]):
        label, region = labels[k].item(), (winner == k) & (masks[k] >= 0.5)
        if region.sum().item() < 2:
            continue
        if label in stuff:
            canvas[region] = stuff[label]
            continue
        canvas[region] = len(segments) + 1
        if label in {0, 1}:
            stuff[label] = len(segments) + 1
        segments.append(dict(id=len(segments) + 1, label=label, is_thing=label not in stuff))
    return canvas, segments


@case(lambda: [(np.random.rand(n, 3) * 2 - 1, 0.5) for n in (20, 50, 1, 200)], reach="native")
def voxel_downsampling(points, size):
    cells = np.floor((points - points.min(axis=0)) / size).astype(np.int64)
    keys = np.ravel_multi_index(cells.T, cells.max(axis=0) + 1)
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    sums = np.zeros((counts.size, 3))
    np.add.at(sums, inverse, points)
    centres = sums / counts.reshape(-1, 1)
    return centres[np.lexsort(centres.T)], counts.max()


@case(lambda: [(np.random.rand(n, 2), 0.2, 3) for n in (15, 30, 1, 60)], reach="native")
def density_clusters(points, radius, least):
    near = np.linalg.norm(points[:, None] - points, axis=-1) <= radius
    neighbours = [np.flatnonzero(row) for row in near]
    labels, count = -np.ones(len(points), dtype=int), 0
    for seed in range(len(points)):
        if labels[seed] != -1 or len(neighbours[seed]) < least:
            continue
        stack = [seed]
        while stack:
            point = stack.pop()
            if labels[point] == -1:
                labels[point] = count
                if neighbours[point].size >= least:
                    stack.extend(int(other) for other in neighbours[point] if labels[other] < 0)
        count += 1
    return labels, count


@case(lambda: [(torch.randn(n, 3), torch.randn(n, 3)) for n in (3, 7, 1)], reach="native")
class RadianceField(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(15, 16), nn.ReLU(inplace=True), nn.Linear(16, 4))
        self.encoders = [lambda x: x]
        for octave in (1.0, 2.0):
            for wave in (torch.sin, torch.cos):
                self.encoders.append(lambda x, wave=wave, octave=octave: wave(x * octave))

    def shade(self, origins, directions, depths):
        points = origins[..., None, :] + directions[..., None, :] * depths[..., :, None]
        raw = self.net(torch.cat([encode(points) for encode in self.encoders], -1))
        gaps = F.pad(depths.diff(dim=-1), (0, 1), value=1.0)
        alpha = 1.0 - torch.exp(-F.softplus(raw[..., 3]) * gaps)
        clear = torch.cumprod(torch.cat([torch.ones((alpha.shape[0], 1)), 1 - alpha], -1), -1)
        weights = alpha * clear[:, :-1]
        return torch.sum(weights[..., None] * raw[..., :3].sigmoid(), -2), weights

    def forward(self, origins, directions):
        directions = F.normalize(directions, dim=-1)
        depths = torch.linspace(2.0, 6.0, steps=8).expand([origins.shape[0], 8])
        _, weights = self.shade(origins, directions, depths)
        cdf = torch.cumsum(weights / weights.sum(-1, keepdim=True), -1)
        marks = torch.linspace(0.1, 0.9, 4).expand(list(cdf.shape[:-1]) + [4]).contiguous()
        above = torch.searchsorted(cdf, marks, right=True).clamp(max=7)
        finer, _ = torch.sort(torch.cat([depths, depths.gather(1, above) - 0.2], -1), -1)
        colour, weights = self.shade(origins, directions, finer)
        return {"colour": colour, "depth": (weights * finer).sum(-1)}


@case(lambda: [(np.random.rand(h, w), 2) for h, w in [(5, 6), (7, 9), (1, 4)]], reach="native")
def seam_carving(image, seams):
    for _ in range(seams):
        height, width = image.shape
        cost = np.abs(np.gradient(image, axis=1))
        for row in range(1, height):
            above = np.pad(cost[row - 1], 1, constant_values=np.inf)
            cost[row] += np.minimum.reduce([above[:-2], above[1:-1], above[2:]])
        keep, column = np.ones_like(image, dtype=bool), np.argmin(cost[-1])
        for row in range(height - 1, -1, -1):
            low = max(column - 1, 0)
            column = low + np.argmin(cost[row, low : column + 2])
            keep[row, column] = False
        image = image[keep].reshape(height, width - 1)
    return image


@case(lambda: [(np.random.rand(h, w) > 0.6,) for h, w in [(5, 6), (8, 7), (1, 1)]], "native")
def labelled_regions(mask):
    parent = list(range(mask.size))

    def find(x):
        while parent[x] != x:
            parent[x] = x = parent[parent[x]]
        return x

    rows, columns = mask.shape
    for (y, x), (dy, dx) in product(np.argwhere(mask), [(-1, 0), (0, -1)]):
        if 0 <= y + dy < rows and 0 <= x + dx < columns and mask[y + dy, x + dx]:
            parent[find(int(y * columns + x))] = find(int((y + dy) * columns + x + dx))
    regions = {}
    for y, x in zip(*np.nonzero(mask)):
        regions.setdefault(find(int(y * columns + x)), []).append((int(y), int(x)))
    return [(len(cells), min(cells), max(cells)) for cells in regions.values()]


@case(lambda: [(np.random.rand(h, w) > 0.7,) for h, w in [(6, 6), (9, 12), (3, 20)]], "native")
def hough_lines(edges):
    angles = np.deg2rad(np.arange(-88.0, 90.0, 17.0))
    reach = int(np.ceil(np.hypot(*edges.shape)))
    votes = np.zeros((2 * reach + 1, len(angles)), dtype=np.uint32)
    ys, xs = np.where(edges)
    for x, y in zip(xs, ys):
        distances = np.rint(x * np.cos(angles) + y * np.sin(angles)).astype(int) + reach
        votes[distances, np.arange(len(angles))] += 1
    lines = []
    while len(lines) < 3 and votes.any():
        r, a = np.unravel_index(np.argmax(votes), votes.shape)
        lines.append((r - reach, angles[a], votes[r, a]))
        votes[max(0, r - 1) : r + 2, max(0, a - 1) : a + 2] = 0
    return lines


@case(
    lambda: [(torch.rand(n, 3, h, h + 1), torch.rand(n, 2)) for n, h in [(1, 6), (2, 8), (3, 5)]],
    reach="native",
)
def keypoints_from_heatmaps(heatmaps, scales):
    batch, joints, height, width = heatmaps.shape
    peaks, where = heatmaps.reshape(batch, joints, -1).max(2)
    points = torch.stack([where % width, torch.div(where, width, rounding_mode="floor")], -1)
    points = points.to(heatmaps)
    for n in range(batch):
        for joint in range(joints):
            heat = heatmaps[n][joint]
            x, y = map(int, points[n, joint])
            if 0 < x < width - 1 and 0 < y < height - 1:
                slope = [heat[y][x + 1] - heat[y][x - 1], heat[y + 1][x] - heat[y - 1][x]]
                points[n][joint] += torch.tensor(slope).sign() * 0.25
    return (points * scales.unsqueeze(1)).masked_fill(peaks.unsqueeze(-1) < 0.97, -1), peaks
