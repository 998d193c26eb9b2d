"""Finds the callables of a Python program that a request names."""

from typing import Any

from tensorscript.archive.contents import CALL
from tensorscript.frontend.core.state.places import unwrap_script
from tensorscript.ir.errors import ArgumentError
from tensorscript.ir.signature.inference import is_module
from tensorscript.runtime.program import Examples, Request


def entry_points(source: Any, request: Request) -> dict[str, tuple[Any, Examples]]:
    """By its method's name, each callable with its examples."""
    python = unwrap_script(source)
    return {
        name: (_method(python, name) if request.methods else python, examples)
        for name, examples in request.examples_by_method().items()
    }


def _method(program: Any, name: str) -> Any:
    if name == "__call__" or (name == CALL and (is_module(program) or not hasattr(program, name))):
        return program
    found = getattr(program, name, None)
    if not callable(found):
        raise ArgumentError(f"{type(program).__name__} has no method '{name}'")
    return found
