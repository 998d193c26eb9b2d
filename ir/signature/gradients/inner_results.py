"""Refuses to show the gradient of a result from which the program computes another result.

A call is one node of autograd's graph. So what comes back through the other result stays inside it,
and is missing from what a hook, `retain_grad` or `autograd.grad` would see.
"""

import sys
import weakref
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

from tensorscript.ir.signature.gradients.autograd import GradientError


def guard_inner_results(name: str, tensors: Sequence[Any]) -> None:
    """The tensors are outputs of one node. A backward pass that looks at one of them will raise."""
    if not tensors:
        return
    references, places = list(map(weakref.ref, tensors)), {it.output_nr for it in tensors}
    node, tables = id(tensors[0].grad_fn), list[dict[int, Any]]()

    def is_one(tensor: Any) -> bool:
        maker = getattr(tensor, "grad_fn", None) or getattr(tensor, "node", None)
        return id(maker) == node and tensor.output_nr in places

    def check(_: object) -> None:
        retained = (
            it for it in map(weakref.ref.__call__, references) if it is not None and it.retains_grad
        )
        if any(tables) or any(map(is_one, (*retained, *_asked_for()))):
            raise GradientError(
                f"a hook, `retain_grad` or `autograd.grad` asks for the gradient of a result of "
                f"{name}(), from which that program computes another result. Compile the parts "
                "before and after it apart, or take the gradient inside the program. If you want "
                "only what the tensor's later uses give, ask it of a `clone()`."
            )

    # The node keeps each table, even if its tensor goes. The caller sees only the empty ones.
    _set_hooks(tensors[0], OrderedDict({0: check}))
    tables += [_set_hooks(it, OrderedDict()) for it in tensors]


def _set_hooks(tensor: Any, table: dict[int, Any]) -> dict[int, Any]:
    tensor._backward_hooks = table
    tensor.grad_fn._register_hook_dict(tensor)
    return table


def _asked_for() -> Iterator[Any]:
    """The inputs of the backward passes under way, which PyTorch tells no node."""
    code = sys.modules["torch"].autograd.graph._engine_run_backward.__code__
    frame: FrameType | None
    for frame in sys._current_frames().values():
        while frame is not None and frame.f_code is not code:
            frame = frame.f_back
        if frame is not None:
            yield from next(iter(frame.f_locals["args"][3:]), ())
