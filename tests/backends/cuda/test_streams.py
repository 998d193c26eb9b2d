"""Programs that return generators, on a GPU."""

import pytest
import torch
from gpu_scenarios import used_bytes
from mock_gpu import pytorch
from stream_cases import CASES
from torch.testing import assert_close

import tensorscript as ts


@pytest.fixture(scope="module", autouse=True)
def _gpu():
    with pytorch.with_gpu():
        yield


@pytest.mark.parametrize("name", ["reuses_a_buffer", "accumulates", "multiplies_by_an_argument"])
def test_tensors_on_the_host_stay_shared(name):
    function, example, use = CASES[name]
    assert use(ts.compile(function, [example], target="cuda")) == use(function)


def walk(x, picks):
    total = x * 2
    for pick in picks:
        total += x[pick]
        yield total, total.cpu() + 1


def test_tensors_on_the_gpu_stay_there_and_are_freed():
    def seen(function):
        x, found = torch.arange(3.0).cuda(), []
        with pytest.raises(IndexError):
            for total, copy in function(x, [1, 2, 0, 3]):
                found.append((total.is_cuda, copy.is_cuda, total.cpu(), copy))
                total += x.add_(1)
        return found

    compiled = ts.compile(walk, [(torch.ones(3).cuda(), [0])])
    assert_close(seen(compiled), seen(walk))
    used = []
    for _ in range(8):
        next(compiled(torch.ones(3).cuda(), [0, 1]))
        used.append(used_bytes())
    assert used[-1] == used[2]
