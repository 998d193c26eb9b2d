"""Library functions whose kernels take a short cut, against the library."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tensorscript as ts

TARGETS = ["cpu", pytest.param("x86-64-v2", marks=pytest.mark.slow)]


def assert_agrees(program, calls, target="cpu", **tolerances):
    compiled = ts.compile(program, calls[:2], target=target)
    for call in calls:
        torch.testing.assert_close(compiled(*call), program(*call), equal_nan=True, **tolerances)


def test_layers_whose_channels_come_first():
    def program(image, filters, plane):
        plane += 1
        plane -= 1
        turned = F.conv_transpose2d(image, filters, stride=2)
        return F.conv2d(image, filters, padding=1).relu() + image, turned, plane.T.contiguous()

    torch.manual_seed(0)
    filters = torch.randn(18, 18, 3, 3)
    calls = [
        (torch.randn(2, 18, rows, columns), filters, torch.ones(70, 90).cumsum(1)[:rows, ::step])
        for rows, columns, step in [(19, 37, 1), (20, 16, 2), (3, 2, 3), (66, 17, 1)]
    ]
    assert_agrees(program, calls, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("target", TARGETS)
def test_choices_and_running_extremes(target):
    def program(x):
        shared = x.sin()
        nested = torch.where(x > 1, torch.where(x > 3, x.exp(), shared.log()), x.cos() + shared)
        return nested + shared, F.selu(x).sum(1), x.cummax(1), x.long().cummin(1)

    torch.manual_seed(0)
    rising = torch.linspace(-6, 6, 3 * 67).reshape(3, 67)
    with_nan = torch.randn(2, 50).index_fill(1, torch.tensor([20]), math.nan)
    calls = [(rising,), (torch.randn(5, 130) * 3,), (-rising[:, :5],), (rising[:, ::2],)]
    assert_agrees(program, calls, target)
    assert_agrees(lambda x: x.cummin(1), [(with_nan,)], target)


def test_lgamma_of_singles_is_within_an_ulp():
    patterns = np.arange(0, 2**32, 400_009, dtype="uint32").view("float32")
    x = torch.cat([torch.from_numpy(patterns), torch.linspace(-6, 4, 20_001)])
    found, wanted = ts.compile(lambda x: x.lgamma(), [(x,)])(x), x.double().lgamma()
    torch.testing.assert_close(found, wanted.float(), rtol=2**-23, atol=0, equal_nan=True)


def test_long_sums_keep_their_accuracy():
    def program(x):
        return x.sum(), x.sum(0), x.T.contiguous().sum(1), (x * x).sum(0), x.sum(dtype=torch.double)

    calls = [(torch.full(shape, 0.1),) for shape in [(100_003, 5), (17, 70), (0, 3)]]
    compiled = ts.compile(program, calls[:2])
    for (x,) in calls:
        *found, in_doubles = compiled(x)
        *wanted, total = program(x.double())
        torch.testing.assert_close(found, [it.float() for it in wanted], rtol=3e-7, atol=0)
        torch.testing.assert_close(in_doubles, total, rtol=1e-12, atol=0)


def test_segment_sums_of_any_shape():
    def program(x, lengths):
        one = x[:, 0, 0]
        rows = x, one.double(), x[:, :1], one[:, None].expand(-1, 20), x.mT * 2
        return [torch.segment_reduce(it, "sum", lengths=lengths) for it in rows]

    torch.manual_seed(0)
    cases = ([3, 0, 4], 3), ([1, 900, 0, 0, 2, 70], 83), ([0, 0], 5), ([2], 0)
    calls = [(torch.randint(9, (sum(it), 2, n + 1)).float(), torch.tensor(it)) for it, n in cases]
    compiled = ts.compile(program, calls[:2])
    for call in calls:
        torch.testing.assert_close(compiled(*call), program(*call), rtol=0, atol=0)


def test_ragged_bags():
    def program(table, ids, offsets):
        return F.embedding_bag(ids, table, offsets, mode="mean")

    torch.manual_seed(0)
    table = torch.randn(50, 24).index_fill(0, torch.tensor([49]), math.inf)
    ids = torch.cat([torch.randint(49, (90,)), torch.tensor([49])])
    starts = [0, 30, 30, 65], [0, 1, 2, 3, 4, 5, 91], [0], []
    calls = [(table, ids, torch.tensor(it, dtype=torch.long)) for it in starts]
    compiled = ts.compile(program, calls[:2])
    for call in calls:
        torch.testing.assert_close(compiled(*call), program(*call))
    for bad in [1, 2], [0, 9, 5], [0, 92]:
        with pytest.raises(RuntimeError, match="offsets"):
            compiled(table, ids, torch.tensor(bad))


def test_running_extremes_and_log_sums_of_a_vector():
    def program(x):
        return x.cummin(0), x.cummax(0), x.logcumsumexp(0)

    torch.manual_seed(0)
    noise = torch.randn(300)
    short = [], [0, -50], [-500, 0], [1, 900, 2], [-math.inf, -math.inf, 1], [2, math.inf, 3]
    vectors = noise, noise.round(), noise.index_fill(0, torch.tensor(99), math.nan)
    calls = [(it,) for it in (*vectors, *(torch.tensor(it).float() for it in short))]
    compiled = ts.compile(program, [calls[0], calls[4]])
    for (x,) in calls:
        torch.testing.assert_close(compiled(x), program(x), rtol=2e-7, atol=0, equal_nan=True)


def test_sampling_a_picture_around_its_border():
    def program(x, grid):
        hows = ("bilinear", "zeros"), ("nearest", "zeros"), ("bicubic", "border")
        return [F.grid_sample(x, grid, *how, align_corners=False) for how in hows]

    torch.manual_seed(0)
    sampled = ts.script(program)
    for grid in torch.randn(2, 9, 9, 2) * 1.5, torch.randn(2, 1, 1, 2):
        x, grid[0, 0, 0, 0] = torch.randn(2, 3, 5, 6), 1e30
        torch.testing.assert_close(sampled(x, grid), program(x, grid))
