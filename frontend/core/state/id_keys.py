"""Finds whether the ids that a program uses as a dict's keys can show in what it compiles to.

A lookup by `id` does the same in every process, so it need not stop the cache. Whatever else is
done with such a dict may see the addresses, and does stop it.
"""

import ast

from tensorscript.frontend.core.state import reads
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import Value


def key_of(node: ast.AST) -> tuple[str, ast.expr] | None:
    """The table's name and the key, if it is `table[id(x)]` or `table.get(id(x))`."""
    match node:
        case ast.Subscript(ast.Name(name), ast.Call(ast.Name("id")) as key) | ast.Call(
            ast.Attribute(ast.Name(name), "get"), [ast.Call(ast.Name("id")) as key, *_]
        ):
            return name, key
    return None


def note_shown(content: Value) -> None:
    """Something may see all the keys of a container that has this content."""
    if (ids := session().key_ids) and isinstance(content, dict):
        for key in ids.keys() & content.keys():
            reads.called(id, ids[key])


def note_use(content: Value) -> None:
    """The expression being evaluated takes a container's content."""
    if session().key_ids:
        nodes = (it.node for it in reversed(session().frames) if not it.definition.is_ours)
        if (node := next(nodes, None)) is None or key_of(node) is None:
            note_shown(content)
