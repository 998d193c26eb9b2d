"""What depends on which objects are one, and on when an iterator reads its source."""

import contextlib
import copy
import dataclasses
import functools
import heapq
import itertools as it
import math
import sys

import numpy as np
import pytest
from python_tables import NAN, each, same_as_python

import tensorscript as ts

LISTS = [[3, 1, 1, 4, 0, 9], [2, 2], [5], []]


@dataclasses.dataclass(frozen=True)
class Named:
    name: str
    size: float


@each(
    lambda x: (x in [1.0, x], [x] == [x], (x, 1) < (x, 2), [2.0, x].index(x), x in [1.0, 2.0]),
    lambda x: (NAN in [NAN], float("nan") in [NAN], len({x, 2.0}), [x, 1.0].count(x)),
)
def test_a_nan_is_found_where_it_is_certainly_one_object(program):
    same_as_python(program, [NAN, 1.0])


@each(
    lambda xs: xs == list(xs),
    lambda xs: xs[0] in xs,
    lambda xs: xs[0] + 1 in [xs[0] + 1],
    lambda xs: len(set(xs + xs)),
    lambda xs: len(set(np.array(xs + xs))),
    lambda xs: sorted((x, str(x)) for x in xs),
    lambda xs: hash(xs[0]),
)
def test_an_answer_that_depends_on_a_nans_identity_is_a_limit(program):
    def guarded(xs):
        try:
            return program(xs)
        except Exception:
            return None

    script = ts.script(guarded)
    assert script([2.0, 1.0]) == program([2.0, 1.0])
    with pytest.raises(ts.LimitError, match="NaN"):
        script([NAN, 1.0])


def test_dataclasses_compare_a_nan_as_this_python_does():
    same_as_python(lambda x: Named("a", x) == Named("a", x), [NAN, 1.0])


@each(
    lambda text: (hash(text), hash((text, None, 1.5)), hash("known"), hash(text) % 10),
    lambda text: (hash(Named(text, 2.0)), hash(range(len(text))), hash(frozenset(text))),
)
def test_hashes_are_those_of_this_process(program):
    same_as_python(program, ["", "a", "eight by", "seventeen letters", "é€", "𝄞 clef", "x" * 300])


def test_an_object_made_in_the_program_has_no_hash_to_show():
    with pytest.raises(ts.CompileError, match="`hash` is not supported for this Node"):
        ts.script(lambda n: hash(Node(n)))(1)


class Node:
    def __init__(self, value):
        self.value = value


class Holder(Node):
    def __deepcopy__(self, memo):
        return Holder(copy.deepcopy(self.value, memo))


def row_in_rows(n):
    row = [0]
    table = copy.deepcopy([[row] for _ in range(n + 1)])
    table[0][0].append(5)
    return table[1][0], row


def row_in_dict(n):
    rows = [[0], [1]]
    table, own = copy.deepcopy(({i: rows[i % 2] for i in range(n + 2)}, rows))
    table[0].append(n)
    return table, own, rows


def object_in_two_lists(n):
    nodes = [Node(i) for i in range(n)]
    first, second = copy.deepcopy((nodes, nodes[::-1]))
    first[0].value = -1
    return [node.value for node in second + nodes]


def through_own_method(n):
    row = list(range(n))
    first, second = copy.deepcopy([Holder(row), Holder(row)])
    first.value.append(7)
    return second.value, row


def copied_in_a_loop(n):
    rows, copies = [[i] for i in range(n)], []
    for i in range(n):
        copies.append(copy.deepcopy(rows))
        copies[-1][0].append(i)
    return copies


@each(row_in_rows, row_in_dict, object_in_two_lists, through_own_method, copied_in_a_loop)
def test_a_deep_copy_shares_what_the_original_shares(program):
    same_as_python(program, [1, 2, 3])


def logged(xs, log):
    for x in xs:
        log.append(x)
        yield x


def first_of_each_group(xs):
    log = []
    return [(next(group), len(log)) for _, group in it.groupby(logged(xs, log), lambda x: x % 2)]


def start_of_a_merge(xs):
    log = []
    return list(it.islice(heapq.merge(logged(xs, log), it.count(2)), 4)), log


@each(
    lambda xs: [len(list(group)) for _, group in list(it.groupby(xs))],
    lambda xs: [key for key, _ in it.groupby(map(str, xs))],
    lambda xs: {key: sum(group) for key, group in it.groupby(xs, math.isqrt)},
    lambda xs: [(key, list(group)) for key, group in it.groupby("aabccc")] + [(len(xs), [])],
    lambda xs: list(heapq.merge(xs, xs[::-1], [1.5])),
    lambda xs: list(heapq.merge(xs, [8, 2], key=lambda x: x // 2, reverse=True)),
    lambda xs: list(it.islice(it.cycle(it.count(len(xs))), 3)),
    first_of_each_group,
    start_of_a_merge,
)
def test_iterators_read_only_as_far_as_pythons(program):
    same_as_python(program, LISTS)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="`batched` came with Python 3.12")
def test_batches():
    same_as_python(lambda xs: list(it.batched(xs, 4)), LISTS)


class Refusal(ValueError):
    pass


@pytest.mark.parametrize(
    "kinds", [(KeyError, ValueError), ((IndexError, ZeroDivisionError),), (Exception,), (Refusal,)]
)
def test_suppress_catches_only_its_classes(kinds):
    def program(words):
        total = 0
        for word in words:
            with contextlib.suppress(*kinds):
                if word == "no":
                    raise Refusal(word)
                total += 12 // int(word)
        return total

    same_as_python(program, [["1"], ["2", "x", "3"], ["0", "4"], ["no", "6"]])


@pytest.mark.skipif(sys.version_info < (3, 14), reason="`Placeholder` came with Python 3.14")
def test_partial_fills_its_placeholders():
    same_as_python(lambda n: functools.partial(pow, functools.Placeholder, 2)(n, 5), [3, 4])
