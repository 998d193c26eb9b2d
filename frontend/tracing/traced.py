"""A program that is compiled by running it, and not from its source."""

import sys
from collections.abc import Callable, Sequence

from tensorscript.frontend.entry import signatures
from tensorscript.ir.signature.examples import Example

_CALLS = "tensorscript.frontend.tracing.calls"


class Traced:
    """A program that is marked for tracing. In Python it acts as the program, attributes too."""

    def __init__(self, program: Callable[..., object], examples: Sequence[Example]) -> None:
        self._program, self._examples = program, examples
        self.__name__ = signatures.program_name(program)

    def __call__(self, *args: object, **kwargs: object) -> object:
        return self._program(*args, **kwargs)

    @property
    def __wrapped__(self) -> object:
        return signatures.entry_function(self._program)

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._program, name)


def untraced(program: object) -> object:
    return program._program if isinstance(program, Traced) else program


def call_under_trace() -> Callable[[object, Sequence[object], dict[str, object]], object] | None:
    """What compiles a call from its source, if a trace is running the caller."""
    calls = sys.modules.get(_CALLS)
    is_recording = getattr(calls, "is_recording", None)
    return calls.call_compiled if calls and is_recording and is_recording() else None
