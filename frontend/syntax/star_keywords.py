"""Calls with `**entries`, whose names may be known only at run time.

Each parameter that such a dict could fill is looked up in it, and otherwise gets its default.
"""

import inspect
import sys
import types
from dataclasses import dataclass
from typing import Any

from tensorscript.frontend import markers
from tensorscript.frontend.core.objects import attributes, containers
from tensorscript.frontend.core.state.session import invoke, session
from tensorscript.frontend.core.state.values import (
    BoundMethod,
    BuiltinMethod,
    Closure,
    DictObject,
    Instance,
    ListObject,
    Value,
    expect,
    python_type,
    type_name,
)
from tensorscript.frontend.staging import registry
from tensorscript.frontend.staging.exceptions import NeedsStatic, Raises
from tensorscript.frontend.staging.registry import SourceStandIn, from_source
from tensorscript.frontend.staging.stage import tick
from tensorscript.frontend.syntax.source.definitions import definition_of
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.inference import is_module


@dataclass(frozen=True)
class _Unnamed:
    """Keyword arguments with run-time names. They travel under a name that no parameter has."""

    table: DictObject


def keywords(mapping: Value) -> dict[str, Value]:
    """What `**mapping` adds to a call's keyword arguments."""
    is_container = isinstance(mapping, DictObject | ListObject | tuple | str)
    if is_container and not hasattr(python_type(mapping), "keys"):
        noun = "Value" if sys.version_info >= (3, 15) else "argument"
        raise Raises(TypeError, "{} after ** must be a mapping, not {}", noun, type_name(mapping))
    table = mapping if isinstance(mapping, DictObject) else invoke(dict, mapping)
    if not isinstance(table, DictObject):
        raise NeedsStatic("the names in `**`")
    entries = containers.content(table)
    if not isinstance(entries, dict):
        is_empty = entries.spec.key == specs.NEVER
        return {} if is_empty else {f"**{tick()}": _Unnamed(table)}
    named = {name: value for name, value in entries.items() if isinstance(name, str)}
    if len(named) < len(entries):
        raise Raises(TypeError, "keywords must be strings")
    return named


def gathered(extra: dict[str, Value]) -> DictObject:
    """The dict that a `**` parameter gets."""
    if not has_unnamed(extra):
        return containers.new_dict(extra)
    made = containers.new_dict({})
    for name, value in extra.items():
        table = value.table if isinstance(value, _Unnamed) else containers.new_dict({name: value})
        invoke(_add_keywords, made, table)
    return made


def has_unnamed(kwargs: dict[str, Value]) -> bool:
    return any(type(value) is _Unnamed for value in kwargs.values())


@from_source
def _add_keywords(made: dict[str, Any], table: dict[Any, Any]) -> None:
    for name, value in table.items():
        if not isinstance(name, str):
            raise TypeError("keywords must be strings")
        if name in made:
            raise TypeError(f"got multiple values for the keyword argument '{name}'")
        made[name] = value


@from_source
def _argument(table: dict[str, Any], name: str, default: Any) -> Any:
    if name in table:
        return table[name]
    if default is _REQUIRED:
        raise TypeError(f"the call is missing the argument '{name}'")
    return default


@from_source
def _others(table: Any, taken: tuple[str, ...], given: tuple[str, ...], is_open: bool) -> Any:
    """The entries that no parameter has taken."""
    rest = {}
    for name in table:
        if name in given:
            raise TypeError(f"got multiple values for the argument '{name}'")
        if name not in taken:
            if not is_open:
                raise TypeError(f"got an unexpected keyword argument '{name}'")
            rest[name] = table[name]
    return rest


_REQUIRED = inspect.Parameter.empty


def _source_of(callee: Value) -> tuple[Closure, int] | None:
    """The function that gets the call's arguments, and how many it gets before them."""
    if isinstance(callee, Closure):
        return callee, 0
    if isinstance(callee, types.FunctionType):
        return _closure(callee), 0
    if isinstance(callee, BuiltinMethod) and len(callee.implementations) == 1:
        (stand_in,) = callee.implementations
        return _source_of(stand_in.function) if isinstance(stand_in, SourceStandIn) else None
    if isinstance(callee, Instance) or is_module(callee):
        return _source_of(attributes.special_method(callee, "__call__"))
    inner = None
    if isinstance(callee, BoundMethod):
        inner = _source_of(callee.function)
    elif isinstance(callee, types.MethodType):
        inner = _source_of(callee.__func__)
    elif isinstance(callee, type) and not inspect.isfunction(callee.__new__):
        inner = _source_of(attributes.class_member(callee, "__init__"))
    return inner and (inner[0], inner[1] + 1)


def _closure(function: types.FunctionType) -> Closure:
    outside = session().outside
    outside.watch_function(function)
    definition = definition_of(function)
    is_replaced = id(function) in registry.FUNCTIONS or markers.marker_of(function)
    if definition.node.args.kwarg and is_replaced:
        raise NeedsStatic("the names in `**`")
    named = {name: outside.lift(it) for name, it in (function.__kwdefaults__ or {}).items()}
    return Closure(definition, (), outside.lift(function.__defaults__ or ()), (*named.items(),))


def by_parameter(callee: Value, count: int, kwargs: dict[str, Value]) -> dict[str, Value]:
    """The keyword arguments by the callee's parameters, for a call with `count` others."""
    if (found := _source_of(callee)) is None:
        raise NeedsStatic("the names in `**`")
    closure, listed = found[0], found[0].definition.node.args
    positional = [it.arg for it in (*listed.posonlyargs, *listed.args)]
    defaults = dict(zip(reversed(positional), reversed(closure.defaults), strict=False))
    defaults |= closure.keyword_defaults
    known = {name: it for name, it in kwargs.items() if not isinstance(it, _Unnamed)}
    tables = {name: it for name, it in kwargs.items() if name not in known}
    table = expect(_Unnamed, *tables.values()).table if len(tables) == 1 else gathered(tables)
    given = (*positional[len(listed.posonlyargs) : count + found[1]], *known)
    taken = tuple(it.arg for it in (*listed.args, *listed.kwonlyargs) if it.arg not in given)
    is_open = listed.kwarg is not None
    rest = expect(DictObject, invoke(_others, table, taken, given, is_open))
    for name in taken:
        known[name] = invoke(_argument, table, name, defaults.get(name, _REQUIRED))
    return known | keywords(rest) if is_open else known
