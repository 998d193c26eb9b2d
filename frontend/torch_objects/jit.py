"""`torch.jit`'s special forms, and the gradient modes, which inference ignores."""

import types
from typing import Any

import torch

from tensorscript.frontend import markers
from tensorscript.frontend.core.values import python_type
from tensorscript.frontend.futures import Awaitable
from tensorscript.frontend.python_ops import objects
from tensorscript.frontend.staging.registry import compiled, implements, raw
from tensorscript.frontend.syntax.protection import INERT

_JIT: Any = torch.jit

implements(torch.jit.isinstance)(compiled(markers.has_type))
implements(torch.jit.fork)(compiled(markers.fork))
implements(torch.jit.wait, _JIT._awaitable_wait)(compiled(markers.wait))
implements(torch.jit.annotate)(objects.annotated)
implements(_JIT.is_scripting)(objects.is_scripting)
implements(_JIT.is_tracing, torch.is_grad_enabled, torch.compiler.is_compiling)(lambda: False)


@implements(torch.no_grad, torch.inference_mode, torch.enable_grad, torch.set_grad_enabled)
@raw
def gradient_mode(mode: Any = True) -> Any:
    # Without parentheses it decorates a function.
    return mode if issubclass(python_type(mode), types.FunctionType) else INERT


@implements(_JIT._awaitable)
@compiled
def delay(function: Any, /, *args: Any) -> Awaitable:
    return Awaitable(function, args)


@implements(_JIT._awaitable_nowait)
@compiled
def ready(value: Any) -> Awaitable:
    return Awaitable(None, (), value)
