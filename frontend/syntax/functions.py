"""Calls a function by evaluating its body in a new frame."""

import ast
import types
from collections.abc import Callable, Sequence

from tensorscript.frontend.core.control import paths
from tensorscript.frontend.core.state import limits
from tensorscript.frontend.core.state.session import CallFrame, Label, session
from tensorscript.frontend.core.state.values import Closure, Value, Variables
from tensorscript.frontend.staging.exceptions import PathEnded, Raises
from tensorscript.frontend.staging.stage import MISSING, stage
from tensorscript.frontend.syntax import star_keywords, variables
from tensorscript.frontend.syntax.source.definitions import definition_of
from tensorscript.frontend.syntax.statements import run_block
from tensorscript.ir.signature.inference import is_module


def closure_of(function: types.FunctionType) -> Closure:
    lift, name = session().outside.lift, function.__name__
    session().outside.watch_function(function)
    defaults = lift(function.__defaults__ or (), name)
    keywords = lift(tuple((function.__kwdefaults__ or {}).items()), name)
    assert isinstance(defaults, tuple) and isinstance(keywords, tuple)
    return Closure(definition_of(function), function.__closure__ or (), defaults, keywords)


def bind_parameters(
    closure: Closure, args: Sequence[Value], kwargs: dict[str, Value]
) -> tuple[Value, ...]:
    """One value for each of `definition.parameters`, or Python's TypeError."""
    spec: ast.arguments = closure.definition.node.args

    def wrong(problem: str, detail: int | str) -> Raises:
        return Raises(TypeError, "{}() " + problem, closure.definition.name, detail)

    positional = [parameter.arg for parameter in (*spec.posonlyargs, *spec.args)]
    if len(args) > len(positional) and spec.vararg is None:
        raise wrong("takes at most {} positional arguments", len(positional))
    found = dict(zip(positional, args, strict=False))
    extra: dict[str, Value] = {}
    by_name = {parameter.arg for parameter in (*spec.args, *spec.kwonlyargs)}
    for name, value in kwargs.items():
        if name in by_name and name in found:
            raise wrong("got multiple values for the argument '{}'", name)
        if name not in by_name and spec.kwarg is None:
            raise wrong("got an unexpected keyword argument '{}'", name)
        (found if name in by_name else extra)[name] = value
    defaults = dict(zip(reversed(positional), reversed(closure.defaults), strict=False))
    found = {**defaults, **dict(closure.keyword_defaults), **found}
    if spec.vararg is not None:
        found[spec.vararg.arg] = tuple(args[len(positional) :])
    if spec.kwarg is not None:
        found[spec.kwarg.arg] = star_keywords.gathered(extra)
    for name in closure.definition.parameters:
        if found.get(name, MISSING) is MISSING:
            raise wrong("is missing the argument '{}'", name)
    return tuple(found[name] for name in closure.definition.parameters)


def _new_frame(closure: Closure, arguments: tuple[Value, ...]) -> CallFrame:
    here, definition = session(), closure.definition
    caller = here.frames[-1] if here.frames else None
    cells = dict(zip(definition.free, closure.cells, strict=True))
    site = hash(here.site())
    cells |= {name: variables.new_cell((site, name)) for name in sorted(definition.scope.captured)}
    path = caller.module_path if caller else ""
    if arguments and is_module(arguments[0]):
        path = here.outside.name(arguments[0], path)
    place = here.user_place()
    storage = Variables(dict, None)
    frame = CallFrame(
        definition, storage, cells, arguments, stage().node, site, path, place, definition.node
    )
    if caller is not None and caller.passing and caller.passing.definition is definition:
        frame.indices, caller.passing.is_taken = caller.passing.places, True
    return frame


def run_function(
    closure: Closure, arguments: tuple[Value, ...], on_yield: Callable[[Value], Value] | None = None
) -> Value:
    limits.require_room_for_call()
    returned, budget = Label(), limits.Inlining()
    frame = _new_frame(closure, arguments)
    frame.labels, frame.on_yield = {"on_return": returned}, on_yield

    def run() -> None:
        for name, value in zip(closure.definition.parameters, arguments, strict=True):
            variables.bind(name, value)
        run_block(closure.definition.body)

    session().frames.append(frame)
    try:
        paths.arrive(returned, run)
        budget.call_ended()
        return paths.resume(returned)
    except PathEnded:
        raise
    except RecursionError:
        raise limits.too_deep(session().chain()) from None
    except Exception as error:
        session().note_chain(error)
        raise
    finally:
        session().frames.pop()
        session().locate()
