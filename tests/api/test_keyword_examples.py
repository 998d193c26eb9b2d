"""Examples that pass arguments by keyword, wherever examples are taken."""

from collections import UserDict

import numpy as np
import onnxruntime
import pytest
import torch

import tensorscript as ts


def scaled(x, shift=None, scale=1.0, *, flip=False):
    y = x * scale if shift is None else x * scale + shift
    return -y if flip else y


def repeated(x, unused=0, times=1):
    for _ in range(times):
        x = x * 2
    return x


EXAMPLES = [{"x": np.ones(2), "scale": 2.0}, ts.example(np.ones(3), scale=3.0, flip=True)]


def test_a_compiled_program_takes_any_form_of_the_call():
    fast = ts.compile(scaled, EXAMPLES)
    assert fast(scale=4.0, x=np.ones(5)).tolist() == [4] * 5
    assert fast(np.ones(1), None, 2.0, flip=True).tolist() == [-2]


def test_a_keyword_that_an_example_passes_is_an_input_of_the_onnx_model(tmp_path):
    ts.export_onnx(scaled, [UserDict(x=np.ones(2), scale=2.0)], tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert [it.name for it in session.get_inputs()] == ["x", "scale"]
    assert session.run(None, {"x": np.ones(2), "scale": np.array(5.0)})[0].tolist() == [5, 5]


def test_verify_passes_the_keywords():
    assert ts.verify(scaled, EXAMPLES, ["interpreter", "onnx"]).ok


def test_a_trace_has_a_version_for_each_value_of_a_keyword():
    traced = ts.trace(repeated, [ts.example(torch.ones(2), times=n) for n in (2, 3)])
    assert traced(torch.ones(2), times=3).tolist() == [8, 8]


def test_a_saved_script_compiles_from_keywords(tmp_path):
    script = ts.script(scaled)
    for size in 2, 3:
        script(np.ones(size), scale=2.0)
    script.save(tmp_path / "script.tsa")
    fast = ts.compile(ts.load(tmp_path / "script.tsa"), [{"x": np.ones(2), "scale": 2.0}])
    assert fast(np.ones(2), scale=3.0).tolist() == [3, 3]


@pytest.mark.parametrize("examples", [{"x": np.ones(2)}, ts.example(np.ones(2)), [{0: 1}], [[1]]])
def test_malformed_examples_are_refused(examples):
    with pytest.raises(ts.ArgumentError, match="dicts of keyword arguments"):
        ts.compile(scaled, examples)


def test_an_unknown_keyword_is_named():
    with pytest.raises(ts.ArgumentError, match="unexpected keyword argument 'gain'"):
        ts.compile(scaled, [ts.example(np.ones(2), gain=2.0)])
