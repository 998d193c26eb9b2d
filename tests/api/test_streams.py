"""A program that returns a generator."""

import pytest
from stream_cases import CASES

import tensorscript as ts


@pytest.mark.parametrize("name", CASES)
def test_script_behaves_as_the_generator(name):
    function, _, use = CASES[name]
    assert use(ts.script(function)) == use(function)


@pytest.mark.parametrize("name", CASES)
def test_native_code_behaves_as_the_generator(name):
    function, example, use = CASES[name]
    assert use(ts.compile(function, [example])) == use(function)
