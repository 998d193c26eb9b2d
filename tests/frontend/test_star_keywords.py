"""Calls with `**options` whose names are known only at run time."""

import pytest
import torch
from captured import graph_of
from conformance import assert_same
from torch import nn

import tensorscript as ts


def scaled(x, gain=1.0, *, offset=0.0):
    return x * gain + offset


def handed_on(x, offset=5.0, **rest):
    return scaled(x, **rest) + offset, list(rest)


class Scaled(nn.Module):
    def forward(self, x, gain=1.0, offset=0.0):
        return scaled(x, gain, offset=offset)


@pytest.mark.parametrize("callee", [scaled, handed_on, Scaled()])
def test_names_that_differ_between_branches(callee):
    def program(x, n):
        options = {"offset": 1.0}
        if n > 0:
            options["gain"] = x.sum()
        if n == 2:
            options["other"] = 2
        return callee(x, **options) if n < 3 else callee(x, 2.0, **options)

    script, x = ts.script(program), torch.randn(3)
    for n in 0, 1:
        assert_same(script(x, n), program(x, n))
    for n, reason in (2, "unexpected keyword argument 'other'"), (3, "multiple values"):
        with pytest.raises(TypeError, match=reason):
            script(x, n)


def test_values_of_different_types():
    def program(x, flag):
        options = {"dim": 0} if flag else {"dim": 1, "dtype": torch.float64}
        return nn.functional.softmax(x, **options)

    script, x = ts.script(program), torch.randn(2, 3)
    for flag in True, False:
        assert_same(script(x, flag), program(x, flag))


def test_names_that_come_in_an_argument():
    def program(x, options):
        return scaled(x, **options)

    graph = ts.Graph.of(graph_of(program, [(1.0, {}), (1.0, {"gain": 2.0})]))
    assert graph(3.0, {"offset": 1.0, "gain": 2.0}) == 7.0
