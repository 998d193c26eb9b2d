"""The decorators that register stand-ins for NumPy, and convert their arguments and results.

An argument whose parameter is annotated `Tensor` is converted as by `np.asarray`. A parameter
that an implementation leaves out is one that is not supported, so a call with it is refused.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tensorscript.frontend.core.state.values import Range
from tensorscript.frontend.lib.numpy.arguments import as_array, for_each_axis, with_array
from tensorscript.frontend.lib.numpy.orders import NEW_OBJECTS, note_order
from tensorscript.frontend.staging import prims, registry
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.numbers import Int
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, another, emit
from tensorscript.ir import ops
from tensorscript.ir.dtypes import COMPLEXES, DTYPES
from tensorscript.ir.errors import CompileError

F = TypeVar("F", bound=Callable[..., Any])
# Each scalar class defines its own operators, so each needs its own stand-ins.
SCALARS: tuple[type, ...] = tuple(
    dict.fromkeys(t for t in np.sctypeDict.values() if np.dtype(t).name in (*DTYPES, *COMPLEXES))
)
ARRAYS: tuple[type, ...] = (np.ndarray, *SCALARS)


def rebuilt(like: tuple[Any, ...], items: Any) -> tuple[Any, ...]:
    """A tuple or named tuple of the same class."""
    return getattr(like, "_make", tuple)(items)


def as_result(value: Any) -> Any:
    """The value with each array of rank 0 made a NumPy scalar."""
    if isinstance(value, tuple):
        return rebuilt(value, map(as_result, value))
    if isinstance(value, Tensor) and not value.ndim and value.kind != "scalar":
        return emit(ops.CopyOp, value, kind="scalar")
    return value


def writable(value: Any) -> Tensor:
    """`np.asarray`. A scalar is copied, since a view of it could be written."""
    x = as_array(value)
    return prims.copy(x) if x.kind == "scalar" else x


def require_array(target: Any) -> Tensor:
    if not isinstance(target, Tensor) or target.kind != "array":
        raise Raises(TypeError, "the target must be a NumPy array")
    return target


def _delivered(result: Tensor, out: Any) -> Tensor:
    target = require_array(out)
    if target.ndim != result.ndim:
        raise Raises(ValueError, "the output array has the wrong number of dimensions")
    for size, wanted in zip(target.shape, result.shape, strict=True):
        check(size == wanted, ValueError, "the output has a size of {}, not {}", size, wanted)
    prims.write(target, result)
    return target


def _refuse_torch(value: Any, name: str) -> None:
    if isinstance(value, Tensor) and value.kind == "torch":
        raise CompileError(
            f"NumPy's `{name}` hands a PyTorch tensor back to PyTorch, with NumPy's arguments",
            "Convert the tensor with `.numpy()` first, or use PyTorch's function.",
        )


def _adapted(
    function: Callable[..., Any],
    convert: Callable[[Any], Tensor],
    finish: Callable[[Any], Any],
    method: str,
    name: str,
) -> Callable[..., Any]:
    signature = inspect.signature(function)
    arrays = [p for p in signature.parameters.values() if p.annotation in (Tensor, Tensor | None)]
    joins = name == "concatenate" or name.endswith("stack")
    flags = [p.name for p in signature.parameters.values() if isinstance(p.default, bool)]

    def run(arguments: dict[str, Any]) -> Any:
        for flag in flags:
            if flag != "where" and isinstance(given := arguments.get(flag), Tensor) and given.ndim:
                raise CompileError(f"`{flag}` of NumPy's `{name}` is an array", "Pass a bool.")
        for parameter in arrays:
            value = arguments.get(parameter.name)
            if isinstance(value, RunTimeList | Range):
                return run_on_list(arguments, parameter.name)
            if parameter.kind is parameter.VAR_POSITIONAL:
                arguments[parameter.name] = tuple(map(convert, value or ()))
            elif value is not None or parameter.default is not None:
                arguments[parameter.name] = convert(value)
        # The parts that are to be joined come first.
        first, parts = next(iter(arguments.items()), ("", None))
        for at, part in enumerate(parts if joins and isinstance(parts, list | tuple) else ()):
            if isinstance(part, Range):
                return run_on_part(arguments, first, at)
        bound = inspect.BoundArguments(signature, arguments)
        result, out = function(*bound.args, **bound.kwargs), arguments.get("out")
        if out is not None:
            target = _delivered(result, out)
            return as_result(target) if name in ("dot", "multi_dot") else target
        note_order(function, name, arguments, result)
        is_operand = any(result is value for value in arguments.values())
        return finish(another(result) if name in NEW_OBJECTS and is_operand else result)

    def run_on_list(arguments: dict[str, Any], key: str) -> Any:
        return with_array(arguments[key], lambda x: run({**arguments, key: x}))

    def run_on_part(arguments: dict[str, Any], key: str, at: int) -> Any:
        parts = arguments[key]
        return with_array(
            parts[at], lambda x: run({**arguments, key: [*parts[:at], x, *parts[at + 1 :]]})
        )

    @functools.wraps(function)
    def implementation(*args: Any, **kwargs: Any) -> Any:
        if method and args:
            _refuse_torch(args[0], method)
        arguments = signature.bind(*args, **kwargs).arguments
        if isinstance(arguments.get("axis"), Int):
            return for_each_axis(arguments["axis"], lambda axis: run({**arguments, "axis": axis}))
        return run(dict(arguments))

    return implementation


def _registering(
    targets: tuple[Any, ...],
    method: str,
    convert: Callable[[Any], Tensor],
    finish: Callable[[Any], Any],
) -> Callable[[F], F]:
    def register(function: F) -> F:
        name = targets[0].__name__ if targets else method
        implementation = _adapted(function, convert, finish, method, name)
        registry.implements(*targets)(implementation)
        if method:
            registry.method(ARRAYS, method)(implementation)
        return function

    return register


def computes(*targets: Any, method: str = "") -> Callable[[F], F]:
    """Register a function that computes values. A result of rank 0 is a scalar; `out` receives it.

    When every argument is static, NumPy's own function runs while compiling.
    """
    registry.pure(*targets)
    return _registering(targets, method, as_array, as_result)


def arranges(*targets: Any, method: str = "") -> Callable[[F], F]:
    """Register a function that makes, views or writes arrays. Its result is left as it is."""
    return _registering(targets, method, writable, lambda result: result)


def reshapes(*targets: Any, method: str = "") -> Callable[[F], F]:
    """As `arranges`, for a view of the parameter `a`. A scalar stays one if the view has rank 0."""

    def register(function: F) -> F:
        @functools.wraps(function)
        def view(a: Tensor, /, *args: Any, **kwargs: Any) -> Any:
            result = function(writable(a), *args, **kwargs)
            return as_result(result) if a.kind == "scalar" else result

        _registering(targets, method, as_array, lambda result: result)(view)
        return function

    return register
