import numpy as np
import pytest
import torch
from captured import graph_of
from conformance import assert_same

import tensorscript as ts


def rewritten(program, pattern, replacement, passes=""):
    """How many matches were replaced, with the results kept."""
    examples = [(torch.randn(n, 3), torch.randn(n, 3)) for n in (2, 4)]
    graph = ts.Graph.of(graph_of(program, examples))
    ts.run_passes(graph, passes)
    count = ts.replace_pattern(graph, pattern, replacement)
    graph.lint()
    x, y = examples[0]
    assert_same(graph(x.clone(), y.clone()), program(x.clone(), y.clone()))
    return count, graph


def product_of_exponentials(a, b):
    return a.exp() * b.exp()


def exponential_of_sum(a, b):
    return (a + b).exp()


@pytest.mark.parametrize("passes", ["", "ts-canonicalize,ts-shapes"])
def test_matches_in_regions_of_other_types_and_in_chains(passes):
    def program(x, y):
        z = (x.exp() * y[0].exp()).tanh()
        for _ in range(len(x)):
            z = torch.exp(z.exp() * x.exp() / 99) * y.exp() / 9
        return z, x.double().exp() * y.double().exp()

    count, graph = rewritten(program, product_of_exponentials, exponential_of_sum, passes)
    assert count == len(graph.find_all("ts.exp")) == 4


def test_constants_settings_and_numbers_must_agree():
    def program(x, y):
        return (x * 2.0).sum(1), (x * 3.0).sum(1), (y * 2.0).sum(0)

    assert rewritten(program, lambda a: (a * 2.0).sum(1), lambda a: a.sum(1) * 2.0)[0] == 1

    def scaled_first(a, scale: float):
        return (a * scale).sum(1)

    assert rewritten(program, scaled_first, lambda a, scale: a.sum(1) * scale)[0] == 2


def test_a_write_inside_a_match_keeps_it():
    def program(x, y):
        first = x.exp()
        x += 1
        return first * y.exp()

    assert rewritten(program, product_of_exponentials, exponential_of_sum)[0] == 0


def test_a_replacement_that_aliases_is_used_only_where_nothing_can_tell():
    def program(x, y):
        written, read = x.neg().neg(), y.neg().neg()
        written += 1
        return x + read, written.sum()

    count, graph = rewritten(program, lambda a: a.neg().neg(), lambda a: a)
    assert count == 1 and len(graph.find_all("ts.neg")) == 2
    assert rewritten(program, lambda a: a.neg().neg(), lambda a: a.mul_(1))[0] == 0


def test_numpy_patterns():
    graph = ts.Graph.of(graph_of(lambda x: np.log(1.0 + x), [(np.ones(3),)]))
    assert ts.replace_pattern(graph, lambda a: np.log(a + 1.0), lambda a: np.log1p(a)) == 1
    assert graph(np.full(3, 1e-20))[0] == 1e-20


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (lambda a: a.exp(), lambda a, b: a, "same number"),
        (lambda a: a.exp(), lambda a: a.sum(), "replacement gives"),
        (lambda a: (a, a), lambda a: a, "one tensor"),
        (lambda a: a.exp_(), lambda a: a, "cannot write"),
    ],
)
def test_bad_patterns_are_refused(pattern, replacement, message):
    with pytest.raises(ts.GraphError, match=message):
        rewritten(lambda x, y: x.exp(), pattern, replacement)
