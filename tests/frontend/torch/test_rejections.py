"""A call that PyTorch rejects for its arguments' types raises PyTorch's error."""

import torch
from torch_tables import agree, both_raise, interpreted, table


@table("""
    torch.deg2rad(cx)
    torch.logaddexp(i, i)
    torch.lerp(x, y, i)
    torch.nansum(cx)
    torch.repeat_interleave(x)
    mask.topk(1)
    torch.gradient(byte)
    torch.cov(mask)
    torch.fft.fftshift(point)
    torch.cholesky_inverse(a * 0)
    torch.linalg.lstsq(a, a[None])
    torch.linalg.lstsq(a.expand(2, 3, 3), a)
    torch.ormqr(a, v[:2], a)
    torch.ormqr(a[None], v, a[None])
    torch.histogramdd(a, 2, range=(0, 1))
    torch.fft.fftshift(point, -1)
    F.interpolate(image.long(), scale_factor=2.0)
""")
def test_a_rejected_call_raises(snippet):
    both_raise(snippet)


def test_a_constant_keeps_its_meaning_beside_large_sizes():
    agree("wide = m.repeat(1, 30000); F.cross_entropy(wide, wide.softmax(1))")


def test_compiling_draws_no_random_numbers():
    before = torch.get_rng_state()
    interpreted(
        "F.dropout(x), torch.randn_like(x), x.clone().uniform_(), "
        "x.clone().normal_(), x.sigmoid().bernoulli(), x.abs().multinomial(1), "
        "F.scaled_dot_product_attention(m, m, m, dropout_p=0.5)"
    )
    assert torch.equal(torch.get_rng_state(), before)
