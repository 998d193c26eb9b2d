"""Random graphs of views, writes, lists, branches and loops, against the interpreter."""

import numpy as np
import pytest
import random_graphs
import random_writes
from onnx_models import check_graph


def seeds(quick, slow):
    return [*range(quick), *(pytest.param(n, marks=pytest.mark.slow) for n in range(quick, slow))]


@pytest.mark.parametrize("seed", seeds(25, 80))
def test_shared_memory(seed):
    check_graph(random_writes.random_graph(seed), *map(random_writes.arguments, range(4)))


@pytest.mark.parametrize("seed", seeds(25, 80))
def test_shapes_and_dtypes(seed):
    graph, arguments = random_graphs.random_graph(seed)
    check_graph(graph, [v.copy() if isinstance(v, np.ndarray) else v for v in arguments])
