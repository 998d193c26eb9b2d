"""What the back end does with memory that is carried round a loop."""

import numpy as np
import pytest
from graph_text import parse
from native_graphs import assert_agrees, native

from tensorscript.backends.runtime.abi import Context

GROW = """(%first: f32[?, ?], %n: int)
%log = ts.list() : list<f32[?, ?]>
%all = ts.loop(%n, #True, %first) : f32[?, ?] do {{
^body(%i: int, %x: f32[?, ?]):
{extra}
%head = ts.slice(%x, #0, #1, #1) {{axis = {axis}}} : f32[?, ?]
%step = ts.full(%i) : f32[]
%new = ts.add(%head, %step) : f32[?, ?]
%more = ts.concat(%x, %new) {{axis = {axis}}} : f32[?, ?]
ts.yield(#True, %more)
}}
%result = ts.neg(%all) : f32[?, ?]
return %result, %log
"""
SWAP = """(%x: f32[?], %n: int)
%y = ts.loop(%n, #True, %x) : f32[?] do {
^body(%i: int, %old: f32[?]):
%items = ts.list(%old) : list<f32[?]>
%item = ts.get(%items, #0) : f32[?]
%new = ts.neg(%item) : f32[?]
ts.set(%items, #0, %new)
%sum = ts.sub(%item, %new) : f32[?]
%half = ts.max(%sum, %new) : f32[?]
%next = ts.min(%half, %item) : f32[?]
ts.yield(#True, %next)
}
return %y
"""


def cached_bytes(graph, arguments):
    run = native(graph)
    run(arguments)
    return run.idle[0].words[Context.CACHED_BYTES]


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("extra", ["", "ts.append(%log, %x)"])
def test_a_carried_tensor_grows(axis, extra):
    first = np.arange(6, dtype="float32").reshape(2, 3)
    graph = parse(GROW.format(axis=axis, extra=extra))
    assert_agrees(graph, [first, 0], [first, 1], [first, 40], [first.T, 9])


@pytest.mark.parametrize("axis", [0, 1])
def test_growing_takes_few_allocations(axis):
    graph, trips = parse(GROW.format(axis=axis, extra="")), 20_000
    # Blocks of every size class would add up to over six times the result.
    assert cached_bytes(graph, [np.ones((4, 4), "float32"), trips]) < 5.5 * 16 * trips


def test_memory_does_not_grow_with_the_trip_count():
    x = np.linspace(-1, 1, 100, dtype="float32")
    assert_agrees(parse(SWAP), [x, 3])
    assert cached_bytes(parse(SWAP), [x, 3]) == cached_bytes(parse(SWAP), [x, 3000])
