import importlib.util
import math

import numpy as np
import pytest
import torch
from torch import nn

import tensorscript as ts
from tensorscript.export.onnx.rules import RULES, reductions
from tensorscript.ir import ops

QUICK = ["interpreter", "onnx"]


def smooth(x, steps, log):
    for step in range(steps):
        x = x * 0.5 + 1
        y = torch.tanh(x)
        x = x + y
        log.append(step)
    return {"x": x, "sizes": [len(x), steps]}


EXAMPLES = [(torch.rand(3), 2, [7]), (torch.rand(4), 3, [])]


def statuses(report):
    return [(row.backend, row.example, row.status) for row in report.rows]


def test_every_back_end_agrees():
    report = ts.verify(smooth, EXAMPLES)
    assert report.ok
    names = ("interpreter", "native", "onnx")
    assert statuses(report) == [(name, index, "ok") for name in names for index in (0, 1)]
    assert len(str(report).splitlines()) == 7
    assert [example[2] for example in EXAMPLES] == [[7], []]


def test_a_faulty_back_end_is_traced_to_its_line(monkeypatch):
    monkeypatch.setitem(RULES, ops.TanhOp, lambda low, op, x: x.apply("Sigmoid"))
    report = ts.verify(smooth, EXAMPLES, QUICK)
    assert not report.ok
    assert [row.status for row in report.rows] == ["ok", "ok", "MISMATCH", "MISMATCH"]
    assert report.rows[2].absolute_error > 0.01
    assert report.rows[2].place.line == smooth.__code__.co_firstlineno + 3
    assert "y = torch.tanh(x)" in str(report)
    assert "the output x_1[0] is" in str(report)


def test_a_small_value_must_have_its_digits(monkeypatch):
    examples = [(torch.tensor([-20.0, 0.0, 5.0]),)]
    assert ts.verify(lambda x: x.sigmoid(), examples, QUICK).ok
    monkeypatch.setitem(RULES, ops.SigmoidOp, lambda low, op, x: x.apply("Sigmoid"))
    for program in (lambda x: x.sigmoid(), lambda x: x.sigmoid().log()):
        report = ts.verify(program, examples, QUICK)
        assert [row.status for row in report.rows] == ["ok", "MISMATCH"]


def test_terms_that_cancel_are_no_mismatch():
    torch.manual_seed(0)
    layer = nn.Linear(64, 2000)

    def residues(x):
        centred, square = x - x.mean(), x[:4, :4].tril() + torch.eye(4)
        zeros = centred.sum(), centred.sum(1).mean().item(), x.softmax(1).sum(1) - 1
        return *zeros, layer(x), nn.functional.gelu(x * -7), torch.linalg.inv(square)

    report = ts.verify(residues, [(torch.rand(30, 64),)], QUICK)
    assert report.ok, report


def test_a_variance_that_has_lost_its_digits_is_a_mismatch(monkeypatch):
    monkeypatch.setattr(reductions, "_MOST_ADJACENT", math.inf)
    examples = [(torch.rand(1_000_000, generator=torch.Generator().manual_seed(0)) + 1e4,)]
    assert not ts.verify(lambda x: (x - x.mean()).square().mean(), examples, "onnx").ok


def test_a_float_that_no_tensor_made_is_exact(monkeypatch):
    def divide(x, a):
        return x.sum().item(), a / 3

    examples = [(torch.rand(500), 1.0)]
    assert ts.verify(divide, examples, QUICK).ok
    monkeypatch.setitem(RULES, ops.DivOp, lambda low, op, a, b: a / b + 1e-16)
    assert "output.1 is 0.3333333333333334" in str(ts.verify(divide, examples, "onnx"))


def test_a_difference_from_python_is_traced_to_its_line():
    def two_faced(x):
        for step in range(3):
            x = x + 1
            y = x * (3 if torch.jit.is_scripting() and step == 2 else 2)
            x = y - 1
        return x

    report = ts.verify(two_faced, [(torch.ones(2),)], QUICK)
    assert [row.status for row in report.rows] == ["MISMATCH"] * 2
    assert {row.place.line for row in report.rows} == {two_faced.__code__.co_firstlineno + 3}


class Running(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.previous, self.calls = nn.Linear(2, 2), None, 0

    def forward(self, x):
        self.calls += 1
        y = self.layer(x if self.previous is None else x + self.previous)
        self.previous = x * self.calls
        return y, None if self.calls == 2 else self.calls


def test_state_is_carried_and_the_program_is_left_alone():
    program = Running()
    report = ts.verify(program, [(torch.rand(2),) for _ in range(3)], QUICK)
    assert report.ok, report
    assert (program.calls, program.previous) == (0, None)


def test_an_example_may_raise():
    def root(x):
        if x < 0:
            raise ValueError("negative")
        return x**0.5

    assert ts.verify(root, [(4.0,), (-1.0,)], QUICK).ok


def test_a_refusal_is_reported_with_its_line():
    report = ts.verify(lambda n: str(n), [(1,)], QUICK)
    assert statuses(report) == [("interpreter", 0, "ok"), ("onnx", None, "refused")]
    assert not report.ok
    assert "cannot return str" in str(report)


def test_random_numbers_are_compared_by_shape():
    report = ts.verify(lambda n: torch.randint(9, (n,)), [(20,)], QUICK)
    assert report.ok
    assert "only types and shapes" in str(report)


def test_a_graph_is_compared_with_the_interpreter():
    assert ts.verify(ts.script(smooth).graph_for(*EXAMPLES[0]), EXAMPLES[:1], ["onnx"]).ok


def test_a_missing_runtime_is_skipped(monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util,
        "find_spec",
        lambda name, *rest: None if name == "onnxruntime" else find(name, *rest),
    )
    report = ts.verify(lambda x: x + 1, [(np.ones(2),)])
    assert report.ok
    assert statuses(report)[-1] == ("onnx", None, "skipped")


@pytest.mark.parametrize(
    ("examples", "backends"), [(EXAMPLES, ["tpu"]), (EXAMPLES, []), ([], None)]
)
def test_bad_arguments(examples, backends):
    with pytest.raises(ts.ArgumentError):
        ts.verify(smooth, examples, backends)


@pytest.mark.parametrize(
    ("program", "argument", "is_exact"),
    [
        (lambda rng: rng.random(3), np.random.Generator(np.random.Philox(0)), False),
        (lambda rng: rng.rand(3), np.random.RandomState(np.random.PCG64(0)), False),
        (lambda rng: rng.random(3), np.random.default_rng(0), True),
        (lambda x: torch.rand_like(x.T), torch.ones(3, 4), False),
        (torch.rand_like, torch.ones(3, 4), True),
        (lambda x: torch.ops.aten.exponential(x), torch.ones(8), False),
    ],
)
def test_draws_are_compared_by_value_only_where_they_are_pythons(program, argument, is_exact):
    report = ts.verify(lambda given: program(given), [(argument,)], "interpreter")
    assert report.ok
    assert ("other random numbers" not in str(report)) == is_exact
