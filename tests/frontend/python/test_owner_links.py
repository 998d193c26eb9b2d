"""Arguments whose parts refer weakly to them, as the stores of PyTorch Geometric's `Data` do."""

import weakref

import pytest
from captured import graph_of

import tensorscript as ts


class Part:
    def __init__(self, owner, size):
        self.owner, self.size = weakref.ref(owner), size

    def scaled(self):
        return self.size * self.owner().scale


class Whole:
    def __init__(self, scale):
        self.scale, self.parts = scale, {"first": Part(self, 2), "second": Part(self, 3)}


def test_each_part_finds_its_own_owner():
    def program(a, b):
        return a.parts["first"].scaled(), b.parts["second"].scaled(), a if a.scale > b.scale else b

    graph = ts.Graph.of(graph_of(program, [(Whole(1), Whole(2))]))
    first, second, larger = graph(Whole(5), Whole(7))
    assert (first, second, larger.parts["first"].scaled()) == (10, 21, 14)


def test_a_part_without_its_owner_is_refused():
    whole = Whole(1)
    with pytest.raises(ts.CompileError, match="cannot follow this weak reference"):
        ts.script(lambda part: part.scaled())(whole.parts["first"])
