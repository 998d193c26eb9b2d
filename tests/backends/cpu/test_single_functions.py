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
