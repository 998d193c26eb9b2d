"""`ts.grad` and its kin, for NumPy and for PyTorch."""

import dataclasses
import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import tensorscript as ts

X = np.array([0.3, -1.2, 0.8, 2.0])


def differences(function, x, step=1e-6):
    steps = np.eye(x.size).reshape(-1, *x.shape) * step
    rows = [(np.asarray(function(x + it)) - function(x - it)) / (2 * step) for it in steps]
    return np.moveaxis(np.array(rows), 0, -1).reshape(*rows[0].shape, *x.shape)


def diffuse(u):
    while np.ptp(u) > 1.0:
        u[1:-1] += 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2])
        u[0], u[-1] = u[0] * 0.8, u[-1] * 0.8
    return u


def in_floats(x):
    total = 0.0
    for item in x.tolist():
        total += math.sin(item) * max(total, 0.5)
    return total + float(x[0]) ** 2


@pytest.mark.parametrize("function", [lambda x: np.sum(diffuse(x) ** 2), in_floats, np.linalg.norm])
def test_a_gradient_matches_differences(function):
    x = X.copy()
    value, slope = ts.script(ts.value_and_grad(function))(x)
    assert_allclose(x, X)
    assert_allclose(value, function(X.copy()))
    assert_allclose(slope, differences(function, X), atol=1e-6)


@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_a_jacobian_matches_differences(mode):
    found = ts.script(ts.jacobian(diffuse, mode=mode))(X)
    assert_allclose(found, differences(diffuse, X), atol=1e-6)


def test_products_with_the_jacobian_outside_a_program_and_inside_one():
    def products(x):
        value, pull = ts.vjp(diffuse, x)
        return value, ts.jvp(diffuse, (x,), (x,))[1], pull(x)[0]

    matrix = differences(diffuse, X)
    for run in (products, ts.script(products)):
        assert_allclose(run(X), [diffuse(X.copy()), matrix @ X, X @ matrix], atol=1e-6)


@dataclasses.dataclass
class Layer:
    weight: np.ndarray
    bias: float


def test_containers_floats_and_options():
    def loss(layers, x, *, scale=2.0):
        for layer in layers:
            x = layer.weight * x + layer.bias
        return x.sum() * scale, len(layers)

    layers = [Layer(X, 1.0), Layer(X * 2, 0.5)]
    (found, by_x), count = ts.script(ts.grad(loss, (0, 1), has_aux=True))(layers, 3.0, scale=1.0)
    assert (count, found[1].bias, by_x) == (2, 4.0, pytest.approx((2 * X * X).sum()))
    assert_allclose([it.weight for it in found], [6 * X, 3 * X + 1])


def test_a_gradient_is_a_program_like_any_other(tmp_path):
    third = ts.grad(ts.grad(ts.grad(lambda x: x**4)))
    assert third(2.0) == 48
    ts.compile(third, [(1.0,)]).save(tmp_path / "third.tsa")
    assert ts.load(tmp_path / "third.tsa")(0.5) == 12


def test_a_module_of_pytorch():
    model, x = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Tanh()), torch.randn(3)
    torch.testing.assert_close(ts.script(ts.jacobian(model))(x), torch.func.jacrev(model)(x))


def test_bad_requests():
    with pytest.raises(TypeError, match="one real number, but got 1-d"):
        ts.script(ts.grad(diffuse))(X)
    with pytest.raises(TypeError, match="floating-point inputs, but got int"):
        ts.script(ts.grad(in_floats))(np.arange(3))
    with pytest.raises(TypeError, match="argnums has 1"):
        ts.script(ts.grad(in_floats, 1))(X)
    with pytest.raises(ValueError, match="Mismatch in shape"):
        ts.script(ts.jvp(diffuse))((X,), (X[1:],))
    with pytest.raises(ts.ArgumentError, match="argnums"):
        ts.grad(in_floats, "x")


def test_numpy_needs_no_pytorch(tmp_path):
    lines = [
        "import sys, numpy as np, tensorscript as ts",
        "slope = ts.script(ts.grad(lambda x: (x * x).sum()))(np.ones(2))",
        "assert slope.tolist() == [2, 2] and 'torch' not in sys.modules",
    ]
    (tmp_path / "main.py").write_text("\n".join(lines))
    subprocess.run([sys.executable, tmp_path / "main.py"], check=True)
