"""A program that is compiled by running it, and not from its source."""

import sys
from collections.abc import Callable, Sequence

from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.entry import signatures
from tensorscript.frontend.staging.registry import method, raw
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


@method(Traced, "__call__")
@raw
def _record(traced: Traced, /, *args: object, **kwargs: object) -> object:
    from tensorscript.frontend.tracing.calls import call_traced  # it imports PyTorch

    program = traced._program
    session().outside.name(getattr(program, "__self__", program), "")
    examples = [_in_form(it, program, len(args)) for it in traced._examples]
    return call_traced(program, args, kwargs, examples)


def _in_form(example: Example, program: object, count: int) -> Example:
    """The same call, with up to `count` of its arguments passed by position."""
    signature = signatures.python_signature(program, [(example.args, example.kwargs)])
    args, kwargs = list(example.args), dict(example.kwargs)
    for parameter in list(signature.parameters.values())[len(args) : count]:
        args.append(kwargs.pop(parameter.name, parameter.default))
    return Example(tuple(args), kwargs)


def call_under_trace() -> Callable[[object, Sequence[object], dict[str, object]], object] | None:
    """What compiles a call from its source, if a trace is running the caller."""
    calls = sys.modules.get(_CALLS)
    is_recording = getattr(calls, "is_recording", None)
    return calls.call_compiled if calls and is_recording and is_recording() else None
