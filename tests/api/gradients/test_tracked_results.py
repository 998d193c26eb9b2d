"""A result requires gradients exactly when PyTorch's does."""

import pytest
import torch
from torch import nn
from torch.autograd import grad
from torch.testing import assert_close
from torch.utils._pytree import tree_map

import tensorscript as ts


@pytest.fixture(autouse=True)
def gradients_on():
    with torch.enable_grad():
        yield


def leaf(x):
    return x.detach().requires_grad_()


def flags(result):
    return tree_map(lambda it: (it.requires_grad, it.is_leaf), result)


def on_some_paths(x, w, n):
    items, written, early = [x * 1], x * 2, x * 3
    for _ in range(n):
        items.append(items[-1] * w)
    if n > 1:
        written[0] = w[0]
    late = early.sin()
    early.add_(w)
    return items[-1] + 1, written, late, items


@pytest.mark.parametrize("build", [ts.script, ts.jit])
def test_a_result_that_depends_on_a_tracked_tensor_on_some_paths(build):
    fast, x, w = build(on_some_paths), torch.ones(2), leaf(torch.ones(2))
    for n in 0, 2, 1, 0:
        got, want = fast(x, w, n), on_some_paths(x, w, n)
        assert flags(got) == flags(want)
        if n:
            assert_close(grad(got[0].sum(), w), grad(want[0].sum(), w))


def test_a_list_of_which_only_some_items_are_tracked(capsys):
    def picked(items, at):
        print(at)
        return items[at] * 2

    fast, items = ts.script(picked), [torch.ones(1), leaf(torch.ones(1))] * 6
    assert [fast(items, at).requires_grad for at in (0, 1)] == [False, True]
    assert capsys.readouterr().out == "0\n1\n"


def descent(x, n):
    visited = [x * 1]
    for _ in range(n):
        x = leaf(x)
        x = x - grad(x.sin().sum(), x)[0]
        visited.append(x)
    return x * 1, visited


def test_a_result_that_depends_on_the_programs_leaves_on_some_paths():
    fast, x = ts.script(descent), torch.ones(2)
    for n in 2, 0, 1:
        assert flags(fast(x, n)) == flags(descent(x, n))


def field(x):
    with torch.enable_grad():
        energy = (x := leaf(x)).sin().sum()
        moved = x * 2
        forces = grad(energy, x)[0]
    return energy, forces, moved, moved * 2


@pytest.mark.parametrize("build", [ts.script, lambda it: ts.compile(it, [(torch.ones(2),)])])
def test_a_result_that_depends_on_the_programs_leaves(build):
    fast, x, w = build(field), torch.ones(2), leaf(torch.ones(2))
    with torch.no_grad():
        assert flags(fast(x)) == flags(field(x))
    found = fast(x)
    assert flags(found) == flags(field(x))
    (found[2] * w).sum().backward()
    assert w.grad.tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="a second time"):
        found[0].backward()


class Keeping(nn.Module):
    def __init__(self):
        super().__init__()
        self.count = 0

    def forward(self, x):
        self.count += 1
        return (y := x * 2)[:2], y[1:]


@pytest.mark.parametrize(
    "program",
    [
        ts.jit(Keeping()),
        ts.script(lambda x: ((y := x * 2j)[:2], y[1:])),
        ts.script(lambda x: list((x * 2).unfold(0, int(x.sum()) - 1, 1))),
    ],
)
def test_a_write_cannot_bring_a_gradient_to_results_that_overlap(program):
    for _ in range(2):
        first, _ = program(torch.ones(3))
        first.mul_(2)
        with pytest.raises(RuntimeError, match="replace the inplace operation"):
            first.mul_(leaf(torch.ones(())))


def stages(x):
    states = [features := x.sin()]
    for _ in range(int(x.sum())):
        states.append(states[-1].cos())
    return features, states, features.exp().sum()


@pytest.mark.parametrize("look", ["retain", "hook", "alone", "beside"])
def test_the_gradient_of_a_result_that_feeds_another_is_refused(look):
    fast, x = ts.script(stages), leaf(torch.ones(2))
    for pick in (lambda it: it[0], lambda it: it[1][1]):
        inner = pick(found := fast(x))
        total = inner.sum() + found[1][-1].sum() + found[2]
        if look in ("retain", "hook"):
            inner.retain_grad() if look == "retain" else inner.register_hook(print)
        inputs = {"alone": [inner], "beside": [x, inner]}.get(look, [x])
        with pytest.raises(RuntimeError, match="computes another result"):
            grad(total, inputs)
    (score := fast(x)[2]).retain_grad()
    (score * 2).backward()
    assert score.grad == 2


class Noting(nn.Module):
    def __init__(self):
        super().__init__()
        self.last, self.plain = torch.zeros(2), torch.zeros(2)

    def forward(self, x, out, n):
        own = leaf(x)
        self.last, self.plain = own * 2 if n else x * 2, (own * 3).detach()
        if n > 1:
            out.add_(own)
        return self.last


@pytest.mark.parametrize("build", [ts.script, ts.jit])
def test_attributes_and_written_arguments_that_depend_on_the_programs_leaves(build):
    def observed(model, run, n):
        result = run(torch.ones(2), out := torch.zeros(2), n)
        if n:
            (result + out).sum().backward()
        return flags([result, out, model.last, model.plain]), out.tolist()

    model, twin = Noting(), Noting()
    fast = build(twin)
    for n in 0, 2, 1, 0:
        assert observed(twin, fast, n) == observed(model, model, n)


def test_complex_results_that_overlap_share_memory_while_tracked():
    def spectrum(x):
        z = torch.complex(x, x * 2)
        return z, z[1:], z, z.imag, z.conj()

    x = leaf(torch.ones(3))
    (whole, part, same, imag, _), want = ts.script(spectrum)(x), spectrum(x)
    assert same is whole
    assert_close(*(grad((a.abs().sum() + b.imag.sum()), x) for a, b in ((whole, part), want[:2])))
    with pytest.raises(RuntimeError, match="replace the inplace operation"):
        part.mul_(2)
    part.detach().zero_()
    assert whole.tolist() == [1 + 2j, 0, 0]
    assert imag.tolist() == [2, 0, 0]


def test_a_leaf_of_the_program_is_not_stored():
    def storing(x, kept):
        kept.append(leaf(x))

    with pytest.raises(ts.CompileError, match="Store it detached"):
        ts.script(storing)(torch.ones(2), [torch.ones(2)])
