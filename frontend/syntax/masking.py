"""Finds the arithmetic whose result `&` or `%` reduces, so that it may be wider than 64 bits."""

import ast
from collections.abc import Iterator, Sequence
from itertools import takewhile
from weakref import WeakKeyDictionary

from tensorscript.frontend.staging.wide import LONG_SHIFT
from tensorscript.frontend.syntax.source.definitions import Definition
from tensorscript.frontend.syntax.source.scopes import all_nodes

# The operands of the first are reduced. Those of the second are where their result is.
_REDUCING = (ast.BitAnd, ast.Mod)
_PASSING = (ast.Add, ast.Sub, ast.Mult, ast.BitOr, ast.BitXor, ast.LShift, ast.Pow)
_STRAIGHT = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr, ast.Return)
# The updates that may come between a stored value and each reduction.
_RING = (ast.Add, ast.Sub, ast.Mult)
_COMMUTING = {ast.Mod: _RING, ast.BitAnd: (*_RING, ast.BitOr, ast.BitXor)}


def reduced_operands(node: ast.BinOp | ast.AugAssign, is_reduced: bool) -> tuple[bool, bool]:
    """Whether `&` or `%` reduces the left and the right operand, given that of the result."""
    match node:
        case ast.BinOp(op=ast.RShift(), right=ast.Constant(int(count))) if count >= LONG_SHIFT:
            return True, False
    op = node.op
    left = isinstance(op, _REDUCING) or (is_reduced and isinstance(op, _PASSING))
    return left, left and not isinstance(op, ast.Mod | ast.LShift | ast.Pow)


def _reduced_names(node: ast.AST, is_reduced: bool) -> Iterator[str]:
    if isinstance(node, ast.Name):
        yield from [node.id] * is_reduced
    elif isinstance(node, ast.BinOp | ast.AugAssign):
        parts = (
            (node.left, node.right) if isinstance(node, ast.BinOp) else (node.target, node.value)
        )
        for part, flag in zip(parts, reduced_operands(node, is_reduced), strict=True):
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


def _is_path(node: ast.expr) -> bool:
    """Whether it only names something, as `self.rows[i]` does."""
    if isinstance(node, ast.Subscript):
        return isinstance(node.slice, ast.Name | ast.Constant) and _is_path(node.value)
    return _is_path(node.value) if isinstance(node, ast.Attribute) else isinstance(node, ast.Name)


def _is_apart(operand: ast.expr, target: ast.expr) -> bool:
    """Whether it has the same value before the target is assigned."""
    if isinstance(operand, ast.Attribute):
        return isinstance(operand.value, ast.Name) and operand.attr != getattr(target, "attr", "")
    parts = (ast.Constant, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop)
    return isinstance(operand, ast.Name) or all(isinstance(it, parts) for it in ast.walk(operand))


def _updates_to_mask(block: Sequence[ast.stmt], position: int) -> list[ast.AugAssign]:
    """The next statements, if they only update this one's attribute or item, and then reduce it."""
    match block[position]:
        case ast.Assign(targets=[target], value=ast.BinOp()) | ast.AugAssign(target=target):
            if isinstance(target, ast.Name) or not _is_path(target):
                return []
        case _:
            return []
    found: list[ast.AugAssign] = []
    for update in block[position + 1 :]:
        if not (isinstance(update, ast.AugAssign) and _is_apart(update.value, target)):
            break
        if ast.dump(update.target) != ast.dump(target):
            break
        if allowed := _COMMUTING.get(type(update.op)):
            return [*found, update] if all(isinstance(it.op, allowed) for it in found) else []
        found.append(update)
    return []


class Masking:
    """The assignments and parameters of a function whose values `&` or `%` reduces later.

    A variable stays wide only through straight code, since a join needs a fixed size.
    """

    def __init__(self, body: Sequence[ast.stmt]) -> None:
        # The assignments whose value is reduced later, and the parameters that are.
        self.assignments: set[ast.stmt] = set()
        # For those of them that assign an attribute or an item, the statements up to its mask.
        self.updates: dict[ast.stmt, list[ast.AugAssign]] = {}
        self.parameters: set[str] = set()
        nodes = all_nodes([ast.Module(list(body), [])])
        if {*_REDUCING, ast.RShift}.isdisjoint(map(type, nodes)):
            return
        for node in nodes:
            for field in ("body", "orelse", "finalbody"):
                if isinstance(block := getattr(node, field, None), list):
                    self._block(block)
        self.parameters = self._block([*takewhile(lambda s: isinstance(s, _STRAIGHT), body)])

    def _block(self, block: Sequence[ast.stmt]) -> set[str]:
        wanted: set[str] = set()
        for position, statement in reversed([*enumerate(block)]):
            if not isinstance(statement, _STRAIGHT):
                wanted = set()
                continue
            name = _assigned_name(statement)
            if updates := _updates_to_mask(block, position):
                self.updates[statement] = updates
            if is_reduced := name in wanted or bool(updates):
                self.assignments.add(statement)
            wanted = wanted - {name} | set(_reduced_names(statement, is_reduced))
        return wanted


_FOUND: WeakKeyDictionary[ast.AST, Masking] = WeakKeyDictionary()


def masking_of(definition: Definition) -> Masking:
    if definition.node not in _FOUND:
        _FOUND[definition.node] = Masking(definition.body)
    return _FOUND[definition.node]
