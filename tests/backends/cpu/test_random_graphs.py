import aliasing_graphs
import numpy as np
import pytest
from native_graphs import assert_agrees, assert_same, native
from random_graphs import random_graph

from tensorscript.backends.interpreter import Interpreter
from tensorscript.backends.native import tir
from tensorscript.passes.pipeline import optimize


@pytest.mark.parametrize("seed", range(40))
def test_random_graph_agrees_with_the_interpreter(seed):
    assert_agrees(*random_graph(seed))


@pytest.mark.parametrize("target", ["x86-64-v2", "x86-64-v3"])
@pytest.mark.parametrize("seed", range(40, 50))
def test_random_graph_with_narrower_vectors(seed, target):
    if not tir.TARGETS[target].features <= tir.host_target().features:
        pytest.skip(f"this processor cannot run {target}")
    assert_agrees(*random_graph(seed), target=target)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(50, 80))
def test_many_random_graphs(seed):
    assert_agrees(*random_graph(seed))


def _seen_by_caller(runner, seed):
    arguments = aliasing_graphs.random_arguments(seed)
    try:
        results = runner(arguments)
    except ValueError as error:
        results = [str(error)]
    seen = [*results, *arguments]
    flat = [item for value in seen for item in (value if isinstance(value, list) else [value])]
    arrays = [value for value in flat if isinstance(value, np.ndarray)]
    return [seen, [[bool(np.shares_memory(a, b)) for a in arrays] for b in arrays]]


@pytest.mark.parametrize("seed", range(12))
def test_results_and_arguments_share_memory_as_on_the_interpreter(seed):
    graph = aliasing_graphs.random_graph(seed)
    if seed % 2:
        optimize(graph)
    runner = native(graph)
    for call in range(10):
        assert_same(_seen_by_caller(runner, call), _seen_by_caller(Interpreter(graph), call))
