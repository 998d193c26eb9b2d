"""Limits pass every handler, and the errors that a program catches are Python's own."""

import contextlib
import decimal
import weakref

import numpy as np
import pytest
import torch

import tensorscript as ts


def fourth(n):
    return n * n * n * n


class Swallowing:
    def __enter__(self):
        return self

    def __exit__(self, *error):
        return True


def in_except(n):
    try:
        return fourth(n)
    except BaseException:
        return -1


def in_with(n):
    with Swallowing():
        return fourth(n)
    return -1


def in_suppress(n):
    with contextlib.suppress(OverflowError):
        return fourth(n)
    return -1


def in_finally(n):
    try:
        n = fourth(n)
    finally:
        return n  # noqa: B012


def in_dropped_future(n):
    ts.fork(lambda: sum(fourth(n + i) for i in range(n & 7)))
    return n


@ts.ignore
def through_python(n: int) -> int:
    return ts.script(fourth)(n)


def in_python_call(n):
    try:
        return through_python(n)
    except Exception:
        return -1


@pytest.mark.parametrize(
    "function", [in_except, in_with, in_suppress, in_finally, in_dropped_future, in_python_call]
)
def test_no_handler_sees_a_limit(function):
    script = ts.script(function)
    assert script(3) == function(3)
    with pytest.raises(ts.LimitError, match=r"64 bits.*test_limit_errors.py, line 15"):
        script(2**20 + 1)


@pytest.mark.parametrize("function", [in_except, in_dropped_future])
def test_a_limit_comes_out_of_an_archive(function, tmp_path):
    ts.compile(function, [(3,)]).save(tmp_path / "f.tsa")
    with pytest.raises(ts.LimitError) as caught:
        ts.load(tmp_path / "f.tsa")(2**20 + 1)
    assert isinstance(caught.value, OverflowError)


@ts.unused
def left_out(x):
    return x


@pytest.mark.parametrize(
    ("function", "fine", "beyond"),
    [
        (lambda n: 2**n, 2, -1),
        (lambda x: x**0.5, 4.0, -4.0),
        (int, 1.5, 1e30),
        (lambda n: left_out(n) if n else 0, 0, 1),
    ],
)
def test_other_limits(function, fine, beyond):
    def guarded(value):
        try:
            return function(value)
        except Exception:
            return -1

    script = ts.script(guarded)
    assert script(fine) == function(fine)
    with pytest.raises(ts.LimitError):
        script(beyond)


class Settings:
    rate = 3


SETTINGS = Settings()
PROXY, TWO = weakref.proxy(SETTINGS), decimal.Decimal(2)


@pytest.mark.parametrize(
    "use",
    [
        lambda n: PROXY.rate,
        lambda n: n + TWO,
        lambda n: n == TWO,
        lambda n: iter([n]).__length_hint__(),
    ],
)
def test_what_is_not_modelled_is_refused(use):
    def guarded(n):
        try:
            return use(n)
        except Exception:
            return None

    with pytest.raises(ts.CompileError):
        ts.script(guarded)(1)


def test_attributes_of_a_weight_and_of_a_method():
    weight, module = torch.ones(2), torch.nn.ReLU()
    weight.scale = 5
    script = ts.script(lambda n: (n * getattr(weight, "scale", 1), module.forward.__name__))
    assert script(2) == (10, "forward")


def test_a_program_that_can_only_raise_does_not_compile():
    def unfinished(x):
        raise NotImplementedError("later")

    with pytest.raises(ts.CompileError, match="NotImplementedError: later"):
        ts.compile(unfinished, [(1,)])
    with pytest.raises(NotImplementedError):
        ts.script(unfinished)(1)


def pick(x, i, j):
    return x[i, j] + x.reshape(i + 1, -1)[0, 0]


def text_of_caught(x, i, j):
    try:
        return str(pick(x, i, j))
    except (IndexError, ValueError) as error:
        return str(error)


def raised_again(x, i, j):
    try:
        return pick(x, i, j)
    except IndexError:
        raise


def from_future(x, i, j):
    return ts.wait(ts.fork(pick, x, i, j))


def from_returned_future(x, i, j):
    return ts.fork(pick, x, i, j)


@pytest.mark.parametrize("call", [(7, 0), (1, -9)])
def test_a_caught_message_keeps_its_numbers(call):
    x = np.ones((2, 3))
    expected = text_of_caught(x, *call)
    assert ts.script(text_of_caught)(x, *call) == expected
    for function in raised_again, from_future, from_returned_future:
        with pytest.raises(IndexError) as caught:
            ts.wait(ts.script(function)(x, *call))
        assert str(caught.value) == expected


@pytest.mark.parametrize(
    "use",
    [
        lambda n, s: [1, 2][n],
        lambda n, s: (1, 2)[n],
        lambda n, s: s[n],
        lambda n, s: {1: 2}[n],
        lambda n, s: {"k": 2}[s],
        lambda n, s: {1: 2}[3],
        lambda n, s: n / (n - 5),
        lambda n, s: n % (n - 5),
        lambda n, s: n // (n - 5),
        lambda n, s: 1.0 / (n - 5),
        lambda n, s: int(s),
        lambda n, s: float(s),
        lambda n, s: int(n * 1e308),
        lambda n, s: n + s,
        lambda n, s: s + n,
        lambda n, s: n < s,
        lambda n, s: len(n),
        lambda n, s: n[0],
        lambda n, s: s.missing,
        lambda n, s: [1].index(n),
        lambda n, s: [n][1:].pop(),
        lambda n, s: max(range(n, 0)),
        lambda n, s: next(iter(range(n, 0))),
    ],
)
def test_errors_have_pythons_words(use):
    def arguments(n, s):
        try:
            use(n, s)
        except Exception as error:
            return error.args

    assert ts.script(arguments)(5, "a'b") == arguments(5, "a'b")
