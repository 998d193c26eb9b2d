"""Checks that analysis removes, sizes that it finds, and work that leaves loops."""

import numpy as np
import pytest
import torch
from captured import graph_of
from graph_text import FLOATS, transformed

import tensorscript as ts
from tensorscript.passes.pipeline import optimize


def graph_for(program, *examples):
    return ts.Graph.of(graph_of(program, examples))


def optimised(program, *examples):
    graph = graph_for(program, *examples)
    optimize(graph)
    graph.lint()
    np.testing.assert_allclose(graph(*examples[0]), program(*examples[0]), rtol=1e-5)
    return graph


def in_loops(graph, kind):
    return [op for loop in graph.find_all("ts.loop") for op in loop.walk() if op.name == kind]


def neighbours(x):
    total = 0.0
    for i in range(1, len(x) - 1):
        for j in range(i):
            total += x[i + 1] * x[j] - x[i - j]
    return total


def counts_up(x):
    i, total = 0, 0.0
    while i < len(x):
        total += x[i]
        i += 2
    return total


def bisects(x):
    low, high = 0, len(x)
    while low < high:
        middle = (low + high) // 2
        if x[middle] < 0.5:
            low = middle + 1
        else:
            high = middle
    return low


def smooths(x):
    for _ in range(len(x)):
        x = np.concatenate([x[:1], x[:-2] + x[2:] - x[1:-1], x[1:][-1:]])
    return x


def follows_order(x):
    order, total = np.argsort(x), 0.0
    while len(order):
        total += x[order].sum()
        order = order[1:][x[order[1:]] > 0.2]
    return total


def follows_pointers(x):
    pointers = [np.argsort(x * i) for i in range(1, len(x))]
    return sum(x[p][0] for p in pointers if len(p))


def keeps_a_cache(x):
    cache, fresh = x[:0], x
    for _ in range(len(x)):
        cache = np.concatenate([cache, fresh])
        fresh = (cache * x).sum(keepdims=True)
        x = np.concatenate([x, fresh])
    return x


@pytest.mark.parametrize(
    "program",
    [keeps_a_cache, neighbours, counts_up, bisects, smooths, follows_order, follows_pointers],
)
def test_loops_keep_no_checks(program):
    graph = optimised(program, (np.linspace(0, 1, 7),), (np.ones(3),))
    assert graph.find("ts.loop") and not in_loops(graph, "ts.check")


def test_a_check_that_can_fail_stays():
    def reads_too_far(x):
        total = 0.0
        for i in range(len(x)):
            total += x[i + 1]
        return total

    graph = graph_for(reads_too_far, (np.ones(2),), (np.ones(3),))
    optimize(graph)
    with pytest.raises(IndexError):
        graph(np.ones(4))


def test_a_broadcast_is_checked_once():
    def residual(x, y):
        for scale in (1.0, 2.0, 3.0):
            x = (x * scale + y) * x
        return x

    graph = optimised(residual, (np.ones(2), np.ones(2)), (np.ones(3), np.ones(3)))
    assert len(graph.find_all("ts.check")) == 1
    assert graph(np.ones(1), np.ones(5)).shape == graph(np.ones(5), np.ones(1)).shape == (5,)


def test_invariant_work_leaves_a_loop_only_where_it_is_safe():
    def program(x, y, n):
        total = np.float64(0)
        for _ in range(n):
            scratch = np.exp(x)
            scratch += total
            total += np.tanh(x).sum() + scratch.sum() + np.sqrt(y[3])
        return total

    graph = optimised(program, (np.ones(2), np.ones(4), 2), (np.ones(3), np.ones(5), 2))
    assert (
        not in_loops(graph, "ts.tanh") and in_loops(graph, "ts.exp") and in_loops(graph, "ts.sqrt")
    )
    assert graph(np.ones(2), np.ones(1), 0) == 0


def test_work_on_an_absent_argument_stays_behind_its_check():
    def program(x, n):
        total = 0.0
        for _ in range(n):
            total += float(np.tanh(x).sum())
        return total

    assert optimised(program, (np.ones(2), 2), (None, 0))(None, 0) == 0


def grows(x, extra, steps: int):
    for _ in range(steps):
        x = torch.cat([x, x[:1]])
    kept = x[x[:, 0] > 0] if steps > 2 else x[:0]
    return x.t() @ x, torch.cat([extra, extra[::2]]), x, kept


def grows_graph():
    return graph_for(
        grows, (torch.ones(2, 3), torch.ones(4), 1), (torch.ones(5, 4), torch.ones(2), 1)
    )


def sizes_of(graph):
    return [graph.tensor_info(value).sizes for value in graph.outputs]


def test_sizes_follow_from_symbols_and_from_examples():
    graph = grows_graph()
    graph.propagate_shapes(sizes={"x": (2, "d"), "extra": ("n",)})
    square, joined, _, kept = sizes_of(graph)
    assert square == ("d", "d") and "n" in joined[0] and kept[1] == "d"
    assert graph.tensor_info(graph.outputs[3]).symbols - {"d", "n"}
    graph.propagate_shapes([(torch.ones(2, 3), torch.ones(5), 0)])
    assert sizes_of(graph)[:2] == [(3, 3), (8,)]
    with pytest.raises(ts.ArgumentError):
        graph(torch.ones(2, 4), torch.ones(5), 0)


def test_the_shape_graph():
    graph = grows_graph()
    graph.propagate_shapes(sizes={"x": (2, None)})
    assert graph.shape_graph()((2, 3), (5,), 4) == ((3, 3), (8,), (6, 3), (None, 3))
    graph.propagate_shapes(sizes={"extra": (5,)})
    assert not graph.shape_graph().find("ts.floor_div")


def test_a_certain_mismatch_names_its_line():
    def product(a, b):
        return a @ b

    graph = graph_for(product, (np.ones((2, 2)),) * 2, (np.ones((3, 3)),) * 2)
    before = str(graph)
    with pytest.raises(ts.CompileError, match="sizes 3 and 4") as failure:
        graph.propagate_shapes(sizes={"a": ("n", 3), "b": (4, "m")})
    assert failure.value.source.strip() == "return a @ b" and str(graph) == before


def test_a_mismatch_in_text_is_reported():
    text = """(%x: f32["n"])
        %twice = ts.concat(%x, %x) {axis = 0} : f32[?]
        %one = ts.full(#1.0, #1) : f32[1]
        %odd = ts.concat(%twice, %one) {axis = 0} : f32[?]
        %sum = ts.add(%odd, %twice) : f32[?]
        return %sum"""
    with pytest.raises(ts.CompileError, match=r"2\*n \+ 1"):
        transformed(text, "ts-shapes", (FLOATS,))


def doubled(x, trips):
    for _ in range(min(len(x), trips)):
        x = np.tile(x, 2)
    return x


@pytest.mark.parametrize("trips", [1, 2])
@pytest.mark.parametrize("width", [0, 2])
def test_a_carried_size_that_changes_stays_out_of_the_type(trips, width):
    def program(x):
        x[2] = 1  # From here on, the number of trips is known.
        return doubled(x, trips)

    graph = optimised(program, (np.ones((3, width)),), (np.ones((4, width)),))
    assert graph(np.ones((5, width))).shape == (5, width << trips)
