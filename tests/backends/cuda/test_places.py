"""Tensors that a program for a GPU moves to the host, and keeps or carries there."""

import pytest
import torch
from mock_gpu import pytorch
from torch.testing import assert_close

import tensorscript as ts


@pytest.fixture(scope="module", autouse=True)
def _gpu():
    with pytorch.with_gpu():
        yield


class Logger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.log, self.last = [torch.zeros(2)], torch.zeros(2)

    def forward(self, x):
        self.log.append(x.cpu())
        self.last = self.last + x.cpu()
        return x * 2


def test_what_is_stored_on_the_host_stays_there():
    x, plain = torch.ones(2).cuda(), Logger()
    compiled = ts.compile(Logger(), [(x,)])
    for _ in range(2):
        assert_close(compiled(x), plain(x))
    assert_close((compiled.log, compiled.last), (plain.log, plain.last))


def test_a_loop_is_not_told_that_what_it_carries_is_on_the_gpu():
    def program(x, n: int):
        y = x.cpu()
        for _ in range(n):
            y = y + y.is_cuda
        return y

    with pytest.raises(ts.CompileError, match="Ask before the loop"):
        ts.jit(program)(torch.ones(2).cuda(), 2)
