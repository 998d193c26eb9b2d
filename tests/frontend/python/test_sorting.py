"""Sorting by keys that have no total order, where the result depends on the algorithm."""

import heapq
import random

import pytest
from python_tables import each, same_as_python

from tensorscript.frontend.lib.python import timsort


class Roughly:
    def __init__(self, value):
        self.value = value

    def __lt__(self, other):
        return self.value + 2 < other.value


def numbers(rng, count):
    """With runs, ties and clusters."""
    found = []
    while len(found) < count:
        low, spread = rng.randrange(300), rng.choice([2, 30, 300])
        part = [low + rng.randrange(spread) for _ in range(rng.choice([1, 5, 40, 150]))]
        found += rng.choice([part, sorted(part), sorted(part, reverse=True)])
    return found[:count]


@pytest.mark.parametrize("mistakes", [0.0, 0.02, 0.5])
def test_the_comparisons_are_pythons(monkeypatch, mistakes):
    for name, function in vars(timsort).items():
        if isinstance(function, type(timsort.sort)) and name != "sort":
            monkeypatch.setattr(timsort, name, function.__wrapped__)
    monkeypatch.setattr(timsort, "at", list.__getitem__)
    monkeypatch.setattr(timsort, "put", list.__setitem__)
    monkeypatch.setattr(timsort, "choose", lambda test, a, b: a if test else b)

    def outcome(values, sort):
        rng, asked = random.Random(0), []

        def less(first, second):
            asked.append((first, second))
            return (values[first] < values[second]) != (rng.random() < mistakes)

        order = list(range(len(values)))
        sort(order, less)
        return order, asked

    def pythons(order, less):
        class Key(int):
            def __lt__(self, other):
                return less(int(self), int(other))

        order.sort(key=Key)

    for count in [*range(6), *range(63, 1200, 71)]:
        values = numbers(random.Random(count), count)
        assert outcome(values, timsort.sort.__wrapped__) == outcome(values, pythons)


@each(
    lambda xs: sorted(xs, key=Roughly),
    lambda xs: sorted(xs, key=lambda x: {x % 3, x % 5}, reverse=True),
)
def test_a_partial_order_gives_pythons_result(program):
    same_as_python(program, [[5, 3, 1, 4, 0, 9], [1], [], numbers(random.Random(1), 90)])


def keys_of_a_merge(xs):
    asked = []

    def key(x):
        asked.append(x)
        return x

    return list(heapq.merge(xs, [2, 3, 7], key=key)), asked


def test_merge_takes_no_keys_of_the_last_source():
    same_as_python(keys_of_a_merge, [[1, 4, 8, 9, 10], [0], []])
