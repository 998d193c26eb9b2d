"""Times compiles, cold and from the cache, and writes them into docs/reference/performance.md.

    python benchmarks/compile_time.py                       everything
    python benchmarks/compile_time.py small small:warm      only these rows
    python benchmarks/compile_time.py --baseline ../old/.venv/bin/python

Each figure comes from a new process. Each result is saved when it comes, over the earlier one.
It needs Linux, the `bench` extra and `transformers`, and downloads four models from Hugging Face.
"""

import argparse
import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from suite import page

ROOT = Path(__file__).parents[1]
SCRIPTS = ROOT / "benchmarks/starts"
START = "<!-- results: written by benchmarks/compile_time.py -->"
TITLES = {
    "smollm": "a loop around SmolLM2-135M",
    "smollm_generate": "SmolLM2-135M's `generate`",
    "resnet18": "`resnet18`",
    "minilm": "`minilm`",
    "gpt2_generate": "`gpt2_generate`",
    "small": "a small NumPy function, whole process",
}
ROWS = [*TITLES, *(f"{name}:warm" for name in reversed(TITLES))]
OURS, BASELINE, NUMBA = "tensorscript", "baseline", "numba"
SMALL_RUNS = 7


def _options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", help=f"of {', '.join(ROWS)}; or none")
    parser.add_argument("--baseline", metavar="PYTHON", help="one that has another tensorscript")
    parser.add_argument("--baseline-name", default="Baseline", help="the title of its column")
    parser.add_argument("--results", type=Path, default=ROOT / "build/compile_time.json")
    parser.add_argument("--page", type=Path, default=ROOT / "docs/reference/performance.md")
    options = parser.parse_args()
    if unknown := set(options.rows) - {*ROWS, "none"}:
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    if not (options.page.is_file() and page.has_markers(options.page, START)):
        parser.error(f"{options.page} must hold {START} and then {page.END}")
    return options


def _run(command, cache, is_warm):
    """One process's figures. Unless it times a part of itself, the time is all of it."""
    unset = ("TENSORSCRIPT_", "PYTHONDONTWRITEBYTECODE")
    environment = {k: it for k, it in os.environ.items() if not k.startswith(unset)}
    environment |= {"TENSORSCRIPT_CACHE_DIR": cache, "NUMBA_CACHE_DIR": cache}
    environment |= {} if is_warm else {"TENSORSCRIPT_CACHE_MB": "0"}
    start = time.perf_counter()
    done = subprocess.run(command, env=environment, cwd=cache, capture_output=True, text=True)
    if done.returncode:
        return {"failure": "fails", "reason": done.stderr[-300:]}
    return {"seconds": time.perf_counter() - start} | json.loads(done.stdout.splitlines()[-1])


def _measure(row, pythons):
    """The row's figures for each compiler. A small row's take turns, and the best time counts."""
    name, _, warm = row.partition(":")
    if name == "small":
        commands = {key: [it, SCRIPTS / "small.py", OURS] for key, it in pythons.items()}
        commands[NUMBA] = [sys.executable, SCRIPTS / "small.py", "numba-cached" if warm else NUMBA]
    else:
        flags = [] if warm else ["after-imports"]
        commands = {key: [it, SCRIPTS / "model.py", name, *flags] for key, it in pythons.items()}
    found = {key: [] for key in commands}
    with tempfile.TemporaryDirectory() as folder:
        caches = {key: tempfile.mkdtemp(dir=folder) for key in commands}
        for key in commands if warm else ():
            _run(commands[key], caches[key], is_warm=True)
        for _ in range(SMALL_RUNS if name == "small" else 1):
            for key, command in commands.items():
                found[key].append(_run(command, caches[key], is_warm=bool(warm)))
    return {key: min(runs, key=lambda it: it.get("seconds", 0)) for key, runs in found.items()}


def _goal(row, results):
    """What the row should reach, and whether it does. That is None where a figure is missing."""
    seconds = {key: it["seconds"] for key, it in results.items() if "seconds" in it}
    ours = seconds.get(OURS, float("inf"))
    if row.partition(":")[0] == "small":
        return "Numba's time", ours <= seconds[NUMBA] if NUMBA in seconds else None
    if row.endswith(":warm"):
        return "2 s", ours < 2
    parts = 5 if row.startswith("smollm") else 3
    is_met = ours * parts <= seconds[BASELINE] if BASELINE in seconds else None
    if parts == 3 or OURS not in seconds:
        return f"1/{parts} of the time", is_met
    most = 2 * results[OURS]["weights_mb"] + 600
    return f"1/{parts} of the time, {most:.0f} MB", results[OURS]["peak_mb"] < most and is_met


def _cell(result):
    if "seconds" not in result:
        return result.get("failure", "")
    return f"{page.figure(result['seconds'])} s, {result['peak_mb']:.0f} MB"


def _section(results):
    columns = {OURS: OURS, BASELINE: results.get("baseline_name"), NUMBA: "Numba"}
    rows = [row for row in ROWS if row in results]
    columns = {key: it for key, it in columns.items() if any(key in results[row] for row in rows)}
    cells = []
    for row in rows:
        name, _, warm = row.partition(":")
        goal, is_met = _goal(row, results[row])
        figures = [_cell(results[row].get(key, {})) for key in columns]
        verdict = {True: "yes", False: "**no**", None: ""}[is_met]
        cells.append([TITLES[name], "warm" if warm else "off", *figures, goal, verdict])
    return [
        f"Wall time and peak memory, each in a new process, on {results['machine']}.",
        page.table(["Work", "Cache", *columns.values(), "Goal", "Met"], cells),
        "A model's time starts once its weights are read. With the cache off it leaves out the "
        "compiler's imports, and with a warm cache it includes them. Memory is the whole "
        f"process's. The small function's time is the best of {SMALL_RUNS}, and there Numba's "
        "warm cache is `cache=True`.",
    ]


def main():
    options = _options()
    results = json.loads(options.results.read_bytes()) if options.results.exists() else {}
    # An installed package has its bytecode, and a model is compiled only once here.
    for folder in "backends", "frontend", "ir", "passes", "tensorscript":
        compileall.compile_dir(ROOT / folder, quiet=1)
    pythons = {OURS: sys.executable}
    if options.baseline:
        # Resolving a link would leave its virtual environment.
        pythons[BASELINE] = os.path.abspath(options.baseline)
        results["baseline_name"] = options.baseline_name
    for row in (it for it in options.rows or ROWS if it != "none"):
        results[row] = results.get(row, {}) | _measure(row, pythons)
        results |= page.describe_machine()
        page.save_results(results, options.results)
        print(f"{row:22} {json.dumps(results[row])}", flush=True)
    if "machine" in results:
        print("\n\n".join(section := _section(results)))
        page.write_between_markers(options.page, section, START)
        print(f"wrote {options.page}")


if __name__ == "__main__":
    main()
