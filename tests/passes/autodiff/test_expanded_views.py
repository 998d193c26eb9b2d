"""An expanded tensor that shares a variable or a list with tensors that are written."""

import pytest
import torch
from derivatives import Case, doubles

import tensorscript as ts


def initial_state(start, x, n):
    state = start.expand_as(x)
    for _ in range(n):
        state = (state * x).sin()
    state[0] = 0
    return state


def in_a_list(start, x, n):
    items = [start.expand_as(x)]
    for _ in range(n):
        items.append(items[-1] * x)
    items[-1][:, -1] = 2
    return torch.stack(items)


def made_contiguous(start, x, n):
    rows = start.expand_as(x).contiguous()
    rows[n] += x[0]
    return rows * x


@pytest.mark.parametrize("program", [initial_state, in_a_list, made_contiguous])
def test_every_copy_adds_to_the_gradient(program):
    Case(program, (*doubles(4, (3, 4)), 2)).check_all()


def row_written(start, x, n):
    rows = (start * 2).expand_as(x)
    before = rows + x
    rows[n] = x[0].sin()
    return before + rows * x


def test_a_write_to_one_row_reaches_every_row():
    Case(row_written, (*doubles(4, (3, 4)), 2)).check_all()


def through_a_list(start, x, n):
    items = [(start * 2).expand_as(x)]
    for _ in range(n):
        items.append(x * 1)
    items[-1][0] = x[0]
    return items[0] * x


def test_such_a_write_under_another_name_is_refused():
    Case(through_a_list, (*doubles(4, (3, 4)), 1)).check_reverse()
    with pytest.raises(ts.LimitError, match=r"expanded tensor.*test_expanded_views"):
        Case(through_a_list, (*doubles(4, (3, 4)), 0)).check_reverse()
