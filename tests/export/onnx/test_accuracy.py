"""Where ONNX Runtime's kernels or its optimiser would change a result."""

import mpmath
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from onnx_models import check, export, plain

SIGNED = np.array([-0.0, 0.0, -0.0, 0.0, 1.5, -2.0, np.nan, np.inf], "float32")
MASK = np.array([True, True, False, False, True, False, True, False])


def assert_same_bits(program, *arguments):
    with np.errstate(all="ignore"):
        wanted = program(*arguments)
    got = export(program, [arguments])(*arguments)
    for one, other in zip(got, plain(wanted), strict=True):
        assert one.dtype == other.dtype
        assert repr(one.tolist()) == repr(other.tolist())


def test_long_sums():
    def totals(x):
        column = x.reshape(-1, 2).sum(0)
        return x.sum(), x.mean(), x.norm(), column, (x + 1e4).var(), (1 + x / 1e5).prod(), x @ x

    model = export(totals, [(torch.ones(4),), (torch.ones(6),)])
    x = torch.full((1_000_000,), 0.1)
    x[::2] += 0.5
    wide = x.double()
    wanted = [
        *totals(wide)[:4],
        (x + 1e4).double().var(),
        (1 + x / 1e5).double().prod(),
        wide @ wide,
    ]
    for got, exact in zip(model(x), wanted, strict=True):
        np.testing.assert_allclose(got, exact, rtol=1e-5)


def test_a_long_matrix_times_a_vector():
    calls = [(np.full((2, n), 0.1, "float32"), np.ones(n, "float32")) for n in (3, 4, 500_000)]
    check(lambda matrix, vector: matrix @ vector, *calls)


def test_a_small_sigmoid_keeps_its_digits():
    def gates(x):
        return (
            torch.sigmoid(x),
            F.silu(x),
            torch.sigmoid(x.half()).float(),
            x[:4].sigmoid(),
            x[4:].sigmoid(),
        )

    x = torch.tensor([-80.0, -20.0, -15.0, -5.0, 0.0, 30.0, -torch.inf, torch.inf, torch.nan])
    for got, wanted in zip(export(gates, [(x,)])(x), gates(x), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=5e-7)


def test_layer_norm_of_a_sum_far_from_zero():
    norm, generator = torch.nn.LayerNorm(384), torch.Generator().manual_seed(0)
    x, y = torch.rand(2, 2, 5, 384, generator=generator)
    x = x + 1e4
    (got,) = export(lambda x, y: norm(x + y), [(x, y)])(x, y)
    np.testing.assert_allclose(got, F.layer_norm((x + y).double(), (384,)), atol=3e-3)


def test_layer_norm_of_empty_rows():
    calls = [(torch.rand(2, n),) for n in (3, 4, 0)]
    check(lambda x: F.layer_norm(x, x.shape[-1:]), *calls)


def test_choices_keep_negative_zeros():
    def choose(mask, x, y, flag, a, b):
        return (
            np.where(mask, x, y),
            np.where(~mask, y, x),
            np.where(mask, x, np.float32(3)),
            np.where(~mask, np.float32(3), x),
            np.where(mask, np.float32(-0.0), x),
            np.where(mask[:, None], x, y[:, None]),
            np.where(x > 0, x, x * 2),
            np.where(mask[2], abs(x), x[0]),
            np.clip(x, -1, 1),
            a if flag else b,
        )

    assert_same_bits(choose, MASK, SIGNED, -SIGNED, True, -0.0, 2.0)


def test_sums_start_from_a_positive_zero():
    def add(x, a):
        return x + 0, a + 0.0, x.sum(), x.mean(), x[:1].sum()

    assert_same_bits(add, np.full(3, -0.0, "float32"), -0.0)


def test_a_reciprocal_is_not_moved():
    def scale(a, b, m, n):
        return 1 / a * b, b * (1 / a), 1 // (abs(m) % 9 + 1) * n, np.fmod(1, m)

    floats = np.array([[1e-40, 3.0], [1e-40, 5.0]], "float32")
    assert_same_bits(scale, *floats, np.array([2, 1, -1, -5]), np.array([7, 8, 9, 30]))


def test_each_float16_operation_rounds():
    def steps(x, wide):
        narrow = wide.astype("float16")
        return x * x / x, x + 2048 - 2048, (x * x).astype("float32"), narrow + narrow - 1

    assert_same_bits(steps, np.array([300, 1.001, 0.5], "float16"), np.float32([2049, 1e6, 1025.4]))


@pytest.mark.parametrize("nudge", [0, 1e-12, -1e-12])
def test_a_double_is_rounded_to_float16_once(nudge):
    halves = np.arange(0x7C00, dtype="uint16").view("float16").astype("float64")
    middles = (halves + np.append(halves[1:], 65536)) / 2
    x = np.concatenate([halves, middles, [np.inf, np.nan, 1e300, 1e-300]]) * (1 + nudge)
    assert_same_bits(lambda x: (x.astype("float16"),), np.concatenate([x, -x]))


@pytest.mark.parametrize(
    ("name", "limit"), [("tanh", 5), ("tan", 9), ("arcsin", 1), ("arctan", 2), ("cosh", 710)]
)
def test_functions_of_doubles_are_within_four_ulps(name, limit):
    function, rng = getattr(np, name), np.random.default_rng(0)
    x = rng.uniform(-limit, limit, 60_000) * np.repeat([1, 0.1, 1e-4], 20_000)
    (got,), exact = export(lambda x: function(x), [(x,)])(x), function(x.astype(np.longdouble))
    assert (abs(got - exact) <= 4 * np.spacing(abs(got))).all()


def test_lgamma_keeps_its_digits_near_one_and_two():
    offsets = np.geomspace(1e-15, 0.9, 500)
    x = np.concatenate([1 - offsets, 1 + offsets, 2 - offsets, 2 + offsets, offsets * 20])
    (got,) = export(lambda x: torch.lgamma(x), [(torch.tensor(x),)])(x)
    errors = abs(got - torch.lgamma(torch.tensor(x)).numpy())
    assert (errors / np.spacing(abs(got))).max() <= 4


def test_lgamma_keeps_its_digits_near_its_negative_zeros():
    zeros = np.array([[-2.4570247382208006], [-2.7476826467274127], [-4.039361839740537]])
    offsets = np.geomspace(1e-16, 0.03, 40)
    x = np.concatenate([*(zeros - offsets), *(zeros + offsets), np.linspace(-20.4, -2.01, 197)])
    (got,) = export(lambda x: torch.lgamma(x), [(torch.tensor(x),)])(x)
    with mpmath.workdps(40):
        errors = abs(got - [float(mpmath.loggamma(it).real) for it in x])
    assert (errors / np.spacing(abs(got))).max() <= 4
