"""The back end that `torch.compile(backend="tensorscript")` finds by its entry point."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx
from torch._dynamo.exc import SkipFrame

from tensorscript.frontend.importers.fx.graphs import function_of
from tensorscript.scripts.jit import jit
from tensorscript.scripts.live import live
from tensorscript.scripts.versions import Mode

_NUMPY = (
    "torch.compile imitates NumPy with tensors, which changes dtypes and views, so a function "
    "that uses NumPy is left to Python. ts.jit compiles NumPy as it is."
)


def backend(
    module: fx.GraphModule, examples: Sequence[object], **tuning: object
) -> Callable[..., Any]:
    """Compile one of Dynamo's graphs to native code, with the sizes that Dynamo has left open.

    `tuning` has the `mode` and `options` of `torch.compile`, which are for Inductor.
    """
    _require_no_numpy(module.graph)
    function = function_of(module.graph, module)
    inputs = (it.meta.get("example_value") for it in module.graph.find_nodes(op="placeholder"))
    named = zip(inspect.signature(function).parameters, inputs, strict=True)
    dynamic = {name: _open_sizes(it) for name, it in named if isinstance(it, torch.Tensor)}
    compiled: Callable[..., Any] = live(function, Mode("jit", jit, True, dynamic))
    return compiled


def _open_sizes(tensor: torch.Tensor) -> dict[int, str]:
    """A name for each, which is the same wherever the size is."""
    sizes = {axis: str(size) for axis, size in enumerate(tensor.shape)}
    return {axis: text for axis, text in sizes.items() if not text.isdigit()}


def _require_no_numpy(graph: fx.Graph) -> None:
    """Compute what NumPy makes of plain numbers, as in `np.sqrt(width)`, and decline all else."""
    for node in graph.nodes:
        if "numpy" in getattr(node.target, "__qualname__", type(node.target).__name__):
            function = getattr(np, node.target.__name__.removeprefix("wrapped_"), None)
            is_known = not node.kwargs and all(type(arg) in (int, float) for arg in node.args)
            if is_known and isinstance(function, np.ufunc) and function.nout == 1:
                value = torch.from_numpy(np.asarray(function(*node.args)))
                node.target, node.args = torch.tensor, (value.item(),)
                node.kwargs = {"dtype": value.dtype}
                continue
        elif not _is_array(node):
            continue
        warnings.warn(_NUMPY, stacklevel=1)
        raise SkipFrame(_NUMPY)


def _is_array(node: fx.Node) -> bool:
    source = getattr(node.meta.get("grapharg"), "source", None)
    is_converted = type(source).__name__ == "NumpyTensorSource"
    return is_converted or str(getattr(node.target, "__module__", "")).startswith("torch._numpy")
