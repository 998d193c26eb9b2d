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
    fast = ts.script(
        lambda x, own: torch.func.jvp(lambda y: (y if own else y * 1).mul_(2), (x,), (x + 1,))
    )
    assert fast(torch.ones(1), False)[1] == 4
    with pytest.raises(ts.LimitError, match="cannot write its argument"):
        fast(torch.ones(1), True)


def first_items(items, count):
    return sum(items[at].sum() for at in range(count + 1))


def nested(x, other):
    rows = [[x * at for _ in range(len(x))] for at in range(len(x))]
    rows[2 % len(x)][0] = other
    return rows[0][0].sum()


def chosen(x, other):
    first, second = list(x), list(other)
    (first if len(x) > 3 else second).append(other.sum())
    return first[-1] + x.sum()


def filled(items, other, depth):
    if depth:
        filled(items, other, depth - 1)
    elif len(items) > 3:
        items[0].add_(other.sum())
    else:
        items[1] = other.sum()


def by_recursion(x, other):
    filled(items := [row * 1 for row in x], other, len(x))
    return items[0] + items[-1]


def under_another_name(x, other):
    first, second = x * 1, x * 2
    (first if len(x) > 2 else second).add_(other)
    return first.sum()


@pytest.mark.parametrize("function", [nested, chosen, by_recursion, under_another_name])
def test_none_is_followed_through_any_list_and_write(function):
    test_an_input_that_a_list_or_a_recursion_leaves_unused_has_no_gradient(function)


@pytest.mark.parametrize("build", [ts.script, ts.jit])
def test_each_item_of_an_argument_or_a_result_has_its_own_none(build):
    def running(items, weight):
        return [items[at] * (weight if at else 2) for at in range(len(items) - 1)]

    def slopes(function, used):
        *items, weight = inputs = [leaf(torch.ones(2)) for _ in range(13)]
        return grad(function(items, weight)[used].sum(), inputs, allow_unused=True)

    fast = build(running)
    for used in 0, 3:
        assert_close(slopes(fast, used), slopes(running, used))


def test_a_list_of_inputs_with_an_item_that_may_be_unused_is_refused():
    def slopes(x, count, zeros):
        items = [leaf(x) for _ in range(max(count, 1) + 1)]
        return grad(first_items(items, count), items, materialize_grads=zeros)

    x = torch.ones(2)
    assert_close(ts.script(lambda x, n: slopes(x, n, True))(x, 0), slopes(x, 0, True))
    assert_close((fast := ts.script(lambda x, n: slopes(x, n, False)))(x, 1), slopes(x, 1, False))
    with pytest.raises(ts.LimitError, match="materialize_grads"):
        fast(x, 0)


class Sparing(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y):
        ctx.set_materialize_grads(False)
        return x * 2, x * y

    @staticmethod
    def backward(ctx, first, second):
        return first + 5 if second is None else first + second, None


def test_a_backward_method_gets_and_gives_none():
    def slopes(x):
        inputs = leaf(x), leaf(x)
        first, second = Sparing.apply(*inputs)
        alone = grad(first.sum(), inputs, allow_unused=True, retain_graph=True)
        return alone, grad((first + second).sum(), inputs, allow_unused=True)

    assert_close(ts.script(slopes)(x := torch.ones(2)), slopes(x))


class Gating(Counting):
    @staticmethod
    def backward(ctx, slope):
        return (slope if ctx.needs_input_grad[0] else None), slope


def test_a_snapshot_is_tied_to_its_examples_only_if_the_needs_matter():
    x, y = leaf(torch.ones(1)), torch.ones(1)
    assert grad(ts.compile(lambda x, y: Gating.apply(x, y), [(y, y)])(x, y), x)[0] == 1
    fast = ts.compile(lambda x, y: Counting.apply(x, y), [(x, y)])
    assert grad(fast(x, y), x)[0] == 1
    with pytest.raises(ts.ArgumentError, match="does not require gradients"):
        fast(x, x)


class Failing(nn.Linear):
    def forward(self, x, at):
        super().forward(x).sum().backward()
        found = x[at].item()
        self.zero_grad()
        return found


def test_an_operation_that_fails_leaves_the_gradients():
    fast, x = ts.script(model := Failing(2, 1)), leaf(torch.ones(2))
    with pytest.raises(IndexError):
        fast(x, 2)
    assert_close([model.weight.grad, x.grad], [torch.ones(1, 2), model.weight[0]])
    assert (fast(x, 0), model.weight.grad) == (1, None)


def some_leaves(x, count):
    items = [leaf(row) for row in x]
    for _ in range(count):
        x = leaf(x + 1)
    return x, items


def test_a_leaf_on_some_paths_or_in_a_list_is_returned_as_one():
    fast = ts.script(some_leaves)
    for count in 0, 2, 0:
        x, items = fast(torch.ones(3), count)
        assert [it.requires_grad for it in (x, *items)] == [count > 0, True, True, True]


def test_a_gradient_from_another_result_to_a_returned_leaf_is_refused():
    fast = ts.script(lambda x, w: ((y := leaf(x)), (y * w).sum()))
    with pytest.raises(ts.CompileError, match="a leaf that the program has made"):
        fast(torch.ones(2), leaf(torch.ones(2)))[1].backward()


class Noting(nn.Module):
    def __init__(self, effect):
        super().__init__()
        self.effect, self.count = effect, 0

    def body(self, x, notes):
        if self.effect == "print":
            print("called")
        elif self.effect == "attribute":
            self.count += 1
        else:
            notes["seen"] = True
        return x.sin()

    def forward(self, x):
        return checkpoint(self.body, x, {}, use_reentrant=False)


@pytest.mark.parametrize("effect", ["print", "attribute", "dict"])
def test_a_checkpoint_that_would_repeat_an_effect_has_no_gradient(effect):
    with pytest.raises(ts.CompileError, match="a second time"):
        ts.script(Noting(effect))(leaf(torch.ones(1))).backward()


def test_a_checkpoint_keeps_only_its_inputs():
    def layers(x):
        return torch.dropout(x.sin().softmax(0).exp(), 0.0, True).tanh().cos()

    def stacked(x):
        return checkpoint(layers, checkpoint(layers, x, use_reentrant=False), use_reentrant=False)

    fast, x = ts.script(stacked), leaf(torch.randn(3))
    assert_close(grad(fast(x).sum(), x), wanted := grad(stacked(x).sum(), x))
    result = fast(x)
    assert sum(hasattr(it, "shape") for it in result.grad_fn.recording._tape) == 1
    inside = ts.script(lambda x: grad(stacked(x := leaf(x)).sum(), x))
    assert_close(inside(x.detach()), wanted)
    graph = ts.compile(inside, [(x.detach(),)]).graph
    assert len(graph.find_all("ts.tanh")) >= 3


@pytest.mark.parametrize("function", [lambda x: x * 2, lambda x: x.relu()])
def test_a_constant_gradient_requires_none_itself(function):
    x = leaf(torch.ones(()))
    got, want = (grad(it(x), x, create_graph=True)[0] for it in (ts.script(function), function))
    assert (got, got.requires_grad) == (want, want.requires_grad)


def test_a_tangent_of_zero_times_an_infinite_slope_is_nan():
    def slope(x):
        return torch.func.jvp(torch.sqrt, (x,), (x * 2,))

    x = torch.tensor([0.0, 1])
    assert_close(ts.script(slope)(x), slope(x), equal_nan=True)


def test_gradients_at_ties_and_singular_points():
    def slopes(x):
        x, matrix = leaf(x), leaf(x[:4].view(2, 2) * 0j)
        tied = torch.segment_reduce(x, "max", lengths=torch.tensor([3, 2]))
        first = grad(x.sinc().sum(), x, create_graph=True)[0]
        return (
            grad(tied[0] - tied[1], x),
            (first.detach(), *grad(first.sum(), x)),
            grad(matrix.det().real + matrix[:1, :1].det().imag, matrix),
        )

    x = torch.tensor([0.0, 2, 2, 0.5, 0.5])
    assert_close(ts.script(slopes)(x), slopes(x), equal_nan=True)
    pole = ts.script(lambda x: torch.func.grad(torch.digamma)(x))(torch.tensor(-1.0))
    assert pole > 1e15
