"""Operators whose formula decides where an infinite or NaN input shows, in values and gradients."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tensorscript as ts

PLACES = torch.tensor([0.0, 1.0, 3.0, 3.5, 6.0, 7.0]).double()
LABELS = torch.tensor([[1, 4, -1, 0, 0, 0], [0, -1, 0, 0, 0, 0]])
LENGTHS = torch.tensor([3, 0, 4, 5])
MODES = [("bilinear", "border"), ("bilinear", "reflection"), ("bicubic", "zeros")]


def sampled(mode, padding):
    return lambda x, grid: F.grid_sample(x.view(1, 1, 3, 4), grid, mode, padding, False)


def renormed(p):
    return lambda x, _: x.view(4, 3).renorm(p, 0, 2.0)


PROGRAMS = {
    **{f"renorm {p}": renormed(p) for p in (1, 2, 3, math.inf)},
    **{" ".join(it): sampled(*it) for it in MODES},
    "product": lambda x, _: torch.segment_reduce(x, "prod", lengths=LENGTHS, initial=2),
    "largest": lambda x, _: torch.segment_reduce(x, "max", lengths=LENGTHS, initial=2),
    "labels": lambda x, _: F.multilabel_margin_loss(x.view(2, 6), LABELS, reduction="none"),
    "even slopes": lambda x, _: torch.gradient(x, spacing=0.5, edge_order=2)[0],
    "slopes": lambda x, _: torch.gradient(x.view(2, 6), spacing=[PLACES], dim=1, edge_order=2)[0],
}


def inputs():
    for first, second in (0.3, 0), (math.nan, 0), (math.inf, 1), (-math.inf, 0), (math.nan,) * 2:
        yield np.array([first, second, 2, -1, 0.5, 3, 0, 0, 1.5, -2, first, 0.25])


@pytest.mark.parametrize("name", PROGRAMS)
@torch.enable_grad()
def test_values_and_gradients(name):
    plain, fast = PROGRAMS[name], ts.script(PROGRAMS[name])
    grid = (torch.arange(24.0).double().sin() * 1.3).view(1, 3, 4, 2).requires_grad_()
    for values in inputs():
        given = torch.tensor(values, requires_grad=True), grid
        found = [
            (y, torch.autograd.grad(y.sum(), given, materialize_grads=True))
            for y in (fast(*given), plain(*given))
        ]
        torch.testing.assert_close(*found, equal_nan=True)


@np.errstate(all="ignore")
def test_slopes_of_numpy():
    def program(x, places):
        return np.gradient(x, 0.5, edge_order=2), np.gradient(x, places, edge_order=2)

    fast = ts.script(program)
    for x in inputs():
        for places in np.arange(12.0), np.arange(12.0) ** 2:
            np.testing.assert_allclose(fast(x, places), program(x, places), atol=1e-12)
