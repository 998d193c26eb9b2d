"""The results of a call carry their gradients back to the caller's tensors."""

import copy
import gc
import weakref

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import tensorscript as ts
from tensorscript.driver.gradients import GraphSource


@pytest.fixture(autouse=True)
def gradients_on():
    torch.manual_seed(0)
    with torch.enable_grad():
        yield


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, slope):
        return -slope


def total(found):
    tensors = [it for it in torch.utils._pytree.tree_leaves(found) if it.requires_grad]
    return sum((it.abs() + 1).pow(at + 1).sum() for at, it in enumerate(tensors))


def written(x, y):
    x[0] = y[1].clone().sin()
    y.mul_(2)


def appended(x, y):
    parts = [x]
    while len(parts) < len(y) + 5:
        parts.append(parts[-1].sin() * y)
    return parts, {"last": parts[-1].sum(), "best": y.argmax()}


FUNCTIONS = {
    "views": lambda x, y: (x[1:], x, y.detach(), (x * y).t()),
    "custom": lambda x, y: (Reversed.apply(x), x, Reversed.apply(z := x * y), z),
    "complex": lambda x, y: torch.fft.fft(torch.complex(x, y)),
    "unused": lambda x, y: x.exp() if len(x) > 2 else x * y,
    "dropout": lambda x, y: F.dropout(x * y, 0.5),
    "written": written,
    "appended": appended,
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("order", [1, 2])
def test_gradients_reach_the_arguments(name, order):
    def slopes(function, size):
        torch.manual_seed(size)
        leaves = [torch.randn(size, requires_grad=True) for _ in range(2)]
        given = [it * 1 for it in leaves]
        loss = total([function(*given) or () if name == "written" else function(*given), given[0]])
        found = torch.autograd.grad(loss, leaves, allow_unused=True, create_graph=order == 2)
        if order == 2:
            loss = total([it for it in found if it is not None]) + leaves[0].sum()
            found = torch.autograd.grad(loss, leaves, allow_unused=True)
        return found, torch.rand(1)

    fast = ts.script(FUNCTIONS[name])
    for size in (3, 2, 2, 3):
        assert_close(slopes(fast, size), slopes(FUNCTIONS[name], size), rtol=1e-3, atol=1e-4)


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.cell, self.spare = nn.BatchNorm1d(2), nn.RNNCell(2, 2), nn.Linear(2, 2)
        self.hidden = torch.zeros(3, 2)

    def forward(self, x):
        self.hidden = self.cell(F.dropout(self.norm(x), 0.2), self.hidden)
        return self.hidden.sum(1), self.spare(x).abs().sqrt()


def train(model, run, steps=3):
    torch.manual_seed(1)
    optimiser = torch.optim.AdamW(model.parameters(), 0.01)
    for _ in range(steps):
        optimiser.zero_grad()
        sum(run(torch.randn(3, 2))[0].square().sum() for _ in range(2)).backward()
        optimiser.step()
        model.hidden = model.hidden.detach()
    return model.state_dict(), [it.grad for it in model.parameters()]


def test_a_module_with_state_trains_in_an_ordinary_loop():
    model = Remembering()
    twin = copy.deepcopy(model)
    assert_close(train(twin, ts.jit(twin)), train(model, model), rtol=1e-3, atol=1e-4)


def test_a_module_trains_under_distributed_data_parallel(tmp_path):
    store = dist.FileStore(str(tmp_path / "store"), 1)
    dist.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        model = Remembering()
        twin = copy.deepcopy(model)
        fast = nn.parallel.DistributedDataParallel(
            ts.script(twin), find_unused_parameters=True, broadcast_buffers=False
        )
        assert_close(train(twin, fast), train(model, model), rtol=1e-3, atol=1e-4)
    finally:
        dist.destroy_process_group()


def test_only_a_backward_pass_compiles_one(monkeypatch):
    selections, passes = [], GraphSource.passes
    monkeypatch.setattr(GraphSource, "passes", lambda *it: selections.append(it) or passes(*it))
    fast = ts.script(nn.Linear(2, 2))
    results = [fast(torch.ones(2)) for _ in range(2)]
    assert not selections
    for result in (*results, fast(torch.ones(2))):
        result.sum().backward()
    assert len(selections) == 1


def test_changes_between_the_call_and_its_backward_pass(capsys):
    def noisy(x):
        print("called")
        return x.tanh() + 1

    w = torch.ones(2, requires_grad=True)
    for function in (noisy, lambda x: x.tanh() + 1):
        fast = ts.script(function)
        for _ in range(2):
            result = fast(w * 1).mul_(2).sum()
            assert_close(torch.autograd.grad(result, w, retain_graph=True)[0], 2 / w.cosh() ** 2)
            result.backward()
            with pytest.raises(RuntimeError, match="a second time"):
                result.backward()
    assert capsys.readouterr().out == "called\n" * 2
    layer = nn.Linear(2, 2)
    result = ts.script(layer)(w)
    nn.init.zeros_(layer.weight)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_the_tape_goes_with_the_graph():
    fast, w = ts.script(lambda x: x.sin().sin()), torch.ones(2, requires_grad=True)
    fast(w).sum().backward()
    gc.disable()
    try:
        result = fast(w)
        recording = weakref.ref(result.grad_fn.recording)
        del result
        assert recording() is None
    finally:
        gc.enable()


def test_a_trace_follows_the_modes_and_refuses_what_it_cannot_see():
    def scaled(x):
        with torch.no_grad():
            scale = x.exp()
        return x * scale

    x = torch.ones(2, requires_grad=True)
    with torch.no_grad():
        fast = ts.trace(scaled, [(x,)])
    assert_close(torch.autograd.grad(fast(x).sum(), x)[0], x.exp())
    with pytest.raises(ts.CompileError, match="does not see the `backward` of Reversed"):
        ts.trace(lambda x: Reversed.apply(x), [(x,)])(x).sum().backward()


def test_a_backward_hook_is_refused():
    model = nn.Sequential(nn.Linear(2, 2))
    fast = ts.script(model)
    model[0].register_full_backward_hook(lambda *_: None)
    with pytest.raises(ts.Error, match="backward hook"):
        fast(torch.ones(2)).sum().backward()


class Marked(nn.Linear):
    def forward(self, x):
        return Reversed.apply(super().forward(x)) * x.detach()


@pytest.mark.parametrize("cls", [nn.Linear, Marked])
def test_a_snapshot_carries_gradients_to_its_arguments(cls):
    model, x = cls(2, 2), torch.randn(2, requires_grad=True)
    fast, wanted = ts.compile(model, [(x.detach(),)]), torch.autograd.grad(model(x).sum(), x)
    fast(x).sum().backward()
    assert_close(x.grad, wanted[0])
    assert model.weight.grad is None


def test_an_archive_keeps_the_backward_pass(tmp_path, monkeypatch):
    model, x = Marked(2, 2), torch.randn(2, requires_grad=True)
    ts.compile(model, [(x,)], gradients=True).save(tmp_path / "model.tsa")
    monkeypatch.delattr(GraphSource, "passes")
    for is_trusted in (True, False):
        fast = ts.load(tmp_path / "model.tsa", native=is_trusted)
        for _ in range(2):
            assert_close(*(torch.autograd.grad(it(x).square().sum(), x) for it in (fast, model)))


def test_a_saved_script_trains(tmp_path):
    model, x = Marked(2, 2), torch.randn(2)
    script = ts.script(model)
    script(x)
    script.save(tmp_path / "script.tsa")
    loaded = ts.load(tmp_path / "script.tsa").requires_grad_()
    for it in (loaded, model):
        it(x).square().sum().backward()
    assert_close(loaded.weight.grad, model.weight.grad)


def test_native_code_sums_a_cotangent_that_is_one_number_stretched():
    x, shift = torch.ones(5), torch.ones((), requires_grad=True)
    ts.jit(lambda x, shift: (x + shift).sum())(x, shift).backward()
    assert shift.grad == 5


def test_the_calls_of_a_training_loop_may_still_be_unusual():
    def two(x, scale):
        return (y := layer(x).tanh()) * scale, y.sum() + x.sum()

    def steps(function):
        x, found = torch.ones(2, 3, requires_grad=True), []
        for used, options in [(0, {})] * 3 + [(1, {})] * 3 + [(1, {"create_graph": True})]:
            inputs = x, *layer.parameters()
            found.append(torch.autograd.grad(function(x, 2.0)[used].sum(), inputs, **options))
        found.append(torch.autograd.grad(found[-1][0].sum(), x))
        total = function(x, 3.0)[1]
        torch.autograd.grad(total, x)
        with pytest.raises(RuntimeError, match="a second time"):
            total.backward()
        return found

    layer = nn.Linear(3, 3)
    torch.testing.assert_close(steps(fast := ts.jit(two)), steps(two))
    total = fast(torch.ones(2, 3, requires_grad=True), 1.0)[1]
    layer.weight.data.neg_()
    with pytest.raises(RuntimeError, match=r"through `\.data`"):
        total.backward()
