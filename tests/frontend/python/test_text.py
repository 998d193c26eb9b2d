import enum
import itertools
import math
import random
import struct
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from python_tables import INF, NAN, each, same_as_python

import tensorscript as ts

TEXTS = [
    "",
    " Hello  wörld\u2003",
    "a,b,,c",
    "aaab",
    "Straße İx ǆ",
    "UP 4\u0662",
    "\u0664\u0662",
    "Title Case",
    'it\'s\t"x"\\\r\n\x00\u200b😀\n',
    "-7'",
    "name_1",
]


@pytest.mark.parametrize(
    "name",
    [
        *("lower", "upper", "casefold", "title", "capitalize", "swapcase", "expandtabs"),
        *(name for name in dir(str) if name.startswith("is")),
        *("strip", "lstrip", "rstrip", "split", "rsplit", "splitlines"),
    ],
)
def test_methods_without_arguments(name):
    same_as_python(lambda text: getattr(text, name)(), TEXTS)


@each(
    lambda s, t: (s + t, s == t, s != t, s < t, s >= t, t in s, s == 1, bool(s), t in "a,b"),
    lambda s, t: (s.find(t), s.rfind(t), s.count(t), s.startswith(t), s.endswith((t, "b"))),
    lambda s, t: (s.index(t), s.rindex(t, 1)),
    lambda s, t: (s.split(t), s.rsplit(t, 1), s.partition(t), s.rpartition(t)),
    lambda s, t: (s.replace(t, "<>"), s.replace("a", t, 2), s.replace(t, "-", 2)),
    lambda s, t: (s.strip(t), s.removeprefix(t), s.removesuffix(t), t.join(s), t.join([s, "x"])),
    lambda s, t: (s.center(9, t), s.ljust(8, t), s.rjust(2)),
    lambda s, t: (sorted(s + t), max(s, t), list(reversed(s)), ord(t)),
)
def test_two_strings(program):
    same_as_python(program, itertools.product(TEXTS[:4], ["", "a", "aa", ",", "ö", "aaab"]))


TABLE = str.maketrans({"a": "xy", ",": None, "b": 66})


@each(
    lambda s, n: (s[n:], s[:n], s[::-2], s * n, n * "ab", s[n], "abc"[n]),
    lambda s, n: (s.find("", n), s.count("", 1, n), s.startswith("", n), s.endswith("a", 0, n)),
    lambda s, n: (s.split(None, n), s.rsplit(None, n), s.split(",", n), s.splitlines(n > 0)),
    lambda s, n: (s.zfill(n), s.center(n + 4), s.translate(TABLE), chr(n)),
    lambda s, n: (repr(s), ascii(s), f"{s:*^7.3}|{s!r:>{abs(n)}}|{s:05}"),
)
def test_string_and_int(program):
    same_as_python(program, itertools.product(TEXTS, [-2, 0, 1, 5]))


def test_lowering_a_capital_sigma_is_an_error_not_a_guess():
    with pytest.raises(ts.LimitError, match="sigma"):
        ts.script(lambda s: s.lower())("ΟΔΟΣ")


@each(
    lambda s: (list(s.encode()), len(bytes(s, "utf8")), s.encode()[1:3] == b",b", s.encode()[-1]),
    lambda s: (b"-".join([s.encode(), b"x"]) + bytes(2)).decode(),
)
def test_encoding(program):
    same_as_python(program, [*TEXTS, "\ud800"])


@pytest.mark.parametrize("errors", ["strict", "replace", "ignore"])
def test_decoding(errors):
    draw = random.Random(0)
    edges = b"a\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xe0\xe1\xed\xf0\xf4\xf5"
    calls = [[256], [0xC3, 0xA9], *(draw.choices(edges, k=5) for _ in range(200))]
    same_as_python(lambda codes: bytes(codes).decode(errors=errors), calls)


NUMERALS = [
    *("0", " -12\n", "+1_000", "1__0", "_1", "1_", "", "-", "007", "\u0664\u0662", "1 2", "0x_fF"),
    *("0b11", "0x", "-9223372036854775808", "1.5", ".5e-3", "1.E+2", ".", "1e", "e1", "1e1.0"),
    *("-Inf", "infinity", "NaN", "1_.0", "1._0", "1_0.0_1", "1e_1", "+-1", "1e999", "0_0"),
]


@each(lambda s: int(s), lambda s: int(s, 0), lambda s: int(s[:9], 16), lambda s: float(s))
def test_parsing(program):
    same_as_python(program, NUMERALS)


def test_floats_have_their_shortest_form():
    draw = random.Random(0)
    anything = struct.unpack("100d", draw.randbytes(800))
    powers = [2.0**k for k in range(-1074, 1024, 10)]
    edges = [0.0, -0.0, 0.1, 1e15, 1e16, 1e-4, 1e-5, 123.456, 1e22, 1e23, sys.float_info.max]
    same_as_python(lambda x: repr(x), [*anything, *powers, *edges, INF, -INF, NAN])


@pytest.mark.parametrize(
    "spec",
    [
        *("", "d", "5", "<+6", "^ 7d", "08,", "_", "#x", "#012_b", "X", "*=8o", ",.2f", "e"),
        *(".0f", "010.3f", "012,.1f", "+.1%", "E", "g", ".3G", ".3", ".1", "z.1f", "9", "s"),
    ],
)
def test_format_specifications(spec):
    ints = [0, 7, -42, 1234567, -(2**63), True]
    floats = [0.0, -0.04, 2.5, 100.0, -1234567.891, 1e-7, INF, NAN]
    same_as_python(lambda x: format(x, spec), ints + floats)


@each(
    lambda n, x: f"{x:{n + 6}.{n}f}|{n=}|{n > 1}|{bin(n)}{oct(n)}{hex(-n)}|{n + 64:c}",
    lambda n, x: "{0} {x:.{0}e} {1[0]!r} {x.real:>8}".format(n, ["a"], x=x),
    lambda n, x: "{} {} {}".format(n, x),  # noqa: F524
    lambda n, x: "{n}:{x}".format_map({"n": n, "x": x}),
    lambda n, x: "%d %5.2f %-4s| %+04d %#x %.3d %r %% %*d" % (x, x, n, n, n, n, "a", n, 1),  # noqa: UP031
    lambda n, x: "%(a)g and %(a)8.1e" % {"a": x} + "%s" % n + "%s" % [n],  # noqa: UP031
    lambda n, x: "%d" % (n, x),  # noqa: F507, UP031
    lambda n, x: (
        f"{np.float64(x)} {np.float32(x):.2f} {np.int32(n)!r} {np.float32(x)} {np.bool_(n)!r}"
    ),
)
def test_templates(program):
    same_as_python(program, [(0, 0.1), (3, -12.3456)])


class Mode(enum.Enum):
    ON = 1
    OFF = 2


class Pair(NamedTuple):
    left: int
    right: str


@dataclass
class Box:
    size: int
    tags: list


class Money:
    def __init__(self, cents):
        self.cents = cents

    def __repr__(self):
        return f"Money({self.cents})"

    def __format__(self, spec):
        return format(self.cents / 100, spec) + "$"


@each(
    lambda n: [n, None, (n,), (), [n / 2, "x"], n > 1],
    lambda n: (list(range(n)), tuple(range(n)), range(n), range(0, 9, n + 1), slice(n)),
    lambda n: ({i: str(i) for i in range(n)}, {n}, frozenset(range(n % 2)), {"a": n}.items()),
    lambda n: (deque([n], 2), OrderedDict(a=n), defaultdict(int, a=n), Counter([n, n])),
    lambda n: Mode.ON if n else Mode.OFF,
    lambda n: (Pair(n, "r"), Box(n, [1]), Money(n), np.dtype("int8"), int),
    lambda n: (complex(n, -0.5), complex(0, n)),
    lambda n: ValueError("bad", n),
    lambda n: KeyError(str(n)),
)
def test_text_of_values(program):
    same_as_python(lambda n: (str(program(n)), repr(program(n))), [0, 1, 3])


def test_a_class_formats_itself():
    same_as_python(lambda n: f"{Money(n):.1f} {Money(n)!s}", [250])


def test_print_runs_on_every_call(capsys):
    def program(n):
        print("start", *range(n), sep="-")
        for i in range(n):
            print(i, math.sqrt(i), [i], sep="|", end=";\n" if i else None)

    program(3), program(1)
    expected = capsys.readouterr().out
    script = ts.script(program)
    script(3), script(1)
    assert capsys.readouterr().out == expected


def test_arrays_show_only_their_numbers():
    torch = pytest.importorskip("torch")
    x = torch.tensor([[0.25, 1.0]])
    assert ts.script(lambda x: f"{x.sum():.2f} {x.shape}")(x) == "1.25 torch.Size([1, 2])"
    with pytest.raises(ts.CompileError, match="tolist"):
        ts.script(lambda x: f"{x}")(x.numpy())


def test_a_formatted_counter_keeps_a_dict_virtual():
    def program(x):
        return {f"layer{i}": x * i for i in range(12)}

    assert "ts.list" not in str(ts.script(program).graph_for(0.5))
    same_as_python(program, [0.5])
