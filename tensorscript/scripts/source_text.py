"""Makes Python functions from source text, in such a way that their source can be found again."""

import ast
import hashlib
import math
import sys
import textwrap
import types
import typing
from typing import Any

import numpy as np

from tensorscript.frontend.syntax.source.definitions import remember_source
from tensorscript.ir.errors import ArgumentError, CompileError, SourcePlace

_TYPING_NAMES = ("Any", "Dict", "List", "Optional", "Tuple", "Union")


def _usual_names() -> dict[str, Any]:
    """What the text may use without importing it, as in TorchScript."""
    names = {"math": math, "np": np, **{name: getattr(typing, name) for name in _TYPING_NAMES}}
    if (torch := sys.modules.get("torch")) is not None:
        names |= {"torch": torch, "Tensor": torch.Tensor}
    return names


def define_functions(source: str, entry: types.FrameType | None) -> dict[str, Any]:
    """The text's functions by name. They see the names of the frame that called `entry`."""
    if not isinstance(source, str):
        raise ArgumentError(f"expected source text, but got {type(source).__name__}")
    source = textwrap.dedent(
        source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    )
    file = f"<text {hashlib.sha256(source.encode(errors='replace')).hexdigest()[:8]}>"
    remember_source(file, source)
    caller = entry and entry.f_back
    seen = {**caller.f_globals, **caller.f_locals} if caller else {}
    names = {**_usual_names(), **seen, "__name__": file}
    try:
        tree = ast.parse(source, file)
        exec(compile(tree, file, "exec", dont_inherit=True), names)
    except SyntaxError as error:
        place = SourcePlace(file, error.lineno or 1, (error.offset or 1) - 1)
        raise CompileError(f"the text is not valid Python: {error.msg}", "", [place]) from None
    except (RecursionError, MemoryError):
        raise CompileError("the text nests too deeply for Python to compile") from None
    except (NameError, ImportError, ValueError) as error:
        raise CompileError(f"the text cannot be defined: {error}", "Import what it uses.") from None
    return {node.name: names[node.name] for node in tree.body if isinstance(node, ast.FunctionDef)}
