"""Operators whose derivative in PyTorch is not that of the way in which we compute them."""

import math

import pytest
import torch
import torch.nn.functional as F
from derivatives import Case, doubles
from torch import linalg as L
from torch import special as S

import tensorscript as ts

TIES = [0.0, 1.0, 1.0, -1.0, 0.0, 0.5, 2.0, 2.0, -0.5, 0.0, 0.0, 1.0]
PLACES = torch.tensor([2, 0, 2, 1])
PADDINGS = ("border", "reflection")
STARTS = torch.tensor([0, 3, 3])


def rows(x):
    return x.view(4, 3)


def sampled(x):
    grid = x.view(1, 2, 3, 2)
    return [F.grid_sample(x.view(1, 1, 3, 4), grid, "bilinear", how, True) for how in PADDINGS]


AT_TIES = {
    "equal bounds": lambda x: [x.clamp(x.roll(1), x.roll(2))],
    "inverse errors": lambda x: [torch.erfinv(x / 4), S.ndtri(x / 8 + 0.5), S.entr(x.abs())],
    "bessel": lambda x: [S.i1(x), S.i1e(x)],
    "undefined values": lambda x: [torch.igamma(x.detach().roll(1), x), S.zeta(2.0, x)],
    "next float": lambda x: [torch.nextafter(x, x.roll(1))],
    "excluded targets": lambda x: [
        x[:3].scatter_reduce(0, PLACES, x[8:], "amax", include_self=False),
        rows(x)[:3].index_reduce(0, PLACES, rows(x).flip(0), "amin", include_self=False),
    ],
    "repeated places": lambda x: [rows(x).index_fill(1, PLACES, x[5])],
    "bags": lambda x: [F.embedding_bag(PLACES.flip(0), rows(x).T, STARTS, mode="max")],
    "distances": lambda x: [torch.cdist(rows(x), rows(x).flip(1), math.inf)],
    "margins": lambda x: [F.multi_margin_loss(rows(x), PLACES, reduction="none")],
    "borders": sampled,
    "zero matrix": lambda x: [L.matrix_norm(rows(x - x.detach()), "nuc")],
    "not a number": lambda x: [
        F.smooth_l1_loss(x + x.detach().log(), x.flip(0), reduction="none"),
        torch.fmax(x + math.nan, x.flip(0) + math.nan),
    ],
    "extremes of NaN": lambda x: [
        rows(x + x.detach().log()).amax(1),
        rows(x).amin((0, 1), keepdim=True),
    ],
    "products of NaN": lambda x: [(x + (x.detach() + 0.5).log()).view(6, 2).prod(1)],
    "guards of a decomposition": lambda x: [S.log_ndtr(x * 40)],
    "detached storage": lambda x: [
        x * x.detach().as_strided([12], [1]),
        x.detach().as_strided_scatter(x[:3], [3], [2]),
    ],
    "constants": lambda x: [
        x * x.view(torch.int64).view(torch.float64),
        x * S.bessel_j0(x),
        x * S.hermite_polynomial_he(x, 3),
        x * torch.native_layer_norm(x, [12], None, None, 1e-5)[2],
    ],
}


@pytest.mark.parametrize("name", AT_TIES)
def test_at_kinks_and_ties(name):
    Case(lambda x: tuple(AT_TIES[name](x)), (torch.tensor(TIES).double(),)).check_reverse()


def test_the_triangle_that_is_not_read_has_a_gradient():
    a, b = doubles((3, 3), (3, 2))
    Case(lambda a: L.pinv(a, hermitian=True), (a + a.T,)).check_reverse()
    case = Case(lambda b, lower: torch.cholesky_solve(b, lower), (b, a.tril()))
    case.check_reverse()
    case.check_second()


def test_an_upper_factor_of_a_complex_matrix():
    def program(real, imag):
        a = torch.complex(real, imag)
        return torch.view_as_real(L.cholesky(a, upper=True))

    a = torch.complex(*doubles((3, 3), (3, 3)))
    a = a @ a.mH
    Case(program, (a.real.contiguous(), a.imag.contiguous())).check_reverse()


def test_random_draws_and_slopes_across_a_call():
    def program(x):
        dropped = F.alpha_dropout(x, 0.3, True) + F.feature_alpha_dropout(x, 0.4, True)
        return dropped * torch.normal(x, x.exp()) + torch.igamma(x.detach().exp(), x * x)

    found = []
    for function in (program, ts.script(program)):
        torch.manual_seed(0)
        x = doubles((2, 3, 2))[0].requires_grad_()
        found.append((y := function(x), torch.autograd.grad(y.sum(), x)))
    torch.testing.assert_close(*found)


def test_a_write_into_a_detached_item():
    def program(x, n):
        items = [x * it for it in range(n)]
        items[0] = x.sin().detach()
        items[-1][0] = x[1]
        return torch.stack(items)

    for count in (1, 2):
        Case(program, (*doubles(3), count)).check_all()


def test_fewer_reflections_than_columns():
    Case(lambda a, tau: L.householder_product(a, tau), doubles((4, 3), 2)).check_reverse()


def test_an_argument_without_a_derivative_is_refused():
    def program(a, x):
        return torch.func.grad(lambda it: torch.igamma(it, x).sum())(a)

    with pytest.raises(ts.CompileError, match=r"(?s)igamma has no derivative.*torch.igamma\(it"):
        ts.script(program)(torch.ones(2), torch.ones(2))
