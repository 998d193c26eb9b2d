"""`tensorscript bench`: which source lines a call's time is given to."""

import inspect
import json
import sys

import numpy as np
import pytest

import tensorscript as ts
from tensorscript.backends.cpu.compiler import compile_graph
from tensorscript.backends.runtime.native import NativeRunner
from tensorscript.backends.runtime.sampling import SAMPLE
from tensorscript.cli import main


def squash(x):
    return np.tanh(np.exp(x))


def fused(x):
    y = squash(x)
    return y + 1.0


def repeated(x):
    start = x[0]
    for _ in range(100):
        x = squash(x)
    return x[0] + start


def line_of(function, offset):
    return inspect.getsourcelines(function)[1] + offset


def bench(capsys, *options):
    assert main(["bench", f"{__file__}:repeated", "--input", "float64[n=50000]", *options]) == 0
    return capsys.readouterr().out


def test_a_fused_kernel_is_divided_by_work_and_only_a_profile_pays():
    graph = ts.compile(fused, [(np.ones(1000),)]).graph
    kernel = max(compile_graph(graph.copy(), with_sites=True).metadata["sites"], key=len)
    shares = {line: share for _, line, share in kernel}
    assert shares.keys() == {line_of(squash, 1), line_of(fused, 2)}
    assert shares[line_of(squash, 1)] > 0.9
    assert sum(shares.values()) == pytest.approx(1)
    assert not NativeRunner(compile_graph(graph.copy())).module.implements_function(SAMPLE)


def test_the_lines_add_up_and_the_costly_one_leads(capsys):
    tracer = sys.gettrace()
    figures = json.loads(bench(capsys, "--seconds", "0.2", "--json"))
    assert sys.gettrace() is tracer
    for key in ("python_ms", "native_ms"):
        assert sum(row[key] for row in figures["lines"]) == pytest.approx(figures[key])
        costliest = max(figures["lines"], key=lambda row, key=key: row[key])
        assert (costliest["file"], costliest["line"]) == (__file__, line_of(squash, 1))


def test_the_table_quotes_the_source(capsys):
    assert "%  return np.tanh(np.exp(x))" in bench(capsys, "--seconds", "0")
    assert "np.tanh" not in bench(capsys, "--seconds", "0", "--no-lines")


@pytest.mark.parametrize("seconds", ["-1", "nan", "inf"])
def test_the_seconds_must_be_a_length_of_time(seconds, capsys):
    with pytest.raises(SystemExit, match="2"):
        bench(capsys, "--seconds", seconds)
    assert "--seconds must be" in capsys.readouterr().err
