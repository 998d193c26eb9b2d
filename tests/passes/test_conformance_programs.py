"""The text, the printed code and each pass keep what every conformance program does."""

import copy

import numpy as np
import pytest
from conformance import cases_reaching, check, seeded

import tensorscript as ts
from tensorscript.backends.interpreter import Interpreter
from tensorscript.passes.functionalize import functionalize
from tensorscript.passes.pipeline import DEFAULT_PIPELINE, OUR_PASSES
from tensorscript.programs import graph_of

CASES = pytest.mark.parametrize("case", cases_reaching("native"), ids=lambda case: case.name)
# Functionalizing changes the signature, so it has a test of its own.
ALONE = [*sorted(OUR_PASSES.keys() - {"ts-functionalize"}), "canonicalize", "cse", "dce"]


def after(passes):
    def build(program, examples):
        graph = ts.Graph.of(graph_of(program, examples))
        ts.run_passes(graph, passes)
        return graph

    return build


@CASES
def test_the_default_pipeline(case):
    check(case, after(DEFAULT_PIPELINE))


@pytest.mark.slow
@CASES
def test_each_pass_alone(case):
    original = ts.Graph.of(graph_of(seeded(case.build), seeded(case.calls)[:2]))
    checked = set()
    for name in ALONE:
        graph = original.copy()
        graph.state = copy.deepcopy(original.state)
        ts.run_passes(graph, name)
        # Most passes leave a small program as it is.
        if (text := str(graph)) not in checked:
            checked.add(text)
            check(case, lambda program, examples, graph=graph: graph)


@pytest.mark.slow
@CASES
def test_the_text_round_trip(case):
    def build(program, examples):
        graph = graph_of(program, examples)
        text = graph.text(locations=True)
        parsed = ts.Graph.parse(text, graph.weights)
        assert parsed.text(locations=True) == text
        parsed.state = graph.state
        return parsed

    check(case, build)


@pytest.mark.parametrize("passes", ["", pytest.param(DEFAULT_PIPELINE, marks=pytest.mark.slow)])
@CASES
def test_the_printed_code(case, passes):
    def build(program, examples):
        graph = after(passes)(program, examples)
        return getattr(ts.define(graph.code), graph.schema.name)

    check(case, build)


@pytest.mark.slow
@pytest.mark.parametrize("case", cases_reaching("onnx"), ids=lambda case: case.name)
def test_functionalizing(case):
    def build(program, examples):
        graph = graph_of(program, examples)
        schema, written = graph.schema, functionalize(graph)
        graph.lint()

        def run(leaves):
            results = Interpreter(graph)(leaves)
            count = len(results) - len(written)
            for position, last in zip(written, results[count:], strict=True):
                leaves[position][... if isinstance(last, np.ndarray) else slice(None)] = last
            return results[:count]

        return lambda *args: schema.call(run, args, {}, graph.state)

    check(case, build)
