"""Peak memory, as Linux counts it: resident pages, those of a mapped archive included."""

import importlib
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import tensorscript as ts
from tensorscript.archive.reader import read_archive


def _status_megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) * 1024 / 1e6


def resident_megabytes():
    return _status_megabytes("VmRSS")


def added_megabytes(action):
    """How far above its present size the process rises."""
    Path("/proc/self/clear_refs").write_text("5")  # forgets the earlier peak
    before = resident_megabytes()
    action()
    return _status_megabytes("VmHWM") - before


def _load_and_call(path, args):
    importlib.import_module("torch")

    def serve():
        loaded = ts.load(path)
        for _ in range(3):
            loaded(*args)

    return added_megabytes(serve)


def of_loaded_model(compiled, args):
    """What its kernels read, and what loading and calling it add to a process that has PyTorch."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.tsa")
        compiled.save(path)
        (build,) = read_archive(path).methods["forward"].builds
        weights = sum(constant.nbytes for constant in build.code.constants.values())
        plain = [arg.numpy() if hasattr(arg, "numpy") else arg for arg in args]
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            peak = pool.submit(_load_and_call, path, plain).result()
    return {"weights_mb": weights / 1e6, "peak_mb": peak}
