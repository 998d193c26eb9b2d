"""Finds whether a program can tell how it was called: by position, by keyword or by default.

A function cannot. A decorator around it can, and so can a module's hooks.
"""

import ast
import contextlib
import inspect
import operator
import sys
import types
from collections.abc import Collection, Iterator

from tensorscript.frontend.core.calls import installed
from tensorscript.frontend.core.state.places import unwrap_script
from tensorscript.frontend.syntax.source.definitions import definition_of
from tensorscript.ir.errors import CompileError
from tensorscript.ir.signature.inference import is_module

_MANY_OPTIONS = 6
_GROUPS = (tuple, list, set, frozenset, dict)
# With these, a decorator finds the position of a parameter that it knows by name.
_BINDING = ("co_varnames", "bind", "bind_partial")


def shows_its_form(program: object) -> bool:
    """Whether code that is not trusted looks at a call's arguments before they are bound."""
    wrappers = (it for it in _wrappers(program) if not _is_trusted(it, program))
    hooks = (it for it in _hooks(program) if not _is_trusted(it, program))
    return any(map(_looks_at_arguments, wrappers)) or any(map(_reads_arguments, hooks))


def tells_positions(program: object, names: Collection[str]) -> bool:
    """Whether even a library's decorator may treat these parameters otherwise as keywords."""
    wrappers = (it for it in _wrappers(program) if not installed.is_built_in(_globals_of(it)))
    return any(_looks_at_arguments(it) and not _reads_only_options(it, names) for it in wrappers)


def has_library_decorator(program: object) -> bool:
    """Whether a library's decorator looks at a call's arguments before they are bound."""
    wrappers = (it for it in _wrappers(program) if not installed.is_built_in(_globals_of(it)))
    return any(_is_trusted(it, program) and _looks_at_arguments(it) for it in wrappers)


def home_of(program: object) -> dict[str, object]:
    """The globals of the function under any decorators."""
    return getattr(_unwrapped(program), "__globals__", {})


def has_many_options(program: object) -> bool:
    """Whether it is a package's function that serves many uses, of which a caller needs few."""
    function, home = _unwrapped(program), home_of(program)
    if not isinstance(function, types.FunctionType) or not installed.is_packaged(home):
        return False
    options = len(function.__defaults__ or ()) + len(function.__kwdefaults__ or ())
    takes_more = bool(function.__code__.co_flags & inspect.CO_VARKEYWORDS)
    return options >= _MANY_OPTIONS or (takes_more and installed.is_released(home))


def _unwrapped(program: object) -> object:
    function = forward_of(program)
    function = inspect.unwrap(function) if callable(function) else function
    return getattr(function, "__func__", function)


def _is_trusted(callee: object, program: object) -> bool:
    """Whether a decorator or hook is taken to treat an input alike by position or keyword."""
    home = _globals_of(callee)
    is_foreign = installed.package_of(home) != installed.package_of(home_of(program))
    is_general = installed.is_built_in(home) or is_foreign or has_many_options(program)
    return is_general and installed.is_released(home)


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


def _reads_only_options(wrapper: object, names: Collection[str]) -> bool:
    """Whether it only looks up other keywords than these, and positions by their names."""
    node, function = _syntax_of(wrapper), _function_of(wrapper)
    assert node is not None and isinstance(function, types.FunctionType)
    nodes, captured = [*ast.walk(node)], _captured_by(function)
    keys = [it.value for it in nodes if isinstance(it, ast.Constant)] + captured
    keys += [it for group in captured if isinstance(group, _GROUPS) for it in group]
    keys += [it.arg for it in node.args.kwonlyargs]
    binds = any(isinstance(it, ast.Attribute) and it.attr in _BINDING for it in nodes)
    if not binds and any(isinstance(it, str) and it in names for it in keys):
        return False
    args, kwargs = (it.arg if it else "" for it in (node.args.vararg, node.args.kwarg))
    watched = {kwargs} if binds else {args, kwargs}
    harmless = {id(it) for parent in nodes for it in _harmless_uses(parent, args, kwargs)}
    return all(id(it) in harmless for it in nodes if isinstance(it, ast.Name) and it.id in watched)


def _captured_by(function: types.FunctionType) -> list[object]:
    found = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # an empty cell
            found.append(cell.cell_contents)
    return found


def _harmless_uses(parent: ast.AST, args: str, kwargs: str) -> list[ast.expr]:
    match parent:
        case ast.Call(args=[*_, ast.Starred(ast.Name(name) as given)]) if name == args:
            keywords = [it.value for it in parent.keywords if it.arg is None]
            return [given, *keywords] if keywords else []
        case ast.Attribute(ast.Subscript(owner, ast.Constant(0)), "__class__" | "__name__"):
            return [owner]
        case (
            ast.Attribute(ast.Name(name) as table, "get" | "pop" | "setdefault")
            | ast.Subscript(ast.Name(name) as table)
            | ast.Compare(_, [ast.In() | ast.NotIn()], [ast.Name(name) as table])
        ) if name == kwargs:
            return [table]
    return []
