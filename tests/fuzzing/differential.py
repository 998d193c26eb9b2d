"""Compares back ends with Python on random programs, and shrinks each one that differs.

PYTHONPATH=tests python -m fuzzing.differential --count 1000 interpreter native
"""

import argparse
import collections
import copy
import importlib.util
import random
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
from conformance import assert_same_call
from fuzzing.generator import random_program

import tensorscript as ts

BUILDERS = {
    "interpreter": lambda program, examples: ts.script(program),
    "native": ts.compile,
    "relax": lambda program, examples: ts.compile(program, examples, backend="relax"),
}


def random_calls(seed, library):
    chance = random.Random(seed)
    wrap = torch.from_numpy if library == "torch" else np.asarray

    def floats(*shape):
        pool = [*range(-3, 4)] * 6 + ([np.nan, np.inf, -np.inf] if chance.random() < 0.3 else [])
        return wrap(np.array(chance.choices(pool, k=int(np.prod(shape))), "float32").reshape(shape))

    def call(rows):
        counts = chance.choices([0, 1, 2, -5, 9, 2**63 - 1, -(2**63)], k=3)
        items = [chance.randint(-2, 2) for _ in range(rows + 1)]
        numbers = chance.randint(-1, 2), chance.randint(1, 2), chance.random() < 0.5
        return *numbers, items, floats(3), floats(rows, 3), wrap(np.array(counts))

    return [call(rows) for rows in (3, 4, 1, 0, 3, 4)]


def _load(program, folder):
    path = Path(tempfile.mkdtemp(dir=folder), "generated.py")
    path.write_text(program.source())
    spec = importlib.util.spec_from_file_location("generated", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.program


def verdict(program, seed, mode, folder):
    """ "right", "refused" or "wrong", with the reason."""
    function, calls = _load(program, folder), random_calls(seed, program.library)
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            compiled = BUILDERS[mode](function, copy.deepcopy(calls[:2]))
            for args in calls:
                assert_same_call(function, compiled, copy.deepcopy(args), copy.deepcopy(args))
    except ts.CompileError as error:
        return "refused", error.reason
    except Exception as error:
        return "wrong", f"{type(error).__name__}: {error}"[:300]
    return "right", ""


def _blocks(body):
    yield body
    for statement in body:
        for _, inner in statement.clauses:
            yield from _blocks(inner)


def shrink(program, still_fails):
    """Drop statements, or put their bodies in their place, for as long as the failure stays."""

    def improved():
        for block in _blocks(program.body):
            for position, statement in enumerate(block):
                before = list(block)
                for replacement in [[], *(body for _, body in statement.clauses if body)]:
                    block[position : position + 1] = replacement
                    if still_fails():
                        return True
                    block[:] = before
        return False

    while improved():
        pass


def _shrunk(program, seed, mode, folder, found):
    def still_fails():
        try:
            now = verdict(program, seed, mode, folder)
        except SyntaxError:
            return False
        return (now[0], now[1][:12]) == (found[0], found[1][:12])

    shrink(program, still_fails)
    return program.source().partition("def program")[2]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("modes", nargs="+", choices=BUILDERS)
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--shrink", default="wrong", choices=["wrong", "refused", "none"])
    options = parser.parse_args()
    totals = collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(options.start, options.start + options.count):
            for mode in options.modes:
                program = random_program(seed)
                found = verdict(program, seed, mode, folder)
                totals[mode, found[0]] += 1
                if found[0] != "right":
                    print(
                        f"seed {seed} ({program.library}) {mode} {found[0]}: {found[1]}", flush=True
                    )
                if found[0] == options.shrink:
                    print(_shrunk(program, seed, mode, folder, found), flush=True)
    print(", ".join(f"{mode} {count} {word}" for (mode, word), count in sorted(totals.items())))
    return int(any(word == "wrong" for _, word in totals))


if __name__ == "__main__":
    sys.exit(main())
