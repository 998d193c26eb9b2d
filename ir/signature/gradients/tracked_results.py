"""Has the results that depend on the program's own leaves require gradients, as PyTorch's do.

The caller cannot reach those leaves, so a backward pass has nothing to give them.
"""

import itertools
import sys
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from tensorscript.ir.signature.gradients.autograd import GradientError, is_recording
from tensorscript.ir.signature.gradients.recording import items_of
from tensorscript.ir.signature.marshal import Marshal
from tensorscript.ir.signature.schema import OVERLAPS, Call, Signature


def _is_to_track(signature: Signature, position: int, tensor: Any) -> bool:
    is_on = is_recording() or position in signature.enabled_results
    if not is_on or getattr(tensor, "requires_grad", True):
        return False
    return not sys.modules["torch"].is_inference_mode_enabled()


def _refusal(signature: Signature, position: int) -> str:
    """Why a backward pass may not go through it, if it may not."""
    if is_recording() and position not in signature.spent_results:
        return ""
    return (
        f"backward() cannot go through this result of {signature.name}(). The program has "
        "freed its graph, so that this is a second time. Or else the gradient would go to "
        "frozen weights, to a returned leaf or past `no_grad`. detach() the result."
    )


def _tracked(signature: Signature, position: int, tensor: Any) -> Any:
    """The tensor's memory behind a node that does nothing, or that raises if it may not."""
    if not _is_to_track(signature, position, tensor):
        return tensor
    torch, refusal = sys.modules["torch"], _refusal(signature, position)
    nodes = torch._C._functions
    node = nodes.DelayedError(refusal, 1) if refusal else nodes.UndefinedGrad()
    if is_recording():
        return node(tensor.requires_grad_())
    with torch.enable_grad():
        return node(tensor.requires_grad_())


def _track_in_place(signature: Signature, position: int, tensor: Any) -> None:
    """As `_tracked`, for a tensor that the caller already holds."""
    if _is_to_track(signature, position, tensor):
        torch, refusal = sys.modules["torch"], _refusal(signature, position)
        # The call has already counted its write.
        with torch.enable_grad(), torch.autograd._unsafe_preserve_version_counter(tensor):
            _marking().apply(tensor, refusal, torch.zeros((), requires_grad=True))


@cache
def _marking() -> Any:
    def forward(context: Any, tensor: Any, refusal: str, source: Any) -> Any:
        context.refusal = refusal
        context.mark_dirty(tensor)
        return tensor

    def backward(context: Any, cotangent: Any) -> Any:
        if context.refusal:
            raise GradientError(context.refusal)
        return cotangent, None, None

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Compiled", (sys.modules["torch"].autograd.Function,), methods)


def track_own_results(
    signature: Signature, marshal: Marshal, results: Sequence[Any], leaves: Sequence[Any]
) -> None:
    """For the general path, once the call has given its flags and has stored its tensors."""
    values = [*results, *leaves]
    for at, cell in zip(signature.own_results, signature.own_cells, strict=False):
        flags = marshal.new_grads.get(cell, True)
        flags = flags if isinstance(flags, list) else itertools.repeat(flags)
        for array, flag in zip(items_of([values[at]]), flags, strict=False):
            if flag and at >= len(results):
                _track_in_place(signature, at, marshal.tensor_behind(array))
            elif flag and marshal.is_unclaimed(array):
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
