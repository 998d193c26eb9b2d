"""Which names a function binds, which it shares with inner functions, and which it inherits."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass
from typing import get_args

Function = ast.FunctionDef | ast.Lambda
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
# The one parameter of a comprehension's function: its outermost iterable.
ITERABLE = ".0"
_LEAVES = frozenset({ast.Name, ast.Constant})
_WITH_OWN_SCOPE = frozenset({*get_args(Function), *get_args(Comprehension)})
_BINDING_A_NAME = ast.FunctionDef, ast.ClassDef, ast.ExceptHandler, ast.MatchAs, ast.MatchStar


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
        assigned = [n.target.id for n in all_nodes([node]) if isinstance(n, ast.NamedExpr)]
        arguments = ast.arguments([], [ast.arg(ITERABLE)], None, [], [], None, [])
        name = "<dictcomp>" if is_dict else "<comprehension>"
        function = ast.FunctionDef(name, arguments, [ast.Nonlocal(assigned), body], [])
        vars(node)["_generator"] = ast.fix_missing_locations(ast.copy_location(function, node))
    generator: ast.FunctionDef = vars(node)["_generator"]
    return generator


def _add_children(node: ast.AST, found: list[ast.AST]) -> None:
    for field in node._fields:
        value = getattr(node, field, None)
        if type(value) is list:
            found += [item for item in value if isinstance(item, ast.AST)]
        elif field != "ctx" and isinstance(value, ast.AST):
            found.append(value)


def all_nodes(roots: Iterable[ast.AST]) -> list[ast.AST]:
    """What `ast.walk` gives, less the contexts, and several times sooner."""
    found = list(roots)
    for node in found:
        if type(node) not in _LEAVES:
            _add_children(node, found)
    return found


def own_nodes(roots: Iterable[ast.AST]) -> list[ast.AST]:
    """The nodes that run in this scope. An inner function appears, but not its body."""
    found = list(roots)
    for node in found:
        if type(node) in _LEAVES:
            continue
        if type(node) not in _WITH_OWN_SCOPE and not isinstance(node, ast.AnnAssign):
            _add_children(node, found)
        elif isinstance(node, ast.AnnAssign):
            found += filter(None, [node.target, node.value])
        elif isinstance(node, Function):
            found += [*node.args.defaults, *filter(None, node.args.kw_defaults)]
            found += getattr(node, "decorator_list", [])
        elif isinstance(node, Comprehension):
            found.append(node.generators[0].iter)
            found += [n.target for n in all_nodes([node]) if isinstance(n, ast.NamedExpr)]
    return found


def bound_names(nodes: Iterable[ast.AST]) -> list[str]:
    """The names that some of a scope's own nodes bind."""
    names: list[str | None] = []
    for node in nodes:
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load):
                names.append(node.id)
        elif isinstance(node, ast.expr):
            continue
        elif isinstance(node, ast.alias):
            names.append(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.MatchMapping):
            names.append(node.rest)
        elif isinstance(node, _BINDING_A_NAME):
            names.append(node.name)
    return sorted({name for name in names if name is not None})


def read_names(nodes: Iterable[ast.AST]) -> set[str]:
    """The names that some of a scope's own nodes read."""
    names = set()
    for node in nodes:
        if type(node) is ast.Name:
            if not isinstance(node.ctx, ast.Store):
                names.add(node.id)
        elif type(node) is ast.AugAssign and isinstance(node.target, ast.Name):
            names.add(node.target.id)
    return names


@dataclass(frozen=True)
class Scope:
    """The names of one function: its own, those that inner functions capture, and outer ones."""

    local: frozenset[str]
    # The names that its body binds.
    bound: frozenset[str]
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
    nodes = own_nodes(body_of(function))
    declared = {name for node in nodes if type(node) is ast.Global for name in node.names}
    inherited = {name for node in nodes if type(node) is ast.Nonlocal for name in node.names}
    bound = frozenset(bound_names(nodes))
    local = {*parameter_names(function), *bound} - declared - inherited
    scopes = [node for node in nodes if type(node) in _WITH_OWN_SCOPE]
    inner = [as_generator(node) for node in scopes if isinstance(node, Comprehension)]
    functions = [*inner, *(node for node in scopes if isinstance(node, Function))]
    wanted = {name for nested in functions for name in scope_of(nested).outer}
    used = read_names(nodes) | wanted | inherited
    if "super" in used:
        used.add("__class__")
    return Scope(
        frozenset(local),
        bound,
        frozenset(local & wanted),
        frozenset(used - local - declared),
        not {ast.Yield, ast.YieldFrom}.isdisjoint(map(type, nodes)),
    )
