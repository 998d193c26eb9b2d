"""Runs a sample on a back end, and compares the result with PyTorch's."""

import copy
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from opinfo.samples import Sample, as_program
from torch.utils._pytree import tree_leaves

import tensorscript as ts
from tensorscript.driver.capture import graph_of
from tensorscript.ir.signature.torch_arrays import array_of, joined, tensor_of
from tensorscript.tools.verify.onnx_runtime import Session

# From best to worst.
VERDICTS = ("right", "refused", "crashed", "wrong")
TOLERANCES = {"float16": 2e-2, "bfloat16": 5e-2}
# Among equal values, these may give any index.
ANY_TIED_INDEX = ("sort", "topk", "kthvalue", "median", "nanmedian", "mode")


def _from_onnx(names: list[str], outputs: list[Any]) -> Iterator[Any]:
    named = dict(zip(names, outputs, strict=True))
    for name, output in named.items():
        if name.endswith("real"):
            yield joined(output, named[name.removesuffix("real") + "imag"])
        elif not name.endswith("imag"):
            yield output


def _onnx_runner(program: Any, examples: Any, dynamic: Any) -> Callable[..., Any]:
    with tempfile.TemporaryDirectory() as folder:
        ts.export_onnx(program, examples, Path(folder, "sample.onnx"), dynamic)
        session = Session(Path(folder, "sample.onnx"))

    def run(*tensors: torch.Tensor) -> list[torch.Tensor]:
        arrays = [array_of(tensor.resolve_conj()) for tensor in tensors]
        parts = [p for a in arrays for p in ((a.real, a.imag) if a.dtype.kind == "c" else [a])]
        feeds = zip(session.inputs, (np.array(part, order="C") for part in parts), strict=False)
        outputs = _from_onnx(session.outputs, session.run(dict(feeds)))
        return [tensor_of(torch, output) for output in tree_leaves(list(outputs))]

    return run


BACKENDS: dict[str, Callable[..., Any]] = {
    "interpreter": lambda *given: ts.Graph.of(graph_of(*given)),
    "native": lambda *given: ts.compile(*given),
    "onnx": _onnx_runner,
}


def comparable(name: str, result: Any) -> list[Any]:
    """What the result must agree in. A vector's sign or phase is arbitrary."""
    leaves = [leaf for leaf in tree_leaves(result) if leaf is not None]
    if name in ("svd", "linalg.svd"):
        # Vectors beyond the singular values may be any basis of what is left.
        u, values, v = leaves
        count, v = values.shape[-1], v if name == "svd" else v.mH
        whole = u[..., :count] * values[..., None, :] @ v[..., :count].mH
        return [values, whole, u.mH @ u, v.mH @ v]
    if name in ("linalg.eigh", "linalg.eig"):
        values, vectors = leaves
        return [values, vectors.abs(), vectors * values[..., None, :] @ vectors.inverse()]
    return leaves[:1] if name in ANY_TIED_INDEX else leaves


def _difference(found: list[Any], wanted: list[Any], tolerance: float) -> str:
    try:
        torch.testing.assert_close(
            found, wanted, rtol=tolerance, atol=tolerance / 5, equal_nan=True
        )
    except (AssertionError, TypeError) as error:
        return str(error)
    return ""


def _in_doubles(name: str, sample: Sample, like: list[Any]) -> list[Any]:
    """PyTorch's result in double precision, rounded once. Empty if it has none."""
    if isinstance(sample.function, torch.nn.Module):
        sample = Sample(copy.deepcopy(sample.function).double(), sample.args, sample.kwargs)
    program, tensors = as_program(sample)
    wide = [
        x.cdouble() if x.is_complex() else x.double() if x.is_floating_point() else x
        for x in copy.deepcopy(tensors)
    ]
    try:
        exact = zip(comparable(name, program(*wide)), like, strict=True)
        return [x.to(other.dtype) if torch.is_tensor(x) else x for x, other in exact]
    except (RuntimeError, ValueError):
        return []


def agrees(name: str, sample: Sample, dtype: str, run: Callable[..., Any]) -> bool:
    """Whether a function of the sample's tensors gives the sample's result."""
    program, tensors = as_program(sample)
    found, wanted = (comparable(name, it(*copy.deepcopy(tensors))) for it in (run, program))
    return not _difference(found, wanted, TOLERANCES.get(dtype, 1e-3))


def judge(
    name: str,
    sample: Sample,
    backend: str,
    dtype: str,
    dynamic: bool,
    load: Callable[[], Any] | None = None,
) -> tuple[str, str]:
    """A verdict and its reason. A right result has one if PyTorch's own is the less exact.

    `load` gives the program to compile in place of the sample's own.
    """
    program, tensors = as_program(sample)
    is_inside_a_storage = any(tensor.storage_offset() for tensor in tensors)
    if backend == "onnx" and is_inside_a_storage and "as_strided" in name:
        return "refused", "an input of an ONNX model has no storage around it"
    wanted = comparable(name, as_program(sample)[0](*copy.deepcopy(tensors)))
    sizes = {
        f"t{index}": {axis: f"t{index}_{axis}" for axis in range(tensor.ndim)}
        for index, tensor in enumerate(tensors)
        if dynamic and tensor.ndim
    }
    try:
        compiled = BACKENDS[backend](load() if load else program, [tuple(tensors)], sizes)
        found = comparable(name, compiled(*copy.deepcopy(tensors)))
    except ts.Error as error:
        return "refused", str(error)
    except Exception as error:
        is_a_guard = "was compiled for sizes for which" in str(error)
        return "refused" if is_a_guard else "crashed", f"{type(error).__name__}: {error}"
    if backend == "onnx":
        found = [a if torch.is_tensor(b) else a.item() for a, b in zip(found, wanted, strict=False)]
    tolerance = TOLERANCES.get(dtype, 1e-3)
    if not (why := _difference(found, wanted, tolerance)):
        return "right", ""
    if is_inside_a_storage or _difference(found, _in_doubles(name, sample, wanted), tolerance):
        return "wrong", why
    return "right", "it agrees with PyTorch's result in doubles, and PyTorch's own does not"
