"""The fastest call path: it gives what Python does, hands on what it cannot take, leaks nothing."""

import gc
import sys
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

import tensorscript as ts

WEIGHT = np.arange(3.0)


def everything(a, t, count, scale, flag, option=None):
    return a * WEIGHT * t, a.sum(), count + 1, scale * 2, not flag, np.zeros((count, 2), np.int16)


def arguments(rows=2, count=3):
    return np.arange(rows * 3.0).reshape(rows, 3), np.float32(1.5), count, 0.25, True, None


def python_frames(call):
    """The names of the Python functions that a call runs."""
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        call()
    finally:
        sys.setprofile(None)
    return names[1:]


@pytest.fixture(scope="module")
def compiled():
    return ts.compile(everything, [arguments(), arguments(4)])


@pytest.fixture(scope="module", params=["compile", "jit"])
def fast(request, compiled):
    return compiled if request.param == "compile" else ts.jit(everything)


def test_a_call_runs_no_python_but_the_programs_own_method(compiled):
    args = arguments()
    compiled(*args)
    assert isinstance(compiled.methods["forward"].call, types.BuiltinFunctionType)
    assert python_frames(lambda: compiled(*args)) == ["__call__"]


@pytest.mark.parametrize(
    "args",
    [arguments(), arguments(0, 0), arguments(8000), arguments(1, 36_000)],
    ids=["small", "empty", "large first", "large last"],
)
def test_results_are_pythons(fast, args):
    for _ in range(2):
        found, expected = fast(*args), everything(*args)
        assert_equal(found, expected)
        assert [*map(type, found)] == [*map(type, expected)]
        assert (found[0].dtype, found[5].dtype, found[0].flags.writeable) == ("f8", "i2", True)


@pytest.mark.parametrize(
    "a",
    [
        np.arange(24.0).reshape(4, 6)[::-1, ::2],
        np.broadcast_to(1.0, (2, 3)),
        np.ones((2, 3), [("a", "f8"), ("b", "i4")])["a"],
        np.ones((2, 3), np.dtype("f8", metadata={"unit": "m"})),
    ],
    ids=["reversed", "broadcast", "unaligned", "another dtype object"],
)
def test_any_layout_is_taken(fast, a):
    args = a, *arguments()[1:]
    assert_equal(fast(*args), everything(*args))


def test_keywords_and_defaults_are_handed_on(fast):
    assert_equal(fast(*arguments()[:4], flag=False), everything(*arguments()[:4], flag=False))


@pytest.mark.parametrize(
    ("position", "wrong"),
    [
        (0, np.ones((2, 4))),
        (0, np.ones(3)),
        (0, np.ones((2, 3), "f4")),
        (0, None),
        (1, np.float64(1)),
        (2, 1.5),
        (2, 2**70),
        (3, "a"),
        (4, 1),
        (5, 0),
    ],
)
def test_a_wrong_argument_is_refused(compiled, position, wrong):
    args = list(arguments())
    args[position] = wrong
    with pytest.raises(ts.Error):
        compiled(*args)


def put(a, b, at):
    a[at] = b[at]


def test_writes_failures_and_named_sizes():
    a, b = np.zeros(2), np.ones(2)
    fast = ts.compile(put, [(a, b, 0)], dynamic={"a": {0: "n"}, "b": {0: "n"}})
    with pytest.raises(IndexError):
        fast(a, b, 2)
    with pytest.raises(ts.ArgumentError):
        fast(a, np.ones(3), 0)
    assert fast(a, b, 1) is None
    a.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        fast(a, b, 0)
    assert_array_equal(a, [0, 1])


class Total:
    def __init__(self):
        self.total = np.float64(0)

    def __call__(self, x):
        self.total += x
        return self.total


def test_scalars_are_taken_with_state():
    fast = ts.jit(total := Total())
    assert [fast(np.float64(x)) for x in (1, 2, 0)] == [1, 3, 3]
    assert (type(total.total), total.total) == (np.float64, 3)


def test_threads_may_call_at_once(fast):
    calls = [arguments(rows) for rows in range(200)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda args: fast(*args)[1], calls))
    assert found == [args[0].sum() for args in calls]


def test_no_reference_is_lost_or_kept(compiled):
    frame = compiled.methods["forward"]._runner.idle[-1]
    calls = [arguments(), arguments(1, 9000)]
    watched = [frame, frame.address, np.dtype("f8"), np.dtype("i2"), *calls[0][:2]]

    def counts():
        for args in calls * 50:
            compiled(*args)
        gc.collect()
        return [*map(sys.getrefcount, watched)], sys.getallocatedblocks()

    _, (before, blocks), (after, later_blocks) = counts(), counts(), counts()
    assert after == before
    assert later_blocks < blocks + 25


def test_the_code_goes_with_its_program():
    fast = ts.compile(put, [(np.zeros(2), np.ones(2), 0)])
    runner = weakref.ref(fast.methods["forward"]._runner)
    del fast
    assert runner() is None
