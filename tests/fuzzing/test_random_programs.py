import pytest
from fuzzing.differential import random_program, verdict

_SLOW = {"native": range(30, 50), "onnx": range(50, 56), "relax": range(62, 66)}


@pytest.mark.parametrize("seed", range(30))
def test_the_interpreter_agrees_with_python(seed, tmp_path):
    assert verdict(random_program(seed), "interpreter", tmp_path) == ("right", "")


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "seed"), [(m, s) for m, seeds in _SLOW.items() for s in seeds])
def test_a_back_end_agrees_with_python(mode, seed, tmp_path):
    assert verdict(random_program(seed), mode, tmp_path) == ("right", "")
