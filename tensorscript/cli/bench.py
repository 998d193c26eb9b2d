"""`tensorscript bench`."""

import argparse
import contextlib
import copy
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import tensorscript as ts
from tensorscript.cli import programs
from tensorscript.cli.failures import users_code

SUMMARY = "time a compiled program beside plain Python"
EPILOG = f"""\
examples:
  tensorscript bench solver.py:solve --input 'float64[n=500,n]' --input 1e-6
  tensorscript bench model.py:net --examples calls --seconds 5 --json

The first example is timed, and the median is given. Each call gets a fresh copy of the
arguments, made outside the timed part. Results are not compared: `verify` does that.

{programs.HELP}"""

_LEAST_CALLS = 3


def configure(parser: argparse.ArgumentParser) -> None:
    programs.configure(parser, archives=False)
    parser.add_argument(
        "--seconds", type=float, default=1.0, help="how long to time each of the two (default: 1)"
    )
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


def execute(options: argparse.Namespace) -> int:
    subject = programs.subject_of(options)
    compile_program = ts.compile  # importing the compiler is not part of the time
    start = time.perf_counter()
    compiled = compile_program(subject.program, subject.examples, subject.dynamic)
    compile_seconds = time.perf_counter() - start
    torch = sys.modules.get("torch")
    without_gradients = torch.no_grad() if torch else contextlib.nullcontext()
    with (
        contextlib.redirect_stdout(sys.stderr),  # keeps what the program prints out of the report
        without_gradients,
        users_code("the program", subject.module.__file__),
    ):
        native = _median_seconds(compiled, subject.examples[0], options.seconds)
        python = _median_seconds(subject.program, subject.examples[0], options.seconds)
    figures = {
        "compile_seconds": compile_seconds,
        "python_ms": python * 1e3,
        "native_ms": native * 1e3,
        "speedup": python / native,
    }
    print(json.dumps(figures, indent=2) if options.json else _report(figures))
    return 0


def _median_seconds(run: Callable[..., Any], example: tuple[Any, ...], seconds: float) -> float:
    run(*copy.deepcopy(example))
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < _LEAST_CALLS or time.perf_counter() < deadline:
        arguments = copy.deepcopy(example)
        start = time.perf_counter()
        run(*arguments)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _report(figures: dict[str, float]) -> str:
    return (
        "compiled in {compile_seconds:.1f} s\n"
        "python  {python_ms:12.3f} ms\n"
        "native  {native_ms:12.3f} ms\n"
        "speedup {speedup:12.1f} x"
    ).format(**figures)
