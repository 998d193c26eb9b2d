"""What `torch.jit.script` and `torch.jit.trace` have made, as the program and inside one."""

import copy

import pytest
import torch
from torch import Tensor, nn

import tensorscript as ts

X = torch.linspace(-2, 3, 12).reshape(3, 4)


def softened(x: Tensor, power: float = 2) -> Tensor:
    while x.abs().max() > 1:
        x = x / power
    return x


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.calls, self.sizes = nn.Linear(4, 4), 0, [0]

    def forward(self, x):
        self.calls += 1
        self.sizes.append(len(x))
        return self.linear(x) * self.calls + (1 if self.training else sum(self.sizes))

    @torch.jit.export
    def skip(self, calls: int) -> int:
        self.calls += calls
        return self.calls

    @torch.jit.export
    def needs_an_example(self, x: Tensor) -> Tensor:
        return x


def test_a_function_as_the_program_and_as_a_helper():
    scripted = torch.jit.script(softened)
    for program in (scripted, lambda x: scripted(x, power=2)):
        torch.testing.assert_close(ts.script(program)(X), softened(X))


def test_under_a_trace():
    helper, layer = torch.jit.script(softened), torch.jit.script(nn.Linear(4, 2))
    traced = ts.trace(lambda x: helper(layer(x), 2.0), [(X,)])
    torch.testing.assert_close(traced(X * 50), helper(layer(X * 50)))


def test_scripted_and_traced_children():
    inner = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
    model = nn.Sequential(torch.jit.script(inner), torch.jit.trace(inner, X), torch.compile(inner))
    script = ts.script(lambda x: model(x) + sum(layer(x) for layer in model[0]) + inner[0].bias)
    for _ in range(2):
        wanted = inner(inner(inner(X))) + inner[0](X) + X.tanh() + inner[0].bias
        torch.testing.assert_close(script(X), wanted)
        inner[0].weight.data.mul_(2)
    assert len(script.graphs) == 1


@pytest.mark.parametrize("wrap", [lambda it: it, nn.Sequential, lambda it: it.forward])
def test_a_script_shares_the_modules_state(wrap):
    plain = Counter()
    scripted = torch.jit.script(copy.deepcopy(plain))
    script = ts.script(wrap(scripted))
    for step in range(4):
        torch.testing.assert_close((scripted if step == 2 else script)(X), plain(X))
        assert (scripted.calls, scripted.sizes) == (plain.calls, plain.sizes)
        for module in (plain, scripted):
            module.eval().calls += step


def test_a_subclass_of_script_module_with_python_methods():
    class Old(torch.jit.ScriptModule):
        __constants__ = ("scale",)

        def __init__(self):
            super().__init__()
            self.linear, self.scale = nn.Linear(4, 2), 3

        @torch.jit.script_method
        def project(self, x):
            return self.linear(x) * self.scale

        def forward(self, x):
            return {"y": self.project(x) + self.scale}

    model = Old()
    torch.testing.assert_close(ts.script(model)(X), model(X))


def test_an_ignored_method_runs_in_python():
    class Asking(nn.Module):
        @torch.jit.ignore
        def ask(self, n: int) -> int:
            return int(str(n)[::-1])

        def forward(self, n: int):
            return self.ask(n) + 1

    assert ts.script(torch.jit.script(Asking()))(12) == 22


def test_exported_methods_are_compiled_without_being_listed():
    fast = ts.compile(Counter(), [(X,)])
    assert set(fast.methods) == {"forward", "skip"}
    fast(X)
    assert fast.skip(4) == 5


def test_an_exported_method_that_does_not_compile_is_left_out():
    class Logging(nn.Module):
        def forward(self, n):
            return n + 1

        @torch.jit.export
        def log(self, path: str):
            open(path).close()

    with pytest.warns(UserWarning, match="log is left out"):
        assert list(ts.compile(Logging(), [(1,)]).methods) == ["forward"]


def test_a_module_that_is_optimized_for_inference():
    model = nn.Sequential(nn.Conv2d(1, 2, 2), nn.Hardswish(), nn.Conv2d(2, 2, 1), nn.ReLU6()).eval()
    optimized, x = torch.jit.optimize_for_inference(torch.jit.script(model)), X[None, None] * 9
    torch.testing.assert_close(ts.script(optimized)(x), model(x))


def shown(x: Tensor, maybe: Tensor | None):
    return str(x), "{} {} {}".format((x[0], 1.0), {"key": x.sum()}, maybe)


def test_a_tensor_is_shown_as_torchscript_does():
    scripted = torch.jit.script(shown)
    script, x = ts.script(scripted), torch.arange(48.0).reshape(2, 2, 12)
    for given in x, x / 4, x * 2**30, (x + 1) / 2**14:
        assert script(given, None) == scripted(given, None)
