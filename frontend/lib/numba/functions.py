"""Calls of functions under `@njit` and `@jit`, and the small helpers that those use."""

import inspect
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from numba.core.dispatcher import Dispatcher
from numba.experimental.jitclass.base import JitClassType
from numba.stencils.stencil import StencilFunc

from tensorscript.frontend.core.control import unions
from tensorscript.frontend.core.objects import compounds
from tensorscript.frontend.core.objects.attributes import get_attribute, missing_attribute
from tensorscript.frontend.core.state import heap, readings, reads
from tensorscript.frontend.core.state.session import invoke, session
from tensorscript.frontend.core.state.values import DictObject, Union, Value, expect
from tensorscript.frontend.lib.algorithms.arranging import reversed_axes
from tensorscript.frontend.lib.numba import scalar_types
from tensorscript.frontend.lib.numba.dialect import NumbaDialect
from tensorscript.frontend.lib.numba.frozen_globals import require_same_globals
from tensorscript.frontend.lib.numba.scalar_types import (
    boxed,
    converted,
    type_of,
    unified,
)
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.memory_notes import is_contiguous
from tensorscript.frontend.staging.registry import from_source, implements, method, raw
from tensorscript.frontend.staging.stage import check
from tensorscript.frontend.staging.tensors import Tensor, is_complex
from tensorscript.frontend.syntax.functions import bind_parameters, closure_of
from tensorscript.ir.errors import CompileError

_NO_MATCH = "No matching definition for the types of the arguments"


def source_of(compiled: Any, name: str, raises_on_zero: bool) -> Callable[..., Value]:
    """What calls the Python function under this attribute, by Numba's rules."""
    reads.called(readings.numba_options, compiled)
    function = expect(types.FunctionType, get_attribute(compiled, name))
    require_same_globals(function, compiled)
    dialect = NumbaDialect(raises_on_zero)
    return raw(lambda *args, **kwargs: dialect.run(function, *args, **kwargs))


@method(Dispatcher, "__call__")
@raw
def _call(dispatcher: Any, /, *args: Value, **kwargs: Value) -> Value:
    options = dispatcher.targetoptions
    if options.get("forceobj"):
        return invoke(get_attribute(dispatcher, "py_func"), *args, **kwargs)
    if dispatcher.locals:
        raise CompileError(
            "Numba's option `locals` is not supported",
            "Cast each of those variables where it is assigned, as with `np.float32(x)`.",
        )
    run = source_of(dispatcher, "py_func", options.get("error_model") != "numpy")
    frames = session().frames
    is_from_python = not frames or frames[-1].definition.dialect is None
    args = tuple(map(unified, args))
    if is_from_python and any(map(_has_no_type, (*args, *kwargs.values()))):
        error = numba.TypingError if dispatcher._can_compile else TypeError
        raise Raises(error, "Numba cannot determine the type of an argument")
    if dispatcher._can_compile:
        result = run(*args, **kwargs)
    else:
        given = bind_parameters(closure_of(dispatcher.py_func), args, kwargs)
        result = _call_declared(run, dispatcher.nopython_signatures, given, is_from_python)
    if is_from_python and inspect.isgeneratorfunction(dispatcher.py_func):
        return invoke(_boxed_items, result)
    return boxed(result) if is_from_python else unified(result)


def _has_no_type(value: Value) -> bool:
    """Whether it is or holds a PyTorch tensor or a plain dict, which Numba does not take."""
    value = heap.resolve(value)
    if isinstance(value, tuple):
        return any(map(_has_no_type, value))
    return isinstance(value, DictObject) or (isinstance(value, Tensor) and value.kind == "torch")


@from_source
def _boxed_items(generator: Any) -> Any:
    for item in generator:
        yield boxed(item)


def _call_declared(
    run: Callable[..., Value],
    signatures: Sequence[Any],
    args: Sequence[Value],
    is_from_python: bool,
) -> Value:
    """Cast the arguments and the result, as the signature that Numba would choose says."""
    union = next((it for it in args if isinstance(it, Union)), None)
    if union is not None:
        return unions.split(
            union,
            lambda _: _call_declared(run, signatures, [*map(heap.resolve, args)], is_from_python),
        )
    chosen = _choose(signatures, args)
    for value, wanted in zip(args, chosen.args, strict=True):
        if is_from_python and isinstance(value, Tensor) and not is_complex(value):
            layout = getattr(wanted, "layout", "A")
            if layout != "A" and len(signatures) == 1:
                ordered = value if layout == "C" else reversed_axes(value)
                check(is_contiguous(ordered), TypeError, _NO_MATCH)
    result = run(*map(converted, args, chosen.args))
    return converted(result, chosen.return_type)


def _choose(signatures: Sequence[Any], args: Sequence[Value]) -> Any:
    for layout in "ACF":
        # A container, a string or a function is taken to have the type that is declared for it.
        given = [
            type_of(it, layout) or like for it, like in zip(args, signatures[0].args, strict=True)
        ]
        context = scalar_types.typing_context()
        try:
            found = context.resolve_overload("", signatures, given, {}, allow_ambiguous=False)
        except TypeError as error:
            raise Raises(TypeError, "{}", str(error)) from None
        if found is not None:
            return found
    raise Raises(TypeError, _NO_MATCH)


@implements(numba.prange)
@from_source
def _parallel_range(*args: int) -> range:
    """Independent trips run on all cores anyway."""
    return range(*args)


implements(numba.literal_unroll)(raw(lambda value: value))


@method(JitClassType, "__call__")
@method(StencilFunc, "__call__")
@raw
def _refuse(decorated: Any, /, *args: Value, **kwargs: Value) -> None:
    raise CompileError(
        "Numba's `@jitclass` and `@stencil` are not supported",
        "Use a plain class, or write the stencil with slices or loops.",
    )


@method((np.void, compounds.ndarray), "__getattr__")
@raw
def _field_as_attribute(records: Any, name: str) -> Value:
    """Only Numba lets a field be read so."""
    if session().frames[-1].definition.dialect is None or name not in (records.dtype.names or ()):
        raise missing_attribute(records, name)
    return invoke(operator.getitem, records, name)
