"""Compares back ends with Python on random programs, and shrinks each one that differs.

PYTHONPATH=tests:tests/support python -m fuzzing.differential --count 1000 interpreter native
"""

import argparse
import collections
import copy
import functools
import gc
import importlib.util
import itertools
import multiprocessing
import os
import random
import sys
import tempfile
import warnings
from pathlib import Path

import mock_gpu
import numpy as np
import torch
from captured import graph_of
from conformance import assert_same_call
from fuzzing import array_programs, control_programs, gradient_programs
from fuzzing.programs import Program, seed_libraries, shrink
from memory_orders import memory_orders

import tensorscript as ts

_SECONDS_FOR_ONE = 600
_PROGRAMS_FOR_ONE_CHILD = 25


def random_program(seed):
    return (array_programs if seed % 2 else control_programs).random_program(seed)


class _LimitReached(BaseException):
    """Carries a `ts.LimitError` past the comparison, which could take it for Python's error."""


def _seeded(function, seed, later_draws, orders):
    """The function, called just after seeding. The libraries' next numbers show their state."""

    def call(*args):
        seed_libraries(seed)
        try:
            orders.append(memory_orders(result := function(*args)))
            return result
        except ts.LimitError as error:
            raise _LimitReached(error) from error
        finally:
            later_draws.append((random.random(), np.random.random(), torch.rand(()).item()))

    return call


def _may_choose_order(function, program, args):
    """Whether the order of a result is one of those that `differences.md` leaves open."""
    takes_gradients = program.around is not Program.around
    if takes_gradients or "einsum" in program.source().partition("def program")[2]:
        return True
    rules = graph_of(function, copy.deepcopy(program.calls[:2])).schema.orders
    is_plain = all(it is None or it == sorted(it) for it in memory_orders(args))
    return "either :" in rules or (not is_plain and any("either" in it for it in rules))


def _compare_calls(build, function, program):
    """A limit that one call reaches is raised once the other calls have proved right."""
    compiled, limit = build(function, copy.deepcopy(program.calls[:2])), None
    for seed, args in enumerate(program.calls):
        later_draws, orders = [], []
        functions = map(program.around, (function, compiled))
        both = (_seeded(it, seed, later_draws, orders) for it in functions)
        try:
            assert_same_call(*both, copy.deepcopy(args), copy.deepcopy(args))
        except _LimitReached as reached:
            limit = reached.__cause__
        else:
            assert later_draws[0] == later_draws[1], "the generators are left in another state"
            is_same = orders[:1] == orders[1:] or _may_choose_order(function, program, args)
            assert is_same, f"another order in memory: {orders}"
    if limit is not None:
        raise limit


def _compare_onnx(function, program):
    if program.draws:
        raise ts.CompileError("an ONNX model draws from its runtime's stream")
    rows = ts.verify(function, program.calls, backends=["onnx"]).rows
    refused = [row for row in rows if row.status == "refused" or "LimitError" in row.reason]
    for row in rows:
        assert row.status == "ok" or row in refused, row.reason
    if refused:
        raise ts.CompileError(refused[0].reason)


def _compare_on_mock_gpu(function, program):
    """With the threads in both orders, so that a race shows."""
    gpu = mock_gpu.install()
    build = functools.partial(ts.compile, target="cuda")
    compiled = build(function, copy.deepcopy(program.calls[:2]))
    for backwards in (0, 1):
        with gpu.set_to(backwards=backwards):
            _compare_calls(lambda *_: compiled, function, program)


COMPARISONS = {
    "interpreter": functools.partial(_compare_calls, lambda program, _: ts.script(program)),
    "native": functools.partial(_compare_calls, ts.compile),
    "relax": functools.partial(_compare_calls, functools.partial(ts.compile, backend="relax")),
    "onnx": _compare_onnx,
    "cuda": _compare_on_mock_gpu,
}


def _load(program, folder):
    path = Path(tempfile.mkdtemp(dir=folder), "generated.py")
    path.write_text(program.source())
    spec = importlib.util.spec_from_file_location("generated", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.program


def verdict(program, mode, folder):
    """ "right", "refused", "limited" (refused at run time) or "wrong", with the reason."""
    function = _load(program, folder)
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            COMPARISONS[mode](function, program)
    except (ts.CompileError, ts.LimitError) as error:
        word = "limited" if isinstance(error, ts.LimitError) else "refused"
        return word, str(error).splitlines()[0]
    except Exception as error:
        return "wrong", f"{type(error).__name__}: {error}"[:300]
    return "right", ""


def _verdicts_apart(jobs, folder):
    """The verdict on each program and mode, from a child, so that a crash or a hang is one too."""
    context = multiprocessing.get_context("fork")
    reading, writing = context.Pipe(duplex=False)
    child = context.Process(target=lambda: [writing.send(verdict(*job, folder)) for job in jobs])
    child.start()
    writing.close()
    found = []
    try:
        while len(found) < len(jobs) and reading.poll(_SECONDS_FOR_ONE):
            found.append(reading.recv())
        crash = "it hangs"
    except EOFError:
        child.join()
        crash = f"exit code {child.exitcode}"
    finally:
        child.kill()
        child.join()
    if len(found) == len(jobs):
        return found
    return [*found, ("crashed", crash), *_verdicts_apart(jobs[len(found) + 1 :], folder)]


def _shrunk(program, mode, folder, found):
    def still_fails():
        try:
            compile(program.source(), "generated.py", "exec")
        except SyntaxError:
            return False
        (now,) = _verdicts_apart([(program, mode)], folder)
        return (now[0], now[1][:24]) == (found[0], found[1][:24])

    shrink(program, still_fails)
    return program.source().partition("def program")[2]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("modes", nargs="+", choices=COMPARISONS)
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--shrink", nargs="*", default=["wrong", "crashed"], metavar="VERDICT")
    parser.add_argument("--gradients", action="store_true", help="write programs that take them")
    options = parser.parse_args()
    write = gradient_programs.random_program if options.gradients else random_program
    os.environ["TENSORSCRIPT_CACHE_MB"] = "0"
    torch.set_num_threads(1)  # Its pool does not survive a fork.
    totals = collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        for mode in options.modes:  # Every child inherits what these import.
            for seed in range(4):
                verdict(write(seed), mode, folder)
        gc.freeze()  # Or each child's collector would touch, and so copy, all of that.
        seeds = range(options.start, options.start + options.count)
        for first in range(0, len(seeds), _PROGRAMS_FOR_ONE_CHILD):
            batch = {seed: write(seed) for seed in seeds[first:][:_PROGRAMS_FOR_ONE_CHILD]}
            pairs = list(itertools.product(batch, options.modes))
            verdicts = _verdicts_apart([(batch[seed], mode) for seed, mode in pairs], folder)
            for (seed, mode), (word, reason) in zip(pairs, verdicts, strict=True):
                totals[mode, word] += 1
                if word != "right":
                    print(f"seed {seed} {mode} {word}: {reason}", flush=True)
                if word in options.shrink:
                    program = write(seed)
                    print(_shrunk(program, mode, folder, (word, reason)), flush=True)
    print(", ".join(f"{mode} {count} {word}" for (mode, word), count in sorted(totals.items())))
    return int(any(word in ("wrong", "crashed") for _, word in totals))


if __name__ == "__main__":
    sys.exit(main())
