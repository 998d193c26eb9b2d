"""Random programs whose forks share memory with their caller, compared with plain Python.

FORK_SEEDS=0:100 tries more of them.
"""

import os
import random
import runpy

import numpy as np
import pytest
from conformance import assert_same_call

import tensorscript as ts
from tensorscript.backends.runtime.threads import THREADS_VARIABLE

SEEDS = range(*map(int, os.environ.get("FORK_SEEDS", "0:2").split(":")))
HEAD = """
import numpy as np
import tensorscript as ts

def read(a, k):
    total = k
    for value in a:
        total = (total * 3 + int(value)) % 1009
    if total % 5 == 0:
        raise KeyError(total)
    return a[total % 2 :] if total % 3 else a + total

def write(a, k):
    for i in range(len(a)):
        a[i] = (a[i] * 2 + k) % 1009
    return a

def read_all(rows, k):
    return np.concatenate(rows) + k

def write_first(rows, k):
    return write(rows[0], k)

def nested(a, k):
    ts.fork(write, a[::2], k)
    return ts.fork(read, a[1:], k).wait()

def outcome(future):
    try:
        return future.wait()
    except KeyError as error:
        return np.full(3, error.args[0])

def program(x, y, n):
    z = x + 1
    rows, futures, seen = [y, z * 2], [ts.fork(read, z, 1)], []
"""
TAIL = "    return z, rows, seen, [outcome(future) for future in futures]"
TENSORS = ("x", "y", "z", "x[:3]", "x[3:]", "y[::-1]", "z[2:]", "rows[0]", "rows[-1]")
STATEMENTS = (
    "futures.append(ts.fork(read, {a}, {k}))",
    "futures.append(ts.fork(write, {a}, {k}))",
    "futures.append(ts.fork(nested, {a}, {k}))",
    "ts.fork(write, {a}, {k})",
    "futures.append(ts.fork(read_all, rows, {k}))",
    "futures.append(ts.fork(write_first, rows, {k}))",
    "futures.append(ts.fork(lambda f: outcome(f) + {a}.sum(), futures[-1]))",
    "{a}[:1] = {k}",
    "write({a}, {k})",
    "z = {a} * 2 + {k}",
    "z = np.concatenate([z, {a}[:1]])",
    "z = outcome(futures[-1])",
    "rows.append({a})",
    "rows[0] = {a} + {k}",
    "seen.append({a}.sum())",
    "seen.append(outcome(futures[{k} % len(futures)]).sum())",
)


def statements(chance, count, indent):
    for _ in range(count):
        if len(indent) < 12 and chance.random() < 0.15:
            yield indent + chance.choice(["for _ in range(n):", "if n % 2:"])
            yield from statements(chance, 2, indent + "    ")
        else:
            yield indent + chance.choice(STATEMENTS).format(
                a=chance.choice(TENSORS), k=chance.randrange(9)
            )


def arguments(size, shift, n):
    memory = np.arange(size + shift)
    return memory[:size], memory[shift:], n


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_gives_what_it_would_in_sequence(seed, tmp_path, monkeypatch):
    monkeypatch.setenv(THREADS_VARIABLE, "3")
    lines = [*statements(random.Random(seed), 9, "    "), TAIL]
    (tmp_path / "program.py").write_text(HEAD + "\n".join(lines))
    program = runpy.run_path(str(tmp_path / "program.py"))["program"]
    fast = ts.compile(program, [arguments(6, 1, 1), arguments(7, 1, 2)])
    for size in (6, 40, 900):
        for shift, n in (0, 1), (2, 2), (size, 3):
            assert_same_call(program, fast, arguments(size, shift, n), arguments(size, shift, n))
