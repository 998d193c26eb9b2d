"""The schedules as the compiler chooses them, on whole programs."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tensorscript as ts
from tensorscript.backends.cpu.compiler import compile_graph, kernel_text
from tensorscript.driver.capture import graph_of
from tensorscript.passes.pipeline import optimize


def assert_agrees(program, examples):
    fast = ts.compile(program, examples)
    with torch.no_grad():
        for arguments in examples:
            torch.testing.assert_close(fast(*arguments), program(*arguments), atol=1e-4, rtol=1e-4)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(4100, 64)

    def forward(self, tokens):
        return F.linear(self.words(tokens).tanh(), self.words.weight)


def test_a_tied_embedding_is_kept_once():
    model, examples = Tied(), [(torch.tensor([0, 17, 4099]),), (torch.tensor([31]),)]
    assert_agrees(model, examples)
    constants = compile_graph(ts.script(model).graph_for(*examples[0]).copy()).constants
    assert sum(array.nbytes for array in constants.values()) < 1.1 * model.words.weight.nbytes


@pytest.mark.parametrize(
    "sizes", [[(1, 24, 37)], [(2, 24, 37), (1, 12, 8)]], ids=["fixed", "dynamic"]
)
def test_layers_that_want_different_layouts(sizes):
    model = nn.Sequential(
        nn.Conv2d(3, 3, 3, padding=1, groups=3),
        nn.MaxPool2d(3, 1, 1),
        nn.Conv2d(3, 32, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(32, 32, 3, padding=1),
        nn.AvgPool2d(2),
        nn.Conv2d(32, 32, 3, padding=1, groups=32),
        nn.ConvTranspose2d(32, 16, 4, 2, 1),
        nn.Conv2d(16, 2, 3),
        nn.Sigmoid(),
    )
    assert_agrees(model, [(torch.randn(batch, 3, *space),) for batch, *space in sizes])


def sort_rows(x):
    return np.argsort(x, kind="stable")


def test_threads_sort_rows_apart():
    rng = np.random.default_rng(0)
    examples = [(rng.integers(0, 99, shape),) for shape in [(203, 300), (3, 50), (0, 4)]]
    fast = ts.compile(sort_rows, examples)
    for (x,) in examples:
        np.testing.assert_array_equal(fast(x), sort_rows(x))


class Adapted(nn.Module):
    def __init__(self):
        super().__init__()
        self.base, self.down, self.up = (
            nn.Parameter(torch.randn(*shape) / 9) for shape in [(256, 200), (4, 200), (256, 4)]
        )

    def forward(self, x):
        weight = self.base + self.up @ self.down
        return x @ (weight / weight.norm(dim=1, keepdim=True)).t()


def test_a_weight_that_is_derived_from_others_is_packed():
    model, examples = Adapted(), [(torch.randn(9, 200),), (torch.randn(1, 200),)]
    assert_agrees(model, examples)
    constants = compile_graph(ts.script(model).graph_for(*examples[0]).copy()).constants
    assert [array.shape for array in constants.values()] == [(16, 200, 16)]


def reorder(x):
    return x.transpose(1, 0, 3, 2).copy()


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_transposing_copies(dtype):
    shapes = [(2, 3, 70, 131), (1, 1, 16, 16), (3, 2, 5, 200), (2, 0, 20, 20)]
    examples = [(np.arange(np.prod(shape), dtype=dtype).reshape(shape),) for shape in shapes]
    assert "transpose" in kernel_text(ts.script(reorder).graph_for(*examples[0]))
    fast = ts.compile(reorder, examples)
    for (x,) in examples:
        np.testing.assert_array_equal(fast(x), reorder(x))


@pytest.mark.parametrize("heads", [None, 1, 6])
def test_grouped_attention_is_one_kernel(heads):
    def attend(queries, shared, mask):
        options = {"attn_mask": mask} if heads else {"is_causal": True}
        attention = torch.nn.functional.scaled_dot_product_attention
        return attention(queries, shared, shared * 2, enable_gqa=True, **options)

    examples = [
        (torch.randn(2, 6, n, 8), torch.randn(2, 2, n, 8), torch.randn(2, heads or 1, n, n))
        for n in (3, 20)
    ]
    optimize(graph := graph_of(attend, examples))
    assert "kernel attend" in kernel_text(graph)
    torch.testing.assert_close(ts.compile(graph)(*examples[1]), attend(*examples[1]))
