"""Compiles a PyTorch function with no stand-in, by tracing it down to operators that have one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch._ops import OpOverload, OpOverloadPacket
from torch.utils._pytree import tree_leaves

from tensorscript.frontend.calls.exported_operators import is_opaque
from tensorscript.frontend.core.objects.random_generators import own_algorithm
from tensorscript.frontend.core.state.autocast import switched_off
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.lib.algorithms.control import either
from tensorscript.frontend.lib.torch.aten import foreign
from tensorscript.frontend.lib.torch.aten.user_operators import call_user_operator
from tensorscript.frontend.lib.torch.binding import autocast
from tensorscript.frontend.lib.torch.binding.definitions import OPERATORS, call_quantized
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.exceptions import NeedsStatic, Raises
from tensorscript.frontend.staging.registry import implements, method
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.errors import CompileError, UnsupportedLimitError
from tensorscript.ir.signature.placement import is_for_gpu

# Stands in for each dynamic size while tracing. It has many divisors, and few programs name it.
_GENERIC_SIZE = 60
_MOST_ATTEMPTS = 4
_OWN_NAMESPACES = ("aten", "prims", "prim", "higher_order", "profiler")
_QUANTIZED_NAMESPACES = ("quantized", "_quantized", "onednn", "sparse", "prepacked")
_MOST_VERSIONS = 8
_HINT = "Write it with other operators, or compute it outside the compiled function."


def entry_of(operator: Any) -> Callable[..., Any] | None:
    """The stand-in for an overload or a packet of `torch.ops`."""
    packet = getattr(operator, "overloadpacket", operator)
    namespace, name = packet._qualified_op_name.split("::")
    return OPERATORS.get(name if namespace == "aten" else f"{namespace}::{name}")


def _hints(args: Any, settled: Sequence[int]) -> Iterator[int]:
    """A dynamic size may have to equal a fixed one, so each of those is worth a try."""
    sizes = [size for leaf in tree_leaves(args) if isinstance(leaf, Tensor) for size in leaf.shape]
    fixed = [size for size in sizes if isinstance(size, int)]
    yield _GENERIC_SIZE
    if len(fixed) < len(sizes):
        yield from list(dict.fromkeys([*settled, *fixed]))[:_MOST_ATTEMPTS]


class _Call:
    """Compiles one call: in general, and again for each size of 1 or 0 that needs it."""

    def __init__(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self._call = function, args, kwargs
        self._name = getattr(function, "__name__", str(function))
        self._versions_left = _MOST_VERSIONS

    def _trace(self, fixed: Any) -> Any:
        # The tracer takes seconds to import, and most programs never need it.
        from tensorscript.frontend.lib.torch.aten import fake_trace

        failures = []
        for hint in _hints(self._call[1:], [value for _, value in fixed]):
            try:
                return fake_trace.trace(*self._call, lambda op: bool(entry_of(op)), hint, fixed)
            except (CompileError, Raises):
                raise
            except Exception as error:
                failures.append(f"{type(error).__name__}: {error}".splitlines()[0])
        reason = f"{self._name} cannot be compiled for these arguments: {failures[0]}"
        if session().diagnostics.missing_operators and not fixed:
            self._note_missing(self._name)
        if fixed:
            raise Raises(UnsupportedLimitError, f"{reason}. {_HINT}")
        raise CompileError(reason, _HINT)

    def _note_missing(self, name: str) -> None:
        """Evaluation goes on with placeholders, so that one error can list them all."""
        session().diagnostics.missing_operators[name, tuple(session().chain())] = None

    def version(self, fixed: tuple[Any, ...]) -> Any:
        found = self._trace(fixed)
        lacking = {str(step.operator) for step in found.steps if entry_of(step.operator) is None}
        for name in sorted(lacking):
            self._note_missing(name if self._name in name else f"{name} (for {self._name})")
        if lacking:
            return self._branched(found, fixed, [])
        if any(map(_fixes_a_size, found.guards)):
            raise NeedsStatic(f"for {self._name}, each size and count")
        return self._branched(found, fixed, list(found.special_cases()))

    def _branched(self, found: Any, fixed: tuple[Any, ...], cases: list[Any]) -> Any:
        if not cases or self._versions_left <= 0:
            from tensorscript.frontend.lib.torch.aten import replay

            # A decomposition need not draw as the kernel does.
            # The trace holds the conversions of the CPU's autocast.
            with own_algorithm(), nullcontext() if is_for_gpu() else switched_off():
                return replay.Replay(found, self._name)(entry_of)
        (size, value), *rest = cases
        self._versions_left -= 1
        # The general case goes first, so that each size alone gets a version before any pair does.
        return either(
            size != value,
            lambda: self._branched(found, fixed, rest),
            lambda: self.version((*fixed, (size, value))),
        )


def _fixes_a_size(guard: Any) -> bool:
    return bool(guard.is_Equality and guard.rhs.is_Integer and guard.rhs >= _GENERIC_SIZE)


def call_unregistered(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Emit a call of a PyTorch builtin, a tensor method or an operator of `torch.ops`."""
    name = getattr(getattr(function, "overloadpacket", function), "__name__", "")
    if foreign.any_quantized(args, kwargs) or "quantized" in name or "qparams" in name:
        return call_quantized(name, function, args, kwargs)

    def traced(*given: Any, **named: Any) -> Any:
        return _Call(function, given, named).version(())

    if autocast.has_policy(name):
        return autocast.applied(name, traced, args, kwargs)
    autocast.note_reading()
    return traced(*args, **kwargs)


def _define_masked(function: Any) -> None:
    @implements(function)
    def apply(*args: Any, **kwargs: Any) -> Any:
        # Broadcast here, a mask has its operand's very sizes, and the trace assumes nothing of it.
        for name, position in {"mask": 0, "input_mask": 0, "other_mask": 1}.items():
            mask, operand = kwargs.get(name), args[position] if position < len(args) else None
            if isinstance(mask, Tensor) and isinstance(operand, Tensor):
                kwargs[name] = prims.expand(mask, operand.shape)
        return call_unregistered(function, args, kwargs)


# Their Python source is beyond the evaluator, but what they compute is plain.
for _name in (*torch.masked._ops.__all__, "logaddexp"):
    _define_masked(getattr(torch.masked, _name))


@method((OpOverload, OpOverloadPacket), "__call__")
def _call_operator(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    packet = getattr(operator, "overloadpacket", operator)
    name, entry = packet._qualified_op_name, entry_of(operator)
    if name.partition("::")[0] in _QUANTIZED_NAMESPACES:
        return call_quantized(name, operator, args, kwargs)
    if name.partition("::")[0] not in _OWN_NAMESPACES and (
        entry is None or is_opaque(name) or foreign.any_quantized(args, kwargs)
    ):
        return call_user_operator(operator, args, kwargs)
    return call_unregistered(operator, args, kwargs) if entry is None else entry(*args, **kwargs)
