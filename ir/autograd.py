"""What PyTorch's autograd sees of a call: its writes, and results that refuse `backward`.

A mask of sources has one bit for the weights, and one for each input leaf.
"""

import functools
import sys
from collections.abc import Sequence
from typing import Any

from tensorscript.ir.errors import Error

WEIGHTS = 1


class GradientError(Error, RuntimeError):
    """`backward` has reached a result of compiled code."""


def input_bit(position: int) -> int:
    return 2 << position


def is_recording() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and torch.is_grad_enabled()


def bump_versions(tensors: Sequence[Any]) -> None:
    """Tell autograd of a write, so that it refuses a backward pass that needs the old values."""
    if tensors:
        sys.modules["torch"].autograd.graph.increment_version(tensors)


def require_writable(tensor: Any) -> None:
    """Raise as PyTorch does for a write that it would record."""
    base = tensor if tensor._base is None else tensor._base
    if tensor.requires_grad and base.is_leaf and base.requires_grad:
        what = "a leaf Variable" if base is tensor else "a view of a leaf Variable"
        raise RuntimeError(f"{what} that requires grad is being used in an in-place operation.")


def refuse_backward(name: str, sources: Sequence[Any], tensor: Any) -> None:
    """Give the tensor a `grad_fn` that raises, between it and the sources."""
    is_inexact = tensor.is_floating_point() or tensor.is_complex()
    if is_inexact and not (tensor.requires_grad and tensor.is_leaf):
        _refusal().apply(tensor, name, *sources)


@functools.cache
def _refusal() -> Any:
    def forward(context: Any, tensor: Any, name: str, *sources: Any) -> Any:
        context.program = name
        context.mark_dirty(tensor)
        return tensor

    def backward(context: Any, gradient: Any) -> None:
        raise GradientError(
            f"backward() has reached a result of {context.program}(), which is compiled and has "
            "no gradients. Train with the plain program, or detach() the result to take it as a "
            "constant."
        )

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Compiled", (sys.modules["torch"].autograd.Function,), methods)
