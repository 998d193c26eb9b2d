"""A model's host code stays cold, and the weights that helper threads pack come back whole."""

import re

import numpy as np
import pytest

import tensorscript as ts
from tensorscript.backends.cpu.compiler import kernel_text
from tensorscript.backends.cpu.kernels.matmul import packing
from tensorscript.frontend.translate import build_graph
from tensorscript.passes.pipeline import optimize


@pytest.mark.parametrize(("width", "is_cold"), [(8, False), (1024, True)])
def test_a_loop_of_large_products_leaves_the_host_cold(width, is_cold):
    weight = np.ones((width, width), "float32")

    def decode(x, steps):
        rows = [x]
        for _ in range(steps):
            x = (x - x.max()) @ weight
            rows.append(x)
        return np.stack(rows)

    optimize(graph := build_graph(decode, [(weight[0], 3)]))
    assert bool(re.search(r"cold function \w*main", kernel_text(graph))) == is_cold


@pytest.mark.parametrize(("width", "is_hidden"), [(64, False), (2048, True)])
def test_only_a_nest_beside_large_products_skips_the_optimiser(width, is_hidden):
    weight = np.ones((64, width), "float32")
    optimize(graph := build_graph(lambda x: (x * 2) @ weight @ weight.T, [(weight[:, :64],)]))
    text = kernel_text(graph)
    assert re.findall(r"(?m)^(direct )?function ts_loops", text)[-1] == "direct " * is_hidden
    assert "direct function ts_tile" in text


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("kept_bits", [0xFFFFFFFF, 0xFFFF0000])
def test_a_weight_packed_in_pieces_is_the_same_weight(order, kept_bits, monkeypatch):
    monkeypatch.setattr(packing, "_PIECE_ITEMS", 20_000)
    drawn = np.random.default_rng(0).standard_normal((300, 250), "float32")
    weight = np.asarray((drawn.view("uint32") & kept_bits).view("float32"), order=order)
    x = np.ones((2, 300), "float32")
    fast = ts.compile(lambda x: x @ weight, [(x,)])
    np.testing.assert_allclose(fast(x), x @ weight, atol=1e-3)
    (kept,) = fast.graph.weights.values()
    np.testing.assert_array_equal(kept, weight)
