"""Each kind of kernel, on the mock GPU, and how few launches and waits programs need."""

import copy

import mock_gpu
import pytest
import torch
from conformance import seeded
from gpu_programs import CASES

import tensorscript as ts
from tensorscript.backends.cuda import compiler


@pytest.fixture(scope="module")
def gpu():
    return mock_gpu.install()


def outcome(function, arguments):
    try:
        return function(*arguments)
    except IndexError:
        return None


def assert_close(got, want):
    for one, other in zip(
        *(it if isinstance(it, tuple) else [it] for it in (got, want)), strict=True
    ):
        if other is None or isinstance(other, str):
            assert one == other
        else:
            tolerance = 2e-2 if getattr(other, "itemsize", 4) == 2 else 1e-4
            torch.testing.assert_close(one, other, rtol=tolerance, atol=tolerance, equal_nan=True)


@pytest.mark.parametrize("name", CASES)
def test_kernels_agree_with_python(gpu, name):
    program, make_calls = CASES[name]
    calls = seeded(make_calls)
    compiled = ts.compile(program, copy.deepcopy(calls[:2]), target="cuda")
    for number, arguments in enumerate(calls):
        plain = copy.deepcopy(arguments)
        with gpu.set_to(backwards=number % 2):
            assert_close(outcome(compiled, arguments), outcome(program, plain))
        assert_close(arguments, plain)


def follow(table, start, steps: int):
    seen = torch.zeros(len(table), dtype=torch.bool)
    place = start
    for _ in range(steps):
        seen[place.item()] = True
        place = table[place.item()].clone()
    return seen


def test_an_index_that_comes_from_data_is_not_waited_for(gpu):
    table, start = torch.randperm(50), torch.tensor(3)
    compiled = ts.compile(follow, [(table, start, 2)], target="cuda")
    counts = []
    for steps in (1, 40):
        with gpu.counting() as counted:
            assert torch.equal(compiled(table, start, steps), follow(table, start, steps))
        counts.append(counted)
    assert counts[0]["waits"] == counts[1]["waits"]
    assert counts[1]["launches"] < 10
    with pytest.raises(IndexError, match="index 50 is out of bounds"):
        compiled(torch.full((50,), 50), start, 5)


def test_equal_nests_share_one_function():
    def layers(x, scales):
        for scale in scales.unbind():
            x = torch.softmax(x * scale, 1) @ x
        return x

    def text(count):
        return compiler.kernel_text(
            ts.script(layers).graph_for(torch.ones(4, 4), torch.ones(count))
        )

    assert text(3).count("__device__") == text(6).count("__device__")
