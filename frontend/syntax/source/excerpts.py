"""Cuts the lines that a function needs out of its file, since a library's files are slow to parse.

This goes by indentation, which may deceive. The caller compares the bytecode.
"""

import re
import types
from collections.abc import Sequence

_DEFINITION = re.compile(r"(async def|def|class) |@")


def opening(lines: Sequence[str]) -> str:
    """The text before the first function or class, which has most files' imports."""
    end = next((n for n, line in enumerate(lines) if _DEFINITION.match(line)), len(lines))
    return "".join(lines[:end])


def outermost_function(lines: Sequence[str], code: types.CodeType) -> str | None:
    """The `def` that is or holds this code, on its own lines and after its class's header."""
    *classes, name = code.co_qualname.partition(".<locals>")[0].split(".")
    header = re.compile(rf"( *)def {re.escape(name)}\b")
    first, is_inner = code.co_firstlineno - 1, "<locals>" in code.co_qualname
    if not name.isidentifier() or len(classes) > 1 or first >= len(lines):
        return None
    for start in range(first, -1, -1) if is_inner else range(first, len(lines)):
        if found := header.match(lines[start]):
            break
    else:
        return None
    follows = re.compile(rf" {{0,{len(found[1])}}}[^\s#)]").match
    end = next((n for n in range(start + 1, len(lines)) if follows(lines[n])), len(lines))
    start = min(start, first)
    around = f"class {classes[0]}:" if classes else "if 1:" if found[1] else ""
    return around + "\n" * start + "".join(lines[start:end])
