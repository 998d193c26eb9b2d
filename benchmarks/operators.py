"""Measure how many of PyTorch's operators and layers compile and give PyTorch's results.

    python benchmarks/operators.py             the three figures that have a bar to reach
    python benchmarks/operators.py interpreter --dtype complex64 -k linalg --samples 5
    python benchmarks/operators.py native --through pt

The samples are the OpInfo and ModuleInfo entries of the installed PyTorch, which need the package
`expecttest`. A sample's tensors are the program's arguments, and the rest of it is constant. An
entry is right if all its samples are, and wrong if any gives another result than PyTorch. The
status is 1 if an entry is wrong or crashes, or if a figure is below its bar.

With --through, each sample is saved by PyTorch, both scripted and traced or else exported, and
compiled from the file. A file counts only if PyTorch itself gets the right result from it.
"""

import argparse
import sys
import time
import warnings
from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from opinfo import samples
from opinfo.files import FORMATS, through_files
from opinfo.isolation import Lost, results_of
from opinfo.judging import BACKENDS, VERDICTS, agrees, judge

# The least share of right entries, for all of a group in float32.
BARS = {("native", "operators"): 0.97, ("native", "layers"): 0.97, ("onnx", "layers"): 0.90}
GROUPS = {"operators": samples.operators, "layers": samples.layers}
DTYPES = ("float32", "float64", "float16", "bfloat16", "complex64", "complex128")
SLOW_SECONDS = 10


def loaders(name: str, sample: samples.Sample, options: argparse.Namespace) -> Iterable[Any]:
    if not options.through:
        return [None]
    return through_files(
        options.through, name, sample, partial(agrees, name, sample, options.dtype)
    )


def outcome(entry: samples.Entry, backend: str, options: argparse.Namespace) -> tuple[str, str]:
    """The worst verdict among the entry's samples. It is empty if none of them counts."""
    started, least_exact = time.process_time(), "bfloat16" if options.autocast else options.dtype
    with torch.no_grad():
        chosen = entry.samples(options.samples)
    with torch.no_grad(), torch.autocast("cpu", enabled=options.autocast):
        found = [
            judge(entry.name, sample, backend, least_exact, options.dynamic, load)
            for sample in chosen
            if not options.autocast or sample.runs()
            for load in loaders(entry.name, sample, options)
        ]
    verdict, why = max(found, key=lambda one: (VERDICTS.index(one[0]), one[1]), default=("", ""))
    seconds = time.process_time() - started
    return verdict, why or (f"it took {seconds:.0f} s" if seconds > SLOW_SECONDS else "")


def measure(backend: str, group: str, options: argparse.Namespace) -> Counter[str]:
    entries = [
        entry
        for entry in GROUPS[group](getattr(torch, options.dtype))
        if any(word in entry.title for word in options.k or [""])
    ]
    jobs = [partial(outcome, entry, backend, options) for entry in entries]
    count: Counter[str] = Counter()
    for entry, result in zip(entries, results_of(jobs, options.timeout), strict=True):
        verdict, why = ("crashed", result) if isinstance(result, Lost) else result
        count.update(filter(None, [verdict]))
        if why:
            reason = " ".join(why.partition("  File ")[0].split())
            print(f"  {verdict} {entry.title}: {reason:.200}", flush=True)
    return count


def report(backend: str, group: str, options: argparse.Namespace) -> bool:
    count = measure(backend, group, options)
    share = count["right"] / max(count.total(), 1)
    is_whole = options.dtype == "float32" and not (options.k or options.autocast)
    bar = BARS.get((backend, group), 0) if is_whole else 0
    rest = [f"{count[verdict]} {verdict}" for verdict in VERDICTS[1:]]
    rest += [f"{'below' if share < bar else 'reaches'} the bar of {bar:.0%}"] if bar else []
    figure = f"{count['right']}/{count.total()} right ({share:.1%})"
    print(f"{backend} {group}: {figure}, {', '.join(rest)}", flush=True)
    return share >= bar and not count["wrong"] and not count["crashed"]


def main() -> int:
    parser = argparse.ArgumentParser(description="Measure the coverage of PyTorch's operators.")
    parser.add_argument("backend", nargs="?", choices=BACKENDS, help="sweep just this one")
    parser.add_argument("-k", nargs="+", help="only entries whose name contains one of these")
    parser.add_argument("--samples", type=int, default=1, help="the most to try for each entry")
    parser.add_argument("--dtype", default="float32", choices=DTYPES)
    parser.add_argument("--dynamic", action="store_true", help="make every size dynamic")
    parser.add_argument("--autocast", action="store_true", help="run under the CPU's autocast")
    parser.add_argument("--through", choices=FORMATS, help="compile from PyTorch's files")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for one entry")
    options = parser.parse_args()
    if options.through and options.dynamic:
        parser.error("a traced or exported file has fixed sizes: give no --dynamic")
    warnings.simplefilter("ignore")
    # A forked process must not inherit a pool of threads.
    torch.set_num_threads(1)
    sweeps = [(options.backend, group) for group in GROUPS] if options.backend else BARS
    passed = [report(backend, group, options) for backend, group in sweeps]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
