"""What PyTorch's autograd sees of a call: its writes, and results that refuse `backward`.

`recording` has the calls that do not refuse.

A mask of sources has one bit for the weights, and one for each input leaf.
"""

import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any

from tensorscript.ir.errors import Error

WEIGHTS = 1
MODIFIED = (
    "one of the variables needed for gradient computation has been modified by an inplace "
    "operation, or through `.data`. Write to a `clone()` of it, or after the backward pass"
)
FREED = (
    "Trying to backward through the graph a second time. Specify retain_graph=True if you need "
    "to backward through the graph a second time"
)
# The tensors that require gradients, which Python callbacks have given to the call in progress.
_FROM_PYTHON: ContextVar[list[Any]] = ContextVar("from_python")


class GradientError(Error, RuntimeError):
    """The error of a `backward` that has reached a result of compiled code."""


def input_bit(position: int) -> int:
    return 2 << position


def backward_hooks(module: Any, read: Callable[[Any, str], Any] = getattr) -> bool:
    """Whether PyTorch would run a hook in the module's backward pass."""
    everywhere = sys.modules["torch"].nn.modules.module
    names = "_backward_hooks", "_backward_pre_hooks"
    return any(read(module, name) or read(everywhere, f"_global{name}") for name in names)


def is_recording() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and torch.is_grad_enabled()


def bump_versions(tensors: Sequence[Any]) -> None:
    """Tell autograd of a write, so that it refuses a backward pass that needs the old values."""
    if tensors:
        sys.modules["torch"].autograd.graph.increment_version(tensors)


def require_writable(tensor: Any) -> None:
    """Raise as PyTorch does for a write that it would record."""
    if is_leaf_memory(tensor):
        what = "a leaf Variable" if tensor._base is None else "a view of a leaf Variable"
        raise RuntimeError(f"{what} that requires grad is being used in an in-place operation.")


def is_leaf_memory(tensor: Any) -> bool:
    base = tensor if tensor._base is None else tensor._base
    return bool(tensor.requires_grad and base.is_leaf and base.requires_grad)


def without_recorded_writes(tensor: Any) -> Any:
    """A view to which PyTorch refuses any write that brings a gradient, as for one of `split`."""
    if not hasattr(tensor, "view_as"):
        return tensor
    internals, view = sys.modules["torch"]._C._autograd, tensor.view_as(tensor)
    internals._set_creation_meta(view, internals.CreationMeta.MULTI_OUTPUT_NODE)
    return view


def watch_leaves(tensors: Iterable[Any]) -> list[tuple[Any, Any]]:
    """Pair each tensor that may not be written while autograd records with a copy of it."""
    return [(it, it.detach().clone()) for it in tensors if is_leaf_memory(it)]


def require_unwritten(watched: Sequence[tuple[Any, Any]]) -> None:
    """Undo the writes that PyTorch would have refused, and raise as it does."""
    changed = [(it, old) for it, old in watched if not old.allclose(it, 0, 0, equal_nan=True)]
    for tensor, old in changed:
        tensor.data.copy_(old)
    for tensor, _ in changed:
        require_writable(tensor)


def lend_grad(tensor: Any, state: dict[str, Any], given: str, taken: str) -> Callable[[], None]:
    """Put an argument's `grad` into the state. The function that this gives takes it back."""
    if tensor._backward_hooks or tensor._post_accumulate_grad_hooks:
        raise GradientError("compiled code cannot run the hooks of an argument. Remove them.")
    state[given] = state[taken] = tensor.grad if tensor.is_leaf else None

    def take_back() -> None:
        gradient, state[given], state[taken] = state[taken], None, None
        if tensor.is_leaf:
            tensor.grad = gradient
        elif gradient is not None:
            tensor.backward(gradient, retain_graph=True)

    return take_back


def take_grad(found: dict[str, Any], state: dict[str, Any], cell: str) -> None:
    found[cell] = state[cell]
    state[cell] = type(found[cell])() if isinstance(found[cell], bool | list) else None


def make_leaf(gradient: Any, tensor: Any) -> None:
    """In place of its `grad` there may be a bool, which says whether it is a leaf at all."""
    if hasattr(tensor, "requires_grad") and gradient is not False:
        tensor.requires_grad_().grad = None if gradient is True else gradient


def is_switched_off() -> bool:
    return "torch" in sys.modules and not is_recording()


def collecting(run: Callable[[list[Any]], Any], found: list[Any], leaves: list[Any]) -> Any:
    """Run a graph, and add to `found` what its callbacks `report`."""
    token = _FROM_PYTHON.set(found)
    try:
        return run(leaves)
    finally:
        _FROM_PYTHON.reset(token)


def report(tensors: Iterable[Any]) -> None:
    """Record the tensors that need gradients among those that a callback hands to compiled code."""
    _FROM_PYTHON.get([]).extend(it for it in tensors if it.requires_grad)


def set_recording(is_on: bool) -> None:
    if (torch := sys.modules.get("torch")) is not None:
        torch.set_grad_enabled(is_on)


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
            "no backward pass here. Compile it with gradients=True if it is to be "
            "saved, or detach() the result. A call has none if it runs Python, writes an argument "
            "that overlaps another, replaces a parameter, or is itself a training step."
        )

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Compiled", (sys.modules["torch"].autograd.Function,), methods)
