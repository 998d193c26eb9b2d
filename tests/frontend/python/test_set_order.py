"""Sets iterate, pop and print in CPython's order, also when they come from or go to Python."""

import copy
import random
import sys
from dataclasses import dataclass

import pytest
from python_tables import each

import tensorscript as ts
from tensorscript.ir.objects import python_sets

LEVELS = {64, 8, 33, 1, 9, 17}
LEVELS.discard(8)


@dataclass(frozen=True)
class Cell:
    row: int


def numbers(seed, most=40):
    chance = random.Random(seed)
    span = chance.choice([20, 100, 2**40])
    return [chance.randrange(-3, span) for _ in range(chance.randrange(most))]


def worn(seed):
    """A set with dummies in its table, and a place where `pop` goes on."""
    items = set(numbers(seed))
    items.difference_update(numbers(seed + 1, 10))
    if items:
        items.pop()
    return items


def seen(value):
    """All that Python could ever tell of the order of the sets in a value."""
    if isinstance(value, set | frozenset):
        layout = python_sets.layout_of(value)
        return type(value), list(value), layout, all(item in value for item in value)
    return [seen(item) for item in value] if isinstance(value, list | tuple) else value


def in_the_same_order(program, make_arguments, compiled=None, count=6):
    compiled = compiled or ts.script(program)
    for seed in range(1, 2 * count, 2):
        ours, theirs = make_arguments(seed), make_arguments(seed)
        assert seen((compiled(*ours), ours)) == seen((program(*theirs), theirs))


def two_lists(seed):
    return [seed, *numbers(seed)], [1, *numbers(seed + 100)]


def two_sets(seed):
    first, second = worn(seed), worn(seed + 100)
    first.add(7), second.add(7)
    return first, second


def churn(xs, ys):
    items, taken = set(xs), []
    for y in ys:
        items.discard(y - 1)
        items.add(y)
        if y % 3 == 0:
            taken.append(items.pop())
    return taken, items


def in_place(a, b):
    a ^= b
    first = list(a)
    a |= b
    b -= {x for x in a if x % 4}
    a &= set(first[::2])
    return first


def cleared(a, b):
    b.pop()
    b.clear()
    b.update(a)
    return b.pop()


@each(
    lambda xs, ys: (list(set(xs)), str(frozenset(ys)), {x / 4 for x in xs}),
    lambda xs, ys: ([*set(zip(xs, ys, strict=False))], {*xs, 3, *set(ys)}),
    lambda xs, ys: (set(dict.fromkeys(xs)), set(xs).difference(ys), set(xs).intersection(ys)),
    lambda xs, ys: [cell.row for cell in {Cell(x) for x in xs}],
    lambda xs, ys: [len(part) for part in {frozenset(xs[:i]) for i in range(len(ys) // 4)}],
    lambda xs, ys: (dict.fromkeys(xs).keys() - ys, set(ys) & dict.fromkeys(xs).keys()),
    lambda xs, ys: max(set(xs), key=lambda x: x % 3),
    lambda xs, ys: (LEVELS | {xs[0]}, {9, 1, 17, 25, 33} if xs[0] % 4 == 1 else {9, 1, 17}),
    churn,
)
def test_sets_made_from_lists(program):
    in_the_same_order(program, two_lists)


@each(
    lambda a, b: (list(a), a | b, a & b, a - b, a ^ b),
    lambda a, b: (frozenset(a) - b, a.copy(), copy.deepcopy(b), a & a, a - {7}),
    lambda a, b: a.add(len(b) * 8),
    in_place,
    cleared,
)
@pytest.mark.slow
def test_sets_from_python(program):
    in_the_same_order(program, two_sets)


def static_changes():
    items = {40, 8, 16, 0, 24}
    items.discard(16)
    items.add(48)
    return items.pop(), items, [x for x in {8, 0}], [x for x in {5, 13, 21, 29, 37}]  # noqa: C416


@each(
    lambda: (list({3, 1, 2}), f"{ {8, 0} }", tuple({2.5, -1, (1, 2)}), sum({0.1, 1e16, -1e16})),
    lambda: (LEVELS, list(LEVELS), LEVELS ^ {9, 41}, frozenset(LEVELS), set(range(40, 0, -3))),
    lambda: (1.0 in {1, 2, 3}, {5, 13, 21, 29, 37}, {5, 13, 21, len(LEVELS)}, {*{9, 1, 17}}),
    static_changes,
)
def test_sets_that_are_known_when_compiling(program):
    in_the_same_order(program, lambda seed: (), count=1)


def test_a_known_set_stays_static():
    def program(shape: tuple[int, float, str]):
        return [shape[axis] for axis in {0, 1, 2} - {1}]

    assert "ts.loop" not in str(ts.script(program).graph)


@pytest.mark.slow
def test_native_code_keeps_the_order():
    in_the_same_order(churn, two_lists, ts.jit(churn))


def test_testing_membership_keeps_no_layout():
    def program(xs, ys):
        items = set(xs) | set(ys[:3])
        items.discard(ys[0])
        return sorted(items - {1}), min(items), items <= set(xs), ys[-1] in items

    script, ordered = ts.script(program), ts.script(lambda xs, ys: list(set(xs)))
    assert script(*two_lists(3)) == program(*two_lists(3)) and ordered(*two_lists(3))
    # Only CPython's probing has this mask.
    assert [str(2**59 - 1) in str(it.graph) for it in (script, ordered)] == [False, True]


def test_a_set_that_changes_in_a_loop_over_it_is_a_limit():
    def program(items):
        for item in items:
            items.remove(item)
            items.add(item + 1)

    with pytest.raises(ts.LimitError, match="has changed during a loop"):
        ts.script(program)({1, 3, 5})


@pytest.mark.parametrize("slots", [[0] * 8, [1, 5] + [-1] * 6, [-1] * 5 + [0, 1, -1]])
def test_a_wrong_layout_cannot_damage_a_set(slots):
    made = python_sets.make_set(set, [1, 2], [2, 2, 0, 8, *slots, *[-1] * 8])
    assert made == {1, 2} and 1 in made and 2 in made


def test_another_interpreter_refuses_only_what_shows_an_order(monkeypatch):
    monkeypatch.setattr(sys.implementation, "name", "pypy")
    monkeypatch.setattr(python_sets, "_DUMMY_ADDRESS", python_sets._find_dummy())
    monkeypatch.setattr(sys.implementation, "name", "cpython")
    program = ts.script(lambda xs, known: [x in {8, 1} or x in known for x in sorted(set(xs))])
    assert program([3, 1, 2, 3], {2, 9}) == [True, True, False]
    for showing in (lambda xs: list(set(xs)), lambda xs: [x + len(xs) for x in {8, 1, 3}]):
        with pytest.raises(ts.CompileError, match="order of a set"):
            ts.script(showing)([3, 1])


@pytest.mark.parametrize("count", [3, 40])
def test_a_refilled_set_owns_its_keys_and_its_table(count):
    source = {(number, 0.5) for number in range(count)}
    source.pop()
    keys, target = list(source), set(range(20))
    before = [sys.getrefcount(key) for key in keys]
    python_sets.refill_set(target, keys, python_sets.layout_of(source))
    assert python_sets.layout_of(target) == python_sets.layout_of(source)
    target.update(range(500))
    del target
    assert [sys.getrefcount(key) for key in keys] == before
