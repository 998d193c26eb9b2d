import pytest
from fuzzing.parsers import PARSERS, answer


@pytest.mark.slow
@pytest.mark.parametrize("name", PARSERS)
def test_damaged_input_gets_a_result_or_one_of_our_errors(name):
    assert {answer(name, seed) for seed in range(200)} == {True, False}
