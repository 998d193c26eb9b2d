"""Differentiates a program's graph with the pass alone, and compares that with PyTorch."""

import numpy as np
import torch
from native_graphs import native

from tensorscript.backends.interpreter import Interpreter
from tensorscript.frontend.translate import build_graph
from tensorscript.ir import ops
from tensorscript.ir.analysis.verify import lint
from tensorscript.ir.builder import Builder
from tensorscript.ir.edit import structure
from tensorscript.ir.graph import plain_signature
from tensorscript.passes.autodiff import expand_derivatives, split, with_gradients
from tensorscript.passes.pipeline import optimize


def doubles(*shapes, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return tuple(torch.randn(it, dtype=torch.float64, generator=generator) for it in shapes)


def runner(graph, is_native=False):
    lint(graph.module)
    graph = graph.copy()
    optimize(graph)
    lint(graph.module)
    run = native(graph) if is_native else Interpreter(graph)
    return lambda leaves: list(run([_leaf(it) for it in leaves]))


def _leaf(value):
    return value.detach().numpy().copy() if torch.is_tensor(value) else value


def _floats(values):
    return [at for at, it in enumerate(values) if torch.is_tensor(it) and it.is_floating_point()]


def _tuple(found):
    return tuple(found) if isinstance(found, tuple | list) else (found,)


def _seeds(values, seed):
    found = doubles(*(it.shape for it in values), seed=seed)
    return [it.to(like.dtype) for it, like in zip(found, values, strict=True)]


def _gradients(outputs, inputs, seeds):
    pairs = [pair for pair in zip(outputs, seeds, strict=True) if pair[0].requires_grad]
    if not pairs:
        return [torch.zeros_like(it) for it in inputs]
    outputs, seeds = zip(*pairs, strict=True)
    return torch.autograd.grad(outputs, inputs, seeds, create_graph=True, materialize_grads=True)


def _assert_close(found, wanted, what):
    assert len(found) == len(wanted)
    for at, (mine, theirs) in enumerate(zip(found, wanted, strict=True)):
        tolerance = 1e-7 if theirs.dtype == torch.float64 else 1e-3
        assert mine.shape == theirs.shape, f"{what} {at}"
        np.testing.assert_allclose(
            mine, _leaf(theirs), tolerance, tolerance, err_msg=f"{what} {at}"
        )


class Case:
    """A program of tensors and numbers, and PyTorch's results for one call."""

    def __init__(self, program, *calls):
        self.graph = build_graph(program, calls)
        self.arguments = [
            it.clone().requires_grad_(it.is_floating_point()) if torch.is_tensor(it) else it
            for it in calls[0]
        ]
        results = _tuple(
            program(*(it.clone() if torch.is_tensor(it) else it for it in self.arguments))
        )
        self.count = len(results)
        self.positions = _floats(self.arguments), _floats(results)
        self.inputs = [self.arguments[at] for at in self.positions[0]]
        self.outputs = [results[at] for at in self.positions[1]]
        self.seeds = [it.requires_grad_() for it in _seeds(self.outputs, 1)]
        self.gradients = _gradients(self.outputs, self.inputs, self.seeds)

    def check_reverse(self, is_native=False):
        run = runner(with_gradients(self.graph, *self.positions), is_native)
        found = run([*self.arguments, *self.seeds])
        _assert_close([found[at] for at in self.positions[1]], self.outputs, "output")
        _assert_close(found[self.count :], self.gradients, "gradient")

    def check_split(self, is_native=False):
        parts = split(self.graph, *self.positions)
        tape = runner(parts.forward, is_native)(self.arguments)[self.count :]
        backward = runner(parts.backward, is_native)
        for _ in range(2):
            found = backward([*(self.arguments[at] for at in parts.kept), *tape, *self.seeds])
            _assert_close(found, self.gradients, "gradient from the tape")

    def check_second(self, is_native=False):
        first = with_gradients(self.graph, *self.positions)
        seeded = range(len(self.arguments), len(first.inputs))
        second = with_gradients(
            first, [*self.positions[0], *seeded], range(self.count, len(first.outputs))
        )
        again = _seeds(self.gradients, 2)
        found = runner(second, is_native)([*self.arguments, *self.seeds, *again])
        wanted = _gradients(self.gradients, [*self.inputs, *self.seeds], again)
        _assert_close(found[len(first.outputs) :], wanted, "second derivative")

    def check_forward(self, is_native=False):
        graph = self.graph.copy()
        end, inputs = (
            structure.terminator(graph.block),
            [graph.inputs[at] for at in self.positions[0]],
        )
        outputs = [graph.outputs[at] for at in self.positions[1]]
        given = [graph.block.insert_arg(it.type, len(graph.inputs)) for it in inputs]
        end.operands = Builder.before(end).add(
            ops.TangentOp,
            *outputs,
            *inputs,
            *given,
            types=[it.type for it in outputs],
            count=len(outputs),
        )
        structure.update_function_type(graph.entry)
        graph.schema = plain_signature(graph.entry)
        expand_derivatives(graph)
        tangents = _seeds(self.inputs, 3)
        found = runner(graph, is_native)([*self.arguments, *tangents])
        _assert_close(found, _gradients(self.gradients, self.seeds, tangents), "tangent")

    def check_all(self, is_native=False):
        self.check_reverse(is_native)
        self.check_split(is_native)
        self.check_second(is_native)
        self.check_forward(is_native)
