"""Context variables, which a call may set as long as it resets them, and `nullcontext`."""

import contextlib
from contextvars import ContextVar, Token
from functools import partial
from typing import Any

from tensorscript.frontend.core.objects import attributes, containers
from tensorscript.frontend.core.state import heap, readings
from tensorscript.frontend.core.state.session import session
from tensorscript.frontend.core.state.values import UNBOUND, Instance, expect
from tensorscript.frontend.staging.exceptions import Raises
from tensorscript.frontend.staging.registry import implements, method, raw
from tensorscript.frontend.syntax.try_with import INERT
from tensorscript.ir.errors import CompileError

_VALUE = "value"


def _holder(variable: ContextVar[Any]) -> Instance:
    here = session()
    if variable not in here.library.context:
        here.outside.guard(variable, partial(readings.context_value, variable))
        first = here.outside.lift(variable.get(UNBOUND), variable.name)
        here.library.context[variable] = Instance(ContextVar, variable, {_VALUE: first}, born=0)
    holder: Instance = here.library.context[variable]
    return holder


@method(ContextVar, "get")
@raw
def get(variable: ContextVar[Any], default: Any = UNBOUND, /) -> Any:
    value = containers.get_field(_holder(variable), _VALUE)
    if value is UNBOUND and default is UNBOUND:
        with contextlib.suppress(LookupError):
            return session().outside.lift(variable.get(), variable.name)
    found = default if value is UNBOUND else value
    return attributes.bound(found, Raises(LookupError, "{} has no value", variable.name))


@method(ContextVar, "set")
@raw
def set_value(variable: ContextVar[Any], value: Any, /) -> Instance:
    before = containers.get_field(_holder(variable), _VALUE)
    containers.set_field(_holder(variable), _VALUE, value)
    return Instance(Token, variable, {"before": (before,)})


@method(ContextVar, "reset")
@raw
def reset(variable: ContextVar[Any], token: Instance, /) -> None:
    containers.set_field(
        _holder(variable), _VALUE, *expect(tuple, containers.get_field(token, "before"))
    )


def current_values() -> dict[ContextVar[Any], Any]:
    """What each variable that the program has set holds now."""
    now = {
        variable: heap.read(holder, _VALUE)
        for variable, holder in session().library.context.items()
    }
    return {v: value for v, value in now.items() if value is not _holder(v).initial[_VALUE]}


def require_reset() -> None:
    """Refuse a call that leaves a context variable set, which compiled code cannot do."""
    for variable in current_values():
        raise CompileError(
            f"the context variable {variable.name} is set and not reset",
            "Reset it before the function returns, or set it outside.",
        )


@implements(contextlib.nullcontext)
@raw
def null_context(enter_result: Any = None) -> Any:
    if enter_result is None:
        return INERT
    return Instance(contextlib.nullcontext, session().site(), {"enter_result": enter_result})
