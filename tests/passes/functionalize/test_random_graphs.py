import pytest
from random_writes import arguments, assert_same, random_graph

from tensorscript.backends.interpreter import Interpreter
from tensorscript.ir import ops
from tensorscript.ir.analysis.verify import lint
from tensorscript.passes.memory.functionalize import functionalize


def check(seed):
    graph = random_graph(seed)
    functional = graph.copy()
    written = functionalize(functional)
    lint(functional.module)
    assert not any(isinstance(op, ops.Op) and op.WRITES for op in functional.module.walk())
    for variant in range(4):
        given, untouched = arguments(variant), arguments(variant)
        wanted = Interpreter(graph)(given)
        got = Interpreter(functional)(untouched)
        assert_same(got, [*wanted, *(given[position] for position in written)])
        assert_same(untouched, arguments(variant))
        kept = [position for position in range(len(given)) if position not in written]
        assert_same([given[i] for i in kept], [untouched[i] for i in kept])


@pytest.mark.parametrize("seed", range(150))
def test_results_and_written_arguments_are_kept(seed):
    check(seed)
