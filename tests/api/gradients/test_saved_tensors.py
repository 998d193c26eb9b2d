"""A backward pass raises where PyTorch's does: if what it needs has been written or freed."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import grad
from torch.testing import assert_close

import tensorscript as ts


@pytest.fixture(autouse=True)
def gradients_on():
    with torch.enable_grad():
        yield


def leaf(x):
    return x.detach().requires_grad_()


def outcome(function, *args):
    """The result, or which of autograd's errors there is."""
    try:
        return function(*args)
    except RuntimeError as error:
        (kind,) = [at for at, it in enumerate(["inplace", "second time"]) if it in str(error)]
        return kind


def result_written(x, n):
    y = x.exp() if n == 1 else F.softmax(x, 0) if n == 2 else x.sin()
    return y.add_(1)


def overwritten_whole(x, n):
    unused, unsaved = x.tanh().copy_(x), x.sin()
    unsaved[:] = x
    if n == 1:
        return x.exp().zero_() + x
    return unused if n == 3 else unsaved


def operand_written(x, n):
    y = x * 2
    z = F.layer_norm(y, y.shape) if n == 1 else y.relu() if n == 2 else y.cumsum(0)
    y[0] = 0
    return z + y


def index_written(x, n):
    index = torch.zeros(2, dtype=torch.int64)
    y = x[index]
    if n > 1:
        index += 1
    return y


def rows_of_one_tensor(x, n):
    rows = x.new_zeros(4, len(x))
    for at in range(n):
        rows[at + 1] = rows[at].sin() + x
    return rows


def only_the_last_written(x, n):
    for _ in range(n):
        x = x.sin() * 2
    return x.add_(1) if n else x * 1


def item_written(x, n):
    items = [x * 1]
    for _ in range(len(x)):
        items.append(items[-1].sin())
    items[n + 1] += 1
    return items[-1]


def used_on_some_calls(x, n):
    spoiled = x.exp().add_(1)
    return spoiled if n == 1 else x * 2


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, slope):
        return slope * ctx.saved_tensors[0] * 2


def saved_by_a_function(x, n):
    square = Square.apply(y := x * 1)
    (y if n == 1 else square).add_(1)
    return square


def recursion(x, n):
    return x.tanh() if n < 2 else recursion(x, n - 1).mul_(2) if n == 2 else x.cos()


@pytest.mark.parametrize(
    "function",
    [
        *(result_written, overwritten_whole, operand_written, index_written, rows_of_one_tensor),
        *(only_the_last_written, item_written, saved_by_a_function, recursion, used_on_some_calls),
    ],
)
def test_a_write_to_a_saved_tensor_raises_where_pytorch_does(function):
    def slope(function, x, n):
        return grad(function(x := leaf(x), n).sum() + x.sum(), x)

    inside, across = ts.script(lambda x, n: slope(function, x, n)), ts.script(function)
    for n in range(3):
        wanted = outcome(slope, function, x := torch.randn(3), n)
        assert_close([outcome(inside, x, n), outcome(slope, across, x, n)], [wanted] * 2)


def twice(x, n):
    y = x = leaf(x)
    for _ in range(n):
        y = y.sin()
    return grad(y.sum(), x), grad(y.mean(), x)


def twice_on_some_calls(x, n):
    y = (x := leaf(x)) * 2
    if n == 1:
        y.sum().backward()
    return grad(y.mean(), x)


@pytest.mark.parametrize("function", [twice, twice_on_some_calls])
def test_a_second_backward_raises_where_pytorch_does(function):
    fast = ts.script(function)
    for n in range(3):
        assert_close(outcome(fast, x := torch.randn(3), n), outcome(function, x, n))


def test_the_caller_cannot_go_through_what_the_program_has_freed():
    def energy(x):
        total = x.sin().sum()
        return total, grad(total, x)[0]

    x = leaf(torch.ones(2))
    for function in energy, ts.script(energy):
        with pytest.raises(RuntimeError, match="a second time"):
            function(x)[0].backward()


def test_native_code_follows_the_versions():
    fast = ts.jit(lambda x, n: torch.func.grad(lambda y: item_written(y, n).sum())(x))
    x = torch.zeros(3)
    assert fast(x, 2).tolist() == [1, 1, 1]
    with pytest.raises(RuntimeError, match=r"inplace operation.*test_saved_tensors"):
        fast(x, 0)


@pytest.mark.parametrize("function", [torch.tanh, torch.sin, lambda x: 1 / x.sum() * x / x.norm()])
def test_the_callers_write_to_a_result_raises_where_pytorch_does(function):
    def slope(function, x):
        return grad(function(x).mul_(2).sum(), x)

    fast, x = ts.script(lambda x: function(x)), leaf(torch.rand(2) + 1)
    for _ in range(2):
        assert_close(outcome(slope, fast, x), outcome(slope, function, x))


@pytest.mark.parametrize("width", [2, 80])
def test_the_callers_write_through_data_is_refused(width):
    fast, x = ts.script(layer := nn.Linear(width, width)), leaf(torch.ones(width))
    for _ in range(2):
        result = fast(x).sum()
        layer.weight.data[1, 1] += 1
        with pytest.raises(RuntimeError, match=r"through `\.data`"):
            result.backward()
    result = fast(x).sum()
    layer.bias.data += 1
    assert_close(grad(result, x)[0], layer.weight.sum(0))


@pytest.mark.parametrize("calls", [0, 20])
@pytest.mark.parametrize("write", [lambda it: it.neg_(), lambda it: it.copy_(it.flip(0))])
def test_a_small_write_through_data_is_noticed(calls, write):
    fast, x = ts.script(layer := nn.Linear(64, 64)), leaf(torch.ones(64))
    for _ in range(calls):
        fast(x)
    result = fast(x).sum()
    write(layer.weight.data[0, 1:3])
    with pytest.raises(RuntimeError, match=r"through `\.data`"):
        result.backward()


def test_a_write_through_data_between_calls_is_harmless():
    fast, x = ts.script(layer := nn.Linear(64, 64)), leaf(torch.ones(64))
    for _ in range(20):
        fast(x)
    layer.weight.data.mul_(2)
    assert_close(grad(fast(x).sum(), x)[0], layer.weight.sum(0))


def test_a_write_that_brings_a_gradient_to_results_that_overlap():
    x, w = torch.ones(4), leaf(torch.ones(()))
    first, second, apart = ts.script(lambda x: ((y := x * 2)[:2], y[1:3], y[3:]))(x)
    first.add_(1), apart.mul_(w)
    assert second.tolist() == [3, 2]
    with pytest.raises(RuntimeError, match="replace the inplace operation"):
        first.mul_(w)
    with pytest.raises(RuntimeError, match="replace the inplace operation"):
        ts.script(lambda n: ((y := torch.ones(n))[:2], y[1:]))(3)[0].mul_(w)
    whole, part = ts.script(lambda x: (y := x * 2, y[1:]))(x)
    part.mul_(w)
    assert grad(whole.sum(), w)[0] == 6


def test_an_update_that_fails_says_that_the_gradients_are_lost():
    layer = nn.Linear(2, 1)
    optimiser = torch.optim.Adam(layer.parameters())

    @ts.script
    def step(x, beta):
        layer(x).sum().backward()
        optimiser.param_groups[0]["betas"] = beta, 0.9
        optimiser.step()
        optimiser.zero_grad()

    step(torch.ones(2), 0.9)
    with pytest.raises(ts.LimitError, match=r"ZeroDivisionError.*has not kept its `grad`s"):
        step(torch.ones(2), 1.0)


def test_a_write_to_one_of_two_results_that_overlap_is_refused():
    fast = ts.script(lambda x: ((y := x * 2)[:2], y[1:3], y[3:]))
    first, _, apart = fast(leaf(torch.ones(4)))
    apart.mul_(2)
    with pytest.raises(RuntimeError, match="is a view and is being modified inplace"):
        first.mul_(2)


def upstream_of_an_overwritten_tensor(x, n):
    y = (inner := x.exp()) * 2
    if n:
        y.copy_(x)
    inner.add_(1)
    return y if n < 2 else x * 1


def convolved(x, n):
    z = F.conv1d(y := x[None] * 1, x[None, None, :2])
    return z.add_(1) if n else z + y.mul_(2).sum()


def saved_for_another_leaf(x, n):
    z = (y := x * 1) * (leaf(x).sin() if n else 2)
    return z + y.add_(1)


def saved_by_a_backward_pass(x, n):
    seed, y = x.detach() * 1, x * 1
    slope = grad((x * y).sin(), x, seed, create_graph=True)[0]
    (seed if n == 1 else y if n == 2 else x * 1).add_(1)
    return slope


@pytest.mark.parametrize(
    "function",
    [
        upstream_of_an_overwritten_tensor,
        convolved,
        saved_for_another_leaf,
        saved_by_a_backward_pass,
    ],
)
def test_a_program_raises_for_all_that_pytorch_unpacks(function):
    def slope(x, n):
        return grad(function(x := leaf(x), n).sum(), x)

    fast = ts.script(slope)
    for n in range(3):
        assert_close(outcome(fast, x := torch.randn(3), n), outcome(slope, x, n))


@pytest.mark.parametrize("function", [lambda x: x.mul_(2).sin(), lambda x: x.mul_(2) + 1])
def test_the_callers_write_to_an_argument_that_the_call_has_written(function):
    def slope(function, writes):
        result = function(y := (x := leaf(torch.ones(2))) * 1)
        if writes:
            y.mul_(1)
        return grad(result.sum(), x)

    fast = ts.script(function)
    for writes in False, True:
        assert_close(outcome(slope, fast, writes), outcome(slope, function, writes))


def test_a_write_from_before_a_call_that_is_undone_after_it_is_noticed():
    fast, x = ts.script(layer := nn.Linear(300, 300)), leaf(torch.ones(300))
    for _ in range(20):
        kept = fast(x).sum()
    layer.weight.data[0, 1].neg_()
    assert_close(grad(fast(x).sum(), x)[0], layer.weight.sum(0))
    spoiled = fast(x).sum()
    layer.weight.data[0, 1].neg_()
    assert_close(grad(kept, x)[0], layer.weight.sum(0))
    with pytest.raises(RuntimeError, match=r"through `\.data`"):
        spoiled.backward()


@pytest.mark.parametrize("settings", [{}, {"bidirectional": True}, {"dtype": torch.float64}])
def test_a_write_to_the_output_of_an_lstm(settings):
    layer = nn.LSTM(2, 2, batch_first=True, **settings)
    x = leaf(torch.ones(1, 2, 2, dtype=layer.weight_ih_l0.dtype))

    def doubled(x):
        return layer(x)[0].mul_(2).sum()

    got, want = (outcome(lambda f: grad(f(x), x), it) for it in (ts.script(doubled), doubled))
    assert_close(got, want)
