"""The text, each pass and the printed code keep what every conformance program does."""

import copy
import dataclasses

import numpy as np
import pytest
from captured import graph_of
from conformance import cases_reaching, check, seeded

import tensorscript as ts
from tensorscript.backends.interpreter import Interpreter
from tensorscript.ir.signature import calling
from tensorscript.passes.memory.functionalize import functionalize
from tensorscript.passes.pipeline import DEFAULT_PIPELINE, OUR_PASSES

pytestmark = pytest.mark.slow

OURS = sorted(OUR_PASSES.keys() - {"ts-functionalize"})
PIPELINES = [DEFAULT_PIPELINE, *OURS, "canonicalize,cse,dce"]


def with_own_state(graph, original):
    graph.state = copy.deepcopy(original.state)
    return graph


def functionalized(graph):
    """Called as the original is: the last values of the written inputs are stored back."""
    schema, written = graph.schema, functionalize(graph)

    def run(leaves):
        results = Interpreter(graph)(leaves)
        count = len(results) - len(written)
        for position, last in zip(written, results[count:], strict=True):
            leaves[position][... if isinstance(last, np.ndarray) else slice(None)] = last
        return results[:count]

    return lambda *args: calling.call(schema, run, args, {}, graph.state)


def variants(original, reach):
    text = original.text(locations=True)
    parsed = ts.Graph.parse(text, original.weights)
    assert parsed.text(locations=True) == text
    yield with_own_state(parsed, original)
    # Most passes leave a small program as it is, or as another pass did.
    seen = {str(original)}
    for passes in PIPELINES:
        graph = with_own_state(original.copy(), original)
        ts.run_passes(graph, passes, verify=False)
        if (text := str(graph)) not in seen:
            seen.add(text)
            graph.lint()
            yield graph
    if reach == "onnx":
        yield functionalized(with_own_state(original.copy(), original))
    yield getattr(ts.define(original.code), original.schema.name)


def without_long_calls(case):
    """Each variant would spend many seconds on such a loop. test_conformance.py runs them."""

    def is_long(call):
        return any(argument == 100_000 for argument in call if type(argument) is int)

    return dataclasses.replace(case, calls=lambda: [c for c in case.calls() if not is_long(c)])


@pytest.mark.parametrize("case", cases_reaching("native"), ids=lambda case: case.name)
def test_results_are_kept(case):
    case = without_long_calls(case)
    original = graph_of(seeded(case.build), seeded(case.calls)[:2])
    for variant in variants(original, case.reach):
        check(case, lambda program, examples, variant=variant: variant)
