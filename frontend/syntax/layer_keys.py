"""Follows what tells a layer from its equals, such as its index, to the container that it is for.

A recorded call depends on each value that it reads, and `self.layer_idx` differs in every layer.
If that is only passed on and used as an index, the call depends just on the item that it finds.
So it is with `table.get(id(self))` where that finds nothing. Any other use reads the value.
"""

import ast
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from tensorscript.frontend.core.calls import installed
from tensorscript.frontend.core.memo.questions import outside
from tensorscript.frontend.core.objects import attributes, containers
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.places import Place
from tensorscript.frontend.core.state.session import PassedIndices, session
from tensorscript.frontend.core.state.values import BoundMethod, DictObject, Value
from tensorscript.frontend.staging.stage import MISSING, stage
from tensorscript.frontend.syntax import variables
from tensorscript.frontend.syntax.source.definitions import Definition, definition_of
from tensorscript.frontend.syntax.variables import frame
from tensorscript.ir.errors import CompileError
from tensorscript.ir.signature.inference import is_module

# For a call's arguments, by position or by name: where a module holds each that is followed.
Followed = dict[int | str, Place]


def follow(node: ast.expr) -> tuple[Value, Place] | None:
    """The expression's value and where a module holds it, if it is an int that can be followed.

    The caller must hand the place on, or read it.
    """
    if not stage().recorders:
        return None
    match node:
        case ast.Name(name) if name in frame().indices:
            return heap.read(frame().variables, name), frame().indices[name]
        case ast.Attribute(ast.Name(receiver), attribute):
            session().locate(node)
            place = Place(variables.load(receiver), frame().definition.mangled(attribute))
            if _is_plain_int(place):
                return outside().read_index(place), place
    return None


def _is_plain_int(place: Place) -> bool:
    cls = type(place.owner)
    return (
        is_module(place.owner)
        and type(vars(place.owner).get(place.name)) is int
        and place.key not in session().outside.state
        and not isinstance(cls.__getattribute__, types.FunctionType)
        and attributes.class_member(cls, place.name) is MISSING
    )


def finds_nothing(call: ast.Call, receiver: Value) -> bool:
    """Whether the call is `receiver.get(id(module))`, for a dict that lacks that key."""
    if not (stage().recorders and isinstance(receiver, DictObject) and receiver.cls is dict):
        return False
    match call:
        case ast.Call(
            ast.Attribute(attr="get"), [ast.Call(ast.Name("id"), [ast.Name(name)], [])], []
        ):
            if variables.load("id") is id and is_module(module := variables.load(name)):
                session().locate(call)
                entries = containers.content(receiver)
                return type(entries) is dict and outside().lacks_id(entries.keys(), module)
    return False


def argument(
    node: ast.expr, key: int | str, followed: Followed, evaluate: Callable[[ast.expr], Value]
) -> Value:
    """Evaluate a call's argument, and add it to those that are `followed` if it can be."""
    if (found := follow(node)) is None:
        return evaluate(node)
    value, followed[key] = found
    return value


@contextmanager
def passing(callee: Value, followed: Followed) -> Iterator[None]:
    """A context for a call. It reads each followed argument that the callee does not take over."""
    caller, skipped = frame(), int(isinstance(callee, BoundMethod))
    definition = _definition(callee.function if isinstance(callee, BoundMethod) else callee)
    passed = PassedIndices(definition)
    for key, place in followed.items():
        if definition is not None and (name := _parameter(definition, key, skipped)):
            passed.places[name] = place
        else:
            session().outside.read(place)
    caller.passing = passed if passed.places else None
    try:
        yield
    finally:
        caller.passing = None
        for place in () if passed.is_taken else passed.places.values():
            session().outside.read(place)


def _definition(function: Value) -> Definition | None:
    if isinstance(function, types.FunctionType) and not installed.is_built_in(function.__globals__):
        with suppress(CompileError):
            return definition_of(function)
    return None


def _parameter(definition: Definition, key: int | str, skipped: int) -> str | None:
    """The parameter that takes an argument, if it holds that throughout and no closure sees it."""
    listed = definition.node.args
    if isinstance(key, int):
        names = [it.arg for it in (*listed.posonlyargs, *listed.args)][key + skipped :][:1]
    else:
        names = [it.arg for it in (*listed.args, *listed.kwonlyargs) if it.arg == key]
    changing = definition.scope.bound | definition.scope.captured
    return next((name for name in names if name not in changing), None)
