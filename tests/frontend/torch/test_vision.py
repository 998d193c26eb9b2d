"""torchvision's operators, against its own kernels or, where it is not installed, plain loops."""

import itertools
import math
from importlib.util import find_spec

import pytest
import torch
from captured import graph_of
from conformance import assert_same

import tensorscript as ts
from tensorscript.ir import ops


def _nms(boxes, scores, threshold):
    def overlap(a, b):
        shared = (a[2:].minimum(b[2:]) - a[:2].maximum(b[:2])).clamp(min=0).prod()
        return shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)

    kept = []
    for index in scores.argsort(descending=True, stable=True).tolist():
        if not any(overlap(boxes[index], boxes[other]) > threshold for other in kept):
            kept.append(index)
    return torch.tensor(kept, dtype=torch.long)


def _interpolated(planes, y, x):
    rows = (1 - (torch.arange(planes.shape[1]) - float(y)).abs()).clamp(min=0)
    return (planes @ (1 - (torch.arange(planes.shape[2]) - float(x)).abs()).clamp(min=0)) @ rows


def _roi_align(images, rois, scale, height, width, ratio, aligned):
    def samples(start, stop, bins, index, size):
        step = (stop - start if aligned else max(stop - start, 1)) / bins
        count = ratio if ratio > 0 else math.ceil(step)
        places = [start + step * (index + (it + 0.5) / count) for it in range(count)]
        return [min(max(it, 0), size - 1) for it in places if -1 <= it <= size], max(count, 1)

    result = torch.zeros(len(rois), images.shape[1], height, width)
    for at, i, j in itertools.product(range(len(rois)), range(height), range(width)):
        left, top, right, bottom = (rois[at, 1:] * scale - 0.5 * aligned).tolist()
        ys, tall = samples(top, bottom, height, i, images.shape[2])
        xs, wide = samples(left, right, width, j, images.shape[3])
        for y, x in itertools.product(ys, xs):
            result[at, :, i, j] += _interpolated(images[int(rois[at, 0])], y, x) / (tall * wide)
    return result


def _deform_conv2d(x, weight, offset, mask, bias, sy, sx, py, px, dy, dx, groups, parts, masks):
    (batch, _, height, width), (tall, wide) = offset.shape, weight.shape[2:]
    taps = torch.zeros(batch, parts, x.shape[1] // parts, height, tall, width, wide)
    for n, part, a, b, i, j in itertools.product(
        *map(range, (batch, parts, tall, wide, height, width))
    ):
        tap = (part * tall + a) * wide + b
        down, across = offset[n, 2 * tap : 2 * tap + 2, i, j].tolist()
        place = i * sy - py + a * dy + down, j * sx - px + b * dx + across
        value = _interpolated(x[n].chunk(parts)[part], *place)
        taps[n, part, :, i, a, j, b] = value * mask[n, tap, i, j] if masks else value
    taps = taps.reshape(batch, -1, height * tall, width * wide)
    return torch.conv2d(taps, weight, bias, (tall, wide), groups=groups)


_SCHEMAS = {
    _nms: "nms(Tensor dets, Tensor scores, float iou_threshold)",
    _roi_align: "roi_align(Tensor input, Tensor rois, float spatial_scale, int pooled_height, "
    "int pooled_width, int sampling_ratio, bool aligned)",
    _deform_conv2d: "deform_conv2d(Tensor input, Tensor weight, Tensor offset, Tensor mask, "
    "Tensor bias, int stride_h, int stride_w, int pad_h, int pad_w, int dilation_h, "
    "int dilation_w, int groups, int offset_groups, bool use_mask)",
}


@pytest.fixture(scope="module")
def vision():
    if find_spec("torchvision"):
        pytest.importorskip("torchvision")
        yield torch.ops.torchvision
        return
    with torch.library._scoped_library("torchvision", "FRAGMENT") as library:
        for kernel, schema in _SCHEMAS.items():
            library.impl(library.define(f"{schema} -> Tensor"), kernel, "CPU")
        yield torch.ops.torchvision


def boxes(count):
    corners = torch.rand(count, 2) * 12 - 3
    return torch.cat([corners, corners + torch.rand(count, 2) * 9], 1)


def agree(program, calls):
    graph = graph_of(program, calls[:2])
    assert not graph.find_all(ops.PythonCallOp.name)
    for call in calls:
        assert_same(ts.Graph.of(graph)(*call), program(*call))


def test_nms(vision):
    calls = [(boxes(n), torch.rand(n).round(decimals=1), n / 100) for n in (9, 20, 1, 0)]
    agree(lambda found, scores, most: vision.nms(found, scores, most), calls)


@pytest.mark.parametrize(("ratio", "aligned"), [(2, False), (-1, True)])
def test_roi_align(vision, ratio, aligned):
    calls = [
        (torch.randn(2, 3, 4 + n, 7), torch.cat([torch.arange(n)[:, None] % 2, boxes(n)], 1))
        for n in (2, 5, 0)
    ]
    agree(lambda x, rois: vision.roi_align(x, rois, 0.75, 2, 3, ratio, aligned), calls)


@pytest.mark.parametrize("masks", [True, False])
def test_deform_conv2d(vision, masks):
    weight, bias = torch.randn(6, 2, 2, 3), torch.randn(6)
    calls = [
        (torch.randn(n, 4, 2 * h, 5), 2 * torch.randn(n, 24, h + 1, 3), torch.rand(n, 12, h + 1, 3))
        for n, h in ((1, 2), (2, 1), (1, 3))
    ]

    def program(x, offset, mask):
        return vision.deform_conv2d(x, weight, offset, mask, bias, 2, 1, 1, 1, 1, 2, 2, 2, masks)

    agree(program, calls)
