"""`torch.compile(backend="tensorscript")`."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import tensorscript as ts

X = torch.linspace(-2, 3, 12).reshape(4, 3)


@pytest.fixture(autouse=True)
def graphs():
    torch.compiler.reset()
    seen = []
    remove = ts.on_compile(seen.append)
    yield seen
    remove()


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * 2

    @staticmethod
    def backward(context, gradient):
        return -gradient * context.saved_tensors[0]


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 2)

    def forward(self, x):
        y = self.norm(Reversal.apply(self.first(x))) / np.sqrt(5)
        with torch.no_grad():
            scale = y.abs().max()
        return self.last(y.tanh()) / scale


def test_training(graphs):
    torch.manual_seed(0)
    plain = Model()
    ours = torch.compile(copy.deepcopy(plain), backend="tensorscript", fullgraph=True)
    for model in (plain, ours):
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(2):
            optimizer.zero_grad()
            model(X).square().mean().backward()
            optimizer.step()
    torch.testing.assert_close(
        ours._orig_mod.state_dict(), plain.state_dict(), rtol=1e-4, atol=1e-4
    )
    assert graphs


def test_a_size_that_dynamo_leaves_open_compiles_once(graphs):
    def centred(x, weight):
        return (x - x.mean(0)).reshape(x.shape[0], 1, -1) @ weight

    ours, weight = torch.compile(centred, backend="tensorscript"), X.T.clone()
    for rows in (2, 3, 4):
        torch.testing.assert_close(ours(X[:rows].clone(), weight), centred(X[:rows], weight))
    assert len(graphs) == 2
    assert "(3, 4)" in str(graphs[-1].schema)


def test_numpy_is_not_left_to_dynamos_imitation():
    ours = torch.compile(lambda a, b: a / b, backend="tensorscript")
    with pytest.warns(UserWarning, match="jit compiles NumPy"):
        assert ours(np.arange(3), np.arange(1, 4)).dtype == np.float64


def test_a_function_transform_is_refused_by_name():
    ours = torch.compile(lambda x: torch.vmap(torch.sum)(x), backend="tensorscript")
    with pytest.raises(ts.CompileError, match="jit compiles them"):
        ours(X)
