"""Programs that reach one schedule each, against the interpreter."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conformance import assert_same

import tensorscript as ts
from tensorscript.backends.cpu.compiler import compile_graph, kernel_text
from tensorscript.backends.runtime.unpacking import unpacked
from tensorscript.frontend.translate import build_graph
from tensorscript.passes.pipeline import optimize


def optimised(program, examples):
    graph = build_graph(program, examples)
    optimize(graph)
    return graph


def assert_runs_alike(program, calls, target="cpu"):
    compiled, script = ts.compile(program, calls[:2], target=target), ts.script(program)
    for call in calls:
        assert_same(compiled(*call), script(*call))


def heads(rows, keys, width=24, dtype=torch.float32):
    generator = torch.Generator().manual_seed(rows + keys)
    shapes = (2, rows, 9), (2, keys, 9), (2, keys, width), (rows, keys)
    return tuple(torch.randn(shape, generator=generator, dtype=dtype) for shape in shapes)


def biased(q, k, v, bias):
    weights = (q @ k.transpose(1, 2) * 0.5 + bias).softmax(-1)
    return (weights @ v).transpose(0, 1).flatten(1)


def causal(q, k, v, bias):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True) + 1


def masked(q, k, v, bias):
    return F.scaled_dot_product_attention(q, k, v, bias)


def shared_keys(q, k, v, bias):
    return (q[:, :1] @ k[0].t()).softmax(-1) @ v[0]


@pytest.mark.parametrize(
    ("program", "width", "dtype", "target"),
    [
        (masked, 16, torch.float32, "cpu"),
        (biased, 24, torch.float32, "cpu"),
        (causal, 80, torch.float32, "x86-64-v3"),
        (shared_keys, 40, torch.float64, "cpu"),
    ],
)
@pytest.mark.slow
def test_attention(program, width, dtype, target):
    sizes = [(7, 19), (101, 600), (1, 70), (3, 1), (5, 0), (200, 64)]
    calls = [heads(rows, keys, width, dtype) for rows, keys in sizes]
    q, k, v, bias = heads(6, 530, width, dtype)
    bias[0], bias[1, :520], bias[2, 525], bias[3, 2] = -np.inf, -np.inf, np.inf, np.nan
    bias[4, 520:] += 200
    assert "ts_attend_" in kernel_text(optimised(program, calls[:2]))
    assert_runs_alike(program, [*calls, (q, k, v, bias)], target)


def kept_weights(q, k, v, bias):
    weights = (q @ k.transpose(1, 2)).softmax(-1)
    scores = bias * 2
    bias.zero_()
    return weights @ v, weights, scores.softmax(-1) @ v[0]


def test_attention_leaves_what_others_read_or_write():
    compiled = ts.compile(kept_weights, [heads(7, 19), heads(4, 30)])
    assert_same(compiled(*heads(5, 40)), kept_weights(*heads(5, 40)))


def wrapped(u, shift):
    around = np.roll(u, shift, 0) + np.roll(np.roll(u, -1, 1), 1, 0) - 2 * u
    edges = np.concatenate([u[:, :1], -u, np.exp(u[:, 2:])], 1).sum(1)
    u[:] = np.roll(u, 1, 1)
    return around, edges


@pytest.mark.parametrize("target", ["cpu", "x86-64-v3"])
def test_joins_are_read_in_place(target):
    def calls():
        sizes = [(5, 37, 1), (3, 4, -2), (1, 1, 0), (40, 16, 7)]
        return [(np.random.default_rng(0).random((n, m)), shift) for n, m, shift in sizes]

    compiled = ts.compile(wrapped, calls()[:2], target=target)
    for ours, theirs in zip(calls(), calls(), strict=True):
        assert_same(compiled(*ours), wrapped(*theirs))
        assert_same(ours, theirs)


class Tied(torch.nn.Module):
    def __init__(self, dtype):
        super().__init__()
        self.table = torch.nn.Parameter(torch.randn(2100, 130).to(dtype).float())

    def forward(self, tokens):
        return F.linear(self.table[tokens], self.table)


@pytest.mark.parametrize(
    ("dtype", "size"), [(torch.bfloat16, 2), (torch.float16, 2), (torch.float32, 4)]
)
def test_weights_take_half_the_room_only_if_nothing_is_lost(dtype, size):
    model, calls = Tied(dtype), [(torch.tensor([2099]),), (torch.arange(20) * 97,)]
    code = compile_graph(optimised(model, calls))
    ((name, packed),) = code.constants.items()
    assert packed.itemsize == size
    restored = unpacked(packed, code.metadata["unpack"][name]["steps"])
    np.testing.assert_array_equal(restored, model.table.detach().numpy(), strict=True)
    assert_runs_alike(model, calls)


def test_sorting_keys_that_differ_only_in_their_last_bits():
    def order(keys):
        return np.argsort(keys, kind="stable")

    rng = np.random.default_rng(0)
    clusters = rng.integers(-2, 2, 3000) << 60 | rng.integers(0, 3, 3000) << 30
    calls = [(clusters | rng.integers(0, 50, 3000),), (clusters[:70],), (np.ones(99, "int64"),)]
    assert_runs_alike(order, calls)


def best_of_each(scores, steps):
    best, place = (scores[:, :, None] + steps).max(1)
    return best, place, (scores.exp() * scores.sigmoid()).cumsum(1), scores.argmin(1)


@pytest.mark.parametrize(("states", "target"), [(21, "cpu"), (100, "cpu"), (21, "x86-64-v3")])
def test_reductions_of_odd_lengths_find_the_first_nan(states, target):
    scores, steps = torch.randn(4, states), torch.randn(states, states)
    unusual = scores.clone()
    unusual[0, [3, states - 1]], unusual[1], unusual[2, -2:] = np.nan, -np.inf, np.inf
    assert_runs_alike(
        best_of_each, [(scores, steps), (scores[:3], steps), (unusual, steps)], target
    )


@pytest.mark.parametrize("target", ["cpu", "x86-64-v3"])
@pytest.mark.slow
def test_an_inverted_residual_block(target):
    nn = torch.nn
    layers = [nn.Conv2d(8, 150, 1), nn.Conv2d(150, 150, 5, 2, 2, groups=150), nn.MaxPool2d(3, 1, 1)]
    model = nn.Sequential(*layers, nn.Conv2d(150, 70, 1))
    calls = [(torch.randn(1, 8, *size),) for size in [(23, 37), (3, 2), (14, 14)]]
    assert_runs_alike(model, calls, target)


class Branches(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.narrow, self.wide = torch.nn.Conv2d(16, 20, 1), torch.nn.Conv2d(16, 16, 3, padding=1)

    def forward(self, x, a):
        joined = torch.cat([self.narrow(x).relu(), x, self.wide(x)], 1)
        larger = F.interpolate(joined, scale_factor=2.0, mode="bilinear")
        return F.avg_pool2d(larger, 3), torch.cat(
            [a @ a.t(), (a.t() @ a)[:1, :1].expand(len(a), 1)], 1
        )


@pytest.mark.slow
def test_products_and_convolutions_store_into_a_join():
    calls = [(torch.randn(1, 16, n, 12), torch.randn(n, 40)) for n in (9, 20, 2)]
    assert_runs_alike(Branches(), calls)
