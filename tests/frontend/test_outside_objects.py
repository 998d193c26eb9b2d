"""What Python knows of an object, and compiled code must know too or refuse."""

import ctypes
import itertools
import types

import pytest
import torch

import tensorscript as ts

ROWS = [[1], [2]]
LIBC = ctypes.CDLL(None)


@ts.ignore
def rows() -> list[list[int]]:
    return list(ROWS)


def test_a_change_to_what_python_returned_is_not_lost():
    def grows(n):
        found = rows()
        found.append([n])
        return found

    def changes_a_row(n):
        rows()[0].append(n)

    assert ts.script(grows)(3) == grows(3)
    with pytest.raises(ts.LimitError, match="kept elsewhere"):
        ts.script(changes_a_row)(3)


def test_iterators_have_pythons_classes():
    def names(xs):
        made = zip(xs, xs, strict=False), enumerate(xs), map(abs, xs), itertools.chain(xs)
        own = type(x for x in xs).__name__
        is_generator = isinstance(made[2], types.GeneratorType)
        return [type(it).__name__ for it in made], own, isinstance(made[0], zip), is_generator

    assert ts.script(names)([1]) == names([1])
    with pytest.raises(ts.CompileError, match="class of this iterator"):
        ts.script(lambda xs: type(iter(xs)).__name__)([1])


@pytest.mark.parametrize("fork", [torch.jit.fork, ts.fork])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_callback_fails_as_its_kind_of_future_has_it(fork):
    def chained(n):
        try:
            return str(fork(abs, n).then(lambda done: 6 // done.wait()).wait())
        except RuntimeError as error:
            return str(error).split("\n")[0]
        except ZeroDivisionError:
            return "its own class"

    assert list(map(ts.script(chained), [2, 0])) == [chained(2), chained(0)]


def test_a_trace_refuses_ctypes():
    with pytest.raises(ts.CompileError, match="ctypes"):
        ts.trace(lambda x: x + LIBC.rand(), [(torch.ones(2),)])
