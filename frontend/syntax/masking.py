"""Finds the arithmetic whose result `&` or `%` reduces, so that it may be wider than 64 bits."""

import ast
from collections.abc import Iterator, Sequence
from itertools import takewhile
from weakref import WeakKeyDictionary

from tensorscript.frontend.syntax.source import Definition

# The operands of the first are reduced. Those of the second are where their result is.
_REDUCING = (ast.BitAnd, ast.Mod)
_PASSING = (ast.Add, ast.Sub, ast.Mult, ast.BitOr, ast.BitXor, ast.LShift, ast.Pow)
_STRAIGHT = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr, ast.Return)


def reduced_operands(op: ast.operator, is_reduced: bool) -> tuple[bool, bool]:
    """Whether the left and the right operand are, given whether the result is."""
    left = isinstance(op, _REDUCING) or (is_reduced and isinstance(op, _PASSING))
    return left, left and not isinstance(op, ast.Mod | ast.LShift | ast.Pow)


def _reduced_names(node: ast.AST, is_reduced: bool) -> Iterator[str]:
    if isinstance(node, ast.Name):
        yield from [node.id] * is_reduced
    elif isinstance(node, ast.BinOp | ast.AugAssign):
        parts = (
            (node.left, node.right) if isinstance(node, ast.BinOp) else (node.target, node.value)
        )
        for part, flag in zip(parts, reduced_operands(node.op, is_reduced), strict=True):
            yield from _reduced_names(part, flag)
    elif isinstance(node, ast.UnaryOp):
        yield from _reduced_names(node.operand, is_reduced)
    elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value is not None:
        yield from _reduced_names(node.value, is_reduced)
    else:
        for child in ast.iter_child_nodes(node):
            yield from _reduced_names(child, False)


def _assigned_name(statement: ast.stmt) -> str | None:
    match statement:
        case (
            ast.Assign(targets=[ast.Name(name)])
            | ast.AnnAssign(target=ast.Name(name))
            | ast.AugAssign(target=ast.Name(name))
        ):
            return name
    return None


class Masking:
    """A variable stays wide only through straight code, since a join needs a fixed size."""

    def __init__(self, body: Sequence[ast.stmt]) -> None:
        # The assignments whose value is reduced later, and the parameters that are.
        self.assignments: set[ast.stmt] = set()
        for node in ast.walk(ast.Module(list(body), [])):
            for field in ("body", "orelse", "finalbody"):
                if isinstance(block := getattr(node, field, None), list):
                    self._block(block)
        self.parameters = self._block([*takewhile(lambda s: isinstance(s, _STRAIGHT), body)])

    def _block(self, block: Sequence[ast.stmt]) -> set[str]:
        wanted: set[str] = set()
        for statement in reversed(block):
            if not isinstance(statement, _STRAIGHT):
                wanted = set()
                continue
            name = _assigned_name(statement)
            if is_reduced := name in wanted:
                self.assignments.add(statement)
            wanted = wanted - {name} | set(_reduced_names(statement, is_reduced))
        return wanted


_FOUND: WeakKeyDictionary[ast.AST, Masking] = WeakKeyDictionary()


def masking_of(definition: Definition) -> Masking:
    if definition.node not in _FOUND:
        _FOUND[definition.node] = Masking(definition.body)
    return _FOUND[definition.node]
