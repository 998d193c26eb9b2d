"""Whole programs give NumPy's results, also at sizes that were not among the examples."""

import copy

import numpy as np
import pytest
from array_programs import PROGRAMS
from numpy_tables import assert_same, interpreted, outcome

import tensorscript as ts


@pytest.mark.parametrize("build", [interpreted, pytest.param(ts.compile, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("program", "arguments"), PROGRAMS, ids=[p.__name__ for p, _ in PROGRAMS])
def test_program(program, arguments, build):
    random = np.random.default_rng(0)
    calls = [arguments(random, n) for n in (2, 3, 5, 4)]
    compiled = build(program, copy.deepcopy(calls[:2]))
    for call in calls:
        wanted = outcome(program, call)
        assert not isinstance(wanted[0], Exception), wanted[0]
        assert_same(outcome(compiled, call), wanted)
