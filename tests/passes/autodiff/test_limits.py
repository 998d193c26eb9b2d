"""What a derivative costs, what it does with Python's floats, and what is refused."""

import math

import numpy as np
import pytest
import torch
from derivatives import Case, doubles

import tensorscript as ts
from tensorscript.backends.interpreter import Interpreter
from tensorscript.frontend.translate import build_graph
from tensorscript.ir import ops
from tensorscript.ir.analysis.origins import is_allocated
from tensorscript.passes.autodiff import expand_derivatives, split, with_gradients
from tensorscript.passes.pipeline import optimize


def gradient_graph(program, *calls):
    graph = with_gradients(build_graph(program, calls), [0], [0])
    optimize(graph)
    return graph


def test_small_writes_to_a_large_array_cost_their_own_size():
    def recurrence(x, count: int):
        y = x.copy()
        for at in range(count):
            y[at + 1] = np.sin(y[at]) * y[at + 1]
        return y.sum()

    x, allocated = np.ones(10_000), []

    def observe(value, held):
        allocated.append(np.size(held) if is_allocated(value) else 0)

    Interpreter(gradient_graph(recurrence, (x, 3)), observe)([x, 100, np.ones(())])
    assert sum(allocated) < 4 * x.size


def test_the_tape_has_only_what_the_backward_pass_reads():
    def program(x, count: int):
        for _ in range(count):
            x = (x * 2 + 1).tanh() - 3
        return x

    parts = split(build_graph(program, [(*doubles(5), 3)]), [0], [0])
    x, count = np.ones(5), 7
    tape = Interpreter(parts.forward)([x, count])[1:]
    assert sum(it.size for it in tape if isinstance(it, np.ndarray)) == x.size * count


def test_the_trips_of_a_loop_share_the_product_for_a_weight():
    def recurrent(weight, h, count: int):
        for _ in range(count):
            h = h + (h @ weight).tanh() * 0.01
        return h

    weight, h = (it.numpy() for it in doubles((8, 8), (2, 8)))
    graph, shapes = gradient_graph(recurrent, (*doubles((8, 8), (2, 8)), 3)), []

    def observe(value, held):
        if isinstance(value.owner, ops.MatmulOp):
            shapes.append(held.shape)

    _, found = Interpreter(graph, observe)([weight, h, 300, h])
    assert shapes.count(weight.shape) == 2
    leaf = torch.tensor(weight, requires_grad=True)
    recurrent(leaf, torch.tensor(h), 300).backward(torch.tensor(h))
    np.testing.assert_allclose(found, leaf.grad, 1e-4)


def energy(points):
    total, terms = 0.0, []
    for i in range(len(points)):
        for j in range(i):
            distance = math.sqrt(((points[i] - points[j]) ** 2).sum())
            if distance < 2:
                total += 1 / distance
                terms.append(distance * total)
    return total + np.array(terms).sum() + terms[-1] * points[0].tolist()[1]


def repeated_stores(points):
    table = np.zeros(4)
    table[np.array([1, 3, 1])] = points[0] ** 2
    return (table * np.arange(4)).sum()


@pytest.mark.parametrize("program", [energy, repeated_stores])
def test_numpy_gradients_agree_with_differences(program):
    points, direction = (it.numpy() for it in doubles((5, 3), (5, 3)))
    graph = gradient_graph(program, (points,), (points[:4],))
    _, found = Interpreter(graph)([points, np.ones(())])
    ahead, behind = (program(points + step * direction) for step in (1e-6, -1e-6))
    assert (found * direction).sum() == pytest.approx((ahead - behind) / 2e-6, 1e-6)


def swapping(x, spare):
    old, new = x.copy(), spare
    for _ in range(len(x)):
        new[:] = np.sin(old) + new * old
        old, new = new, old
    return old * 1


def test_a_tape_serves_again_when_another_argument_is_written():
    x, spare, seed = (it.numpy() for it in doubles(3, 3, 3))
    parts = split(build_graph(swapping, [(x, spare), (x[:2], spare[:2])]), [0], [0])
    given = [x, spare.copy()]
    taken = [*(given[at] for at in parts.kept), *Interpreter(parts.forward)(given)[1:], seed]
    ahead, behind = (swapping(x + step, spare.copy()) for step in (1e-6, -1e-6))
    for _ in range(2):
        (found,) = Interpreter(parts.backward)(taken)
        np.testing.assert_allclose(found, seed * (ahead - behind) / 2e-6, 1e-6)


def through_bits(x):
    return x.view(np.int64).copy().view(np.float64).sum()


def through_earlier_trips(x):
    with torch.enable_grad():
        x = h = x.detach().requires_grad_()
        total = torch.zeros_like(x)
        for _ in range(len(x)):
            h = (h * x).sin()
            total += torch.autograd.grad(h.sum(), x, retain_graph=True)[0]
    return total


def test_an_operation_without_a_rule_is_named_with_its_line():
    with pytest.raises(ts.CompileError, match=r"ts\.bitcast.* no derivative") as raised:
        gradient_graph(through_bits, (np.ones(3),))
    assert "x.view" in raised.value.source


def test_a_gradient_through_earlier_trips_is_refused():
    graph = build_graph(through_earlier_trips, [doubles(3), doubles(4)])
    with pytest.raises(ts.CompileError, match="earlier trips") as raised:
        expand_derivatives(graph)
    assert "autograd.grad" in raised.value.source


def zeros_in_a_branch(x, n):
    root = x.sqrt()
    return (root * x).sum() if n else x.sum()


def zeros_in_a_loop(x, n):
    roots = [x.sqrt()]
    for _ in range(n):
        roots.append(roots[-1] * x)
    return roots[-1].sum() if n else x.sum()


def skipped_product(x, n):
    product = (x.detach().log()[:, None] @ x[None]).softmax(1)
    return product[0, 0] + x.sum() if n else x.sum()


@pytest.mark.parametrize("program", [zeros_in_a_branch, zeros_in_a_loop, skipped_product])
def test_nan_comes_only_from_a_path_that_is_taken(program):
    for n in 0, 1:
        Case(program, (torch.tensor([0.0, 2.0], dtype=torch.float64), n)).check_reverse()


def pooled(x):
    return torch.nn.functional.max_pool2d(x.view(1, 2, 3), 2, 1, 1)


def test_nan_and_infinities_get_pytorchs_gradients():
    x = torch.tensor([torch.nan, torch.nan, torch.inf, 1, 0, 2], dtype=torch.float64)
    for program in pooled, lambda x: torch.logaddexp(x, x):
        Case(program, (x,)).check_reverse()
    Case(lambda r: torch.polar(r, r + 1).real, (x[3:] - 1,)).check_reverse()
