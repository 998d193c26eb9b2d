"""The front end leaves well-known functions, and the places where gradients stop, in the graph."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tensorscript as ts
from tensorscript.frontend.translate import build_graph
from tensorscript.ir import ops
from tensorscript.ir.analysis.gradient_flow import passed_on
from tensorscript.ir.analysis.verify import lint
from tensorscript.ir.types import TensorType
from tensorscript.passes.pipeline import optimize
from tensorscript.passes.sizes.shapes import Shapes

L = torch.linalg


def matrix(size):
    return torch.rand(size, size, dtype=torch.float64) + torch.eye(size) * size


def graph_of(program, *sizes):
    graph = ts.Graph.of(build_graph(program, [(matrix(size),) for size in sizes]))
    lint(graph.module)
    return graph


def composites(graph, name):
    return [op for op in graph.module.walk() if ops.composite_name(op) == name]


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x


PROGRAMS = {
    "solve": (lambda a: L.solve(a, a.T), 1),
    "inv": (lambda a: L.inv(a) + len(a), 1),
    "complex_inv": (lambda a: L.inv(a * 1j), 2),
    "det": (lambda a: L.det(a), 1),
    "cholesky": (lambda a: L.cholesky(a @ a.T), 1),
    "lu": (lambda a: L.lu_factor(a)[0], 2),
    "qr": (lambda a: L.qr(a).R, 2),
    "eigh": (lambda a: L.eigvalsh(a), 2),
    "rms_norm": (lambda a: F.rms_norm(a, [len(a)], a[0]), 1),
    "attention": (lambda a: F.scaled_dot_product_attention(a, a, a, a > 0.5, scale=2), 1),
    "stop_gradient": (lambda a: a.detach() * a, 1),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_function_is_named_until_the_passes_run(name):
    program, result_count = PROGRAMS[name]
    graph, a = graph_of(program, 3, 4), matrix(3)
    (op,) = composites(graph, name)
    assert sum(isinstance(it.type, TensorType) for it in op.results) == result_count
    Shapes(strict=True).run(graph)
    torch.testing.assert_close(graph(a), program(a))
    optimize(graph)
    assert not composites(graph, name)
    torch.testing.assert_close(graph(a), program(a))


def test_a_function_that_only_has_a_gradient_leaves_no_work():
    graph = graph_of(lambda a: Reverse.apply(a) + a, 2)
    (op,) = graph.find_all("ts.custom_gradient")
    assert graph.find("ts.add").operands[0] is op.results[0]
    optimize(graph)
    assert [op.name for op in graph.block.ops] == ["ts.add", "func.return"]


def test_operands_go_by_name():
    def attend(a):
        return F.scaled_dot_product_attention(a * 2, a, a + 1, is_causal=True)

    graph = graph_of(attend, 4)
    (op,) = composites(graph, "attention")
    assert op.operand("key") is graph.inputs[0]
    assert "mask" not in op.named_operands()
    assert op.settings() == {"scale": 0.5, "is_causal": True, "is_grouped": False}


def test_a_failure_inside_is_raised_and_can_be_caught():
    def caught(a):
        try:
            return np.linalg.inv(a)
        except np.linalg.LinAlgError:
            return a + 1

    singular = np.zeros((2, 2))
    assert ts.script(caught)(singular).tolist() == [[1, 1], [1, 1]]
    with pytest.raises(np.linalg.LinAlgError):
        ts.script(lambda a: np.linalg.inv(a))(singular)


def test_a_write_through_a_detached_tensor_reaches_its_source():
    def bump(a):
        b = a * 2
        b.detach().add_(1)
        return b

    inner, a = graph_of(bump, 2), matrix(2)
    for run in (inner, ts.script(lambda a: inner(a))):
        torch.testing.assert_close(run(a), bump(a))


def unrecorded(a):
    with torch.no_grad():
        weights = (a * 2).softmax(-1)
        turned = (a + 1).t()
        for _ in range(len(a)):
            weights = weights * a
    return a * 3, weights, turned, a.data, a.detach().t()


def test_gradients_reach_the_results_that_they_do_in_pytorch():
    graph = graph_of(unrecorded, 2, 3)
    edges = [
        edge
        for op in graph.module.walk()
        if ops.composite_name(op) != "stop_gradient" and not isinstance(op, ops.SizeOp)
        for edge in passed_on(op)
    ]
    reached = set(graph.inputs)
    while new := {target for source, target in edges if source in reached} - reached:
        reached |= new
    wanted = [result.requires_grad for result in unrecorded(matrix(2).requires_grad_())]
    assert [value in reached for value in graph.outputs] == wanted
