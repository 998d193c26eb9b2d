"""Times tensorscript beside its peers, and prints a Markdown table of median milliseconds.

    python benchmarks/speed.py                  every workload
    python benchmarks/speed.py nms dtw --peers eager,numba

It needs the `bench` extra, and downloads three models' weights from Hugging Face. Each
timing runs in its own process, since idle thread pools would slow each other down.
"""

import argparse
import importlib
import io
import multiprocessing
import os
import statistics
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch

import tensorscript as ts

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["TENSORSCRIPT_CACHE_MB"] = "0"
sys.path.insert(0, str(Path(__file__).with_name("workloads")))
for _suite in ("loops", "arrays", "models"):
    importlib.import_module(_suite)
WORKLOADS = importlib.import_module("workload").WORKLOADS


def _torchscript(program, examples):
    scripted = torch.jit.script(program)
    is_module = isinstance(program, torch.nn.Module)
    return torch.jit.optimize_for_inference(scripted) if is_module else scripted


def _onnxruntime(program, examples):
    """PyTorch's TorchScript exporter is the only one of its own that keeps loops."""
    varying = {
        f"x{position}": np.flatnonzero(np.not_equal(np.shape(a), np.shape(b))).tolist()
        for position, (a, b) in enumerate(zip(*examples, strict=True))
    }
    file = io.BytesIO()
    options = {"input_names": list(varying), "dynamic_axes": varying, "dynamo": False}
    torch.onnx.export(torch.jit.script(program), examples[0], file, **options)
    session = importlib.import_module("onnxruntime").InferenceSession(file.getvalue())
    return lambda *args: session.run(None, dict(zip(varying, map(np.asarray, args), strict=True)))


# Each builder, and whether it takes the PyTorch workloads, the NumPy ones or both.
RUNNERS = {
    "eager": (lambda program, examples: program, {True, False}),
    "torchscript": (_torchscript, {True}),
    "inductor": (lambda program, _: torch.compile(program, options={"freezing": True}), {True}),
    "onnxruntime": (_onnxruntime, {True}),
    "numba": (lambda program, _: importlib.import_module("numba").njit(program), {False}),
    "tensorscript": (ts.compile, {True, False}),
}


def _arrays(result):
    return [np.asarray(item) for item in (result if isinstance(result, tuple | list) else [result])]


@torch.no_grad()
def _measure(name, runner):
    """The median milliseconds of a call that gives Python's result, and the seconds to build."""
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    np.random.seed(0)
    program, examples = WORKLOADS[name].setup()
    started = time.perf_counter()
    run = RUNNERS[runner][0](program, examples)
    build_seconds = time.perf_counter() - started
    for args in examples:
        for got, want in zip(_arrays(run(*args)), _arrays(program(*args)), strict=True):
            tolerance = 1e-3 if want.dtype.kind == "f" else 0
            np.testing.assert_allclose(got, want, tolerance, tolerance)
    times = []
    while len(times) < 10 or sum(times) < 1:
        started = time.perf_counter()
        run(*examples[0])
        times.append(time.perf_counter() - started)
    return 1e3 * statistics.median(times[3:]), build_seconds


def _in_a_new_process(name, runner):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(_measure, name, runner).result()
        except Exception as error:
            print(f"{runner} fails on {name}: {str(error)[:100]!r}", file=sys.stderr)
            return None


def _row(name, peers):
    is_torch = WORKLOADS[name].group != "numpy"
    entered = [runner for runner in (*peers, "tensorscript") if is_torch in RUNNERS[runner][1]]
    results = {runner: _in_a_new_process(name, runner) for runner in entered}
    times = {runner: found[0] for runner, found in results.items() if found}
    cells = [
        f"{times[runner]:.3g}" if runner in times else "fails" * (runner in entered)
        for runner in (*peers, "tensorscript")
    ]
    ours = results["tensorscript"]
    fastest = min((times[peer] for peer in peers if peer in times), default=None)
    summary = [f"{fastest / ours[0]:.2f}", f"{ours[1]:.1f}"] if ours and fastest else ["", ""]
    return [f"`{name}`", *cells, *summary]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", help=", ".join(WORKLOADS))
    parser.add_argument(
        "--peers", default="eager,torchscript,onnxruntime,numba", help="or inductor"
    )
    options = parser.parse_args()
    peers = options.peers.split(",")
    if unknown := (set(options.workloads) - WORKLOADS.keys()) | (set(peers) - RUNNERS.keys()):
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    header = ["Workload", *peers, "tensorscript", "Ratio", "Compile, s"]
    for cells in header, ["---"] * len(header):
        print(f"| {' | '.join(cells)} |")
    for name in options.workloads or WORKLOADS:
        print(f"| {' | '.join(_row(name, peers))} |", flush=True)


if __name__ == "__main__":
    main()
