"""Time each supported NumPy and PyTorch function, compiled, beside its library.

    python benchmarks/sweep.py
    python benchmarks/sweep.py numpy -k sort median --dtype float32 --all

Each call is compiled for dynamic sizes. It is timed at a small and a large size, with contiguous
arguments, strided ones, and ones that the program writes. A ratio is the library's time over ours.
A call *loses* if a ratio at the large size is under 0.8, apart from the call's fixed cost.
The calls are in `library_calls/`. The status is 1 if one fails, and those are listed last.

A library's whole sweep, in its own dtype, is kept in `--results` and written to `--page`.
"""

import argparse
import contextlib
import json
import math
import os
import re
import resource
import statistics
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from library_calls import inputs, listed
from opinfo.isolation import results_of
from suite import page

import tensorscript as ts

ROOT = Path(__file__).parents[1]
START = "<!-- results: written by benchmarks/sweep.py -->"
TITLES = {"numpy": "NumPy", "torch": "PyTorch"}
DTYPES = {"numpy": "float64", "torch": "float32"}
LAYOUTS = ("contiguous", "strided", "written")
SIDES = {"small": inputs.SMALL, "large": inputs.LARGE}
LEAST_RATIO = 0.8
NOISE_SECONDS = 5e-6
ROUNDS = 4

# The seconds for each size and layout.
Times = dict[tuple[str, str], float]


class Skipped(str):
    """Why a call is not timed, though nothing has failed."""


def least_seconds(call: Callable[[], Any], budget: float) -> float:
    """A call that faults pages in does not count, since the heap has not settled yet."""
    times: list[float] = []
    settled: list[float] = []
    while sum(times) < (0.2 if len(times) < 2 else 0.03) and (
        len(settled) < 4 or sum(settled) < budget
    ):
        faults, start = page_faults(), time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
        settled += times[-1:] * (page_faults() == faults)
    return min(times)


def page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def threads() -> dict[int, tuple[str, int]]:
    """The state and the core of each of this process's threads, on Linux."""
    found = {}
    for path in Path("/proc/self/task").glob("*/stat"):
        with contextlib.suppress(OSError):  # it has just ended
            fields = path.read_text().rpartition(")")[2].split()
            found[int(path.parent.name)] = fields[0], int(fields[36])
    return found


def await_sleeping_threads() -> None:
    """A pool's idle threads spin for a while, and would take a core from the other side."""
    deadline = time.monotonic() + 0.5
    while sum(state == "R" for state, _ in threads().values()) > 1 and time.monotonic() < deadline:
        time.sleep(1e-3)


@contextlib.contextmanager
def threads_apart() -> Iterator[None]:
    """Keep the other threads off this one's core, where Linux may wake them only to wait."""
    others, before = threads(), {}
    _, core = others.pop(threading.get_native_id(), ("", -1))
    for thread in others:
        with contextlib.suppress(OSError):
            before[thread] = os.sched_getaffinity(thread)
            os.sched_setaffinity(thread, os.sched_getaffinity(0) - {core})
    try:
        yield
    finally:
        for thread, cores in before.items():
            with contextlib.suppress(OSError):
                os.sched_setaffinity(thread, cores)


def measure(call: str, library: str, dtype: str) -> tuple[Times, Times] | str:
    """The library's times and ours, or else why there are none.

    The two take turns on the same arguments. While ours seems to lose, both get more turns.
    """

    def arguments(side: int, is_strided: bool = False) -> tuple[Any, ...]:
        names = inputs.names_in(call)
        return tuple(inputs.argument(name, side, library, dtype, is_strided) for name in names)

    def take_turn(programs: Sequence[Callable[..., Any]], times: Times, budget: float) -> None:
        await_sleeping_threads()
        for (size, layout), values in given.items():
            run = partial(programs[layout == "written"], *values)
            # Our pool keeps its own threads apart.
            with threads_apart() if programs is plain else contextlib.nullcontext():
                seconds = least_seconds(run, budget if size == "large" else 1e-4)
            times[size, layout] = min(seconds, times.get((size, layout), math.inf))

    given = {
        (size, layout): arguments(side, layout == "strided")
        for layout in LAYOUTS
        for size, side in SIDES.items()
    }
    plain = [inputs.program(call, is_written) for is_written in (False, True)]
    theirs: Times = {}
    ours: Times = {}
    try:
        take_turn(plain, theirs, 2e-3)
    except Exception as error:
        return Skipped(f"the library raises {described(error)}")
    try:
        compiled = [ts.compile(it, [arguments(side) for side in SIDES.values()]) for it in plain]
        take_turn(compiled, ours, 2e-3)
        for _ in range(ROUNDS - 1):
            if losses(theirs, ours):
                take_turn(plain, theirs, 5e-3)
                take_turn(compiled, ours, 5e-3)
    except Exception as error:
        is_refusal = isinstance(error, ts.CompileError | ts.ArgumentError)
        return Skipped(described(error)) if is_refusal else described(error)
    return theirs, ours


def described(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0]:.100}"


def losses(theirs: Times, ours: Times) -> list[tuple[float, str]]:
    """The ratios and layouts that are under the bar, leaving out the time at the small size."""
    return [
        (theirs["large", layout] / ours["large", layout], layout)
        for layout in LAYOUTS
        if theirs["large", layout]
        < LEAST_RATIO * (ours["large", layout] - ours["small", layout] - NOISE_SECONDS)
    ]


def sweep(library: str, options: argparse.Namespace) -> list[str]:
    """Print the calls that lose, and a summary. Give those that fail, each with its reason."""
    # Trying calls may start threads, which a forked process must not inherit.
    ((calls, missing),) = results_of([partial(listed.calls, library)], options.timeout)
    calls = [call for call in calls if any(word in call for word in options.k or [""])]
    calls = [call for call in calls if not any(word in call for word in options.without)]
    jobs = [partial(measure, call, library, options.dtype or DTYPES[library]) for call in calls]
    timed, losers, failures = [], {}, []
    for call, found in zip(calls, results_of(jobs, options.timeout), strict=True):
        if isinstance(found, str):
            print(f"  not timed: {call}: {found}", flush=True)
            failures += [] if isinstance(found, Skipped) else [f"{call}: {found}"]
            continue
        timed.append(found)
        if lost := losses(*found):
            losers[call] = min(lost)
        if lost or options.all:
            large = [[times["large", layout] for times in found] for layout in LAYOUTS]
            ratios = " ".join(f"{peer / own:6.2f}" for peer, own in large)
            print(f"  {ratios} {large[0][1] * 1e3:8.3f} ms  {call}", flush=True)
    print(f"{library}: {len(timed)} calls, of which {len(losers)} lose")
    means = {size: summary(timed, size) for size in SIDES if timed}
    for size, cells in means.items():
        print(f"  {size}: {', '.join(map(' '.join, zip(LAYOUTS, cells, strict=True)))}", flush=True)
    if not options.k:
        print(f"  with no call: {', '.join(missing)}")
    if not (options.k or options.without or options.dtype):
        record({library: {"calls": len(timed), "means": means, "losers": losers}}, options)
    return failures


def summary(timed: Sequence[tuple[Times, Times]], size: str) -> list[str]:
    """For each layout, the geometric mean of the ratios and the share that are at least 1."""
    cells = []
    for layout in LAYOUTS:
        ratios = [theirs[size, layout] / ours[size, layout] for theirs, ours in timed]
        mean = math.exp(statistics.fmean(map(math.log, ratios)))
        cells.append(f"{mean:.2f} ({np.mean(np.array(ratios) >= 1):.0%} win)")
    return cells


def record(found: dict[str, Any], options: argparse.Namespace) -> None:
    """Add a library's results to those that are kept, and write them all to the page."""
    results = json.loads(options.results.read_bytes()) if options.results.exists() else {}
    results |= found | page.describe_machine()
    page.save_results(results, options.results)
    page.write_between_markers(options.page, section(results), START)
    print(f"wrote {options.page}")


def section(results: dict[str, Any]) -> list[str]:
    rows, lists = [], []
    for library in filter(results.__contains__, DTYPES):
        title, found = TITLES[library], results[library]
        for size, cells in found["means"].items():
            rows.append([f"{title} {DTYPES[library]}, {size}", *cells])
        count = f"Of {found['calls']} {title} calls, {len(found['losers'])} lose."
        lists.append(" ".join([count, *named_losers(found["losers"])]))
    return [
        f"Measured on {results['machine']}.",
        page.table(["Geometric mean of the ratios", *LAYOUTS], rows),
        f"A call loses if it is under {LEAST_RATIO} at the large size in any layout, apart from "
        "its fixed cost. Each function is named with its worst ratio and layout.",
        *lists,
    ]


def named_losers(losers: dict[str, tuple[float, str]]) -> Iterator[str]:
    """For each layout, a sentence with the functions that are at their worst in it."""
    worst: dict[str, tuple[float, str]] = {}
    for call, loss in sorted(losers.items(), key=lambda item: item[1][0]):
        worst.setdefault(short_name(call), loss)
    for layout in LAYOUTS:
        if names := [
            f"`{name}` {ratio:.2f}" for name, (ratio, at) in worst.items() if at == layout
        ]:
            yield f"With {layout} arguments: {', '.join(names)}."


def short_name(call: str) -> str:
    """The function that a call starts with, without its library, or else the whole call."""
    named = re.match(r"(?:np|torch|F)\.([\w.]+)\(", call)
    return named[1] if named else call


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("library", nargs="?", choices=DTYPES, help="sweep just this one")
    parser.add_argument("-k", nargs="+", help="only the calls that contain one of these")
    parser.add_argument("--without", nargs="+", default=[], help="none that contain one of these")
    parser.add_argument("--dtype", choices=DTYPES.values(), help="default: each library's own")
    parser.add_argument("--all", action="store_true", help="also print the calls that win")
    parser.add_argument("--timeout", type=float, default=60, help="seconds for one call")
    parser.add_argument("--results", type=Path, default=ROOT / "build/sweep.json")
    parser.add_argument("--page", type=Path, default=ROOT / "docs/reference/performance.md")
    options = parser.parse_args()
    if not (options.page.is_file() and page.has_markers(options.page, START)):
        parser.error(f"{options.page} must hold {START} and then {page.END}")
    os.environ["TENSORSCRIPT_CACHE_MB"] = "0"
    warnings.simplefilter("ignore")
    print(f"ratios at the large size: {', '.join(LAYOUTS)}")
    with torch.no_grad(), np.errstate(all="ignore"):
        libraries = [one for one in DTYPES if options.library in (None, one)]
        failures = [failure for one in libraries for failure in sweep(one, options)]
    for failure in failures:
        print(f"FAILED: {failure}")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
