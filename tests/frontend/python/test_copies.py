"""What `deepcopy` does with tensors that share memory, and how much work it takes."""

import copy

import numpy as np
import pytest
from python_tables import each, same_as_python

import tensorscript as ts
from tensorscript.backends.interpreter.primitives import PRIMITIVES
from tensorscript.ir import ops


def written(tensors):
    copies = copy.deepcopy(tensors)
    copies[0][0] = 7.0
    return [float(x.sum()) for x in copies], [float(x.sum()) for x in tensors]


def guarded(tensors):
    try:
        return written(tensors)
    except Exception:
        return None


@pytest.mark.parametrize("make", [ts.script, pytest.param(ts.jit, marks=pytest.mark.slow)])
@each(
    lambda x, n: written([x[i] for i in range(n)] + [np.zeros(3) for _ in range(n)]),
    lambda x, n: written((x, x.T, x[0])),
)
def test_copies_of_separate_arrays_are_written(program, make):
    same_as_python(program, [(np.ones((3, 3)), 3)], compiled=make(program))


def test_copies_that_are_only_read_need_no_addresses():
    def program(x, n):
        return sum(float(y.sum()) for y in copy.deepcopy([x] * n))

    same_as_python(program, [(np.ones(2), 3)])


@pytest.mark.parametrize("make", [ts.script, pytest.param(ts.jit, marks=pytest.mark.slow)])
def test_writing_the_copy_of_a_repeated_array_is_a_limit(make):
    program = make(lambda x, n: guarded([x] * n))
    assert program(np.ones(2), 1) == written([np.ones(2)])
    with pytest.raises(ts.LimitError, match="share memory"):
        program(np.ones(2), 2)


@pytest.mark.parametrize("make", [ts.script, ts.jit])
def test_writing_the_copy_of_overlapping_torch_views_is_a_limit(make):
    x = pytest.importorskip("torch").ones(6)
    program = make(lambda x, n: guarded((x[:3], x[n:])))
    assert program(x, 3) == written((x[:3], x[3:]))
    with pytest.raises(ts.LimitError, match="share memory"):
        program(x, 2)


class Cell:
    def __init__(self, value):
        self.value = value


def lists(n):
    return len(copy.deepcopy([[i] * i for i in range(n)] * 2))


def objects(n):
    cells = copy.deepcopy([Cell(i) for i in range(n)] * 2)
    cells[0].value = -1
    return cells[n].value


@each(lists, objects)
def test_each_object_is_compared_with_few_others(program, monkeypatch):
    compared = []
    monkeypatch.setitem(PRIMITIVES, ops.SameListOp, lambda _, a, b: compared.append(a) or a is b)
    same_as_python(program, [30])
    assert len(compared) == 30


def test_native_code_finds_shared_objects_by_address():
    same_as_python(objects, [1, 100], compiled=ts.jit(objects))
