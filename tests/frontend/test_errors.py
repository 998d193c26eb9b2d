"""What cannot be compiled, and wrong arguments, get errors that say where and what to do."""

import importlib.util
import linecache
import textwrap
import time

import numpy as np
import pytest
import torch

import tensorscript as ts


def _reads_the_clock(x):
    return x * time.perf_counter()


def _calls_the_helper(x):
    y = x + 1
    return _reads_the_clock(y)


def test_a_refusal_gives_the_line_a_caret_the_calls_and_a_way_out():
    with pytest.raises(ts.CompileError) as caught:
        ts.script(_calls_the_helper)(np.ones(2))
    error = caught.value
    assert (error.file, error.line) == (__file__, _reads_the_clock.__code__.co_firstlineno + 1)
    assert error.source.strip() == "return x * time.perf_counter()"
    assert [place.function for place in error.chain] == ["_calls_the_helper", "_reads_the_clock"]
    assert "    return x * time.perf_counter()\n               ^" in str(error)
    assert error.hint


def test_a_refusal_behind_a_static_setting_is_no_error():
    class Quiet:
        verbose = False

        def __call__(self, x):
            return _reads_the_clock(x) if self.verbose else x + 1

    assert ts.script(Quiet())(1) == 2


def test_a_value_that_must_be_static_is_named():
    def reduce_over(x, axis):
        return x.permute(axis, 1 - axis)

    with pytest.raises(ts.CompileError, match="must be known when compiling") as caught:
        ts.script(reduce_over)(torch.ones(2, 3), 1)
    assert "x.permute" in caught.value.source


def test_each_form_is_listed_when_none_fits():
    def misspelt(x):
        return torch.cumsum(x, dimension=0)

    with pytest.raises(ts.CompileError, match=r"(?s)forms are.*cumsum\(input, dim.*missing"):
        ts.script(misspelt)(torch.ones(2))


def test_compiling_a_program_that_always_fails_says_why():
    def mismatched(x):
        return x @ np.ones((5, 2))

    with pytest.raises(ts.CompileError, match="ValueError") as caught:
        ts.compile(mismatched, [(np.ones((2, 3)),)])
    assert "x @" in caught.value.source
    with pytest.raises(ValueError, match="3 and 5"):
        ts.script(mismatched)(np.ones((2, 3)))


def test_lists_that_nest_to_a_run_time_depth_are_refused():
    def nested(count):
        found = []
        for number in range(count):
            found = [number, found]
        return len(found)

    with pytest.raises(ts.CompileError, match="by index"):
        ts.script(nested)(3)


class Link:
    def __init__(self, following):
        self.following = following


def chain_of(count):
    head = None
    for _ in range(count):
        head = Link(head)
    return head


class Stack:
    def __init__(self):
        self.top = None

    def __call__(self, count):
        self.top = chain_of(count)


def test_a_linked_structure_cannot_be_state():
    with pytest.raises(ts.CompileError, match=r"Link.*cannot be kept"):
        ts.script(Stack())(3)


def test_a_function_cannot_be_returned():
    def makes_a_function(x):
        return lambda: x

    with pytest.raises(ts.CompileError, match="returns a function"):
        ts.script(makes_a_function)(1)


def test_a_type_comment_must_agree_with_the_signature():
    def miscounted(x, y):
        # type: (int) -> int
        return x + y

    def contradicted(x: float):
        # type: (int) -> int
        return x

    with pytest.raises(ts.CompileError, match="1 types for 2 parameters"):
        ts.script(miscounted)(1, 2)
    with pytest.raises(ts.CompileError, match="x is int, but the signature says float"):
        ts.script(contradicted)(1)


def test_an_unused_function_raises_only_when_it_is_reached():
    @ts.unused
    def report(x):
        print(open(x).read())  # noqa: SIM115

    def program(x):
        if x < 0:
            report(x)
        return x

    assert ts.script(program)(3) == 3
    with pytest.raises(RuntimeError, match="report is marked as unused"):
        ts.script(program)(-3)


def _scaled(x, factor: int | float = 2):
    return x * factor


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((np.ones(2, "float32"), 1), r"'x': expected ndarray\[float64.* got ndarray\[float32"),
        ((np.ones((2, 2)), 1), r"'x': expected ndarray\[float64, \(\?\)\].*\(2, 2\)"),
        ((np.ones(2), "3"), r"'factor': expected int \| float, but got str '3'"),
        ((np.ones(2), 2**70), r"'factor': expected .* but got int"),
        ((), "missing a required argument: 'x'"),
    ],
)
def test_a_wrong_argument_is_named_with_what_was_expected(args, message):
    fast = ts.compile(_scaled, [(np.ones(2), 2), (np.ones(3), 3)])
    assert fast(np.ones(1), 0.5) == 0.5
    with pytest.raises(ts.ArgumentError, match=message):
        fast(*args)


@pytest.mark.parametrize("examples", [[], None, [np.ones(2)], (np.ones(2), 2)])
def test_examples_must_be_argument_tuples(examples):
    with pytest.raises(ts.ArgumentError, match="list of one or more argument tuples"):
        ts.compile(_scaled, examples)


def _imported(path, data):
    path.write_bytes(data)
    spec = importlib.util.spec_from_file_location("saved_by_a_user", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


_SOURCE = "def double(größe):\n    if größe > 0:\n        return größe * 2\n    return len('é')\n"


@pytest.mark.parametrize(
    "data",
    [
        _SOURCE.encode(),
        _SOURCE.replace("\n", "\r\n").encode(),
        _SOURCE.encode("utf-8-sig"),
        _SOURCE.replace("    ", "\t").encode(),
        f"# coding: latin-1\n{_SOURCE}".encode("latin-1"),
    ],
)
def test_source_as_people_save_it(tmp_path, data):
    script = ts.script(_imported(tmp_path / "my model é.py", data).double)
    assert (script(4), script(-1)) == (8, 1)


@pytest.mark.parametrize("change", [("* 2", "* 3"), ("> 0", "< 0"), ("def", "\n\ndef")])
def test_source_that_changed_after_its_import_is_refused(tmp_path, change):
    path = tmp_path / "model.py"
    module = _imported(path, _SOURCE.encode())
    path.write_text(_SOURCE.replace(*change), "utf-8")
    linecache.clearcache()
    with pytest.raises(ts.CompileError, match="has changed since it was imported"):
        ts.script(module.double)(1)


def test_missing_source_is_refused():
    with pytest.raises(ts.CompileError, match=r"source of <lambda> is not available"):
        ts.script(eval("lambda x: x"))(1)


def test_a_refusal_inside_a_library_names_the_call_that_the_user_wrote():
    def program(text):
        return textwrap.wrap(text)

    with pytest.raises(ts.CompileError) as raised:
        ts.script(program)("some words")
    assert str(raised.value).startswith("`textwrap.wrap` cannot be compiled here: ")
    assert "move `textwrap.wrap` out of the compiled function" in str(raised.value)
    assert raised.value.source.strip() == "return textwrap.wrap(text)"
