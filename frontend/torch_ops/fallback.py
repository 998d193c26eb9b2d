"""What happens to a PyTorch function that has no entry."""

from collections.abc import Sequence
from typing import Any

from tensorscript.ir.errors import CompileError


def call_unregistered(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    raise CompileError(f"the operator {function.__name__} is not supported")
