"""Calls of NumPy's functions: the stand-in for numbers or for compound dtypes, else its source."""

import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorscript.frontend.core.calls import folding, installed, probing, stand_ins
from tensorscript.frontend.core.calls.families import family_of
from tensorscript.frontend.core.calls.stand_ins import Arguments, Keywords
from tensorscript.frontend.core.control import paths, unions
from tensorscript.frontend.core.objects import containers
from tensorscript.frontend.core.objects.compounds import Compound, CompoundDtype
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.session import invoke, session
from tensorscript.frontend.core.state.values import ListObject, Union, Value
from tensorscript.frontend.staging import registry
from tensorscript.frontend.staging.exceptions import Misfit, NeedsStatic
from tensorscript.frontend.staging.packages import stands_in_for_numpy
from tensorscript.frontend.staging.stage import MISSING
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.errors import CompileError

# Compiled code has no subclasses of `ndarray`, and NumPy has no other devices.
_NEUTRAL: dict[str, tuple[object, ...]] = {"subok": (True, False), "device": ("cpu", None)}
_DISPATCHER = type(np.sum)


def call_stand_ins(
    function: Any,
    name: str,
    implementations: Sequence[Callable[..., Value]],
    args: Arguments,
    kwargs: Keywords,
) -> Value:
    """`probing.call_implementations`, with what NumPy's functions have beside their stand-ins."""
    if not stands_in_for_numpy(implementations[0].__module__):
        return probing.call_implementations(function, name, implementations, args, kwargs)
    if _has_compound((*args, *kwargs.values())):
        return _call_for_compounds(function, name, args, kwargs)
    is_pure = callable(function) and family_of(implementations[0]).may_be_probed
    try:
        result = probing.call_implementations(function, name, implementations, args, kwargs)
    except CompoundDtype as refusal:
        if refusal.chain:
            raise
        return _call_for_compounds(function, name, args, kwargs)
    except Misfit as refusal:
        if refusal.chain:
            raise
        needed = {key: it for key, it in kwargs.items() if not _is_neutral(function, key, it)}
        if len(needed) < len(kwargs):
            return call_stand_ins(function, name, implementations, args, needed)
        return call_source(function, args, kwargs, refusal)
    if is_pure and not isinstance(implementations[0], registry.SourceStandIn):
        return _noted(result, function, args, kwargs)
    return result


def _noted(result: Value, function: Any, args: Arguments, kwargs: Keywords) -> Value:
    """A library decides by small arrays of shapes and ranks, so its tests are answered at once."""
    caller = session().frames[-1].definition if session().frames else None
    is_test = isinstance(result, Tensor) and result.kind == "scalar" and result.known is None
    home = caller.globals if is_test and caller is not None and not caller.is_ours else None
    if home is not None and (installed.is_built_in(home) or installed.is_packaged(home)):
        known = folding.fold(function, args, kwargs)
        return result if known is MISSING else known
    folding.note(result, function, args, kwargs)
    return result


def _is_neutral(function: Any, keyword: str, value: Value) -> bool:
    """Whether the call means the same without this argument."""
    try:
        parameter = inspect.signature(function).parameters.get(keyword)
    except (TypeError, ValueError):
        parameter = None
    harmless = (*_NEUTRAL.get(keyword, ()), *([parameter.default] if parameter else ()))
    value = heap.resolve(value)
    return any(it is value or (type(it) is type(value) is str and it == value) for it in harmless)


def has_source(function: object) -> bool:
    return isinstance(function, _DISPATCHER) and isinstance(_source(function), types.FunctionType)


def _source(function: Any) -> Any:
    return function._implementation


def call_source(
    function: object, args: Arguments, kwargs: Keywords, refusal: CompileError
) -> Value:
    """Compile NumPy's own Python. If that fails too, the refusal of the function says more."""
    if not has_source(function):
        raise refusal
    try:
        return paths.tentatively(lambda: invoke(_source(function), *args, **kwargs))
    except NeedsStatic:
        raise
    except CompileError:
        raise refusal from None


def _has_compound(values: tuple[Value, ...]) -> bool:
    for value in values:
        if isinstance(value, Union):
            value = tuple(heap.live_options(value).values())
        elif isinstance(value, ListObject):
            value = containers.content(value)
        if isinstance(value, Compound) or (isinstance(value, tuple) and _has_compound(value)):
            return True
    return False


def _call_for_compounds(function: Any, name: str, args: Arguments, kwargs: Keywords) -> Value:
    if (union := unions.first_union((*args, *kwargs.values()))) is not None:
        return unions.split(union, lambda _: invoke(function, *args, **kwargs))
    found = registry.FOR_COMPOUNDS.get(name) or registry.FOR_COMPOUNDS.get(name.rpartition(".")[2])
    if found is None:
        raise CompileError(
            f"{name} is not supported for structured arrays, dates or durations",
            'Apply it to one field, or to the counts that `.astype("int64")` gives.',
        )
    return stand_ins.call_implementations(name, found, args, kwargs)
