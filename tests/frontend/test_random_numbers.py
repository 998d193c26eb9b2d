"""Draws give the libraries' own numbers, and leave their generators in the same state."""

import copy
import linecache
import random

import numpy as np
import pytest
import torch

import tensorscript as ts

# `g` is a generator, `n` an int that comes at run time, and `w` a vector of probabilities.
_PYTHON = """
    g.random(), g.uniform(1, n), g.gauss(1, 2), g.gauss(), g.gauss(0, n)
    g.randint(1, 6), g.randrange(n), g.randrange(5, 2**40, 3), g.randint(0, 2**63 - 1)
    g.getrandbits(0), g.getrandbits(n), g.getrandbits(32), g.getrandbits(63)
    g.choice([3, 4, n]), g.choices(range(n), k=3), g.choices([1, 2, 3], [1, n, 5], k=4)
    g.sample(range(n), 4), g.sample(range(5 * n), 7)
    (lambda items: (g.shuffle(items), items))(list(range(n)))
    g.normalvariate(0, 2), g.lognormvariate(0, 1), g.expovariate(2), g.triangular(0, n)
    g.gammavariate(0.5, 2), g.vonmisesvariate(1, 2), g.paretovariate(2), g.weibullvariate(1, 2)
    sum([g.random() for _ in range(700)])
    g.seed(-n * 2**33), g.random(), g.seed("text"), g.random(), g.seed(2**70), g.random()
    random.Random(n).random(), random.Random(0.5).random(), copy.deepcopy(g).random()
"""
_BOTH_OF_NUMPY = """
    g.random(), g.random(n), g.random((2, 700)), g.uniform(-1, n), g.uniform(w, 2), g.random(0)
    g.normal(), g.normal(1, 2, n), g.standard_normal(), g.standard_normal(30000)
    g.exponential(n), g.standard_exponential(30000), g.lognormal(0, 1, n)
    g.laplace(1, 2, n), g.gumbel(1, 2, n), g.logistic(1, 2, n), g.triangular(0, 1, 4, n)
    g.rayleigh(2, n), g.weibull(2, n), g.pareto(3, n), g.power(3, n), g.standard_cauchy(n)
    g.permutation(n), g.permutation(w), g.permutation(np.arange(12).reshape(4, 3))
    (lambda x, items: (g.shuffle(x), g.shuffle(items), x, items))(w * 2, list(range(n)))
    g.choice(n), g.choice(w, (2, 3)), g.choice(len(w), n, p=w), g.choice(w, p=w)
    g.choice(n, 5, replace=False), g.choice(len(w), 6, replace=False, p=w)
"""
_INTEGERS = """
    g.{0}(n), g.{0}(-n, n, 9), g.{0}(1), g.{0}(2**40, size=3), g.{0}(2**32, size=3)
    g.{0}(np.arange(n), 2**33), g.{0}(2**64, size=2, dtype=np.uint64), g.{0}(3 * 2**30, size=9)
    g.{0}(-3, n, 9, np.int8), g.{0}(999, size=5, dtype=np.uint16), g.{0}(2, size=40, dtype=bool)
"""
_LEGACY = """
    g.rand(n, 2), g.randn(3), g.randn()
    g.seed(n), g.rand(), g.seed([n, 2]), g.rand(), g.seed(np.array([n])), g.randn()
    np.random.RandomState(n).randn(3), np.random.RandomState([n]).rand()
"""
_GENERATOR = """
    g.random(3, np.float32), g.standard_normal(30000, np.float32), g.integers(n, endpoint=True)
    g.standard_exponential(30000, np.float32)
    g.choice(20000, 500, False), g.choice(20000, 500, False, shuffle=False), g.choice(n, n, False)
    np.random.default_rng(n).random(2), np.random.default_rng([n, 2**40, 3, 4]).random()
    np.random.Generator(np.random.PCG64(np.random.SeedSequence(n * 2**40))).random()
"""
_TORCH = """
    torch.rand(n, {0}), torch.rand(2, 700, dtype=torch.float64, {0}), torch.rand((), {0})
    torch.randn(3, {0}), torch.randn(n, {0}), torch.randn(32, dtype=torch.float64, {0})
    torch.randn((), {0}), torch.randn(n, dtype=torch.complex64, {0}), torch.randn(0, {0})
    torch.rand(3000, dtype=torch.bfloat16, {0}), torch.randperm(n, {0})
    torch.randint(n, (5,), {0}), torch.randint(-n, 2**28, (5,), {0}), torch.randint(1, (), {0})
    torch.multinomial(t, 1, {0}), torch.multinomial(t.expand(3, -1), 4, {0})
    torch.multinomial(t, n, True, {0}), torch.multinomial(t, n // n, True, {0})
    torch.bernoulli(t, {0}), torch.empty(n).bernoulli_(0.3, {0}), torch.normal(t, 2.0, {0})
    torch.empty(n).uniform_(-1, 2, {0}), torch.empty(n).normal_(1, 2, {0})
    torch.empty(n).exponential_(2, {0}), torch.empty(n).geometric_(0.3, {0})
    torch.empty(n).cauchy_({0}), torch.empty(n).log_normal_({0})
"""
_GLOBAL_TORCH = """
    torch.rand_like(t), torch.randn_like(t), torch.randint_like(t, n)
    torch.dropout(t, 0.3, True), torch.dropout(t, n / n, True), torch.dropout(t, 0.0 * n, True)
    torch.native_dropout(t, 0.3, True), torch.multinomial(torch.rand(50000), 9, True)
    torch.manual_seed(n).initial_seed(), torch.randn(3), torch.initial_seed()
    torch.rand(2, generator=torch.Generator().manual_seed(-n)), torch.manual_seed(3) is None
"""
_FAMILIES = {
    "random": (_PYTHON, random.Random),
    "RandomState": (_BOTH_OF_NUMPY + _INTEGERS.format("randint") + _LEGACY, np.random.RandomState),
    "Generator": (
        _BOTH_OF_NUMPY + _INTEGERS.format("integers") + _GENERATOR,
        np.random.default_rng,
    ),
    "torch.Generator": (_TORCH.format("generator=g"), torch.Generator().manual_seed),
    "torch": (_TORCH.format("") + _GLOBAL_TORCH, lambda seed: None),
}


def _program(table):
    lines = [line.strip() for line in table.splitlines() if line.strip()]
    rows = "".join(f"        ({line}),\n" for line in lines)
    source = f"def draws(g, n, w):\n    t = torch.tensor(w).float()\n    return (\n{rows}    )\n"
    name, names = (
        f"<draws {hash(source)}>",
        {"copy": copy, "np": np, "random": random, "torch": torch},
    )
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), names)
    return names["draws"], lines


def _state(generator):
    if generator is None or isinstance(generator, torch.Generator):
        state = (generator or torch.default_generator).get_state()
        # The spare normal number may differ in its last bit.
        return state[:5024].tolist(), state[5024:5032].view(torch.float64), state[5032:].tolist()
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def _assert_same(found, wanted, line):
    assert type(found) is type(wanted), line
    if isinstance(wanted, tuple | list):
        for pair in zip(found, wanted, strict=True):
            _assert_same(*pair, line)
    elif isinstance(wanted, torch.Tensor):
        tolerance = {torch.float64: 1e-14, torch.bfloat16: 0}.get(wanted.dtype, 1e-6)
        torch.testing.assert_close(found, wanted, rtol=tolerance, atol=tolerance, msg=line)
    elif isinstance(wanted, np.ndarray) and wanted.dtype.kind == "f" and "l" in line:
        tolerance = 4 * np.finfo(wanted.dtype).eps
        np.testing.assert_allclose(found, wanted, tolerance, tolerance, err_msg=line, strict=True)
    elif isinstance(wanted, float):
        assert found == pytest.approx(wanted, rel=1e-15), line
    else:
        np.testing.assert_array_equal(found, wanted, line, strict=True)


@pytest.mark.parametrize("native", [False, True], ids=["interpreter", "native"])
@pytest.mark.parametrize("family", _FAMILIES)
def test_the_numbers_and_the_state_are_the_librarys(family, native):
    table, make = _FAMILIES[family]
    program, lines = _program(table)
    w = np.arange(8) / 28
    compiled = ts.compile(program, [(make(0), 20, w)]) if native else ts.script(program)
    for seed, n in (1, 20), (2, 31):
        results = []
        for run in compiled, program:
            torch.manual_seed(seed)
            generator = make(seed)
            results.append((*run(generator, n, w), _state(generator)))
        for found, wanted, line in zip(*results, [*lines, "the state"], strict=True):
            _assert_same(found, wanted, line)
