import pytest
import torch
from torch_tables import agree, interpreted, table

import tensorscript as ts

POINTS = torch.cat([torch.linspace(-40.3, 40, 97), torch.logspace(-8, 3, 30), torch.tensor([0.0])])


@pytest.mark.parametrize(
    "name",
    [
        "erfcx",
        "digamma",
        "i0",
        "i0e",
        "i1",
        "i1e",
        "bessel_j0",
        "bessel_j1",
        "bessel_y0",
        "bessel_y1",
        "modified_bessel_k0",
        "modified_bessel_k1",
        "scaled_modified_bessel_k0",
        "spherical_bessel_j0",
        "airy_ai",
        "erfinv",
        "ndtri",
        "log_ndtr",
    ],
)
def test_accuracy_over_a_wide_range(name):
    points = POINTS.double()
    points = points / 40 if name in ("erfinv", "ndtri") else points
    found = interpreted(f"torch.special.{name}(points)", points=points)()
    wanted = getattr(torch.special, name)(points)
    # PyTorch's own Bessel functions are good to about seven digits.
    torch.testing.assert_close(found, wanted, rtol=1e-6, atol=1e-6, equal_nan=True)


@table("""
    torch.erfinv(special), torch.digamma(special), x.polygamma(2), torch.special.zeta(x + 2, y)
    torch.igamma(x.abs() * 9, y * 9), torch.igammac(special, other), torch.kaiser_window(n)
    torch.special.legendre_polynomial_p(x, i), torch.special.chebyshev_polynomial_u(x, n)
    torch.special.laguerre_polynomial_l(x, 5), torch.special.hermite_polynomial_he(x, y)
    special.frexp(), (torch.nextafter(x, y) - x) * 1e7, torch.nextafter(special, other) == special
    torch.gradient(wave, spacing=r + 2)
    torch.gradient(a, spacing=[v.exp().cumsum(0)] * 2, edge_order=2)
    m.T.cov(), a.cov(correction=0, aweights=v.abs()), a.corrcoef()
    x.histogram(3, range=(-1.0, 1.0))
    torch.linalg.lu(m), torch.linalg.lu_factor(a)
    torch.linalg.cholesky_ex(a @ a.T - r * torch.eye(3)).info
    F.ctc_loss(t.transpose(0, 1), torch.tensor([[1, 1], [2, 3]]), [t.size(1)] * 2, [2, 1])
""")
def test_result(snippet):
    agree(snippet)


def test_slopes_at_zero_and_far_from_it():
    def program(x):
        x = x.detach().requires_grad_()
        results = torch.i0(x), torch.special.i1(x), torch.special.i1e(x), x.frexp().mantissa
        return [torch.autograd.grad(it.sum(), x)[0] for it in results]

    x = torch.tensor([0, 1e-3, -1.5, 2, -8, 9, 300], dtype=torch.float64)
    torch.testing.assert_close(ts.script(program)(x), program(x), rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize(
    ("name", "x", "exact"),
    [
        ("bessel_j0", 1e300, -7.860673062724093e-151),
        ("bessel_y1", 1e17, 2.408723548367383e-09),
        ("modified_bessel_k0", 5e-324, 744.5560034370396),
        ("airy_ai", 90.1, 2.2120035673456527e-249),
        ("airy_ai", -713.3, 0.03049845641724741),
        ("erfinv", 0.001, 0.0008862271574665521),
        ("erfinv", 0.9995, 2.461266457171732),
    ],
)
def test_against_values_computed_with_forty_digits(name, x, exact):
    point = torch.tensor(x, dtype=torch.double)
    found = interpreted(f"torch.special.{name}(at)", at=point)()
    assert found.item() == pytest.approx(exact, rel=2e-15, abs=0)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64])
def test_common_multiples_that_overflow(dtype):
    def program(x):
        return x.gcd(x[:, None]), x.lcm(x[:, None])

    most = torch.iinfo(dtype).max
    x = torch.tensor([0, 6, -4, most, most - 1, 1 - most], dtype=dtype)
    torch.testing.assert_close(ts.script(program)(x), program(x), rtol=0, atol=0)
