"""Writes random programs to differentiate: branches, loops, lists, views, writes and aliases.

The variables keep their shapes: `a` to `d` are matrices, `u` and `v` rows, `s` a scalar, and
`items` a list of matrices. A statement is kept if PyTorch differentiates the program on every call,
and if the numbers stay small enough for rounding not to matter.
"""

import random

import torch
from fuzzing.programs import Program, Statement, line

_PARAMETERS = "x, y, w, picks, n, flag"
_START = [
    "a, b, c, d = x * 1, x.sin() + y, x @ w, torch.ones_like(x)",
    "u, v, s, k, trips, items = y * 1, w.sum(0), y.mean(), 0.5, 0, [x.cos()]",
]
_LEAVES = "x, y, w = inputs = [it.detach().requires_grad_() for it in (x, y, w)]"
_OUTPUTS = ["a", "b", "c", "d", "u", "v", "s", "torch.stack(items)"]
# How the program ends, and how many derivatives its caller then takes.
_ENDINGS = [
    ("detached(slopes({outputs}, inputs, False))", 0),
    ("detached(slopes(slopes({outputs}, inputs, True), inputs, False))", 0),
    ("accumulated({outputs}, inputs)", 0),
    ("{outputs}", 1),
    ("{outputs}", 1),
    ("{outputs}", 2),
    ("slopes({outputs}, [x, y, w], True)", 1),
    ("{outputs}", 0),
]
# For a program that takes no derivative, and whose caller takes none.
_FORWARD_MODE = """
plain = program

def program(x, y, w, *others):
    tangents = x.cos(), y.cos(), w.cos()
    return torch.func.jvp(lambda *inputs: plain(*inputs, *others), (x, y, w), tangents)[1]
"""
# Rows, columns, `n` and `flag` of each call.
_CALLS = [(3, 4, 2, True), (4, 5, 1, False), (2, 3, 0, True), (3, 2, 3, False)]
_LARGEST = 1e4
_MOST_TRIES = 20
_HEAD = """import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

def loss(outputs, inputs):
    total = (inputs[0] * inputs[0]).sum()
    for it in outputs:
        weights = torch.arange(1, it.numel() + 1, dtype=it.dtype).sin()
        total = total + (it * weights.reshape(it.shape)).sum()
    return total

def slopes(outputs, inputs, again):
    total = loss(outputs, inputs)
    return torch.autograd.grad(total, inputs, create_graph=again, materialize_grads=True)

def accumulated(outputs, inputs):
    (loss(outputs, inputs) + inputs[1].sum() + inputs[2].sum()).backward()
    return [it.grad for it in inputs]

def detached(values):
    return [it.detach() for it in values]

def nested(x, y, depth):
    if depth <= 0:
        return x * y
    return nested(x.sin(), y, depth - 1) + y

def shift(x, row):
    x[0] += row

def mixed(x, y):
    return (x * y).sin() + x

class Skewed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y):
        ctx.save_for_backward(y)
        return x + y

    @staticmethod
    def backward(ctx, g):
        (y,) = ctx.saved_tensors
        return g * y, g * 3
"""
# A capital is the same variable throughout a statement. `{m}`, `{r}` and `{z}` are a matrix, a row
# and a scalar, which may be variables or views. `{e}` is a new matrix and `{i}` an index.
_RULES = {
    "m": [*"aabbccdd", "x", "items[-1]", "items[0]", "{r}.expand_as(x)", "{M}.detach()", "{M}[:]"],
    "r": [*"uuvv", "y", "{M}[{i}]", "{M}[{i}]", "w[{i}]", "w.diagonal()", "items[-1][{i}]"],
    "z": ["s", "s", "{R}[{i}]", "{M}[{i}, {i}]", "{M}.mean()"],
    "i": ["0", "1", "-1", "n % 2", "picks[0]"],
    "e": [
        "{m} + {m}", "{m} * {m}", "{m} - {r}", "{m} * {r}", "{m} * {z}", "{m} * k", "{m}.clone()",
        "{m}.sin()", "{m}.tanh()", "{m}.relu()", "{m}.abs()", "{m} / ({m}.square() + 1)",
        "{m} @ w", "{m} @ {m}.T @ {m} / 8", "{m}.softmax(-1)", "{m}.cumsum(0)", "{m}.flip(1)",
        "{m}.roll(n, 0)", "{m}.sort(1, stable=True)[0]", "{m}.clamp(-0.4, 0.7)", "{m}.triu()",
        "torch.where({m} > 0.1, {m}, {r})", "torch.maximum({m}, {m} + 0.1)", "{m}[:, :1] * {r}",
        "torch.cat([{m}[1:], {r}[None]])", "torch.stack(items).mean(0)", "torch.zeros_like(x)",
        "{m}.index_add(0, picks, {m}[picks])", "{m}.T.reshape(x.shape).clone()",
        "F.pad({m}[:, 1:], (1, 0))", "F.layer_norm({m}, y.shape, {r}, eps=0.5)",
        "nested({m}, {m}, n)", "Skewed.apply({m}, {m})",
        "checkpoint(mixed, {m}, {m}, use_reentrant=False)",
    ],
    "assignment": [
        *["{M} = {e}"] * 10, "{M} = {m}", "a, b = b, a", "c, d = d, {e}", "{R} = {r}", "s = {z}",
        "{R} = {r} * {r}", "{R} = {m}.sum(0)", "{R} = {m}.amax(0)", "{R} = w @ {r}",
        "{R} = {m}[picks].prod(0)", "s = {r} @ {r}", "s = s + {m}[{m} > 0.1].sum()",
        "s = s.sin() * {z}", "k = {z}.item()", "{M} = {m} if flag else {e}",
    ],
    "write": [
        "{M} += {e}", "{M} *= {r}.cos()", "{M}[{i}] = {r} * 2", "{M}[{i}] += {r}.sin()",
        "{M}[:, {i}] = {z} * 1", "{M}[{i}, {i}] = {z} * {z}", "{M}[1:] = ({e})[:-1]",
        "{M}[{M} > 0.3] = 0.25", "{M}[:, ::2] *= 0.5", "{M}[picks[:2]] = ({e})[:2]",
        "{M}.index_add_(0, picks, {m}[picks])", "{M}.copy_({e})", "{M}.T[{i}].zero_()",
        "{M}.diagonal().mul_(k)", "{M}.tanh_()", "{M}.relu_()", "{M}.clamp_(max=0.6)",
        "{M}.masked_fill_({m} < -0.2, 0.15)", "{R} += {r} * 0.5", "{R}[{i}] = {z} * 1",
        "{R}.neg_()", "s += {z} * 1", "shift({M}, {r} * 1)", "items[{i} * 0] += {e}",
        "items[-1][{i}] = {r} * 1",
    ],
    "list": [
        "items.append({e})", "items.append({m})", "items[-1] = {e}", "items[0] = {m}",
        "items.insert(0, {m})", "items = [it * {z} for it in items]", "items = items[-2:]",
        "{M} = items.pop() if len(items) > 1 else {M}", "items.reverse()", "items = [{m}, {e}]",
        "{M} = sum(items[1:], {e})",
    ],
    "failing": ["{M}[n + 1] += {r} * 1", "{R} = {m}[n + 1] * {r}", "{M} = items[n] * {z}"],
    "branch": ["if flag:", "if n > 1:", "if {z} > 0.05:", "if {m}.sum() > 0.05:"],
    "loop": [
        "for _ in range(n):", "for _ in range(2):", "for {M} in items[:2]:", "for {R} in {m}:",
        "while (trips := trips + 1) < 5 and {z} > -0.3:",
    ],
}  # fmt: skip


def _random_calls(seed, requires_grad):
    generator = torch.Generator().manual_seed(seed)

    def call(rows, columns, n, flag):
        shapes = (rows, columns), (columns,), (columns, columns)
        tensors = [torch.randn(it, dtype=torch.float64, generator=generator) * 0.7 for it in shapes]
        picks = torch.tensor([n % 2, 1 - n % 2, 1])
        return *(it.requires_grad_(requires_grad) for it in tensors), picks, n, flag

    return [call(*it) for it in _CALLS]


def _differentiating(order):
    """Makes a function also give this derivative of its results, across the call."""
    helpers = {}
    exec(_HEAD, helpers)

    def around(function):
        def call(*args):
            found = results = function(*args)
            for left in reversed(range(order)):
                found = helpers["slopes"](found, args[:3], left > 0)
            return helpers["detached"]([*results, *found])

        return call if order else function

    return around


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        ending, order = _ENDINGS[seed % len(_ENDINGS)]
        outputs = ", ".join(self.random.sample(_OUTPUTS, self.random.randint(2, 6)))
        start = [_LEAVES, *_START] if "inputs" in ending else _START
        result = ending.format(outputs=f"[{outputs}]")
        calls = _random_calls(seed, order > 0)
        self.program = Program(_HEAD, _PARAMETERS, start, [], result, calls)
        self.program.around = _differentiating(order)
        self.program.tail = "" if order or "inputs" in ending else _FORWARD_MODE

    def fill(self, kind):
        writer = self

        class Fields(dict):
            def __missing__(self, kind):
                return writer.fill(kind)

        fields = Fields(M=self.random.choice("abcd"), R=self.random.choice("uv"))
        return self.random.choice(_RULES[kind]).format_map(fields)

    def block(self, depth):
        return [self.statement(depth) for _ in range(self.random.randint(1, 3))]

    def statement(self, depth):
        chance = self.random
        if depth > 1 or chance.random() < 0.6:
            return line(self.fill(chance.choice(["assignment"] * 2 + ["write"] * 2 + ["list"])))
        body, kind = self.block(depth + 1), chance.random()
        if kind < 0.1:
            body.insert(chance.randint(0, len(body)), line(self.fill("failing")))
            return Statement([("try:", body), ("except IndexError:", self.block(depth + 1))])
        if kind < 0.4:
            body += [line(f"return {self.program.result}")] * (kind > 0.36 and not depth)
            otherwise = [("else:", self.block(depth + 1))] if kind < 0.25 else []
            return Statement([(self.fill("branch"), body), *otherwise])
        if kind < 0.5 and not self.program.tail:  # Forward mode through it is refused.
            return Statement([("with torch.no_grad():", body)])
        if kind < 0.7:
            leave = Statement([(self.fill("branch"), [line(chance.choice(["break", "continue"]))])])
            body.insert(chance.randint(0, len(body)), leave)
        return Statement([(self.fill("loop"), body)])

    def is_fit(self):
        return all(
            not isinstance(result, Exception) and all(it.abs().max() < _LARGEST for it in result)
            for result in self.program.results()
        )

    def add_statement(self):
        for _ in range(_MOST_TRIES):
            self.program.body.append(self.statement(0))
            if self.is_fit():
                return
            self.program.body.pop()


def random_program(seed):
    writer = _Writer(seed)
    for _ in range(writer.random.randint(3, 7)):
        writer.add_statement()
    return writer.program
