"""Where autograd depends on memory, order or errors, a program follows PyTorch or says why not."""

import copy

import pytest
import torch
from torch import nn
from torch.autograd import grad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import tensorscript as ts


@pytest.fixture(autouse=True)
def gradients_on():
    with torch.enable_grad():
        yield


def leaf(x):
    return x.detach().requires_grad_()


def views(x):
    y = x.sin()
    return x[1:], y, y[:2]


@pytest.mark.parametrize("build", [ts.script, ts.jit])
@pytest.mark.parametrize("is_tracked", [True, False])
def test_a_write_to_a_returned_view_is_one_to_its_base(build, is_tracked):
    def slopes(function):
        start, scale = torch.arange(3.0).requires_grad_(is_tracked), leaf(torch.tensor(3.0))
        x = start * 2
        tail = function(x)[0]
        tail.mul_(scale)
        _, whole, head = views(start) if not is_tracked else function(start)
        head.mul_(5)
        return grad((x * x + whole).sum(), [scale, start][: 1 + is_tracked])

    fast = build(views)
    for _ in range(2):
        assert_close(slopes(fast), slopes(views))


def test_a_write_to_a_view_that_data_chose_is_refused():
    x = leaf(torch.ones(3)) * 2
    found = ts.script(lambda x: x[1:] if x.sum() > 0 else x.detach()[1:])(x)
    assert_close(grad(found.sum(), x)[0], torch.tensor([0.0, 1, 1]))
    with pytest.raises(RuntimeError, match="is a view and is being modified inplace"):
        found.mul_(2)


def stored_and_read(target, other):
    w = leaf(torch.ones(2))
    target.copy_(w * 2)
    return grad((other.sum() + w.sum()), w)


def test_a_gradient_through_overlapping_arguments_is_refused():
    fast, memory = ts.script(stored_and_read), torch.zeros(4)
    assert fast(memory[::2], memory[1::2])[0].tolist() == [1, 1]
    memory = torch.zeros(3)
    with pytest.raises(ts.ArgumentError, match=r"'target': it overlaps .* 'other'"):
        fast(memory[1:], memory[:2])


def rounded_after_use(x):
    y = leaf(x).sigmoid()
    y.data.round_()
    y.sum().backward()


def clipped_after_use(x):
    w = leaf(x)
    loss = (w * w).sum()
    w.data = w.data.clamp(0, 0.5)
    return grad(loss, w)


@pytest.mark.parametrize("function", [rounded_after_use, clipped_after_use])
def test_a_write_through_data_to_a_saved_tensor_is_refused(function):
    with pytest.raises(RuntimeError, match=r"through `\.data`.*test_corner_cases"):
        ts.script(function)(torch.ones(2))


def written_in_a_branch(x):
    y = leaf(x) * 2
    total = (y * 3).sum() + y.sum()
    if len(x) > 2:
        y.mul_(2)
        total = total + y.sin().sum()
    return grad(total + y.sum(), y)


def written_in_a_loop(x):
    y, total = leaf(x) * 2, x.sum()
    for at in range(2, len(x)):
        y[at] += 1
        total = total + (y * at).sum()
    return grad(total + y.sum(), y)


@pytest.mark.parametrize("function", [written_in_a_branch, written_in_a_loop])
def test_a_gradient_is_that_of_what_the_last_write_left(function):
    fast = ts.script(function)
    for x in map(torch.randn, (4, 3, 2)):
        assert_close(fast(x), function(x))


class Checkpointed(nn.BatchNorm1d):
    def normalise(self, x):
        return super().forward(x)

    def forward(self, x):
        return checkpoint(self.normalise, x, use_reentrant=False)


def test_a_checkpoint_that_would_repeat_a_write_has_no_gradient():
    model, x = Checkpointed(2), torch.randn(3, 2)
    fast = ts.script(twin := copy.deepcopy(model))
    assert_close(found := fast(x), model(x))
    assert_close(twin.running_mean, model.running_mean)
    with pytest.raises(ts.CompileError, match="a second time"):
        found.sum().backward()
    twin.eval()
    fast(x).sum().backward()
    assert twin.bias.grad.tolist() == [3, 3]


class Guarded(nn.Linear):
    def forward(self, x):
        loss = super().forward(x).sum()
        loss.backward()
        if x.sum() > 0:
            raise ValueError("too large")
        self.zero_grad()


def test_a_program_that_raises_keeps_its_gradients():
    model = Guarded(2, 1)
    fast, x = ts.script(model), leaf(torch.ones(2))
    with pytest.raises(ValueError, match="too large"):
        fast(x)
    assert_close([model.weight.grad, x.grad], [torch.ones(1, 2), model.weight[0]])
    fast(-x.detach())
    assert model.weight.grad is None


def returns_leaves(x):
    w, fresh = leaf(x), leaf(x * 2)
    w.sin().sum().backward()
    for _ in range(len(x)):
        fresh = leaf(fresh + 1)
    return w, fresh, x


def test_a_returned_leaf_is_still_one():
    x = torch.randn(2)
    for fast in (ts.script(returns_leaves), ts.compile(returns_leaves, [(x,)])):
        for given in (x, x + 1):
            got, want = fast(given), returns_leaves(given)
            assert [(it.requires_grad, it.is_leaf) for it in got] == [(True, True)] * 2 + [
                (False, True)
            ]
            assert_close([(it, it.grad) for it in got], [(it, it.grad) for it in want])


def slope(x):
    x = leaf(x)
    return grad(x.sin().sum(), x)[0]


def test_a_snapshot_takes_no_gradient_under_no_grad():
    fast = ts.compile(slope, [(x := torch.ones(2),)])
    assert_close(fast(x), x.cos())
    for function in slope, fast:
        with torch.no_grad(), pytest.raises(RuntimeError, match="does not require grad"):
            function(x)


def twice(x, retains):
    y = (x := leaf(x)).exp()
    return grad(y.sum(), x, retain_graph=retains), grad(y.mean(), x)


def on_each_trip(x, retains):
    y = leaf(x).exp()
    for at in range(len(x)):
        y[at].backward(retain_graph=retains)
    return y.detach()


@pytest.mark.parametrize("function", [twice, on_each_trip])
def test_a_second_backward_needs_retain_graph(function):
    x = torch.randn(9)
    assert_close(ts.script(lambda x: function(x, True))(x), function(x, True))
    for run in (lambda x: function(x, False), ts.script(lambda x: function(x, False))):
        with pytest.raises(RuntimeError, match="a second time"):
            run(x)


def picked(x, other):
    items = [x * 2]
    for row in x:
        items.append(other * row)
    items[-1] = items[1] if len(x) > 3 else items[0]
    return items[len(x) - 2].sum() + items.pop().sum()


def folded(x, other):
    if len(x) <= 2:
        for _ in range(len(x)):
            x = x.sin()
        return x.sum()
    return folded(x[1:], other) * other.sum()


@pytest.mark.parametrize("function", [picked, folded])
def test_an_input_that_a_list_or_a_recursion_leaves_unused_has_no_gradient(function):
    def slopes(function, x):
        inputs = leaf(x), leaf(x + 1)
        return grad(function(*inputs), inputs, allow_unused=True)

    inside, across = ts.script(lambda x: slopes(function, x)), ts.script(function)
    for x in map(torch.randn, (3, 2, 4)):
        assert_close([inside(x), slopes(across, x)], [slopes(function, x)] * 2)


class Counting(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y):
        return x + y

    @staticmethod
    def backward(ctx, slope):
        return slope * sum(ctx.needs_input_grad), slope


def test_a_backward_method_knows_which_inputs_need_gradients():
    fast = ts.script(lambda x, y: Counting.apply(x, y * 2))
    for is_needed in (False, True):
        x, y = leaf(torch.ones(1)), torch.ones(1, requires_grad=is_needed)
        with torch.no_grad():
            fast(x, y)
        assert grad(fast(x, y), x)[0] == 1 + is_needed


def test_forward_mode_refuses_a_write_to_a_primal():
    fast = ts.script(lambda x: torch.func.jvp(lambda y: y[1:].mul_(2), (x,), (x + 1,)))
    with pytest.raises(ts.CompileError, match="cannot write its argument"):
        fast(torch.ones(2))
