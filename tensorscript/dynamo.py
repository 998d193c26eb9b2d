"""The back end that `torch.compile(backend="tensorscript")` finds by its entry point."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from tensorscript.frontend.importers.fx.graphs import function_of
from tensorscript.scripts.jit import jit
from tensorscript.scripts.live import live
from tensorscript.scripts.versions import Mode


def backend(module: fx.GraphModule, examples: Sequence[object]) -> Callable[..., Any]:
    """Compile one of Dynamo's graphs to native code, with the sizes that Dynamo has left open."""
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
