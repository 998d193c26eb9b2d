"""What PyTorch's autograd sees of a call: which results require gradients, and its writes."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import tensorscript as ts


def penalty(w):
    return (w * w).sum()


def loaded(program, examples, folder):
    ts.compile(program, examples).save(folder / "program.tsa")
    return ts.load(folder / "program.tsa")


@pytest.fixture(params=["script", "jit", "load"])
def build(request, tmp_path):
    if request.param == "load":
        return lambda program, *args: loaded(program, [args], tmp_path)
    return lambda program, *args: getattr(ts, request.param)(program)


@pytest.fixture(autouse=True)
def gradients_on():
    with torch.enable_grad():
        yield


def test_backward_needs_an_archive_that_has_gradients(tmp_path):
    w = torch.ones(1, requires_grad=True)
    fast = loaded(penalty, [(w,)], tmp_path)
    with pytest.raises(ts.Error, match=r"penalty\(\), which is compiled.*gradients=True"):
        (w.sum() + fast(w)).backward()
    assert not fast(w.detach()).requires_grad
    with torch.no_grad():
        assert not fast(w).requires_grad


class Straight(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.detach().round()


def mixed(x, y):
    with torch.no_grad():
        quiet = x * 2
    total, parts = y * 1, []
    for _ in range(len(x) + 9):
        total = total + x
        parts.append(total)
    filled = torch.zeros(2)
    filled[0] = x[0]
    return (
        *(x + y, y * 2, quiet, x.detach(), x.data * 2, (x > 0).float(), x.argmax()),
        *(total, torch.stack(parts), filled, x - x.detach(), Straight.apply(x), x),
    )


def test_only_the_results_that_pytorch_would_differentiate_require_gradients():
    x, y = torch.ones(2, requires_grad=True), torch.ones(2)
    got, want = ts.script(mixed)(x, y), mixed(x, y)
    assert [it.requires_grad for it in got] == [it.requires_grad for it in want]
    assert got[-1] is x


def add_into(target, other):
    target.add_(other)


def descend(weight, slope):
    with torch.no_grad():
        weight.sub_(slope)
    weight.data.mul_(2)


def test_a_write_moves_the_version_counter(build):
    w, saved, other = torch.ones(2, requires_grad=True), torch.ones(2), torch.ones(2)
    loss, unharmed = (w * saved).sum(), (w * other).sum()
    build(add_into, saved, other)(saved, other)
    unharmed.backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_write_to_a_leaf_raises_as_in_pytorch():
    w = torch.ones(2, requires_grad=True)
    with pytest.raises(RuntimeError, match="a leaf Variable that requires grad"):
        ts.script(add_into)(w, torch.ones(2))
    ts.script(descend)(w, torch.full((2,), 0.25))
    assert w.tolist() == [1.5, 1.5]
    assert w.is_leaf


def test_a_write_through_detach_is_not_one_to_the_leaf():
    table = nn.Embedding(3, 2, max_norm=0.1)
    ts.script(table)(torch.tensor([1])).sum().backward()
    assert table.weight.grad.tolist() == [[0, 0], [1, 1], [0, 0]]


def test_running_statistics_stay_outside_autograd():
    norm = nn.BatchNorm1d(2)
    assert ts.script(norm)(torch.randn(3, 2, requires_grad=True)).requires_grad
    assert not copy.deepcopy(norm).running_mean.requires_grad


class Curious(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 2)

    def forward(self, x):
        weight, hidden = self.layer.weight, self.layer(x)
        with torch.no_grad():
            inside = torch.is_grad_enabled(), weight.requires_grad, (weight * 2).requires_grad
        tensors = x, x * 2, weight, weight[0], weight.detach(), hidden, hidden.detach() * 2
        return torch.is_grad_enabled(), inside, [it.requires_grad for it in tensors]


def test_a_program_sees_the_gradient_mode_and_what_requires_gradients():
    model, x = Curious(), torch.ones(2)
    fast = ts.script(model)
    for trains in (True, False):
        model.requires_grad_(trains)
        for mode in (torch.enable_grad, torch.no_grad):
            with mode():
                assert fast(x) == model(x)
    snapshot = ts.compile(lambda x: x.requires_grad, [(x,)])
    assert fast(x.requires_grad_()) == model(x)
    with pytest.raises(ts.ArgumentError, match="asks whether"):
        snapshot(x)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_an_encoder_skips_padding_only_where_pytorch_does():
    layer = nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)
    model, x = nn.TransformerEncoder(layer, 1).eval(), torch.randn(2, 3, 4)
    fast, padding = ts.script(model), torch.tensor([[False] * 3, [False, False, True]])
    for mode in (torch.enable_grad, torch.no_grad):
        with mode():
            assert_close(fast(x, None, padding), model(x, None, padding))


def by_mode(x):
    return x + torch.is_grad_enabled()


def whatever_the_mode(x):
    return x + (torch.is_grad_enabled() and x.ndim > 5)


def test_a_snapshot_is_for_no_grad_where_the_mode_matters():
    x = torch.zeros(1)
    fast = ts.compile(by_mode, [(x,)])
    with torch.no_grad():
        assert fast(x) == by_mode(x)
    with pytest.raises(ts.ArgumentError, match="no_grad"):
        fast(x)
    assert ts.compile(whatever_the_mode, [(x,)])(x) == 0
