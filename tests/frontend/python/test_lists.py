import itertools
import random
from typing import NamedTuple

import numpy as np
import pytest
from python_tables import NAN, each, same_as_python

import tensorscript as ts

LISTS = [[3, 1, 2, 1, 5, 0], [4], []]
CALLS = list(itertools.product(LISTS, [-7, -2, -1, 0, 1, 2, 6]))


def assign_slices(xs, n):
    xs[n:2] = [7, 8, 9]
    xs[:1] = xs
    xs[1:3] = (n, n)


def assign_extended_slice(xs, n):
    xs[::n] = range(3)


def delete_slices(xs, n):
    del xs[::n]
    del xs[n:-1]
    del xs[2:]


def delete_item(xs, n):
    del xs[n]


def in_place_operators(xs, n):
    xs += [n]
    xs *= n
    xs += xs


CHANGES = [
    assign_slices,
    assign_extended_slice,
    delete_slices,
    delete_item,
    in_place_operators,
    lambda xs, n: (xs.insert(n, 9), xs.insert(0, n), xs.reverse()),
    lambda xs, n: (xs.pop(n), xs.pop(), xs.pop(0)),
    lambda xs, n: (xs.remove(n), xs.extend(xs)),
    lambda xs, n: (xs.copy(), xs.clear()),
    lambda xs, n: xs.sort(key=lambda x: x % 2, reverse=n > 0),
]
QUESTIONS = [
    lambda xs, n: (xs[n:], xs[:n], xs[1::2], xs[::-1], xs[n]),
    lambda xs, n: xs[::n],
    lambda xs, n: (xs * n, 2 * xs, xs + xs[:1]),
    lambda xs, n: (xs.count(n), n in xs, n + 0.5 not in xs, xs.index(n)),
    lambda xs, n: xs.index(1, n, 5),
    lambda xs, n: (xs == xs[:n], xs != xs[n:], xs < xs[n:], xs >= xs[:n], xs == 1),
]


@each(*CHANGES, *QUESTIONS)
def test_run_time_lists(program):
    same_as_python(program, CALLS)


@each(*CHANGES, *QUESTIONS)
def test_virtual_lists(program):
    def with_staged_argument(a, n):
        xs = [3, a, 2, 1, 5]
        return program(xs, n), xs

    def with_constant_argument(a):
        return with_staged_argument(a, 2)

    same_as_python(with_staged_argument, [(1, -7), (1, -2), (0, 0), (1, 1), (2, 2)])
    same_as_python(with_constant_argument, [1, 2])


@each(*QUESTIONS)
def test_tuples(program):
    same_as_python(lambda a, n: program((3, a, 2), n), [(1, -1), (1, 1), (2, 2), (0, 0)])
    same_as_python(lambda xs, n: program(tuple(xs), n), CALLS[::2])


def test_fixed_structure_emits_no_list():
    def program(a, b):
        xs = [a] * 3 + [b]
        xs.insert(1, a + b)
        xs.reverse()
        del xs[1]
        xs[1:2] = [b, b]
        return xs.pop(0), tuple(xs), a in xs, (a, b) < (b, a)

    assert "ts.list" not in str(ts.script(program).graph_for(1, 2))
    same_as_python(program, [(1, 2), (2, 2), (3, 1)])


def test_repeated_rows_are_one_object():
    def program(n):
        rows = [[0] * 2] * n
        rows[0][1] = 5
        return rows

    same_as_python(program, [1, 3])


@each(
    lambda xs: (sorted(xs), sorted(xs, reverse=True)),
    lambda xs: sorted(range(len(xs)), key=lambda i: xs[i] / 2, reverse=True),
    lambda xs: sorted((x % 3, -x / 2, i) for i, x in enumerate(xs)),
    lambda xs: sorted(enumerate(xs), key=lambda pair: [pair[1] % 3, 0.5], reverse=True),
    lambda xs: sorted([x if x % 2 else x / 2 for x in xs]),
    lambda xs: sorted(xs, key=lambda x: np.float32(x % 4)),
)
def test_sorting_is_stable(program):
    draw = random.Random(0)
    same_as_python(program, [[draw.randrange(12) for _ in range(n)] for n in (0, 1, 2, 7, 33)])


def test_sorting_by_known_keys_happens_when_compiling():
    def program(a, b):
        return sorted([("b", a), ("c", b), ("a", [a])])

    assert "ts.arg_sort" not in str(ts.script(program).graph_for(1, 2.0))
    same_as_python(program, [(1, 2.0)])


def test_sorting_refuses_nan():
    with pytest.raises(ts.LimitError, match="NaN"):
        ts.script(lambda xs: sorted(xs))([1.0, NAN, 0.0])


@each(
    lambda r, n: (r[n], r[n:], list(r[::-2]), len(r)),
    lambda r, n: (n in r, n + 0.0 in r, r.count(n), r.index(n)),
    lambda r, n: (r == range(n), r != range(0, n, 7), bool(r)),
    lambda r, n: slice(n, r.stop, r.step).indices(4),
)
def test_ranges(program):
    ranges = [range(3), range(1, 9, 3), range(5, -5, -2), range(2, 2)]
    same_as_python(program, itertools.product(ranges, [-3, 0, 1, 3, 4]))


class Point(NamedTuple):
    x: int
    y: float = 1.0


@each(
    lambda p: (p._replace(y=2.5), Point._make([1, p.y]), p._fields),
    lambda p: p._asdict(),
    lambda p: p._replace(z=1),
    lambda p: (p + (1,), p[:1], p == (2, 0.5), p.index(0.5)),  # noqa: RUF005
)
def test_named_tuples(program):
    same_as_python(program, [Point(2, 0.5)])


def test_sizes_stay_sizes():
    torch = pytest.importorskip("torch")

    def program(x):
        return x.shape[1:], x.shape + (1,), (2,) + x.shape, x.shape * 2, x.shape.numel()  # noqa: RUF005

    x = torch.zeros(2, 3)
    assert repr(ts.script(program)(x)) == repr(program(x))
