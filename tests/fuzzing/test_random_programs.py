import pytest
from fuzzing import gradient_programs
from fuzzing.differential import random_program, verdict

_SLOW = {"native": range(30, 50), "onnx": range(50, 56), "relax": range(62, 66)}
# These reach a limit in some call: a negative power, and a memory order that is not known.
_LIMITED = {8, 41}


def _check(mode, seed, folder):
    word, reason = verdict(random_program(seed), mode, folder)
    assert word == ("limited" if seed in _LIMITED else "right"), reason


@pytest.mark.parametrize("seed", range(30))
def test_the_interpreter_agrees_with_python(seed, tmp_path):
    _check("interpreter", seed, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "seed"), [(m, s) for m, seeds in _SLOW.items() for s in seeds])
def test_a_back_end_agrees_with_python(mode, seed, tmp_path):
    _check(mode, seed, tmp_path)


# Eight seeds in a row have every way to take a derivative.
@pytest.mark.parametrize(
    ("mode", "seed"),
    [
        *(("interpreter", seed) for seed in range(8)),
        *(pytest.param("native", seed, marks=pytest.mark.slow) for seed in (8, 11)),
    ],
)
def test_gradients_agree_with_pytorch(mode, seed, tmp_path):
    word, reason = verdict(gradient_programs.random_program(seed), mode, tmp_path)
    assert word == "right", reason
