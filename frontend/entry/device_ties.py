"""Frees a program that asks for its device from its examples' one, if the answer changes nothing.

Most code asks only to name the device to `torch.autocast`, or to rule out an unusual one.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tensorscript.frontend.core.calls.devices import placement
from tensorscript.ir.errors import CompileError
from tensorscript.ir.graph import ASKS_DEVICE, ASKS_GPU, ASKS_INDEX, Graph
from tensorscript.ir.signature.placement import building_for


def compare_devices(graph: Graph, evaluate: Callable[[], Graph]) -> None:
    """Let a program for a GPU take arguments that are there, if they give it the same graph."""
    given, attributes = placement(), graph.module.attributes
    if given.gpu is None or ASKS_DEVICE not in attributes:
        return
    try:
        with building_for(replace(given, has_host_tensors=False, has_gpu_tensors=True)):
            other = evaluate()
    except CompileError:
        return
    own, others = dict(attributes), other.module.attributes
    index = others.get(ASKS_INDEX)
    for key in (ASKS_DEVICE, ASKS_GPU, ASKS_INDEX):
        attributes.pop(key, None)
        others.pop(key, None)
    if _is_same_program(graph, other):
        del own[ASKS_DEVICE]
        own |= {ASKS_INDEX: index} if index is not None else {}
    attributes.update(own)


def _is_same_program(first: Graph, second: Graph) -> bool:
    return (
        (first.schema.result, first.schema.state) == (second.schema.result, second.schema.state)
        and str(first.module) == str(second.module)
        and all(_is_same_array(it, second.weights[key]) for key, it in first.weights.items())
    )


def _is_same_array(first: NDArray[np.generic], second: NDArray[np.generic]) -> bool:
    is_itself = first.__array_interface__ == second.__array_interface__
    return is_itself or first.tobytes() == second.tobytes()
