import copy
import io
import pickle

import numpy as np
import pytest
import torch
from onnx_models import check
from torch import nn

import tensorscript as ts

CALLS = [(torch.randn(rows, 4),) for rows in (2, 3, 1, 7)]


def assert_agrees(traced, program, calls=CALLS):
    for args in calls:
        with torch.no_grad():
            torch.testing.assert_close(traced(*args), program(*args))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 4))

    def encode(self, x):
        return self.layers[0](x).view(x.shape[0], 2, -1)

    def forward(self, x):
        return eval("self.layers(x) + x.mean(0)")


@ts.script
def halved(x):
    while x.abs().max() > 0.1:
        x = x / 2
    return x


def test_a_function_needs_no_source():
    function = eval("lambda x: (x * 2).relu().reshape(-1)[: x.shape[0]]")
    traced = ts.trace(function, CALLS[:2])
    assert [parameter.name for parameter in traced.schema.parameters] == ["x"]
    assert_agrees(traced, function)
    assert len(traced.graphs) == 1


def test_a_module_shares_its_weights():
    module = Encoder().eval()
    traced = ts.trace(module, CALLS[:2])
    assert isinstance(traced, Encoder)
    assert "layers.0.weight" in traced.graph.weights
    traced.load_state_dict(Encoder().state_dict())
    assert_agrees(traced, module)
    assert_agrees(traced.forward, module)
    assert_agrees(traced.encode, module.encode)


def test_a_single_method():
    module = Encoder().eval()
    traced = ts.trace(module.encode, CALLS[:2])
    assert "layers.0.weight" in traced.graph.weights
    assert_agrees(traced, module.encode)


def test_a_numpy_function():
    function = eval("lambda x: np.maximum(x, 0).sum(0) * 2")
    calls = [(np.arange(rows * 2.0).reshape(rows, 2) - 2,) for rows in (2, 3, 5)]
    assert_agrees(ts.trace(function, calls[:2]), function, calls)


def test_a_scripted_callee_keeps_its_loop():
    def outer(x):
        return halved(x * 3) + 1

    traced = ts.trace(outer, CALLS[:2])
    assert len(traced.graph.find_all("ts.loop")) == 1
    assert_agrees(traced, outer, [*CALLS, (torch.full((2, 4), 1e6),)])


class Repeated(nn.Module):
    def __init__(self):
        super().__init__()
        self.step = ts.trace(Encoder().eval(), CALLS[:2])

    def forward(self, x):
        for _ in range(len(x)):
            x = self.step(x).tanh()
        return x


def test_a_script_calls_a_trace():
    module = Repeated()
    script = ts.script(module)
    assert_agrees(script, module)
    assert "step.layers.0.weight" in script.graph.weights


def test_a_branch_on_data_is_refused_with_its_line():
    def branching(x):
        if x.sum() > 0:
            return x
        return -x

    with pytest.raises(ts.CompileError, match=r"ts\.script") as caught:
        ts.trace(branching, CALLS[:2])
    assert caught.value.source.strip() == "if x.sum() > 0:"


def test_a_number_from_a_tensor_is_not_frozen():
    def scaled(x):
        return x * x.max().item()

    assert_agrees(ts.trace(scaled, CALLS[:2]), scaled)


def test_a_branch_on_a_size_is_kept():
    def padded(x):
        return x[:2] if x.shape[0] > 2 else x + 1

    assert_agrees(ts.trace(padded, CALLS[:2]), padded)


def test_a_trace_is_copied_and_pickled():
    traced = ts.trace(Encoder().eval(), CALLS[:2])
    for twin in copy.deepcopy(traced), pickle.loads(pickle.dumps(traced)):
        assert_agrees(twin, traced)
        assert twin.layers[0].weight is not traced.layers[0].weight


@pytest.mark.slow
def test_a_trace_is_compiled_saved_and_exported():
    module, file = Encoder().eval(), io.BytesIO()
    traced = ts.trace(module, CALLS[:2])
    assert_agrees(ts.compile(traced, CALLS[:2]), module)
    traced.save(file)
    assert_agrees(ts.load(io.BytesIO(file.getvalue())), module)
    with torch.no_grad():
        check(traced, *CALLS)
    assert ts.verify(traced, CALLS).ok


@pytest.mark.parametrize(("program", "examples"), [(3, CALLS), (abs, []), (abs, CALLS[0])])
def test_bad_arguments(program, examples):
    with pytest.raises(ts.ArgumentError):
        ts.trace(program, examples)
