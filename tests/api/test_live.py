"""A live program follows its weights, globals, code and settings."""

import copy
import functools
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_equal
from torch import nn
from torch.testing import assert_close

import tensorscript as ts

TABLE, LAYERS, OFFSET = np.arange(3.0), [np.ones(3), np.ones(3)], 1
HERE = sys.modules[__name__]


@pytest.fixture
def compiles():
    graphs = []
    remove = ts.on_compile(graphs.append)
    yield graphs
    remove()


def helper(x, power=2):
    return x**power


def other_helper(x, power=2):
    return x - power


def uses_globals(x):
    for layer in LAYERS:
        x = x * layer
    return helper(x + TABLE) + OFFSET


def walk(n):
    return TABLE[n % 3] + walk(n - 1) if n else TABLE[0]


class Network(nn.Module):
    gain = 2.0

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))

    def activate(self, x):
        return x.relu()

    def forward(self, x):
        return self.activate(self.layers(x)) * self.gain


@pytest.mark.parametrize("live", [ts.script, ts.jit])
def test_arrays_are_written_and_replaced_without_compiling(live, compiles, monkeypatch):
    monkeypatch.setattr(HERE, "TABLE", np.arange(3.0))
    fast, x = live(uses_globals), np.ones(3)
    for change in (
        lambda: None,
        lambda: TABLE.fill(4),
        lambda: monkeypatch.setattr(HERE, "TABLE", TABLE * 2),
        lambda: monkeypatch.setattr(HERE, "LAYERS", [layer + 1 for layer in LAYERS]),
        lambda: LAYERS.__setitem__(0, np.full(3, 7.0)),
    ):
        change()
        assert_equal(fast(x), uses_globals(x))
    assert len(compiles) == 1


def test_globals_and_helpers_are_followed(monkeypatch):
    fast, x = ts.script(uses_globals), np.ones(3)
    for change in (
        (HERE, "OFFSET", 5),
        (HERE, "TABLE", np.ones((2, 3), np.float32)),
        (HERE, "LAYERS", [TABLE, TABLE]),
        (HERE, "LAYERS", [np.ones(3), np.full(3, 2.0)]),
        (helper, "__defaults__", (3,)),
        (helper, "__code__", other_helper.__code__),
        (HERE, "helper", np.negative),
    ):
        fast(x)
        monkeypatch.setattr(*change)
        assert_equal(fast(x), uses_globals(x))


def test_a_recursive_function_reads_the_current_array(monkeypatch):
    fast = ts.script(walk)
    assert fast(5) == walk(5)
    monkeypatch.setattr(HERE, "TABLE", TABLE + 10)
    assert fast(5) == walk(5)


def test_a_number_that_keeps_changing_stops_compiling(compiles, monkeypatch):
    def shifted(n):
        return n + OFFSET

    fast = ts.jit(shifted)
    for step in range(6):
        monkeypatch.setattr(HERE, "OFFSET", step)
        assert fast(1) == 1 + step
    assert len(compiles) == 3


@pytest.mark.parametrize("live", [ts.script, ts.jit])
def test_a_module_follows_its_weights_and_mode(live, compiles):
    model, x = Network().eval(), torch.randn(4, 3)
    fast, first = live(model), model.layers[0]

    def step():
        model(x).sum().backward()
        torch.optim.SGD(fast.parameters(), lr=0.5).step()

    for change in (
        lambda: None,
        lambda: setattr(first.weight, "data", torch.randn(3, 3)),
        lambda: first.weight.data.mul_(3),
        lambda: fast.load_state_dict(Network().state_dict()),
        step,
        lambda: setattr(first, "bias", nn.Parameter(torch.randn(3))),
        fast.train,
        fast.eval,
        fast.train,
    ):
        change()
        plain = copy.deepcopy(model)
        with torch.no_grad():
            assert_close(fast(x), plain(x))
        assert_close(model.state_dict(), plain.state_dict())
    assert len(compiles) == 2


def test_a_module_follows_its_class_hooks_and_layers(monkeypatch):
    model, x = Network().eval(), torch.randn(4, 3)
    fast = ts.script(model)
    for change in (
        lambda: monkeypatch.setattr(Network, "gain", 3.0),
        lambda: setattr(model, "gain", 4.0),
        lambda: monkeypatch.setattr(Network, "activate", lambda self, x: -x),
        lambda: model.layers[0].register_forward_hook(lambda module, args, y: y + 1),
        lambda: model.layers.append(nn.Tanh()),
        lambda: nn.utils.parametrize.register_parametrization(model.layers[0], "bias", nn.Tanh()),
    ):
        fast(x)
        change()
        assert_close(fast(x), model(x))


@pytest.mark.parametrize("live", [ts.script, ts.jit])
def test_a_returned_weight_is_the_weight(live):
    layer, phases = nn.Linear(2, 2), torch.ones(2, dtype=torch.complex64)

    def weights():
        return layer.weight, TABLE, phases

    assert list(map(id, live(weights)())) == list(map(id, weights()))


def test_the_default_dtype_is_followed():
    def ones(n):
        return torch.ones(n) / 3

    fast = ts.script(ones)
    assert fast(2).dtype == torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert_close(fast(2), ones(2))
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    ("setting", "affected", "unaffected", "message"),
    [
        (lambda: np.errstate(all="raise"), np.ones(2), torch.ones(2), "floating-point errors"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(setting, affected, unaffected, message):
    fast = ts.script(helper)
    fast(affected)
    with setting():
        assert fast(unaffected).sum() == 2
        with pytest.raises(ts.CompileError, match=message):
            fast(affected)
        with pytest.raises(ts.CompileError, match=message):
            ts.compile(helper, [(affected,)])
    assert fast(affected).sum() == 2


def with_default_scale(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        kwargs.setdefault("scale", 3.0)
        return function(*args, **kwargs), len(args), list(kwargs)

    return wrapper


@with_default_scale
def scaled(x, scale=None, shift=0.0):
    return x * scale + shift


def test_a_decorator_sees_the_call_as_it_was_made():
    fast = ts.script(scaled)
    for args, kwargs in [
        ((1.0,), {}),
        ((), {"x": 1.0}),
        ((1.0,), {"scale": 2.0, "shift": 1.0}),
        ((1.0,), {"shift": 1.0, "scale": 2.0}),
    ]:
        assert fast(*args, **kwargs) == scaled(*args, **kwargs)


def test_a_compiled_decorator_takes_only_calls_like_the_examples():
    fast = ts.compile(scaled, [(1.0,)])
    assert fast(2.0) == scaled(2.0)
    with pytest.raises(ts.ArgumentError):
        fast(x=2.0)


def test_a_hook_sees_the_call_as_it_was_made():
    layer, x = nn.Linear(2, 2), torch.ones(2)
    layer.register_forward_hook(lambda module, args, y: y + len(args))
    fast = ts.script(layer)
    assert_close(fast(x), layer(x))
    assert_close(fast(input=x), layer(input=x))
