"""Inputs that are not as the model declares them, and state that it need not be given."""

import numpy as np
import pytest
import torch
from onnx_models import export
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

import tensorscript as ts

FAILURE = (Fail, InvalidArgument)


def ones(*shape):
    return np.ones(shape)


def test_sizes_with_one_name_must_be_equal():
    def count(x, y):
        return len(x) + len(y)

    model = export(count, [(ones(2), ones(2))], dynamic={"x": {0: "n"}, "y": {0: "n"}})
    assert model(ones(3), ones(3)) == [6]
    with pytest.raises(FAILURE, match="y has another size for n"):
        model(ones(3), ones(1))


def test_an_absent_optional_has_no_sizes():
    def count(y, x):
        return len(x) + (0 if y is None else y.size)

    examples = [(ones(2, 4), ones(2)), (None, ones(3))]
    model = export(count, examples, dynamic={"x": {0: "n"}, "y": {0: "n"}})
    assert (model(None, ones(5)), model(ones(5, 4), ones(5))) == ([5], [25])
    for y in (ones(1, 4), ones(5, 3)):
        with pytest.raises(FAILURE):
            model(y, ones(5))


@pytest.mark.parametrize("shape", [(2, 4), (2, 3, 1), (3,), ()])
def test_the_items_of_a_sequence_are_checked(shape):
    def count(items):
        return sum(item.size for item in items)

    model = export(count, [([ones(2, 3)],), ([ones(4, 3), ones(1, 3)],)])
    assert (model([ones(5, 3), ones(0, 3)]), model([])) == ([15], [0])
    with pytest.raises(FAILURE, match=r"items has an item whose shape is not \[\?, 3\]"):
        model([ones(5, 3), ones(*shape)])


def test_the_parts_of_one_value_must_be_equally_large():
    pairs = export(lambda pairs: len(pairs), [([(1, 2.0)],), ([(1, 2.0), (3, 4.0)],)])
    assert pairs([1, 2, 3], [1.0, 2.0, 3.0]) == [3]
    with pytest.raises(FAILURE, match="differs in size"):
        pairs([1, 2, 3], [1.0])
    size = export(lambda z: abs(z), [(np.ones(2, complex),), (np.ones(3, complex),)])
    with pytest.raises(FAILURE, match=r"z\.imag differs in size from z\.real"):
        size(ones(3), ones(1))


class Recorder:
    def __init__(self):
        self.last, self.maybe, self.count, self.parts = torch.zeros(3), None, 0, []
        self.calls = 0

    def __call__(self, x):
        self.last, self.maybe, self.count = x * 2, x, len(x)
        self.parts = [part + 1 for part in x]
        self.calls += 1
        return self.last + self.calls


def test_state_that_is_assigned_first_need_not_be_fed():
    examples, x = [(torch.ones(3),), (torch.ones(4),)], np.ones(2, "float32")
    model = export(Recorder(), examples)
    assert model.extra_inputs == {"state.calls": 0}
    result, *state = model(x, **model.extra_inputs)
    assert result.tolist() == [3, 3]
    fed = {name.removeprefix("new_"): it for name, it in zip(model.outputs[1:], state, strict=True)}
    assert model(x, **fed)[0].tolist() == [4, 4]
    assert ts.verify(Recorder(), examples, "onnx").ok


class History:
    def __init__(self):
        self.items = [torch.ones(2, 2, dtype=torch.int64)]

    def __call__(self, x):
        self.items.append(x)
        return sum(item.sum() for item in self.items)


def test_a_state_list_whose_items_change_rank():
    assert ts.verify(History(), [(torch.arange(3),), (torch.arange(4),)], "onnx").ok


def test_a_name_leaves_each_item_of_a_list_its_own_size():
    def count(items):
        return sum(0 if item is None else item.size for item in items)

    model = export(count, [([ones(2), None, ones(2)],)], dynamic={"items": {0: "n"}})
    assert model([0, 1, 0], [ones(3), ones(0), ones(4)]) == [7]
