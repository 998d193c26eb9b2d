"""Each rule against PyTorch: in both modes, to the second order, and at kinks."""

import math

import pytest
import torch
import torch.nn.functional as F
from derivatives import Case, doubles
from torch import linalg as L

UNARY = """abs neg exp expm1 sin cos tan atan sinh cosh tanh asinh erf erfc sigmoid exp2 lgamma"""
ON_SHARES = """log log2 log10 log1p sqrt rsqrt asin acos atanh reciprocal"""
BINARY = """add sub mul div atan2 hypot copysign maximum minimum fmod remainder logaddexp"""
ACTIVATIONS = """relu gelu silu mish softplus logsigmoid elu leaky_relu relu6 softshrink"""
PLACES = torch.tensor([2, 0, 2])


def every(module, names, *args):
    return [getattr(module, name)(*args) for name in names.split()]


def positive(a):
    return a @ a.mH + torch.eye(a.shape[-1])


def complex_of(a):
    return torch.complex(a, a.flip(-1).sin())


def parts(*values):
    return [torch.view_as_real(it) if it.is_complex() else it for it in values]


def without_signs(u, s, vh):
    count = s.shape[-1]
    return parts(
        s, (u[..., :count] * s.sin()[..., None, :]) @ vh[..., :count, :], u[..., :count].abs()
    )


def by_eigenvalues(values, vectors):
    return parts((vectors * values.sin()[..., None, :]) @ L.inv(vectors))


def solvers(a, b):
    return parts(
        L.solve(a, b),
        L.inv(a),
        L.det(a),
        *L.slogdet(a),
        L.solve_triangular(a, b, upper=True),
        L.solve_triangular(a, b, upper=False, unitriangular=True),
        L.cholesky(positive(a)),
    )


def factors(a):
    return parts(*L.qr(a), L.lu_factor(a)[0], L.pinv(a), L.svdvals(a), *without_signs(*L.svd(a)))


# The program, and the shapes of its arguments.
SMOOTH = {
    "unary": (lambda x: every(torch, UNARY, x) + every(torch, ON_SHARES, x.sigmoid()), [5]),
    "binary": (lambda a, b: [*every(torch, BINARY, a, b), a.exp() ** b], [(2, 3), 3]),
    "activations": (lambda x: [*every(F, ACTIVATIONS, x), F.gelu(x, approximate="tanh")], [7]),
    "reductions": (
        lambda x: [
            x.sum(0),
            x.prod(1),
            x.prod(),
            x.amax((0, 2)),
            x.std(1),
            x.norm(3),
            x.logsumexp(1),
        ],
        [(2, 3, 2)],
    ),
    "scans": (lambda x: [x.cumsum(0), x.cumprod(1), x.cummax(1)[0], x.sort()[0]], [(2, 4)]),
    "scatters": (
        lambda x, y: [x.scatter_reduce(0, PLACES, y, how) for how in ("prod", "amax", "amin")],
        [4, 3],
    ),
    "products": (
        lambda a, b, v: [a @ b, b.t() @ a.mT, a @ v, v @ b, a @ a[:1].mT, torch.outer(v, v)],
        [(2, 3, 4), (4, 2), 4],
    ),
    "softmaxes": (lambda x: [x.softmax(0), x.log_softmax(1)], [(3, 4)]),
    "norms": (
        lambda x, w: [
            F.layer_norm(x, [4], w, w.sin()),
            F.group_norm(x, 1),
            F.batch_norm(x, None, None, training=True),
            F.rms_norm(x, [4], w),
        ],
        [(2, 3, 4), 4],
    ),
    "convolutions": (
        lambda x, w: [
            F.conv2d(x, w, padding=1, groups=2),
            F.conv2d(x[:, :2], w, stride=(2, 3), padding=(3, 0), dilation=(2, 1)),
            F.conv2d(x, w[:, :1], stride=2, groups=4),
            F.conv2d(x, w, stride=2, groups=2),
            F.conv_transpose2d(x, w, stride=2),
        ],
        [(2, 4, 5, 6), (4, 2, 3, 2)],
    ),
    "pools": (
        lambda x: [
            F.max_pool2d(x, 3, 2, 1),
            F.max_pool2d(x, 5, 2, 2),
            F.max_pool2d(x, 2, 1, dilation=2, return_indices=True)[0],
            F.avg_pool2d(x, (3, 2), 2, 1, ceil_mode=True),
        ],
        [(2, 2, 5, 6)],
    ),
    "solvers": (solvers, [(2, 3, 3), (3, 2)]),
    "complex solvers": (lambda a, b: solvers(complex_of(a), complex_of(b)), [(3, 3), (3, 2)]),
    "tall factors": (factors, [(4, 2)]),
    "wide complex factors": (lambda a: factors(complex_of(a)), [(2, 2, 3)]),
    "eigh": (lambda a: by_eigenvalues(*L.eigh(positive(a))), [(3, 3)]),
    "eig": (lambda a: by_eigenvalues(*L.eig(a)), [(3, 3)]),
    "fft": (lambda x: parts(torch.fft.rfft(x), torch.fft.ifft(complex_of(x))), [(2, 6)]),
}


# Their second derivatives apply the same rules again, and take seconds to compile.
SLOW_TO_COMPILE = {"complex solvers", "tall factors", "wide complex factors", "eig"}


@pytest.mark.parametrize("name", SMOOTH)
def test_first_and_second_derivatives(name):
    program, shapes = SMOOTH[name]
    case = Case(lambda *args: tuple(program(*args)), doubles(*shapes))
    case.check_reverse()
    if name not in SLOW_TO_COMPILE:
        case.check_second()
        case.check_forward()


EDGES = [0.0, 1.0, 1.0, -1.0, 0.0, 6.0, 3.0, -3.0, 0.5, 6.0, 800.0, -800.0]
KINKS = {
    "activations": lambda x: every(F, f"{ACTIVATIONS} hardtanh hardswish hardsigmoid selu", x),
    "clamps": lambda x: [
        x.abs(),
        x.clamp(0, 1),
        x.clamp(min=x.flip(0)),
        x.clamp_max(1),
        x ** x.abs().clamp(max=2),
    ],
    "ties": lambda x: every(torch, "maximum minimum fmax fmin logaddexp", x, x.roll(1)),
    "extremes": lambda x: [
        x[:10].amax(),
        x[:10].max(),
        x[:10].max(0)[0],
        x.cummax(0)[0],
        x[:5].median(),
    ],
    "pools": lambda x: [F.max_pool1d(x[None], 3, 2, 1), F.adaptive_max_pool1d(x[None], 5)],
    "norms": lambda x: [
        (x * 0).norm(),
        (x * 0).std(),
        x.norm(0.5),
        torch.cdist(x[:, None], x[:, None]),
    ],
    "zeros": lambda x: [
        x[:4].prod(),
        x[:6].prod(),
        x.cumprod(0),
        torch.xlogy(x, x.flip(0).abs() + 1),
    ],
    "where": lambda x: [torch.where(x > 0, x.sqrt(), x)],
    "saturated": lambda x: [F.binary_cross_entropy(x.sigmoid(), (x > 0.7).double())],
    "scatters": lambda x: [
        x[:3].scatter_reduce(0, PLACES, x[4:7], "prod"),
        x[8:].scatter_reduce(0, PLACES, x[1:4] * x[1:4], "amax", include_self=False),
    ],
    "embedding": lambda x: [F.embedding(PLACES, x.view(3, 4), -3, scale_grad_by_freq=True)],
    "eigenvalues": lambda x: parts(L.eigvals(x[:9].view(3, 3)).sin().sum(), L.pinv(x[1:3].diag())),
    "ctc": lambda x: [F.ctc_loss(x.view(4, 1, 3).tanh(), PLACES[None, :1], [3], [1])],
    "attention": lambda x: [
        F.scaled_dot_product_attention(*[x.sin().view(1, 4, 3)] * 3, is_causal=True)
    ],
}


@pytest.mark.parametrize("name", KINKS)
def test_kinks_and_ties(name):
    Case(lambda x: tuple(KINKS[name](x)), (torch.tensor(EDGES).double(),)).check_reverse()


def test_nan():
    def program(x):
        return x.relu(), x.abs(), x.clamp(0, 1), x.max(), x.maximum(x.flip(0)), F.hardtanh(x)

    Case(program, (torch.tensor([math.nan, 0.5, 2.0]).double(),)).check_reverse()


def test_a_singular_matrix_has_its_cofactors():
    case = Case(L.det, (torch.tensor([[1.0, 2.0], [2.0, 4.0]]).double(),))
    case.gradients = [torch.tensor([[4.0, -2.0], [-2.0, 1.0]]).double() * case.seeds[0]]
    case.check_reverse()
