"""Native code stays in bounds and frees what it takes. `guarded.py` runs all the programs."""

import os
import signal

import numpy as np
import pytest
from c_programs import needs_c
from conformance import cases_reaching
from graph_text import parse
from guarded import GuardedRunner, check_guarded, guarding

from tensorscript.backends.cpu.compiler import compile_graph

pytestmark = [pytest.mark.slow, needs_c]
UNCHECKED = """(%x: f64[?], %i: int)
%item = ts.select(%x, %i) {axis = 0} : f64[]
%twice = ts.add(%item, %item) : f64[]
return %twice
"""


@pytest.mark.parametrize("case", cases_reaching("native")[::12], ids=lambda case: case.name)
def test_a_program_stays_in_bounds(case):
    check_guarded(case)


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_the_guards_catch_a_read_of_one_element_too_many():
    with guarding():
        run = GuardedRunner(compile_graph(parse(UNCHECKED)), 0)
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGSEGV, signal.SIG_DFL)
        try:
            run([np.ones(5), 5])
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGSEGV
    assert run([np.ones(5), 4]) == [2]
