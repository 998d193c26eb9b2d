"""Finds the call in the user's code that led to a refusal inside a library."""

import ast
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tensorscript.ir.errors import LibraryCall

if TYPE_CHECKING:
    from tensorscript.frontend.core.state.session import CallFrame

_LONGEST_TEXT = 60


def library_call(frames: "Sequence[CallFrame]") -> LibraryCall | None:
    """None if the innermost frame is the user's own, or none is."""
    shown = [it for it in frames if not it.definition.is_ours]
    caller = next((it for it in reversed(shown) if not it.definition.is_library), None)
    if caller is None or caller is shown[-1]:
        return None
    node, inner = caller.node, shown[-1]
    text = ast.unparse(node.func if isinstance(node, ast.Call) else node).partition("\n")[0]
    text = text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."
    function = f"{inner.definition.globals.get('__name__')}.{inner.definition.name}"
    return LibraryCall(text, function, inner.node.lineno)
