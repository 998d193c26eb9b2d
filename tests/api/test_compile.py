import copy
import inspect
import pickle
import platform
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from api_programs import Tally, halve_until, halving_examples
from numpy.testing import assert_equal

import tensorscript as ts
from tensorscript.driver.targets import target_names

FOREIGN = "aarch64" if platform.machine() == "x86_64" else "x86-64-v3"


class Gate(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(200))
        self.register_buffer("memory", torch.zeros(200))

    def forward(self, x):
        self.memory += x * self.weight
        return self.memory * 2

    def peek(self):
        return self.memory.sum()


def add(x, y):
    return x + y


def test_it_is_called_like_the_program(halving):
    x = np.arange(9.0)
    assert_equal(halving(x, limit=0.1), halve_until(x, 0.1))
    assert list(inspect.signature(halving.forward).parameters) == ["x", "limit"]
    assert str(halving.schema).startswith("halve_until(x: ndarray[float64, (?)], limit: float)")


def test_the_programs_exception_keeps_its_type(halving):
    with pytest.raises(ValueError, match="the limit must be positive"):
        halving(np.ones(2), 0.0)


def test_a_wrong_argument_is_named(halving):
    with pytest.raises(ts.ArgumentError, match=r"'x': expected ndarray\[float64.*float32"):
        halving(np.ones(2, np.float32), 1.0)


def test_named_dimensions_need_one_example():
    fast = ts.compile(add, [(np.ones(2), np.ones(2))], dynamic={"x": {0: "n"}, "y": {0: "n"}})
    assert_equal(fast(np.ones(5), np.ones(5)), np.full(5, 2.0))
    with pytest.raises(ts.ArgumentError, match="n = 5"):
        fast(np.ones(5), np.ones(4))


def test_the_methods_share_one_state(tally):
    plain = Tally()
    for program in (plain, tally):
        program(np.arange(4.0))
        program(np.ones(4))
    assert_equal(tally.mean(3.0), plain.mean(3.0))
    assert_equal(dict(tally.state), vars(plain))
    tally.reset()
    assert (tally.calls, tally.total.sum()) == (0, 0)


def test_the_state_can_be_set_but_only_to_its_type(tally):
    tally.calls = 4
    tally.state["total"] = np.full(4, 8.0)
    assert_equal(tally.mean(1.0), np.full(4, 2.0))
    with pytest.raises(ts.ArgumentError, match=r"state\['calls'\]: expected int, but got str"):
        tally.calls = "four"
    with pytest.raises(KeyError, match="not part of the state"):
        tally.state["other"] = 1
    assert tally.calls == 4


def test_calls_that_write_state_take_turns(tally):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(tally, [np.ones(4)] * 200))
    assert (tally.calls, len(tally.peaks)) == (200, 201)
    assert_equal(tally.total, np.full(4, 200.0))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copy_starts_from_the_same_state_and_then_goes_its_own_way(tally, duplicate):
    tally(np.ones(4))
    twin = duplicate(tally)
    assert twin(np.ones(4)) == 8
    assert (tally.calls, twin.calls) == (1, 2)
    assert_equal(tally.total, np.ones(4))


@torch.no_grad()
def test_compiling_takes_a_snapshot_of_weights_and_state():
    module, x = Gate(), torch.randn(200)
    expected = copy.deepcopy(module)
    fast = ts.compile(module, [(x,)], methods=["forward", "peek"])
    module.weight.zero_()
    module.memory.fill_(7)
    torch.testing.assert_close(fast(x), expected(x))
    torch.testing.assert_close(fast.peek(), expected.peek())
    assert module.memory.eq(7).all()


def test_changing_what_is_frozen_says_so(halving):
    for change in ("train", "load_state_dict", "half"):
        with pytest.raises(AttributeError, match="frozen"):
            getattr(halving, change)()
    with pytest.raises(AttributeError, match="frozen"):
        halving.weight = 1


def test_with_only_methods_there_is_no_call():
    fast = ts.compile(Tally(), methods=["reset"])
    assert fast.reset() is None
    with pytest.raises(ts.ArgumentError, match="only these methods were compiled: reset"):
        fast(np.ones(4))


def test_scripts_graphs_and_compiled_programs_can_be_compiled(halving):
    x = np.arange(4.0)
    for fast in (
        ts.compile(ts.script(halve_until), halving_examples()),
        ts.compile(halving.graph),
        ts.compile(halving),
    ):
        assert_equal(fast(x, 0.5), halve_until(x, 0.5))


def test_passes_replace_the_default_pipeline():
    seen = []
    fast = ts.compile(add, [(1, 2)], passes=["ts-canonicalize", seen.append])
    assert fast(3, 4) == 7
    assert [graph.schema.name for graph in seen] == ["add"]


def test_code_for_another_machine_is_built_but_not_run():
    fast = ts.compile(add, [(1, 2)], target=FOREIGN)
    assert fast.target is None
    with pytest.raises(ts.Error, match=f"compiled for {FOREIGN}, which this machine cannot run"):
        fast(1, 2)


@pytest.mark.parametrize(
    ("description", "name"),
    [
        ({"kind": "llvm"}, "cpu"),
        ({"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "haswell"}, "x86-64-v3"),
        ({"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "skylake-avx512"}, "x86-64-v4"),
        ({"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mcpu": "neoverse-n1"}, "aarch64"),
        ({"kind": "cuda", "arch": "sm_90"}, "sm_90"),
    ],
)
def test_a_tvm_target_stands_for_the_best_instruction_set_that_it_runs(description, name):
    tvm = pytest.importorskip("tvm")
    assert target_names(tvm.target.Target(description)) == [name]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "x86-64-v9"}, "unknown target 'x86-64-v9'"),
        ({"target": []}, "empty list"),
        ({"target": 3}, "a name or a TVM target"),
        ({"backend": "relay"}, "unknown backend 'relay'"),
        ({"backend": "relax", "target": "sm_90"}, "does not build for the target 'sm_90'"),
        ({"methods": "reset"}, "a list of names"),
        ({"methods": ["missing"]}, "missing"),
        ({"passes": "ts-nothing"}, "no pass 'ts-nothing'"),
    ],
)
def test_a_wrong_option_is_explained(options, message):
    with pytest.raises(ts.Error, match=message):
        ts.compile(add, [(1, 2)], **options)


def test_a_large_table_is_copied():
    table, rows = torch.nn.Embedding(1 << 12, 1 << 8).requires_grad_(False), torch.tensor([0, 77])
    fast, expected = ts.compile(table, [(rows,)]), table(rows)
    table.weight.zero_()
    assert torch.equal(fast(rows), expected)
