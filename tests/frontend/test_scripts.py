"""Scripts follow the live program, and can be examined and built up like it."""

import copy
import dataclasses
import importlib
import numbers
import pickle
import threading
from typing import Any, NamedTuple, Optional, Protocol

import numpy as np
import pytest
import torch
from torch import Tensor, nn

import tensorscript as ts

SCALE = 2


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.drop = nn.Linear(2, 2), nn.Dropout(1.0)
        self.register_buffer("calls", torch.tensor(0))
        self.gain = 1.0

    @ts.export
    def encode(self, x):
        return self.layer(x) * self.gain

    def forward(self, x):
        self.calls += 1
        return self.drop(self.encode(x))


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def test_a_script_follows_attributes_modes_and_weights():
    module, x = Network().eval(), torch.ones(1, 2)
    script = ts.script(module)
    torch.testing.assert_close(script(x), module.encode(x))
    script.gain = 3.0
    script.load_state_dict(Network().state_dict())
    torch.testing.assert_close(script(x), module.layer(x) * 3)
    script.layer.bias = nn.Parameter(torch.ones(2))
    torch.testing.assert_close(script(x), module.layer(x) * 3)
    assert script.train() is script
    assert not script(x).any()
    assert module.calls == 3


def test_a_script_follows_globals(monkeypatch):
    script = ts.script(lambda n: n * SCALE)
    assert script(5) == 10
    monkeypatch.setitem(globals(), "SCALE", 3)
    assert script(5) == 15


def test_a_scripted_module_is_a_module():
    script = ts.script(Network().eval())
    script.register_parameter("extra", nn.Parameter(torch.ones(1)))
    script.add_module("squash", nn.Tanh())
    assert isinstance(script, Network)
    assert [name for name, _ in script.named_parameters()] == [
        "extra",
        "layer.weight",
        "layer.bias",
    ]
    assert [name for name, _ in script.named_children()] == ["layer", "drop", "squash"]
    assert script.method_names() == ["encode", "forward"]
    visited = []
    script.apply(visited.append)
    assert len(visited) == 4
    outer = nn.Sequential(script, nn.ReLU())
    torch.testing.assert_close(ts.script(outer)(torch.ones(2)), outer(torch.ones(2)))


def test_copies_and_pickles_have_their_own_state():
    script = ts.script(Network().eval())
    for twin in copy.deepcopy(script), pickle.loads(pickle.dumps(script)):
        twin(torch.ones(2))
        assert (twin.calls, script.calls) == (1, 0)
    assert copy.copy(script).layer is script.layer


def test_each_method_has_its_own_graph_code_and_schema():
    script, offset = ts.script(Network().eval()), 10  # noqa: F841 - the text uses it
    script.define("def shifted(self, x):\n    return self.encode(x) + offset")
    x = torch.ones(2)
    torch.testing.assert_close(script.shifted(x), script.encode(x) + 10)
    assert str(script.shifted.schema) == "shifted(x: Tensor[float32, (2)]) -> Tensor[float32, (2)]"
    assert len(script.encode.graph.find_all("ts.matmul")) == 1
    assert "def encode(" in script.encode.code


def test_sizes_that_change_become_dynamic():
    script = ts.script(lambda x: x.sum())
    for size in (2, 3, 4, 5):
        assert script(np.ones(size)) == size
    assert [str(graph.schema.parameters[0].spec) for graph in script.graphs] == [
        "ndarray[float64, (2)]",
        "ndarray[float64, (?)]",
    ]


def test_defined_functions_call_each_other():
    unit = ts.define("""
        def square(n: int) -> int:
            return n * n

        def total(values: List[int], start: int = 0):
            return start + sum(square(v) for v in values) * SCALE
    """)
    assert str(unit.square.schema) == "square(n: int) -> int"
    assert unit.total([1, 2], start=1) == 11
    with pytest.raises(ts.CompileError, match="not valid Python") as caught:
        ts.define("def f(x):\n    return x +")
    assert caught.value.line == 2


def test_script_decorates_classes_and_methods():
    @ts.script
    class Counter:
        def __init__(self):
            self.count = 0

        @ts.script
        def bump(self, by=1):
            self.count += by
            return self.count

    counter = Counter()
    assert (counter.bump(), counter.bump(by=5), counter.count) == (1, 6, 6)
    assert ts.script(lambda n: Counter().bump(n))(4) == 4


def test_an_opaque_value_passes_through_the_interpreter_only():
    def forward(handle, n):
        return [handle] * 2, n + 1

    lock = threading.Lock()
    assert ts.script(forward)(lock, 1) == ([lock, lock], 2)
    with pytest.raises(ts.CompileError, match="'handle' holds a lock"):
        ts.compile(forward, [(lock, 1)])


def test_the_twins_work_in_python_and_compiled():
    def program(values):
        doubled = ts.fork(lambda v: [2 * i for i in v], ts.annotate(list[int], values))
        return ts.wait(doubled), ts.isinstance(values, list[int]), ts.is_scripting()

    assert program([1, 2]) == ([2, 4], True, False)
    assert ts.script(program)([1, 2]) == ([2, 4], True, True)


class Pair(NamedTuple):
    left: int
    right: float


@dataclasses.dataclass
class Holder:
    held: Any


@pytest.mark.parametrize(
    ("value", "written"),
    [
        (1, "int"),
        (None, "None"),
        ([torch.ones(2), torch.ones(1, 1), None], "list[Tensor | None]"),
        ({"a": (1.0, np.ones(1))}, "dict[str, tuple[float, ndarray]]"),
        ([[], [1]], "list[list[int]]"),
        (Pair(1, 2.0), "Pair"),
        (torch.float32, "dtype"),
    ],
)
def test_types_print_as_annotations(value, written):
    assert str(ts.infer_type(value)) == written


def test_types_compare_and_answer_subtype_questions():
    class Sized(Protocol):
        def count(self, item): ...

    assert ts.infer_type([1]) == ts.infer_type([2, 3]) == list[int]
    assert ts.infer_type([1]) != ts.infer_type([1.0])
    assert ts.infer_type(torch.ones(1)).is_subtype_of(Optional[Tensor])  # noqa: UP045
    assert ts.infer_type(Pair(1, 2.0)).is_subtype_of(tuple[numbers.Number, float | None])
    assert ts.infer_type([1]).is_subtype_of(Sized)
    assert not ts.infer_type([1]).is_subtype_of(list[int | None])
    assert not ts.infer_type(True).is_subtype_of(int)


def test_a_value_with_no_type_gives_the_reason_and_still_its_tensors():
    assert str(ts.infer_type([1, "a"])) == "the items of the value disagree: int and str"
    x = torch.ones(1)
    value = Holder(iter([x]))
    assert not ts.infer_type(value)
    assert "the value.held is a list_iterator" in str(ts.infer_type(value))
    assert [id(found) for found in ts.tensors_in(value)] == [id(x)]


def test_a_function_that_pytorch_has_wrapped_still_compiles():
    importlib.import_module("torch._dynamo")

    def draw(seed):
        torch.manual_seed(seed)
        return torch.rand(3)

    script = ts.script(draw)
    assert torch.equal(script(1), script(1))
    assert not torch.equal(script(1), script(2))
