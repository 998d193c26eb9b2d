"""Exceptions that a call of Python raises inside `try`. Only run time knows their class.

Compiled code holds the real exception as an opaque value, and asks Python about it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NoReturn, TypeGuard

from xdsl.ir import SSAValue

from tensorscript.frontend.core.control import paths
from tensorscript.frontend.core.joins.leaves import leaf_types, rebuild
from tensorscript.frontend.core.objects import containers
from tensorscript.frontend.core.state import heap
from tensorscript.frontend.core.state.session import Callback, session
from tensorscript.frontend.core.state.values import Instance, Opaque, Union, Value, expect
from tensorscript.frontend.staging.exceptions import PathEnded
from tensorscript.frontend.staging.numbers import Bool
from tensorscript.frontend.staging.registry import raw
from tensorscript.frontend.staging.stage import stage
from tensorscript.ir import ops
from tensorscript.ir.errors import CompileError
from tensorscript.ir.signature import specs
from tensorscript.ir.signature.marshal import Marshal

_REAL = "<real>"


class Foreign:
    """A base of the class that stands for an exception of a known class, or of a subclass."""

    def __getattribute__(self, name: str) -> Value:
        return _attribute(name)

    def __str__(self) -> str:
        return str(_shown(self, str))

    def __repr__(self) -> str:
        return str(_shown(self, repr))


@functools.cache
def _class_for(base: type) -> type:
    return type(base.__name__, (Foreign, base), {"__module__": __name__})


def python_call(
    name: str,
    callback: Callback,
    operands: Sequence[SSAValue],
    result: specs.Spec,
) -> Sequence[SSAValue]:
    key = f"{name}#{len(session().callbacks)}"
    session().callbacks[key] = callback
    return stage().builder.add(ops.PythonCallOp, *operands, types=leaf_types(result), callee=key)


def _ask(real: Opaque, question: Callable[[BaseException], object], answer: specs.Spec) -> Value:
    def callback(values: list[object]) -> Sequence[object]:
        return Marshal().flatten(answer, question(expect(BaseException, *values)))

    return rebuild(answer, iter(python_call("exception", callback, [real.value], answer)))


def is_foreign(value: Value) -> TypeGuard[Instance]:
    return isinstance(value, Instance) and issubclass(value.cls, Foreign)


def may_be_foreign(value: Value) -> bool:
    if isinstance(value, Union):
        return any(map(may_be_foreign, heap.live_options(value).values()))
    return is_foreign(value)


def real_of(exception: Instance) -> Opaque:
    return expect(Opaque, containers.get_field(exception, _REAL))


def is_instance(real: Opaque, classes: type | tuple[type, ...]) -> Bool:
    return expect(Bool, _ask(real, lambda error: isinstance(error, classes), specs.BOOL))


def _raise(error: BaseException) -> NoReturn:
    raise error


def throw(real: Opaque) -> NoReturn:
    for handler in reversed(session().handlers):
        for base in handler.catches:
            cls = _class_for(base)
            caught = functools.partial(paths.park, handler.label, Instance(cls, cls, {_REAL: real}))
            paths.leave_if(base is BaseException or is_instance(real, base), caught)
    _ask(real, _raise, specs.NONE)
    stage().builder.add(
        ops.CheckOp, False, error="AssertionError", message="an exception was not raised again"
    )
    stage().node.dead = True
    raise PathEnded


def refusal(what: str) -> CompileError:
    return CompileError(
        f"{what} of an exception that Python raised is not known when compiling",
        "Use `except` clauses, `isinstance`, `str` and `repr`. In place of `with`, use `finally`.",
    )


@raw
def _shown(exception: Value, show: Callable[[Value], str]) -> Value:
    return _ask(real_of(expect(Instance, exception)), show, specs.TEXT)


@raw
def _attribute(name: str) -> NoReturn:
    raise refusal(f"the attribute {name!r}")
