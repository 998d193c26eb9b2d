"""Compiles models of `transformers` and other libraries, and prints a table of which are right.

    python benchmarks/architectures.py              all of them
    python benchmarks/architectures.py llama t5
    python benchmarks/architectures.py --interpreter    the front end alone, which is much quicker

Each is compiled from two examples, and compared with PyTorch at other batch sizes and lengths.
One whose library is not installed is left out. The exit status is 1 if any is wrong or refused.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from libraries import LIBRARIES, Use
from tiny_models import ARCHITECTURES, Architecture

import tensorscript as ts
from tensorscript.driver.capture import graph_of
from tensorscript.ir.signature.inference import spec_of
from tensorscript.ir.signature.marshal import Marshal

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["TENSORSCRIPT_CACHE_MB"] = "0"
ENTRIES = ARCHITECTURES | LIBRARIES
# Pairs of a batch size and a length.
EXAMPLES = [(2, 5), (3, 8)]
OTHER_SIZES = [(1, 1), (1, 7), (4, 1), (5, 13)]


def interpreter(program, examples):
    return ts.Graph.of(graph_of(program, examples))


def native(program, examples):
    return ts.compile(program, examples)


def onnx(program, examples):
    with tempfile.TemporaryDirectory() as folder:
        state = ts.export_onnx(program, examples, path := Path(folder, "model.onnx"))
        session = onnxruntime.InferenceSession(path)
    names = [it.name for it in session.get_inputs() if not it.name.startswith("state.")]
    results = [it.name for it in session.get_outputs() if not it.name.startswith("new_state.")]

    def run(*args):
        leaves = map(np.asarray, Marshal().flatten(spec_of(args), args))
        return session.run(results, dict(zip(names, leaves, strict=True)) | state)

    return run


def _tensors(result):
    return list(map(torch.as_tensor, result if isinstance(result, tuple | list) else [result]))


@torch.no_grad()
def check(architecture: Architecture | Use, backend) -> float:
    """Raises unless the back end agrees with PyTorch, and gives the CPU seconds of compiling."""
    program = architecture.program()
    examples = [architecture.arguments(*sizes) for sizes in EXAMPLES]
    started = time.process_time()
    run = backend(program, examples)
    seconds = time.process_time() - started
    for sizes in OTHER_SIZES:
        arguments = architecture.arguments(*sizes)
        wanted = _tensors(program(*arguments))
        tolerance = 1e-4 * min(1.0, max(float(tensor.abs().max()) for tensor in wanted))
        torch.testing.assert_close(_tensors(run(*arguments)), wanted, rtol=1e-4, atol=tolerance)
    return seconds


def _cell(name, backend):
    try:
        return f"right, {check(ENTRIES[name], backend):.1f} s"
    except Exception as error:
        print(f"{name}, {backend.__name__}: {error}", file=sys.stderr)
        return "refused" if isinstance(error, ts.Error) else "WRONG"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=", ".join(ENTRIES))
    parser.add_argument("--interpreter", action="store_true", help="run only the interpreter")
    options = parser.parse_args()
    names, backends = options.names or list(ENTRIES), {"Native": native, "ONNX Runtime": onnx}
    if options.interpreter:
        backends = {"Interpreter": interpreter}
    if unknown := set(names) - ENTRIES.keys():
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    if missing := [name for name in names if not ENTRIES[name].is_installed()]:
        print(f"Not installed: {', '.join(missing)}\n")
    names = [name for name in names if name not in missing]
    print(f"| Architecture | Field | {' | '.join(backends)} |\n|{' --- |' * (2 + len(backends))}")
    right = 0
    for name in names:
        cells = [_cell(name, backend) for backend in backends.values()]
        right += all(cell.startswith("right") for cell in cells)
        print(f"| {name} | {ENTRIES[name].field} | {' | '.join(cells)} |", flush=True)
    print(f"\n{right} of {len(names)} are right throughout. The times are CPU time for compiling.")
    return int(right < len(names))


if __name__ == "__main__":
    sys.exit(main())
