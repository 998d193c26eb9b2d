"""Writes the results into a Markdown page with a chart, and their headline into the README."""

import importlib
import importlib.metadata
import json
import os
import platform
import re
import statistics
from collections import Counter
from contextlib import suppress
from pathlib import Path

from suite.jobs import OVERHEADS
from suite.overheads import TRIPS
from suite.runners import NATIVE, PEERS, PORTABLE, WORKLOADS
from suite.standings import DRAW, LOSS, MARGIN, WIN, outcome, result_of, standings
from tensorscript.backends.runtime.processor import present_features

START, END = "<!-- results: written by benchmarks/speed.py -->", "<!-- end of results -->"
_PACKAGES = {
    "torch": "PyTorch",
    "numpy": "NumPy",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "numba": "Numba",
}
_VECTORS = {"AVX512F": "AVX-512", "AVX2": "AVX2", "ASIMD": "NEON"}


def describe_machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    vectors = next((f" with {v}" for key, v in _VECTORS.items() if key in present_features()), "")
    versions = [f"Python {platform.python_version()}"]
    for package, title in _PACKAGES.items():
        with suppress(importlib.metadata.PackageNotFoundError):
            versions.append(f"{title} {importlib.metadata.version(package).partition('+')[0]}")
    processor = model[1] if model else platform.machine()
    hardware = f"{len(os.sched_getaffinity(0))} cores of {processor}{vectors}"
    return {"machine": f"{hardware}; {', '.join(versions)}"}


def save_results(results, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_suffix(".tmp")
    temporary.write_text(json.dumps(results, indent=1), "utf-8")
    temporary.replace(path)


def _results_after(start):
    return re.compile(f"{re.escape(start)}.*?{re.escape(END)}", re.DOTALL)


def has_markers(path, start=START):
    return _results_after(start).search(path.read_text("utf-8")) is not None


def write(results, path):
    rows, chart = standings(results), path.with_suffix(".svg")
    parts = [f"Measured on {results['machine']}."]
    if rows:
        importlib.import_module("suite.chart").draw(rows, chart)
        parts += [f"![Each workload's speed, relative to its fastest peer]({chart.name})"]
        parts += [*_verdict(results, rows), *_times(results, rows), *_starting(results, rows)]
    parts += [*_calls(results), *_memory(results, rows)]
    write_between_markers(path, parts)


def write_headline(results, path):
    if rows := standings(results):
        write_between_markers(path, [_headline(results, rows)])


def write_between_markers(path, parts, start=START):
    text = "\n\n".join(filter(None, [start, *parts, END]))
    path.write_text(_results_after(start).sub(lambda _: text, path.read_text("utf-8")), "utf-8")


def table(header, rows):
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def figure(number):
    return "" if number is None else f"{number:.0f}" if number >= 100 else f"{number:.3g}"


def _headline(results, rows):
    """The sentences that the README repeats."""
    counts = Counter(outcome(row.ratio) for row in rows)
    sentences = [
        f"Against the fastest of its peers on each of {len(rows)} workloads, tensorscript wins "
        f"{counts[WIN]}, draws {counts[DRAW]} and loses {counts[LOSS]}."
    ]
    if ratios := [row.ratio for row in rows if row.ratio]:
        sentences.append(
            f"Its speed is from {min(ratios):.2g} to {max(ratios):.2g} times that peer's, with a "
            f"median of {statistics.median(ratios):.2g}, on {results['machine'].partition(';')[0]}."
        )
    return " ".join(sentences)


def _verdict(results, rows):
    def named(wanted, ratios):
        return ", ".join(
            f"`{row.name}` ({ratio:.2f} of {row.peer}'s speed)"
            for row, ratio in zip(rows, ratios, strict=True)
            if outcome(ratio) == wanted
        )

    ratios = [row.ratio for row in rows]
    lists = {
        "**Losses:**": named(LOSS, ratios),
        "**Draws:**": named(DRAW, ratios),
        "**No ratio:**": ", ".join(f"`{row.name}`" for row in rows if not row.ratio),
        f"**Losses when built for `{PORTABLE}`,** while the peers use the whole processor:": named(
            LOSS, [row.portable_ratio for row in rows]
        ),
    }
    return [
        _headline(results, rows),
        "On shared cores, a time can differ by half from one minute to the next. So a ratio from "
        f"{1 / MARGIN:g} to {MARGIN:g} counts as a draw.",
        "\n".join(f"- {title} {names}." for title, names in lists.items() if names),
    ]


def _times(results, rows):
    def cell(runner, row):
        result = result_of(results, runner, row.name)
        text = result.get("failure") or figure(result.get("ms"))
        return f"**{text}**" if PEERS.get(runner) == row.peer else text

    runners = PEERS | {NATIVE: NATIVE}
    if any(row.portable_ratio for row in rows):
        runners[PORTABLE] = f"Built for `{PORTABLE}`"
    header = ["Workload", *runners.values(), "Ratio"]
    parts = [
        "### Times",
        "Median milliseconds for a call. The fastest peer is bold, and the ratio is its time over "
        "ours.",
    ]
    for is_held_out, lead in (False, []), (True, ["The compiler was not tuned on these:"]):
        cells = [
            [f"`{row.name}`", *(cell(runner, row) for runner in runners), figure(row.ratio)]
            for row in rows
            if WORKLOADS[row.name].is_held_out == is_held_out
        ]
        parts += [*lead, table(header, cells)] if cells else []
    return parts


def _starting(results, rows):
    header = ["Workload", "Compile, s", "First call, ms", "Its page faults"]
    keys = "build_seconds", "first_ms", "first_faults"
    cells = [
        [f"`{row.name}`", *(figure(result_of(results, NATIVE, row.name).get(k)) for k in keys)]
        for row in rows
    ]
    return ["### Compiling, and the first call", table(header, cells)]


def _calls(results):
    cells = [
        [title, figure(result["us"]), figure(result["eager_us"])]
        for name, title in (("numpy_call", "NumPy"), ("torch_call", "PyTorch"))
        if "us" in (result := result_of(results, OVERHEADS, name))
    ]
    header = ["`x + 1` on four items, from", "Compiled, µs", "Eager, µs"]
    return ["### The cost of a call", table(header, cells)] if cells else []


def _memory(results, rows):
    keys = "source_mb", "weights_mb", "peak_mb"
    cells = [
        [f"`{row.name}`", *(figure(result[key]) for key in keys)]
        for row in rows
        if "peak_mb" in (result := result_of(results, NATIVE, row.name))
    ]
    header = ["Model", "Weights, MB", "As its kernels read them", "Peak, to load and call it"]
    parts = [table(header, cells)] if cells else []
    if added := result_of(results, OVERHEADS, "loop_memory").get("added_mb"):
        parts.append(
            f"A loop that makes new tensors on every trip adds {added[0]:.1f} MB to the process "
            f"in {TRIPS[0]} trips, and then {added[1]:.1f} MB in {TRIPS[1]:,}."
        )
    return ["### Memory", *parts] if parts else []
