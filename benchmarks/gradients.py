"""Measure how many of PyTorch's differentiable operators and layers get PyTorch's gradients.

    python benchmarks/gradients.py
    python benchmarks/gradients.py native --order 2 -k linalg --samples 5
    python benchmarks/gradients.py --values kinks limits

The samples are those of `operators.py`. Each is called as a script, and differentiated across the
call with a random cotangent, by every argument and parameter for which PyTorch can do that. An
entry is right if all its samples are. The status is 1 if an entry is wrong or crashes on its own
values, or if too few are right. Those whose results PyTorch takes as constants are counted apart.

With --values, each sample also runs on values that have ties, zeros and kinks, or infinities and
NaN. Those figures have no bar: at a tie in `topk` or at a singular matrix, PyTorch's own gradient
is arbitrary, and its vector and scalar kernels disagree about NaN.
"""

import argparse
import copy
import sys
import time
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial

import torch
from opinfo import samples
from opinfo.derivatives import BACKENDS, POOLS, judge
from opinfo.isolation import Lost, results_of
from opinfo.judging import VERDICTS

BAR = 0.97
GROUPS = {"operators": samples.operators, "layers": samples.layers}
DTYPES = ("float64", "float32", "complex128", "complex64")
SLOW_SECONDS = 10


def samples_of(entry: samples.Entry, most: int) -> Iterator[samples.Sample]:
    """A layer that keeps statistics also runs in training mode."""
    for sample in entry.samples(most):
        yield sample
        if getattr(sample.function, "track_running_stats", False):
            training = copy.deepcopy(sample.function).train()
            yield samples.Sample(training, sample.args, sample.kwargs)


def outcome(entry: samples.Entry, options: argparse.Namespace) -> dict[str, tuple[str, str]]:
    """For each kind of values, the worst verdict among the entry's samples."""
    with torch.no_grad():
        chosen = list(samples_of(entry, options.samples))
    started = time.process_time()
    found = [
        pair
        for sample in chosen
        for pair in judge(entry.name, sample, options.backend, options.order, options.values)
    ]
    if (seconds := time.process_time() - started) > SLOW_SECONDS:
        found.append(("samples", ("right", f"it took {seconds:.0f} s")))
    return dict(sorted(found, key=lambda pair: (VERDICTS.index(pair[1][0]), pair[1][1])))


def report(group: str, options: argparse.Namespace) -> bool:
    entries = [
        entry
        for entry in GROUPS[group](getattr(torch, options.dtype))
        if any(word in entry.title for word in options.k or [""])
    ]
    jobs = [partial(outcome, entry, options) for entry in entries]
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for entry, result in zip(entries, results_of(jobs, options.timeout), strict=True):
        verdicts = {"samples": ("crashed", result)} if isinstance(result, Lost) else result
        for values, (verdict, why) in verdicts.items():
            counts[values][verdict] += 1
            if why:
                reason = " ".join(why.partition("  File ")[0].split())
                print(f"  {verdict} on {values}, {entry.title}: {reason:.200}", flush=True)
    for values, count in counts.items():
        figure = f"{count['right']}/{count.total()} right ({count['right'] / count.total():.1%})"
        rest = ", ".join(f"{count[verdict]} {verdict}" for verdict in VERDICTS[1:])
        print(f"{options.backend} {group} on {values}: {figure}, {rest}", flush=True)
    own = counts["samples"]
    reaches_bar = bool(options.k) or own["right"] >= BAR * own.total()
    faults = own + counts["constants"]
    return reaches_bar and not faults["wrong"] and not faults["crashed"]


def main() -> int:
    parser = argparse.ArgumentParser(description="Measure the coverage of PyTorch's gradients.")
    parser.add_argument("backend", nargs="?", default="interpreter", choices=BACKENDS)
    parser.add_argument("-k", nargs="+", help="only entries whose name contains one of these")
    parser.add_argument("--samples", type=int, default=1, help="the most to try for each entry")
    parser.add_argument("--dtype", default="float64", choices=DTYPES)
    parser.add_argument("--order", type=int, default=1, choices=(1, 2), help="of the derivative")
    parser.add_argument("--values", nargs="+", default=(), choices=POOLS, help="also try these")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for one entry")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    # A forked process must not inherit a pool of threads.
    torch.set_num_threads(1)
    passed = [report(group, options) for group in GROUPS]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
