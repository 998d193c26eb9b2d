"""Compiled code draws from the generators of its caller, wherever those are kept."""

import copy
import os
import pickle
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import tensorscript as ts

RNG = np.random.default_rng(0)
BUILDERS = {
    "script": lambda program, example: ts.script(program),
    "jit": lambda program, example: ts.jit(program),
    "compile": lambda program, example: ts.compile(program, [example]),
}
everywhere = pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)


def seed_all(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def from_globals(n):
    drawn = random.gauss(), np.random.randn(), torch.randint(99, ()).item()
    if n < 0:
        raise ValueError("after the draws")
    return drawn


def around_a_failure(program):
    seed_all(3)
    first = program(1)
    with pytest.raises(ValueError, match="after the draws"):
        program(-1)
    return first, from_globals(1), program(1)


@everywhere
def test_global_generators_are_shared_with_python_even_when_the_call_raises(build):
    assert around_a_failure(build(from_globals, (1,))) == around_a_failure(from_globals)


def test_an_archive_draws_from_the_global_generators(tmp_path):
    ts.compile(from_globals, [(1,)]).save(tmp_path / "draws.tsa")
    for native in True, False:
        loaded = ts.load(tmp_path / "draws.tsa", native=native)
        assert around_a_failure(loaded) == around_a_failure(from_globals)


def from_two(first, second):
    return first.rand(), second.rand(), np.random.rand(), first


@everywhere
def test_one_generator_under_several_names_is_one(build):
    def outcome(program):
        np.random.seed(1)
        own, shared = np.random.RandomState(2), np.random.mtrand._rand
        *drawn, returned = program(own, own)
        return drawn, returned is own, program(shared, own)[:3], own.rand(), np.random.rand()

    example = np.random.RandomState(), np.random.RandomState()
    assert outcome(build(from_two, example)) == outcome(from_two)


class Walker:
    def __init__(self):
        self.rng, self.dice = np.random.default_rng(5), random.Random(6)

    def __call__(self, depth):
        if depth <= 0:
            return self.rng.normal() + RNG.random() * 0
        return self(depth - self.dice.randint(1, 2)) + self(depth - 2) * random.uniform(1, 1)


@pytest.mark.parametrize("live", [ts.script, ts.jit])
def test_attributes_and_globals_advance_also_in_a_recursion(live):
    def outcome(prepare):
        RNG.bit_generator.state = np.random.PCG64(0).state
        walker = Walker()
        program = prepare(walker)
        first = program(5), walker.rng.random(), RNG.random()
        walker.rng = np.random.default_rng(7)
        return first, program(4), walker.dice.random()

    assert outcome(live) == outcome(lambda walker: walker)


def test_a_compiled_program_has_its_own_copy_of_an_attribute():
    walker, twin = Walker(), Walker()
    compiled = ts.compile(walker, [(3,)])
    assert compiled(4) == twin(4)
    resumed = pickle.loads(pickle.dumps(compiled))
    assert resumed(5) == copy.deepcopy(compiled)(5) == twin(5)
    assert walker.rng.random() == Walker().rng.random()


def test_a_generator_that_is_made_inside_can_be_returned():
    def made(seed):
        rng = np.random.default_rng(seed)
        rng.integers(9)
        return rng, torch.Generator().manual_seed(seed)

    (found, torch_found), (wanted, torch_wanted) = ts.script(made)(4), made(4)
    assert found.bit_generator.state == wanted.bit_generator.state
    assert torch.equal(torch_found.get_state(), torch_wanted.get_state())


@ts.ignore
def in_python(rng) -> float:
    return rng.random() + RNG.random() + random.random()


def test_python_code_in_the_middle_of_a_call_shares_the_generators():
    def program(seed):
        own = np.random.default_rng(seed)
        return [in_python(own) + own.random() + RNG.random() + random.random() for _ in range(3)]

    results = []
    for run in program, ts.script(program):
        random.seed(0)
        RNG.bit_generator.state = np.random.PCG64(0).state
        results.append(run(1))
    assert results[0] == results[1]


def test_another_bit_generator_gives_the_seed_and_advances():
    draw = ts.script(lambda rng: rng.random())
    first, second = (np.random.Generator(np.random.Philox(1)) for _ in range(2))
    drawn = [draw(first), draw(first)]
    assert drawn == [draw(second), draw(second)]
    assert drawn[0] != drawn[1]


def test_a_subclass_is_refused():
    secure = random.SystemRandom()
    with pytest.raises(ts.CompileError, match="cannot draw from this SystemRandom"):
        ts.script(lambda: secure.randint(1, 6))()


def test_threads_never_draw_the_same_numbers():
    draw = ts.compile(lambda rng: np.concatenate([rng.random(999), np.random.rand(999)]), [(RNG,)])
    with ThreadPoolExecutor(3) as pool:
        drawn = np.concatenate([*pool.map(draw, [RNG] * 60), RNG.random(9), np.random.rand(9)])
    assert len(np.unique(drawn)) == len(drawn)


@pytest.mark.parametrize("draw", [random.random, lambda: torch.rand(()).item()])
def test_a_thread_that_draws_during_a_call_gets_other_numbers(draw, monkeypatch):
    def program():
        print(end=".")
        return draw()

    script, drawn = ts.script(program), []
    with ThreadPoolExecutor(1) as pool, monkeypatch.context() as patch:
        pool.submit(seed_all, 1).result()
        assert (script(), draw()) == (seed_all(1), draw(), draw())[1:]
        stream = SimpleNamespace(write=lambda text: drawn.append(pool.submit(draw).result()))
        patch.setattr(sys, "stdout", stream)
        for _ in range(3):
            drawn += script(), draw()
    assert len(set(drawn)) == len(drawn) == 9


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@everywhere
def test_forked_workers_draw_afresh(build):
    draw = build(lambda: (np.random.default_rng().random(), random.random()), ())
    drawn = [*draw()]
    for _ in range(2):
        source, sink = os.pipe()
        if not (child := os.fork()):
            try:
                os.write(sink, pickle.dumps(draw()))
            finally:
                os._exit(0)
        os.close(sink)
        with open(source, "rb") as pipe:
            drawn += pickle.load(pipe)
        os.waitpid(child, 0)
    assert len({*drawn, *draw()}) == 8


def noise(seed):
    if seed:
        torch.manual_seed(seed)
    return torch.rand(3)


def test_an_archive_has_pytorchs_numbers_without_pytorch(tmp_path):
    ts.compile(noise, [(1,)]).save(tmp_path / "noise.tsa")
    code = """if True:
        import sys
        sys.modules["torch"] = None
        import tensorscript
        noise = tensorscript.load(sys.argv[1])
        assert noise(0).tolist() != noise(0).tolist()
        print([noise(7).tolist(), noise(0).tolist()])
    """
    command = [sys.executable, "-c", code, tmp_path / "noise.tsa"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert printed.strip() == str([noise(7).tolist(), noise(0).tolist()])


class Noisy:
    def __init__(self):
        self.rng, self.total = np.random.default_rng(0), np.zeros(2)

    def __call__(self, x):
        self.total += self.rng.normal(size=2) + np.random.rand()
        return x + self.total


def test_verify_compares_values_where_the_numbers_are_the_librarys():
    before = np.random.get_state()[1].copy()
    report = ts.verify(Noisy(), [(np.ones(2),)] * 2)
    assert report.ok
    assert "other random numbers than Python on onnx," in str(report)
    assert all(row.absolute_error < 1e-12 for row in report.rows if row.backend != "onnx")
    assert (np.random.get_state()[1] == before).all()


@pytest.mark.parametrize(
    ("program", "is_exact"),
    [
        (lambda rng: rng.integers(9, size=3), True),
        (lambda rng: rng.poisson(9.0, 3), False),
        (lambda rng: np.random.default_rng().random(3), False),
    ],
)
def test_verify_knows_which_draws_it_can_repeat(program, is_exact):
    report = ts.verify(program, [(np.random.default_rng(1),)], ["interpreter"])
    assert report.ok
    assert ("only types and shapes" not in str(report)) is is_exact
