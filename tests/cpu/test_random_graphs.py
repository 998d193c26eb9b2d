import pytest
from native_graphs import assert_agrees
from random_graphs import random_graph

from tensorscript.backends.cpu import tir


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
@pytest.mark.parametrize("seed", range(50, 400))
def test_many_random_graphs(seed):
    assert_agrees(*random_graph(seed))
