"""`torch.jit`'s special forms, and the gradient modes, which inference ignores."""

import types
import typing
from typing import Any

import torch

from tensorscript.frontend.core.values import python_type
from tensorscript.frontend.python_ops import objects
from tensorscript.frontend.staging.registry import compiled, implements, raw
from tensorscript.frontend.syntax.protection import INERT

_JIT: Any = torch.jit

implements(torch.jit.annotate)(objects.annotated)
implements(torch.jit.is_scripting)(objects.is_scripting)
implements(torch.jit.is_tracing, torch.is_grad_enabled, torch.compiler.is_compiling)(lambda: False)


@implements(torch.no_grad, torch.inference_mode, torch.enable_grad, torch.set_grad_enabled)
@raw
def gradient_mode(mode: Any = True) -> Any:
    # Without parentheses it decorates a function.
    return mode if issubclass(python_type(mode), types.FunctionType) else INERT


@implements(torch.jit.isinstance)
@compiled
def matches_annotation(value: Any, annotation: Any) -> Any:
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if isinstance(annotation, tuple):
        return any(matches_annotation(value, member) for member in annotation)
    if origin is None:
        return isinstance(value, annotation)
    if origin is typing.Union or origin is types.UnionType:
        return matches_annotation(value, members)
    if not isinstance(value, origin):
        return False
    if origin is tuple:
        pairs = zip(value, members, strict=False)
        return len(value) == len(members) and all(matches_annotation(v, m) for v, m in pairs)
    if origin is dict:
        key, item = members
        return all(
            matches_annotation(k, key) and matches_annotation(v, item) for k, v in value.items()
        )
    return all(matches_annotation(item, members[0]) for item in value)


class Future:
    """A forked call. It runs at once, which is one of the orders that a fork allows."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def wait(self) -> Any:
        return self._value

    def value(self) -> Any:
        return self._value

    def done(self) -> bool:
        return True


class Awaitable:
    """A call that runs when it is first waited for."""

    def __init__(self, function: Any, args: Any, value: Any = None) -> None:
        self._function, self._args, self._value = function, args, value

    def wait(self) -> Any:
        if self._function is not None:
            self._value, self._function = self._function(*self._args), None
        return self._value


@implements(torch.jit.fork)
@compiled
def fork(function: Any, /, *args: Any, **kwargs: Any) -> Future:
    return Future(function(*args, **kwargs))


@implements(_JIT._awaitable)
@compiled
def delay(function: Any, /, *args: Any) -> Awaitable:
    return Awaitable(function, args)


@implements(_JIT._awaitable_nowait)
@compiled
def ready(value: Any) -> Awaitable:
    return Awaitable(None, (), value)


@implements(torch.jit.wait, _JIT._awaitable_wait)
@compiled
def wait(future: Any) -> Any:
    return future.wait()
