"""Decompositions, and the back ends' rewrites as `tensorscript opt` runs them."""

import itertools

import numpy as np
import pytest
import torch
from onnx_models import graph_of

import tensorscript as ts
from tensorscript.backends.cpu import pipeline as cpu
from tensorscript.backends.interpreter import Interpreter
from tensorscript.cli import main
from tensorscript.driver import capture
from tensorscript.ir import ops
from tensorscript.passes.pipeline import DEFAULT_PIPELINE

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

EDGES = [0.0, -0.0, 0.1, -0.1, 1.0, -1.0, 2.5, -7.0, 6e4, 1e-7, np.inf, -np.inf, np.nan]
DECOMPOSED = [
    cls
    for cls in ops.OPERATIONS.values()
    if issubclass(cls, ops.ElementwiseOp) and cls.has_decomposition("float64")
]


def assert_decomposes(cls, calls, dtype):
    count = 1 if issubclass(cls, ops.UnaryOp) else 2
    graph = graph_of(lambda build, *given: [build.value(cls, *given[:count])], calls[0])
    rewritten = graph.copy()
    ts.run_passes(rewritten, "ts-decompose")
    assert not rewritten.find_all(cls.name)
    original, simpler = Interpreter(graph), Interpreter(rewritten)
    for arguments in calls:
        got, want = np.asarray(simpler(arguments)[0]), np.asarray(original(arguments)[0])
        np.testing.assert_allclose(got, want, 2 * np.finfo(dtype).eps, strict=True)
        assert (np.signbit(got) == np.signbit(want))[want == 0].all()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("cls", DECOMPOSED)
def test_a_decomposition_agrees_with_numpy(cls, dtype):
    edges = np.array(EDGES, dtype)
    assert_decomposes(cls, [[edges[:, None].copy(), edges]], dtype)


@pytest.mark.parametrize("cls", DECOMPOSED)
def test_a_decomposition_agrees_with_python(cls):
    assert_decomposes(cls, list(map(list, itertools.product(EDGES, repeat=2))), "float64")


def accumulates(x):
    y = x * 2
    y += x
    return y


def steps(xs, w):
    total = np.zeros(4)
    for t in range(len(xs)):
        total = np.tanh(total + xs[t] @ w)
    return total


def flattens(x):
    return (x + 1).T.reshape(-1)


def chooses(x):
    total = 0.0
    for item in x:
        total = total + item if item > 0 else total * item
    return total


def forks(x):
    return ts.wait(ts.fork(steps, x, x)) + 1


def stores(x):
    x[0] = x[1] // x[2]


SQUARE = np.linspace(-1, 1, 16).reshape(4, 4)


@pytest.fixture
def opt(tmp_path, capsys):
    """Gives a program's IR, and what the command makes of it."""

    def run(program, arguments, passes):
        graph = capture.graph_of(program, [arguments])
        ts.run_passes(graph, DEFAULT_PIPELINE)
        text = graph.text()
        (tmp_path / "in.mlir").write_text(text)
        assert main(["opt", str(tmp_path / "in.mlir"), "-p", passes]) == 0
        return text, capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    ("name", "program", "arguments"),
    [
        ("cpu-whole-writes", accumulates, (SQUARE,)),
        ("cpu-batch-matmuls", steps, (np.ones((200, 4)), SQUARE)),
        ("cpu-copy-before-reshape", flattens, (SQUARE,)),
        ("cpu-if-conversion", chooses, (np.linspace(-1, 1, 50),)),
        ("cpu-outline-forks", forks, (SQUARE,)),
    ],
)
def test_opt_runs_one_rewrite_of_the_cpu(opt, name, program, arguments):
    before, after = opt(program, arguments, name)
    assert after != before
    np.testing.assert_allclose(ts.Graph.parse(after)(*arguments), program(*arguments))


def test_only_opt_reads_the_cpus_own_operations(opt, tmp_path, capsys):
    def attends(scores, values):
        return scores.softmax(-1) @ values

    _, after = opt(attends, (torch.ones(32, 32), torch.ones(32, 16)), "cpu-pipeline")
    assert "native.attend" in after
    (tmp_path / "out.mlir").write_text(after)
    assert main(["opt", str(tmp_path / "out.mlir")]) == 0
    assert capsys.readouterr().out == after
    assert main(["opt", str(tmp_path / "out.mlir"), "-p", "cpu-pipeline"]) == 1
    assert "cannot be checked" in capsys.readouterr().err
    with pytest.raises(ts.Error, match=r"native\.attend"):
        ts.Graph.parse(after)


def test_the_cpus_pipeline_is_its_passes_in_order(opt):
    names = ",".join(name for name in cpu.PASSES if name != "cpu-pipeline")
    assert opt(forks, (SQUARE,), names) == opt(forks, (SQUARE,), "cpu-pipeline")


@pytest.mark.parametrize(
    ("back_end", "left"),
    [("cpu", {"ts.write", "ts.floor_div"}), ("relax", {"ts.floor_div"}), ("onnx", set())],
)
def test_a_pipeline_leaves_only_what_its_back_end_has(opt, back_end, left):
    _, after = opt(stores, (SQUARE.copy(),), f"{back_end}-pipeline")
    assert {name for name in ("ts.write", "ts.floor_div") if f"{name}(" in after} == left
