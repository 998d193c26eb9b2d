"""Whole programs on the mock GPU, with their tensors there. `EVERY_PROGRAM=1` runs them all."""

import os

import pytest
from conformance import cases_reaching, check
from gpu_scenarios import behind_copies, tf32
from mock_gpu import pytorch

import tensorscript as ts

_STEP = 1 if os.environ.get("EVERY_PROGRAM") else 30
CASES = [
    case
    for number, case in enumerate(cases_reaching("native"))
    if "gpu_limits" in case.name or not number % _STEP
]


@pytest.fixture(scope="module", autouse=True)
def _gpu():
    with pytorch.with_gpu(), tf32(False):
        yield


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_program_agrees_with_python(case):
    check(case, lambda *given: behind_copies(ts.compile(*given, target="cuda")))
