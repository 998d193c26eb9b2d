"""Python programs that meet one of the back end's rules, and the cases that the rule must leave."""

import copy
import pickle

import numpy as np
import pytest
import torch
from conformance import assert_same

import tensorscript as ts
from tensorscript.backends.cpu import tir
from tensorscript.backends.cpu.compiler import compile_graph, kernel_text
from tensorscript.backends.cpu.processor import Cpu
from tensorscript.backends.native.host.program import Program
from tensorscript.backends.runtime.fast_path.fast_call import decline, direct_calls
from tensorscript.backends.runtime.native import NativeRunner
from tensorscript.frontend.translate import build_graph
from tensorscript.ir import ops
from tensorscript.passes.legalize.inline import inline_composites
from tensorscript.passes.loops.batch_matmuls import batch_products
from tensorscript.passes.memory.whole_writes import rename_whole_writes
from tensorscript.passes.pipeline import optimize


def optimised(program, *examples):
    graph = build_graph(program, list(examples))
    optimize(graph)
    inline_composites(graph)
    return graph


def outcome(program, arguments):
    try:
        return program(*arguments)
    except (IndexError, ValueError) as error:
        return type(error).__name__


def assert_matches_python(program, calls):
    """`calls` makes the argument tuples, afresh each time, so that they may overlap."""
    compiled = ts.compile(program, calls()[:2])
    for ours, theirs in zip(calls(), calls(), strict=True):
        assert_same(outcome(compiled, ours), outcome(program, theirs))
        assert_same(ours, theirs)


def smooth(out, x, shift, count):
    for i in range(count):
        if x[i] > 3:
            out[i] = x[i + shift] - x[i]
            out[i] += i
        elif i % 2:
            out[i] = 2 * out[i]


def test_a_scalar_loop_runs_in_vectors_only_where_that_changes_nothing():
    def calls():
        x, y, z, w = (np.arange(100.0) % 7 for _ in range(4))
        fixed = np.frombuffer(bytes(800))
        return [
            (np.ones(50), x, 1, 37),
            (np.ones(60), x[:90], 0, 5),
            (np.ones(50), x, -3, 40),
            (np.ones(50), x, 70, 50),
            (np.ones(30), x, 1, 50),
            (np.ones(150)[::-3], x[::2], 2, 41),
            (y[1:], y, 0, 90),
            (z, z, 1, 90),
            (w[50:], w, 1, 45),
            (fixed, x, 1, 40),
            (np.ones(50), x, 2**62, 40),
        ]

    assert_matches_python(smooth, calls)
    assert "float64x" in kernel_text(optimised(smooth, *calls()[:2]))


def recurrences(x, table):
    for i in range(1, len(x)):
        x[i] = x[i - 1] + x[i]
    for i in range(len(x)):
        table[0] += x[i]
    for i in range(len(x)):
        if i > 0:
            table[i] = x[i - 1]


def test_a_scalar_loop_whose_trips_depend_on_each_other():
    assert_matches_python(recurrences, lambda: [(np.ones(n), np.zeros(n)) for n in (40, 3, 100)])


def relax(table, weights, rows, columns):
    for i in range(2, rows):
        for j in range(2, columns):
            ahead = table[i + 1, j - 2] - table[i - 2, j + 1] + table[i, j + 1]
            table[i, j] = (table[i, j - 1] + table[i - 1, j] + ahead * weights[j]) % 7


def blur(out, image, rows, columns):
    for i in range(1, rows):
        for j in range(columns):
            out[i, j] = image[i - 1, j] + 2 * image[i, j + 1] + i * j


@pytest.mark.parametrize("program", [relax, blur])
def test_two_nested_scalar_loops(program):
    def calls():
        def table(rows, columns):
            return np.random.default_rng(rows).integers(0, 7, (rows, columns))

        def case(first, rows, columns, second=None):
            second = table(30 + rows, 31 + columns) if second is None else second
            return first, second[0] if program is relax else second, rows, columns

        shared = table(20, 20)
        return [
            *(case(table(n + 1, m + 1), n, m) for n, m in [(11, 10), (12, 30), (13, 17), (4, 9)]),
            case(table(30, 25).T[::-1], 24, 29),
            case(table(15, 15), 15, 14),
            case(table(15, 15), 14, 15),
            case(shared, 19, 19, shared[3:] if program is relax else shared),
        ]

    assert_matches_python(program, calls)


def test_a_table_of_neighbours_is_filled_in_strips():
    examples = [(np.ones((n, n + 1), "int64"), np.ones(n, "int64"), 3, 3) for n in (5, 6)]
    assert "_strip_" in kernel_text(optimised(relax, *examples))


def eliminate(a, first, second):
    a[first, 1:] -= 2 * a[second, :-1]
    a[:, 0] = a[::-1, 1]


def test_rows_are_written_in_place_only_when_they_are_apart():
    def calls():
        sizes = [(3, 0, 1), (4, 2, 2), (300, 1, 0)]
        return [(np.arange(n * n * 1.0).reshape(n, n), i, j) for n, i, j in sizes]

    assert_matches_python(eliminate, calls)


def interleaved(points):
    x, y = points[:, 0], points[:, 2]
    turned = torch.stack([x - y, x + y], -1).flip(0)
    return turned, (points * 2).t().contiguous(), points.sum(1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8, torch.int64])
def test_elements_that_lie_a_few_apart(dtype):
    lengths = (100, 7, 16, 33, 1)
    assert_matches_python(
        interleaved, lambda: [(torch.arange(3 * n).view(n, 3).to(dtype),) for n in lengths]
    )


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.read, self.recall = torch.nn.Linear(40, 48), torch.nn.Linear(48, 48)

    def forward(self, xs):
        state = xs.new_zeros(xs.size(0), 48)
        for t in range(xs.size(1)):
            state = torch.tanh(self.read(xs[:, t]) + self.recall(state))
        return state


def test_the_products_of_all_steps_are_done_before_the_loop():
    model, calls = Recurrent(), [(torch.randn(b, t, 40),) for b, t in [(2, 9), (3, 4), (1, 0)]]
    graph = optimised(model, *calls[:2])
    batch_products(graph)
    in_loop = [isinstance(op.parent_op(), ops.LoopOp) for op in graph.find_all("ts.matmul")]
    assert in_loop == [False, True]
    with torch.no_grad():
        assert_matches_python(model, lambda: copy.deepcopy(calls))


def normalised(x, skip):
    y = torch.tanh(x * 2)
    y += skip
    return torch.softmax(torch.nn.functional.layer_norm(y.relu_(), [70]), -1)


def test_a_chain_of_row_reductions_and_whole_writes_is_one_kernel():
    calls = [(torch.randn(n, 70), torch.randn(70)) for n in (5, 300)]
    graph = optimised(normalised, *calls)
    rename_whole_writes(graph)
    placements = Program(graph, Cpu(tir.host_target())).placements
    computed = [
        op for op in graph.module.walk() if isinstance(op, ops.ElementwiseOp | ops.ReduceOp)
    ]
    tensors = [op.result for op in computed if op.result.type.name == "ts.tensor"]
    assert [value for value in tensors if placements[value].name == "MEMORY"] == [*graph.outputs]
    assert_matches_python(normalised, lambda: copy.deepcopy(calls))


def scaled(x, y, factor):
    return x * factor + y, len(x) > 2


def short_way_in(graph):
    """It gives NotImplemented for what it leaves to the general way."""
    runner = NativeRunner(compile_graph(graph.copy()))
    bind = direct_calls(runner, graph.schema)
    call = bind((), None, decline) if bind else decline
    return lambda args, **kwargs: call(args, kwargs)


def test_the_short_way_in_takes_only_what_was_compiled():
    x, names = np.arange(5.0), {"x": {0: "n"}, "y": {0: "n"}}
    graph = build_graph(scaled, [(x, x, 2)], names)
    call = short_way_in(graph)
    for values in (x, x[::-2], np.arange(9000.0)):
        assert_same(call((values, values, 3)), (values * 4, len(values) > 2))
    others = [(x, x[1:], 1), (x, x, 1.0), (x, x, True), (x, x, 2**70), (x, x), (x, [1.0], 1)]
    others += [(x, x.astype(dtype), 1) for dtype in ("float32", ">f8")]
    others += [(x, x[None], 1), (x, np.zeros(5, "f8,f4")["f0"], 1), (x, x, 1, 1)]
    assert all(call(arguments) is NotImplemented for arguments in others)
    assert call((x, x, 1), factor=2) is call((x, x), y=x) is call((x,), factor=1) is NotImplemented
    assert_same(call((x,), factor=3, y=-x), (x * 2, True))
    assert_same(call((pickle.loads(pickle.dumps(x)), x, 1)), (x * 2, True))


def doubled(x):
    x *= 2


def test_the_short_way_in_reads_tensors_as_pytorch_does():
    graph = build_graph(doubled, [(torch.ones(3, 2),), (torch.ones(4, 2),)])
    call = short_way_in(graph)
    x = torch.arange(12.0).view(2, 6)
    assert call((x.t()[1::2],)) is None
    assert x[0].tolist() == [0, 2, 2, 6, 4, 10]
    ones = torch.ones(3, 2)
    others = [ones._neg_view(), ones.to_sparse(), ones.to("meta"), ones.t(), ones[0], ones.numpy()]
    assert all(call((other,)) is NotImplemented for other in others)


def advanced(x, steps=2):
    x += steps
    return x, x.sum(), steps


def test_the_short_way_in_passes_an_argument_back():
    call, x = short_way_in(build_graph(advanced, [(np.ones(3), 1)])), np.zeros(6)[::2]
    same, total, steps = call((x,))
    assert same is x
    assert (x.tolist(), total, steps) == ([2, 2, 2], 6, 2)
