"""The stand-in for a call of a program that is marked for tracing."""

from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.entry import signatures
from tensorscript.frontend.staging.registry import method, raw
from tensorscript.frontend.tracing.traced import Traced
from tensorscript.ir.signature.examples import Example, calls_of


@method(Traced, "__call__")
@raw
def _record(traced: Traced, /, *args: object, **kwargs: object) -> object:
    from tensorscript.frontend.tracing.calls import call_traced  # it imports PyTorch

    program = traced._program
    session().outside.name(getattr(program, "__self__", program), "")
    examples = [_in_form(it, program, len(args)) for it in calls_of(traced._examples)]
    return call_traced(program, args, kwargs, examples)


def _in_form(example: Example, program: object, count: int) -> Example:
    """The same call, with up to `count` of its arguments passed by position."""
    signature = signatures.python_signature(program, [(example.args, example.kwargs)])
    args, kwargs = list(example.args), dict(example.kwargs)
    for parameter in list(signature.parameters.values())[len(args) : count]:
        args.append(kwargs.pop(parameter.name, parameter.default))
    return Example(tuple(args), kwargs)
