"""PyTorch's accuracy in long or ill-conditioned reductions, and what its kernels do with NaN."""

import math

import pytest
import torch
from torch_tables import agree, interpreted, table

import tensorscript as ts


@table("""
    [torch.full((n * 10**5,), step).cumsum(0)[-1:] for step in (0.1, 0.1 + 0.1j)]
    (x.new_tensor([1e30, 1e30, 1e-30]) + x.sum()).cumprod(0)
    (torch.arange(n * 10**4) * -1.0).clamp(min=-17).logcumsumexp(0)[-1:] * 1e3
    big = wave * 0.01 + 1e5; (big.var() / big.double().var() - 1).abs() < 0.02
""")
def test_accuracy(snippet):
    agree(snippet)


@table("""
    torch.addmm(a, a / 0, a, alpha=0), torch.addmv(v, a / 0, v, alpha=r, beta=r)
    torch.addbmm(a, a[None] / 0, a[None], alpha=0), torch.addr(a, v / 0, v, alpha=0)
    F.interpolate(special.view(1, 1, 2, -1), size=(2, len(special) // 2), mode="bilinear")
    F.interpolate(special.view(1, 1, 2, -1), size=(2, 5), mode="bilinear")
    F.interpolate(special.view(1, 1, 2, -1), size=(2, 5), mode="bilinear", antialias=True)
    F.interpolate(special.view(1, 1, 2, -1), size=(2, 3), mode="bicubic", antialias=True)
    F.scaled_dot_product_attention(a, a / v.relu()[:, None], a, v > 0)
    F.scaled_dot_product_attention(a, a, a / a.relu(), v[:, None] > 0)
    F.scaled_dot_product_attention(a.abs(), -a.abs() / 0, a)
    F.scaled_dot_product_attention(a.abs() / v.relu()[:, None], -a.abs(), a, is_causal=True)
    low = x.new_tensor([-math.inf, -0.0]); low**r, 1 / low**r, low**-r
""")
def test_values_that_are_not_finite(snippet):
    agree(snippet)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
def test_a_grid_that_is_not_finite(mode, padding):
    picture = "F.grid_sample(a[None, None], special.view(1, 1, -1, 2), *how)"
    volume = "F.grid_sample(a.expand(1, 1, 2, 3, 3), special.repeat(3).view(1, 1, 1, -1, 3), *how)"
    agree(f"special[special == 25] = 0.3; {picture}, {volume}", how=(mode, padding))


@table("""
    torch.kl_div(x, y.abs()), torch.kl_div(x, y, log_target=True), torch.kl_div(x, y.abs(), 2)
    torch.binary_cross_entropy_with_logits(x, y), torch._C._nn.cross_entropy_loss(m, j)
    torch._C._nn.mse_loss(x, y), torch._C._nn.nll_loss(m, j), torch._C._nn.huber_loss(x, y)
    torch.ops.aten.mse_loss(x, y), torch.ops.aten.kl_div(x, y.abs())
""")
def test_the_default_reduction_of_a_loss(snippet):
    agree(snippet)


@table("""
    torch.fft.fft(m), torch.fft.rfft(x, 4)
    torch.bincount(j, x, minlength=n)
    F.adaptive_avg_pool2d(torch.ones(1, n, 4, 4), 2)
""")
def test_empty_input(snippet):
    agree(snippet)


@pytest.mark.parametrize(
    ("snippet", "x"),
    [
        ("torch.searchsorted(x, 0.5)", [1, math.nan]),
        ("F.conv_transpose1d(x[None], torch.ones(1, 1, 3), stride=2)", [1, math.inf]),
        ("F.conv1d(x[:, None], x[None, :, None])", []),
        ("torch.einsum('q,q', x, x.double()) if len(x) < 2 else x", []),
    ],
)
def test_a_case_that_is_not_kept_is_a_limit(snippet, x):
    with pytest.raises(ts.LimitError):
        interpreted(snippet)(torch.tensor(x))
