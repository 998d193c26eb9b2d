"""Finds whether a program can tell how it was called: by position, by keyword or by default.

A function cannot. A decorator around it can, and so can a module's hooks.
"""

import ast
import inspect
import operator
import sys
import types
from collections.abc import Iterator

from tensorscript.frontend.core.calls import installed
from tensorscript.frontend.core.state.places import unwrap_script
from tensorscript.frontend.syntax.source.definitions import definition_of
from tensorscript.ir.errors import CompileError
from tensorscript.ir.signature.inference import is_module


def shows_its_form(program: object) -> bool:
    """Whether the user's own code looks at a call's arguments before they are bound."""
    wrappers = (it for it in _wrappers(program) if not installed.is_library(_globals_of(it)))
    hooks = (it for it in _hooks(program) if not installed.is_library(_globals_of(it)))
    return any(map(_looks_at_arguments, wrappers)) or any(map(_reads_arguments, hooks))


def has_library_decorator(program: object) -> bool:
    """Whether a library's decorator looks at a call's arguments before they are bound.

    It is taken to treat an input alike by position or keyword.
    """
    wrappers = (it for it in _wrappers(program) if installed.is_third_party(_globals_of(it)))
    return any(map(_looks_at_arguments, wrappers))


def forward_of(program: object) -> object:
    """A module's `forward`, and any other program itself."""
    return operator.attrgetter("forward")(program) if is_module(program) else program


def _function_of(callee: object) -> object:
    if isinstance(callee, types.FunctionType):
        return callee
    return getattr(callee, "__func__", type(callee).__call__)


def _globals_of(callee: object) -> dict[str, object]:
    return getattr(_function_of(callee), "__globals__", {})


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


def _syntax_of(callee: object) -> ast.FunctionDef | ast.Lambda | None:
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


def _looks_at_arguments(wrapper: object) -> bool:
    """False if it only hands on `*args, **kwargs` together."""
    if (node := _syntax_of(wrapper)) is None:
        return False
    spec = node.args
    if spec.vararg is None or spec.kwarg is None or spec.defaults or spec.kwonlyargs:
        return True
    names = spec.vararg.arg, spec.kwarg.arg
    uses = sum(isinstance(it, ast.Name) and it.id in names for it in ast.walk(node))
    handed_on = sum(
        isinstance(it, ast.Call)
        and [ast.unparse(part) for part in (*it.args[-1:], *it.keywords)]
        == [f"*{names[0]}", f"**{names[1]}"]
        for it in ast.walk(node)
    )
    return uses != 2 * handed_on
