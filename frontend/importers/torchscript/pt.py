"""Reads a TorchScript file. PyTorch's reader makes only tensors and TorchScript's own objects."""

import ast
import re
import warnings
from collections.abc import Callable, Collection
from typing import IO, Any

import torch
from torch import nn

from tensorscript.frontend.importers.torchscript.unit import Unit
from tensorscript.ir.errors import ArchiveError

_JIT: Any = torch.jit
_FILE_OPERATORS = {"save", "from_file"}
_UNKNOWN_OPERATOR = re.compile(r"Unknown builtin op: ([\w:]+)")
_UNKNOWN_CLASS = re.compile(r"__torch__\.(torch\.classes\.[\w.]+)")


def module_in(file: IO[bytes], names: Collection[str], read: Callable[[str], bytes]) -> nn.Module:
    _require_harmless([read(it) for it in names if it.startswith("code/") and it.endswith(".py")])
    file.seek(0)
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            scripted = _JIT.load(file, map_location="cpu")
    except Exception as error:
        raise ArchiveError(_why_unreadable(str(error))) from error
    return Unit(is_live=False).module(scripted)


def _require_harmless(sources: list[bytes]) -> None:
    """PyTorch runs each `__setstate__` as it reads, and TorchScript can write files."""
    if not any(b"__setstate__" in source for source in sources):
        return
    for source in sources:
        try:
            nodes = list(ast.walk(ast.parse(source)))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise ArchiveError("the file is damaged: its code cannot be read") from None
        words = {it.attr for it in nodes if isinstance(it, ast.Attribute)}
        words |= {str(it.value) for it in nodes if isinstance(it, ast.Constant)}
        for name in words & _FILE_OPERATORS:
            raise ArchiveError(
                f"opening the file would run its __setstate__, and its code names torch.{name}, "
                "which uses other files. If you trust it, open it with torch.jit.load."
            )


def _why_unreadable(message: str) -> str:
    hint = "Import the package that registers it, and load the file again."
    if found := _UNKNOWN_OPERATOR.search(message):
        if found[1].startswith("aten::"):
            return f"it uses the operator {found[1]}, which PyTorch {torch.__version__} lacks"
        return f"it uses the custom operator {found[1]}, which is not registered. {hint}"
    if "Unknown type name" in message and (found := _UNKNOWN_CLASS.search(message)):
        return f"it uses the custom class {found[1]}, which is not registered. {hint}"
    first = message.strip().partition("\n")[0]
    if "maximum supported version" in message:
        return f"it is from a newer PyTorch than {torch.__version__}: {first}"
    return f"the file is damaged, or PyTorch cannot read it: {first}"
