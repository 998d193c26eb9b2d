"""A write to the state reaches the caller's alias, though the call replaces what it wrote."""

from contextlib import suppress

import numpy as np
import pytest

import tensorscript as ts


class Attribute:
    def __init__(self):
        self.kept = np.ones(2)

    def __call__(self, step):
        self.kept += step
        self.kept = self.kept * 2
        if step == 3:
            raise ValueError
        return self.kept


class Queue:
    def __init__(self):
        self.waiting = [np.ones(2), np.zeros(2)]

    def __call__(self, step):
        self.waiting[0][0] = step
        self.waiting.append(self.waiting.pop(0) + 1)
        if step == 3:
            raise ValueError
        return self.waiting[-1][:1]


def results_of(program):
    results = []
    for step in range(1, 7):
        with suppress(ValueError):
            results.append(program(step))
    return [it.tolist() for it in results]


@pytest.mark.parametrize("cls", [Attribute, Queue])
def test_an_earlier_result_sees_the_last_write(cls):
    assert results_of(ts.compile(cls(), [(1,)], backend="relax")) == results_of(cls())
