"""How arguments, results and state appear as inputs and outputs."""

import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
import torch
from conformance import cases_reaching, seeded
from onnx_models import assert_close, check, export
from torch import nn

import tensorscript as ts

ones = torch.ones


class Box(NamedTuple):
    corner: torch.Tensor
    score: float


@dataclass
class Counter:
    total: torch.Tensor
    calls: int


def test_names_come_from_python():
    def program(box, batch, scale=2.0):
        return {"best": Box(box.corner * scale, box.score), "count": len(batch["x"]), "no": None}

    model = export(program, [(Box(ones(2), 0.5), {"x": ones(n)}, 3.0) for n in (2, 3)])
    assert model.inputs == ["box.corner", "box.score", "batch.x", "scale"]
    assert model.outputs == ["best.corner", "best.score", "count"]
    assert_close(model(ones(2), 0.5, ones(7), 3.0), [3 * ones(2), 0.5, 7])


def test_parameters_that_no_example_passes_keep_their_defaults():
    def program(x, scale=2.0, mode="sum", bias: torch.Tensor | None = None, *, span=(0, 1)):
        y = x * scale + span[1] if bias is None else bias
        return y.sum() if mode == "sum" else y.max()

    model = check(program, (ones(2), 3.0), (ones(3), 4.0))
    assert model.inputs == ["x", "scale"]


def test_result_with_an_inputs_name_and_one_returned_twice():
    model = export(lambda x: {"x": x, "again": x, "word": "yes"}, [(ones(2),)])
    assert model.outputs == ["x_1", "again", "word"]
    assert [output.tolist() for output in model(ones(2))] == [[1, 1], [1, 1], "yes"]


def test_written_arguments_are_extra_outputs():
    def update(cache, x, position, log, counter):
        cache[position] = x
        log.append(position)
        counter.total += x
        counter.calls += 1
        return cache.sum()

    model = export(update, [(torch.zeros(3, 2), ones(2), 0, [4], Counter(ones(2), 0))])
    assert model.outputs == [
        "output",
        "new_cache",
        "new_log",
        "new_counter.total",
        "new_counter.calls",
    ]
    got = model(torch.zeros(3, 2), ones(2), -1, [9, 8], ones(2), 5)
    wanted = torch.tensor([[0.0, 0], [0, 0], [1, 1]])
    assert_close(got, [wanted.sum(), wanted, [9, 8, -1], 2 * ones(2), 6])


def test_items_written_inside_a_list_argument():
    def bump(parts, index):
        parts[index].add_(1)

    model = export(bump, [([ones(2), ones(3)], 0)])
    assert model.outputs == ["new_parts"]
    assert_close(model([ones(1), ones(4)], 1), [[ones(1), 2 * ones(4)]])


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.history, self.table = [], {}

    def forward(self, x):
        self.history.append(x * 2)
        self.table[len(x)] = self.table.get(len(x), 0) + 1
        joined = torch.cat(self.history)
        if len(self.history) == 3:
            self.history = []
        return joined, self.table[len(x)]


def stateful_programs():
    for case in cases_reaching("native"):
        if any(word in case.name for word in ("BetweenCalls", "KeepsState", "OnFirstCall")):
            yield pytest.param(seeded(case.build), seeded(case.calls), id=case.name)
    yield pytest.param(Remembering(), [(ones(n),) for n in (1, 2, 1, 3, 1)], id="containers")


@pytest.mark.parametrize(("program", "calls"), list(stateful_programs()))
def test_state_goes_out_and_comes_back_in(program, calls):
    reference = copy.deepcopy(program)
    model = export(program, calls[:2])
    state = model.extra_inputs
    assert state
    assert all(name.startswith("state.") for name in state)
    for call in calls:
        outputs = dict(zip(model.outputs, model(*call, **state), strict=True))
        state = {name: outputs.pop(f"new_{name}", value) for name, value in state.items()}
        wanted = reference(*call)
        assert_close(list(outputs.values()), wanted if isinstance(wanted, tuple) else [wanted])


def test_attributes_that_share_written_memory_are_refused():
    class Tied:
        def __init__(self):
            self.first, self.second = ones(2), ones(2)

        def __call__(self, x):
            self.first += x
            total = self.first + self.second
            self.second = self.first
            return total

    with pytest.raises(ts.CompileError, match="two attributes may share") as caught:
        export(Tied(), [(ones(2),)])
    assert "self.first += x" in caught.value.source


def test_attributes_that_start_as_one_tensor_are_refused():
    class Overlapping:
        def __init__(self):
            self.whole = ones(4)
            self.half = self.whole[:2]

        def __call__(self, x):
            self.whole.add_(x)
            return self.half.sum()

    with pytest.raises(ts.CompileError, match="share"):
        export(Overlapping(), [(ones(4),)])


def test_optional_arguments_and_results():
    def scaled(x, bias: torch.Tensor | None, limit: int | None):
        y = x if bias is None else x + bias
        return y, None if limit is None else y[:limit]

    calls = [(ones(3), ones(3), 2), (ones(3), None, None), (ones(3), None, 0)]
    model = check(scaled, *calls)
    assert [value.type.HasField("optional_type") for value in model.proto.graph.input] == [0, 1, 1]


def row_total(rows):
    total = 0
    for row in rows:
        total = total + row
    return total


def test_union_result_takes_the_type_that_the_examples_give():
    with pytest.warns(UserWarning, match="will fail when output is not Tensor"):
        model = check(row_total, (ones(2, 3),), (ones(4, 3),))
    with pytest.raises(Exception, match="output is not Tensor"):
        model(ones(0, 3))


def test_union_result_whose_examples_differ_is_refused():
    with pytest.raises(ts.CompileError, match="one type") as caught:
        export(row_total, [(ones(2, 3),), (ones(0, 3),)])
    assert caught.value.file == __file__


def test_tuple_whose_length_the_examples_fix_is_flattened():
    with pytest.warns(UserWarning, match="tuple of 2"):
        model = check(lambda x: x.split(2), (ones(3),), (ones(4),))
    with pytest.raises(Exception, match="tuple of 2"):
        model(ones(5))


def test_other_arguments_appear_as_their_leaves():
    def program(text, table, value: int | float):
        return len(text) + table[3] + float(value)

    model = export(program, [("ab", {3: 1, 4: 2}, 1)])
    assert model.inputs == ["text", "table.keys", "table.values", "value.tag", "value.0", "value.1"]
    assert model(np.array([97, 98, 99], "int32"), [5, 3], [10, 20], 1, 0, 0.5) == [23.5]


def as_text(n):
    return str(n)


def as_table(n):
    return dict.fromkeys(range(n), n)


def mixed(n):
    return [n, n / 2, ones(n)]


def nothing(n):
    return None


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def seeding(n):
    np.random.seed(n)
    return np.random.rand(2)


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (as_text, "cannot return str"),
        (as_table, "cannot return dict"),
        (mixed, "of one dtype"),
        (nothing, "needs an output"),
        (fibonacci, "no recursion"),
        (seeding, "cannot seed"),
    ],
)
def test_refusals_name_the_line_and_keep_the_earlier_file(program, reason, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(b"earlier")
    with pytest.raises(ts.CompileError, match=reason) as caught:
        ts.export_onnx(program, [(2,), (3,)], path)
    assert caught.value.file == __file__
    assert caught.value.line - program.__code__.co_firstlineno in (0, 1)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]


class Describing(nn.Module):
    def forward(self, x):
        return str(len(x))


def test_a_modules_refused_result_names_the_users_file():
    with pytest.raises(ts.CompileError, match="cannot return str") as caught:
        export(Describing(), [(ones(2),), (ones(3),)])
    assert caught.value.file == __file__


def greatest_divisor(a, b):
    if b == 0:
        return a
    if a < b:
        return greatest_divisor(b, a)
    return greatest_divisor(a - b, b)


def test_tail_recursion_becomes_a_loop():
    assert check(greatest_divisor, (12, 18), (7, 0), (300, 7)).counts["Loop"] == 1
