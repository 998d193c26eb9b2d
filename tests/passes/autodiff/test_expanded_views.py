"""An expanded tensor that shares a variable or a list with tensors that are written."""

import pytest
import torch
from derivatives import Case, doubles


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
