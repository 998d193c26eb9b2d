"""A gradient of zeros is not the same as none: times an infinite slope, only it gives NaN."""

import pytest
import torch
from torch.autograd import grad
from torch.testing import assert_close

import tensorscript as ts


@pytest.fixture(autouse=True)
def gradients_on():
    with torch.enable_grad():
        yield


def leaf(x):
    return x.detach().requires_grad_()


def in_a_branch(x, n):
    steep = x.sqrt()
    return steep * (n - 1) if n else x * 1


def in_a_loop(x, n):
    y = x.sqrt()
    for at in range(n):
        y = x * 2 if at == 1 else (y * 0).sin()
    return y


def in_a_list(x, n):
    items = [x * 1]
    for _ in range(n + 2):
        items.append(x.sqrt())
    return items[n] * 0


def in_a_recursion(x, n):
    def descend(y, depth):
        return y * 0 if depth == 1 else x * 1 if depth < 1 else descend(y.sin(), depth - 1)

    return descend(x.sqrt(), n)


def overwritten(x, n):
    first, second = x.log(), x.log()
    first.copy_(x)
    if n == 1:
        second.copy_(x)
    return first if n == 2 else second if n else x * 1


def under_another_name(x, n):
    first, second = x * 1, x * 2
    (first if n else second).add_(x.sqrt())
    return first * 0


class Shifted(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y):
        ctx.set_materialize_grads(False)
        return x * 2, x * 3

    @staticmethod
    def backward(ctx, first, second):
        return (first + 1 if second is None else second + 2), None


def by_a_method(x, n):
    first, second = Shifted.apply(x, x.sqrt())
    return x * 1 if n < 1 else first * 0 if n == 1 else second * 0


PROGRAMS = in_a_branch, in_a_loop, in_a_list, in_a_recursion, overwritten, under_another_name


@pytest.mark.parametrize("function", [*PROGRAMS, by_a_method])
def test_only_a_real_cotangent_of_zeros_makes_nan(function):
    def slope(function, x, n):
        return grad(function(x := leaf(x), n).sum(), x)

    inside, across = ts.script(lambda x, n: slope(function, x, n)), ts.script(function)
    for n in 0, 1, 2, 3:
        wanted = slope(function, x := torch.tensor([0.0, 1]), n)
        assert_close([inside(x, n), slope(across, x, n)], [wanted] * 2, equal_nan=True)


def test_only_a_real_tangent_of_zeros_makes_nan():
    def tangent(x, n):
        def chosen(y):
            items = [y if n else x]
            for _ in range(n):
                items.append(x)
            return items[0].sqrt() + items[-1].sqrt() + y

        return torch.func.jvp(chosen, (x,), (x * 0,))[1]

    fast, x = ts.script(tangent), torch.tensor([0.0, 1])
    assert_close([fast(x, 0), fast(x, 1)], [tangent(x, 0), tangent(x, 1)], equal_nan=True)


def test_the_callers_zeros_are_real_ones():
    def roots(x):
        return x * 1, x.sqrt(), [x.sqrt() if at else x * 1 for at in range(int(x.sum()) + 1)]

    def slopes(function):
        whole, root, items = function(x := leaf(torch.tensor([0.0, 1])))
        ends = whole + root * 0, items[0] + whole, items[1] * 0, items[0]
        return [grad(it.sum(), x, retain_graph=True) for it in ends]

    assert_close(slopes(ts.script(roots)), slopes(roots), equal_nan=True)


class Gate(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, is_open):
        ctx.is_open = is_open
        return x * 1

    @staticmethod
    def backward(ctx, g):
        return g * 0 if ctx.is_open else None, None


def gated(x, is_open, is_bypassed):
    y = Gate.apply(x.sqrt(), is_open)
    return (y + x if is_bypassed else y).sum()


def gated_inside(x, is_open, is_bypassed):
    x = leaf(x)
    return grad(gated(x, is_open, is_bypassed), x, allow_unused=True)[0]


def test_a_backward_method_that_returns_none_on_some_paths():
    x, across = leaf(torch.tensor([0.0, 1.0])), ts.script(gated)
    for slope in ts.script(gated_inside), lambda *args: grad(across(*args), x)[0]:
        for flags in (True, True), (False, True), (True, False):
            assert_close(slope(x, *flags), gated_inside(x, *flags), equal_nan=True)
        with pytest.raises(RuntimeError, match="Have it return zeros"):
            slope(x, False, False)
