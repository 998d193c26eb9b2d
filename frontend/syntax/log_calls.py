"""A package's call of a logger with an f-string, which may show what compiled code cannot."""

import ast
import logging
from collections.abc import Callable
from contextvars import ContextVar

from tensorscript.frontend.core.calls import installed
from tensorscript.frontend.core.control import paths
from tensorscript.frontend.core.objects import attributes
from tensorscript.frontend.core.state.session import invoke, session
from tensorscript.frontend.core.state.values import Value
from tensorscript.ir.errors import CompileError

# The refusal of a field in the message that is on its way to a logger.
REFUSED_FIELD: ContextVar[CompileError | None] = ContextVar("refused_field", default=None)


def is_handled(node: ast.Call, receiver: Value, evaluate: Callable[[ast.expr], Value]) -> bool:
    """Make the call if it is such a one. A refused field counts only if the record is given."""
    if not isinstance(receiver, logging.Logger):
        return False
    match node:
        case ast.Call(ast.Attribute(attr=name), [ast.JoinedStr(parts)], []) if (
            installed.is_packaged(session().frames[-1].definition.globals)
        ):
            refusals: list[CompileError] = []
            texts = tuple(_shown(part, evaluate, refusals) for part in parts)
            session().locate(node)
            message = invoke(attributes.get_attribute("", "join"), texts)
            token = REFUSED_FIELD.set(next(iter(refusals), None))
            try:
                invoke(attributes.get_attribute(receiver, name), message)
            finally:
                REFUSED_FIELD.reset(token)
            return True
    return False


def _shown(
    part: ast.expr, evaluate: Callable[[ast.expr], Value], refusals: list[CompileError]
) -> Value:
    try:
        return paths.tentatively(lambda: evaluate(part))
    except CompileError as error:
        refusals.append(error)
        return ast.unparse(part)
