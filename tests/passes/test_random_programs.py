"""Properties of the analyses and the passes, on seeded random programs."""

import contextlib

import numpy as np
import pytest
from aliasing_graphs import outcome, random_arguments, random_graph

from tensorscript.backends.interpreter import Interpreter
from tensorscript.ir.types import INT
from tensorscript.passes.pipeline import DEFAULT_PIPELINE, run_passes
from tensorscript.passes.sizes import analyze_sizes
from tensorscript.passes.sizes.polynomials import poly

CALLS = range(6)


def observe(graph, seed, observer):
    with contextlib.suppress(ValueError):
        Interpreter(graph, observer)(random_arguments(seed))


def memory_of(found):
    while getattr(found, "base", None) is not None:
        found = found.base
    return found


@pytest.mark.parametrize("seed", range(15))
def test_values_that_share_memory_may_alias(seed):
    graph = random_graph(seed)
    aliases = graph.alias_db()
    for call in CALLS:
        sharing = {}

        def note(value, found, sharing=sharing):
            if isinstance(found, np.ndarray | list):
                memory = memory_of(found)
                _, others = sharing.setdefault(id(memory), (memory, set()))
                others.add(value)
                assert all(aliases.may_alias(value, other) for other in others)

        observe(graph, call, note)
        assert sharing


@pytest.mark.parametrize("seed", range(15))
def test_inferred_sizes_and_ints_are_those_seen(seed):
    graph = random_graph(seed)
    analysis, seen = analyze_sizes(graph), {}

    def evaluate(size):
        if any(symbol.origin[1] < 0 or symbol.origin[0] not in seen for symbol in size.symbols):
            return None  # It counts a finished loop's trips, which no value shows.
        return size.substitute({s: poly(seen[s.origin[0]][s.origin[1]]) for s in size.symbols})

    def note(value, found):
        if value.type == INT:
            seen[value], inferred = [found], [analysis.number(value)]
            low, high = analysis.interval(value)
            assert low <= found <= high
        elif isinstance(found, np.ndarray):
            seen[value], inferred = found.shape, analysis.dims(value)
        else:
            return
        for size, actual in zip(inferred, seen[value], strict=True):
            assert evaluate(size) in (None, actual)

    for call in CALLS:
        seen.clear()
        observe(graph, call, note)
        assert seen


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize(
    "passes", [DEFAULT_PIPELINE, "ts-licm,ts-shapes,ts-fuse,cse,canonicalize,dce"]
)
def test_passes_keep_all_that_a_caller_sees(seed, passes):
    graph = random_graph(seed)
    optimised = graph.copy()
    run_passes(optimised, passes)
    for call in CALLS:
        np.testing.assert_equal(outcome(optimised, call), outcome(graph, call))
