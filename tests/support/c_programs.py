"""A program with every kind of value that crosses a C interface, and ways to build C callers."""

import dataclasses
import enum
import shutil
import subprocess
from typing import NamedTuple

import numpy as np
import pytest

import tensorscript as ts

needs_c = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
STRICT = ("-Wall", "-Wextra", "-Wpedantic", "-Werror")
WEIGHT = np.arange(4096, dtype=np.float32).reshape(64, 64) / 4096


class Mode(enum.Enum):
    LOW = 1
    HIGH = 2


class Span(NamedTuple):
    low: float
    high: float


@dataclasses.dataclass
class Report:
    span: Span
    mode: Mode
    label: str


class OffScale(ValueError):
    pass


class Sampler:
    def __init__(self):
        self.history = [np.ones(2)]
        self.last = np.zeros(0)
        self.counts = {7: 1}
        self.buffer = np.arange(4.0)
        self.window = self.buffer[::-2]

    def remember(self, x, key):
        previous, self.last = self.last, x[::-1]
        self.history.append(x * 2)
        self.buffer += 1
        self.window *= 2
        self.counts[key] = self.counts.get(key, 0) + 1
        if key < 0:
            del self.counts[key]
            raise KeyError(key)
        return previous, self.history, self.buffer, self.counts

    def describe(self, x, mode, label, scale):
        high = float(x[1]) * (1.0 if scale is None else scale)
        flipped = Mode.LOW if mode is Mode.HIGH else Mode.HIGH
        return Report(Span(float(x[0]), high), flipped, label + "é")

    def pick(self, rows, table, choice):
        if choice == "forget":
            table.pop(1)
        if isinstance(choice, int):
            return table.get(choice), rows[choice]
        return choice, [len(row) for row in rows]

    def accumulate(self, total, x):
        total += x
        return total[0, 0] > 2

    def project(self, x):
        return ts.wait(ts.fork(np.matmul, x, WEIGHT / 2)) + x @ WEIGHT / 2

    def fail(self, how, number):
        if how == 0:
            raise OffScale(number)
        if how == 1:
            raise ValueError("it's", number, [how, 2], None)
        if how == 2:
            print("half of", how, "😀")
            return float(_endless(how))
        return float(np.ones(how).cumsum()[0]) / number


def _endless(depth):
    return depth if depth < 0 else _endless(depth + 1) % 7 + _endless(depth + 2)


def sampler_examples():
    def twice(make):
        return [make(2), make(3)]

    return {
        "remember": twice(lambda n: (np.ones(n), 1)),
        "describe": [(np.ones(2), Mode.LOW, "a", None), (np.ones(3), Mode.LOW, "b", 2.0)],
        "pick": [([[1]], {1: "one"}, 0), ([[1]], {1: "one"}, "text")],
        "accumulate": twice(lambda n: (np.ones((n, 2)), np.ones((n, 2)))),
        "project": twice(lambda n: (np.ones((n, 64), np.float32),)),
        "fail": [(0, 1.0)],
    }


def run(*command, status=0, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=300, **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def build_caller(source, folder, compiler="cc"):
    """An executable, from a C file and the library in a folder of that library's name."""
    made = folder.parent / "caller"
    linking = [f"-L{folder}", f"-l{folder.name}", f"-Wl,-rpath,{folder}", "-pthread"]
    run(compiler, "-std=c11", *STRICT, f"-I{folder}", source, "-o", made, *linking)
    return made
