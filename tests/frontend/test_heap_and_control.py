"""Joins, loops and the virtual heap, on programs that lean on their corners."""

import contextlib
import dataclasses
import enum
import functools
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import pytest
import torch
from case import Case
from conformance import check

import tensorscript as ts

PROGRAMS = []


def calls(*examples):
    def register(source):
        make = lambda: [e if isinstance(e, tuple) else (e,) for e in deepcopy(examples)]  # noqa: E731
        PROGRAMS.append(Case(source.__name__, source, make, "native"))
        return source

    return register


class Box:
    def __init__(self, value):
        self.value = value


class Point(NamedTuple):
    x: int
    y: int


@calls(0, 1, 2, 5)
def object_chosen_by_a_branch_is_written(n):
    a, b = Box(1), Box(2)
    chosen = a if n % 2 else b
    chosen.value += 10 * n
    return a.value, b.value, chosen is a


@calls(0, 1, 2, 5)
def object_aliased_on_entry_to_a_loop(n):
    first = Box(0)
    current = first
    for i in range(n):
        current.value += 1
        if i == 1:
            current = Box(100)
    return first.value, current.value


@calls(0, 1, 3, 6)
def objects_in_a_run_time_list_are_references(n):
    boxes = [Box(i) for i in range(n)]
    kept = [box for box in boxes if box.value % 2]
    for box in kept:
        box.value *= 10
    return [box.value for box in boxes]


@calls(0, 1, 3)
def one_list_under_two_names_in_a_branch(n):
    if n:
        a = [n]
        b = a
    else:
        a, b = [0], [1]
    a.append(7)
    return a, b


@calls(1, 2, 4)
def rows_of_a_nested_list_are_shared(n):
    row = [0, 0]
    grid = [row, [1, 1], row]
    grid[n % 3][n % 2] = n
    return grid, row


@calls(0, 2, 5)
def list_items_widen_after_the_list_exists(n):
    items = [i for i in range(n)]  # noqa: C416
    items.append(0.5)
    items.append(None)
    return items


@calls(0, 1, 6)
def list_grows_while_it_is_iterated(n):
    queue = [n]
    for item in queue:
        if item > 1:
            queue.append(item - 2)
    return queue


@calls(0, 1, 4)
def tuple_grows_in_a_loop(n):
    found = ()
    for i in range(n):
        found += (i * i,)
    return found, len(found)


@calls(0, 1, 3)
def unbound_after_a_loop_that_may_not_run(n):
    for i in range(n):
        last = i * 2
    return last


@calls(0, 3, 7, 20)
def while_else_and_nested_breaks(n):
    log = []
    i = 0
    while i < n:
        for j in range(i):
            if j == 2:
                break
            if (i + j) % 3 == 0:
                continue
            log.append(Point(i, j))
        else:
            log.append(Point(-1, i))
        if i == 9:
            break
        i += 1
    else:
        log.append(Point(0, 0))
    return log


@calls(-1, 0, 1, 2, 3)
def finally_runs_on_every_way_out(n):
    log = []

    def attempt():
        for i in range(3):
            try:
                if i == n:
                    return i
                if n == 3 and i == 1:
                    break
                log.append(10 // (n + 1))
            finally:
                log.append(-i)
        return -1

    try:
        result = attempt()
    except ZeroDivisionError:
        result = 99
    return result, log


class Overheated(Exception):
    def __init__(self, degrees):
        super().__init__("too hot", degrees)
        self.degrees = degrees


@calls(1, 50, 200)
def exception_carries_attributes(n):
    try:
        if n > 10:
            raise Overheated(n * 2)
    except Overheated as error:
        if error.degrees > 300:
            raise
        return error.degrees, error.args[1]
    return 0, 0


class Recorder:
    def __init__(self, log, swallow):
        self.log, self.swallow = log, swallow

    def __enter__(self):
        self.log.append(1)
        return self

    def __exit__(self, kind, error, trace):
        self.log.append(2 if kind is None else 3)
        return self.swallow


@calls((1, True), (0, True), (0, False), (5, False))
def with_statement_sees_exceptions(n, swallow):
    log = []
    with Recorder(log, swallow) as recorder:
        recorder.log.append(100 // n)
    return log


@calls(([1], 0), ([1], 5))
def finally_that_always_fails_replaces_the_error(items, n):
    zero = 0
    if n:
        try:
            n = items[n]
        finally:
            n = 1 // zero
    return n


@calls(([1, 2], 1), ([1], 0), ([1], 1))
def finally_repeats_a_check_that_the_body_did_not_reach(items, n):
    try:
        found = items[1] + 1 // n
    finally:
        1 // n
    return found


@contextlib.contextmanager
def _logged(log):
    log.append(1)
    try:
        yield 5
    finally:
        log.append(2)


@calls(1, 2, 0)
def with_statement_on_a_generator(n):
    log = []
    try:
        with _logged(log) as five:
            log.append(five // n)
    except ZeroDivisionError:
        log.append(-1)
    return log


def _fibonacci():
    a, b = 0, 1
    while True:
        yield a
        a, b = b, a + b


@calls(0, 5, 100)
def endless_generator_is_left_by_break(limit):
    total = 0
    for i, value in enumerate(_fibonacci()):
        if value > limit:
            break
        total += i * value
    return total


@calls(0, 2, 6)
def generator_is_stepped_with_next(n):
    numbers = _fibonacci()
    first, second = next(numbers), next(numbers)
    return first, second, [next(numbers) for _ in range(n)]


@calls(0, 2, 6)
def two_generators_are_zipped(n):
    squares = (i * i for i in range(n))
    return [a + b for a, b in zip(squares, _fibonacci(), strict=False)]


@calls([1, 2, 3, 4], [5], [], [7, 8, 9])
def iterator_is_shared_by_a_loop_and_next(values):
    items = iter(values)
    pairs = []
    for first in items:
        pairs.append((first, next(items, -1)))
    return pairs


def _merge_sort(values):
    if len(values) < 2:
        return values
    left, right = _merge_sort(values[: len(values) // 2]), _merge_sort(values[len(values) // 2 :])
    merged, i, j = [], 0, 0
    while i < len(left) and j < len(right):
        if left[i] <= right[j]:
            merged.append(left[i])
            i += 1
        else:
            merged.append(right[j])
            j += 1
    return merged + left[i:] + right[j:]


@calls([3, 1, 2], [5, 4], [], [9, -1, 4, 4, 0, 7, 2])
def recursion_on_lists(values):
    return _merge_sort(values)


@calls(0, 1, 3)
def nested_function_recurses_and_writes_its_closure(n):
    visits, paths = 0, []

    def walk(depth, path):
        nonlocal visits
        visits += 1
        if depth == n:
            paths.append(path)
            return
        for step in (0, 1):
            walk(depth + 1, [*path, step])

    walk(0, [])
    return visits, paths


def _is_even(n):
    return True if n == 0 else _is_odd(n - 1)


def _is_odd(n):
    return False if n == 0 else _is_even(n - 1)


@calls(0, 3, 601, 100_000)
def mutual_recursion(n):
    return _is_even(n)


@calls((Box(1), 2), (Box(5), 0), (Box(-1), 3))
def argument_object_is_written(box, n):
    for _ in range(n):
        box.value *= 3
    if box.value < -5:
        raise ValueError("too low")
    return box


@calls(([[1], [2, 3]], 4), ([[], [5]], 0), ([[7, 7, 7]], 1))
def nested_argument_lists_are_written(rows, value):
    for row in rows:
        row.append(value)
    rows.append([value])
    return len(rows)


class Mode(enum.IntEnum):
    SLOW = 1
    FAST = 3


@calls(1, 3, 2)
def enum_from_a_run_time_value(n):
    mode = Mode(n)
    return mode, mode * n, mode == Mode.FAST, mode > n


@calls(True, False, True)
def string_chosen_by_a_branch_stays_static(flag):
    name = "sum" if flag else "prod"
    return getattr(np.arange(1, 5), name)(), ("{}!" if flag else "<{}>").format(flag)


@calls(np.ones(2), np.ones(3), np.ones(5))
def sizes_computed_by_a_long_static_loop(x):
    rank = 0
    for i in range(100):
        if i % 50 == 0:
            rank += 1
    return x.reshape((-1,) + (1,) * rank)


@dataclasses.dataclass(order=True, frozen=True, slots=True)
class Ranked:
    score: float
    index: int = 0


@calls([0.5, 2.0, 1.0], [3.0], [1.0, 1.0])
def frozen_dataclasses_compare(scores):
    best = Ranked(-1.0)
    for i, score in enumerate(scores):
        if Ranked(score, i) > best:
            best = Ranked(score, i)
    return best


@calls(torch.ones(2, 3), torch.ones(3, 3), torch.ones(0, 3))
def running_state_starts_as_none(rows):
    state = None
    for row in rows:
        state = row if state is None else state * 2 + row
    return state


@calls(1, 2, 3, 4)
class StateInContainersAndObjects:
    def __init__(self):
        self.history, self.totals, self.box = [], {"even": 0, "odd": 0}, Box(0.0)
        self.window = np.zeros(3)

    def __call__(self, n):
        self.history.append(n)
        self.totals["odd" if n % 2 else "even"] += n
        self.box.value += 0.5
        self.window[n % 3] += n
        return self.history[-2:], self.totals["odd"], self.box.value, self.window.sum()


@calls(1, 2, 3, 4)
class StateHoldsObjectsThatAreUpdated:
    def __init__(self):
        self.tracks = []

    def __call__(self, n):
        for track in self.tracks:
            track.value += n
        self.tracks = [track for track in self.tracks if track.value < 7]
        self.tracks.append(Box(n))
        return [track.value for track in self.tracks]


@calls(1, 2, 3)
class AttributeIsCreatedByTheFirstCall:
    def __call__(self, n):
        if not hasattr(self, "seen"):
            self.seen = 0
        self.seen += n
        return self.seen


@calls((torch.eye(2).to_sparse(), 2.0), (torch.ones(3, 2).to_sparse(), 0.5))
class SparseTensorsCrossTheBoundary:
    def __init__(self):
        self.mixing = torch.eye(2).flip(0).to_sparse()

    def __call__(self, edges, scale):
        return torch.mm(edges, self.mixing.to_dense()), edges * scale


@calls(0, 1, 3)
def row_read_from_a_list_is_carried_and_grows(n):
    rows = [[i] for i in range(n + 1)]
    row = rows[0]
    for i in range(n):
        row.append(i)
        row = rows[i + 1]
    return rows


class _Squares:
    def __getitem__(self, i):
        return [0, 1, 4, 9][i]


@calls(0, 3, 100)
def loop_over_an_object_with_only_getitem(limit):
    return [square for square in _Squares() if square < limit]


@calls([1, 2], [5], [], [1, 2, 3])
def starred_list_of_run_time_length(values):
    try:
        return Point(*values), list(zip(*[values, values], strict=True))
    except TypeError:
        return None, list(zip(*[(v, v / 2) for v in values], strict=True))


@calls(True, False, True)
def each_option_of_a_union_finds_its_own_overload(flag):
    x = np.arange(3.0)
    return np.abs(x if flag else x * np.exp(1j))


@calls(1, 2, 3)
class CachedPropertyIsComputedOnce:
    @functools.cached_property
    def seen(self):
        return [0]

    def __call__(self, n):
        self.seen.append(n)
        return sum(self.seen)


@calls(0, 1, 2)
def private_names_and_class_attributes(n):
    return _Secretive(n).reveal() + _Secretive.LIMIT


class _Secretive:
    LIMIT = 4

    def __init__(self, value):
        self.__value = value

    def reveal(self):
        return self.__value * self.LIMIT


@calls((1, 2), (0, 5), (3, 3), (-1, 0))
def class_and_mapping_patterns(a, b):
    match {"point": Point(a, b), "extra": [a, b, 0]}:
        case {"point": Point(x=0, y=y)}:
            return y
        case {"point": Point(x, y)} if x == y:
            return -x
        case {"extra": [1, *rest]}:
            return len(rest)
    return None


@pytest.mark.parametrize("case", PROGRAMS, ids=lambda case: case.name)
def test_on_the_interpreter(case):
    check(case, lambda program, examples: ts.script(program))


@pytest.mark.slow
@pytest.mark.parametrize("case", PROGRAMS, ids=lambda case: case.name)
def test_as_native_code(case):
    check(case, ts.compile)


@pytest.mark.parametrize(
    "clause", ["elif n == {0}:\n        r = {0} * {0}", "if n == {0}:\n        return {0} * {0}"]
)
def test_a_long_chain_of_branches_stays_shallow(clause):
    clauses = "".join(f"    {clause.format(i)}\n" for i in range(1, 500))
    unit = ts.define(f"def f(n):\n    r = -1\n    if n == 0:\n        r = 0\n{clauses}    return r")
    assert [unit.f(n) for n in (0, 1, 77, 499, 500)] == [0, 1, 5929, 249001, -1]
    assert ts.Graph.parse(str(unit.f.graph))(400) == 160000
