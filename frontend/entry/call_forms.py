"""Finds whether a program can tell how it was called: by position, by keyword or by default.

A function cannot. A decorator around it can, and so can a module's hooks.
"""

import ast
import inspect
import operator
import sys
import types
from collections.abc import Collection, Iterator

from tensorscript.frontend.core.calls import installed
from tensorscript.frontend.core.state.places import unwrap_script
from tensorscript.frontend.entry.decorator_keys import Syntax, hands_on, keys_of
from tensorscript.frontend.syntax.source.definitions import definition_of
from tensorscript.ir.errors import CompileError
from tensorscript.ir.signature.inference import is_module

_MANY_OPTIONS = 6


def shows_its_form(program: object) -> bool:
    """Whether a decorator or a hook looks at a call's arguments before they are bound."""
    return any(map(_reads_arguments, _hooks(program))) or bool(_looking_wrappers(program))


def names_looked_up(program: object, names: Collection[str]) -> set[str] | None:
    """The parameters that a decorator looks for. None if it, or a hook, can tell more than that."""
    if any(map(_reads_arguments, _hooks(program))):
        return None
    keys = [keys_of(*it) for it in _looking_wrappers(program)]
    if None in keys:
        return None
    return {name for name in names for key in keys if key is not None and key.fullmatch(name)}


def _looking_wrappers(program: object) -> list[tuple[Syntax, types.FunctionType]]:
    return [
        (node, function)
        for wrapper in _wrappers(program)
        if isinstance(function := _function_of(wrapper), types.FunctionType)
        and not installed.is_built_in(function.__globals__)
        and (node := _syntax_of(function)) is not None
        and _looks_at_arguments(node, function, wrapper)
    ]


def home_of(program: object) -> dict[str, object]:
    """The globals of the function under any decorators."""
    return getattr(_unwrapped(program), "__globals__", {})


def has_many_options(program: object) -> bool:
    """Whether it is a function that serves many uses, of which a caller needs few."""
    if not isinstance(function := _unwrapped(program), types.FunctionType):
        return False
    options = len(function.__defaults__ or ()) + len(function.__kwdefaults__ or ())
    return options >= _MANY_OPTIONS


def _unwrapped(program: object) -> object:
    function = forward_of(program)
    function = inspect.unwrap(function) if callable(function) else function
    return getattr(function, "__func__", function)


def forward_of(program: object) -> object:
    """A module's `forward`, and any other program itself."""
    return operator.attrgetter("forward")(program) if is_module(program) else program


def _function_of(callee: object) -> object:
    if isinstance(callee, types.FunctionType):
        return callee
    return getattr(callee, "__func__", type(callee).__call__)


def _wrappers(program: object) -> Iterator[object]:
    function, seen = forward_of(program), set()
    if not inspect.isroutine(function) and not hasattr(function, "__wrapped__"):
        function = type(function).__call__
    while id(function := unwrap_script(getattr(function, "__func__", function))) not in seen:
        seen.add(id(function))
        if hasattr(function, "__wrapped__"):
            yield function
            function = function.__wrapped__


def _hooks(program: object) -> Iterator[object]:
    if is_module(program):
        for kind in ("forward_pre_hooks", "forward_hooks"):
            yield from getattr(sys.modules["torch"].nn.modules.module, f"_global_{kind}").values()
            yield from getattr(program, f"_{kind}").values()


def _syntax_of(callee: object) -> Syntax | None:
    if not isinstance(function := _function_of(callee), types.FunctionType):
        return None
    try:
        node = definition_of(function).node
    except CompileError:
        return None  # the evaluator reports it, with the calls that lead there
    return node if isinstance(node, ast.FunctionDef | ast.Lambda) else None


def _reads_arguments(hook: object) -> bool:
    if (node := _syntax_of(hook)) is None:
        return False
    names = [it.arg for it in (*node.args.posonlyargs, *node.args.args)]
    # The module comes first, and then `args`. A parameter after them may be `kwargs`.
    names = names[1 + (not isinstance(hook, types.FunctionType)) :]
    given = {*names[:-1], *names[:1], *(name for name in names if "kw" in name)}
    given |= {node.args.vararg.arg} if node.args.vararg else set()
    return any(isinstance(it, ast.Name) and it.id in given for it in ast.walk(node))


def _looks_at_arguments(node: Syntax, wrapper: types.FunctionType, owner: object) -> bool:
    """False if it only hands on `*args, **kwargs` together, to what cannot tell their form."""
    spec = node.args
    if spec.vararg is None or spec.kwarg is None or spec.defaults or spec.kwonlyargs:
        return True
    names = spec.vararg.arg, spec.kwarg.arg
    uses = sum(isinstance(it, ast.Name) and it.id in names for it in ast.walk(node))
    return uses != 2 * sum(hands_on(it, node, wrapper, owner) for it in ast.walk(node))
