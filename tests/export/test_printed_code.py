"""From a graph back to source, to a method and to observers."""

import gc

import numpy as np
import pytest
import torch
from conformance import assert_same
from torch import nn

import tensorscript as ts


def decay(x, steps: int, rate=0.5):
    kept = []
    while steps > 0:
        x = torch.tanh(x @ x.t()) * rate if x.sum() > 0 else x.flip(0).cumsum(1)
        kept.append(x[0])
        steps -= 1
    return torch.stack(kept), steps


def test_the_code_reads_like_the_program_and_is_plain_python():
    script, x = ts.script(decay), torch.randn(3, 3)
    code = script.graph_for(x, 2).code
    check = ts.FileCheck().check("import torch").check("def decay(x, steps, rate=0.5):")
    check.check("while ").check("if ").check("torch.tanh(").check(".append(").run(code)
    names = {}
    exec(code, names)
    for start in x, -x.abs():
        assert_same(names["decay"](start, 3), decay(start, 3))


def test_the_code_keeps_its_weights_alive():
    model, x = nn.Linear(20, 20), torch.randn(20)
    code, want = ts.script(model).graph_for(x).code, model(x).detach()
    del model
    gc.collect()
    assert_same(ts.define(code).Linear(x), want)
    with pytest.raises(ts.CompileError, match="does not contain"):
        ts.define(code.replace("prim.weight(", "prim.weight(-"))


class Host(nn.Module):
    def forward(self, x):
        scaled, count = self.step(x[1:], 2)
        return scaled + count


def test_a_graph_becomes_a_method():
    weight = torch.randn(3, 30)
    graph = ts.script(lambda x, n: (x @ weight * n, n + 1)).graph_for(torch.ones(2, 3), 1)
    script, x = ts.script(Host()), torch.randn(3, 3)
    script.step = graph
    assert_same(script.step(x[1:], 1)[0], x[1:] @ weight)
    assert_same(script(x), x[1:] @ weight * 2 + 3)
    with pytest.raises(TypeError, match="size 3, not 2"):
        script(torch.ones(4, 3))
    with pytest.raises(ts.CompileError, match="the graph takes x"):
        script(x.double())


def test_a_hook_sees_each_compiled_graph():
    seen, script = [], ts.script(lambda x: x + 1)
    remove = ts.on_compile(seen.append)
    try:
        assert [script(1), script(2), script(1.5)] == [2, 3, 2.5]
    finally:
        remove()
    script(np.ones(2))
    assert [str(graph.schema.result) for graph in seen] == ["int", "float"]


def counted(x, n):
    for _ in range(n):
        start = ts.time_point()
        x = np.tanh(x)
        ts.bump("steps")
        ts.bump("size", len(x))
        ts.bump("seconds", ts.time_point() - start)
    return x


def test_counters_reach_the_logger_and_cost_nothing_without_one():
    script, counters = ts.script(counted), ts.Counters(size="average")
    previous = ts.set_logger(counters)
    try:
        script(np.ones(4), 3)
        script(np.ones(8), 1)
    finally:
        assert ts.set_logger(previous) is counters
    assert (counters["steps"], counters["size"]) == (4, 5) and counters["seconds"] > 0
    assert not script.graph_for(np.ones(4), 3).find("ts.python_call")
