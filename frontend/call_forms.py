"""Who can tell how a program was called: by position, by keyword, or with a default left out.

A function cannot. A decorator around it can, and so can a module's hooks.
"""

import ast
import inspect
import sys
import types
from collections.abc import Iterator
from typing import Any

from tensorscript.frontend.core import installed
from tensorscript.frontend.core.values import unwrap_script
from tensorscript.frontend.syntax.source import definition_of
from tensorscript.ir.errors import CompileError
from tensorscript.ir.inference import is_module


def shows_its_form(program: Any) -> bool:
    """Whether the user's own code looks at a call's arguments before they are bound."""
    function = program.forward if is_module(program) else program
    if not inspect.isroutine(function) and not hasattr(function, "__wrapped__"):
        function = type(function).__call__
    return any(map(_looks_at_arguments, _wrappers(function))) or any(
        map(_reads_arguments, _hooks(program))
    )


def _wrappers(function: Any) -> Iterator[Any]:
    seen = set()
    while id(function := unwrap_script(getattr(function, "__func__", function))) not in seen:
        seen.add(id(function))
        if hasattr(function, "__wrapped__"):
            yield function
            function = function.__wrapped__


def _hooks(program: Any) -> Iterator[Any]:
    if is_module(program):
        for kind in ("forward_pre_hooks", "forward_hooks"):
            yield from getattr(sys.modules["torch"].nn.modules.module, f"_global_{kind}").values()
            yield from getattr(program, f"_{kind}").values()


def _users_syntax(function: Any) -> ast.FunctionDef | ast.Lambda | None:
    """None for a library's code, which is taken to treat a keyword as it does a position."""
    if not isinstance(function, types.FunctionType):
        function = getattr(function, "__func__", type(function).__call__)
    if not isinstance(function, types.FunctionType) or installed.is_library(function.__globals__):
        return None
    try:
        node = definition_of(function).node
    except CompileError:
        return None  # the evaluator reports it, with the calls that lead there
    return node if isinstance(node, ast.FunctionDef | ast.Lambda) else None


def _reads_arguments(hook: Any) -> bool:
    if (node := _users_syntax(hook)) is None:
        return False
    names = [it.arg for it in (*node.args.posonlyargs, *node.args.args)]
    # The module comes first, and then `args`. A parameter after them may be `kwargs`.
    names = names[1 + (not isinstance(hook, types.FunctionType)) :]
    given = {*names[:-1], *names[:1], *(name for name in names if "kw" in name)}
    given |= {node.args.vararg.arg} if node.args.vararg else set()
    return any(isinstance(it, ast.Name) and it.id in given for it in ast.walk(node))


def _looks_at_arguments(wrapper: Any) -> bool:
    """False if it only hands on `*args, **kwargs` together."""
    if (node := _users_syntax(wrapper)) is None:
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
