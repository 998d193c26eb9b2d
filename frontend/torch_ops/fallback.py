"""The route for a PyTorch function that has no entry: trace it down to operators that have one."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._ops import OpOverload, OpOverloadPacket
from torch.utils._pytree import tree_leaves

from tensorscript.frontend.staging.registry import call, implements, method
from tensorscript.frontend.staging.signals import NeedsStatic, Raises
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.frontend.torch_ops.definitions import OPERATORS
from tensorscript.ir.errors import CompileError

# Stands in for each dynamic size while tracing. It has many divisors, and few programs name it.
_GENERIC_SIZE = 60
_MOST_ATTEMPTS = 4
_HINT = "Write it with other operators, or compute it outside the compiled function."


def entry_of(operator: Any) -> Callable[..., Any] | None:
    """What stands in for an overload or a packet of `torch.ops`."""
    packet = getattr(operator, "overloadpacket", operator)
    namespace, name = packet._qualified_op_name.split("::")
    return OPERATORS.get(name if namespace == "aten" else f"{namespace}::{name}")


def _hints(args: Any) -> Iterator[int]:
    """A dynamic size may have to equal a fixed one, so each of those is worth a try."""
    sizes = [size for leaf in tree_leaves(args) if isinstance(leaf, Tensor) for size in leaf.shape]
    fixed = [size for size in sizes if isinstance(size, int)]
    yield _GENERIC_SIZE
    if len(fixed) < len(sizes):
        yield from list(dict.fromkeys(fixed))[:_MOST_ATTEMPTS]


def _first_trace(function: Any, args: Sequence[Any], kwargs: dict[str, Any], name: str) -> Any:
    # The tracer takes seconds to import, and most programs never need it.
    tracing = importlib.import_module("tensorscript.frontend.torch_ops.tracing")
    failures = []
    for hint in _hints((list(args), kwargs)):
        try:
            return tracing.trace(function, args, kwargs, lambda op: bool(entry_of(op)), hint)
        except (CompileError, Raises):
            raise
        except Exception as error:
            failures.append(f"{type(error).__name__}: {error}".splitlines()[0])
    raise CompileError(f"{name} cannot be compiled for these arguments: {failures[0]}", _HINT)


def _fixes_a_size(guard: Any) -> bool:
    return bool(guard.is_Equality and guard.rhs.is_Integer and guard.rhs >= _GENERIC_SIZE)


def call_unregistered(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Emit a call of a PyTorch builtin, a tensor method or an operator of `torch.ops`."""
    name = getattr(function, "__name__", str(function))
    found = _first_trace(function, args, kwargs, name)
    lacking = {str(step.operator) for step in found.steps if entry_of(step.operator) is None}
    if lacking:
        listed = ", ".join(sorted(lacking))
        raise CompileError(f"{name} needs operators that are not supported: {listed}", _HINT)
    if any(map(_fixes_a_size, found.guards)):
        raise NeedsStatic(f"for {name}, each size and count")
    replay = importlib.import_module("tensorscript.frontend.torch_ops.replay")
    return replay.Replay(found, name)(entry_of)


def _define_traced(function: Any) -> None:
    implements(function)(lambda *args, **kwargs: call_unregistered(function, args, kwargs))


# Their Python source is beyond the evaluator, but what they compute is plain.
for _name in torch.masked._ops.__all__:
    _define_traced(getattr(torch.masked, _name))


@method((OpOverload, OpOverloadPacket), "__call__")
def _call_operator(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    packet = getattr(operator, "overloadpacket", operator)
    if (custom := torch._library.custom_ops.OPDEFS.get(packet._qualified_op_name)) is not None:
        return call(custom, *args, **kwargs)
    entry = entry_of(operator)
    return call_unregistered(operator, args, kwargs) if entry is None else entry(*args, **kwargs)
