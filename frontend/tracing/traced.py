"""A program that is compiled by running it, and not from its source."""

import importlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.entry import signatures
from tensorscript.frontend.staging.registry import method, raw

_CALLS = "tensorscript.frontend.tracing.calls"


class Traced:
    """In Python it is the program, with the program's attributes."""

    def __init__(self, program: Any, examples: Sequence[tuple[Any, ...]]) -> None:
        self._program, self._examples = program, examples
        self.__name__ = signatures.program_name(program)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._program(*args, **kwargs)

    @property
    def __wrapped__(self) -> Any:
        return signatures.entry_function(self._program)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._program, name)


def untraced(program: Any) -> Any:
    return program._program if isinstance(program, Traced) else program


@method(Traced, "__call__")
@raw
def _record(traced: Traced, /, *args: Any, **kwargs: Any) -> Any:
    program = traced._program
    session().outside.name(getattr(program, "__self__", program), "")
    return importlib.import_module(_CALLS).call_traced(program, args, kwargs, traced._examples)


def call_under_trace() -> Callable[[Any, Sequence[Any], dict[str, Any]], Any] | None:
    """What compiles a call from its source, if a trace is running the caller."""
    calls = sys.modules.get(_CALLS)
    is_recording = getattr(calls, "is_recording", None)
    return calls.call_compiled if calls and is_recording and is_recording() else None
