"""Every program in tests/programs gives Python's results, on the interpreter and as native code."""

import pytest
from conformance import cases_reaching, check

import tensorscript as ts


@pytest.mark.parametrize("case", cases_reaching("interpreter"), ids=lambda case: case.name)
def test_on_the_interpreter(case):
    check(case, lambda program, examples: ts.script(program))


@pytest.mark.slow
@pytest.mark.parametrize("case", cases_reaching("native"), ids=lambda case: case.name)
def test_as_native_code(case):
    check(case, ts.compile)


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", cases_reaching("native", "programs.applications"), ids=lambda case: case.name
)
def test_programs_in_the_styles_of_real_projects(case):
    check(case, ts.compile)
