"""A call with state takes the fast path, and does there what Python does."""

import contextlib
import copy
import io
import threading

import numpy as np
import pytest
import torch

import tensorscript as ts
from tensorscript.ir.signature import calling


class Numbers:
    def __init__(self):
        self.calls, self.level, self.is_odd = 0, 0.0, False
        self.total, self.seen = np.float64(0), np.zeros(3)

    def __call__(self, x, scale=-1.0):
        self.calls += 1
        self.level *= scale
        self.is_odd = not self.is_odd
        self.total = self.total + x.sum()
        self.seen += x
        if x[0] < 0:
            raise ValueError("negative")
        return x * self.calls, self.level


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 3)
        self.hidden = torch.zeros(3)

    def forward(self, x):
        self.hidden = torch.tanh(self.layer(x) + self.hidden)
        return self.hidden


class Delay:
    """It keeps its argument, a view of it, or a weight, and gives what it kept before."""

    def __init__(self, make):
        self.kept, self.start = make([0.0, 0.0, 0.0]), make([7.0, 8.0, 9.0])

    def __call__(self, x, way: int):
        old = self.kept
        if way == 0:
            self.kept = x
        elif way == 1:
            self.kept = x[1:]
        elif way == 2:
            self.kept = self.start
        return old


def _reloaded(program, examples):
    file = io.BytesIO()
    ts.compile(program, examples).save(file)
    return ts.load(io.BytesIO(file.getvalue()))


WAYS = pytest.mark.parametrize(
    "build", [ts.compile, _reloaded, lambda it, _: ts.jit(it)], ids=["compile", "load", "jit"]
)


@pytest.fixture
def forbid_general_calls(monkeypatch):
    def forbidden(*args):
        raise AssertionError("the call took the general path")

    return lambda: monkeypatch.setattr(calling, "run_flat", forbidden)


@WAYS
def test_numbers_and_arrays_in_the_state(build, forbid_general_calls):
    x, python = np.arange(3.0), Numbers()
    program = build(Numbers(), [(x, 2.0)])
    program(x), python(x)
    forbid_general_calls()
    for arguments, keywords in ((x, -2.0), {}), ((x,), {}), ((), {"scale": -1.0, "x": x}):
        assert repr(program(*arguments, **keywords)) == repr(python(*arguments, **keywords))
    program.calls = python.calls = 40
    for it in program, python:
        with pytest.raises(ValueError, match="negative"):
            it(x - 1)
    assert repr({name: getattr(program, name) for name in vars(python)}) == repr(vars(python))


@WAYS
@torch.no_grad()
def test_a_stored_tensor_is_the_one_that_is_returned(build, forbid_general_calls):
    x, python = torch.ones(3), Recurrent()
    program = build(copy.deepcopy(python), [(x,)])
    program(x), python(x)
    forbid_general_calls()
    results = [program(x), program(x)]
    assert results[1] is program.hidden
    torch.testing.assert_close(results, [python(x), python(x)])
    torch.testing.assert_close(program(program.hidden), python(python.hidden))


@pytest.mark.parametrize("make", [np.array, torch.tensor])
def test_the_state_shares_what_python_shares(make, forbid_general_calls):
    x, program = make([1.0, 2.0, 3.0]), ts.jit(Delay(make))
    program(x, 3)
    forbid_general_calls()
    program(x, 0)
    assert program.kept is x
    assert program(x, 1) is x
    x[2] = 5.0
    del x
    assert program(make([0.0]), 2).tolist() == [2.0, 5.0]
    assert program.kept is program.start


def test_a_tensor_that_needs_gradients_leaves_the_fast_path():
    program = ts.jit(Recurrent())
    program(torch.ones(3))
    assert program(torch.ones(3)).requires_grad


@WAYS
def test_calls_from_many_threads_take_turns(build):
    x = np.arange(3.0)
    program = build(Numbers(), [(x, 2.0)])
    threads = [threading.Thread(target=lambda: [program(x) for _ in range(200)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (program.calls, program.total) == (800, 2400)


class Streaming(torch.nn.Module):
    """Its state starts as None or as an empty tensor, and may go back to that."""

    def __init__(self):
        super().__init__()
        self.cell, self.pair, self.tail, self.gain = torch.nn.LSTMCell(3, 2), None, None, 1

    def forward(self, x, is_last: bool):
        self.pair = self.cell(x, self.pair)
        whole = x if self.tail is None else torch.cat([self.tail, x])
        result, self.tail, self.gain = self.pair[0] + whole.sum(), whole[-2:], self.gain * 0.5
        if is_last:
            self.pair, self.tail, self.gain = None, None, 1
        return result * self.gain


@WAYS
@torch.no_grad()
def test_optional_state_and_tuples_in_it(build, forbid_general_calls):
    x, python = torch.ones(1, 3), Streaming()
    program = build(copy.deepcopy(python), [(x, False)])
    program(x, False), python(x, False)
    forbid_general_calls()
    for step in range(6):
        torch.testing.assert_close(program(x * step, step == 2), python(x * step, step == 2))
        for name in ("pair", "tail", "gain"):
            assert type(getattr(program, name)) is type(getattr(python, name))
            torch.testing.assert_close(getattr(program, name), getattr(python, name))


class Window(torch.nn.Module):
    """Two of its entries share memory, and it gives or writes one of them on request."""

    def __init__(self):
        super().__init__()
        self.whole, self.tail, self.count = torch.zeros(4), torch.zeros(2), 0
        self.register_buffer("total", torch.zeros(()))

    def forward(self, x, way: int):
        self.count += 1
        self.total += self.whole.sum()
        if way == 0:
            self.whole = torch.cat([self.tail, x])
            self.tail = self.whole[2:]
        elif way == 1:
            self.tail += 1
        elif way == 2:
            return self.tail
        elif way == 3:
            self.whole = self.whole * 2
            raise ValueError("after a store")
        elif way == 4:
            self.tail = x
        return self.tail * 2


@torch.no_grad()
def test_a_parked_state_is_what_python_has():
    python, ways = Window(), np.random.default_rng(0).choice([0, 0, 0, 1, 1, 2, 3, 4, 5, 6], 400)
    program, parked = ts.compile(Window(), [(torch.ones(2), 0)]), 0
    for step, way in enumerate(ways.tolist()):
        results = []
        for it in program, python:
            with contextlib.suppress(ValueError):
                results.append(it(torch.full((2,), step % 7.0), way))
            if way == 2:
                assert results[-1] is it.tail
            elif way == 6:
                it.whole[3] = -1.0
        assert len(results) != 1 and (not results or torch.equal(*results))
        parked += program.state.parking[0] is not None
    assert parked > 100
    for copied in program, copy.deepcopy(program):
        for name in "whole", "tail", "count", "total":
            torch.testing.assert_close(getattr(copied, name), getattr(python, name))
