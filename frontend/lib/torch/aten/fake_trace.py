"""Runs a PyTorch function on fake tensors, and records the ATen operators that it comes down to.

Dynamic sizes are symbols. Whatever PyTorch assumed of them on the way is kept as a guard.
"""

import contextlib
import functools
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental import _config
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from tensorscript.frontend.lib.algorithms.basics import known_as, same_shape
from tensorscript.frontend.lib.torch.binding.dtypes import torch_dtype
from tensorscript.frontend.lib.torch.binding.parameters import read_scalar
from tensorscript.frontend.staging.exceptions import NeedsStatic
from tensorscript.frontend.staging.numbers import Int, Staged
from tensorscript.frontend.staging.sizes import Size
from tensorscript.frontend.staging.tensors import Tensor

_FX_CONFIG: Any = _config
# Dynamic sizes, each with the value that it has in the version being traced.
Fixed = Sequence[tuple[Int, int]]


@dataclass(frozen=True)
class Step:
    """One recorded call of an ATen operator on fake tensors."""

    operator: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    result: Any
    # Whether it is part of an operator that has a derivative of its own in PyTorch.
    is_hidden: bool = False


@dataclass
class Trace:
    """The record of a run on fake tensors: its inputs, steps, guards and result."""

    # The staged value of each input: by SymPy symbol, and by the id of a fake tensor.
    symbols: dict[Any, Any] = field(default_factory=dict)
    tensors: dict[int, Tensor] = field(default_factory=dict)
    # Keeps the fake tensors alive, so that their ids stay theirs.
    inputs: Any = None
    steps: list[Step] = field(default_factory=list)
    guards: list[Any] = field(default_factory=list)
    result: Any = None

    def special_cases(self) -> Iterator[tuple[Int, int]]:
        """The sizes of 1 and 0 that the guards may leave out."""
        for symbol, size in self.symbols.items():
            if any(
                guard.has(symbol) and not _is(guard.subs(symbol, 1), True) for guard in self.guards
            ):
                yield size, 1
        for symbol, size in self.symbols.items():
            if any(_fails_at_zero(guard, symbol) for guard in self.guards):
                yield size, 0


def _is(expression: Any, truth: bool) -> bool:
    return bool(expression.is_Boolean and expression.is_Atom and bool(expression) == truth)


def _fails_at_zero(guard: Any, symbol: Any) -> bool:
    try:
        return _is(guard.subs(symbol, 0), False)
    except ZeroDivisionError:
        return True


@functools.cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    return {**decomposition_table, **dict(core_aten_decompositions())}


class _Recorder(TorchDispatchMode):
    """Decomposes each operator until it has an entry, or can go no further."""

    def __init__(self, has_entry: Callable[[Any], bool], steps: list[Step]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._has_entry, self._steps = has_entry, steps
        self._open: set[Any] = set()

    def _decomposed(self, operator: Any, args: Any, kwargs: Any) -> Any:
        if self._has_entry(operator) or operator in self._open:
            return NotImplemented
        self._open.add(operator)
        try:
            with self:
                return _decompositions().get(operator, operator.decompose)(*args, **kwargs)
        finally:
            self._open.remove(operator)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace == "prim":
            return func(*args, **kwargs)
        result = self._decomposed(func, args, kwargs)
        if result is NotImplemented:
            # A pointwise operator would ask for sizes of 0 and 1 only to lay its result out.
            with _FX_CONFIG.patch(backed_size_oblivious=torch.Tag.pointwise in func.tags):
                result = func(*args, **kwargs)
            is_hidden = not all(it._can_decompose() for it in self._open)
            self._steps.append(Step(func, args, kwargs, result, is_hidden))
        return result


class _Faker:
    """Makes the fake counterpart of each staged argument."""

    def __init__(self, shapes: ShapeEnv, found: Trace, hint: int, fixed: Fixed) -> None:
        self._shapes, self._trace, self._hint = shapes, found, hint
        self._made: dict[Any, Any] = {(n.terms, n.offset): value for n, value in fixed}

    def _integer(self, number: Any) -> Any:
        if not isinstance(number, Int):
            return number
        key = number.terms, number.offset
        if key not in self._made:
            hint = min(max(self._hint, number.low), number.high)
            source = ConstantSource(f"n{len(self._made)}")
            # A size that is positive by its type would never be asked whether it is 0.
            symbol: Any = self._shapes.create_symbol(hint, source, DimDynamic.DYNAMIC, None, None)
            self._shapes.constrain_symbol_range(symbol, number.low, number.high)
            self._trace.symbols[symbol] = number
            self._made[key] = self._shapes.create_symintnode(symbol, hint=hint, source=source)
        return self._made[key]

    def __call__(self, value: Any) -> Any:
        if isinstance(value, Size):
            return tuple(map(self._integer, value))
        if isinstance(value, Tensor) and value.kind == "torch":
            sizes = [self._integer(size) for size in value.shape]
            fake = torch.empty(sizes, dtype=torch_dtype(value.dtype))
            pairs = zip(sizes, value.shape, strict=True)
            known = [new if isinstance(new, int) else old for new, old in pairs]
            self._trace.tensors[id(fake)] = (
                value if same_shape(known, value.shape) else known_as(value, known)
            )
            return fake
        value = read_scalar(value) if isinstance(value, Tensor) else value
        if isinstance(value, Staged) and not isinstance(value, Int):
            raise NeedsStatic("for this operator, each argument other than a tensor or an int")
        return self._integer(value)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """PyTorch logs a traceback for each fake operator that fails."""
    loggers = [logging.getLogger(cls.__module__) for cls in (FakeTensorMode, ShapeEnv)]
    with contextlib.ExitStack() as stack, warnings.catch_warnings(action="ignore"):
        for logger in loggers:
            stack.callback(setattr, logger, "disabled", logger.disabled)
            logger.disabled = True
        yield


@contextlib.contextmanager
def faking(shapes: ShapeEnv | None = None) -> Iterator[None]:
    """A context in which operators run only their fake kernels."""
    mode = FakeTensorMode(
        shape_env=shapes or ShapeEnv(), allow_non_fake_inputs=True, allow_fallback_kernels=False
    )
    # A result from the cache would assume that no size is 0.
    mode.cache_enabled = False
    with _quietly(), mode:
        yield


def trace(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    has_entry: Callable[[Any], bool],
    hint: int,
    fixed: Fixed,
) -> Trace:
    """Record a call on fake tensors. `hint` is the value that decides a branch on a size."""
    shapes, found = ShapeEnv(duck_shape=False, specialize_zero_one=False), Trace()
    with faking(shapes), torch.no_grad(), enable_python_dispatcher():
        found.inputs = tree_map(_Faker(shapes, found, hint, fixed), (list(args), kwargs))
        with _Recorder(has_entry, found.steps):
            found.result = function(*found.inputs[0], **found.inputs[1])
    deferred = [guard for group in shapes.deferred_runtime_asserts.values() for guard in group]
    expressions = [guard.expr for guard in shapes.guards] + [guard.expr for guard in deferred]
    # What is asked of a size that comes from data, each operator checks for itself.
    found.guards = [guard for guard in expressions if guard.free_symbols <= found.symbols.keys()]
    return found
