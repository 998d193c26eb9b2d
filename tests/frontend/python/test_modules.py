import bisect
import cmath
import contextlib
import copy
import dataclasses
import functools
import heapq
import itertools as it
import logging
import math
import operator
import random
import statistics
import time
import warnings
from collections import defaultdict, deque

import numpy as np
import pytest
from python_tables import INF, each, same_as_python

import tensorscript as ts

LISTS = [[3, 1, 1, 4, 0, 9], [2, 2], [5], []]
COMPLEX = [0j, 1 + 0j, -2 + 0j, complex(-2, -0.0), 0.3 - 0.9j, -1.5 + 2j, 1e-5j, 30 + 1j]
EXTREME = [1e308 - 1e308j, -1e200 + 3j, 709.9 + 0.8j, -710.1 - 2j, 3e-320 + 1e-322j, 1 + 1e-200j]
_chance = random.Random(0)
SCATTERED = [complex(_chance.gauss(0, size), _chance.gauss(0, size)) for size in (0.5, 1, 9) * 30]
SAMPLES = [[_chance.gauss(centre, 1) for _ in range(7)] for centre in (0, 1, 1e7) * 10]


@each(
    lambda a, b: (a + b, a - b, a * b, -a, a.conjugate(), 2 - a, a * 0.5, a == b, a != 1, bool(a)),
    lambda a, b: (a / b, 1 / b, abs(a)),
    lambda a, b: (a**2, b**-3, complex(a, b), complex(a.imag, 2), complex(a.real)),
    lambda a, b: (cmath.isclose(a, b), cmath.isfinite(a), cmath.polar(a), sum([a, b])),
)
def test_complex_arithmetic(program):
    same_as_python(program, it.product(COMPLEX, COMPLEX))


@pytest.mark.parametrize(
    "name",
    ["exp", "log", "log10", "sqrt"]
    + [f"{a}{name}{h}" for name in ("sin", "cos", "tan") for a in ("", "a") for h in ("", "h")],
)
def test_cmath(name):
    function = getattr(cmath, name)
    same_as_python(lambda z: function(z), [*COMPLEX, *EXTREME, *SCATTERED, 0.5, -4])


@each(
    lambda a, b: (a * b, a + b.real, b.real - a, a * b.imag, a == b.real),
    lambda a, b: a / b,
    lambda a, b: (a.real / b, a / b.real),
    lambda a, b: sum([a, 0.1, b, 1, 1e16j, -1e16j]),
    lambda a, b: sum([a.real, 1e16, 1, True, b.real, -1e16]),
)
def test_complex_arithmetic_at_its_edges(program):
    parts = [-0.0, 0.3, 1e308, -INF, math.nan]
    numbers = [complex(*pair) for pair in it.product(parts, parts)]
    same_as_python(program, it.product(numbers, numbers))


@pytest.mark.parametrize("name", ["gamma", "lgamma", "cbrt", "exp2", "fabs"])
def test_functions_have_pythons_last_bits(name):
    function = getattr(math, name)
    edges = [0.0, -0.0, 1.0, 2.0, 23.0, 24.0, -3.0, 171.7, -200.5, -201.5, 1e-310, 1e308, INF, -INF]
    values = [*edges, math.nan, *(z.real * size for z in SCATTERED for size in (1, 17))]
    same_as_python(lambda x: function(x), values)


@pytest.mark.slow
def test_native_code_has_pythons_last_bits():
    def program(z):
        x = z.real
        return math.gamma(x), math.lgamma(x), math.cbrt(x), math.exp2(x), abs(z), cmath.acos(z)

    same_as_python(program, SCATTERED, compiled=ts.jit(program))


def test_complex_powers():
    same_as_python(lambda a, b: a**b, it.product(COMPLEX + SCATTERED[:6] + EXTREME, repeat=2))
    with pytest.raises(ts.LimitError, match="finite"):
        ts.script(lambda z: cmath.exp(z))(complex(INF, 0))


SECOND = operator.itemgetter(1)


@each(
    lambda xs: (functools.reduce(operator.mul, xs, 1), functools.reduce(operator.sub, xs)),
    lambda xs: (list(map(operator.neg, xs)), operator.iadd(xs, [1]), operator.countOf(xs, 1)),
    lambda xs: (sorted(enumerate(xs), key=SECOND), operator.itemgetter(0, -1)(xs)),
    lambda xs: (operator.attrgetter("real.imag")(len(xs)), operator.methodcaller("count", 2)(xs)),
    lambda xs: sorted(xs, key=functools.cmp_to_key(lambda a, b: b % 3 - a % 3)),
    lambda xs: (list(it.chain(xs, [7])), list(it.chain.from_iterable([x] * x for x in xs))),
    lambda xs: (list(it.islice(it.count(len(xs)), 1, 9, 3)), list(it.islice(it.cycle(xs), 7))),
    lambda xs: (list(it.accumulate(xs)), list(it.accumulate(xs, max, initial=2))),
    lambda xs: (list(it.pairwise(xs)), list(map(pow, xs, it.repeat(2)))),
    lambda xs: (list(it.takewhile(bool, xs)), list(it.dropwhile(bool, xs))),
    lambda xs: (list(it.compress(xs, xs[1:])), list(it.filterfalse(None, xs))),
    lambda xs: list(map(operator.sub, *it.tee(x * x for x in xs))),
    lambda xs: list(it.zip_longest(xs, "ab", fillvalue=-1)),
    lambda xs: [(key, len(list(group))) for key, group in it.groupby(xs, lambda x: x % 2)],
    lambda xs: (list(it.product(xs, "ab")), list(it.product(range(len(xs)), repeat=2))),
    lambda xs: (list(it.combinations(xs, 2)), list(it.combinations((xs, 1, "a"), 2))),
    lambda xs: list(it.combinations_with_replacement(xs[:3], len(xs) % 4)),
    lambda xs: (list(it.permutations(xs[:4])), list(it.permutations(xs, 2))),
)
def test_functions_and_iterators(program):
    same_as_python(program, LISTS)


def unzipped(xs):
    names, halves = zip(*[(str(x), x / 2) for x in xs], strict=True)
    return "".join(names), halves


def widened_list(xs):
    items = np.arange(len(xs)).tolist()
    items.append(0.5)
    return items


@each(
    unzipped,
    widened_list,
    lambda xs: list(zip(*[range(x) for x in xs], strict=False)),
    lambda xs: list(zip(*[[x, 1] for x in xs], [0, 0], strict=True)),
    lambda xs: (max(0.5, *xs), min(*xs, key=abs)),
    lambda xs: (math.hypot(*xs), math.dist(xs, xs[::-1]), list(it.chain(*[[x, 0] for x in xs]))),
)
def test_run_time_numbers_of_arguments(program):
    same_as_python(program, LISTS)


def heap_operations(xs):
    heapq.heapify(xs)
    first = heapq.heappushpop(xs, 2)
    heapq.heappush(xs, 1)
    return first, heapq.heapreplace(xs, 7), heapq.heappop(xs), heapq.heappop(xs)


def heap_of_tuples(xs):
    heap = []
    for position, x in enumerate(xs):
        heapq.heappush(heap, (x / 2, [position]))
    return [heapq.heappop(heap) for _ in xs]


def kept_in_order(xs):
    ordered = []
    for x in xs:
        bisect.insort(ordered, x)
    return ordered, bisect.bisect_left(ordered, 1), bisect.bisect(ordered, 2, key=lambda x: 2 * x)


@each(
    heap_operations,
    heap_of_tuples,
    kept_in_order,
    lambda xs: (heapq.nlargest(2, xs), heapq.nsmallest(3, xs, key=lambda x: x % 3)),
    lambda xs: list(heapq.merge(sorted(xs), [2, 6])),
    lambda xs: [bisect.bisect((1, 3, 5), x) for x in xs],
)
def test_heaps_and_bisection(program):
    same_as_python(program, LISTS)


class Subset:
    """Its order is partial, and two that are the same subset are not equal."""

    def __init__(self, bits):
        self.bits = bits % 8

    def __lt__(self, other):
        return self.bits != other.bits and self.bits & other.bits == self.bits


def test_heaps_of_a_partial_order():
    def program(xs):
        n, runs = xs[0] % 6, (xs[:3], xs[3:5], xs[5:])
        return (
            heapq.nsmallest(n, xs, key=Subset),
            heapq.nlargest(n, iter(xs), key=Subset),
            list(heapq.merge(*runs, key=Subset)),
            list(heapq.merge(*runs, key=Subset, reverse=True)),
        )

    same_as_python(program, [[n * k * k % 61 + n for k in range(n % 9 + 1)] for n in range(30)])


@each(
    lambda xs: (statistics.mean(xs), statistics.fmean(xs)),
    lambda xs: (statistics.median(xs), statistics.median_low(xs), statistics.mode(xs)),
)
def test_averages(program):
    same_as_python(program, [*LISTS, [0.1, 0.2, 0.3], [1e9, 0.7, -1e9]])


def test_spreads():
    def program(xs):
        return statistics.pstdev(xs), statistics.variance(xs), statistics.stdev(xs)

    same_as_python(program, [*LISTS, [0.1, 0.2, 0.7], [1e9 + 0.5, 1e9], *SAMPLES])


@dataclasses.dataclass
class Track:
    hits: list
    score: float = 0.5


def copies(n):
    row = [n]
    original = {"track": Track([row, row]), "queue": deque([row]), "groups": defaultdict(list)}
    shallow, deep = copy.copy(original["track"]), copy.deepcopy(original)
    shallow.score = 2.0
    shallow.hits.append([0])
    deep["track"].hits[0].append(1)
    deep["groups"][n].append(2)
    return original, shallow, deep


def copied_grid(n):
    grid = [[0, n]] * n + [[1] * n]
    other = copy.deepcopy(grid)
    other[0].append(5)
    return grid, other


def copied_objects(n):
    tracks = [Track([n])] * n + [Track([0])]
    other = copy.deepcopy(tracks)
    other[0].score = 9.0
    return tracks, other


def suppressed(n):
    found = -1
    with contextlib.suppress(IndexError), contextlib.nullcontext(2) as scale:
        found = [4, 5][n] * scale
    return found


@each(
    copies,
    copied_grid,
    copied_objects,
    suppressed,
    lambda n: dataclasses.replace(Track([n]), score=n / 2),
    lambda n: (dataclasses.asdict(Track([Track([n])])), dataclasses.astuple(Track([n]))),
    lambda n: ([f.name for f in dataclasses.fields(Track(n))], dataclasses.is_dataclass(n)),
)
def test_objects(program):
    same_as_python(program, [0, 1, 3])


LOG = logging.getLogger(__name__)


@pytest.mark.parametrize(
    ("program", "hint"),
    [
        (lambda: warnings.simplefilter("ignore"), "catch_warnings"),
        (lambda: LOG.exception("step"), "exc_info"),
        (lambda: time.perf_counter(), "from outside"),
    ],
)
def test_effects_that_a_graph_cannot_have_are_refused(program, hint):
    with pytest.raises(ts.CompileError, match=hint):
        ts.script(program)()


def test_a_librarys_warning_follows_the_filters():
    torch = pytest.importorskip("torch")

    def program(x):
        try:
            return torch.nn.functional.softmax(x)
        except UserWarning:
            return -x

    x, script = torch.ones(2), ts.script(program)
    with pytest.warns(UserWarning, match="Implicit dimension"):
        assert script(x).tolist() == [0.5, 0.5]
    with warnings.catch_warnings(action="error"):
        assert script(x).tolist() == program(x).tolist() == [-1, -1]
