"""`ts.compile(..., backend="relax")` keeps the default back end's conventions."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import random_writes
import torch
from conformance import assert_same, assert_same_call, check
from relax_programs import each_program

import tensorscript as ts

on_relax = partial(ts.compile, backend="relax")


def check_calls(program, make_calls):
    compiled = on_relax(program, make_calls()[:2])
    for plain, given in zip(make_calls(), make_calls(), strict=True):
        assert_same_call(program, compiled, plain, given)


@pytest.mark.slow
@each_program
def test_conformance(case):
    check(case, on_relax)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_random_aliasing(seed):
    graph = random_writes.random_graph(seed)
    compiled = on_relax(graph)
    for call in range(3):
        plain, given = random_writes.arguments(call), random_writes.arguments(call)
        random_writes.assert_same(compiled(*given), ts.Graph.of(graph)(*plain))
        random_writes.assert_same(given, plain)


def test_writes_before_an_exception_remain(capsys):
    def spend(budget, spent: list[int], count: int):
        for day in range(count):
            budget[0] -= 2
            spent.append(day)
            print("day", day)
            if budget[0] < 0:
                raise ValueError("overdrawn", day)
        return budget

    compiled = on_relax(spend, [(np.ones(2), [1], 1)])
    budget, spent = np.array([3.0, 1.0]), []
    with pytest.raises(ValueError, match=r"\('overdrawn', 1\)"):
        compiled(budget, spent, 5)
    assert (budget.tolist(), spent) == ([-1, 1], [0, 1])
    assert capsys.readouterr().out == "day 0\nday 1\n"
    assert compiled(budget, spent, 0) is budget


def test_tensors_in_a_list_are_written_in_place():
    def decay(weights):
        for weight in weights:
            weight *= 0.5

    first = np.ones(2)
    on_relax(decay, [([first],), ([first, first],)])([first, np.ones(2), np.ones(2)])
    assert first.tolist() == [0.5, 0.5]


def test_overlapping_written_arguments_are_refused():
    def shift(x, y):
        x += 1
        return y.sum()

    x = np.zeros(4)
    compiled = on_relax(shift, [(x[:3], x[:3].copy())])
    with pytest.raises(ts.ArgumentError, match="shares memory"):
        compiled(x[:3], x[1:])
    assert not x.any()


def test_reductions_of_nothing():
    def program(x):
        return x.sum(0), x.prod(0), (x > 0).all(0), x.T @ x, np.flatnonzero(x[:, 0] > 2)

    check_calls(program, lambda: [(np.arange(2.0 * n).reshape(n, 2),) for n in (2, 3, 0)])


def test_sorting_is_stable_and_puts_nan_last():
    def program(x):
        return x.sort(stable=True), x.sort(stable=True, descending=True).indices, x.argmax(1)

    row = torch.tensor([2, torch.nan, -0.0, 0.0, 2, -torch.inf, torch.nan, 1, 2, 0, 1])
    check_calls(program, lambda: [(torch.stack([row, -row])[:, :n],) for n in (11, 4, 1, 8)])


def test_layers_keep_nan_and_precision():
    def program(x, image):
        normed = torch.nn.functional.layer_norm(x + 1000, (4,), torch.ones(4), torch.zeros(4))
        return normed, x.softmax(1), x.relu(), torch.max_pool2d(image, 2, padding=1)

    x = torch.tensor([[0.25, -0.5, 1, 0.75], [torch.nan, 1, 2, 3], [-torch.inf] * 4])
    check_calls(program, lambda: [(x, x[None, None]), (x[:2], x[None, None])])


def test_deep_recursion_is_an_error_and_not_a_crash():
    def depth(n: int) -> int:
        return 0 if n == 0 else 1 + depth(n - 1)

    compiled = on_relax(lambda n: depth(n), [(3,)])
    assert compiled(500) == 500
    with pytest.raises(ts.LimitError, match="recursion"):
        compiled(100_000)
    previous = threading.stack_size(512 << 10)
    with ThreadPoolExecutor(1) as pool:
        shallow, deep = (pool.submit(compiled, n) for n in (20, 500))
    threading.stack_size(previous)
    assert shallow.result() == 20
    assert isinstance(deep.exception(), RecursionError)


def test_a_limit_keeps_its_class():
    compiled = on_relax(lambda n: n * n, [(3,)])
    with pytest.raises(ts.LimitError):
        compiled(2**40)


def test_a_long_dot_product_keeps_its_digits():
    check_calls(lambda x: x @ x, lambda: [(torch.full((n,), 0.1),) for n in (2, 3, 50_000)])


def test_state_survives_an_archive(tmp_path):
    class Running(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.calls = torch.nn.Linear(2, 2), 0
            self.register_buffer("total", torch.zeros(2))

        def forward(self, x):
            self.calls += 1
            self.total += self.layer(x).detach()
            return self.total / self.calls

    model, x = Running(), torch.ones(2)
    compiled = on_relax(model, [(x,)])
    assert_same(compiled(x), model(x))
    compiled.save(tmp_path / "running.tsa")
    assert_same(ts.load(tmp_path / "running.tsa")(2 * x), model(2 * x))


def test_random_numbers_are_refused_with_the_line():
    def noisy(x):
        return x + torch.rand(2)

    with pytest.raises(ts.CompileError, match="random numbers") as caught:
        on_relax(noisy, [(torch.ones(2),)])
    assert "torch.rand(2)" in caught.value.source


def test_the_default_back_end_loads_without_tvm(tmp_path):
    ts.compile(lambda x: x + 1, [(np.ones(2),)]).save(tmp_path / "plain.tsa")
    code = (
        "import sys, tensorscript as ts; ts.load('plain.tsa');"
        "print({'tvm', 'torch', 'xdsl'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path) == b"set()\n"


def test_tensors_that_are_always_empty_keep_their_sizes():
    def hollow(x, flag):
        found = x.abs() if flag else x[None] > 0
        return found, (x[:0] + 1)[None].triu(1), torch.ones(2, 0)

    check_calls(hollow, lambda: [(torch.ones(1, 4), flag) for flag in (True, False)])
