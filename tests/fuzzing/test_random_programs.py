import pytest
from fuzzing.differential import verdict
from fuzzing.generator import random_program


@pytest.mark.parametrize("seed", range(30))
def test_the_interpreter_agrees_with_python(seed, tmp_path):
    assert verdict(random_program(seed), seed, "interpreter", tmp_path) == ("right", "")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30, 50))
def test_native_code_agrees_with_python(seed, tmp_path):
    assert verdict(random_program(seed), seed, "native", tmp_path) == ("right", "")
