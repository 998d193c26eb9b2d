"""Pickles, printed code and IR text of format 1 that name our own modules and classes."""

import pickle
from pathlib import Path

import format_1_objects as programs
import numpy as np
import pytest
import torch
from conformance import assert_same

import tensorscript as ts

FOLDER = Path(__file__).parent / "format_1"
PICKLES = pickle.loads((FOLDER / "objects.pickle").read_bytes())
X = np.ones(3)

# For each pickle, what to ask of the object, and the answer.
QUESTIONS = {
    "compiled": (lambda it: (type(it), it(X)), (ts.Compiled, 6.0)),
    "script": (lambda it: (it(X), it.total), (6.0, 6.0)),
    "loaded_script": (lambda it: it(X), 6.0),
    "trace": (lambda it: it(torch.ones(2)).tolist(), [2, 2]),
    "graph": (lambda it: (type(it), it(X).tolist()), (ts.Graph, [2, 2, 2])),
    "schema": (str, str(ts.script(programs.double).graph_for(X).schema)),
    "code": (lambda it: ts.define(it).double(X).tolist(), [2, 2, 2]),
    "future": (lambda it: (type(it), it.value()), (ts.Future, 4)),
    "failed_future": (lambda it: type(it.exception()), ZeroDivisionError),
    "awaitable": (lambda it: (type(it), ts.wait(it)), (ts.Awaitable, 4)),
    "ready": (ts.wait, 4),
    "error": (lambda it: (type(it), it.hint), (ts.CompileError, "a hint")),
    "graph_error": (type, ts.GraphError),
    "stream": (type, ts.cuda.Stream),
    "event": (type, ts.cuda.Event),
    "operator": (lambda it: it, ts.OnnxOperator("Gelu")),
    "type": (str, "list[int]"),
    "report": (lambda it: it.ok, True),
}


def _graph(name):
    return ts.Graph.parse((FOLDER / f"{name}.mlir").read_text())


@pytest.mark.filterwarnings("ignore:.*from its IR")
@pytest.mark.parametrize("name", PICKLES)
def test_a_pickle_opens(name):
    ask, answer = QUESTIONS[name]
    assert ask(pickle.loads(PICKLES[name])) == answer


@pytest.mark.parametrize(("library", "ones"), [("numpy", np.ones), ("torch", torch.ones)])
def test_printed_code_compiles(library, ones):
    halve = ts.define((FOLDER / f"halve_{library}.py.txt").read_text()).halve
    assert_same(halve(ones(3) * 9, 1.0), programs.halve(ones(3) * 9, 1.0))


def test_printed_code_keeps_its_signature():
    labelled = ts.define((FOLDER / "labelled.py.txt").read_text()).labelled
    assert_same(labelled({"a": X, "b": 2}), {"sum": X + 2})


def test_ir_text_takes_and_gives_futures():
    future, number = _graph("futures")(ts.fork(int, 4), 0)
    assert (type(future), type(future.exception()), number) == (ts.Future, ZeroDivisionError, 5)


def test_ir_text_takes_and_gives_awaitables():
    result = _graph("awaitables")(ts.awaitable_nowait(2.0), X)
    assert type(result) is ts.Awaitable
    assert_same(ts.wait(result), X + 2)


@pytest.mark.parametrize(("name", "args"), [("on_a_side_stream", (X,)), ("writes", (X, 4))])
def test_ir_text_of_streams_and_functional_writes(name, args):
    assert_same(_graph(name)(*args), getattr(programs, name)(*args))


def test_ir_text_of_a_call_into_python():
    graph = _graph("calls_python")
    (callback,) = ts.script(programs.calls_python).graph_for(X).callbacks.values()
    graph.callbacks["in_python#0"] = callback
    assert_same(graph(X), programs.calls_python(X))
