"""What the pass makes of each kind of sharing."""

import copy

import numpy as np
import pytest
from captured import graph_of

import tensorscript as ts
from tensorscript.ir import ops
from tensorscript.passes.memory.functionalize import functionalize

X = np.arange(6.0).reshape(2, 3)


def functional(program, *arguments, passes="ts-functionalize"):
    """The graph after the passes, which must agree with Python."""
    graph = ts.script(program).graph_for(*arguments).copy()
    ts.run_passes(graph, f"ts-canonicalize,{passes}")
    assert not any(isinstance(op, ops.Op) and op.WRITES for op in graph.module.walk())
    np.testing.assert_equal(graph(*arguments), program(*copy.deepcopy(arguments)))
    return graph


def test_a_write_through_views_is_stored_back_and_replayed():
    def program(x):
        y = x.copy()
        row = y[0]
        y.T[1] = 7.0
        return row

    expected = ts.FileCheck().check("ts.scattered").check("ts.transpose").check("ts.select")
    expected.check_not("ts.write").run(functional(program, X))


def swapped_buffers(x, steps):
    source, target = x.copy(), np.zeros_like(x)
    for _ in range(steps):
        target[0] = source[1] + 1
        source, target = target, source
    return source


def filled_then_appended(x, steps):
    rows = []
    for step in range(steps):
        row = x[0].copy()
        row[step % 3] = -1.0
        rows.append(row)
    return rows


def chosen_then_written(x, steps):
    y = x * 2 if steps > 1 else x + 1
    y.reshape(-1)[2] += 1
    return y


@pytest.mark.parametrize("program", [swapped_buffers, filled_then_appended, chosen_then_written])
def test_memory_with_one_owner_at_a_time_needs_no_heap(program):
    assert "%heap" not in str(functional(program, X, 3))


def chosen_alias(x, steps):
    first, second = x.copy(), x.copy()
    target = first if steps > 1 else second[::-1]
    target[0] += 1
    return first, second


def appended_then_written(x, steps):
    state, seen = x.copy(), []
    for _ in range(steps):
        state += 1
        seen.append(state)
    return seen


def chosen_list(x, steps):
    first, second = [x * n for n in range(steps)], [x * n for n in range(steps + 1)]
    (first if steps > 1 else second).append(x)
    return first, second


def fill(values, depth):
    if depth > 0:
        fill(values, depth - 1)
        values[0] += values[1] * depth
        fill(values, depth - 1)


def written_by_recursion(x, steps):
    values = x.copy()
    fill(values, steps)
    return values


@pytest.mark.parametrize("steps", [1, 3])
@pytest.mark.parametrize(
    "program", [chosen_alias, appended_then_written, chosen_list, written_by_recursion]
)
def test_sharing_that_depends_on_data_goes_through_a_heap(program, steps):
    assert "%heap" in str(functional(program, X, steps))


def test_only_the_written_inputs_become_results():
    def program(read, written, log):
        copied = np.ascontiguousarray(read.T)
        copied += 1
        written[0] = copied[:, 1]
        log.append(len(log))
        return copied

    fixed = ts.Graph.of(graph_of(program, [(X, X.copy(), [5])]))
    assert functionalize(fixed) == (1, 2)
    given = X, np.zeros((2, 3)), [5]
    _, written, log = fixed(*given)
    assert (written[0].tolist(), log) == ([4, 5, 6], [5, 1])
    assert (given[1].sum(), given[2]) == (0, [5])


def count_down(x, steps):
    if steps == 0:
        return x
    return count_down(x[::-1] + 1, steps - 1)


def test_a_tail_call_becomes_a_loop():
    graph = functional(count_down, X, 5, passes="ts-tail-calls,ts-inline")
    ts.FileCheck().check("ts.loop").check_not("ts.call").run(graph)


def test_other_recursion_stays():
    graph = functional(written_by_recursion, X, 2, passes="ts-tail-calls,ts-functionalize")
    assert graph.find_all("ts.call")
