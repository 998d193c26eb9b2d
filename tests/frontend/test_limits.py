"""Large programs compile, and those past a limit are refused with the line."""

import ast

import numpy as np
import pytest
import torch
from captured import graph_of

import tensorscript as ts
from tensorscript.frontend.core.control import loops
from tensorscript.frontend.core.state import limits
from tensorscript.frontend.syntax.source.liveness import Liveness
from tensorscript.ir.analysis import limits as graph_limits


def chain(depth, body):
    """Functions that each call the one before, as `{0}`, and the last of them."""
    lines = [f"def g{i}(x): {body.format(f'g{i - 1}', i)}" for i in range(1, depth + 1)]
    return getattr(ts.define("\n".join(["def g0(x): return x + 1", *lines])), f"g{depth}")


def refusal(script, *args):
    with pytest.raises(ts.CompileError) as raised:
        script(*args)
    assert raised.value.source and len(str(raised.value)) < 2000
    return raised.value.reason


@pytest.mark.slow
def test_500_elifs_and_200_layers_compile_to_native_code():
    arms = "".join(f"    elif n == {i}: r = {i * i}\n" for i in range(1, 500))
    squares = ts.define(f"def f(n):\n    if n == 0: r = 0\n{arms}    else: r = -1\n    return r").f
    fast = ts.compile(squares, [(1,)])
    assert [fast(n) for n in (0, 77, 499, 500)] == [0, 5929, 249001, -1]
    blocks = [layer for _ in range(200) for layer in (torch.nn.Linear(4, 4), torch.nn.Tanh())]
    network, x = torch.nn.Sequential(*blocks).requires_grad_(False), torch.ones(2, 4)
    torch.testing.assert_close(ts.compile(network, [(x,)])(x), network(x))


@pytest.mark.parametrize(
    "expression",
    [
        " ".join(f"x[{i % 3}] * {i} if n == {i} else" for i in range(150)) + " -1",
        " and ".join(f"n - {i}" for i in range(150)),
        " or ".join(f"n // {150 - i}" for i in range(150)),
        "1 if " + " and ".join(f"x[n % 3] != {i}" for i in range(150)) + " else 2",
    ],
    ids=["conditionals", "and", "or", "test"],
)
def test_a_long_chain_in_an_expression_stays_shallow(expression):
    script, x = ts.define(f"def f(n, x): return {expression}").f, [1, 149, 200]
    for n in (0, 1, 77, 149, 152):
        assert script(n, x) == eval(expression)


def test_branches_nest_to_the_limit():
    body = "return {0}(x) + 1 if x % {1}1 != 3 else 0"
    deepest = chain(graph_limits.MOST_NESTED_REGIONS, body)
    assert deepest(5) == ts.Graph.parse(str(deepest.graph))(5) == 106
    assert "nest more than 100 deep" in refusal(chain(101, body), 5)


def test_calls_nest_to_the_limit():
    assert chain(limits.MOST_NESTED_CALLS - 1, "return {0}(x)")(1) == 2
    assert "calls nest more than 500" in refusal(chain(3000, "return {0}(x)"), 1)


def test_text_that_python_cannot_compile_is_refused():
    with pytest.raises(ts.CompileError, match="nests too deeply"):
        ts.define(f"def f(x): return {'-' * 20_000}x")


def test_inlining_that_doubles_at_each_level_is_cut_short(monkeypatch):
    monkeypatch.setattr(limits, "MOST_STEPS", 1000)
    assert "more than 1,000 steps" in refusal(chain(60, "return {0}({0}(x))"), 1.0)


def test_inlining_is_refused_long_before_it_reaches_the_limit(monkeypatch):
    counted, count = [], limits.count_statement
    monkeypatch.setattr(limits, "count_statement", lambda *it: counted.append(count(*it)))
    monkeypatch.setattr(limits, "MOST_STEPS", 100_000)
    assert "inlining and unrolling" in refusal(chain(60, "y = {0}(x); return {0}(y)"), 1.0)
    assert len(counted) < 2_000
    assert chain(10, "y = {0}(x); return {0}(y)")(1.0) == 1025


def test_unrolling_is_refused_long_before_it_reaches_the_limit(monkeypatch):
    names = tuple(np.dtype(name) for name in ("int8", "float32") * 100)

    def program(x):
        for _ in names:
            for _ in names:
                for _ in names:
                    x = x
        return x

    counted, count = [], limits.count_statement
    monkeypatch.setattr(limits, "count_statement", lambda *it: counted.append(count(*it)))
    assert "inlining and unrolling" in refusal(ts.script(program), 1)
    assert len(counted) < limits.MOST_STEPS / 10


def test_a_program_earns_steps_by_its_size_and_by_loops_that_will_end(monkeypatch):
    monkeypatch.setattr(limits, "FREE_STEPS", 300)
    kinds = (None,) * 200
    network = torch.nn.Sequential(*(torch.nn.Linear(n, n + 1) for n in range(1, 12)))

    def ending(x):
        for _ in kinds:
            x = x + 1
        return x

    def endless(x):
        rank = 0
        while rank >= 0:
            x, rank = x + torch.ones((1,) * rank).sum(), 1 - rank
        return x

    assert ts.script(ending)(1) == 201
    assert ts.script(network.requires_grad_(False))(torch.ones(1)).shape == (12,)
    with pytest.raises(ts.CompileError, match="inlining and unrolling"):
        graph_of(endless, [(torch.ones(1),)])


def test_loops_that_double_at_each_level_are_refused_early(monkeypatch):
    monkeypatch.setattr(limits, "MOST_STEPS", 100_000)
    counted, count = [], limits.count_statement
    monkeypatch.setattr(limits, "count_statement", lambda *it: counted.append(count(*it)))
    assert "inlining and unrolling" in refusal(chain(40, "return [{0}(x) for _ in 'ab']"), 1.0)
    assert len(counted) < 5_000


@pytest.mark.parametrize(
    ("start", "step"), [("0", "s += x"), ("[0]", "s[0] += 1"), ("[]", "s.append(n)")]
)
def test_each_level_of_a_nest_does_not_double_the_rounds(start, step, monkeypatch):
    heads = "".join(f"{' ' * level}for i{level} in range(n):\n" for level in range(1, 11))
    source = f"def f(n, x):\n s = {start}\n{heads}{' ' * 11}{step}\n return s"
    exec(source, plain := {})
    rounds, attempt = [], loops.StagedLoop._attempt
    monkeypatch.setattr(
        loops.StagedLoop, "_attempt", lambda *a, **k: (rounds.append(1), attempt(*a, **k))[1]
    )
    script = ts.define(source).f
    assert [script(n, 0.5) for n in (1, 0)] == [plain["f"](n, 0.5) for n in (1, 0)]
    assert len(rounds) < 60


def test_a_nest_whose_levels_have_totals_of_their_own_takes_few_rounds(monkeypatch):
    level = "def g{}(n):\n s, last = 0, None\n for i in range(n): s += (last := g{}(n))\n"
    levels = [level.format(i + 1, i) + " return s if last else -1" for i in range(12)]
    exec(source := "\n".join(["def g0(n): return n / 4", *levels]), plain := {})
    rounds, attempt = [], loops.StagedLoop._attempt
    monkeypatch.setattr(
        loops.StagedLoop, "_attempt", lambda *a, **k: (rounds.append(1), attempt(*a, **k))[1]
    )
    script = ts.define(source).g12
    assert [script(n) for n in (1, 0)] == [plain["g12"](n) for n in (1, 0)]
    assert len(rounds) < 60


class Tally:
    def __init__(self):
        self.calls, self.last, self.log, self.groups = 0, None, [], {"old": [0]}

    def add(self, x):
        self.calls += 1
        self.last = x / 2
        self.log.append(self.last + self.calls)
        self.groups["new"] = [self.calls]
        self.groups["old"].append(self.calls)
        return self.log[-1] + len(self.log) + sum(self.groups["old"])


class Tallies:
    def __init__(self, count):
        self.parts = tuple(Tally() for _ in range(count))

    def __call__(self, x):
        for part in self.parts:
            x = part.add(x)
        return x


def test_many_changing_attributes_take_few_restarts(monkeypatch):
    restarts, count = [], limits.count_restart
    monkeypatch.setattr(limits, "count_restart", lambda it: restarts.append(count(it)))
    ours, plain = Tallies(12), Tallies(12)
    script = ts.script(ours.__call__)
    assert [script(x) for x in (1.0, 2.5)] == [plain(x) for x in (1.0, 2.5)]
    assert [*map(vars, ours.parts)] == [*map(vars, plain.parts)]
    assert len(restarts) < 15


def test_restarts_share_one_limit(monkeypatch):
    monkeypatch.setattr(limits, "FREE_STEPS", 100)
    monkeypatch.setattr(limits, "_USUAL_RESTARTS", 0)
    assert "has started again" in refusal(ts.script(Tallies(3).__call__), 1.0)


def test_an_attempt_has_only_the_steps_that_earlier_ones_left(monkeypatch):
    source = "total = 0\ndef f(x):\n    global total\n    y = total\n" + "    x = x + 1\n" * 100
    source += "    total = x\n    return x + y + 1"
    steps, count = [], limits.count_restart
    monkeypatch.setattr(
        limits, "count_restart", lambda it: (steps.append(limits._steps()), count(it))
    )
    monkeypatch.setattr(limits, "_STEPS_OF_A_STATEMENT", 0)
    assert ts.define(source).f(0) == 101
    monkeypatch.setattr(limits, "FREE_STEPS", max(steps) * 3 // 2)
    assert "inlining and unrolling" in refusal(ts.define(source).f, 0)


def test_a_tuple_that_doubles_at_each_call_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "MOST_STEPS", 1000)
    assert "inlining and unrolling" in refusal(chain(60, "return {0}((x, x))"), 1.0)


def test_a_variable_that_nests_ever_deeper_is_refused():
    def nesting(x):
        pair = (x,)
        while x > 0:
            pair, x = (pair, pair[0]), x - 1
        return pair

    assert "new type or structure on every trip" in refusal(ts.script(nesting), 3)


def test_each_level_of_a_nest_does_not_double_the_search_for_live_variables():
    levels = "".join(f"{' ' * n}while x:\n{' ' * n} a{n} = a{n - 1}\n" for n in range(1, 60))
    (loop,) = body = ast.parse(f"if x:\n{levels}").body[0].body
    assert Liveness(body, frozenset()).between_trips[loop] == {"x", "a0"}


def test_a_graph_has_a_greatest_size(monkeypatch):
    monkeypatch.setattr(graph_limits, "MOST_OPERATIONS", 100)
    assert "more than 100 operations" in refusal(chain(6, "return {0}({0}(x))"), np.ones(2))


def test_a_script_keeps_its_latest_specialisations():
    script = ts.script(lambda items: len(items))
    assert [script((None,) * n + (...,)) for n in range(70)] == list(range(1, 71))
    assert len(script.graphs) <= 64


@pytest.mark.parametrize("constant", ["7**10**9", "1 << 10**10", "'ab' * 10**10", "10**9 * (1,)"])
def test_a_huge_constant_is_refused_before_it_is_computed(constant):
    with pytest.raises(ts.CompileError, match="items or bits"):
        ts.define(f"def huge(): return {constant}").huge()


def test_a_long_range_is_summed_at_run_time():
    total = ts.define("def total(): return sum(range(10**12)), len(range(10**12))").total
    assert total.graph.find_all("ts.loop")


@pytest.mark.parametrize("array", [np.ones(2, ">f8"), np.ma.ones(2), np.array(["a"])])
def test_an_array_that_has_no_type_is_refused_by_name(array):
    with pytest.raises(ts.CompileError, match=r"byte order|masked array"):
        ts.script(lambda x: x * 2)(array)
