"""What crosses a call's boundary behaves as in Python: numbers, objects and autograd's records."""

import builtins
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from captured import graph_of
from torch import nn

import tensorscript as ts
from tensorscript.graphs.graph import Graph


def frozen(program, *example):
    return Graph.of(graph_of(program, [example]))


@pytest.fixture(autouse=True)
def gradients_on():
    with torch.enable_grad():
        yield


def near_square(s):
    return (s * s - (s * s - 1)) / 1.5


def negated(s):
    return -s * 0.5


def stepped(s):
    total = 0.5
    for i in range(int(s * 20.5)):
        total += i * s * 0.5
    return total


@pytest.mark.parametrize(
    ("program", "exact", "inexact"),
    [(near_square, 3, 2**30 + 1), (negated, 2, 0), (stepped, 2, -1)],
)
def test_an_int_is_taken_for_a_float_only_where_floats_are_exact(program, exact, inexact):
    graph = frozen(program, 0.5)
    assert repr(graph(exact)) == repr(program(exact))
    with pytest.raises(ts.ArgumentError, match="expected float"):
        graph(inexact)


def divided(x, s):
    return x * (1 / s)


def divided_or_kept(x, s):
    try:
        return x * (1 / s)
    except ZeroDivisionError:
        return x


def test_a_float64_never_fails_as_a_float_does():
    x = np.ones(1)
    assert frozen(divided, x, 0.5)(x, np.float64(2)) == 0.5
    for program in (divided, divided_or_kept):
        with pytest.raises(ts.ArgumentError, match="example like it"):
            frozen(program, x, 0.5)(x, np.float64(0))
    with pytest.raises(ZeroDivisionError):
        frozen(divided, x, 0.5)(x, 0.0)


def test_a_type_test_is_seen():
    def by_type(s):
        return s * 0.5 + isinstance(s, int)

    with pytest.raises(ts.ArgumentError, match="expected float"):
        frozen(by_type, 0.5)(2)


TABLE = defaultdict(int)


def test_builtins_and_factories_are_guarded(monkeypatch):
    def program(x):
        return scale(x) + TABLE.default_factory()  # noqa: F821

    fast = ts.script(program)
    monkeypatch.setattr(builtins, "scale", lambda x: x * 2, raising=False)
    assert fast(3) == 6
    monkeypatch.setattr(builtins, "scale", lambda x: x * 3)
    assert fast(3) == 9
    monkeypatch.setattr(TABLE, "default_factory", lambda: 1)
    assert fast(3) == 10


@dataclass
class Point:
    x: float
    y: object


def rightmost(points):
    return max(points, key=lambda it: it.x)


def either(a, b, first):
    return a if first else b


def same_or_alike(a, same):
    return a if same else Point(a.x, a.y)


@pytest.mark.parametrize("y", [1.0, torch.ones(1)])
def test_an_argument_object_comes_back_as_itself(y):
    points = [Point(1.0, y), Point(2.0, y), Point(2.0, y)]
    assert ts.script(rightmost)(points) is points[1]
    assert ts.script(either)(*points[1:], False) is points[2]
    fast = ts.script(lambda them: [it for it in them if it.x > 1])
    assert [*map(id, fast(points))] == [*map(id, points[1:])]
    for same in (True, False):
        assert (ts.script(same_or_alike)(points[0], same) is points[0]) == same


class Chooser(nn.Linear):
    def forward(self, x, first):
        return (self.weight if first else x).requires_grad


class Repeater(nn.Linear):
    def forward(self, x, count):
        for _ in range(count):
            x = x @ self.weight
        return x.requires_grad


def test_a_parameter_from_a_branch_is_not_taken_to_need_no_gradient():
    with torch.no_grad():
        assert ts.script(Repeater(2, 2))(torch.ones(2, 2), 3) is False
        chooser = ts.script(Chooser(2, 2))
        assert [chooser(torch.ones(2, 2), first) for first in (True, False)] == [True, False]


class Needs(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, number):
        return x + sum([need * 2**at for at, need in enumerate(ctx.needs_input_grad)])


class Needy(nn.Linear):
    def forward(self, x):
        return Needs.apply(x, self.weight, 1)


def test_needs_input_grad():
    model, x = Needy(1, 1), torch.zeros(1)
    assert ts.script(model)(x) == model(x) == 2


def turn_off(x):
    torch.set_grad_enabled(False)
    return x + 1


def turn_off_for_a_while(x, count):
    for _ in range(count):
        with torch.set_grad_enabled(False):
            x = x + 1
    before = torch.is_grad_enabled()
    torch.set_grad_enabled(False)
    torch.set_grad_enabled(before)
    return x


def turn_off_if(x, wanted):
    if wanted:
        torch.set_grad_enabled(False)
    return x


def test_set_grad_enabled_reaches_the_caller():
    x = torch.ones(1)
    ts.script(turn_off_for_a_while)(x, 2)
    assert torch.is_grad_enabled()
    with pytest.raises(ts.CompileError, match="mode that the program leaves"):
        ts.script(turn_off_if)(x, True)
    ts.compile(turn_off, [(x,)])(x)
    assert not torch.is_grad_enabled()


def double_if(x, wanted):
    if wanted:
        x.mul_(2)


def double_one(xs, at):
    xs[at].mul_(2)


def double_data(xs, count):
    for x in xs:
        data = x.data
        for _ in range(count):
            data *= 2


def test_a_write_to_a_leaf_raises_only_if_it_happens():
    w, plain = torch.ones(2, requires_grad=True), torch.ones(2)
    ts.script(double_if)(w, False)
    ts.script(double_one)([w, plain], 1)
    for program, args in ((double_if, (w, True)), (double_one, ([w, plain], 0))):
        with pytest.raises(RuntimeError, match="a leaf Variable"):
            ts.script(program)(*args)
    assert (w.tolist(), w._version, plain.tolist()) == ([1, 1], 0, [2, 2])
    ts.script(double_data)([w], 2)
    assert w.tolist() == [4, 4]


def test_a_write_through_data_moves_no_version_counter():
    w = torch.ones(2, requires_grad=True)
    loss = (w * w).sum()
    ts.script(lambda p: p.data.mul_(2).sum())(w)
    loss.backward()
    assert w.grad.tolist() == [4, 4]


def tail(x):
    return x[1:]


@pytest.mark.parametrize("build", [ts.script, ts.jit])
def test_a_returned_view_shares_the_version_counter(build):
    x = torch.arange(4.0)[1:]
    view = build(tail)(x).add_(1)
    assert (view.tolist(), x.tolist(), x._version) == ([3, 4], [1, 3, 4], 1)


class Shifted(nn.Linear):
    @ts.ignore
    def shift(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.bias

    def forward(self, x):
        return self.shift(x) * 2


def test_backward_to_a_parameter_that_only_python_uses_raises():
    model, x = Shifted(2, 2), torch.ones(2)
    fast = ts.script(model)
    with pytest.raises(ts.Error, match="compiled"):
        (fast(x) + model.bias).sum().backward()
    model.requires_grad_(False)
    assert not fast(x).requires_grad
