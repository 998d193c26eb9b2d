"""The frozensets that Python's compiler makes of set displays whose items are all constant."""

import ast
import dis
import itertools
import types
from collections.abc import Hashable, Iterator


def _constants(code: types.CodeType) -> Iterator[tuple[dis.Instruction, bool]]:
    """The instructions that load a frozenset, and whether the next copies it to a set."""
    if any(isinstance(constant, frozenset) for constant in code.co_consts):
        for load, following in itertools.pairwise(dis.get_instructions(code)):
            if isinstance(load.argval, frozenset):
                yield load, following.opname == "SET_UPDATE"
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _constants(constant)


def mark_constant_sets(function: ast.AST, code: types.CodeType) -> None:
    """Give each set display the frozenset that the code object has for it.

    Its order is not that of the source: it depends on the module's other sets, and on whether the
    code came from a cache.
    """
    found = {load.positions: (load.argval, is_copied) for load, is_copied in _constants(code)}
    for node in ast.walk(function) if found else ():
        if isinstance(node, ast.Set):
            span = dis.Positions(node.lineno, node.end_lineno, node.col_offset, node.end_col_offset)
            if span in found and not any(isinstance(item, ast.Starred) for item in node.elts):
                vars(node)["_folded"] = found[span]


def constant_set(node: ast.Set) -> tuple[frozenset[Hashable], bool] | None:
    """The frozenset of a marked display, and whether the code copies it to a set."""
    return vars(node).get("_folded")
