import pytest
import torch
from captured import graph_of
from conformance import assert_same
from torch import nn

import tensorscript as ts
from tensorscript.driver.capture import program_of
from tensorscript.runtime.program import Request


def test_batch_norms_fold_into_the_weights_before_them():
    layers = [nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 1, bias=False, groups=2)]
    layers += [nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(36, 5), nn.BatchNorm1d(5)]
    model, x = nn.Sequential(*layers), torch.randn(6, 2, 5, 5)
    with torch.no_grad():
        model(x * 3 + 1)
        graph = ts.Graph.of(graph_of(model.eval(), [(x,), (x[:2],)]))
        assert len(graph.find_all("ts.composite")) == 3
        ts.run_passes(graph, "ts-freeze")
        assert not graph.find("ts.composite")
        assert_same(graph(x), model(x))


class Tunable(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale, self.calls = 2.0, 0
        self.register_buffer("shift", torch.ones(3))

    def tune(self):
        self.scale += 1.0
        self.shift += 1.0

    def forward(self, x):
        self.calls += 1
        return x * self.scale + self.shift + self.calls


def test_state_that_is_only_read_becomes_constant():
    x = torch.ones(3)
    request = Request(methods={"forward": [(x,)], "tune": [()]})
    graph = ts.Graph.of(program_of(Tunable(), request).methods["forward"])
    assert len(graph.schema.state.keys) == 3
    ts.run_passes(graph, "ts-freeze")
    assert graph.schema.state.keys == ("calls",)
    assert [graph(x)[0].item() for _ in range(2)] == [4, 5]


def test_state_that_another_method_changes_is_not_frozen_silently():
    with pytest.raises(ts.ArgumentError, match="froze state"):
        ts.compile(Tunable(), [(torch.ones(3),)], methods=["forward", "tune"], passes="ts-freeze")
