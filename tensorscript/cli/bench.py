"""`tensorscript bench`."""

import argparse
import contextlib
import copy
import functools
import itertools
import json
import math
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tensorscript.cli import programs
from tensorscript.cli.failures import UsageError, users_code
from tensorscript.ir.signature.examples import Example
from tensorscript.ir.signature.streams import run_out

SUMMARY = "time a compiled program beside plain Python, line by line"
EPILOG = f"""\
examples:
  tensorscript bench solver.py:solve --input 'float64[n=500,n]' --input 1e-6
  tensorscript bench model.py:net --examples calls --seconds 5 --json

The first example is timed, and the median is given. Each call gets a fresh copy of the
arguments, made outside the timed part. Results are not compared: `verify` does that.

Each line gets its share of those two times, without the time of the lines that it calls.
Lines that run as one kernel divide its time by an estimate of their work.

{programs.HELP}"""

_LEAST_CALLS = 3
_LEAST_SHARE = 0.005  # of a line that is worth a row of the table


def configure(parser: argparse.ArgumentParser) -> None:
    programs.configure(parser, archives=False)
    programs.configure_precision(parser)
    parser.add_argument(
        "--seconds", type=float, default=1.0, help="how long to time each of the two (default: 1)"
    )
    parser.add_argument("--no-lines", action="store_true", help="give only the whole times")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


def execute(options: argparse.Namespace) -> int:
    if not 0 <= options.seconds < math.inf:
        raise UsageError(f"--seconds must be a finite number, 0 or more, but is {options.seconds}")
    subject = programs.subject_of(options)
    # Importing the compiler is not part of the time.
    from tensorscript.driver.compile import compile as compile_program
    from tensorscript.tools.profile import line_costs

    start = time.perf_counter()
    lower = programs.precision_of(options)
    compiled = compile_program(subject.program, subject.examples, subject.dynamic, **lower)
    figures: dict[str, Any] = {"compile_seconds": time.perf_counter() - start}
    torch = sys.modules.get("torch")
    without_gradients = torch.no_grad() if torch else contextlib.nullcontext()
    times = functools.partial(_call_seconds, subject.examples[0], options.seconds)
    with (
        contextlib.redirect_stdout(sys.stderr),  # keeps what the program prints out of the report
        without_gradients,
        users_code("the program", subject.module.__file__),
    ):
        native, python = (1e3 * statistics.median(times(f)) for f in (compiled, subject.program))
        figures |= {"python_ms": python, "native_ms": native, "speedup": python / native}
        if not options.no_lines:
            figures["lines"] = line_costs(subject.program, compiled.graph, times, python, native)
    print(json.dumps(figures, indent=2) if options.json else _report(figures))
    return 0


def _call_seconds(example: Example, seconds: float, run: Callable[..., Any]) -> list[float]:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < _LEAST_CALLS or time.perf_counter() < deadline:
        arguments = copy.deepcopy(example)
        start = time.perf_counter()
        run_out(run(*arguments.args, **arguments.kwargs))
        times.append(time.perf_counter() - start)
    return times


def _report(figures: dict[str, Any]) -> str:
    totals = (
        "compiled in {compile_seconds:.1f} s\n"
        "python  {python_ms:12.4f} ms\n"
        "native  {native_ms:12.4f} ms\n"
        "speedup {speedup:12.1f} x"
    ).format(**figures)
    notable = [
        row
        for row in figures.get("lines", ())
        if any(row[key] >= _LEAST_SHARE * figures[key] for key in ("python_ms", "native_ms"))
    ]
    by_file = itertools.groupby(notable, lambda row: row["file"])
    tables = [_table(file, list(rows), figures["native_ms"]) for file, rows in by_file]
    return "\n\n".join([totals, *tables])


def _table(file: str, rows: list[dict[str, Any]], native_ms: float) -> str:
    printed = [file, " line  python ms  native ms  native"]
    for row in rows:
        others = [
            str(other["line"])
            if other["file"] == file
            else f"{Path(other['file']).name}:{other['line']}"
            for other in row["fused_with"]
        ]
        printed.append(
            f"{row['line']:5} {row['python_ms']:10.4f} {row['native_ms']:10.4f} "
            f"{row['native_ms'] / native_ms:7.1%}  {row['source'].strip()}"
            + (f"  [fused with {', '.join(others)}]" if others else "")
        )
    return "\n".join(printed)
