"""A whole training step compiles, with the state of its optimiser."""

import copy
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.testing import assert_close

import tensorscript as ts


class Signs(optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.01})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                state = self.state[p]
                if len(state) == 0:
                    state["count"], state["mean"] = 0, torch.zeros_like(p)
                state["count"] += 1
                state["mean"].lerp_(p.grad, 1 / state["count"])
                p.sub_(state["mean"].tanh(), alpha=group["lr"])


OPTIMISERS = {
    "sgd": partial(optim.SGD, lr=0.1),
    "nesterov": partial(optim.SGD, lr=0.1, momentum=0.9, nesterov=True, weight_decay=0.1),
    "dampening": partial(optim.SGD, lr=0.1, momentum=0.9, dampening=0.5),
    "amsgrad": partial(optim.Adam, lr=0.01, amsgrad=True, foreach=True),
    "adamw": partial(optim.AdamW, lr=0.01),
    "rmsprop": partial(optim.RMSprop, momentum=0.5, centered=True),
    "signs": Signs,
}


class Trainer(nn.Module):
    def __init__(self, optimiser):
        super().__init__()
        torch.manual_seed(0)
        layers = nn.Linear(3, 2, bias=False), nn.BatchNorm1d(2, affine=False), nn.Dropout(0.2)
        self.net = nn.Sequential(*layers)
        self.optimiser = optimiser(self.net.parameters())

    def forward(self, x, labels):
        self.optimiser.zero_grad()
        loss = F.cross_entropy(self.net(x), labels)
        loss.backward()
        nn.utils.clip_grad_norm_(self.net.parameters(), 0.5)
        self.optimiser.step()
        return loss.item()


def losses(step, count=4):
    torch.manual_seed(1)
    return [step(torch.randn(6, 3), torch.randint(2, (6,))) for _ in range(count)]


@pytest.fixture(autouse=True)
def gradients_on():
    with torch.enable_grad():
        yield


def assert_trained_alike(twin, model):
    assert_close(twin.state_dict(), model.state_dict())
    assert_close([it.grad for it in twin.parameters()], [it.grad for it in model.parameters()])


@pytest.mark.parametrize("name", OPTIMISERS)
def test_a_live_step_trains_the_model(name):
    model, twin = Trainer(OPTIMISERS[name]), Trainer(OPTIMISERS[name])
    fast = ts.script(twin)
    assert losses(fast) == pytest.approx(losses(model), rel=1e-4)
    assert_trained_alike(twin, model)
    states = (it.optimiser.state_dict()["state"] for it in (twin, model))
    assert_close(*states, rtol=1e-4, atol=1e-4)
    assert len(fast.graphs) == 1


def test_a_step_goes_on_from_an_archive(tmp_path):
    model = Trainer(OPTIMISERS["adamw"])
    fast = ts.compile(model, [(torch.randn(6, 3), torch.randint(2, (6,)))])
    assert losses(fast) == pytest.approx(losses(model), rel=1e-4)
    fast.save(tmp_path / "step.tsa")
    assert losses(ts.load(tmp_path / "step.tsa")) == pytest.approx(losses(model), rel=1e-4)


def step_last(model, optimiser, x, is_due):
    model(x).square().mean().backward()
    if is_due:
        optimiser.step()
        optimiser.zero_grad()


class Experts(nn.ModuleList):
    def forward(self, x):
        return self[0](x) if x.sum() > 0 else self[1](x)


def test_accumulated_gradients_and_layers_that_rest():
    model = Experts([nn.Linear(2, 1, bias=False) for _ in range(2)])
    twin = copy.deepcopy(model)
    for it, step in (model, step_last), (twin, ts.script(step_last)):
        optimiser = optim.AdamW(it.parameters(), 0.1, weight_decay=0.5)
        for at, sign in enumerate([1, 1, 1, -1, -1, -1, 1]):
            step(it, optimiser, torch.full((2,), sign * 0.5), bool(at % 2))
    assert_trained_alike(twin, model)


def test_a_schedule_needs_no_new_version():
    model = nn.Linear(2, 1, bias=False)
    twin, fast = copy.deepcopy(model), ts.script(step_last)
    for it, step in (model, step_last), (twin, fast):
        optimiser = optim.Adam(it.parameters())
        schedule = optim.lr_scheduler.OneCycleLR(optimiser, 0.1, 9)
        for _ in range(4):
            step(it, optimiser, torch.ones(2), True)
            schedule.step()
    assert_trained_alike(twin, model)
    assert len(fast._specialisations.kept) == 1


def alternate(critic, maker, optimiser, x):
    for _ in range(len(x) + 6):
        critic.requires_grad_(False)
        critic(maker(x)).sum().backward()
        critic.requires_grad_(True)
        nn.utils.clip_grad_value_(maker.parameters(), 0.3)
        optimiser.step()
        maker.zero_grad(set_to_none=False)


def test_a_loop_of_steps_with_a_frozen_part():
    models = nn.ModuleList([nn.Linear(2, 1, bias=False), nn.Linear(2, 2, bias=False)])
    twins = copy.deepcopy(models)
    for it, run in (models, alternate), (twins, ts.script(alternate)):
        run(*it, optim.SGD(it.parameters(), 0.1, 0.9), torch.ones(2))
    assert_trained_alike(twins, models)


def test_a_hook_on_a_parameter_is_refused():
    model = Trainer(OPTIMISERS["sgd"])
    model.net[0].weight.register_hook(lambda slope: slope * 2)
    with pytest.raises(ts.CompileError, match=r"net\.0\.weight, which has a hook"):
        losses(ts.script(model))
