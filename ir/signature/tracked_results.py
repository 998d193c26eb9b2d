"""Has the results that depend on the program's own leaves require gradients, as PyTorch's do.

The caller cannot reach those leaves, so a backward pass has nothing to give them.
"""

import itertools
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

from tensorscript.ir.signature.autograd import is_recording
from tensorscript.ir.signature.marshal import Marshal
from tensorscript.ir.signature.recording import items_of
from tensorscript.ir.signature.schema import OVERLAPS, Call, Signature


def _tracked(signature: Signature, position: int, tensor: Any) -> Any:
    """The tensor's memory behind a node that does nothing, or that raises if it may not."""
    is_on = is_recording()
    if getattr(tensor, "requires_grad", True) or not (
        is_on or position in signature.enabled_results
    ):
        return tensor
    torch = sys.modules["torch"]
    if torch.is_inference_mode_enabled():
        return tensor
    if is_on and position not in signature.spent_results:
        node = torch._C._functions.UndefinedGrad()
    else:
        node = torch._C._functions.DelayedError(
            f"backward() cannot go through this result of {signature.name}(). The program has "
            "freed its graph, so that this is a second time. Or else the gradient would go to "
            "frozen weights, to a returned leaf or past `no_grad`. detach() the result.",
            1,
        )
    if is_on:
        return node(tensor.requires_grad_())
    with torch.enable_grad():
        return node(tensor.requires_grad_())


def track_own_results(signature: Signature, marshal: Marshal, results: Sequence[Any]) -> None:
    """For the general path, once the call has given its flags."""
    for at, cell in zip(signature.own_results, signature.own_cells, strict=False):
        flags = marshal.new_grads.get(cell, True)
        flags = flags if isinstance(flags, list) else itertools.repeat(flags)
        for array, flag in zip(items_of([results[at]]), flags, strict=False):
            if flag and marshal.is_unclaimed(array):
                marshal.on_new_tensors(array, partial(_tracked, signature, at))


def for_autograd(signature: Signature, fast: Call, otherwise: Call) -> Call:
    """Around a fast path that may decline, and whose result is one tensor or a flat tuple.

    Results that may overlap need the general path while autograd records.
    """
    positions, overlaps = signature.own_results, OVERLAPS in signature.traits

    def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (overlaps and is_recording()) or (found := fast(args, kwargs)) is NotImplemented:
            return otherwise(args, kwargs)
        if type(found) is not tuple:
            return _tracked(signature, 0, found)
        made = list(found)
        for at in positions:
            made[at] = _tracked(signature, at, made[at])
        return tuple(made)

    return call
