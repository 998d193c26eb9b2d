import enum
import itertools
import random
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass

import numpy as np
import pytest
from python_tables import INF, each, same_as_python

import tensorscript as ts


def set_and_delete(d, k):
    d[k] = 7
    d[k + 1] = d[k] + 1
    del d[1]
    d[1] = 0


def add_to_entry(d, k):
    d[k] += 1


def merge_in_place(d, k):
    d |= [(k, 1)]


def grow_while_looping(d, k):
    for key in d:
        d[key + k] = 0


def assign_while_looping(d, k):
    for key, value in d.items():
        d[key] = value * k


DICT_PROGRAMS = [
    set_and_delete,
    add_to_entry,
    merge_in_place,
    grow_while_looping,
    assign_while_looping,
    lambda d, k: (d.get(k), d.get(k + 0.0, -1), k in d, (k, 5) in d.items(), k in d.values()),
    lambda d, k: (d.pop(k, None), d.pop(1), k in d),
    lambda d, k: (d.setdefault(k, 9), d.popitem(), d.popitem(), d.get(k)),
    lambda d, k: (d.update({k: 0, 1: 1}), d.update([(8, 8)]), d.copy(), d | {k: 2}),
    lambda d, k: (d.clear(), d.setdefault(k, 1), len(d)),
    lambda d, k: (list(d), list(d.values()), list(reversed(d.items())), next(iter(d), None)),
    lambda d, k: (d == {1: 5, 3: k, 2: 6}, d != d.copy(), d == k, bool(d)),
    lambda d, k: ({v: key for key, v in d.items() if key != k}, dict.fromkeys(d, k)),
    lambda d, k: (d.keys() & {k}, d.keys() - [k], {k} | d.keys(), d.keys() == {1, 2, k}),
    lambda d, k: (max(d, key=d.get), sorted(d.items(), key=lambda pair: -pair[1])),
    lambda d, k: dict(zip(d.values(), d.keys(), strict=True)),
]


@each(*DICT_PROGRAMS)
def test_run_time_dicts(program):
    same_as_python(program, itertools.product([{3: 0, 1: 5, 2: 6}, {1: 5}, {}], [0, 1, 3]))


@each(*DICT_PROGRAMS)
def test_virtual_dicts(program):
    def with_staged_key(a, k):
        d = {3: a, 1: 5, 2: 6}
        return program(d, k), d

    same_as_python(with_staged_key, [(0, 0), (1, 1), (3, 3)])
    same_as_python(lambda a: with_staged_key(a, 3), [3, 4])


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


@dataclass(frozen=True)
class Cell:
    row: int
    name: str = "cell"


@each(
    lambda n: n / 2,
    lambda n: [n % 2 == 0, n, n / 1][n % 3],
    lambda n: "abc"[: n % 4],
    lambda n: (n % 2, ("x", n / 4)),
    lambda n: tuple(range(n % 3)),
    lambda n: Colour.RED if n % 2 else None if n % 3 else Colour.BLUE,
    lambda n: frozenset({n % 2, n % 3}),
    lambda n: Cell(n % 3),
    lambda n: np.int64(n) % 3,
    lambda n: [n],
)
def test_kinds_of_keys(program):
    def counts(numbers):
        table = {}
        for n in numbers:
            table[program(n)] = table.get(program(n), 0) + 1
        return list(table.items())

    same_as_python(counts, [[0, 1, 2, 3, 4, 5, 6, 1, 2, 0, 9, 4], []])


def test_many_insertions_and_removals():
    def churn(keys):
        table, items = {}, set()
        for step, key in enumerate(keys):
            if key in items:
                items.remove(key)
                del table[key]
            else:
                items.add(key)
                table[key] = step
            if step % 97 == 96:
                items.remove(table.popitem()[0])
        return table, items

    draw = random.Random(0)
    same_as_python(churn, [[draw.randrange(60) * 1024 for _ in range(400)]])


def test_order_survives_removals():
    def churn(table, keys):
        seen = []
        for step, key in enumerate(keys):
            if table.pop(key, None) is None:
                table[key] = step
            if step % 5 == 0 and table:
                del table[next(iter(table))]
            if step % 40 == 0:
                seen.append((list(table.items()), len(table)))
        if len(keys) % 2:
            raise ValueError
        return seen, [table.copy()]

    draw = random.Random(1)
    keys = [draw.randrange(40) for _ in range(300)]
    same_as_python(churn, [({1: 0}, keys), ({1: 0}, keys[:99])])


WORDS = {f"w{n}": n for n in range(300)}
PAIRS = {(n // 9, n % 9): f"p{n}" for n in range(81)}


@each(
    lambda word, n: WORDS[word],
    lambda word, n: PAIRS.get((n, 3), word),
    lambda word, n: {"w1": 0.5, "w299": n / 2}[word],
    lambda word, n: word in {"w1", "other"} or n in {1, 2.0},
)
def test_constant_tables_are_not_built_at_run_time(program):
    graph = str(ts.script(program).graph_for("", 0))
    assert "ts.append" not in graph
    same_as_python(program, [("w1", 1), ("w299", 8), ("w300", 9), ("", 2)])


def test_a_static_loop_keeps_its_dict_virtual():
    def program(x):
        table = {}
        for i in range(20):
            table[i, 0] = x * i
        return sum(table.values())

    assert "ts.list" not in str(ts.script(program).graph_for(1.5))
    same_as_python(program, [1.5])


def test_a_key_error_has_the_key():
    with pytest.raises(KeyError) as raised:
        ts.script(lambda d, k: d[k, "a"])({(1, "a"): 2}, 3)
    assert raised.value.args == ((3, "a"),)


def test_a_tensor_is_refused_as_a_key():
    torch = pytest.importorskip("torch")
    with pytest.raises(ts.CompileError, match="item"):
        ts.script(lambda x: {x: 1})(torch.tensor(1))


@each(lambda x: hash(x), lambda x: hash((x, (1, x))))
def test_hashes(program):
    numbers = [0, -1, 2**61 - 1, -(2**63), True, 0.5, -1.0, 1e300, 5e-324, -INF, 1.5 - 2j]
    same_as_python(program, numbers)


def set_operators_in_place(a, b):
    c = a.copy()
    a |= b
    a -= {1}
    c ^= b
    b &= c
    return c


SET_PROGRAMS = [
    set_operators_in_place,
    lambda a, b: (a | b, a & b, a - b, a ^ b, frozenset(a) | b),
    lambda a, b: (a <= b, a < b, a >= b, a > b, a == b, a != b, a.isdisjoint(b)),
    lambda a, b: (a.union([7], b), a.intersection(list(b), [1, 2]), a.issubset([1, 2, 3])),
    lambda a, b: (a.add(2), a.discard(1), b.remove(2), len(b), 2 in b),
    lambda a, b: (a.update(b, [9]), b.difference_update(b), a.symmetric_difference_update([9, 9])),
    lambda a, b: (sorted(b.pop() for _ in range(len(b))), {x % 2 for x in a}),
    lambda a, b: (a - b).pop() in a,
    lambda a, b: [a.add(x + 10) for x in a],
    lambda a, b: a | list(b),
]


@each(*SET_PROGRAMS)
def test_sets(program):
    same_as_python(program, [({1, 2, 3}, {2, 5}), ({2}, {1, 2}), (set(), {4}), ({1}, {1})])
    same_as_python(lambda n: program({1, 2, 3}, {2, n}), [2, 3, 4])
    same_as_python(lambda n: program({1, 2, 3}, {2, 5}), [0])


def grouped(xs):
    groups = defaultdict(list)
    for x in xs:
        groups[x % 3].append(x)
    return groups, groups[7], groups.get(8), groups.copy()


def nested_counts(xs):
    counts = defaultdict(lambda: defaultdict(int))
    for a, b in itertools.pairwise(xs):
        counts[a][b] += 1
    return {key: dict(inner) for key, inner in counts.items()}


def least_recently_used(xs):
    cache = OrderedDict()
    for x in xs:
        if x in cache:
            cache.move_to_end(x, last=x != 1)
        cache[x] = -x
        if len(cache) > 3:
            cache.popitem(last=False)
    return cache, cache == OrderedDict(reversed(cache.items()))


def counted(xs):
    counts = Counter(xs)
    counts[4] += 2
    counts.update([1, 1])
    counts.subtract({3: 5})
    return counts, counts[99], counts.total(), counts.most_common(), +counts


@each(
    grouped,
    nested_counts,
    least_recently_used,
    counted,
    lambda xs: (Counter(xs).most_common(2), list(Counter(xs).elements())),
    lambda xs: (
        Counter(xs) + Counter(a=2),
        Counter(xs) & Counter(xs[2:]),
        Counter(xs) == Counter(),
    ),
    lambda xs: defaultdict(None, {1: 2})[len(xs)],
)
def test_collections(program):
    same_as_python(program, [[3, 1, 4, 1, 5, 3, 9, 1, 3], [2], []])


def drained(q, n):
    order = []
    while q:
        order.append(x := q.popleft())
        if x > 2 * n:
            q.extend([x // 2, x // 3])
    return order


def changed_by_index(q, n):
    q[n] = 8
    del q[-1]
    q += q


DEQUE_PROGRAMS = [
    drained,
    changed_by_index,
    lambda q, n: (q.append(n), q.appendleft(7), q.appendleft(8), q.pop(), q[0], q[-1], q.maxlen),
    lambda q, n: (q.popleft(), q.popleft(), q.extendleft(range(n)), len(q), q),
    lambda q, n: (q.rotate(n), list(q), q.rotate(-2), q.reverse(), list(reversed(q))),
    lambda q, n: (q.popleft(), q.insert(n, 5), q.remove(9), q.count(5), q.index(5), n in q),
    lambda q, n: (q.copy(), q == deque(q), q < q + q, sum(q), q.clear(), deque(range(5), n)),
    lambda q, n: [q.append(x) for x in q],
    lambda q, n: float(np.mean(q)) if q else None,
]


@each(*DEQUE_PROGRAMS)
def test_deques(program):
    same_as_python(
        program, itertools.product([deque([1, 9, 4]), deque([9, 2], 3), deque()], [0, 3])
    )
    same_as_python(lambda n: program(deque([1, 9, n], maxlen=4), n), [0, 1, 2])


class Recorder:
    def __init__(self):
        self.recent = deque([0.5], maxlen=3)
        self.groups = defaultdict(list)
        self.counts = Counter()
        self.seen = set()
        self.fixed = defaultdict(int, {1: 2}), deque([1, 2]), frozenset({3})

    def __call__(self, key, x):
        self.recent.append(x)
        self.groups[key].append(x)
        self.counts[key] += 1
        self.seen.add(key)
        return sum(self.recent), self.fixed[0].get(key), self.fixed[1][0], key in self.fixed[2]


def test_collections_as_state():
    plain, scripted = Recorder(), Recorder()
    script = ts.script(scripted)
    for call in [(1, 1.0), (3, 2.0), (1, 4.0), (2, 8.0)]:
        assert script(*call) == plain(*call)
        assert vars(scripted) == vars(plain)


def test_a_defaultdict_argument_shows_its_new_keys():
    def program(groups, key):
        groups[key].append(1)
        return groups

    groups = defaultdict(list, a=[2])
    assert ts.script(program)(groups, "b") is groups
    assert groups == {"a": [2], "b": [1]}


def few_keys(x, n):
    seen = {(int, 1): 0}
    for number, leaf in enumerate((x, 1, n, -x, 2.0, x)):
        seen.setdefault((type(leaf), leaf), number)
    total = 0
    for probe in range(n):
        total += seen.get((int, probe), 10)
    seen[float, 0.5] = total
    return list(seen.values()), seen[int, n], (int, 2.0) in seen


def test_a_few_keys_are_found_without_an_index():
    same_as_python(few_keys, list(itertools.product([0.0, 0.5, 2.0], [0, 1, 2, 5])))
    scanning = ts.script(lambda x: {x: 1, x + 1: 2}[2.0])
    assert scanning(1.0) == 2 and len(scanning.graph.find_all("ts.loop")) <= 2
