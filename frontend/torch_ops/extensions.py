"""Operators that users define in Python: through `torch.library`, or as autograd functions."""

from typing import Any

import torch
from torch._library.custom_ops import CustomOpDef

from tensorscript.frontend.opaque import opaque_if_asked
from tensorscript.frontend.staging.registry import call, compiled, implements, method
from tensorscript.frontend.torch_ops.parameters import unsupported


@method(CustomOpDef, "__call__")
def _call_custom_operator(operator: CustomOpDef, /, *args: Any, **kwargs: Any) -> Any:
    if len(operator._backend_fns) > 1:
        raise unsupported(
            f"the operator {operator._qualname}, which has several kernels,",
            "Call the Python function of its CPU kernel instead.",
        )
    return call(opaque_if_asked(operator._qualname, operator._init_fn), *args, **kwargs)


class _Context:
    """What `forward` keeps for a backward pass, which a compiled program never has."""

    needs_input_grad: tuple[bool, ...] = ()

    def save_for_backward(self, *tensors: Any) -> None:
        pass

    save_for_forward = mark_dirty = mark_non_differentiable = save_for_backward
    set_materialize_grads = save_for_backward


def _takes_a_context(function: Any) -> bool:
    return function.setup_context is torch.autograd.Function.setup_context


@implements(vars(torch.autograd.Function)["apply"].__func__)
@compiled
def _apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
    if not _takes_a_context(cls):
        return cls.forward(*args, **kwargs)
    context = _Context()
    context.needs_input_grad = (False,) * len(args)
    return cls.forward(context, *args, **kwargs)
