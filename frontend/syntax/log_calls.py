"""A package's call of a logger with an f-string, which may show what compiled code cannot."""

import ast
import logging
from collections.abc import Callable

from tensorscript.frontend.core.calls import installed
from tensorscript.frontend.core.control import paths
from tensorscript.frontend.core.objects import attributes
from tensorscript.frontend.core.state.session import invoke, session
from tensorscript.frontend.core.state.values import Value
from tensorscript.ir.errors import CompileError


def is_handled(node: ast.Call, receiver: Value, evaluate: Callable[[ast.expr], Value]) -> bool:
    """Make the call if it is such a one. A field that is refused shows its source."""
    if not isinstance(receiver, logging.Logger):
        return False
    match node:
        case ast.Call(ast.Attribute(attr=name), [ast.JoinedStr(parts)], []) if (
            installed.is_packaged(session().frames[-1].definition.globals)
        ):
            texts = tuple(_shown(part, evaluate) for part in parts)
            session().locate(node)
            message = invoke(attributes.get_attribute("", "join"), texts)
            invoke(attributes.get_attribute(receiver, name), message)
            return True
    return False


def _shown(part: ast.expr, evaluate: Callable[[ast.expr], Value]) -> Value:
    try:
        return paths.tentatively(lambda: evaluate(part))
    except CompileError:
        return ast.unparse(part)
