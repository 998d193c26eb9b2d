"""Which names a function binds, which it shares with inner functions, and which it inherits."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

Function = ast.FunctionDef | ast.Lambda
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
# The one parameter of a comprehension's function: its outermost iterable.
ITERABLE = ".0"


def parameter_names(function: Function) -> list[str]:
    """The names of a function's parameters, in the order of `inspect.signature`."""
    found = function.args
    listed = [*found.posonlyargs, *found.args, found.vararg, *found.kwonlyargs, found.kwarg]
    return [argument.arg for argument in listed if argument is not None]


def body_of(function: Function) -> list[ast.stmt]:
    if isinstance(function, ast.FunctionDef):
        return function.body
    if "_body" not in vars(function):
        vars(function)["_body"] = [ast.copy_location(ast.Return(function.body), function.body)]
    body: list[ast.stmt] = vars(function)["_body"]
    return body


def as_generator(node: Comprehension) -> ast.FunctionDef:
    """The generator function that yields a comprehension's items, or its key and value pairs."""
    if "_generator" not in vars(node):
        is_dict = isinstance(node, ast.DictComp)
        item = (
            ast.Tuple([node.key, node.value], ast.Load())
            if isinstance(node, ast.DictComp)
            else node.elt
        )
        body: ast.stmt = ast.Expr(ast.Yield(item))
        for clause in reversed(node.generators):
            for condition in reversed(clause.ifs):
                body = ast.If(condition, [body], [])
            source = ast.Name(ITERABLE, ast.Load()) if clause is node.generators[0] else clause.iter
            body = ast.For(clause.target, source, [body], [])
        assigned = [n.target.id for n in ast.walk(node) if isinstance(n, ast.NamedExpr)]
        arguments = ast.arguments([], [ast.arg(ITERABLE)], None, [], [], None, [])
        name = "<dictcomp>" if is_dict else "<comprehension>"
        function = ast.FunctionDef(name, arguments, [ast.Nonlocal(assigned), body], [])
        vars(node)["_generator"] = ast.fix_missing_locations(ast.copy_location(function, node))
    generator: ast.FunctionDef = vars(node)["_generator"]
    return generator


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes that run in this scope. An inner function appears, but not its body."""
    pending = list(roots)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, Function):
            pending += [*node.args.defaults, *filter(None, node.args.kw_defaults)]
            pending += getattr(node, "decorator_list", [])
        elif isinstance(node, Comprehension):
            pending.append(node.generators[0].iter)
            pending += [n.target for n in ast.walk(node) if isinstance(n, ast.NamedExpr)]
        elif isinstance(node, ast.AnnAssign):
            pending += filter(None, [node.target, node.value])
        else:
            pending += ast.iter_child_nodes(node)


def bound_names(roots: Iterable[ast.AST]) -> list[str]:
    names: list[str | None] = []
    for node in own_nodes(roots):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.append(node.id)
        elif isinstance(node, ast.alias):
            names.append(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.MatchMapping):
            names.append(node.rest)
        elif isinstance(
            node, ast.FunctionDef | ast.ClassDef | ast.ExceptHandler | ast.MatchAs | ast.MatchStar
        ):
            names.append(node.name)
    return sorted({name for name in names if name is not None})


def read_names(roots: Iterable[ast.AST]) -> set[str]:
    names = set()
    for node in own_nodes(roots):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            names.add(node.target.id)
    return names


@dataclass(frozen=True)
class Scope:
    """The names of one function: its own, those that inner functions capture, and outer ones."""

    local: frozenset[str]
    # Local names that inner functions use, which therefore live in cells.
    captured: frozenset[str]
    # Names that it or an inner function takes from an enclosing function, or from the globals.
    outer: frozenset[str]
    is_generator: bool


def scope_of(function: Function) -> Scope:
    if "_scope" not in vars(function):
        vars(function)["_scope"] = _analyse(function)
    scope: Scope = vars(function)["_scope"]
    return scope


def _analyse(function: Function) -> Scope:
    body = body_of(function)
    nodes = list(own_nodes(body))
    declared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    inherited = {name for node in nodes if isinstance(node, ast.Nonlocal) for name in node.names}
    local = {*parameter_names(function), *bound_names(body)} - declared - inherited
    inner = [as_generator(node) for node in nodes if isinstance(node, Comprehension)]
    functions = [*inner, *(node for node in nodes if isinstance(node, Function))]
    wanted = {name for nested in functions for name in scope_of(nested).outer}
    used = read_names(body) | wanted | inherited
    if "super" in used:
        used.add("__class__")
    return Scope(
        frozenset(local),
        frozenset(local & wanted),
        frozenset(used - local - declared),
        any(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes),
    )
