"""Calls of stand-ins, and of pure functions, which simply run when compiling."""

import collections
import inspect
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache, lru_cache, partial
from typing import TypeGuard, TypeVar, overload

import numpy as np

from tensorscript.frontend.core.calls.devices import note_device_operands
from tensorscript.frontend.core.control import paths, unions
from tensorscript.frontend.core.objects import containers, foreign_arrays, set_order
from tensorscript.frontend.core.objects.compounds import COMPOUNDS, Compound
from tensorscript.frontend.core.state import heap, limits, reads
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import (
    Bundle,
    Complex,
    DictObject,
    Instance,
    ListObject,
    Opaque,
    Union,
    Unusable,
    Value,
    expect,
    is_static,
    map_tuple,
    python_type,
    type_name,
)
from tensorscript.frontend.staging import prims
from tensorscript.frontend.staging.exceptions import (
    Misfit,
    NeedsStatic,
    NoOverload,
    Raises,
    Restart,
)
from tensorscript.frontend.staging.lists import RunTimeList
from tensorscript.frontend.staging.numbers import Bool
from tensorscript.frontend.staging.packages import stands_in_for_python
from tensorscript.frontend.staging.registry import SourceStandIn
from tensorscript.frontend.staging.sizes import Size
from tensorscript.frontend.staging.tensors import Tensor
from tensorscript.ir.errors import CompileError
from tensorscript.ir.objects.awaitables import Awaitable
from tensorscript.ir.objects.compound_arrays import columns_of, is_compound
from tensorscript.ir.signature.inference import tensor_spec
from tensorscript.ir.signature.marshal import is_torch_tensor
from tensorscript.ir.signature.torch_arrays import array_of

Arguments = Sequence[Value]
Keywords = dict[str, Value]
T = TypeVar("T")
_AS_THEY_ARE = frozenset({type(None), bool, int, float, str, Tensor})


def usable(value: Value) -> Value:
    if type(value) is Unusable:
        stepped = session().speculation.stepped
        if value.iterator_origin is not None and value.iterator_origin not in stepped:
            stepped.add(value.iterator_origin)
            raise Restart(None)
        session().speculation.pool(value.ring_origins)
        raise CompileError(value.reason, value.hint)
    return heap.resolve(value) if type(value) is Union else value


def to_library(value: Value) -> Value:
    """The evaluator's value in the form that a stand-in takes."""
    value = usable(value)
    if isinstance(value, tuple):
        return map_tuple(to_library, value)
    if isinstance(value, slice):
        return slice(*map(to_library, (value.start, value.stop, value.step)))
    if isinstance(value, Bundle) and value.IS_TENSOR and Union in map(type, value.parts()):
        return type(value)(*map(heap.resolve, value.parts()))
    if isinstance(value, Instance) and value.cls is collections.deque:
        value = session().invoke(list, value)
    if not isinstance(value, ListObject | DictObject):
        return value
    items = containers.content(value)
    if isinstance(items, tuple):
        return (tuple if value.cls is tuple else list)(map(to_library, items))
    if isinstance(items, dict):
        if issubclass(value.cls, set | frozenset):
            return set_order.python_set(value.cls, items)
        return {k: to_library(v) for k, v in items.items()}
    return items if isinstance(items, RunTimeList) else value


def from_library(value: Value, origin: Hashable = None) -> Value:
    """The evaluator's value for what a stand-in has made."""
    if (cls := type(value)) in _AS_THEY_ARE:
        return value
    if isinstance(value, tuple):
        return map_tuple(lambda item: from_library(item, origin), value)
    if cls in (list, dict, set, frozenset):
        origin = origin or session().site()
        inner = origin, "item"
        if isinstance(value, list):
            return containers.new_list([from_library(item, inner) for item in value], list, origin)
        if isinstance(value, set | frozenset):
            return containers.new_dict(set_order.entries_of(value), cls, origin)
        entries = {k: from_library(v, inner) for k, v in expect(dict, value).items()}
        return containers.new_dict(entries, cls, origin)
    if isinstance(value, RunTimeList):
        made = containers.list_of(value)
        # A new list that the program goes on to give other types is made again, to hold them.
        is_too_narrow = value.spec.origin is None and made.origin in session().speculation.items
        return session().invoke(list, made) if is_too_narrow else made
    if isinstance(value, np.generic | np.ndarray) or is_torch_tensor(value):
        spec = tensor_spec(value)
        if isinstance(value, np.generic | np.ndarray) and is_compound(value):
            return COMPOUNDS[cls](value.dtype, tuple(map(from_library, columns_of(value))))
        if spec is None:
            raise CompileError(f"values of dtype {value.dtype} are not supported")
        return prims.constant(
            value if isinstance(value, np.generic | np.ndarray) else array_of(value), spec.kind
        )
    return value


class _NotStatic(Exception):
    pass


def _concrete(value: Value) -> Value:
    value = heap.resolve(value)
    if isinstance(value, Tensor) and value.known is not None:
        return value.known
    if isinstance(value, Compound) and value.is_time and value.counts.known is not None:
        return value.counts.known.view(value.dtype)
    if isinstance(value, Complex):
        value = complex(*expect(tuple, _concrete((value.real, value.imag))))
    if isinstance(value, tuple):
        known = map_tuple(_concrete, value)
        return python_type(known)(known) if isinstance(known, Size) else known
    if isinstance(value, ListObject | DictObject):
        items = containers.content(value)
        if isinstance(items, tuple):
            return value.cls(map(_concrete, items))
        if isinstance(items, dict) and value.cls in (set, frozenset):
            return set_order.python_set(value.cls, items)
        if isinstance(items, dict) and value.cls is dict:
            return {key: _concrete(item) for key, item in items.items()}
    # A loop over a long range is quicker in native code than now.
    is_long = isinstance(value, range) and bool(value[limits.MOST_CONSTANT_SIZE :])
    if is_long or not is_static(value) or isinstance(value, Unusable):
        raise _NotStatic
    return value


def concrete_arguments(args: Arguments, kwargs: Keywords) -> tuple[Arguments, Keywords] | None:
    """The Python objects that the arguments are, if they are all known."""
    try:
        return [_concrete(arg) for arg in args], {k: _concrete(v) for k, v in kwargs.items()}
    except _NotStatic:
        return None


@overload
def run_now(
    function: Callable[..., Iterator[T]], args: Arguments, kwargs: Keywords
) -> tuple[T, ...]: ...
@overload
def run_now(function: Callable[..., T], args: Arguments, kwargs: Keywords) -> T: ...
def run_now(function: Callable[..., Value], args: Arguments, kwargs: Keywords) -> Value:
    """Run a pure function when compiling. What it raises is raised at run time."""
    limits.require_small_constant(function, args)
    note_device_operands(function, args)
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            result = function(*args, **kwargs)
            result = tuple(result) if isinstance(result, Iterator) else result
    except Exception as error:
        reads.note_call(function, args, kwargs, error)
        raise Raises.like(error) from None
    reads.note_call(function, args, kwargs, result)
    return result


@cache
def _signature(implementation: Callable[..., Value]) -> inspect.Signature:
    return inspect.signature(implementation)


@lru_cache(maxsize=4096)
def _misfit(implementation: Callable[..., Value], count: int, /, *names: str) -> str | None:
    """Why it cannot take so many arguments and these keywords, if it cannot."""
    try:
        _signature(implementation).bind(*range(count), **dict.fromkeys(names))
    except TypeError as error:
        return str(error)
    return None


def call_implementations(
    name: str, implementations: Sequence[Callable[..., Value]], args: Arguments, kwargs: Keywords
) -> Value:
    """Call the first implementation that takes the arguments."""
    reasons = []
    for implementation in implementations:
        if (misfit := _misfit(implementation, len(args), *kwargs)) is not None:
            reasons.append((implementation, misfit))
            continue
        try:
            if isinstance(implementation, SourceStandIn):
                return session().invoke(implementation, *args, **kwargs)
            is_raw = _takes_raw_values(implementation)
            union = None if is_raw else unions.first_union((*args, *kwargs.values()))
            if union is not None:
                # Each option may fit another implementation.
                return unions.split(
                    union, lambda _: call_implementations(name, implementations, args, kwargs)
                )
            return call_directly(implementation, args, kwargs)
        except NoOverload as error:
            if error.chain:
                raise
            reasons.append((implementation, error.reason))
    given = [*map(_shown, args), *(f"{key}={_shown(value)}" for key, value in kwargs.items())]
    candidates = "\n".join(f"  {name}{_plain_signature(f)}: {why}" for f, why in reasons)
    raise Misfit(f"cannot compile {name}({', '.join(given)})", f"Its forms are:\n{candidates}")


def _shown(value: Value) -> str:
    value = heap.resolve(value)
    return "a union" if isinstance(value, Union) else type_name(value)


def _plain_signature(implementation: Callable[..., Value]) -> inspect.Signature:
    found = _signature(implementation)
    parameters = [p.replace(annotation=p.empty) for p in found.parameters.values()]
    return found.replace(parameters=parameters, return_annotation=found.empty)


def _takes_raw_values(function: Callable[..., Value]) -> bool:
    return getattr(function, "takes_raw_values", False)


def call_directly(function: Callable[..., Value], args: Arguments, kwargs: Keywords) -> Value:
    """Run a stand-in's code when compiling, on staged values."""
    if _takes_raw_values(function):
        return function(*map(usable, args), **{key: usable(v) for key, v in kwargs.items()})
    if (union := unions.first_union((*args, *kwargs.values()))) is not None:
        return unions.split(union, lambda _: call_directly(function, args, kwargs))
    plain = [_settled_flag(to_library(arg)) for arg in args]
    named = {key: _settled_flag(to_library(value)) for key, value in kwargs.items()}
    if _has_awaitable([*plain, *named.values()]) and _is_for_tensors(function):
        named = {key: _awaited(value) for key, value in named.items()}
        return call_directly(function, [*map(_awaited, plain)], named)
    foreign = next(filter(_is_foreign_array, (*plain, *named.values())), None)
    if foreign is not None and _is_for_tensors(function):
        raise foreign_arrays.refusal(python_type(foreign))
    flag = next((value for value in (*plain, *named.values()) if isinstance(value, Bool)), None)
    if flag is None:
        return from_library(function(*plain, **named))
    try:
        return paths.tentatively(lambda: from_library(function(*plain, **named)))
    except NeedsStatic:
        # The function needs to know a staged flag, so it gets each value of it in a branch.
        again = partial(call_directly, function, args, kwargs)
        return paths.branch(flag, again, again)


def _is_for_tensors(function: Callable[..., Value]) -> bool:
    """Such a function takes an awaitable as its result. Python's own may only store it."""
    return not stands_in_for_python(getattr(function, "__module__", ""))


def _is_foreign_array(value: Value) -> bool:
    return isinstance(value, Opaque) and foreign_arrays.is_foreign(python_type(value))


def _is_plain_sequence(value: Value) -> TypeGuard[list[Value] | tuple[Value, ...]]:
    return type(value) in (list, tuple)


def _has_awaitable(value: Value) -> bool:
    if _is_plain_sequence(value):
        return any(map(_has_awaitable, value))
    return isinstance(value, Instance) and value.cls is Awaitable


def _awaited(value: Value) -> Value:
    if _is_plain_sequence(value):
        return from_library(type(value)(map(_awaited, value)))
    return session().invoke(Awaitable.wait, value) if _has_awaitable(value) else from_library(value)


def _settled_flag(value: Value) -> Value:
    return paths.decided(value) if isinstance(value, Bool) else value
