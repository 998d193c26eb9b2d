"""The workloads, and the ways to run one: each builds a function from a program and examples."""

import importlib
import io
import sys
from pathlib import Path

import numpy as np
import torch

import tensorscript as ts
from tensorscript.backends.native.tir import host_target

sys.path.insert(0, str(Path(__file__).parents[1] / "workloads"))
for _file in ("loops", "arrays", "everyday", "routines", "models", "held_out"):
    importlib.import_module(_file)
WORKLOADS = importlib.import_module("workload").WORKLOADS

NATIVE, PORTABLE = "tensorscript", "x86-64-v3"


def _torchscript(program, examples):
    scripted = torch.jit.script(program)
    is_module = isinstance(program, torch.nn.Module)
    return torch.jit.optimize_for_inference(scripted) if is_module else scripted


def _inductor(program, examples):
    torch.compiler.reset()
    return torch.compile(program, options={"freezing": True})


def _as_onnx(program, examples):
    """PyTorch's TorchScript exporter is the only one of its own that keeps loops."""
    varying = {
        f"x{position}": np.flatnonzero(np.not_equal(np.shape(a), np.shape(b))).tolist()
        for position, (a, b) in enumerate(zip(*examples, strict=True))
    }
    file = io.BytesIO()
    options = {"input_names": list(varying), "dynamic_axes": varying, "dynamo": False}
    torch.onnx.export(torch.jit.script(program), examples[0], file, **options)
    return file.getvalue(), list(varying)


def _onnxruntime(program, examples):
    onnxruntime = importlib.import_module("onnxruntime")
    model, names = _as_onnx(program, examples)
    session = onnxruntime.InferenceSession(model)
    return lambda *args: session.run(None, dict(zip(names, map(np.asarray, args), strict=True)))


def _openvino(program, examples):
    core = importlib.import_module("openvino").Core()
    # Left alone, it computes in bfloat16 where the processor can.
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    model = core.compile_model(core.read_model(_as_onnx(program, examples)[0]), "CPU", settings)
    return lambda *args: model([np.asarray(arg) for arg in args]).to_tuple()


# The quick ones come first.
RUNNERS = {
    NATIVE: lambda program, examples: ts.compile(program, examples),
    PORTABLE: lambda program, examples: ts.compile(program, examples, target=PORTABLE),
    "eager": lambda program, examples: program,
    "torchscript": _torchscript,
    "onnxruntime": _onnxruntime,
    "openvino": _openvino,
    "numba": lambda program, examples: importlib.import_module("numba").njit(program),
    "inductor": _inductor,
}
PEERS = {
    "eager": "Eager",
    "torchscript": "TorchScript",
    "inductor": "Inductor",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "numba": "Numba",
}


def takes(runner, name):
    """Numba is for NumPy programs, and the other compilers among the peers for PyTorch's."""
    if runner == PORTABLE:
        return host_target().name != PORTABLE  # or it would time the same code twice
    is_numpy = WORKLOADS[name].group == "numpy"
    return runner in (NATIVE, "eager") or is_numpy == (runner == "numba")
