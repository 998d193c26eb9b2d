"""Equal layers are evaluated once, which changes neither the graph nor its guards."""

import contextvars
from collections import Counter

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import tensorscript as ts
from tensorscript.frontend import translate
from tensorscript.frontend.core.memo import table
from tensorscript.frontend.entry import signatures
from tensorscript.frontend.syntax import recursion

DEPTH, ODD = 5, 3
SCALE = contextvars.ContextVar("scale", default=1.0)


class Slot:
    def __init__(self, gain):
        self.keys, self.gain = None, gain


class Cache:
    def __init__(self, gains=(1.0,) * DEPTH):
        self.slots = [Slot(gain) for gain in gains]
        self.log = []

    def update(self, key, index):
        slot = self.slots[index]
        slot.keys = key if slot.keys is None else torch.cat([slot.keys, key])
        return slot.keys * slot.gain

    def scaled(self, key, index):
        return key * self.slots[index].gain + index

    def shifted(self, key, index):
        if key.sum() > 0:
            index = 0
        return key + (1.0, 2.0, 3.0, 4.0, 5.0)[index]

    def captured(self, key, index):
        return sum(key * index for _ in range(2))


class Layer(nn.Module):
    def __init__(self, index, extra):
        super().__init__()
        self.index, self.extra, self.flag, self.gain = index, extra, False, 0.0
        self.norm, self.up = nn.LayerNorm(4), nn.Linear(4, 4)
        self.table = torch.randn(4, 4)
        self.options = {"gain": 1.0}

    def forward(self, x, cache):
        return x + self.extra(self, self.up(x), cache)


class Model(nn.Module):
    def __init__(self, extra, gains=(1.0,) * DEPTH):
        super().__init__()
        self.layers = nn.ModuleList(Layer(index, extra) for index in range(DEPTH))
        self.gains = gains

    def forward(self, x):
        cache = Cache(self.gains)
        for layer in self.layers:
            x = layer(x, cache)
        return x, cache.log


def plain(self, y, cache):
    return y * self.options["gain"] * (2 if self.flag else 1) * self.gain


def attending(self, y, cache):
    z = self.norm(y).view(1, -1, 2, 2).transpose(1, 2)
    if z.sum() > 0:
        z = nn.functional.scaled_dot_product_attention(z, z, z, is_causal=len(y) > 1)
    return z.transpose(1, 2).contiguous().view(-1, 4)


def cached(self, y, cache):
    return cache.update(y, self.index)[0] + cache.update(y, self.index).sum()


def with_context(self, y, cache):
    token = SCALE.set(3.0)
    try:
        return y * SCALE.get()
    finally:
        SCALE.reset(token)


def without_gradients(self, y, cache):
    with torch.no_grad():
        return y @ self.table


def in_place(self, y, cache):
    y = y.clone()
    y[:, 1:] += self.up.bias[1:]
    return y.relu_()


def logging(self, y, cache):
    cache.log.append(y)
    return y


SPECIAL = {}


def by_id(self, y, cache):
    return y if SPECIAL.get(id(self)) is None else -y


def by_identity(self, y, cache):
    return -y if self is SPECIAL["layer"] else y


def translated(model, monkeypatch, *, repeats):
    """The translation, and how often each function was evaluated."""
    counts, run = Counter(), recursion.run_function

    def counted(closure, arguments):
        counts[closure.definition.name] += 1
        return run(closure, arguments)

    examples = [(torch.randn(3, 4),), (torch.randn(5, 4),)]
    with monkeypatch.context() as patch:
        patch.setattr(recursion, "run_function", counted)
        if not repeats:
            patch.setattr(table.Memo, "call", lambda *args: args[-1]())
        return translate.translate(model, signatures.from_examples(model, examples)), counts


def evaluations(model, monkeypatch):
    """How many layers are evaluated, having checked that the others come out as if they were."""
    quick, counts = translated(model, monkeypatch, repeats=True)
    slow, _ = translated(model, monkeypatch, repeats=False)
    assert quick.graph.text(locations=True) == slow.graph.text(locations=True)
    assert {*map(described, quick.guards.conditions)} == {*map(described, slow.guards.conditions)}
    return counts[model.layers[0].extra.__name__]


def described(condition):
    subject = condition.subject
    return type(condition), getattr(subject, "key", None) or repr(
        getattr(subject, "seen", id(subject))
    )


@pytest.mark.parametrize(
    "extra", [attending, cached, with_context, without_gradients, in_place, by_id]
)
def test_equal_layers_are_evaluated_once(extra, monkeypatch):
    assert evaluations(Model(extra), monkeypatch) <= 3


def _hook(layer):
    layer.up.register_forward_hook(lambda module, args, result: -result)


def _widen(layer):
    layer.up = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 4))


DIFFERENCES = {
    "flag": lambda layer: setattr(layer, "flag", True),
    "int for a float": lambda layer: setattr(layer, "gain", 0),
    "negative zero": lambda layer: setattr(layer, "gain", -0.0),
    "entry": lambda layer: layer.options.update(gain=2.0),
    "no bias": lambda layer: setattr(layer.up, "bias", None),
    "strides": lambda layer: setattr(layer.up, "weight", nn.Parameter(torch.randn(4, 4).T)),
    "own forward": lambda layer: setattr(layer.up, "forward", torch.sin),
    "another's method": lambda layer: setattr(layer.up, "forward", layer.norm.forward),
    "hook": _hook,
    "other children": _widen,
}


@pytest.mark.parametrize("change", DIFFERENCES.values(), ids=DIFFERENCES)
def test_a_layer_that_differs_is_evaluated(change, monkeypatch):
    model = Model(plain)
    change(model.layers[ODD])
    assert evaluations(model, monkeypatch) < DEPTH


@pytest.mark.parametrize(
    "extra",
    [
        cached,
        logging,
        by_id,
        by_identity,
        lambda self, y, cache: y * self.index,
        lambda self, y, cache: y * (self.norm.bias is self.up.bias),
        lambda self, y, cache: y * (id(self) % 1009),
        lambda self, y, cache: y * max(self.index, ODD),
        lambda self, y, cache: y * cache.slots[self.index - 1].gain,
        lambda self, y, cache: y * [1, 2, 3, 4, 5][self.index],
        lambda self, y, cache: cache.scaled(y, self.index),
        lambda self, y, cache: cache.shifted(y, index=self.index),
        lambda self, y, cache: cache.captured(y, self.index),
        lambda self, y, cache: y * y.contiguous().stride(0),
        lambda self, y, cache: y * self.up.weight.requires_grad,
        lambda self, y, cache: y * len(vars(self)),
        lambda self, y, cache: y * len(list(self.buffers())),
    ],
)
def test_what_tells_layers_apart(extra, monkeypatch):
    model = Model(extra, gains=tuple(2.0 if index == ODD else 1.0 for index in range(DEPTH)))
    odd = model.layers[ODD]
    odd.table, odd.more = odd.table.T, None
    odd.norm.bias = odd.up.bias
    odd.register_buffer("unused", torch.zeros(1))
    odd.up.weight.requires_grad_(False)
    monkeypatch.setitem(SPECIAL, "layer", odd)
    monkeypatch.setitem(SPECIAL, id(odd), 1)
    assert evaluations(model, monkeypatch) > 2


def test_a_layer_with_state(monkeypatch):
    def counting(self, y, cache):
        self.gain += 1.0
        self.table.mul_(0.5)
        return y * self.gain + self.table[0]

    evaluations(Model(counting), monkeypatch)


def test_a_change_to_a_copied_layer_is_noticed():
    model, x = Model(plain).requires_grad_(False), torch.randn(3, 4)
    script = ts.script(model)
    for change in lambda layer: None, DIFFERENCES["entry"], DIFFERENCES["flag"], _hook:
        change(model.layers[-1])
        assert_close(script(x), model(x))


def test_a_loop_knows_that_its_counter_is_in_range():
    def rows(x):
        total = torch.zeros(1)
        for t in range(len(x)):
            total = total + x[t : t + 1] * x[len(x) - 1 - t] + x[t + 1 : t + 2].sum()
        return total

    graph = translate.build_graph(rows, [(torch.randn(3),), (torch.randn(4),)])
    assert not [op for op in graph.find_all("ts.check") if op.error.data != "OverflowLimitError"]
    for x in map(torch.randn, (0, 1, 4)):
        assert_close(ts.script(rows)(x), rows(x))


def test_the_settings_of_many_layers_stay_static():
    slides, widths = [index % 3 == 0 for index in range(40)], list(range(40))

    def program(x):
        full = [not flag for flag in slides]
        odd = [width % 2 == 1 for width in widths]
        steps = [index // 4 for index in range(40)]
        return x * full.index(True) + odd.index(True) + steps[-1]

    graph = translate.build_graph(program, [(1,)])
    assert not graph.find_all("ts.loop")
    assert ts.script(program)(5) == program(5)
