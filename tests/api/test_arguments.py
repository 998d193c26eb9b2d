"""A graph takes the arguments that its program cannot tell from those of the examples."""

import copy
import math
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from captured import graph_of
from numpy.testing import assert_equal

import tensorscript as ts
from tensorscript.graphs.graph import Graph

DOUBLES, SINGLES, INTS = np.arange(3.0), np.arange(3, dtype=np.float32), np.arange(3)
LOG, SETTINGS = [1, 2], {"depth": 1, "name": "a"}


def frozen(program, *example):
    return Graph.of(graph_of(program, [example]))


def scaled(x, s):
    return x * s + (x > s) - x / (s + 1)


def settle(x, s):
    steps = 0
    while x.max() > s * 0.25 + math.sqrt(s) / 100:
        x, steps = x / 2, steps + 1
    return steps


def mean_step(x, s):
    return s / len(x)


def halved(x, s):
    return s // 2


def shown(x, s):
    return str(s)


def same(x, s):
    return s


def filled(x, s):
    return np.full(2, s)


def counted(x, s):
    return np.arange(s)


def by_type(x, s):
    return x + isinstance(s, float)


def by_pattern(x, s):
    match s:
        case float():
            return x + 1
    return x


@pytest.mark.parametrize(
    ("program", "x", "taken"),
    [
        (scaled, DOUBLES, (int, np.float64)),
        (scaled, torch.arange(3.0), (int, np.float64)),
        (scaled, SINGLES, (int,)),
        (scaled, INTS, (np.float64,)),
        (settle, DOUBLES, (int, np.float64)),
        (mean_step, DOUBLES, (int,)),
        (filled, DOUBLES, (np.float64,)),
        (counted, DOUBLES, (np.float64,)),
        *((program, DOUBLES, ()) for program in (halved, shown, same, by_type, by_pattern)),
    ],
)
def test_another_number_for_a_float_gives_pythons_result_or_an_error(program, x, taken):
    graph = frozen(program, x, 0.5)
    for cls in (int, np.float64):
        if cls in taken:
            assert repr(graph(x, cls(2))) == repr(program(x, cls(2)))
        else:
            with pytest.raises(ts.ArgumentError, match="expected float"):
                graph(x, cls(2))


def difference(pair):
    return pair["a"] - pair.get("b", 0) * len(pair)


def listed(pair):
    return list(pair.values())


def merged(pair):
    return {**pair, "c": 1}


def test_a_dict_may_have_another_order_unless_the_program_sees_it():
    example, other = {"a": 1, "b": 2}, {"b": 5, "a": 7}
    assert frozen(difference, example)(other) == difference(other)
    for program in (listed, merged):
        with pytest.raises(ts.ArgumentError, match="in this order"):
            frozen(program, example)(other)
        assert repr(ts.script(program)(other)) == repr(program(other))


def test_a_saved_program_takes_them_too(tmp_path):
    def shifted(batch, s):
        return batch["x"] * s + batch["y"]

    ts.compile(shifted, [({"x": DOUBLES, "y": DOUBLES}, 0.5)]).save(tmp_path / "a.tsa")
    assert_equal(ts.load(tmp_path / "a.tsa")({"y": -DOUBLES, "x": DOUBLES}, 3), 2 * DOUBLES)


@dataclass
class Point:
    x: float
    values: np.ndarray


def handed_back(point, table):
    return table, point


def with_copy(point):
    return point, copy.copy(point)


def farther(first, second):
    return first if first.x > second.x else second


@pytest.mark.parametrize("live", [ts.script, ts.jit])
def test_an_argument_that_is_returned_is_the_same_object(live):
    point, table = Point(1.0, DOUBLES), {"a": 1, "b": "text"}
    got = live(handed_back)(point, table)
    assert got[0] is table
    assert got[1] is point


def test_a_copy_stays_a_copy_and_a_choice_is_the_chosen_object():
    point, other = Point(1.0, DOUBLES), Point(2.0, DOUBLES)
    first, second = ts.script(with_copy)(point)
    assert first is point
    assert second is not point
    assert ts.script(farther)(point, other) is other


def test_a_live_program_returns_its_own_containers():
    def containers():
        return LOG, SETTINGS

    log, settings = ts.script(containers)()
    assert log is LOG
    assert settings is SETTINGS
