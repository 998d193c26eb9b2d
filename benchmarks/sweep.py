"""Time each supported NumPy and PyTorch function, compiled, beside its library.

    python benchmarks/sweep.py
    python benchmarks/sweep.py numpy -k sort median --dtype float32 --all

Each call is compiled for dynamic sizes. It is timed at a small and a large size, with contiguous
arguments, strided ones, and ones that the program writes. A ratio is the library's time over ours.
A call *loses* if a ratio at the large size is under 0.8, apart from the call's fixed cost.
The calls are in `library_calls/`. The status is 1 if one crashes.

A library's whole sweep, in its own dtype, is kept in `--results` and written to `--page`.
"""

import argparse
import json
import math
import os
import re
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Sequence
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

# The seconds for each size and layout, or else why there are none.
Times = dict[tuple[str, str], float] | str


def least_seconds(call: Callable[[], Any], budget: float) -> float:
    times: list[float] = []
    while len(times) < (4 if sum(times) < 0.05 else 1) or sum(times) < budget:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def measure(call: str, library: str, dtype: str, is_compiled: bool) -> Times:
    def arguments(side: int, is_strided: bool = False) -> tuple[Any, ...]:
        names = inputs.names_in(call)
        return tuple(inputs.argument(name, side, library, dtype, is_strided) for name in names)

    times = {}
    try:
        plain, written = (inputs.program(call, is_written) for is_written in (False, True))
        if is_compiled:
            examples = [arguments(side) for side in SIDES.values()]
            plain, written = (ts.compile(program, examples) for program in (plain, written))
        for layout, function in zip(LAYOUTS, (plain, plain, written), strict=True):
            for size, side in SIDES.items():
                run = partial(function, *arguments(side, layout == "strided"))
                times[size, layout] = least_seconds(run, 2e-3 if size == "large" else 1e-4)
    except Exception as error:
        return f"{type(error).__name__}: {str(error).partition(chr(10))[0]:.100}"
    return times


def loses(theirs: Any, ours: Any) -> bool:
    """Whether a layout is under the bar, leaving out what the call takes at the small size."""
    work = [ours["large", layout] - ours["small", layout] - NOISE_SECONDS for layout in LAYOUTS]
    return any(
        theirs["large", one] < LEAST_RATIO * own for one, own in zip(LAYOUTS, work, strict=True)
    )


def least_of(first: Times, second: Times) -> Times:
    if isinstance(first, str) or isinstance(second, str):
        return first
    return {key: min(seconds, second[key]) for key, seconds in first.items()}


def both_sides(calls: list[str], library: str, options: argparse.Namespace) -> dict[str, Any]:
    """The library's times and ours. Each side has its own process, since idle threads spin."""
    dtype = options.dtype or DTYPES[library]
    jobs = [[partial(measure, call, library, dtype, n) for call in calls] for n in (False, True)]
    sides = [list(results_of(side, options.timeout)) for side in jobs]
    return dict(zip(calls, zip(*sides, strict=True), strict=True))


def sweep(library: str, options: argparse.Namespace) -> bool:
    """Print the calls that lose or fail, and a summary. Tell whether none crashed."""
    # Trying calls may start threads, which a forked process must not inherit.
    ((calls, missing),) = results_of([partial(listed.calls, library)], options.timeout)
    calls = [call for call in calls if any(word in call for word in options.k or [""])]
    calls = [call for call in calls if not any(word in call for word in options.without)]
    found = both_sides(calls, library, options)
    # A call that loses is timed again, in case something else had the processor.
    doubtful = [
        call for call, pair in found.items() if {*map(type, pair)} == {dict} and loses(*pair)
    ]
    for call, again in both_sides(doubtful, library, options).items():
        found[call] = tuple(map(least_of, found[call], again))
    timed, losers, is_sound = [], {}, True
    for call, (theirs, ours) in found.items():
        if isinstance(theirs, str) or isinstance(ours, str):
            print(f"  not timed: {call}: {theirs if isinstance(theirs, str) else ours}", flush=True)
            is_sound &= isinstance(theirs, str) or str(ours).startswith("CompileError")
            continue
        timed.append((theirs, ours))
        large = [(theirs["large", layout], ours["large", layout]) for layout in LAYOUTS]
        if is_loser := loses(theirs, ours):
            losers[call] = min(peer / own for peer, own in large)
        if is_loser or options.all:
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
    return is_sound


def summary(timed: Sequence[Any], size: str) -> list[str]:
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
        worst: dict[str, float] = {}
        for call, ratio in sorted(found["losers"].items(), key=lambda item: item[1]):
            worst.setdefault(short_name(call), ratio)
        names = ", ".join(f"`{name}` {ratio:.2f}" for name, ratio in worst.items())
        count = f"Of {found['calls']} {title} calls, {len(found['losers'])} lose"
        lists.append(f"{count}: {names}." if names else f"{count}.")
    return [
        f"Measured on {results['machine']}.",
        page.table(["Geometric mean of the ratios", *LAYOUTS], rows),
        f"A call loses if it is under {LEAST_RATIO} at the large size in any layout, apart from "
        "its fixed cost. Each function is named with its worst ratio.",
        *lists,
    ]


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
        sound = [sweep(one, options) for one in DTYPES if options.library in (None, one)]
    return int(not all(sound))


if __name__ == "__main__":
    sys.exit(main())
